"""What can fail on inputs of the declared shapes. It matters where a branch runs although it is not taken."""

from itertools import product

from onnxfit.analysis.demands import demands_of, open_demands, possible_lengths
from onnxfit.analysis.emptiness import positive_lengths
from onnxfit.analysis.ranges import bounds_of
from onnxfit.analysis.unequal_lengths import is_longer_or_shorter
from onnxfit.graph import dim, dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.ops.elementwise import BROADCASTING, UNARY

# All that these need of their operands' lengths is known here, or to `open_demands` and `positive_lengths`.
_UNDERSTOOD = frozenset(
    f"""{UNARY} {BROADCASTING} ArgMax ArgMin AveragePool BatchNormalization CastLike Clip Concat ConstantOfShape Conv
    CumSum DepthToSpace Dropout Expand Flatten Gemm GlobalAveragePool GlobalMaxPool Hardmax If InstanceNormalization
    LayerNormalization LogSoftmax Loop MatMul MaxPool NonMaxSuppression NonZero Pad PRelu Range Reshape Resize Shape
    Size Slice Softmax Split Squeeze Tile TopK Transpose Trilu Unsqueeze""".split()
)


def can_fail(node: Node) -> bool:
    """False only where that is proved. Another operator has to have fixed shapes, and no indices that are computed."""
    if node.op.startswith(("Gather", "Scatter")):
        return _can_miss(node)
    if node.op not in _UNDERSTOOD and not node.op.startswith("Reduce"):
        operands = [x for x in node.inputs if x and not x.is_constant]
        return any(not x.is_static or x.dtype in (dtypes.INT32, dtypes.INT64) for x in operands)
    if node.op in ("Div", "Mod") and node.output.dtype in dtypes.INTEGERS and bounds_of(node.inputs[1])[0] < 1:
        return True
    return _can_be_too_short(node) or bool(positive_lengths(node) or open_demands(node))


def _can_miss(node: Node) -> bool:
    data, indices = node.inputs[:2]
    if indices.is_constant and all(x.is_static for x in node.inputs):
        return False
    if data.shape is None or indices.shape is None or "ND" in node.op:
        return True
    axis, (low, high) = data.axis(node.attr("axis")), bounds_of(indices)
    if node.op != "Gather":
        others = (pair for k, pair in enumerate(zip(data.dims, indices.dims)) if k != axis)
        if not all(dim.at_least(*pair) for pair in others) or node.inputs[-1].shape != indices.shape:
            return True
    return not dim.at_least(data.dims[axis], int(max(high + 1, -low)))


def _can_be_too_short(node: Node) -> bool:
    if any(x.shape is None for x in (*node.inputs, *node.outputs) if x):
        return node.op != "Shape"
    if node.op == "TopK":
        axis = node.attr("axis")
        return not dim.at_least(node.inputs[0].dims[axis], node.output.dims[axis])
    if node.op == "LayerNormalization":
        return not all(dim.at_least(size, 1) for size in node.inputs[0].dims[node.attr("axis") :])
    if node.op == "Pad":
        changed = [(old, new) for old, new in zip(node.inputs[0].dims, node.output.dims) if old != new]
        dynamic = [(old, new) for old, new in changed if not isinstance(old, int) or not isinstance(new, int)]
        return any(node.attr("mode") == "reflect" or not dim.at_least(new, old) for old, new in dynamic)
    if node.op in ("ConstantOfShape", "Expand", "Tile"):
        return bounds_of(node.inputs[-1])[0] < 0
    return False


def exclude_each_other(a: Graph, b: Graph) -> bool:
    """Whether no input suits both graphs, or only an empty one: a length cannot be both `n` and `2 * n`."""
    first, second = demands_of(a), demands_of(b)
    for one, other in product(first, second):
        unshared = {one.left, one.right} ^ {other.left, other.right}
        if len(unshared) == 2 and is_longer_or_shorter(*unshared):
            return True
    return not all(possible_lengths(first + second).values())
