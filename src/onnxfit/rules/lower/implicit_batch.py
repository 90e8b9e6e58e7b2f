"""TensorRT 5 and 6, where axis 0 is not part of the network."""

from onnxfit.graph.node import Node
from onnxfit.ops.indexing import cuts_of
from onnxfit.ops.layout import RESHAPING, permutation
from onnxfit.ops.reduction import REDUCTIONS, reduced_axes
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Finding, rule

_WITH_AXIS = ("Concat", "Gather", "LogSoftmax", "Softmax", "Split", "TopK")
_IMAGE_ONLY = ("AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")


@rule("implicit-batch", ANY, rank=8)
def implicit_batch(node: Node, context: Context) -> Finding | None:
    """Before 7.0 nothing may act on axis 0, and no shape arithmetic may remain."""
    if not context.target.implicit_batch or not node.inputs or node.schema is None:
        return None
    x = node.inputs[0]
    if node.op in ("Shape", "Size") or node.output.symbolic is not None:
        return context.violation(
            {"implicit-shapes": node.op in ("Shape", "Size")}, advice="pin the inputs with --input-shape"
        )
    if all(value.is_constant for value in node.inputs if value):
        return None
    flat = node.op in _IMAGE_ONLY and x.rank != 4 and (x.rank != 3 or node.op.startswith("Global"))
    return context.violation({"implicit-batch": _acts_on_batch(node), "two-spatial-axes": flat})


def _acts_on_batch(node: Node) -> bool:
    x = node.inputs[0]
    if node.op in _WITH_AXIS:
        return x.axis(node.attr("axis", 0)) == 0
    if node.op in RESHAPING:
        squeezes_it = node.op != "Reshape" and 0 in node.ints("axes")
        return squeezes_it or node.output.dims[:1] != x.dims[:1] or (node.op == "Flatten" and node.attr("axis") != 1)
    if node.op == "Transpose":
        return permutation(node)[0] != 0
    if node.op == "Slice":
        return 0 in cuts_of(node) and node.output.dims[0] != x.dims[0]
    if node.op in REDUCTIONS.split() or node.op in ("ArgMax", "ArgMin"):
        return 0 in reduced_axes(node)
    return False


@rule("rank", ANY, rank=8)
def rank(node: Node, context: Context) -> Finding | None:
    """No release has tensors of more than 8 axes. Merge axes in the model's source."""
    return context.violation({"rank": any(len(value.shape or ()) > 8 for value in (*node.inputs, *node.outputs))})
