"""Half precision as a `Scheme`."""

from dataclasses import dataclass

from onnxfit.graph.model import Model
from onnxfit.graph.node import Graph, Node
from onnxfit.precision import extremes
from onnxfit.precision.half import hazards, lengths, shares
from onnxfit.precision.half.convert import is_candidate, to_half
from onnxfit.precision.half.emulate import emulate_half
from onnxfit.precision.scheme import Calibration, Choice, Evidence, Scheme
from onnxfit.runtimes.base import Feeds
from onnxfit.targets.releases import Target


@dataclass(frozen=True)
class Half(Scheme):
    name = "half"
    flag = "fp16"

    def is_candidate(self, node: Node, target: Target) -> bool:
        return is_candidate(node, target)

    def calibrate(self, evidence: Evidence) -> Calibration:
        graph, samples = evidence.graph, list(evidence.samples)
        seen = extremes.measure(evidence.scratch, evidence.source, [sample.feeds for sample in samples])
        return Calibration([*hazards.find_hazards(graph, seen), *lengths.find_hazards(graph, samples)])

    def convert(self, model: Model, target: Target, choice: Choice) -> None:
        to_half(model, target, choice.kept, choice.bindings)

    def emulate(self, model: Model, target: Target, choice: Choice) -> None:
        emulate_half(model)

    def shares(self, graph: Graph, feeds: Feeds, choice: Choice) -> tuple[float, float]:
        return shares.weight_share(graph), shares.arithmetic_share(graph, feeds)
