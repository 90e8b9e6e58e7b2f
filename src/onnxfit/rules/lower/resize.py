"""Resize, in the modes that a release refuses or misreads."""

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops import resize
from onnxfit.ops.resampling import Taps, taps_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Results, rule

_HALF_PIXEL = ("half_pixel", "pytorch_half_pixel")
_MOST_GATHERS = 4


@rule("resize", "Resize Upsample", Effect.ROUNDING)
def resize_(node: Node, context: Context) -> Finding | None:
    """A Resize that the release cannot do is restated in a mode that it can, or else computed axis by axis.

    Whole-number nearest upscaling is the same in most modes. Any other nearest resize is a Gather on each axis.
    Linear, cubic and antialiased ones are weighted Gathers or a MatMul, which needs the resized axes static.
    """
    x, mode, coordinates = node.inputs[0], node.attr("mode"), resize.coordinate_mode(node)
    by_sizes = resize.is_given(node.operand("sizes"))
    floors = mode != "nearest" or node.attr("nearest_mode", "floor") == "floor"
    changed = [axis - x.rank for axis in range(x.rank) if _changes(node, axis)] if x.shape else []
    safe_on_7 = (coordinates == "asymmetric" and not by_sizes) or (
        mode == "linear" and (coordinates in _HALF_PIXEL or (coordinates == "align_corners" and by_sizes))
    )
    conditions = {
        "resize-options": node.attr("antialias") or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch",
        "resize-axes": "axes" in node.attrs,
        "resize-coordinates": coordinates in ("tf_crop_and_resize", "half_pixel_symmetric"),
        "resize-cubic": mode == "cubic",
        "resize-nearest-only": mode != "nearest" or len(x.shape or ()) != 4 or min(changed, default=0) < -2,
        "resize-rounding": not floors,
        "resize-asymmetric": coordinates != "asymmetric",
        "resize-safe-set": not safe_on_7,
        "resize-linear-axes": mode == "linear" and min(changed, default=0) < -3,
        "resize-cubic-axes": mode == "cubic" and min(changed, default=0) < -2,
    }
    return context.obstacle(node, lambda op: _restated(op, node) or _axis_by_axis(op, node), conditions)


def _changes(node: Node, axis: int) -> bool:
    """Whether an axis is known to be resized."""
    try:
        return resize.scales_of(node)[axis] != 1
    except Unknown:
        return axis >= 2 and node.output.shape is not None and node.output.dims[axis] != node.inputs[0].dims[axis]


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
    repeats = (coordinates in _HALF_PIXEL and rounding.startswith("round")) or (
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
    op.afford(x.size(axis) * count)
    matrix = np.zeros((x.size(axis), count))
    np.add.at(matrix, (taps.indices, np.arange(count)[:, None]), taps.weights)
    return op.move_axis(op.MatMul(op.move_axis(x, axis, -1), matrix), -1, axis)
