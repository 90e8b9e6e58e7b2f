"""Estimates how large a node's numbers get. Unlike the bounds in `ranges`, an estimate proves nothing."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from onnxfit.analysis.ranges import SELECTING, bounds_of
from onnxfit.analysis.sums import SUMMING, summed_axes
from onnxfit.graph import dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value

ORDINARY_INTEGER = 65_535  # Such as a token of a vocabulary.
ORDINARY_FLOAT = 1_000
ORDINARY_LENGTH = 4_096
_HUGE = 1e30
_OF_FIRST_INPUT = SELECTING | {
    "Cast",
    "CastLike",
    "Ceil",
    "Compress",
    "Floor",
    "ReduceMean",
    "ReverseSequence",
    "Round",
}


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    is_guess: bool = False  # It rests on ordinary values in place of known ones.
    array: Array | None = None  # The elements themselves, where they are known.

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


def span_of(array: Array) -> Span:
    finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
    return Span(low, high, array=array)


def ordinary(value: Value) -> Span:
    """For a value of which nothing is known but its proved bounds."""
    usual = (0, ORDINARY_INTEGER) if value.dtype in dtypes.INTEGERS else (-ORDINARY_FLOAT, ORDINARY_FLOAT)
    least, most = -math.inf, math.inf
    with suppress(Unknown):
        least, most = bounds_of(value)
    low, high = (min(max(end, least), most) for end in usual)
    return Span(low, high, is_guess=(low, high) != (least, most))


def hull(spans: Sequence[Span]) -> Span:
    return _between([end for span in spans for end in (span.low, span.high)], spans)


def _between(ends: Sequence[float], operands: Sequence[Span]) -> Span:
    low, high = (min(max(end, -_HUGE), _HUGE) for end in (min(ends), max(ends)))
    return Span(low, high, any(operand.is_guess for operand in operands))


def added(a: Span, b: Span) -> Span:
    return _between([a.low + b.low, a.high + b.high], [a, b])


def multiplied(a: Span, b: Span) -> Span:
    corners = [x * y for x, y in product((a.low, a.high), (b.low, b.high))]
    if a.is_guess and b.is_guess:  # Two unknowns, such as a row and a width, are not both taken to be large.
        corners = [corner / max(min(a.size, b.size, ORDINARY_INTEGER), 1) for corner in corners]
    return _between(corners, [a, b])


def _negated(a: Span) -> Span:
    return Span(-a.high, -a.low, a.is_guess)


def _absolute(a: Span) -> Span:
    return Span(max(a.low, -a.high, 0), a.size, a.is_guess)


def _divided(a: Span, b: Span) -> Span:
    if b.low <= 0 <= b.high or b.is_guess:
        return hull([a, replace(b, low=0, high=0), *([_negated(a)] if b.low < 0 else [])])
    return _between([x / y for x, y in product((a.low, a.high), (b.low, b.high))], [a, b])


def _raised(base: Span, exponent: Span) -> Span:
    if exponent.low == exponent.high == 2:
        return _absolute(multiplied(base, base))
    digits = max(exponent.high, 0) * math.log2(max(base.size, 1))
    size = base.size**exponent.high if 0 < digits < math.log2(_HUGE) else _HUGE if digits else 1
    return _between([-size if base.low < 0 else 0, size], [base, exponent])


def _remainder(a: Span, b: Span) -> Span:
    if a.low >= 0 and b.low >= 0:
        return min(_between([0, a.high], [a]), _between([0, max(b.high - 1, 0)], [b]), key=lambda span: span.high)
    return _between([-b.size, b.size], [b])


def _bitwise(node: Node, a: Span, b: Span) -> Span:
    masks = [span for span in (a, b) if span.low >= 0]
    if node.op == "BitwiseAnd" and masks:
        mask = min(masks, key=lambda span: span.high)
        return _between([0, mask.high], [mask])
    most = 2 ** int(max(a.size, b.size)).bit_length() - 1
    return _between([0 if len(masks) == 2 else -most, most], [a, b])


def _shifted(node: Node, a: Span, bits: Span) -> Span:
    if node.attr("direction") == "RIGHT":
        return _between([0, a.high / 2 ** min(bits.low, 64)], [a])
    return _between([0, a.high * 2 ** min(bits.high, 64)], [a, bits])


def _extreme(pick: Callable[..., float], spans: Sequence[Span]) -> Span:
    return _between([pick(span.low for span in spans), pick(span.high for span in spans)], spans)


def _repeated(term: Span, count: int) -> Span:
    """A sum of up to `count` terms. Without data, a long sum is no reason for doubt by itself."""
    times = min(count, ORDINARY_LENGTH) if term.is_guess else count
    return _between([0, term.low * times, term.high * times], [term])


def _summed(node: Node, operands: list[Span], count: int) -> Span:
    first = operands[0]
    if node.op in ("Einsum", "Gemm", "MatMul"):
        factors, biases = (operands[:2], operands[2:]) if node.op == "Gemm" else (operands, [])
        return reduce(added, biases, _repeated(reduce(multiplied, factors), count))
    if node.op in ("ReduceL2", "ReduceSumSquare"):
        squares = _repeated(_absolute(multiplied(first, first)), count)
        return squares if node.op == "ReduceSumSquare" else _between([0, first.size * math.sqrt(count)], [first])
    return _repeated(_absolute(first) if node.op == "ReduceL1" else first, count)


def estimate(node: Node, of: Callable[[Value], Span], length: Callable[[Dim], int]) -> Span | None:
    """Of the node's first output, by interval arithmetic. Raises Unknown where a rank or an axis is not known."""
    op, operands = node.op, [of(value) for value in node.inputs if value]
    if not operands:
        return None
    a, b = operands[0], operands[-1]
    if op in SUMMING and node.output.dtype in dtypes.INTEGERS:
        return _summed(node, operands, math.prod(length(axis.length) for axis in summed_axes(node)))
    if op == "ReduceProd":
        count = math.prod(length(axis.length) for axis in summed_axes(node))
        return replace(a, array=None) if a.is_guess else _raised(a, Span(count, count))
    if op.startswith("Scatter") and node.attr("reduction") == "add":
        return added(a, _repeated(b, math.prod(map(length, node.inputs[2].dims))))
    if op == "Clip":
        floor, ceiling = (of(node.operand(name)) if node.operand(name) else None for name in ("min", "max"))
        raised = _extreme(max, [a, floor or a])
        return _extreme(min, [raised, ceiling or raised])
    if op in _OF_FIRST_INPUT or op in ("TopK", "Trilu"):
        return replace(a, array=None)
    rules: dict[str, Callable[[], Span]] = {
        "Abs": lambda: _absolute(a),
        "BitShift": lambda: _shifted(node, a, b),
        "Concat": lambda: hull(operands),
        "Div": lambda: _divided(a, b),
        "Max": lambda: _extreme(max, operands),
        "Min": lambda: _extreme(min, operands),
        "Mod": lambda: _remainder(a, b),
        "Mul": lambda: multiplied(a, b),
        "Neg": lambda: _negated(a),
        "Pad": lambda: hull([a, Span(0, 0)]),
        "Pow": lambda: _raised(a, b),
        "Range": lambda: hull(operands[:2]),
        "Relu": lambda: _extreme(max, [a, Span(0, 0)]),
        "Sub": lambda: added(a, _negated(b)),
        "Where": lambda: hull(operands[1:]),
        **dict.fromkeys(("Add", "Sum"), lambda: reduce(added, operands)),
        **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), lambda: _bitwise(node, a, b)),
        **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), lambda: hull([a, b])),
    }
    return rules[op]() if op in rules else None
