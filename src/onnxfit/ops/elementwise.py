"""Operators that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Shape
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.registry import Partial, Reader, kernel, kernel_condition, shape_rule, symbolic_kernel

UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin "
    "Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
)
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
BROADCASTING = (
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean "
    "Min Mod Mul Or Pow Sub Sum Where Xor"
)
# Those that compute their result, where the others may pass an input on.
ARITHMETIC = frozenset(f"{UNARY} {BROADCASTING}".split()) - {"Cast", "Identity", "Where"}

# IEEE 754 fixes the result of these to the last bit.
_EXACT: dict[str, Callable[..., Array]] = {
    "Abs": np.abs, "Add": np.add, "And": np.logical_and, "BitwiseAnd": np.bitwise_and, "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor, "Ceil": np.ceil, "Equal": np.equal, "Floor": np.floor,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "IsNaN": np.isnan, "Less": np.less,
    "LessOrEqual": np.less_equal, "Mul": np.multiply, "Neg": np.negative, "Not": np.logical_not,
    "Or": np.logical_or, "Reciprocal": np.reciprocal, "Round": np.rint, "Sign": np.sign, "Sqrt": np.sqrt,
    "Sub": np.subtract, "Where": np.where, "Xor": np.logical_xor,
}  # fmt: skip
# These differ between SIMD levels in their last bit, which computing in float64 and rounding hides.
_ROUNDED: dict[str, Callable[..., Array]] = {
    "Acos": np.arccos, "Asin": np.arcsin, "Atan": np.arctan, "Cos": np.cos, "Cosh": np.cosh, "Exp": np.exp,
    "Log": np.log, "Sin": np.sin, "Sinh": np.sinh, "Tan": np.tan, "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf, otypes=[float]), "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip


def broadcast_shapes(*shapes: Shape) -> Shape:
    columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(reduce(dim.broadcast, column) for column in columns)[::-1]


@shape_rule(
    f"{UNARY} CastLike Clip CumProd CumSum DequantizeLinear Dropout EyeLike GroupNormalization Hardmax "
    "InstanceNormalization LogSoftmax LpNormalization LRN MeanVarianceNormalization PRelu QuantizeLinear "
    "RandomNormalLike RandomUniformLike ReverseSequence RMSNormalization Scatter ScatterElements ScatterND Softmax "
    "SimplifiedLayerNormalization Trilu com.microsoft.BiasGelu com.microsoft.FastGelu "
    "com.microsoft.Gelu com.microsoft.QuickGelu"
)
def same_shape(node: Node) -> Partial:
    return node.inputs[0].dims


@shape_rule(BROADCASTING)
def broadcast_shape(node: Node) -> Partial:
    if node.attr("broadcast"):  # Before opset 7 the second operand was stretched to the first.
        return node.inputs[0].dims
    return broadcast_shapes(*(value.dims for value in node.inputs))


@kernel(" ".join(_EXACT))
def exact(node: Node, read: Reader) -> Array:
    return _EXACT[node.op](*map(read, node.inputs))


@kernel(" ".join(_ROUNDED))
def rounded(node: Node, read: Reader) -> Array:
    return _ROUNDED[node.op](read(node.inputs[0]).astype(np.float64))


@kernel_condition(" ".join(_ROUNDED))
def rounding_hides_the_machine(node: Node) -> bool:
    return node.output.dtype != dtypes.DOUBLE


@kernel_condition("Add Sub Mul And Or Xor Equal Greater Less")
def broadcasts_as_numpy(node: Node) -> bool:
    return "axis" not in node.attrs


@kernel("Sum")
def sum_in_order(node: Node, read: Reader) -> Array:
    return reduce(np.add, map(read, node.inputs))


def _larger(a: Array, b: Array) -> Array:
    # np.maximum picks between 0.0 and -0.0 differently at each SIMD level.
    return np.where((a >= b) | (a != a), a, b)


def _smaller(a: Array, b: Array) -> Array:
    return np.where((a <= b) | (a != a), a, b)


@kernel("Max Min")
def extreme(node: Node, read: Reader) -> Array:
    return reduce(_larger if node.op == "Max" else _smaller, map(read, node.inputs))


@kernel("Relu")
def relu(node: Node, read: Reader) -> Array:
    x = read(node.inputs[0])
    return _larger(x, np.zeros((), x.dtype))


def widest_clip(dtype: int) -> float:
    """A bound that is left out is the largest finite number. For half, runtimes take that of float32, which is none."""
    return float(np.finfo(dtypes.to_numpy(dtype)).max) if dtype in (dtypes.FLOAT, dtypes.DOUBLE) else math.inf


def narrowest_clip(dtype: int) -> float:
    """What any runtime leaves alone where a bound is left out. One that computes in half takes half's largest."""
    return float(np.finfo(np.float16).max) if dtype == dtypes.FLOAT16 else widest_clip(dtype)


@kernel("Clip")
def clip(node: Node, read: Reader) -> Array:
    x = read(node.inputs[0])
    most = widest_clip(node.output.dtype)
    for name, limit, default in (("min", _larger, -most), ("max", _smaller, most)):
        bound = node.argument(name)
        if bound is not None or math.isfinite(most):
            x = limit(x, np.asarray(default if bound is None else bound, x.dtype).reshape(()))
    return x


