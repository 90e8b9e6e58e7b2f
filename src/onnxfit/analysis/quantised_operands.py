"""Where a layer's operands come from in a Q/DQ model, and why the builder would run that layer in float."""

import math
from enum import Enum

from onnxfit.analysis.layers import weight_axis
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value

FP8 = dtypes.BY_NAME["FLOAT8E4M3FN"]
MOST_FP8_TAPS = 32
# TensorRT moves a DequantizeLinear below these.
_COMMUTING = ("Flatten", "Identity", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


class Cause(Enum):
    FLOAT_INPUT = "its input is not quantised"
    FLOAT_WEIGHTS = "its second operand is not quantised"
    INPUT_BY_CHANNEL = "an activation has a scale for each channel, and a kernel takes only one"
    WRONG_AXIS = "its weights' scales do not go along the output channels"
    MIXED_TYPES = "its operands are quantised to different types"
    LARGE_FP8_KERNEL = "there is no FP8 kernel of its size"


def dequantiser_of(value: Value) -> Node | None:
    """The DequantizeLinear that the builder can bring next to the value's reader."""
    while maker := value.made_by(*_COMMUTING):
        value = maker.inputs[0]
    return value.made_by("DequantizeLinear")


def quantised_data(dequantiser: Node) -> Value:
    """What went into its QuantizeLinear, or else the stored codes."""
    codes = dequantiser.inputs[0]
    return maker.inputs[0] if (maker := codes.made_by("QuantizeLinear")) else codes


def why_in_float(layer: Node) -> tuple[Cause, int] | None:
    """With the operand at fault. None too for a layer that nobody meant to run in 8 bits."""
    first, second = (dequantiser_of(value) for value in layer.inputs[:2])
    if second and (second.attr("block_size") or second.inputs[0].dtype not in (dtypes.INT8, dtypes.UINT8, FP8)):
        return None  # Narrower weights are only ever stored so, and are widened for the product.
    if first is None or second is None:
        return (Cause.FLOAT_INPUT, 0) if second else (Cause.FLOAT_WEIGHTS, 1) if first else None
    for position, dequantiser in enumerate((first, second)):
        if dequantiser.inputs[1].count == 1:
            continue
        if not quantised_data(dequantiser).is_constant:
            return Cause.INPUT_BY_CHANNEL, position
        if position and _scaled_axis(layer.inputs[1]) not in (None, weight_axis(layer)):
            return Cause.WRONG_AXIS, position
    if (first.inputs[0].dtype == FP8) != (second.inputs[0].dtype == FP8):
        return Cause.MIXED_TYPES, 1
    if layer.op == "Conv" and second.inputs[0].dtype == FP8 and math.prod(layer.inputs[1].sizes[2:]) > MOST_FP8_TAPS:
        return Cause.LARGE_FP8_KERNEL, 1
    return None


def _scaled_axis(weights: Value) -> int | None:
    """None where a reshape hides it."""
    if maker := weights.made_by("DequantizeLinear"):
        return weights.axis(maker.attr("axis", 1))
    if (maker := weights.made_by("Transpose")) and (axis := _scaled_axis(maker.inputs[0])) is not None:
        return (maker.ints("perm") or list(range(weights.rank))[::-1]).index(axis)
    return None
