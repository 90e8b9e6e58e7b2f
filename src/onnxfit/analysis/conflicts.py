"""Shapes that cannot work together."""

from onnxfit.graph.node import Node
from onnxfit.ops.elementwise import BROADCASTING, broadcast_shapes

_RANKS = {"GRU": 3, "Gemm": 2, "LSTM": 3, "RNN": 3}
CHECKED_OPS = frozenset({*BROADCASTING.split(), *_RANKS, "Concat", "Conv", "MatMul", "PRelu", "Reshape", "Transpose"})


def has_impossible_shapes(node: Node) -> bool:
    """Whether the node is sure to fail on the shapes that reach it."""

    def differ(a: object, b: object) -> bool:
        return isinstance(a, int) and isinstance(b, int) and a != b

    x, other = node.input(0), node.input(1)
    if node.op in _RANKS:
        return x.shape is not None and x.rank != _RANKS[node.op]
    if node.op not in CHECKED_OPS or any(value.shape is None for value in node.inputs if value):
        return False
    if node.op == "Reshape":
        return other.is_constant and x.is_static and node.output.is_static and x.count != node.output.count
    if node.op == "Transpose":
        return bool(order := node.ints("perm")) and len(order) != x.rank
    if node.op == "Conv":
        return x.rank != other.rank or differ(x.dims[1], other.dims[1] * node.attr("group"))
    if node.op == "MatMul":
        return not (x.rank and other.rank) or differ(x.dims[-1], other.dims[-min(other.rank, 2)])
    if node.op == "Concat":
        shapes = [value.dims for value in node.inputs if 0 not in value.dims]
        axis = x.axis(node.attr("axis", 1))
        return any(differ(a, b) and i != axis for shape in shapes for i, (a, b) in enumerate(zip(shape, shapes[0])))
    try:
        broadcast_shapes(*(value.dims for value in node.inputs))
    except ValueError:
        return not node.attr("broadcast")
    return False
