"""The axes that a node sums along."""

from typing import NamedTuple

from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.reduction import reduced_axes

SUMMING = frozenset(
    {"Conv", "CumSum", "DFT", "Einsum", "Gemm", "MatMul", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"}
)


class SummedAxis(NamedTuple):
    places: list[tuple[Value, int]]  # Each operand that has it, with its index there.

    @property
    def length(self) -> Dim:
        """A fixed length in one operand holds for all, unless it is a 1 that is broadcast."""
        sizes = [value.dims[index] for value, index in self.places if value.dims[index] != 1]
        return next((size for size in sizes if isinstance(size, int)), sizes[0] if sizes else 1)


def summed_axes(node: Node) -> list[SummedAxis]:
    """For a reduction, or a node in `SUMMING`. Raises Unknown where a rank or an axis is not known."""
    x, y = node.inputs[0], node.input(1)
    if node.op == "Einsum":
        return _contracted(node)
    if node.op == "Gemm":
        places = [[(x, 0 if node.attr("transA") else 1), (y, 1 if node.attr("transB") else 0)]]
    elif node.op == "MatMul":
        places = [[(x, -1), (y, max(y.rank - 2, 0))]]
    elif node.op == "Conv":
        places = [[(y, axis)] for axis in range(1, y.rank)]
    elif node.op in ("CumSum", "DFT"):
        places = [[(x, axis)] for axis in node.ints("axis") or [-2]]
    else:
        places = [[(x, axis)] for axis in reduced_axes(node)]
    return [SummedAxis([(value, axis % value.rank) for value, axis in group]) for group in places]


def _contracted(node: Node) -> list[SummedAxis]:
    left, arrow, right = node.attr("equation").replace(" ", "").partition("->")
    places: dict[str, list[tuple[Value, int]]] = {}
    for term, value in zip(left.split(","), node.inputs):
        front, _, back = term.partition("...")
        if len(front) + len(back) > value.rank:
            raise Unknown(f"'{value.name}' has fewer axes than the equation")
        for index, letter in (*enumerate(front), *enumerate(back, value.rank - len(back))):
            places.setdefault(letter, []).append((value, index))
    return [SummedAxis(group) for letter, group in places.items() if (letter not in right if arrow else len(group) > 1)]
