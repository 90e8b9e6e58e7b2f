"""Bit operations, which no release imports, as integer arithmetic."""

from itertools import zip_longest

import numpy as np

from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Refusal, Results, decomposition
from onnxfit.rules.carriers import assume_32_bits, widened

_LONGEST_MASK = 64
_MOST_REMAINDERS = 6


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
    """A constant mask takes a remainder for each end of its runs of bits. Other operands are split into bits."""
    dtype = node.output.dtype
    if node.op == "BitwiseNot":
        ones = dtypes.integer_range(dtype)[1] if dtype in dtypes.UNSIGNED else -1
        if ones >= 2**63:
            raise Refusal("the result needs all 64 bits of a UINT64")
        return op.cast(op.Sub(ones, _signed(op, node.inputs[0])), dtype)
    a, b = (_signed(op, x) for x in node.inputs)
    both = a if node.inputs[0] is node.inputs[1] else _and(op, a, b)
    # The terms have no bits in common, so the sums cannot overflow.
    if node.op != "BitwiseAnd":
        both = op.Add(op.Sub(a, both), b if node.op == "BitwiseOr" else op.Sub(b, both))
    return op.cast(both, dtype)


def _and(op: Builder, a: Value, b: Value) -> Value:
    limits = [int(high) for low, high in map(bounds_of, (a, b)) if low >= 0]
    result = _masked(op, a, b) or _masked(op, b, a)
    if result is None:
        count = min([_width(op, a) - 1, *(max(limit.bit_length(), 1) for limit in limits)])
        if all(limit.bit_length() > count for limit in limits):
            assume_32_bits(op, a)
            assume_32_bits(op, b)
        if a.is_static and b.is_static:
            op.afford(max(a.count, b.count) * count)
        result = _weighted_sum(op, op.Mul(_bits(op, a, count), _bits(op, b, count)), count)
        if not limits:
            return op.Where(op.And(op.Less(a, 0), op.Less(b, 0)), op.Add(result, -(2**count)), result)
    if limits:
        result.span = 0, min(limits)
    return result


def _masked(op: Builder, x: Value, mask: Value) -> Value | None:
    """The bits of `x` from `a` up to `b` are `x % 2**b - x % 2**a`, and a negative mask has no `b` for its last run."""
    if not mask.is_constant or not 0 < mask.count <= _LONGEST_MASK:
        return None
    numbers = mask.array.reshape(-1).tolist()
    edges = [_run_edges(number) for number in numbers]
    if any(len(own) > _MOST_REMAINDERS or max(own, default=0) >= _width(op, x) - 1 for own in edges):
        return None
    total = op.Mul(x, (mask.array < 0).astype(int)) if min(numbers) < 0 or not any(edges) else None
    for places in zip_longest(*edges, fillvalue=0):
        signs = [-1 if number >> place & 1 else 1 for number, place in zip(numbers, places)]
        term = op.Mod(x, np.reshape([2**place for place in places], mask.sizes))
        term = term if min(signs) > 0 else op.Mul(term, np.reshape(signs, mask.sizes))
        total = term if total is None else op.Add(total, term)
    return total


def _run_edges(number: int) -> list[int]:
    """The bits that differ from the one below. The highest comes first, so that no partial sum overflows."""
    return [place for place in range(number.bit_length(), 0, -1) if (number >> place ^ number >> (place - 1)) & 1]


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
    assume_32_bits(op, node.output if left else node.inputs[0])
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
