"""Decides what stays float32, converts, and proves the result in emulation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from onnxfit.errors import UsageError
from onnxfit.files.encode import encode_model
from onnxfit.files.read import Source
from onnxfit.graph.node import Node
from onnxfit.precision import extremes, hazards, lengths, shares
from onnxfit.precision.convert import MOVING, is_candidate, key_of, to_half
from onnxfit.precision.lengths import JudgedAxis
from onnxfit.precision.plan import KeptNode, Plan
from onnxfit.precision.search import smallest_remedy
from onnxfit.precision.trial import DEFAULT_TOLERANCE, Trial
from onnxfit.rewrite.finalize import finalize
from onnxfit.targets.releases import Target
from onnxfit.text import nearest_names
from onnxfit.verify.samples import Sample
from onnxfit.verify.stand_ins import infer_all
from onnxfit.verify.workshop import Workshop

_WEIGHTED = ("Conv", "ConvTranspose", "Gather", "Gemm", "GRU", "LSTM", "MatMul")


@dataclass(frozen=True)
class HalfRequest:
    bindings: bool = False
    keep: Sequence[str] = ()
    plan: Plan | None = None
    tolerance: float = DEFAULT_TOLERANCE
    verify: bool = True

    @property
    def halves_bindings(self) -> bool:
        return self.bindings or (self.plan is not None and self.plan.fp16_io)


@dataclass
class HalfReport:
    """`status` is verified, inconclusive, mismatch or skipped. `error` is what `tolerance` bounds."""

    status: str
    tolerance: float
    samples: str  # Where the ranges were seen.
    reason: str = ""
    error: float | None = None
    error_of_range: float | None = None
    weight_share: float = 0.0
    arithmetic_share: float = 0.0
    kept: list[KeptNode] = field(default_factory=list)
    lengths: list[JudgedAxis] = field(default_factory=list)  # The verdict holds for these.


class Planner:
    def __init__(self, source: Source, target: Target, request: HalfRequest, progress: Callable[[str], None]) -> None:
        self.source, self.target, self.request, self.progress = source, target, request, progress
        self.bindings = request.halves_bindings
        self.graph = infer_all(source.load()).graph
        self.nodes = {key_of(node): node for node in self.graph.walk() if is_candidate(node, target)}
        self.reasons: dict[str, str] = {}
        for pattern in request.keep:
            self._keep([(node, "--keep-fp32") for node in self._matching(pattern)])
        known = {key_of(node) for node in self.graph.walk()}
        for entry in request.plan.kept if request.plan else ():
            if entry.tensor not in known:  # A node that is no candidate stays float32 in any case.
                raise UsageError(
                    f"the plan keeps '{entry.tensor}', which this model lacks; it is for another model or target"
                )
            self.reasons[entry.tensor] = entry.reason

    def settle(self, workshop: Workshop, samples: list[Sample], report: HalfReport) -> None:
        """Add what the samples show to be needed, unless a plan is being replayed, and fill in the verdict."""
        is_planning, tolerance = self.request.plan is None, self.request.tolerance
        if is_planning:
            self.progress("measuring ranges")
            self._keep(
                list(
                    hazards.find_hazards(
                        self.graph, extremes.measure(workshop, self.source, [s.feeds for s in samples])
                    )
                )
            )
            self._keep(lengths.find_hazards(self.graph, samples))
            _, following = hazards.after_a_selection(self.graph)
            self._keep(
                [
                    (node, "it follows a selection that rounding can change, so it cannot be judged")
                    for node in following
                ]
            )
        if not self.request.verify:
            return
        trial = Trial(workshop, self.source, self.target, samples, self.bindings)

        def holds(more: set[str]) -> bool:
            self.progress(f"emulating half precision, trial {trial.runs + 1}")
            return trial.outcome(self.reasons.keys() | more).error <= tolerance

        outcome = trial.outcome(self.reasons)
        if outcome.error > tolerance and is_planning:
            free = [key for key in self.nodes if key not in self.reasons]
            remedy = smallest_remedy(free, {key for key in free if self.nodes[key].op not in _WEIGHTED}, holds)
            self._keep([(self.nodes[key], "the search needed it for the tolerance to hold") for key in remedy])
            outcome = trial.outcome(self.reasons)
        report.error, report.error_of_range = outcome.error, outcome.error_of_range
        report.status, report.lengths = "verified", lengths.judged_axes(self.graph, samples)
        if outcome.error > tolerance:
            report.status, report.reason = "mismatch", f"the error of {outcome.where} is {outcome.error:.3g}"
        elif trial.judged_at and trial.outcome(self.reasons, at_outputs=True).error > tolerance:
            report.status = "inconclusive"
            report.reason = (
                "the tolerance holds up to the model's first selection by value, which then picks differently"
            )

    def convert(self, samples: list[Sample], report: HalfReport) -> Source:
        model = infer_all(self.source.load())
        to_half(model, self.target, self.reasons, self.bindings)
        finalize(model, model.opset)
        report.weight_share = shares.weight_share(model.graph)
        report.arithmetic_share = shares.arithmetic_share(model.graph, samples[0].feeds if samples else {})
        report.kept = [
            KeptNode(key, node.name, node.op_type, self.reasons[key])
            for key, node in self.nodes.items()
            if key in self.reasons
        ]
        return Source(encode_model(model), model.vault, None)

    def _keep(self, found: list[hazards.Hazard]) -> None:
        for node, reason in found:
            # Data that is only moved keeps its precision by itself, unless it is a table.
            if key_of(node) in self.nodes and (
                node.op not in MOVING or node.inputs[0].is_literal or node.op == "Concat"
            ):
                self.reasons.setdefault(key_of(node), reason)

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
