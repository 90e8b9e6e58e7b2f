"""What can fail on inputs of the declared shapes. It matters where a branch runs although it is not taken."""

from fractions import Fraction
from itertools import product

from onnxfit.analysis.demands import demands_of, open_demands, possible_lengths
from onnxfit.analysis.emptiness import positive_lengths
from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Sym
from onnxfit.graph.node import Graph, Node


def is_longer_or_shorter(a: Dim, b: Dim) -> bool:
    """They may still meet at some lengths, as `n` and `2 * n` do at 0."""
    return a != b and (dim.at_least(a, b) or dim.at_least(b, a) or _are_in_proportion(a, b))


def _are_in_proportion(a: Dim, b: Dim) -> bool:
    """No length is negative, though a term such as `n - 2` does not show it."""
    if not (isinstance(a, Sym) and isinstance(b, Sym)) or a.terms.keys() != b.terms.keys():
        return False
    return len({Fraction(a.terms[term], b.terms[term]) for term in a.terms}) == 1


def meet_only_if_empty(a: Dim, b: Dim) -> bool:
    """They differ by whole axes, as `n` and `n + m` do."""
    gap = a - b
    if gap != 0 and _are_in_proportion(a, b):
        return True
    if not isinstance(gap, Sym) or any(atom.kind != "symbol" for term in gap.terms for atom in term):
        return False
    return len({factor > 0 for factor in gap.terms.values()}) == 1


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
