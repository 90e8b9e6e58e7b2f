"""Bit operations, which no release imports, as integer arithmetic."""

import numpy as np

from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Refusal, Results, decomposition
from onnxfit.rules.carriers import widened


def _signed(op: Builder, x: Value) -> Value:
    wide = dtypes.INT64 if x.dtype in (dtypes.INT64, dtypes.UINT32, dtypes.UINT64) else dtypes.INT32
    return widened(op, x, wide)


def _width(op: Builder, x: Value) -> int:
    """The bits that a signed value has on the target."""
    return 64 if x.dtype == dtypes.INT64 and not op.context.limit("int64-clamp") else 32


def _complement_if_negative(op: Builder, negative: Value, x: Value) -> Value:
    return op.Where(negative, op.Sub(-1, x), x)


@decomposition("bitwise", "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor")
def bitwise(node: Node, op: Builder) -> Results:
    """A mask of low bits is a remainder. In general the operands are split into bits, by division."""
    dtype = node.output.dtype
    if node.op == "BitwiseNot":
        ones = dtypes.integer_range(dtype)[1] if dtype in dtypes.UNSIGNED else -1
        if ones >= 2**63:
            raise Refusal("the result needs all 64 bits of a UINT64")
        return op.cast(op.Sub(ones, _signed(op, node.inputs[0])), dtype)
    a, b = (_signed(op, x) for x in node.inputs)
    both = _and(op, a, b)
    # The terms have no bits in common, so the sums cannot overflow.
    if node.op != "BitwiseAnd":
        both = op.Add(op.Sub(a, both), b if node.op == "BitwiseOr" else op.Sub(b, both))
    return op.cast(both, dtype)


def _and(op: Builder, a: Value, b: Value) -> Value:
    limits = [int(high) for low, high in map(bounds_of, (a, b)) if low >= 0]
    count = min([_width(op, a) - 1, *(max(limit.bit_length(), 1) for limit in limits)])
    result = None
    for x, mask in ((a, b), (b, a)):
        if mask.shape == () and mask.scalar == 2**count - 1 and count < _width(op, a) - 1:
            result = op.Mod(x, 2**count)
    if result is None:
        if a.is_static and b.is_static:
            op.afford(max(a.count, b.count) * count)
        result = _weighted_sum(op, op.Mul(_bits(op, a, count), _bits(op, b, count)), count)
    if limits:
        result.span = 0, min(limits)
        return result
    return op.Where(op.And(op.Less(a, 0), op.Less(b, 0)), op.Add(result, -(2**count)), result)


def _bits(op: Builder, x: Value, count: int) -> Value:
    """The low bits of the two's complement, along a new last axis."""
    x = op.Unsqueeze(x, [-1])
    negative = op.Less(x, 0)
    shifted = op.Div(_complement_if_negative(op, negative, x), 2 ** np.arange(count))
    bits = op.Sub(shifted, op.Mul(op.Div(shifted, 2), 2))
    return op.Where(negative, op.Sub(1, bits), bits)


def _weighted_sum(op: Builder, bits: Value, count: int) -> Value:
    """Summed in runs of 16 bits, because a runtime may add integers as floats."""
    total = None
    for start in range(0, count, 16):
        run = op.Mul(op.slice(bits, -1, start, start + 16), 2 ** np.arange(min(16, count - start)))
        part = op.Mul(op.ReduceSum(run, [-1], keepdims=0), 2**start)
        total = part if total is None else op.Add(total, part)
    assert total
    return total


@decomposition("bit-shift", "BitShift")
def bit_shift(node: Node, op: Builder) -> Results:
    """A shift is a multiplication, or a division that rounds down, by a power of two from a table."""
    x, amount = (_signed(op, value) for value in node.inputs)
    left, width = node.attr("direction") == "LEFT", _width(op, x)
    # An amount out of range shifts everything out; so does the widest one to the right.
    top = min(width if left else width - 1, dtypes.to_numpy(node.output.dtype).itemsize * 8)
    powers = [-(2**k) if k == width - 1 else 2**k for k in range(top)] + [0 if left else 1]
    in_range = op.And(op.Greater(amount, -1), op.Less(amount, top))
    factor = op.Gather(op.constant(powers, x.dtype), op.Where(in_range, amount, top))
    if left:
        return op.cast(op.Mul(x, factor), node.output.dtype)
    if bounds_of(x)[0] >= 0:
        shifted = op.Mul(op.Div(x, factor), op.cast(in_range, x.dtype))
        shifted.span = 0, bounds_of(x)[1]
    else:
        negative = op.Less(x, 0)
        magnitude = op.Div(_complement_if_negative(op, negative, x), factor)
        shifted = _complement_if_negative(op, negative, op.Where(in_range, magnitude, 0))
    return op.cast(shifted, node.output.dtype)
