"""What the user asked for, checked once."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import onnxfit.rules  # noqa: F401
from onnxfit.errors import UsageError
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.rule import RULES, Effect
from onnxfit.rewrite.user_rules import UserRule
from onnxfit.text import nearest_names
from onnxfit.verify.images import Preparation
from onnxfit.verify.user_inputs import InputsLike

PathLike: TypeAlias = str | os.PathLike[str]
RulesLike: TypeAlias = UserRule | PathLike | Iterable[UserRule | PathLike]
ShapeLike: TypeAlias = str | Sequence[int | str]


@dataclass(frozen=True)
class Options:
    input_shapes: Mapping[str, ShapeLike] = field(default_factory=dict)
    set_inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    drop_outputs: Sequence[str] = ()
    inputs: InputsLike | None = None
    images: Preparation = field(default_factory=Preparation)
    opset: int | None = None
    skip: frozenset[str] = frozenset()
    apply: frozenset[str] = frozenset()
    plugins: frozenset[str] = frozenset()
    progress: Progress = quiet
    rules: tuple[UserRule, ...] = ()

    def __post_init__(self) -> None:
        for name in sorted((self.skip - {rule.name for rule in self.rules} | self.apply) - RULES.keys()):
            raise UsageError(f"there is no rule '{name}'; the nearest are {nearest_names(name, sorted(RULES))}")
        for name in sorted(self.apply):
            if RULES[name].effect is not Effect.GUESS:
                raise UsageError(f"the rule '{name}' is applied anyway; --apply is for rules that guess at intent")


def names(given: PathLike | Iterable[PathLike]) -> tuple[str, ...]:
    """One name, or several."""
    return tuple(str(name) for name in ([given] if isinstance(given, str | os.PathLike) else given))


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def parse_shape(given: ShapeLike) -> list[int | str]:
    """From `1x3x640x640`, `1,3,640,640` or `[1,3,640,640]`. A name, `?` or -1 leaves an axis dynamic."""
    parts: Sequence[int | str] = given
    if isinstance(given, str):
        text = given.strip().strip("[]()").replace("\N{MULTIPLICATION SIGN}", "x").strip(" ,")
        parts = re.split(r"\s*,\s*", text) if "," in text else re.split(r"\s*[xX*]\s*", text) if text else []
    dims: list[int | str] = []
    for part in map(str, parts):
        if re.fullmatch(r"[0-9]{1,10}", part) and int(part) < 2**31:
            dims.append(int(part))
        elif part in ("-1", "?") or part.isidentifier():
            dims.append(part if part.isidentifier() else "")
        else:
            raise UsageError(f"'{given}' is not a shape; write it like 1x3x640x640")
    return dims
