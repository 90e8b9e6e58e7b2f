"""Decides what stays float32, converts, and proves the result in emulation."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from onnxfit.data.samples import Sample
from onnxfit.errors import UsageError
from onnxfit.files.encode import encode_model
from onnxfit.files.read import Source
from onnxfit.graph.node import Node
from onnxfit.precision.axes import JudgedAxis, judged_axes
from onnxfit.precision.measure import ElementError, Measure
from onnxfit.precision.nodes import MOVING, Hazard, after_a_selection, key_of
from onnxfit.precision.plan import KeptNode, Plan
from onnxfit.precision.scheme import Choice, Evidence, Parameters, Scheme
from onnxfit.precision.search import smallest_remedy
from onnxfit.precision.trial import Trial
from onnxfit.progress import Progress
from onnxfit.rewrite.finalize import finalize
from onnxfit.targets.releases import Target
from onnxfit.text import nearest_names
from onnxfit.verdicts import NOT_ASKED, Status
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.stand_ins import infer_all

_WEIGHTED = ("Conv", "ConvTranspose", "Gather", "Gemm", "GRU", "LSTM", "MatMul")
BY_THE_USER = "--keep-fp32"
AFTER_A_SELECTION = "it follows a selection that rounding can change, so it cannot be judged"


@dataclass(frozen=True)
class PrecisionRequest:
    scheme: Scheme
    _: KW_ONLY
    bindings: bool = False  # Whether the inputs and outputs are converted too.
    keep: Sequence[str] = ()
    plan: Plan | None = None
    tolerance: float | None = None  # None leaves it to the measure.


@dataclass(kw_only=True)
class PrecisionReport:
    """`error` is what `tolerance` bounds."""

    status: Status
    tolerance: float
    samples: str  # Where the ranges were seen.
    reason: str = ""
    error: float | None = None
    error_of_range: float | None = None
    weight_share: float = 0.0
    arithmetic_share: float = 0.0
    kept: list[KeptNode] = field(default_factory=list)
    lengths: list[JudgedAxis] = field(default_factory=list)  # The verdict holds for these.
    scheme: str
    measure: str = ElementError.name  # What `error` is.
    ranges: str | None = None  # The method that chose a quantisation's ranges.
    held_out: int | None = None  # The samples that the verdict rests on, which calibration did not see.
    calibration_cache: Path | None = None
    _measure_title: str = field(default=ElementError.title, repr=False)


class Planner:
    measures: Sequence[Measure] = (ElementError(),)  # The first that suits the model's answers is taken.

    def __init__(self, source: Source, target: Target, request: PrecisionRequest, progress: Progress) -> None:
        self.source, self.target, self.request, self.progress = source, target, request, progress
        self.scheme, self.parameters = request.scheme, request.plan.parameters if request.plan else Parameters()
        self.graph = infer_all(source.load()).graph
        self.nodes = {key_of(node): node for node in self.graph.walk() if self.scheme.is_candidate(node, target)}
        self.reasons: dict[str, str] = {}
        for pattern in request.keep:
            self._keep([(node, BY_THE_USER) for node in self._matching(pattern)])
        known = {key_of(node) for node in self.graph.walk()}
        for entry in request.plan.kept if request.plan else ():
            if entry.tensor not in known:  # A node that is no candidate stays float32 in any case.
                raise UsageError(
                    f"the plan keeps '{entry.tensor}', which this model lacks; it is for another model or target"
                )
            self.reasons[entry.tensor] = entry.reason

    @property
    def plan(self) -> Plan:
        kept = [
            KeptNode(key, node.name, node.op_type, self.reasons[key])
            for key, node in self.nodes.items()
            if key in self.reasons
        ]
        return Plan(kept, self.request.bindings, self.scheme.name, parameters=self.parameters)

    def new_report(self, samples: str, verifies: bool) -> PrecisionReport:
        """`samples` says where the ranges come from."""
        return PrecisionReport(
            status=Status.SKIPPED,
            tolerance=self.request.tolerance or self.measures[0].tolerance,
            samples=samples,
            reason="" if verifies else NOT_ASKED,
            scheme=self.scheme.name,
            measure=self.measures[0].name,
        )

    def calibrate(self, scratch: ScratchModels, samples: Sequence[Sample]) -> None:
        """Keep in float32 what the samples show to need it."""
        self.progress("measuring ranges")
        self._keep(self.scheme.calibrate(self._evidence(scratch, samples)).hazards)
        self._keep([(node, AFTER_A_SELECTION) for node in after_a_selection(self.graph)[1]])

    def judge(self, scratch: ScratchModels, samples: Sequence[Sample], report: PrecisionReport) -> None:
        """Fill in the verdict. Unless a plan is being replayed, keep more until the tolerance holds."""
        trial = self._trial(scratch, samples)
        tolerance = report.tolerance = self.request.tolerance or trial.measure.tolerance
        report.measure, report._measure_title = trial.measure.name, trial.measure.title

        def holds(more: set[str]) -> bool:
            self.progress(f"emulating {self.scheme.name} precision, trial {trial.runs + 1}")
            return trial.outcome(self._choice(more)).error <= tolerance

        outcome = trial.outcome(self._choice())
        if outcome.error > tolerance and self.request.plan is None:
            self._keep(self._remedy(scratch, holds))
            outcome = trial.outcome(self._choice())
        report.error, report.error_of_range = outcome.error, outcome.error_of_range
        report.status, report.lengths = Status.VERIFIED, judged_axes(self.graph, samples)
        if not outcome.error <= tolerance:
            report.status, report.reason = Status.MISMATCH, f"the error of {outcome.where} is {outcome.error:.3g}"
        elif trial.judged_at and trial.outcome(self._choice(), at_outputs=True).error > tolerance:
            report.status = Status.INCONCLUSIVE
            report.reason = (
                "the tolerance holds up to the model's first selection by value, which then picks differently"
            )

    def convert(self, samples: Sequence[Sample], report: PrecisionReport) -> Source:
        model, choice = infer_all(self.source.load()), self._choice()
        self.scheme.convert(model, self.target, choice)
        finalize(model, model.opset)
        feeds = samples[0].feeds if samples else {}
        report.weight_share, report.arithmetic_share = self.scheme.shares(model.graph, feeds, choice)
        report.kept = self.plan.kept
        if report.status is not Status.MISMATCH and not report.arithmetic_share and not report.weight_share:
            report.status = Status.MISMATCH
            report.reason = f"no part of the model can run in {self.scheme.name} precision within the tolerance"
        return Source(encode_model(model), model.store, None)

    def _evidence(self, scratch: ScratchModels, samples: Sequence[Sample]) -> Evidence:
        return Evidence(
            source=self.source,
            graph=self.graph,
            target=self.target,
            samples=samples,
            scratch=scratch,
            kept=self.reasons,
            progress=self.progress,
        )

    def _trial(self, scratch: ScratchModels, samples: Sequence[Sample]) -> Trial:
        return Trial(self.scheme, self.source, target=self.target, samples=samples, scratch=scratch)

    def _remedy(self, scratch: ScratchModels, holds: Callable[[set[str]], bool]) -> list[Hazard]:
        free = [key for key in self.nodes if key not in self.reasons]
        remedy = smallest_remedy(free, {key for key in free if self.nodes[key].op not in _WEIGHTED}, holds)
        return [(self.nodes[key], "the search needed it for the tolerance to hold") for key in remedy]

    def _choice(self, more: Collection[str] = ()) -> Choice:
        return Choice({*self.reasons, *more}, self.request.bindings, self.parameters)

    def _keep(self, found: list[Hazard]) -> None:
        for node, reason in found:
            if key_of(node) in self.nodes and self._is_worth_keeping(node):
                self.reasons.setdefault(key_of(node), reason)

    @staticmethod
    def _is_worth_keeping(node: Node) -> bool:
        """Data that is only moved keeps its precision by itself, unless it is a table."""
        return node.op not in MOVING or node.inputs[0].is_literal or node.op == "Concat"

    def _matching(self, pattern: str) -> list[Node]:
        def labels(node: Node) -> list[str]:
            return [label for label in (node.name, node.op_type, key_of(node)) if label]

        found = [
            n for n in self.graph.walk() if any(label == pattern or fnmatchcase(label, pattern) for label in labels(n))
        ]
        if not found:
            known = sorted({label for node in self.nodes.values() for label in labels(node)})
            raise UsageError(
                f"--keep-fp32 '{pattern}' matches no node of the fitted model; the nearest are "
                f"{nearest_names(pattern, known)}"
            )
        return found
