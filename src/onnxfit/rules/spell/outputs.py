"""Outputs, as TensorRT-RTX's builder needs them."""

from collections.abc import Iterator
from functools import partial

from onnxfit.graph import edit
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.elementwise import BROADCASTING, UNARY
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule

_ELEMENTWISE = frozenset(f"{UNARY} {BROADCASTING}".split())
# The parser gives these a fourth axis, and takes it away again.
_ON_IMAGES = ("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "LpPool", "MaxPool")


@model_rule("squeezed-outputs", Stage.SPELL, rank=-2)
def squeezed_outputs(context: Context) -> Iterator[ModelFinding]:
    """Beside a transposed product, the builder fails on an output such as the Exp of a 1-D Conv.

    The output goes through a Reshape that changes nothing.
    """
    graph, limit = context.model.graph, context.limit("squeezed-output")
    if limit is None or not any(map(_is_a_transposed_product, graph.walk())):
        return
    for index, y in enumerate(graph.outputs):
        if len(y.shape or ()) == 3 and not y.is_static and _is_a_function_of_a_squeeze(y):
            message = f"'{y.name}' is a function of a tensor that lost its fourth axis"
            yield ModelFinding(message, partial(_reshape, context, index), limit=limit, severity=Severity.WARNING)


def _is_a_transposed_product(node: Node) -> bool:
    if node.op not in ("Gemm", "MatMul"):
        return node.op == "Einsum"
    neighbours = [*(x.producer for x in node.inputs), *node.output.consumers]
    swaps = any(node.attr(f"trans{side}", 0) and not x.is_constant for x, side in zip(node.inputs, "AB"))
    return swaps or any(other and other.op == "Transpose" for other in neighbours)


def _is_a_function_of_a_squeeze(y: Value) -> bool:
    x = y
    while (node := x.producer) and node.op in _ELEMENTWISE and len(set(node.inputs)) == 1:
        x = node.inputs[0]
    if node is None or not node.inputs or (x is y and node.op not in ("ArgMax", "ArgMin")):  # These end in a Cast.
        return False
    return node.op in _ON_IMAGES or len(node.inputs[0].shape or ()) == 4


def _reshape(context: Context, index: int) -> None:
    graph = context.model.graph
    op = Builder(context, graph.sink)
    replace_output(op, index, op.Reshape(graph.outputs[index], [0, 0, 0]))


def replace_output(op: Builder, index: int, result: Value) -> None:
    """Appends what `op` has built to the main graph, and makes `result` one of its outputs."""
    graph = op.context.model.graph
    for node in op.nodes:
        edit.attach(node)
    graph.nodes += op.nodes
    edit.set_input(graph.sink, index, result)
