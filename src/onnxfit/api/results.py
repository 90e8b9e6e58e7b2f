"""What the public functions return. `to_dict` gives the document that `--json` prints."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxfit.analysis.assumptions import Assumption
from onnxfit.deploy.record import EngineRecord
from onnxfit.errors import UsageError
from onnxfit.files.read import Source, open_model
from onnxfit.files.write import whole_proto
from onnxfit.precision.builder_switch import SwitchReport
from onnxfit.precision.planner import HalfReport
from onnxfit.verify.verifier import Verification
from onnxfit.version import SCHEMA_VERSION


class Document:
    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **_plain(self)}


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_")}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no infinity.
    return str(value) if isinstance(value, Path) else value


@dataclass(frozen=True)
class Binding:
    """An input or an output. In `shape`, a string is a dynamic axis; None is an unknown rank."""

    name: str
    type: str
    shape: list[int | str] | None

    @property
    def shape_text(self) -> str:
        return "unknown rank" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Diagnostic:
    """One finding. `severity` is error, warning or note, and `fixed` says whether `fix` takes care of it."""

    rule: str
    severity: str
    message: str
    fixed: bool
    node: str | None = None
    op_type: str | None = None
    source: str | None = None  # The module or line that the exporter recorded.
    silent: bool = False  # The model loads and computes something else.
    affected_releases: list[str] = field(default_factory=list)
    accepted_by: list[str] = field(default_factory=list)
    evidence: str | None = None  # run, source, docs or inferred
    advice: str = ""


def grouped(findings: list[Diagnostic]) -> list[list[Diagnostic]]:
    """The nodes with one finding together, and the gravest first."""
    groups: dict[tuple[object, ...], list[Diagnostic]] = {}
    for f in findings:
        groups.setdefault((f.fixed, f.severity, f.rule, f.op_type, f.message), []).append(f)
    return sorted(groups.values(), key=lambda g: (("error", "warning", "note").index(g[0].severity), g[0].fixed))


@dataclass(frozen=True)
class Confirmation:
    """What the installed TensorRT said. It decides the outcome only if it is the release that was targeted."""

    library: str
    version: str
    is_target: bool
    built: bool
    errors: list[str]


@dataclass(frozen=True)
class FileFacts:
    path: Path | None
    bytes: int
    nodes: int  # In all graphs, not counting Constant.
    opset: int
    sha256: str | None
    side_files: list[Path]
    inputs: list[Binding]
    outputs: list[Binding]


@dataclass(frozen=True)
class InspectResult(Document):
    path: Path | None
    inputs: list[Binding]
    outputs: list[Binding]
    opsets: dict[str, int]
    ir_version: int
    producer: str
    bytes: int
    side_files: list[Path]
    nodes: int
    operators: dict[str, int]
    parameters: dict[str, int]  # By element type.
    functions: list[str]
    metadata: dict[str, str]
    detector: str | None = None  # The layout, if it is recognised as one.
    engine: EngineRecord | None = None


@dataclass(frozen=True)
class TargetReport:
    target: str
    title: str
    note: str | None
    fits: bool  # No known obstacle as the model is.
    fixable: bool  # None after `fix`.
    findings: list[Diagnostic]
    cut_at: list[str]
    confirmation: Confirmation | None = None


@dataclass(frozen=True)
class CheckResult(Document):
    ok: bool
    path: Path | None
    valid: bool
    findings: list[Diagnostic]  # About validity and the consumer, whatever the target.
    targets: list[TargetReport]
    half: SwitchReport | None = None


@dataclass
class FixResult(Document):
    """If `ok` is false, nothing was written and `findings` or `verification` says why."""

    ok: bool
    target: str | None
    title: str | None
    note: str | None
    before: FileFacts
    versions: dict[str, str]
    after: FileFacts | None = None
    findings: list[Diagnostic] = field(default_factory=list)
    rewrites: dict[str, int] = field(default_factory=dict)  # How often each rule was applied.
    remarks: list[str] = field(default_factory=list)
    cut_at: list[str] = field(default_factory=list)
    verification: Verification = field(default_factory=lambda: Verification("skipped"))
    confirmation: Confirmation | None = None
    half: HalfReport | None = None
    assumptions: list[Assumption] = field(default_factory=list)  # What the result needs and the original did not.
    _source: Source | None = field(default=None, repr=False)

    @property
    def model(self) -> ModelProto:
        """The result, with all its weights in memory."""
        if not self.ok or self._source is None or self.after is None:
            raise UsageError("there is no result, because the model does not fit or the outputs differ")
        source = open_model(self.after.path) if self.after.path else self._source
        return whole_proto(source.skeleton, source.vault)
