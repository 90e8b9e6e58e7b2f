"""Q/DQ nodes that TensorRT takes, but would not run in 8 bits. Each repair leaves every number as it was."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from onnxfit.analysis.layers import CHANNEL_SCALES_OPSET, LAYERS, weight_axis
from onnxfit.analysis.quantised_operands import Cause, dequantiser_of, why_in_float
from onnxfit.analysis.ranges import SELECTING
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.legality.predicates.quantisation import QUANTISING, has_one_scale, is_int8, is_symmetric, quantised_type
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Results, Severity, lowering, rule

_MIDDLE_OF_UINT8 = 128
_KEEPING_THE_GRID = SELECTING | {"Relu"}
_REQUANTISE = "quantise the float original with `onnxfit fix --int8 --inputs DIR`"


@rule("silent-float", LAYERS, rank=-1)
def silent_float(node: Node, context: Context) -> Finding | None:
    """A layer builds but runs in float unless both operands come from a DequantizeLinear with the right scales.

    A missing pair is added where the operand lies on an INT8 grid already, and equal scales become one.
    """
    if not _has_qdq_kernels(context):
        return None
    with suppress(Unknown):
        if found := why_in_float(node):
            cause, position = found
            pair = _exact_pair(node, cause, position, context)
            fix = partial(_with_pair, node, position, *pair) if pair else None
            advice = "" if fix else f"no exact repair exists; {_REQUANTISE}"
            return Finding(f"it would run in float: {cause.value}", fix, severity=Severity.WARNING, advice=advice)
    return None


@rule("stored-weights", "DequantizeLinear", rank=2)
def stored_weights(node: Node, context: Context) -> Finding | None:
    """TensorRT 8 documents only float weights behind a QuantizeLinear. Stored INT8 weights are widened again."""
    codes, scale = node.inputs[:2]
    is_old = any(member.version and member.version[0] == 8 for member in context.target.members)
    if not (is_old and codes.is_literal and scale.is_constant and is_int8(node) and is_symmetric(node)):
        return None
    if node.attr("block_size") or not any(reader.op in (*LAYERS, "Transpose") for reader in node.output.consumers):
        return None

    def fix(op: Builder) -> Value:
        axis = None if has_one_scale(node) else codes.axis(node.attr("axis", 1))
        steps = scale.array.reshape(()) if axis is None else scale.array
        weights = op.constant(codes.array * _along(steps, axis, codes.rank), node.output.dtype, codes.name)
        return _pair(op, weights, steps, axis)

    return Finding("TensorRT 8 documents no weights that are stored as INT8", fix, severity=Severity.WARNING)


def _is_centred_uint8(node: Node, context: Context) -> bool:
    """A whole pair, or stored codes, whose zero point is the middle of UINT8."""
    maker = node.inputs[0].made_by("QuantizeLinear")
    if node.op == "QuantizeLinear":
        members = [node, *node.output.consumers]
    else:
        members = [node] if node.inputs[0].is_constant else [maker, *maker.output.consumers] if maker else []
    return bool(members) and all(
        member.op in QUANTISING
        and (zero := member.input(2)).is_constant
        and zero.dtype == dtypes.UINT8
        and bool((zero.array == _MIDDLE_OF_UINT8).all())
        for member in members
    )


@lowering("centred-uint8", QUANTISING, "zero-point quantised-int8 quantised-signed", applies=_is_centred_uint8)
def centred_uint8(node: Node, op: Builder) -> Results:
    """UINT8 with a zero point of 128 holds the same numbers as INT8 with one of 0, which TensorRT takes."""
    x, scale = node.inputs[:2]

    def zero(member: Node) -> Array:
        return np.zeros(member.inputs[2].sizes, np.int8)

    if node.op == "DequantizeLinear":
        codes = op.constant((x.array.astype(np.int16) - _MIDDLE_OF_UINT8).astype(np.int8), name=x.name)
        return op.like(node, codes, scale, zero(node))
    (codes,) = op.like(node, x, scale, zero(node), output_dtype=None)
    for reader in node.output.consumers:
        op.also_replace(reader.output, op.like(reader, codes, reader.inputs[1], zero(reader))[0])
    return [None]


def _has_equal_scales(node: Node, context: Context) -> bool:
    scale = node.inputs[1]
    return is_symmetric(node) and scale.is_constant and scale.rank == 1 and np.unique(scale.array).size == 1


@lowering("equal-scales", QUANTISING, "quantised-activation", applies=_has_equal_scales)
def equal_scales(node: Node, op: Builder) -> Results:
    """An activation's scales become one if they are all equal, so that it stays in 8 bits."""
    x, scale = node.inputs[:2]
    zero = op.constant(0, quantised_type(node))
    return op.like(node, x, op.constant(scale.array[0], scale.dtype, scale.name), zero, axis=None)


