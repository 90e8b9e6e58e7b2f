"""Conditions on convolutions and pools."""

import math

from onnxfit.graph.node import Node
from onnxfit.legality.predicates import predicate
from onnxfit.ops.windows import declared_windows, trims_of

LARGEST_WINDOW = 99_999


@predicate
def has_a_dequantised_kernel(node: Node) -> bool:
    """Its kernel comes from a DequantizeLinear."""
    return node.inputs[1].made_by("DequantizeLinear") is not None


@predicate
def has_fixed_channels(node: Node) -> bool:
    """The number of channels of its input is known."""
    return all(isinstance(size, int) for size in node.inputs[0].dims[1:2])


@predicate
def has_a_window_below_100000(node: Node) -> bool:
    """Its window has fewer than 100,000 elements."""
    return math.prod(window.kernel for window in declared_windows(node)) <= LARGEST_WINDOW


@predicate
def pads_no_dynamic_axis_by_a_whole_window(node: Node) -> bool:
    """On a dynamic axis with a stride, its pads do not add up to its window, unless it has `ceil_mode`."""
    dynamic = (w for w, size in zip(declared_windows(node), node.inputs[0].dims[2:]) if not isinstance(size, int))
    return bool(node.attr("ceil_mode")) or not any(w.stride > 1 and w.before + w.after == w.extent for w in dynamic)


@predicate
def is_padded_as_stated(node: Node) -> bool:
    """`output_shape` trims both ends alike or adds one row; `auto_pad` has no `output_padding`, and leaves no gaps.

    With `output_padding`, the pads are narrower than the window.
    """
    windows = declared_windows(node)
    extras = node.ints("output_padding") or [0] * len(windows)
    if node.attr("auto_pad") != "NOTSET":
        return "output_shape" not in node.attrs and not any(extras) and all(w.extent >= w.stride for w in windows)
    if "output_shape" not in node.attrs:  # The pads come off before the extra rows are added, and have to leave one.
        return all(w.extent > w.before + w.after for w, extra in zip(windows, extras) if extra)
    if not len(node.ints("output_shape")) == len(windows) > 1 or not node.inputs[0].is_static:
        return False
    pairs = [(before, after + extra) for (before, after), extra in zip(trims_of(node), extras)]
    return all(before == after or (before, after, extra) == (0, -1, 0) for (before, after), extra in zip(pairs, extras))


@predicate
def trims_both_ends_alike(node: Node) -> bool:
    """Once `output_padding` is taken off, each axis loses as much at its end as at its start."""
    return all(before == after for before, after in trims_of(node))


@predicate
def adds_no_rows(node: Node) -> bool:
    """`output_padding` only gives back what the padding trims."""
    return all(after >= 0 for _, after in trims_of(node))


@predicate
def pads_the_end_by_one_more_at_most(node: Node) -> bool:
    """On each axis the padding at the end equals that at the start, or is one more."""
    return all(window.after - window.before in (0, 1) for window in declared_windows(node))


@predicate
def starts_every_window_in_the_data(node: Node) -> bool:
    """At no length that it can have does the last window start beyond the data."""
    if node.attr("auto_pad").startswith("SAME"):
        return True
    for axis, w in enumerate(declared_windows(node), start=2):
        if w.extent - w.after >= w.stride:
            continue
        size = node.inputs[0].dims[axis]
        if not isinstance(size, int):
            return False
        if math.ceil((size + w.before + w.after - w.extent) / w.stride) * w.stride >= size + w.before:
            return False
    return True


@predicate
def has_an_even_power(node: Node) -> bool:
    """`p` is even."""
    return node.attr("p") % 2 == 0
