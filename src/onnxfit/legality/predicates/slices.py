"""Conditions on the bounds of a Slice, which old parsers clamp in their own way. They hold at every length."""

from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dim
from onnxfit.graph.dim import INT32_MAX, INT32_MIN, Dim
from onnxfit.graph.node import Node
from onnxfit.legality.predicates import predicate
from onnxfit.ops.indexing import Cut, cuts_of
from onnxfit.ops.registry import elements_of


@predicate
def slices_every_axis(node: Node) -> bool:
    """It has a start for each axis of its data."""
    return node.since < 10 or node.inputs[1].shape == (len(node.inputs[0].shape or ()),)


@predicate
def cuts_one_axis_or_all_in_order(node: Node) -> bool:
    """It cuts one axis, or every axis in order."""
    axes = list(cuts_of(node))
    return len(axes) == 1 or axes == list(range(node.inputs[0].rank))


@predicate
def steps_back_within_bounds(node: Node) -> bool:
    """A negative step starts inside the axis, and ends inside it or, for a step of -1, at a constant least INT32."""
    steps = node.operand("steps")
    if not steps or bounds_of(steps)[0] > 0:
        return True
    sizes, has_constant_ends = node.inputs[0].dims, node.inputs[2].is_literal
    return all(
        _is_forward(cut) or _is_within(cut, sizes[axis], has_constant_ends) for axis, cut in cuts_of(node).items()
    )


@predicate
def counts_back_within_32_bits(node: Node) -> bool:
    """No start or end is a number below the least INT32."""
    bounds = (bound for cut in cuts_of(node).values() for bound in (cut.start, cut.end))
    return not any(isinstance(bound, int) and bound < INT32_MIN for bound in bounds)


def _is_forward(cut: Cut) -> bool:
    return cut.step is not None and dim.at_least(cut.step, 0)


def _is_within(cut: Cut, size: Dim, has_constant_ends: bool) -> bool:
    start, end, step = cut
    if start is None or end is None:
        return False
    starts_inside = dim.at_least(-1, start) or dim.at_least(size - 1, start)
    if isinstance(end, int) and end <= INT32_MIN:
        return starts_inside and step == -1 and has_constant_ends
    return starts_inside and dim.at_least(end + size, 0)


@predicate
def ends_after_its_start(node: Node) -> bool:
    """On each axis, the end provably does not come before the start."""
    starts, axes, steps = (node.operand(name) for name in ("starts", "axes", "steps"))
    if axes and not axes.is_constant:
        return True  # A limit of its own.
    if starts and bounds_of(starts) == (0, 0) and (not steps or bounds_of(steps)[0] >= 0):
        return True
    return all(is_ordered(cut, node.inputs[0].dims[axis]) for axis, cut in cuts_of(node).items())


def is_ordered(cut: Cut, size: Dim) -> bool:
    start, end, step = cut
    if not _is_forward(cut):  # Going back is going forward on the reversed axis, if the end is not clamped from above.
        if step is None or not dim.at_least(0, step):
            return False
        if end is None or not (dim.at_least(-1, end) or dim.at_least(size - 1, end)):
            return False
        start, end = (None if bound is None else -1 - bound for bound in (start, end))
    if start == 0 or (isinstance(end, int) and end >= INT32_MAX - 1):
        return True
    if start is None or end is None:
        return False
    from_front = [dim.at_least(bound, 0) for bound in (start, end)]
    from_end = [dim.at_least(-1, bound) for bound in (start, end)]
    if all(from_front) or all(from_end):
        return dim.at_least(end, start) or dim.at_least(end, size) or dim.at_least(0, start + size)
    if from_front[0] and from_end[1]:
        return dim.at_least(end + size, start)
    return from_end[0] and from_front[1] and dim.at_least(end, start + size)


@predicate
def has_its_shape_restated(node: Node) -> bool:
    """Only Reshapes to constant shapes read the result."""
    return all(reader.op == "Reshape" and reader.inputs[1].is_literal for reader in node.output.consumers)


@predicate
def hides_no_fixed_length(node: Node) -> bool:
    """No fixed length comes of computed bounds or of a dynamic axis, unless each reader is a Reshape that states it."""
    axes = node.operand("axes")
    if node.output.shape is None or (axes and not axes.is_constant) or (node.input(1) and not node.inputs[1].is_static):
        return True
    hidden = [
        axis
        for axis, cut in cuts_of(node).items()
        if _is_filled(node.output.dims[axis])
        and not all(isinstance(number, int) for number in (*cut, node.inputs[0].dims[axis]))
    ]
    return not hidden or all(_states_fixed_lengths(reader, hidden) for reader in node.output.consumers)


@predicate
def stretches_no_dynamic_axis_to_a_fixed_one(node: Node) -> bool:
    """A fixed length is fixed in both the data and the shape, unless each reader is a Reshape that states it."""
    x, shape = node.inputs
    if node.output.shape is None or x.shape is None or not shape.is_static:
        return True
    dims = node.output.dims
    sides = [[*[1] * (len(dims) - len(side)), *side] for side in (x.dims, elements_of(shape))]
    hidden = [
        axis
        for axis, size in enumerate(dims)
        if _is_filled(size) and not all(isinstance(side[axis], int) for side in sides)
    ]
    return not hidden or all(_states_fixed_lengths(reader, hidden) for reader in node.output.consumers)


def _is_filled(size: Dim) -> bool:
    return isinstance(size, int) and size > 0


def _states_fixed_lengths(reader: Node, hidden: list[int]) -> bool:
    """A 0 copies a length as the parser sees it, and a -1 is worked out from those."""
    if reader.op != "Reshape" or not reader.input(1).is_literal:
        return False
    entries = enumerate(zip(reader.inputs[1].array, reader.output.dims))
    return not any(_is_filled(size) and (n == -1 or (n == 0 and axis in hidden)) for axis, (n, size) in entries)
