"""The options of fitting, checked once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from typing_extensions import Self

from onnxfit.arguments import PathLike, ShapeLike, names
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike
from onnxfit.errors import UsageError
from onnxfit.files.guard import Role, protect, reserve
from onnxfit.files.read import Source
from onnxfit.passes.job import Job
from onnxfit.passes.pins import Pins
from onnxfit.pipeline.given_files import load_protected_rules, protect_inputs
from onnxfit.precision.plan import load_plan
from onnxfit.precision.planner import PrecisionRequest
from onnxfit.precision.scheme import DEFAULT_TOLERANCE, schemes
from onnxfit.progress import Progress, quiet
from onnxfit.rewrite.rule import RULES, Effect
from onnxfit.rewrite.user_rules import UserRule
from onnxfit.targets.releases import Target
from onnxfit.text import nearest_names


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A field has the name of the public functions' argument and of the shared flag's value."""

    input_shapes: Mapping[str, ShapeLike] = field(default_factory=dict)
    set_inputs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    drop_outputs: Sequence[str] = ()
    inputs: InputsLike | None = None
    images: Preparation | None = None  # None leaves it to a recognised detector.
    opset: int | None = None
    skip: frozenset[str] = frozenset()
    apply: frozenset[str] = frozenset()
    rules: tuple[UserRule, ...] = ()
    plugins: frozenset[str] = frozenset()
    precision: PrecisionRequest | None = None  # From a scheme's flags, `keep_fp32`, `tolerance` and `plan`.
    save_plan: PathLike | None = None
    verify: bool = True
    strict: bool = False
    confirm: bool = False
    progress: Progress = quiet

    def __post_init__(self) -> None:
        for name in sorted((self.skip - {rule.name for rule in self.rules} | self.apply) - RULES.keys()):
            raise UsageError(f"there is no rule '{name}'; the nearest are {nearest_names(name, sorted(RULES))}")
        for name in sorted(self.apply):
            if RULES[name].effect is not Effect.GUESS:
                raise UsageError(f"the rule '{name}' is applied anyway; --apply is for rules that guess at intent")

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **instead: Any) -> Self:
        """From a public function's `locals()`, where None means the default. The files among them are declared."""
        given = {name: value for name, value in {**arguments, **instead}.items() if value is not None}
        values = {entry.name: given[entry.name] for entry in fields(cls) if entry.name in given}
        values |= {name: read(values[name]) for name, read in _READERS.items() if name in values}
        options = cls(**values, precision=_precision(given))
        protect_inputs(options.inputs)
        reserve(Role.PLAN, options.save_plan)
        return options

    @property
    def pins(self) -> Pins:
        return Pins(
            shapes=self.input_shapes, values=self.set_inputs, outputs=self.outputs, drop_outputs=self.drop_outputs
        )

    @property
    def asks_for_changes(self) -> bool:
        """Whether an option is set that shapes the model, and not only how it is judged."""
        judging, default = ("inputs", "images", "plugins", "verify", "strict", "confirm", "progress"), FitOptions()
        return replace(self, **{name: getattr(default, name) for name in judging}) != default

    def without_pins(self) -> Self:
        """For a model that has them built in."""
        return replace(self, input_shapes={}, set_inputs={}, outputs=(), drop_outputs=())

    def job(self, source: Source, target: Target) -> Job:
        return Job(
            source, target, opset=self.opset, skip=self.skip, apply=self.apply, plugins=self.plugins, rules=self.rules
        )


def _name_set(given: str | Iterable[str]) -> frozenset[str]:
    return frozenset(names(given))


_READERS: dict[str, Callable[[Any], Any]] = {
    "outputs": names,
    "drop_outputs": names,
    "skip": _name_set,
    "apply": _name_set,
    "plugins": _name_set,
    "rules": load_protected_rules,
}


def _precision(given: Mapping[str, Any]) -> PrecisionRequest | None:
    protect(Role.PLAN, given.get("plan"))
    plan = load_plan(Path(given["plan"])) if "plan" in given else None
    keep, tolerance = names(given.get("keep_fp32", ())), given.get("tolerance", DEFAULT_TOLERANCE)
    asked = [
        scheme
        for scheme in schemes().values()
        if given.get(scheme.flag) or given.get(f"{scheme.flag}_io") or (plan and plan.scheme == scheme.name)
    ]
    if not asked:
        if keep or "tolerance" in given or "save_plan" in given:
            flags = " or ".join(f"--{scheme.flag}" for scheme in schemes().values())
            raise UsageError(f"--keep-fp32, --tolerance and --save-plan go with {flags}")
        return None
    if len(asked) > 1:
        raise UsageError(f"choose one precision, not {' and '.join(scheme.name for scheme in asked)}")
    if not 0 < tolerance < 1:
        raise UsageError("--tolerance has to be between 0 and 1")
    bindings = bool(given.get(f"{asked[0].flag}_io") or (plan and plan.fp16_io))
    return PrecisionRequest(asked[0], bindings=bindings, keep=keep, plan=plan, tolerance=tolerance)
