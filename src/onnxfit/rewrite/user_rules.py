"""Rules that users write. The protocols here are all that such a rule may rely on."""

import os
import re
import runpy
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from onnxfit.errors import UsageError
from onnxfit.graph import node as graph_node
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Unknown
from onnxfit.graph.value import Value as GraphValue
from onnxfit.rewrite import builder, context
from onnxfit.rewrite import rule as built_in
from onnxfit.rewrite.rule import ANY, RULES, Effect, Refusal, Results, Rule, Severity, Stage
from onnxfit.targets.releases import onnxruntime


class Value(Protocol):
    """A tensor. Asking for what is not known before run time makes the rule pass over the node."""

    name: str
    dtype: int  # An `onnx.TensorProto` type; 0 if it is not known.

    @property
    def dims(self) -> tuple[Any, ...]:
        """A number for each fixed axis, and a symbol for each dynamic one."""

    @property
    def rank(self) -> int: ...

    @property
    def is_constant(self) -> bool: ...

    @property
    def array(self) -> Array:
        """A constant's data."""

    @property
    def producer(self) -> "Node | None": ...


class Node(Protocol):
    name: str
    op_type: str
    domain: str

    @property
    def inputs(self) -> Sequence[Value]:
        """One that is left out is false."""

    @property
    def outputs(self) -> Sequence[Value]: ...

    def attr(self, name: str, default: Any = None) -> Any:
        """An attribute, or the standard's default for it."""


class Builder(Protocol):
    """`op.Add(x, 1)` emits any operator as the newest opset defines it. Lists and arrays become constants."""

    def __getattr__(self, op_type: str) -> Callable[..., Value]: ...

    def several(self, op_type: str, outputs: int, *inputs: Any, **attributes: Any) -> Sequence[Value]:
        """For an operator with more than one output."""


@dataclass(frozen=True)
class Finding:
    """`fix` returns what stands for the node's outputs. With none, the model is refused, unless `warning` is set."""

    message: str
    fix: Callable[[Builder], Value | Sequence[Value]] | None = None
    advice: str = ""
    warning: bool = False


Check = Callable[[Node, str | None], Finding | None]


@dataclass(frozen=True)
class UserRule:
    name: str
    ops: tuple[str, ...]
    repairs: bool
    check: Check


def rule(name: str, ops: str | Iterable[str], *, repairs: bool = False) -> Callable[[Check], UserRule]:
    """Make a rule of `check(node, target) -> Finding | None`. `target` is a name such as trt-8.2, or None.

    A rule that `repairs` is for nodes that cannot run as they are. It goes first, and its fix may change a shape.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
        raise UsageError('a rule needs a name of letters, digits and dashes, as in @onnxfit.rule("my-rule", "Relu")')
    return lambda check: UserRule(name, tuple(ops.split() if isinstance(ops, str) else ops), repairs, check)


def load_rules(given: Any) -> tuple[UserRule, ...]:
    """From rules, and from Python files, which are run."""
    entries = [given] if isinstance(given, UserRule | str | os.PathLike) else given
    rules = [
        found for entry in entries for found in ([entry] if isinstance(entry, UserRule) else _in_file(Path(entry)))
    ]
    for index, found in enumerate(rules):
        if found.name in RULES or found.name in (other.name for other in rules[:index]):
            raise UsageError(f"there is a rule '{found.name}' already; give yours another name")
    return tuple(rules)


def _in_file(path: Path) -> list[UserRule]:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")
    try:
        namespace = runpy.run_path(str(path), run_name="onnxfit_rules")
    except (Exception, SystemExit) as error:
        raise UsageError(f"{path} does not load: {_located(error, str(path))}") from error
    rules = list({id(found): found for found in namespace.values() if isinstance(found, UserRule)}.values())
    if not rules:
        raise UsageError(f"{path} defines no function with @onnxfit.rule")
    return rules


def _located(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")


def for_driver(rules: Sequence[UserRule]) -> list[Rule]:
    """What a user's rule emits is not offered to users' rules again, so that none can loop."""
    made: set[graph_node.Node] = set()
    return [
        Rule(found.name, stage, Effect.ROUNDING, ops=(ANY,), function=_adapted(found, stage, made), rank=-100)
        for found in rules
        for stage in (Stage.VALIDITY, Stage.USER)
    ]


def _adapted(user: UserRule, stage: Stage, made: set[graph_node.Node]) -> Callable[..., built_in.Finding | None]:
    def guarded(function: Any, node: graph_node.Node, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Unknown:
            raise
        except Exception as error:
            where = _located(error, user.check.__code__.co_filename)
            raise UsageError(f"the rule '{user.name}' fails on {node.op_type} '{node.name}': {where}") from error

    def check(node: graph_node.Node, job: context.Context) -> built_in.Finding | None:
        if node in made or not {ANY, node.op_type, node.op} & set(user.ops):
            return None
        # An operator that nothing here can run has to be replaced before there is anything to compare with.
        is_opaque = node.schema is None and node.op not in onnxruntime().operators
        if (user.repairs or is_opaque) != (stage is Stage.VALIDITY):
            return None
        found = guarded(user.check, node, node, None if job.target.name == "onnx" else job.target.name)
        if found is None:
            return None
        if not isinstance(found, Finding):
            raise UsageError(f"the rule '{user.name}' has to return an onnxfit.Finding or None")

        def fix(op: builder.Builder) -> Results:
            results = guarded(found.fix, node, op)
            values = results if isinstance(results, list | tuple) else [results]
            if not all(isinstance(value, GraphValue) for value in values):
                raise UsageError(f"the fix of the rule '{user.name}' has to return tensors, such as op.Relu(x)")
            if any(value in node.outputs for value in (*values, *(x for new in op.nodes for x in new.inputs))):
                raise Refusal("its fix reads the outputs of the node that it replaces")
            made.update(op.nodes)
            if is_opaque:
                op.remark(f"{node.op_type} cannot run here, so nothing has checked that '{user.name}' is equivalent")
            return values

        severity = Severity.WARNING if found.warning else Severity.ERROR
        return built_in.Finding(found.message, found.fix and fix, severity=severity, advice=found.advice)

    return check