def _has_qdq_kernels(context: Context) -> bool:
    return context.target.is_tensorrt and context.target.opset >= CHANNEL_SCALES_OPSET


def _exact_pair(layer: Node, cause: Cause, position: int, context: Context) -> tuple[Array, int | None] | None:
    """The scale and the axis of an INT8 pair that changes nothing in an operand."""
    operand, other = layer.inputs[position], dequantiser_of(layer.inputs[1 - position])
    if not (other and is_int8(other) and is_symmetric(other)) or cause in (Cause.MIXED_TYPES, Cause.LARGE_FP8_KERNEL):
        return None
    if (step := _grid_of(operand)) is not None:
        return step, None
    if position == 1 and operand.is_constant and operand.dtype in dtypes.FLOATS:
        axes = [None, weight_axis(layer)] if context.opset >= CHANNEL_SCALES_OPSET else [None]
        return next(((steps, axis) for axis in axes if (steps := _grid_in(operand.array, axis)) is not None), None)
    return None


def _grid_of(value: Value, depth: int = 8) -> Array | None:
    """The one scale of which every element is an INT8 multiple."""
    maker = value.producer
    if maker is None or not depth:
        return None
    if maker.op == "DequantizeLinear":
        scale = maker.inputs[1]
        is_plain = is_int8(maker) and is_symmetric(maker) and scale.is_constant and scale.dtype == value.dtype
        return np.asarray(scale.array.flat[0]) if is_plain and np.ptp(scale.array) == 0 else None
    steps = [_grid_of(source, depth - 1) for source in _sources_of_elements(maker)]
    return steps[0] if steps and all(step is not None and step == steps[0] for step in steps) else None


def _sources_of_elements(node: Node) -> Sequence[Value]:
    """Where each element of the result is one of theirs, or 0."""
    if node.op == "Concat":
        return node.inputs
    picks = (
        node.op in ("Resize", "Upsample") and node.attr("mode") == "nearest" and not node.attr("extrapolation_value")
    )
    pads = node.op == "Pad" and not node.input(2) and not node.attr("value")
    return node.inputs[:1] if picks or pads or node.op in _KEEPING_THE_GRID else ()


def _grid_in(weights: Array, axis: int | None) -> Array | None:
    """The scales of weights that were rounded to INT8 by their maximum, and then stored as floats."""
    others = None if axis is None else tuple(other for other in range(weights.ndim) if other != axis)
    peaks = np.abs(weights).max(others, keepdims=True, initial=0)
    guess, found = np.where(peaks > 0, peaks / 127, 1).astype(weights.dtype), np.zeros_like(peaks)
    with np.errstate(all="ignore"):
        for steps in (np.nextafter(guess, 0 * guess), np.nextafter(guess, 2 * guess), guess):
            found = np.where((np.rint(weights / steps) * steps == weights).all(others, keepdims=True), steps, found)
    return found.reshape(() if axis is None else -1) if found.all() and np.isfinite(found).all() else None


def _with_pair(layer: Node, position: int, steps: Array, axis: int | None, op: Builder) -> Results:
    inputs, operand = list(layer.inputs), layer.inputs[position]
    # Where a pair has the right numbers in the wrong form, the new one takes its place.
    if (dequantiser := operand.made_by("DequantizeLinear")) and (
        maker := dequantiser.inputs[0].made_by("QuantizeLinear")
    ):
        is_alike = is_symmetric(maker) and maker.inputs[1].is_constant and (maker.inputs[1].array == steps).all()
        operand = maker.inputs[0] if is_alike and maker.inputs[0].dtype == operand.dtype else operand
    inputs[position] = _pair(op, operand, steps, axis)
    return op.with_inputs(layer, inputs)


def _pair(op: Builder, x: Value, steps: Array, axis: int | None) -> Value:
    parameters: list[Any] = [op.constant(steps, x.dtype, "scale"), np.zeros(steps.shape, np.int8)]
    return op.DequantizeLinear(op.QuantizeLinear(x, *parameters, axis=axis), *parameters, axis=axis)


def _along(steps: Array, axis: int | None, rank: int) -> Array:
    return steps if axis is None else steps.reshape(-1, *[1] * (rank - axis - 1))
