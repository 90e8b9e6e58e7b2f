"""Element-wise operators that old releases lack."""

import math

import numpy as np

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.ranges import bounds_of, is_whole
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.elementwise import widest_clip
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Results, Severity, decomposition, lowering, rule


@decomposition("hard-swish", "HardSwish", Effect.ROUNDING)
def hard_swish(node: Node, op: Builder) -> Results:
    """HardSwish has no importer before TensorRT 8.4; it equals `x * HardSigmoid(x)`."""
    (x,) = node.inputs
    return op.Mul(x, op.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@decomposition("prelu", "PRelu")
def prelu(node: Node, op: Builder) -> Results:
    """TensorRT 5.1 has no PRelu; it equals `Relu(x) - slope * Relu(-x)`."""
    x, slope = node.inputs
    return op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), slope))


@decomposition("celu", "Celu", Effect.ROUNDING, cures="half-celu")
def celu(node: Node, op: Builder) -> Results:
    """Celu equals `alpha * Elu(x / alpha)`."""
    return op.Mul(op.Elu(op.Div(node.inputs[0], node.attr("alpha"))), node.attr("alpha"))


@decomposition("sine", "Sin Sinh", Effect.ROUNDING)
def sine(node: Node, op: Builder) -> Results:
    """TensorRT 6.0 has no Sin or Sinh; they follow from Cos, Cosh and Tanh."""
    (x,) = node.inputs
    return op.Cos(op.Sub(x, math.pi / 2)) if node.op == "Sin" else op.Mul(op.Tanh(x), op.Cosh(x))


@decomposition("near-zero-logarithms", "Expm1 Log1p", Effect.ROUNDING)
def near_zero_logarithms(node: Node, op: Builder) -> Results:
    """Expm1 and Log1p, in forms that stay accurate for small inputs."""
    (x,) = node.inputs
    if node.op == "Expm1":
        return op.Mul(op.Tanh(op.Mul(x, 0.5)), op.Add(op.Exp(x), 1))
    series = op.Mul(x, op.Sub(1, op.Mul(x, op.Sub(0.5, op.Div(x, 3)))))
    return op.Where(op.Less(op.Abs(x), 0.02), series, op.Log(op.Add(x, 1)))


@decomposition("comparison", "GreaterOrEqual LessOrEqual Xor")
def comparison(node: Node, op: Builder) -> Results:
    """GreaterOrEqual, LessOrEqual and Xor from the simpler comparisons, with NaN still comparing false."""
    a, b = node.inputs
    if node.op == "Xor":
        return op.And(op.Or(a, b), op.Not(op.And(a, b)))
    above, below = (a, b) if node.op == "GreaterOrEqual" else (b, a)
    return (
        op.Or(op.Greater(above, below), op.Equal(a, b)) if a.dtype in dtypes.FLOATS else op.Not(op.Less(above, below))
    )


@decomposition("sign", "Sign", cures="integer-sign")
def sign(node: Node, op: Builder) -> Results:
    """Sign picks 1, -1 or the input itself, which keeps zeros and NaN."""
    (x,) = node.inputs
    one = op.constant(1, x.dtype)
    return op.Where(op.Greater(x, 0), one, x if x.dtype in dtypes.UNSIGNED else op.Where(op.Less(x, 0), -1, x))


@decomposition("special-values", "IsInf IsNaN")
def special_values(node: Node, op: Builder) -> Results:
    """IsNaN is `x != x`, and IsInf compares with the largest finite number."""
    (x,) = node.inputs
    if node.op == "IsNaN":
        return op.Not(op.Equal(x, x))
    x = x if x.dtype == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
    largest = np.finfo(dtypes.to_numpy(x.dtype)).max
    above = op.Greater(x, largest if node.attr("detect_positive") else np.inf)
    return op.Or(above, op.Less(x, -largest)) if node.attr("detect_negative") else above


