"""The axes on which a node fails, or means something else, if they are empty."""

from collections.abc import Iterator
from contextlib import suppress

from onnxfit.analysis.demands import open_demands
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Shape, Sym
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown
from onnxfit.ops import resize
from onnxfit.ops.layout import is_taken_as_written, pad_amounts, squeezed_axes
from onnxfit.ops.registry import elements_of, listed

_POOLS = frozenset({"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"})
_NOT_KNOWN = (Unknown, ValueError, IndexError, TypeError)  # A malformed node is reported elsewhere.


def positive_lengths(node: Node, always: bool = False) -> list[Dim]:
    """The lengths that have to be at least 1, and are not known to be.

    With `always`, not those that may be 0 in some runs, as where the result is empty in any case.
    """
    found: list[Dim] = []
    with suppress(*_NOT_KNOWN):
        found += _positive(node, always)
        needed = _positive_for_a_result(node)
        if needed and (not always or _is_filled(node.output.dims[:1] if node.op in _POOLS else node.output.dims)):
            found += needed
    for left, right, broadcasts in open_demands(node):
        least = 2 if broadcasts else 1  # A length of 1 is broadcast to one of 0.
        if dim.at_least(left, least) or dim.at_least(right, least):
            found += left, right
    return [size for size in found if not isinstance(size, int) and not dim.at_least(size, 1)]


def misread_if_zero(node: Node) -> list[Dim]:
    """The computed lengths of a Reshape for which, if they were 0, it would copy an axis."""
    with suppress(*_NOT_KNOWN):
        entries = listed(node, "shape") if node.op == "Reshape" and not node.attr("allowzero") else []
        computed = [(axis, entry) for axis, entry in enumerate(entries) if isinstance(entry, Sym)]
        return [entry for axis, entry in computed if not is_taken_as_written(entry, axis, node.inputs[0].shape)]
    return []


def _positive(node: Node, always: bool) -> Iterator[Dim]:
    x, op = node.input(0), node.op
    if op == "Reshape" and -1 in (entries := listed(node, "shape")):
        yield from (size for size, entry in zip(node.output.dims, entries) if entry != -1)
    elif op == "Reshape" and not node.attr("allowzero"):
        # A 0 would copy an axis that is not there. A computed -1 may stand for a length of 0, however.
        for size, entry in list(zip(node.output.dims, entries))[x.rank :]:
            if not always or (entry is not None and dim.at_least(entry, 0)):
                yield size
    elif op == "Conv" or (op in ("AveragePool", "MaxPool") and not node.attr("auto_pad").startswith("SAME")):
        yield from node.output.dims[2:]
    elif (op == "Gather" and _is_filled(node.inputs[1].dims)) or (
        op == "TopK" and _is_positive(node.output.dims[node.attr("axis")])
    ):
        yield x.dims[node.attr("axis")]
    elif op == "Squeeze":
        yield from (x.dims[axis] for axis in squeezed_axes(node))
    elif op == "Resize" and resize.is_given(node.operand("sizes")):
        yield from (old for old, new in zip(x.dims, node.output.dims) if _is_positive(new))
    elif op == "Scan" and node.since >= 9:
        yield node.inputs[-node.attr("num_scan_inputs")].dims[(node.ints("scan_input_axes") or [0])[0]]
    elif op in ("Div", "Mod") and x.dtype in dtypes.INTEGERS and _is_filled(node.output.dims):
        yield from (size for size in elements_of(node.inputs[1]) if size is not None and dim.at_least(size, 0))


def _positive_for_a_result(node: Node) -> Shape:
    if node.op in ("ArgMax", "ArgMin"):
        return (node.inputs[0].dims[node.attr("axis")],)
    if node.op == "Pad" and node.attr("mode") != "constant":
        return tuple(size for size, ends in zip(node.inputs[0].dims, pad_amounts(node)) if any(map(_is_positive, ends)))
    return node.inputs[0].dims[1:] if node.op in _POOLS else ()


def _is_positive(size: Dim | None) -> bool:
    return size is not None and dim.at_least(size, 1)


def _is_filled(shape: Shape) -> bool:
    return all(map(_is_positive, shape))
