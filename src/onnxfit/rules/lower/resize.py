"""Resize, in the modes that a release refuses or misreads."""

from contextlib import suppress

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.legality.predicates.resampling import axes_that_may_shrink_to_one, axes_that_shrink_to_one
from onnxfit.ops import resize
from onnxfit.ops.resampling import Taps, taps_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Results, decomposition, lowering
from onnxfit.rules.lower.dynamic_resize import resampled

_MOST_GATHERS = 4


@decomposition("resize", "Resize Upsample", Effect.ROUNDING, cures="resize-fraction-dynamic")
def resize_(node: Node, op: Builder) -> Results:
    """A Resize that the release cannot do is restated in a mode that it can, or else computed axis by axis.

    Whole-number nearest upscaling is the same in most modes. Any other nearest resize is a Gather on each axis.
    Linear, cubic and antialiased ones are weighted Gathers. On a dynamic axis the positions are computed
    at run time, which is not done for antialiasing or cropping.
    """
    with suppress(Unknown):
        return _restated(op, node) or _axis_by_axis(op, node)
    return resampled(op, node)


def _shrinks_by_whole_factors(node: Node, context: Context) -> bool:
    is_plain = node.attr("mode") != "cubic" and not node.attr("antialias") and node.attr("nearest_mode") != "ceil"
    are_whole = all(scale.is_integer() or (1 / scale).is_integer() for scale in resize.scales_of(node))
    return is_plain and are_whole and resize.coordinate_mode(node) in ("asymmetric", *resize.HALF_PIXEL)


@lowering(
    "resize-remainder", "Resize Upsample", "resize-fraction resize-fraction-dynamic", applies=_shrinks_by_whole_factors
)
def resize_remainder(node: Node, op: Builder) -> Results:
    """Shrinking by a whole factor never reads the remainder of an axis. It is cut off, so that the ratio is exact."""
    x, scales = node.inputs[0], resize.scales_of(node)
    factors = {axis: 1 / scale for axis, scale in enumerate(scales) if not scale.is_integer()}
    lengths = [op.times(length, int(scale)) for length, scale in zip(op.lengths(x), scales)]
    for axis, factor in factors.items():
        lengths[axis] = op.over(op.length(x, axis), int(factor))
        x = op.slice(x, axis, 0, op.times(lengths[axis], int(factor)))
    return op.like(node, x, scales=None, sizes=op.vector(lengths), axes=None)


@lowering("resize-to-one", "Resize", "resize-to-one")
def resize_to_one(node: Node, op: Builder) -> Results:
    """With pytorch_half_pixel, an axis that is resized to length 1 keeps its first element. A Slice picks that."""
    x = node.inputs[0]
    axes = axes_that_shrink_to_one(node)
    first = op.Slice(x, [0] * len(axes), [1] * len(axes), axes)
    if resize.is_given(node.operand("sizes")):
        return op.like(node, first)
    scales = [1.0 if axis in axes else scale for axis, scale in enumerate(resize.scales_of(node))]
    return op.like(node, first, scales=scales, axes=None)


@lowering("resize-maybe-to-one", "Resize", "resize-to-one-dynamic", Effect.ROUNDING)
def resize_maybe_to_one(node: Node, op: Builder) -> Results:
    """Where the new length may turn out to be 1, that Slice has a computed end. With scales, Gathers resize."""
    x, sizes = node.inputs[0], node.operand("sizes")
    if not resize.is_given(sizes):
        return resampled(op, node)
    axes, resized = sorted(axes_that_may_shrink_to_one(node) + axes_that_shrink_to_one(node)), resize.resized_axes(node)
    lengths = {axis: op.Gather(sizes, [resized.index(axis)]) for axis in axes}
    ends = [op.Add(op.Mul(op.Min(op.Sub(new, 1), 1), op.length(x, axis)), 1) for axis, new in lengths.items()]
    first = op.Slice(x, [0] * len(axes), op.concat(ends, 0), axes)
    # At any other length the two modes agree, and one element gives the same in both.
    return op.like(node, first, coordinate_transformation_mode="half_pixel")


