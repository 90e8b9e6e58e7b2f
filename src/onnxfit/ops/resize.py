"""Resize and its older name, Upsample."""

import math
from fractions import Fraction

import numpy as np

from onnxfit.graph import dim
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.registry import Partial, elements_of, shape_rule

HALF_PIXEL = ("half_pixel", "pytorch_half_pixel")
_HALF = np.float32(0.5)  # NumPy 1 would add a Python float in float64.


def is_given(value: Value) -> bool:
    """Opset 11 marks an input that is left out with an empty tensor."""
    return bool(value) and value.shape != (0,)


def resized_axes(node: Node) -> list[int]:
    x = node.inputs[0]
    return [x.axis(axis) for axis in node.ints("axes")] or list(range(x.rank))


def coordinate_mode(node: Node) -> str:
    return node.attr("coordinate_transformation_mode", "asymmetric")


def nearest_mode(node: Node) -> str:
    if node.op == "Upsample" or node.since >= 11:
        return node.attr("nearest_mode", "floor")
    # Opset 10 does not say; ONNX Runtime rounds down when it enlarges and up when it shrinks.
    scales = scales_of(node)
    if min(scales) < 1 < max(scales):
        raise Unknown("at opset 10 this Resize rounds differently on each axis")
    return "ceil" if min(scales) < 1 else "floor"


def scales_of(node: Node) -> list[float]:
    """The scale of every axis, as float32, whether the node gives scales or sizes."""
    x, axes = node.inputs[0], resized_axes(node)
    if not is_given(node.operand("sizes")):
        given = node.argument("scales")
    else:
        given = [_ratio(size, x.dims[axis]) for axis, size in zip(axes, elements_of(node.inputs[3]), strict=True)]
        if (policy := node.attr("keep_aspect_ratio_policy", "stretch")) != "stretch":
            given = [min(given) if policy == "not_larger" else max(given)] * len(axes)
    by_axis = dict(zip(axes, given, strict=True))
    return [by_axis.get(axis, 1.0) for axis in range(x.rank)]


def _ratio(new: Dim | None, old: Dim) -> float:
    if isinstance(new, int) and isinstance(old, int):
        return float(np.float32(new) / np.float32(old))
    if new is None or not isinstance(whole := dim.exact_quotient(new, old), int):
        raise Unknown("the size to resize to is not a fixed multiple of the input's")
    return float(whole)


def _scaled(size: Dim, scale: float) -> Dim | None:
    if isinstance(size, int):
        return math.floor(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale)
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 64 else None


@shape_rule("Resize Upsample")
def resize_shape(node: Node) -> Partial:
    x, axes = node.inputs[0], resized_axes(node)
    dims: list[Dim | None] = list(x.dims)
    sizes, scales = node.operand("sizes"), node.operand("scales")
    new: Partial
    if is_given(sizes) and node.attr("keep_aspect_ratio_policy", "stretch") == "stretch":
        new = elements_of(sizes)
    elif is_given(sizes):
        new = [math.floor(np.float32(scales_of(node)[axis]) * np.float32(x.size(axis)) + _HALF) for axis in axes]
    elif scales and not scales.is_constant:
        factors = zip(axes, elements_of(scales), strict=True)
        new = [None if factor is None else x.dims[axis] * factor for axis, factor in factors]
    else:
        new = [_scaled(x.dims[axis], scales_of(node)[axis]) for axis in axes]
    for axis, size in zip(axes, new, strict=True):
        dims[axis] = size
    return dims
