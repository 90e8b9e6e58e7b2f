"""Quantisation. Scales are powers of two, so that no implementation rounds a quotient otherwise."""

import numpy as np

from probes.builder import maker
from probes.operators.windows import geometry
from probes.tensors import require

_BYTES = (-100, 100)


def _scale(b, shape=(), dtype=np.float32):
    return np.resize(np.array([b.pick(0.5, 0.125, 0.0625, 0.03125) for _ in range(3)], dtype), shape)


def _zero_point(b, dtype, shape=()):
    return np.full(shape, b.pick(0, 0, 0, 0, 3 if dtype == np.int8 else 128), dtype)


@maker("DequantizeLinear QuantizeLinear")
def quantise(b, op):
    x, dtype = (
        b.data((1, 5), types="float32 float16" if b.opset >= 19 else "float32"),
        b.pick(np.int8, np.int8, np.int8, np.uint8),
    )
    axis = b.axis(x.rank) if b.opset >= 13 and b.chance(0.35) else None
    shape = () if axis is None else (x.shape[axis],)
    require(not any(isinstance(length, tuple) for length in shape))
    scale, zero = _scale(b, shape, x.dtype), _zero_point(b, dtype, shape)
    options = {"axis": b.maybe(1) if axis == 1 else axis}
    if op == "QuantizeLinear":
        zero = None if dtype == np.uint8 and b.chance(0.4) else zero
        quantised = b.node(op, x, scale, zero, **options)
        return quantised if b.odd() else b.emit("DequantizeLinear", quantised, scale, zero, **options)
    if b.chance(0.4):
        return b.node(op, b.emit("QuantizeLinear", x, scale, zero, **options), scale, zero, **options)
    if b.chance(0.1):  # A channel of weights that are all zero gets this scale.
        scale.flat[0] = 0
    stored = b.tensor(x.shape, b.pick(dtype, odd=(np.int32,)), _BYTES)
    zero = None if stored.dtype == np.int32 or b.odd() else zero
    return b.emit("Add", x, b.node(op, stored, scale, zero, **options))


@maker("DynamicQuantizeLinear")
def dynamic_quantise(b, op):
    x = b.data((1, 3), least={0: 2})
    for sample in x.samples:
        low, high = min(sample.min(), 0), max(sample.max(), 0)
        require(high > low and (np.abs(np.append(sample, low) * 255 / (high - low) % 1 - 0.5) > 1e-3).all())
    return b.node(op, x, outputs=3)


@maker("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def integer_layer(b, op):
    is_conv, dtype = "Conv" in op, b.pick(np.uint8, np.int8)
    x = b.data(4 if is_conv else (2, 3), (0, 9), types=np.dtype(dtype).name, static=[1 if is_conv else -1])
    options = geometry(b, x) if is_conv else {}
    weights = b.tensor([2, x.shape[1], *options["kernel_shape"]] if is_conv else [x.shape[-1], 3])
    zeros = [np.array(b.pick(0, 2), dtype) for _ in range(3)]
    if "Integer" in op:
        return b.node(op, x, weights, b.maybe(zeros[0]), b.maybe(zeros[1]), **options)
    # An odd divisor keeps the sums away from halves.
    operands = [x, _scale(b), zeros[0], weights, np.float32(1), zeros[1]]
    bias = [b.tensor([2], np.int32)] if is_conv and b.chance(0.5) else []
    return b.node(op, *operands, operands[1] * np.float32(3), zeros[2], *bias, **options)
