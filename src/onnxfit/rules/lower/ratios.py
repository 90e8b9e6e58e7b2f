"""Float arithmetic on lengths, done exactly in integers."""

import math
from contextlib import suppress
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Refusal
from onnxfit.rules.lower.plain_arithmetic import in_plain_arithmetic
from onnxfit.rules.lower.soft_floats import SoftFloats

MOVING = frozenset(
    [
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    ]
)
_LARGEST_DENOMINATOR = 10_000  # So that a length times a numerator stays within 32 bits.
_TRIED_LENGTHS = 1 << 16
_NEWTON_STEPS = 9  # From 64, enough for every number up to 2**24.


class Ratio(NamedTuple):
    """A float tensor as integers over a positive denominator.

    The float is whole exactly where the ratio is, so both round alike. If it is not `exact`, it is a little off
    elsewhere, and a further product could tip it over a whole number.
    """

    numerator: Value
    denominator: int | Value
    exact: bool = True


class Ratios:
    def __init__(self, op: Builder) -> None:
        self.op, self._floats = op, SoftFloats(op)
        self._found: dict[Value, Ratio] = {}
        self._multiples: dict[Value, tuple[Value, int]] = {}  # Numerators that are a whole number times another.

    def of(self, value: Value) -> Ratio:
        if value not in self._found:
            self._found[value] = self._constant(value) if value.is_constant else self._computed(value)
        return self._found[value]

    def compared(self, a: Value, b: Value) -> list[Value]:
        """Integers that compare as these two do."""
        ratios = [self.of(a), self.of(b)]
        if not any(ratio.exact for ratio in ratios):
            raise Refusal("it compares two floats that are both rounded")
        return self._aligned(ratios)[0]

    def truncated(self, value: Value) -> Value:
        if square := _square_of(value):
            return self._root("Floor", square)
        try:
            ratio = self.of(value)
        except Refusal as reason:
            return self._bit_for_bit("Floor", value, reason)
        return self.op.Div(ratio.numerator, ratio.denominator)

    def _bit_for_bit(self, how: str, value: Value, reason: Refusal) -> Value:
        """It takes some forty nodes for each step, so it comes last."""
        with suppress(Refusal, Unknown):
            return self._floats.rounded(how, value)
        raise reason

    def _floored(self, numerator: Value, denominator: int | Value) -> Value:
        op = self.op
        quotient = op.Div(numerator, denominator)
        if bounds_of(numerator)[0] >= 0:
            return quotient
        return op.Where(op.Greater(op.Mul(quotient, denominator), numerator), op.Sub(quotient, 1), quotient)

    def _constant(self, value: Value) -> Ratio:
        numbers = value.array.reshape(-1).tolist()
        if not all(abs(number) < 2**24 for number in numbers):
            raise Refusal(f"'{value.name}' is too large to compute with in integers")
        fractions = [Fraction(number).limit_denominator(_LARGEST_DENOMINATOR) for number in numbers]
        denominator = math.lcm(*(fraction.denominator for fraction in fractions))
        nearest = np.array([float(fraction) for fraction in fractions]).astype(value.array.dtype)
        if denominator > _LARGEST_DENOMINATOR or nearest.tolist() != numbers:
            raise Refusal(f"{', '.join(f'{number:g}' for number in numbers)} is not a simple fraction")
        numerators = np.reshape([int(fraction * denominator) for fraction in fractions], value.sizes)
        return Ratio(self.op.constant(numerators, dtypes.INT64), denominator, fractions == numbers)

    def _computed(self, value: Value) -> Ratio:
        op, node = self.op, value.producer
        if node is None:
            raise Refusal(f"'{value.name}' is an input of floats")
        x = node.inputs[0]
        if value.dtype not in (dtypes.FLOAT, dtypes.DOUBLE):
            is_whole = node.op == "Cast" and (x.dtype in dtypes.INTEGERS or self.of(x).denominator == 1)
            if not is_whole and node.op not in MOVING:
                raise Refusal(f"'{value.name}' is computed in half precision")
            op.assume(Need.AT_MOST, value, dtypes.integer_range(value.dtype)[1])  # It is kept exact, and not rounded.
        if node.op == "Cast":
            return self.of(x) if x.dtype in dtypes.FLOATS else Ratio(op.cast(x, dtypes.INT64), 1)
        if node.op in ("Ceil", "Floor", "Round"):
            try:
                return Ratio(self._rounded(node.op, x), 1)
            except Refusal as reason:
                return Ratio(self._bit_for_bit(node.op, x, reason), 1)
        if node.op in ("Mul", "Div"):
            return self._product(node)
        if node.op == "Pad" and node.since >= 11:
            return self._padded(node)
        if node.op in ("Add", "Concat", "Max", "Min", "Sub", "Sum", "Where"):
            return self._joined(node)
        if node.op in MOVING or node.op in (
            "Abs",
            "GatherElements",
            "GatherND",
            "Neg",
            "ReduceMax",
            "ReduceMin",
            "Relu",
        ):
            ratio = self.of(x)
            if isinstance(ratio.denominator, int) or node.op in ("Abs", "Neg", "Relu"):
                results = op.with_inputs(node, [ratio.numerator, *node.inputs[1:]])
                return ratio._replace(numerator=results[node.outputs.index(value)])
        if node.op == "ReduceProd" and (ratio := self.of(x)).denominator == 1:
            return Ratio(op.with_inputs(node, [ratio.numerator, *node.inputs[1:]])[0], 1)
        is_a_sum = node.op in ("CumSum", "ReduceL1", "ReduceSum")
        if is_a_sum and (ratio := self.of(x)).exact and isinstance(ratio.denominator, int):
            return ratio._replace(numerator=op.with_inputs(node, [ratio.numerator, *node.inputs[1:]])[0])
        if plainer := in_plain_arithmetic(op, node):
            return self.of(plainer)
        raise Refusal(f"{node.op} of floats has no exact counterpart in integers")

    def _root(self, how: str, square: Value) -> Value:
        """A square root, rounded by Newton's method. Below 2**24, float32 rounds no other root to a whole number."""
        op, ratio = self.op, self.of(square)
        if ratio.denominator != 1 or how == "Round":
            raise Refusal("only the floor and the ceiling of a whole number's root can be had in integers")
        positive, root = op.Max(ratio.numerator, 1), op.constant(64)
        for _ in range(_NEWTON_STEPS):
            root = op.Div(op.Add(op.Div(positive, root), root), 2)
        low = op.Min(root, op.Div(ratio.numerator, root))
        return low if how == "Floor" else op.Add(low, op.Min(op.Sub(ratio.numerator, op.Mul(low, low)), 1))

    def _rounded(self, how: str, value: Value) -> Value:
        if square := _square_of(value):
            return self._root(how, square)
        op, (numerator, denominator, exact) = self.op, self.of(value)
        if how == "Floor":
            return self._floored(numerator, denominator)
        if how == "Ceil":
            return self._floored(op.Sub(op.Add(numerator, denominator), 1), denominator)
        if not exact:
            raise Refusal("a float that is rounded already could fall on either side of a half")
        low = self._floored(numerator, denominator)
        is_odd = op.Sub(low, op.Mul(self._floored(low, 2), 2))
        twice_the_rest = op.Mul(op.Sub(numerator, op.Mul(low, denominator)), 2)
        return op.Where(op.Greater(op.Add(twice_the_rest, is_odd), denominator), op.Add(low, 1), low)

    def _joined(self, node: Node) -> Ratio:
        kept = node.inputs[:1] if node.op == "Where" else []
        ratios = [self.of(x) for x in node.inputs[len(kept) :]]
        rounded = sum(not ratio.exact for ratio in ratios)
        if rounded > 1 and node.op in ("Add", "Sub", "Sum"):
            raise Refusal("it adds floats that are both rounded")
        numerators, denominator = self._aligned(ratios)
        if node.op == "Concat" and not isinstance(denominator, int):
            raise Refusal("it joins quotients by computed lengths")
        return Ratio(self.op.with_inputs(node, [*kept, *numerators])[0], denominator, not rounded)

    def _padded(self, node: Node) -> Ratio:
        ratios = [self.of(x) for x in (node.inputs[0], node.input(2)) if x]
        (data, *fill), denominator = self._aligned(ratios)
        if not isinstance(denominator, int):
            raise Refusal("it pads quotients by computed lengths")
        inputs = [data, node.inputs[1], *(fill or node.inputs[2:3]), *node.inputs[3:]]
        return Ratio(self.op.with_inputs(node, inputs)[0], denominator, all(ratio.exact for ratio in ratios))

    def _aligned(self, ratios: list[Ratio]) -> tuple[list[Value], int | Value]:
        """The numerators over one denominator."""
        fixed = [ratio.denominator for ratio in ratios if isinstance(ratio.denominator, int)]
        if len(fixed) == len(ratios):
            common = self._bounded(math.lcm(*fixed))
            return [self.op.Mul(ratio.numerator, common // own) for ratio, own in zip(ratios, fixed)], common
        denominators = [ratio.denominator for ratio in ratios]
        others = [denominators[:index] + denominators[index + 1 :] for index in range(len(ratios))]
        numerators = [reduce(self.op.Mul, rest, ratio.numerator) for ratio, rest in zip(ratios, others)]
        return numerators, reduce(self._times, denominators)

    def _product(self, node: Node) -> Ratio:
        op, (a, b) = self.op, node.inputs
        if node.op == "Mul" and a.is_constant:
            a, b = b, a
        first, second = self.of(a), self.of(b)
        halves = b.is_constant and bool((np.frexp(np.abs(b.array))[0] == 0.5).all())  # Only the exponent changes.
        if node.op == "Div" and not b.is_constant:
            if bounds_of(second.numerator)[0] < 0 or not (first.exact and second.exact):
                raise Refusal("it divides by a computed float that may be rounded or negative")
            return Ratio(
                op.Mul(first.numerator, second.denominator), self._times(second.numerator, first.denominator), False
            )
        if node.op == "Div":
            factor = self._inverse(second)
            is_faithful = second.exact and (first.exact or second.denominator == 1)
        else:
            factor, is_faithful = second, first.exact and second.exact
        if not (halves or is_faithful or (b.is_constant and _rounds_alike(node.op, first, b, factor))):
            factors = ", ".join(f"{number:g}" for number in b.array.reshape(-1)) if b.is_constant else f"'{b.name}'"
            raise Refusal(f"its {node.op} by {factors} does not round at every length as a ratio of integers does")
        exact = first.exact and (halves or (node.op == "Mul" and second.exact))
        is_one_number = b.is_constant and b.rank <= a.rank and factor.numerator.scalar
        if is_one_number and isinstance(first.denominator, int) and isinstance(factor.denominator, int):
            by = Fraction(factor.numerator.array.item(), factor.denominator * first.denominator)
            return self._reduced(first.numerator, by, exact)
        numerator = op.Mul(first.numerator, factor.numerator)
        return Ratio(numerator, self._times(first.denominator, factor.denominator), exact)

    def _reduced(self, numerator: Value, by: Fraction, exact: bool) -> Ratio:
        """In lowest terms, so that `samples * 16000 / 8000` does not overflow on its way."""
        base, multiple = self._multiples.get(numerator, (numerator, 1))
        by *= multiple
        result = self.op.Mul(base, by.numerator)
        self._multiples[result] = base, by.numerator
        odd_part = abs(by.numerator) // (by.numerator & -by.numerator)
        if (longest := min(INT32_MAX // abs(by.numerator), 2**24 // odd_part)) < 2**20:
            self.op.assume(Need.AT_MOST, self.op.root.inputs[0], longest)
        return Ratio(result, self._bounded(by.denominator), exact)

    def _inverse(self, constant: Ratio) -> Ratio:
        numerators = constant.numerator.array
        if not numerators.all():
            raise Refusal("it divides by zero")
        common = self._bounded(math.lcm(*numerators.reshape(-1).tolist()), 2**24)  # It may yet cancel.
        return Ratio(self.op.Mul(self.op.constant(common // numerators), constant.denominator), common)

    def _times(self, a: int | Value, b: int | Value) -> int | Value:
        return self._bounded(a * b) if isinstance(a, int) and isinstance(b, int) else self.op.Mul(a, b)

    def _bounded(self, denominator: int, largest: int = _LARGEST_DENOMINATOR) -> int:
        if denominator > largest:
            raise Refusal("its fractions are too fine for 32-bit integers")
        return denominator


def _square_of(value: Value) -> Value | None:
    """What a float32 is the square root of, if it is one."""
    node = value.made_by("Sqrt", "Pow")
    if node is None or value.dtype == dtypes.FLOAT16 or value.shape != node.inputs[0].shape:
        return None
    return node.inputs[0] if node.op == "Sqrt" or node.inputs[1].scalar == 0.5 else None


def _rounds_alike(operator: str, ratio: Ratio, constant: Value, factor: Ratio) -> bool:
    """Tries every length: `n * 0.7` in float32 has the floor and the ceiling of `7 * n / 10` only for some factors."""
    if not ratio.exact or not isinstance(ratio.denominator, int) or not isinstance(factor.denominator, int):
        return False
    numerators, floats = np.arange(_TRIED_LENGTHS).reshape(-1, 1), constant.array.reshape(-1)
    operands = (numerators / ratio.denominator).astype(floats.dtype)
    results = operands * floats if operator == "Mul" else operands / floats
    products, denominator = numerators * factor.numerator.array.reshape(-1), ratio.denominator * factor.denominator
    return bool(
        ((np.floor(results) == products // denominator) & (np.ceil(results) == -(-products // denominator))).all()
    )
