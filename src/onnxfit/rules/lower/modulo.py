"""Remainders, for the releases that lack Mod or compute it otherwise."""

import numpy as np

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.ranges import bounds_of, is_within
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Results, decomposition, lowering

_LARGEST_QUOTIENT = 2**24
_HALF_THE_BITS = 2**12


@decomposition("modulo", "Mod", Effect.ROUNDING)
def modulo(node: Node, op: Builder) -> Results:
    """Mod is `a - trunc(a / b) * b`, plus `b` where `fmod=0` and the signs differ.

    For floats the product is subtracted in parts, so that no digit is lost up to a quotient of 2**24.
    """
    a, b = node.inputs
    rest = _float_remainder(op, node) if a.dtype in dtypes.FLOATS else op.Sub(a, op.Mul(op.Div(a, b), b))
    if node.attr("fmod") or (bounds_of(a)[0] >= 0 and bounds_of(b)[0] >= 0):
        return rest
    opposed = op.Less(rest, 0)
    if bounds_of(b)[0] < 0:
        opposed = op.Or(op.And(opposed, op.Greater(b, 0)), op.And(op.Greater(rest, 0), op.Less(b, 0)))
    return op.Where(opposed, op.Add(rest, b), rest)


def _keeps_the_dividends_sign(node: Node, context: Context) -> bool:
    """With `fmod=0` the divisor may be added to the remainder, so it has to stay infinite there."""
    return bool(node.attr("fmod"))


@lowering("modulo-by-infinity", "Mod", "modulo-infinity modulo-computed-infinity", applies=_keeps_the_dividends_sign)
def modulo_by_infinity(node: Node, op: Builder) -> Results:
    """A parser multiplies the divisor by the quotient, which is NaN for infinity. The largest number does as well."""
    a, b = node.inputs
    largest = np.finfo(dtypes.to_numpy(b.dtype if b.dtype == dtypes.FLOAT16 else dtypes.FLOAT)).max
    return op.like(node, a, op.Clip(b, -largest, largest))


def _float_remainder(op: Builder, node: Node) -> Value:
    a, b = node.inputs
    if op.context.has_op("Mod") and not node.attr("fmod"):
        return op.Mod(a, b, fmod=1)
    wide_a, wide_b = (x if x.dtype == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT) for x in (a, b))
    size, step = op.Abs(wide_a), op.Abs(wide_b)
    quotient = op.Floor(op.Div(size, step))
    if _is_a_power_of_two(b):
        rest = op.Sub(size, op.Mul(quotient, step))
    else:
        _assume_a_whole_quotient(op, node, quotient)
        rest = _subtract_exactly(op, size, quotient, step)
    rest = op.Where(op.Less(size, step), size, op.Where(op.Less(rest, 0), op.Add(rest, step), rest))
    return op.cast(op.Where(op.Less(wide_a, 0), op.Neg(rest), rest), a.dtype)


def _is_a_power_of_two(x: Value) -> bool:
    return x.is_constant and bool((np.frexp(np.abs(x.array))[0] == 0.5).all())


def _assume_a_whole_quotient(op: Builder, node: Node, quotient: Value) -> None:
    """Beyond 2**24, float32 no longer holds each whole number."""
    a, b = node.inputs
    most = float(np.abs(b.array).min(initial=np.inf)) * _LARGEST_QUOTIENT if b.is_constant else 0
    if most < 1:
        op.assume(Need.WITHIN, quotient, _LARGEST_QUOTIENT)
    elif not is_within(a, -most, most):
        op.assume(Need.WITHIN, a, int(most))


def _subtract_exactly(op: Builder, total: Value, quotient: Value, step: Value) -> Value:
    """`total - quotient * step` in four products of 12 bits by 12, as by Dekker, none of which rounds."""
    many = op.Mul(op.Floor(op.Div(quotient, _HALF_THE_BITS)), _HALF_THE_BITS)
    few = op.Sub(quotient, many)
    small = op.Div(step, _HALF_THE_BITS)  # Scaled down, since scaling up could overflow.
    both = op.Add(step, small)
    high = op.Mul(op.Sub(both, op.Sub(both, small)), _HALF_THE_BITS)
    low = op.Sub(step, high)
    for times, part in ((many, high), (many, low), (few, high), (few, low)):
        total = op.Sub(total, op.Mul(times, part))
    return total
