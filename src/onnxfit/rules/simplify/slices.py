"""Chains of Slice, Split, Gather and Concat."""

from itertools import pairwise

from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.indexing import Cut, fixed_cuts_of, resolve_cut
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification


@simplification("slice-chain", "Slice")
def slice_chain(node: Node, op: Builder) -> Results | None:
    """Two Slices become one: on different axes, or on one axis when both count from the front."""
    inner = node.inputs[0].made_only_here_by("Slice")
    if inner is None:
        return None
    cuts = fixed_cuts_of(inner)
    for axis, (start, end, step) in fixed_cuts_of(node).items():
        if axis in cuts:
            offset, limit, stride = cuts[axis]
            if min(start, end, offset, limit) < 0 or stride != 1 or step < 1:
                return None
            start, end = min(offset + start, INT32_MAX), min(offset + end, limit, INT32_MAX)
        cuts[axis] = start, end, step
    starts, ends, steps = zip(*cuts.values())
    return op.Slice(inner.inputs[0], list(starts), list(ends), list(cuts), list(steps))


def _interval(node: Node) -> tuple[int, int, int] | None:
    """The axis, start and end of a contiguous Slice or one-element Gather on a static axis."""
    x = node.inputs[0]
    try:
        if node.op == "Gather" and node.inputs[1].dims == (1,):
            axis = x.axis(node.attr("axis"))
            index = node.inputs[1].array.item() % x.size(axis)
            return axis, index, index + 1
        cuts = fixed_cuts_of(node) if node.op == "Slice" else {}
        cut_axes = [axis for axis, cut in cuts.items() if node.output.dims[axis] != x.dims[axis] or cut[2] != 1]
        if len(cut_axes) != 1 or cuts[cut_axes[0]][2] != 1:
            return None
        first, count = resolve_cut(Cut(*cuts[cut_axes[0]]), x.size(cut_axes[0])) or (None, None)
    except Unknown:
        return None
    return (cut_axes[0], first, first + count) if isinstance(first, int) and isinstance(count, int) and count else None


@simplification("slices-to-split", "Slice Gather", rank=1)
def slices_to_split(node: Node, op: Builder) -> Results | None:
    """Slices that share out an axis of one tensor become one Split."""
    x = node.inputs[0]
    if not 1 < len(x.uses) <= 64 or x.symbolic is not None or x.is_constant or (own := _interval(node)) is None:
        return None
    parts = {own: node}
    for other in x.consumers:
        if other.op in ("Slice", "Gather") and other.inputs[0] is x and op.context.is_ahead(other):
            interval = _interval(other)
            if interval and interval[0] == own[0] and all(interval[2] <= a or b <= interval[1] for _, a, b in parts):
                parts[interval] = other
    ordered = sorted(parts)
    tiles = ordered[0][1] == 0 and ordered[-1][2] == x.dims[own[0]] and all(a[2] == b[1] for a, b in pairwise(ordered))
    if len(parts) < 2 or not tiles:
        return None
    results = dict(zip(ordered, op.several("Split", len(parts), x, [b - a for _, a, b in ordered], axis=own[0])))
    for interval, other in parts.items():
        if other is not node:
            op.also_replace(other.output, results[interval])
    return results[own]


@simplification("slice-of-concat", "Slice Gather")
def slice_of_concat(node: Node, op: Builder) -> Results | None:
    """A Slice that takes back exactly one part of a Concat is that part."""
    concat = node.inputs[0].made_by("Concat")
    if concat is None or (interval := _interval(node)) is None:
        return None
    axis, start = node.inputs[0].axis(concat.attr("axis", 1)), 0
    for part in concat.inputs:
        if interval == (axis, start, start + part.size(axis)):
            return part
        start += part.size(axis)
    return None


@simplification("concat-chain", "Concat")
def concat_chain(node: Node, op: Builder) -> Results | None:
    """A Concat of Concats on one axis is one Concat, and a Concat of all the parts of a Split is its input."""
    axis = node.output.axis(node.attr("axis", 1))

    def on_this_axis(other: Node | None) -> bool:
        return other is not None and other.output.axis(other.attr("axis", 0)) == axis

    parts: list[Value] = []
    for value in node.inputs:
        inner, split = value.made_only_here_by("Concat"), value.made_by("Split")
        parts += inner.inputs if inner and on_this_axis(inner) else [value]
        if split is None or not on_this_axis(split) or parts[-len(split.outputs) :] != split.outputs:
            continue
        if all(len(output.uses) == 1 for output in split.outputs) or len(node.inputs) == len(split.outputs):
            parts[-len(split.outputs) :] = [split.inputs[0]]
    return op.concat(parts, axis) if parts != node.inputs else None


@simplification("gather-and-unsqueeze", "Unsqueeze Squeeze")
def gather_and_unsqueeze(node: Node, op: Builder) -> Results | None:
    """A Gather of one index can keep or drop its axis by itself, so an Unsqueeze or Squeeze after it goes."""
    inner, axes = node.inputs[0].made_only_here_by("Gather", "Slice"), node.ints("axes")
    if inner is None or len(axes) != 1:
        return None
    x = inner.inputs[0]
    if node.op == "Squeeze":
        axis, start, end = _interval(inner) or (None, 0, 0)
        return op.Gather(x, start, axis=axis) if axis == x.axis(axes[0]) and end == start + 1 else None
    if inner.op == "Gather" and inner.inputs[1].dims == () and x.axis(inner.attr("axis")) == x.axis(axes[0]):
        return op.Gather(x, inner.inputs[1].array.reshape(1), axis=inner.attr("axis"))
    return None