@kernel("Div")
def divide(node: Node, read: Reader) -> Array:
    a, b = map(read, node.inputs)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@kernel("Mod")
def modulo(node: Node, read: Reader) -> Array:
    return (np.fmod if node.attr("fmod") else np.mod)(*map(read, node.inputs))


@kernel_condition("Div Mod")
def divisor_is_not_zero(node: Node) -> bool:
    return broadcasts_as_numpy(node) and (node.output.dtype in dtypes.FLOATS or bool(node.inputs[1].array.all()))


@kernel("Pow")
def power(node: Node, read: Reader) -> Array:
    base, exponent = map(read, node.inputs)
    if base.dtype.kind != "f" and exponent.dtype.kind != "f" and (exponent >= 0).all():
        return np.power(base, exponent.astype(base.dtype))
    return np.power(base.astype(np.float64), exponent.astype(np.float64))


@kernel_condition("Pow")
def power_is_reproducible(node: Node) -> bool:
    return rounding_hides_the_machine(node) and broadcasts_as_numpy(node)


@kernel("Cast CastLike")
def cast(node: Node, read: Reader) -> Array:
    return read(node.inputs[0])  # Every kernel's result is converted to the output's type.


@kernel_condition("Cast CastLike")
def cast_is_defined(node: Node) -> bool:
    """A float beyond an integer type's range converts differently on each processor."""
    x = node.inputs[0]
    if x.dtype not in dtypes.FLOATS or node.output.dtype not in dtypes.INTEGERS:
        return True
    low, high = dtypes.integer_range(node.output.dtype)
    wide = x.array.astype(np.float64)
    return bool(((wide > low - 1) & (wide < float(high + 1))).all())


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if dim.at_least(a, b + 1) or dim.at_least(b, a + 1) else None


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if dim.at_least(b, a + 1) else 0 if dim.at_least(a, b) else None


def _truncating_divide(a: Dim, b: Dim) -> Dim | None:
    if dim.at_least(a, 0) and dim.at_least(b, 0) and b != 0:
        return a // b
    return dim.exact_quotient(a, b)


def _divide_by_something(a: Dim, b: Dim) -> Dim | None:
    return dim.exact_quotient(a, b) if isinstance(b, int) or dim.at_least(b, 1) else None


def _is_only_a_scale(value: Value, depth: int = 4) -> bool:
    """Then a NaN in it makes the run fail."""
    return bool(value.uses) and all(
        (node.op in ("Resize", "Upsample") and position > 0)
        or (depth > 0 and node.op in ("Cast", "Concat", "Unsqueeze") and _is_only_a_scale(node.output, depth - 1))
        for node, position in value.uses
    )


def _remainder(a: Dim, b: Dim) -> Dim | None:
    return dim.as_size(a - a // b * b) if dim.at_least(a, 0) and dim.at_least(b, 0) and b != 0 else None


def _unchanged(a: Dim) -> Dim:
    return a


_ON_DIMENSIONS: dict[str, Callable[..., Dim | None]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Neg": operator.neg, "Mod": _remainder,
    "Div": _truncating_divide, "Min": lambda *dims: reduce(dim.minimum, dims), "Relu": lambda a: dim.maximum(a, 0),
    "Max": lambda *dims: reduce(dim.maximum, dims), "Floor": _unchanged, "Ceil": _unchanged, "Round": _unchanged,
    "Abs": lambda a: a if dim.at_least(a, 0) else None, "Cast": _unchanged, "Not": lambda a: 1 - a,
    "And": operator.mul, "Or": lambda a, b: a + b - a * b, "Equal": _equal, "Less": _less,
    "Greater": lambda a, b: _less(b, a), "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
}  # fmt: skip


@symbolic_kernel(" ".join(_ON_DIMENSIONS))
def on_dimensions(node: Node, read: Reader) -> Any:
    """Floats count as well while they hold whole numbers: exporters compute sizes in float32."""
    function = _ON_DIMENSIONS[node.op]
    if node.op == "Div" and node.output.dtype in dtypes.FLOATS:
        # Unlike a division of integers, one by 0 does not fail.
        function = dim.exact_quotient if _is_only_a_scale(node.output) else _divide_by_something
    elif node.op == "Cast" and node.output.dtype == dtypes.BOOL:
        function = lambda a: None if (zero := _equal(a, 0)) is None else 1 - zero  # noqa: E731
    elif node.op == "Cast" and node.output.dtype != dtypes.INT64:
        low, high = dtypes.integer_range(node.output.dtype)
        function = lambda a: a if not isinstance(a, int) or low <= a <= high else None  # noqa: E731
    apply = np.frompyfunc(lambda *dims: None if None in dims else function(*dims), len(node.inputs), 1)
    return apply(*map(read, node.inputs))


@symbolic_kernel("Where")
def choose_dimensions(node: Node, read: Reader) -> Any:
    choose = np.frompyfunc(lambda c, a, b: a if c == 1 or a == b else b if c == 0 else None, 3, 1)
    return choose(*map(read, node.inputs))
