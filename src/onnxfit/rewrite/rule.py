"""What a rule is, and the decorators that register one. A rule looks and proposes; only the driver mutates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.targets.limits import Limit

if TYPE_CHECKING:
    from onnxfit.rewrite.builder import Builder
    from onnxfit.rewrite.context import Context

ANY = "*"

Results: TypeAlias = Value | Sequence[Value | None]  # In the order of the node's outputs; None for an unused one.
Fix: TypeAlias = Callable[["Builder"], Results]
Function = TypeVar("Function", bound=Callable[..., Any])


class Stage(StrEnum):
    STRUCTURE = "structure"  # Validity, of the kind that every other rule takes for granted.
    VALIDITY = "validity"
    DECLARATIONS = "declarations"  # Validity too, but it needs the types and shapes of repaired nodes.
    SIMPLIFY = "simplify"
    GROWTH = "growth"  # Simplification that costs bytes, weighed once the rest is done.
    LOWER = "lower"
    USER = "user"  # From --rules. They go before the simplifications, and hold with no target too.


class Effect(StrEnum):
    EXACT = "exact"
    ROUNDING = "rounding"
    GUESS = "guess"  # Changes what a runnable model computes, so it is applied only on request.


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class Refusal(Exception):
    """Raised by a fix that turns out to have no equivalent to offer. The message says why."""


@dataclass(slots=True)
class Finding:
    message: str
    fix: Fix | None = None
    limit: Limit | None = None
    severity: Severity = Severity.ERROR
    advice: str = ""
    in_place: bool = False  # The fix adds no node, so a simplification may leave this to be put right later.


@dataclass(slots=True)
class ModelFinding:
    """A finding about the model as a whole, whose repair is not the replacement of one node."""

    message: str
    repair: Callable[[], None] | None = None
    node: Node | None = None
    limit: Limit | None = None
    severity: Severity = Severity.ERROR
    advice: str = ""


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    stage: Stage
    effect: Effect
    ops: tuple[str, ...]  # Empty for a rule about the whole model.
    function: Callable[..., Any]
    rank: int  # Among the rules for one node, lower goes first.

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""


RULES: dict[str, Rule] = {}


def _registrar(
    name: str, stage: Stage, effect: Effect, ops: str | Iterable[str], rank: int
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        assert name not in RULES, name
        RULES[name] = Rule(name, stage, effect, tuple(ops.split() if isinstance(ops, str) else ops), function, rank)
        return function

    return register


def rule(
    name: str, ops: str | Iterable[str], effect: Effect = Effect.EXACT, stage: Stage = Stage.LOWER, rank: int = 0
) -> Callable[[Function], Function]:
    """Register `(node, context) -> Finding | None`."""
    return _registrar(name, stage, effect, ops, rank)


def model_rule(name: str, stage: Stage, rank: int = 0) -> Callable[[Function], Function]:
    """Register `(context) -> Iterable[ModelFinding]`."""
    return _registrar(name, stage, Effect.EXACT, (), rank)


def simplification(
    name: str, ops: str | Iterable[str], effect: Effect = Effect.EXACT, rank: int = 0
) -> Callable[[Function], Function]:
    """Register `(node, op) -> Results | None`. The proposal is dropped if the target would refuse it."""
    return _registrar(name, Stage.SIMPLIFY, effect, ops, rank)


def decomposition(name: str, ops: str | Iterable[str], effect: Effect = Effect.EXACT) -> Callable[[Function], Function]:
    """Register `(node, op) -> Results`, for use wherever the target or its opset lacks the operator."""

    def register(function: Function) -> Function:
        def check(node: Node, context: Context) -> Finding | None:
            return context.obstacle(node, lambda op: function(node, op))

        check.__doc__ = function.__doc__
        rule(name, ops, effect)(check)
        return function

    return register
