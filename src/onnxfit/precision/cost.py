"""How much arithmetic a node does."""

import math

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.verify.tracing import estimated_length


def operations(node: Node, sizes: dict[str, int]) -> int:
    """Multiply-adds for a layer, and elements for the rest. `sizes` are those of the dynamic axes."""

    def lengths(value: Value) -> list[int]:
        return [estimated_length(size, sizes) for size in value.shape or ()]

    if node.op in ("Conv", "ConvTranspose"):
        spread = node.output if node.op == "Conv" else node.inputs[0]
        return math.prod(lengths(spread)) * math.prod(lengths(node.inputs[1])[1:])
    if node.op in ("Gemm", "MatMul"):
        return math.prod(lengths(node.output)) * (lengths(node.inputs[0]) or [1])[0 if node.attr("transA") else -1]
    return math.prod(lengths(node.output))