def _restated(op: Builder, node: Node) -> Results | None:
    """One Resize in a plainer form, if there is one that this is not already."""
    x, mode, coordinates = node.inputs[0], node.attr("mode"), resize.coordinate_mode(node)
    by_sizes, axes = resize.is_given(node.operand("sizes")), resize.resized_axes(node)
    if (
        node.attr("antialias")
        or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch"
        or coordinates.startswith("tf_")
    ):
        return None
    if "axes" in node.attrs:
        given = node.inputs[3 if by_sizes else 2]
        rest = op.Shape(x) if by_sizes else op.constant(np.ones(x.rank, np.float32))
        order = [x.rank + axes.index(axis) if axis in axes else axis for axis in range(x.rank)]
        return op.like(
            node, axes=None, **{"sizes" if by_sizes else "scales": op.Gather(op.concat([rest, given], 0), order)}
        )
    scales = resize.scales_of(node)
    whole = all(float(scale).is_integer() for scale in scales)
    if mode == "linear" and coordinates == "align_corners" and whole and not by_sizes and op.context.opset >= 11:
        return op.like(node, scales=None, sizes=op.Mul(op.Shape(x), [int(scale) for scale in scales]))
    rounding = resize.nearest_mode(node) if mode == "nearest" else ""
    repeats = (coordinates in resize.HALF_PIXEL and rounding.startswith("round")) or (
        coordinates == "asymmetric" and rounding == "floor"
    )
    if (
        whole
        and (repeats or (mode == "linear" and coordinates == "asymmetric"))
        and (by_sizes or coordinates != "asymmetric")
    ):
        nearest = {"nearest_mode": "floor"} if repeats else {}
        return op.Resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", **nearest)
    return None


def _axis_by_axis(op: Builder, node: Node) -> Value:
    x, scales = node.inputs[0], resize.scales_of(node)
    crops = resize.coordinate_mode(node) == "tf_crop_and_resize"
    blends = node.attr("mode") != "nearest"
    result = op.cast(x, dtypes.FLOAT) if blends and x.dtype not in dtypes.FLOATS else x
    outside = np.zeros((1,) * x.rank, bool)
    for axis in sorted(resize.resized_axes(node), key=scales.__getitem__):  # Shrinking first leaves less to do.
        if scales[axis] == 1 and not (crops and _is_cropped(node, axis)):
            continue
        taps = taps_of(node, axis)
        result = _blend(op, result, axis, taps) if blends else op.take(result, axis, taps.indices[:, 0].tolist())
        outside = outside | taps.outside.reshape(-1, *[1] * (x.rank - axis - 1))
    result = op.cast(result, x.dtype)
    return op.Where(op.constant(outside), node.attr("extrapolation_value"), result) if outside.any() else result


def _is_cropped(node: Node, axis: int) -> bool:
    axes, roi = resize.resized_axes(node), node.argument("roi")
    return (roi[axes.index(axis)], roi[axes.index(axis) + len(axes)]) != (0, 1)


def _blend(op: Builder, x: Value, axis: int, taps: Taps) -> Value:
    count, width = taps.indices.shape
    if width <= _MOST_GATHERS:
        spread = (count, *[1] * (x.rank - axis - 1))
        terms = [
            op.Mul(op.take(x, axis, taps.indices[:, k].tolist()), taps.weights[:, k].reshape(spread))
            for k in range(width)
        ]
        return op.Sum(*terms)
    # A MatMul would be shorter, but one infinity among the zeros of its matrix spoils a whole row.
    weights = taps.weights.reshape(count, width, *[1] * (x.rank - axis - 1))
    return op.ReduceSum(op.Mul(op.Gather(x, taps.indices, axis=axis), weights), [axis + 1], keepdims=0)
