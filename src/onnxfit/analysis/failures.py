"""What can fail on inputs of the declared shapes. It matters where a branch runs although it is not taken."""

from itertools import product

from onnxfit.analysis.demands import demands_of, open_demands, possible_lengths
from onnxfit.analysis.emptiness import positive_lengths
from onnxfit.analysis.ranges import bounds_of
from onnxfit.analysis.unequal_lengths import is_longer_or_shorter
from onnxfit.graph import dim, dtypes
from onnxfit.graph.node import Graph, Node


def can_fail(node: Node) -> bool:
    if node.op.startswith(("Gather", "Scatter")):
        data, indices = node.inputs[:2]
        length = data.dims[node.attr("axis")] if data.shape and "ND" not in node.op else 0
        low, high = bounds_of(indices)
        return not (data.is_static and indices.is_constant) and not dim.at_least(length, int(max(high + 1, -low)))
    divides = node.op in ("Div", "Mod") and node.output.dtype in dtypes.INTEGERS and bounds_of(node.inputs[1])[0] < 1
    return divides or bool(positive_lengths(node) or open_demands(node))


def exclude_each_other(a: Graph, b: Graph) -> bool:
    """Whether no input suits both graphs, or only an empty one: a length cannot be both `n` and `2 * n`."""
    first, second = demands_of(a), demands_of(b)
    for one, other in product(first, second):
        unshared = {one.left, one.right} ^ {other.left, other.right}
        if len(unshared) == 2 and is_longer_or_shorter(*unshared):
            return True
    return not all(possible_lengths(first + second).values())
