"""What a builder's FP16 switch may do to a float32 model: run every layer in half."""

from dataclasses import dataclass, field

from onnxfit.data.samples import Sample
from onnxfit.files.read import Source
from onnxfit.graph.model import Model
from onnxfit.graph.node import Node
from onnxfit.precision import extremes
from onnxfit.precision.axes import JudgedAxis, judged_axes
from onnxfit.precision.half import hazards, lengths
from onnxfit.precision.half.convert import is_candidate, to_half
from onnxfit.precision.half.emulate import emulate_half, has_half
from onnxfit.precision.half.scheme import Half
from onnxfit.precision.nodes import key_of
from onnxfit.precision.plan import KeptNode
from onnxfit.precision.scheme import Choice
from onnxfit.precision.trial import Trial
from onnxfit.targets.releases import no_target
from onnxfit.verify.scratch import ScratchModels


@dataclass(frozen=True)
class SwitchReport:
    survives: bool
    error: float
    tolerance: float
    where: str
    samples: str
    overflowing: list[KeptNode]
    growing: list[KeptNode] = field(default_factory=list)  # At risk on inputs longer than `lengths`.
    lengths: list[JudgedAxis] = field(default_factory=list)


def _spared(model: Model) -> set[str]:
    return {key_of(node) for node, _ in hazards.exact_arithmetic(model.graph)}


def run_in_half(model: Model) -> None:
    """The `half` backend: a half model as it is typed, and a float32 one as the switch would run it."""
    if not has_half(model):
        to_half(model, no_target(), _spared(model))
    emulate_half(model)


def try_switch(
    scratch: ScratchModels, source: Source, samples: list[Sample], origin: str, tolerance: float
) -> SwitchReport:
    model = scratch.runnable(source)
    spared, seen = _spared(model), extremes.measure(scratch, source, [sample.feeds for sample in samples])
    found = dict(hazards.overflows(model.graph, seen, hazards.LARGEST_HALF, readers_too=False))

    def halved(reasons: dict[Node, str]) -> list[KeptNode]:
        return [
            KeptNode(key_of(node), node.name, node.op_type, why)
            for node, why in reasons.items()
            if is_candidate(node, no_target()) and key_of(node) not in spared
        ]

    trial = Trial(Half(), source, target=no_target(), samples=samples, scratch=scratch)
    outcome = trial.outcome(Choice(spared))
    return SwitchReport(
        survives=outcome.error <= tolerance,
        error=outcome.error,
        tolerance=tolerance,
        where=outcome.where,
        samples=origin,
        overflowing=halved(found),
        growing=halved(dict(lengths.find_hazards(model.graph, samples))),
        lengths=judged_axes(model.graph, samples),
    )