@decomposition("round", "Round")
def round_(node: Node, op: Builder) -> Results:
    """Round from Floor, with halves going to the even neighbour. Every step is exact."""
    (x,) = node.inputs
    low = op.Floor(x)
    fraction = op.Sub(x, low)
    is_odd = op.Greater(low, op.Mul(op.Floor(op.Mul(low, 0.5)), 2))
    goes_up = op.Or(op.Greater(fraction, 0.5), op.And(op.Equal(fraction, 0.5), is_odd))
    return op.Where(goes_up, op.Add(low, 1), low)


def _has_a_whole_exponent(node: Node, context: Context) -> bool:
    base, exponent = node.inputs
    return base.dtype in dtypes.INTEGERS and exponent.is_constant and is_whole(exponent) and bounds_of(exponent)[0] >= 0


@lowering("integer-power", "Pow", "integer-power shape-operator", applies=_has_a_whole_exponent)
def integer_power(node: Node, op: Builder) -> Results:
    """An integer raised to a constant whole power is squared and multiplied, which unlike a float Pow is exact."""
    base, exponent = node.inputs
    powers, square = exponent.array.astype(np.int64), base
    if powers.max() > 1 and exponent.scalar not in (2, 3):  # Beyond those, runtimes compute it in doubles.
        most = int(min(dtypes.integer_range(base.dtype)[1], 2**53) ** (1 / powers.max()))
        if max(map(abs, bounds_of(base))) > most:
            op.assume(Need.WITHIN, base, most)
    result = op.Where(op.constant(powers & 1 == 1), base, 1)
    for bit in range(1, int(powers.max()).bit_length()):
        square = op.Mul(square, square)
        result = op.Mul(result, op.Where(op.constant(powers >> bit & 1 == 1), square, 1))
    return result


@decomposition("clip", "Clip", cures="half-bounds half-unbounded integer-unary")
def clip(node: Node, op: Builder) -> Results:
    """A Clip with bounds that are computed, crossed, infinite or not FLOAT becomes Max and Min."""
    x = node.inputs[0]
    low, high = (node.operand(name) or node.attr(name) for name in ("min", "max"))
    (least, greatest), most = bounds_of(x), widest_clip(x.dtype)
    low = -most if low is None and least < -most else low
    high = most if high is None and greatest > most else high
    is_open = (low is None and least == -math.inf) or (high is None and greatest == math.inf)
    if is_open and x.dtype == dtypes.FLOAT16:  # The standard would cut an infinity to 65504, and some runtimes do.
        op.assume(Need.FINITE, x)
    if low is not None:
        # ReLU6 keeps its Relu, which TensorRT fuses into the layer before it.
        is_relu = isinstance(low, Value) and low.scalar == 0 and x.dtype in dtypes.FLOATS
        x = op.Relu(x) if is_relu else op.Max(x, low)
    return x if high is None else op.Min(x, high)


@rule("withdrawn-operator", "ImageScaler ParametricSoftplus ScaledTanh", Effect.ROUNDING)
def withdrawn_operator(node: Node, context: Context) -> Finding | None:
    """TensorRT still imports these, and ONNX withdrew them at opset 10. They become their formulas."""
    x = node.inputs[0]

    def fix(op: Builder) -> Results:
        if node.op == "ImageScaler":
            return op.Add(op.Mul(x, node.attr("scale", 1.0)), np.reshape(node.attr("bias", 0.0), (-1, 1, 1)))
        function = op.Tanh if node.op == "ScaledTanh" else op.Softplus
        return op.Mul(function(op.Mul(x, node.attrs["beta"])), node.attrs["alpha"])

    return Finding("it was withdrawn at opset 10", fix, severity=Severity.NOTE) if context.opset >= 10 else None


@lowering("same-choices", "Where", "same-choices", Effect.ROUNDING)
def same_choices(node: Node, op: Builder) -> Results:
    """A choice between two orders of one sum or product is the first of them."""
    condition, first, _ = node.inputs
    return op.Expand(first, op.Shape(condition))
