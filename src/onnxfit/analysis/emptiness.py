"""What a node demands of the lengths that reach it. Where a demand is not met, the run fails."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Shape, Sym
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown
from onnxfit.ops import resize
from onnxfit.ops.elementwise import BROADCASTING
from onnxfit.ops.layout import is_taken_as_written, pad_amounts, squeezed_axes
from onnxfit.ops.registry import elements_of, listed

_BROADCASTING = frozenset(BROADCASTING.split())
_POOLS = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"})
_NOT_KNOWN = (Unknown, ValueError, IndexError, TypeError)  # A malformed node is reported elsewhere.


def positive_lengths(node: Node) -> list[Dim]:
    """The lengths that have to be at least 1, and are not known to be."""
    found: list[Dim] = []
    with suppress(*_NOT_KNOWN):
        found += _positive(node)
    for pair in equal_lengths(node):
        found += pair if any(dim.at_least(size, 1) for size in pair) else ()
    return [size for size in found if not isinstance(size, int) and not dim.at_least(size, 1)]


def equal_lengths(node: Node) -> list[tuple[Dim, Dim]]:
    """The pairs of lengths that have to be equal, and are not known to be."""
    with suppress(*_NOT_KNOWN):
        return [(a, b) for a, b in _equal(node) if a != b]
    return []


def misread_if_zero(node: Node) -> list[Dim]:
    """The computed lengths of a Reshape for which, if they were 0, it would copy an axis."""
    with suppress(*_NOT_KNOWN):
        entries = listed(node, "shape") if node.op == "Reshape" and not node.attr("allowzero") else []
        computed = [(axis, entry) for axis, entry in enumerate(entries) if isinstance(entry, Sym)]
        return [entry for axis, entry in computed if not is_taken_as_written(entry, axis, node.inputs[0].shape)]
    return []


def _positive(node: Node) -> Iterator[Dim]:
    x, op = node.input(0), node.op
    if op == "Reshape" and -1 in (entries := listed(node, "shape")):
        yield from (size for size, entry in zip(node.output.dims, entries) if entry != -1)
    elif op == "Conv":
        yield from node.output.dims[2:]
    elif op in _POOLS:
        yield from x.dims[1:]
    elif op in ("ArgMax", "ArgMin") or (op in ("Gather", "TopK") and _is_filled(node.output.dims)):
        yield x.dims[node.attr("axis")]
    elif op == "Squeeze":
        yield from (x.dims[axis] for axis in squeezed_axes(node))
    elif op == "Pad" and node.attr("mode") != "constant":
        yield from (size for size, ends in zip(x.dims, pad_amounts(node)) if any(map(_is_positive, ends)))
    elif op == "Resize" and resize.is_given(node.operand("sizes")):
        yield from (old for old, new in zip(x.dims, node.output.dims) if _is_positive(new))
    elif op in _BROADCASTING:
        for column in zip_longest(*(reversed(value.dims) for value in node.inputs), fillvalue=1):
            yield from column if any(isinstance(size, int) and size > 1 for size in column) else ()
        if op in ("Div", "Mod") and x.dtype in dtypes.INTEGERS and _is_filled(node.output.dims):
            yield from (size for size in elements_of(node.inputs[1]) if size is not None and dim.at_least(size, 0))


def _equal(node: Node) -> Iterator[tuple[Dim, Dim]]:
    a, b = node.input(0), node.input(1)
    if node.op == "MatMul":
        yield a.dims[-1], b.dims[-min(b.rank, 2)]
    elif node.op == "Gemm":
        yield a.dims[0 if node.attr("transA") else 1], b.dims[1 if node.attr("transB") else 0]
    elif node.op == "Conv":
        yield a.dims[1], b.dims[1] * node.attr("group")
    elif node.op == "Concat":
        # PyTorch seeds a concatenation with an empty tensor of any shape, and ONNX Runtime lets it.
        shapes = [value.dims for value in node.inputs if 0 not in value.dims]
        axis = node.output.axis(node.attr("axis", 1))
        yield from (pair for shape in shapes for k, pair in enumerate(zip(shapes[0], shape)) if k != axis)
    elif node.op == "Reshape":
        yield dim.product(a.dims), dim.product(node.output.dims)


def _is_positive(size: Dim | None) -> bool:
    return size is not None and dim.at_least(size, 1)


def _is_filled(shape: Shape) -> bool:
    return all(map(_is_positive, shape))
