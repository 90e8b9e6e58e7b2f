"""The largest and smallest magnitudes that each float tensor takes, measured inside the graph."""

from typing import NamedTuple

import numpy as np

from onnxfit.files.read import Source
from onnxfit.graph import edit
from onnxfit.graph.dtypes import FLOAT
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.runtimes.base import Feeds
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.targets.releases import no_target
from onnxfit.verify import stand_ins
from onnxfit.verify.scratch import ScratchModels


class Extremes(NamedTuple):
    largest: dict[str, float]  # Among the finite elements.
    smallest: dict[str, float]  # Among those that are not zero; only for tensors where smallness matters.


def delicate_input(node: Node) -> Value | None:
    """The operand whose underflow turns into a large error."""
    if node.op in ("Log", "Reciprocal", "Sqrt") or (node.op == "Pow" and (node.inputs[1].scalar or 1) < 1):
        return node.inputs[0]
    return node.inputs[1] if node.op == "Div" else None


def measure(scratch: ScratchModels, source: Source, samples: list[Feeds]) -> Extremes:
    """Each tensor is reduced where it is made, so memory stays that of one run. Subgraphs are not looked into."""
    model = scratch.runnable(source)
    graph, context = model.graph, Context(model, no_target(), model.opset)
    delicate = {delicate_input(node) for node in graph.nodes}
    probes: list[tuple[str, Value]] = []

    def probe(values: list[Value]) -> list[Node]:
        op = Builder(context, graph.sink)
        for value in values:
            if value and value.dtype == FLOAT and not value.is_constant:
                size = op.Abs(value)
                finite = op.Where(op.Less(size, np.inf), size, 0) if context.has_op("Where") else size
                probes.append((f"largest {value.name}", op.ReduceMax(finite, keepdims=0)))
                if value in delicate and context.has_op("Where"):
                    probes.append(
                        (
                            f"smallest {value.name}",
                            op.ReduceMin(op.Where(op.Greater(size, 0), size, np.inf), keepdims=0),
                        )
                    )
        for node in op.nodes:
            edit.attach(node)
        return op.nodes

    graph.nodes = [*probe(graph.inputs), *(new for node in graph.nodes for new in (node, *probe(node.outputs)))]
    extremes = Extremes({}, {})
    if not probes:
        return extremes
    stand_ins.expose(graph, probes)
    runner = OrtRunner(scratch.write(model))
    for feeds in samples:
        for label, number in runner.run(feeds).items():
            kind, name = label.split(" ", 1)
            table, pick = (extremes.largest, max) if kind == "largest" else (extremes.smallest, min)
            table[name] = pick(table.get(name, float(number)), float(number))
    return extremes
