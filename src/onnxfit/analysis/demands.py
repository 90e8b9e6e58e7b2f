"""What a graph's nodes demand of its dynamic axes in order to run, and the lengths that meet that."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import combinations
from typing import NamedTuple

from onnxfit.graph import dim
from onnxfit.graph.dim import INT32_MAX, Dim, Shape, Sym
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Unknown
from onnxfit.ops.elementwise import BROADCASTING
from onnxfit.ops.registry import listed

_BROADCASTING = frozenset(BROADCASTING.split())
_PER_CHANNEL = frozenset({"BatchNormalization", "InstanceNormalization"})
_NEARBY = 256  # How far to look for a length that divides evenly.


class Demand(NamedTuple):
    """Two lengths have to be equal."""

    left: Dim
    right: Dim
    broadcasts: bool = False  # Or else one of them has to be 1.

    @property
    def symbols(self) -> list[str]:
        return sorted(dim.symbols(self.left) | dim.symbols(self.right))

    def holds(self, lengths: Mapping[str, int]) -> bool:
        """True, too, where it depends on a length that only a run can tell."""
        try:
            left, right = dim.evaluate(self.left, lengths), dim.evaluate(self.right, lengths)
        except (KeyError, ZeroDivisionError):
            return True
        return left == right or (self.broadcasts and 1 in (left, right))


def demands_of(graph: Graph) -> list[Demand]:
    """Of the nodes that every run executes, in their order. The list is not complete."""
    return list(dict.fromkeys(demand for node in graph.nodes if node.alive for demand in open_demands(node)))


def open_demands(node: Node) -> list[Demand]:
    """Those of one node that depend on a dynamic axis."""
    found: list[Demand] = []
    with suppress(Unknown, ValueError, IndexError, TypeError):  # A malformed node is reported elsewhere.
        found += _demands(node)
    return [demand for demand in found if demand.left != demand.right and isinstance(demand.left - demand.right, Sym)]


def possible_lengths(demands: list[Demand]) -> dict[str, range]:
    """By symbol, bounds that are proved: at any other length the graph fails. An empty range means at all of them."""
    bounds: dict[str, range] = {}
    for demand in demands:
        size, wanted = (demand.right, demand.left) if isinstance(demand.left, int) else (demand.left, demand.right)
        if demand.broadcasts or not isinstance(wanted, int) or len(demand.symbols) != 1 or not _never_falls(size):
            continue
        (symbol,) = demand.symbols
        start, stop = (_first_to_reach(size, symbol, goal) for goal in (wanted, wanted + 1))
        known = bounds.get(symbol, range(INT32_MAX))
        bounds[symbol] = range(max(start, known.start), min(stop, known.stop))
    return bounds


def length_that_meets(demand: Demand, lengths_at: Callable[[int], Mapping[str, int]], near: int) -> int | None:
    """A length for one axis that makes both sides equal. `lengths_at` gives all symbols for a length of it."""
    gap = partial(_gap, demand, lengths_at)
    with suppress(KeyError, ZeroDivisionError):
        choices = [*range(near, near + _NEARBY), *_crossings(gap)]
        return next((length for length in choices if gap(length) == 0), None)
    return None


def lengths_around(pair: Demand, lengths_at: Callable[[int], Mapping[str, int]], near: int) -> set[int]:
    """Lengths for one axis at which the left side is below, at and above the right, as far as there are any."""
    turns = [length_that_meets(pair, lengths_at, near) or 0]
    with suppress(KeyError, ZeroDivisionError):
        turns += _crossings(partial(_gap, pair, lengths_at))
    return {turn + step for turn in turns if turn for step in (-1, 0, 1)}


def _gap(demand: Demand, lengths_at: Callable[[int], Mapping[str, int]], length: int) -> int:
    lengths = lengths_at(length)
    return dim.evaluate(demand.left, lengths) - dim.evaluate(demand.right, lengths)


def _crossings(gap: Callable[[int], int]) -> list[int]:
    """Where a gap that only rises or only falls reaches 0, and where it passes 0."""
    sign = 1 if gap(INT32_MAX) > gap(1) else -1
    found = (bisect_left(range(INT32_MAX), goal, lo=1, key=lambda length: sign * gap(length)) for goal in (0, 1))
    return [length for length in found if length < INT32_MAX]


def _first_to_reach(size: Dim, symbol: str, goal: int) -> int:
    return bisect_left(range(INT32_MAX), goal, key=lambda length: dim.evaluate(size, {symbol: length}))


def _never_falls(size: Dim) -> bool:
    if isinstance(size, int):
        return True
    for monomial, factor in size.terms.items():
        if monomial and (factor < 0 or (len(monomial) > 1 and any(atom.low < 0 for atom in monomial))):
            return False
        for atom in monomial:
            by_constant = atom.kind == "floor" and isinstance(atom.args[1], int) and atom.args[1] > 0
            if not (by_constant or atom.kind in ("symbol", "min", "max")) or not all(map(_never_falls, atom.args)):
                return False
    return True


def _demands(node: Node) -> Iterator[Demand]:
    x, other = node.input(0), node.input(1)
    if node.op == "PRelu" and node.opset >= 7:
        pairs = zip(reversed(x.dims), reversed(other.dims))
        yield from (Demand(a, b, isinstance(b, Sym)) for a, b in pairs if b != 1)
    elif node.op in _BROADCASTING and not node.attr("broadcast"):
        one_of_each_shape = {value.shape: value for value in node.inputs}  # A Sum can have thousands of operands.
        for a, b in combinations(one_of_each_shape.values(), 2):
            yield from _broadcast(a.dims, b.dims)
    elif node.op == "Expand":
        yield from _broadcast(x.dims, tuple(1 if size is None else size for size in listed(node, "shape")))
    elif node.op == "Reshape":
        yield Demand(dim.product(x.dims), dim.product(node.output.dims))
    elif node.op == "MatMul":
        yield Demand(x.dims[-1], other.dims[-min(other.rank, 2)])
        yield from _broadcast(x.dims[:-2], other.dims[:-2])
    elif node.op == "Gemm":
        yield Demand(x.dims[0 if node.attr("transA") else 1], other.dims[1 if node.attr("transB") else 0])
        if node.input(2):
            yield from _broadcast(node.output.dims, node.inputs[2].dims)
    elif node.op == "Conv":
        yield Demand(x.dims[1], other.dims[1] * node.attr("group"))
    elif node.op in ("GRU", "LSTM", "RNN"):
        yield Demand(x.dims[2], other.dims[2])
    elif node.op in _PER_CHANNEL:
        yield Demand(x.dims[1], other.dims[0])
    elif node.op == "LayerNormalization":
        yield from _broadcast(x.dims, other.dims)
    elif node.op == "NonMaxSuppression":
        yield from (Demand(x.dims[0], other.dims[0]), Demand(x.dims[1], other.dims[2]))
    elif node.op == "Split":
        axis = node.attr("axis")
        yield Demand(x.dims[axis], sum(value.dims[axis] for value in node.outputs))
    elif node.op == "Squeeze":
        yield from (Demand(x.dims[axis], 1) for axis in node.ints("axes"))
    elif node.op == "Concat":
        first, *shapes = [value.dims for value in node.inputs if 0 not in value.dims]
        axis = x.axis(node.attr("axis", 1))
        yield from (Demand(a, b) for shape in shapes for i, (a, b) in enumerate(zip(first, shape)) if i != axis)


def _broadcast(a: Shape, b: Shape) -> Iterator[Demand]:
    return (Demand(*pair, broadcasts=True) for pair in zip(reversed(a), reversed(b)) if 1 not in pair)
