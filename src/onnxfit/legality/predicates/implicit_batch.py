"""TensorRT 5 and 6, where axis 0 is not part of the network."""

from onnxfit.graph.node import Node
from onnxfit.legality.predicates import predicate
from onnxfit.ops.indexing import cuts_of
from onnxfit.ops.layout import RESHAPING, permutation
from onnxfit.ops.reduction import REDUCTIONS, reduced_axes

_WITH_AXIS = ("Concat", "Gather", "LogSoftmax", "Softmax", "Split", "TopK")
_KEEPING_WEIGHTS = ("Constant", "Reshape", "Transpose")


@predicate
def computes_on_data(node: Node) -> bool:
    """It neither reads a shape nor computes on constants alone."""
    return node.op not in ("Shape", "Size") and (node.op in _KEEPING_WEIGHTS or not node.output.is_constant)


@predicate
def works_on_an_image(node: Node) -> bool:
    """It reads a 4-D image, or a 3-D signal with a window."""
    rank = node.inputs[0].rank
    return rank == 4 or (rank == 3 and not node.op.startswith("Global"))


@predicate
def leaves_the_batch_alone(node: Node) -> bool:
    """It does not cut, move, merge or reduce axis 0."""
    if (
        node.schema is None
        or node.output.symbolic is not None
        or all(value.is_constant for value in node.inputs if value)
    ):
        return True
    x = node.inputs[0]
    if node.op in _WITH_AXIS:
        return x.axis(node.attr("axis", 0)) != 0
    if node.op in RESHAPING:
        squeezes_it = node.op != "Reshape" and 0 in node.ints("axes")
        merges_it = node.op == "Flatten" and node.attr("axis") != 1
        return not squeezes_it and not merges_it and node.output.dims[:1] == x.dims[:1]
    if node.op == "Transpose":
        return permutation(node)[0] == 0
    if node.op == "Slice":
        return 0 not in cuts_of(node) or node.output.dims[0] == x.dims[0]
    if node.op in REDUCTIONS.split() or node.op in ("ArgMax", "ArgMin"):
        return 0 not in reduced_axes(node)
    return True
