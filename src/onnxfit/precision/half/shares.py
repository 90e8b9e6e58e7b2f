"""How much of a model is in half precision."""

import math

from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.precision.nodes import MOVING
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.tracing import axis_sizes, estimated_length


def weight_share(graph: Graph) -> float:
    weights = {value: value.count for node in graph.walk() for value in node.inputs if value.tensor}
    return _share([(value.dtype, count) for value, count in weights.items()])


def arithmetic_share(graph: Graph, feeds: Feeds) -> float:
    """By multiply-adds for layers and by elements for the rest, at the size of one sample."""
    sizes = axis_sizes(graph, feeds)
    nodes = (node for node in graph.walk() if node.outputs and node.op not in MOVING and node.op != "Cast")
    return _share([(node.output.dtype, _operations(node, sizes)) for node in nodes])


def _operations(node: Node, sizes: dict[str, int]) -> int:
    def lengths(value: Value) -> list[int]:
        return [estimated_length(size, sizes) for size in value.shape or ()]

    if node.op in ("Conv", "ConvTranspose"):
        spread = node.output if node.op == "Conv" else node.inputs[0]
        return math.prod(lengths(spread)) * math.prod(lengths(node.inputs[1])[1:])
    if node.op in ("Gemm", "MatMul"):
        return math.prod(lengths(node.output)) * (lengths(node.inputs[0]) or [1])[0 if node.attr("transA") else -1]
    return math.prod(lengths(node.output))


def _share(amounts: list[tuple[int, int]]) -> float:
    total = sum(amount for dtype, amount in amounts if dtype in dtypes.FLOATS)
    return sum(amount for dtype, amount in amounts if dtype == dtypes.FLOAT16) / total if total else 0.0
