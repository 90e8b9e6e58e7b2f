"""Slices whose bounds an old parser clamps in its own way."""

from itertools import pairwise

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dim import INT32_MAX, INT32_MIN
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.resampling import resized_differences
from onnxfit.legality.predicates.slices import is_ordered
from onnxfit.ops.indexing import Cut, cuts_of, fixed_cuts_of, resolve_cut
from onnxfit.rewrite.builder import Builder, Length
from onnxfit.rewrite.rule import Results, spelling


@spelling("slice-bounds", "Slice", "slice-backward slice-computed-ends slice-empty", rank=1)
def slice_bounds(node: Node, op: Builder) -> Results | None:
    """Up to 8.2 an end before the start gives a negative size, and 7 clamps a backward Slice wrongly.

    On a static axis the bounds are worked out. On a dynamic one, a backward Slice goes forward on the reversed axis,
    and the end is cut off before the start, so that the two cannot cross. With a computed step it becomes a Gather.
    """
    if not op.mismatches:
        return None
    x = node.inputs[0]
    for index, (axis, cut) in enumerate(cuts_of(node).items()):
        if not isinstance(cut.step, int):
            x = _gathered(op, x, axis, *(_bound(op, node, name, index) for name in ("starts", "ends", "steps")))
            continue
        first, count = resolve_cut(cut, x.dims[axis]) or (None, None)
        if isinstance(first, int) and isinstance(count, int) and (cut.step > 0 or isinstance(x.dims[axis], int)):
            x = _counted(op, x, axis, first, count, cut.step)
            continue
        start, end = (
            int(np.clip(bound, INT32_MIN, INT32_MAX)) if isinstance(bound, int) else _bound(op, node, name, index)
            for bound, name in zip(cut, ("starts", "ends"))
        )
        if cut.step > 0 and is_ordered(cut, x.dims[axis]):
            x = op.slice(x, axis, start, end, cut.step)
        elif cut.step > 0:
            x = _in_two_steps(op, x, axis, start, end, cut.step)
        else:
            x = _backward(op, x, axis, start, end, -cut.step)
    return x


def _bound(op: Builder, node: Node, name: str, index: int) -> Value:
    return op.cast(op.take(node.operand(name), 0, [index]), dtypes.INT64)


def _counted(op: Builder, x: Value, axis: int, first: int, count: int, step: int) -> Value:
    if count == 0:
        return op.slice(x, axis, 0, 0)
    last = first + (count - 1) * step
    if step > 0:
        return op.slice(x, axis, first, last + 1, step)
    if last > 0:
        return op.slice(x, axis, first, last - 1, step)
    return op.slice(op.slice(x, axis, first, INT32_MIN, -1), axis, 0, INT32_MAX, -step)


def _gathered(op: Builder, x: Value, axis: int, start: Value, end: Value, step: Value) -> Value:
    length = op.reshape(op.number(op.length(x, axis), dtypes.INT64), [1])
    back = op.Min(op.Max(op.Sub(0, step), 0), 1)  # 1 for a negative step, which is clamped one place further down.

    def clamped(bound: Value, least: Value | int) -> Value:
        if bound.is_constant:
            bound = op.constant(np.clip(bound.array, INT32_MIN, INT32_MAX))
        return op.Max(op.Min(op.from_the_front(bound, length), op.Sub(length, back)), least)

    first, stop = clamped(start, 0), clamped(end, op.Sub(0, back))
    sign = op.Sub(1, op.Mul(back, 2))
    count = op.Min(op.Max(op.Div(op.Sub(op.Add(op.Sub(stop, first), step), sign), step), 0), length)
    return op.Gather(x, op.Add(op.Mul(op.Range(0, op.reshape(count, []), 1), step), first), axis=axis)


def _from_the_front(op: Builder, bound: Length, length: Length) -> Length:
    if isinstance(bound, int) and bound >= 0:
        return bound
    return op.Max(op.from_the_front(op.constant([bound]) if isinstance(bound, int) else bound, length), 0)


def _in_two_steps(op: Builder, x: Value, axis: int, start: Length, end: Length, step: int) -> Value:
    first = _from_the_front(op, start, op.length(x, axis))
    return op.slice(op.slice(x, axis, 0, end), axis, first, INT32_MAX, step)


def _backward(op: Builder, x: Value, axis: int, start: Length, end: Length, step: int) -> Value:
    length = op.length(x, axis)
    start, end = (-1 - bound if isinstance(bound, int) else op.Sub(-1, bound) for bound in (start, end))
    if start != 0:  # ONNX clamps a start before the axis to its first element, and not to nothing.
        last = op.Sub(length, 1) if isinstance(length, Value) else op.constant([length - 1])
        start = op.Max(op.Min(last, op.vector([_from_the_front(op, start, length)])), 0)
    return _in_two_steps(op, op.reverse(x, axis), axis, start, end, step)


@spelling("long-shape-slice", "Slice Split", "shape-slice-size shape-split-size")
def long_shape_slice(node: Node, op: Builder) -> Results | None:
    """A Slice of a shape tensor gives 16 elements at most, so a longer one becomes a Gather on each axis."""
    if not op.mismatches:
        return None
    x = node.inputs[0]
    if node.op == "Split":
        axis = x.axis(node.attr("axis"))
        ends = np.cumsum([0, *(part.size(axis) for part in node.outputs)])
        return [op.Gather(x, np.arange(start, end), axis=axis) for start, end in pairwise(ends)]
    for axis, (start, end, step) in fixed_cuts_of(node).items():
        first, count = resolve_cut(Cut(start, end, step), x.size(axis)) or (None, None)
        if not (isinstance(first, int) and isinstance(count, int)):
            return None
        x = op.Gather(x, first + step * np.arange(count), axis=axis)
    return x


@spelling("stated-lengths", "Expand ReverseSequence Slice", "hidden-length reversed-length stretched-length", rank=2)
def stated_lengths(node: Node, op: Builder) -> Results | None:
    """A parser takes a computed cut, or a broadcast with a dynamic axis, for dynamic. A Reshape says what is fixed."""
    if not op.mismatches:
        return None
    (result,) = op.with_inputs(node, node.inputs)
    return op.Reshape(result, [size if isinstance(size, int) else 0 for size in node.output.dims])


@spelling("bounded-length", "Resize Upsample", "resize-difference")
def bounded_length(node: Node, op: Builder) -> Results | None:
    """A Slice of the whole axis tells TensorRT-RTX that its length is not negative."""
    if not op.mismatches:
        return None
    axes = resized_differences(node)
    whole = op.Slice(node.inputs[0], [0] * len(axes), [INT32_MAX] * len(axes), axes, [1] * len(axes))
    return op.with_inputs(node, [whole, *node.inputs[1:]])
