"""What fitting, checking and inspecting a model give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ModelProto

from onnxfit.analysis.assumptions import Assumption
from onnxfit.data.samples import Sample
from onnxfit.documents import UNLESS_NONE, Document
from onnxfit.errors import UsageError
from onnxfit.files.facts import Binding, FileFacts
from onnxfit.files.read import Source, open_model
from onnxfit.files.write import whole_proto
from onnxfit.passes.diagnostics import Diagnostic
from onnxfit.rewrite.bounds import PaddedOutput
from onnxfit.verdicts import Status
from onnxfit.verify.results import Verification

if TYPE_CHECKING:
    from onnxfit.pipeline.counts import Counts
    from onnxfit.pipeline.placement import Placement
    from onnxfit.precision.half.builder_switch import SwitchReport
    from onnxfit.precision.plan import Plan
    from onnxfit.precision.planner import PrecisionReport
    from onnxfit.runtimes.engine_record import EngineRecord


@dataclass(frozen=True)
class Confirmation:
    """What the installed TensorRT said. It decides the outcome only if it is the release that was targeted."""

    library: str
    version: str
    is_target: bool
    built: bool
    errors: list[str]


@dataclass(frozen=True, kw_only=True)
class InspectResult(Document):
    path: Path | None
    inputs: list[Binding]
    outputs: list[Binding]
    opsets: dict[str, int] = field(default_factory=dict)
    ir_version: int = 0
    producer: str
    bytes: int
    side_files: list[Path] = field(default_factory=list)
    nodes: int = 0
    operators: dict[str, int] = field(default_factory=dict)
    parameters: dict[str, int] = field(default_factory=dict)  # By element type.
    functions: list[str] = field(default_factory=list)
    metadata: dict[str, str]
    detector: str | None = None  # The layout, if it is recognised as one.
    engine: EngineRecord | None = None
    layout: str | None = None  # The detector's name for `--layout`.
    classifier: str | None = None  # Its family, if that shows.
    preprocessing: str | None = None  # That of either family.
    evidence: str | None = None  # Why it is taken for that, or which readings remain.
    counts: Counts | None = None
    not_counted: str | None = None  # Why a model has no `counts`.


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
    asked: str = ""  # The target as it is spelled for `--target`; `target` holds only its releases.
    dla: Placement | None = field(default=None, metadata=UNLESS_NONE)  # As the model is.
    dla_after_fix: Placement | None = field(default=None, metadata=UNLESS_NONE)


@dataclass(frozen=True)
class CheckResult(Document):
    ok: bool
    path: Path | None
    valid: bool
    findings: list[Diagnostic]  # About validity and the consumer, whatever the target.
    targets: list[TargetReport]
    half: SwitchReport | None = None
    notes: list[str] = field(default_factory=list)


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
    verification: Verification = field(default_factory=lambda: Verification(Status.SKIPPED))
    confirmation: Confirmation | None = None
    half: PrecisionReport | None = None  # Of whichever lower precision was asked for.
    assumptions: list[Assumption] = field(default_factory=list)  # What the result needs and the original did not.
    padded: list[PaddedOutput] = field(default_factory=list)  # The outputs that `bound` gave a capacity.
    overflow: str | None = None  # The name of the output that says that a capacity was too small, if there is one.
    failed_rules: list[str] = field(default_factory=list)  # Those that raised an exception.
    dla: Placement | None = field(default=None, metadata=UNLESS_NONE)
    _with_pairs: Source | None = field(default=None, repr=False)  # The Q/DQ model whose scales went into a cache.
    _gone_inputs: frozenset[str] = field(default=frozenset(), repr=False)
    _plan: Plan | None = field(default=None, repr=False)
    _calibration_cache: bytes | None = field(default=None, repr=False)
    _unquantised: Source | None = field(default=None, repr=False)  # The fitted model, if it was then quantised.
    _simulate: Callable[[], Source] | None = field(
        default=None, repr=False
    )  # Makes a model that computes as the GPU would.
    _samples: Sequence[Sample] = field(default=(), repr=False)  # Of a quantisation, the held-out ones first.
    _source: Source | None = field(default=None, repr=False)

    @property
    def model(self) -> ModelProto:
        """The result, with all its weights in memory."""
        if not self.ok or self._source is None or self.after is None:
            raise UsageError("there is no result, because the model does not fit or the outputs differ")
        source = open_model(self.after.path) if self.after.path else self._source
        return whole_proto(source.skeleton, source.store)
