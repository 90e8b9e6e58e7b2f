"""Functions that exporters spell out and that one operator computes."""

import math

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.reduction import reduced_axes
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, simplification
from onnxfit.rules.simplify.affine import feeds_a_step


def _number(value: Value, beside: Value) -> float | None:
    """A constant of one element that adds no axes to `beside`."""
    return value.scalar if value.is_constant and (value.shape == () or value.rank <= beside.rank) else None


def _is(number: float | None, expected: float, dtype: int) -> bool:
    """Equality up to the rounding of the constant itself."""
    return number is not None and math.isclose(
        number, expected, rel_tol=2 * float(np.finfo(dtypes.to_numpy(dtype)).eps)
    )


def _factors(node: Node, depth: int = 3) -> tuple[list[Value], float]:
    """A tree of Mul and Div as its run-time factors and one number."""
    factors, number = list[Value](), 1.0
    for position, value in enumerate(node.inputs):
        divides = node.op == "Div" and position == 1
        if constant := _number(value, node.other_input(value)):
            number = number / constant if divides else number * constant
        elif divides:
            return [node.output], 1.0
        elif depth and (inner := value.made_only_here_by("Mul", "Div")):
            more, scale = _factors(inner, depth - 1)
            factors, number = factors + more, number * scale
        else:
            factors.append(value)
    return factors, number


def _plus_number(value: Value) -> tuple[Value, float] | None:
    node = value.made_only_here_by("Add")
    for x, other in (node.inputs, node.inputs[::-1]) if node else ():
        if (number := _number(other, x)) is not None:
            return x, number
    return None


def _is_multiple(value: Value, x: Value, expected: float) -> bool:
    node = value.made_only_here_by("Mul", "Div")
    if node is None or x not in node.inputs:
        return False
    number = _number(node.other_input(x), x)
    if node.op == "Div":
        return node.inputs[0] is x and _is(number, 1 / expected, x.dtype)
    return _is(number, expected, x.dtype)


@simplification("fuse-hard-sigmoid", "Mul Div", Effect.ROUNDING)
def fuse_hard_sigmoid(node: Node, op: Builder) -> Results | None:
    """`Clip(x + 3, 0, 6) / 6` becomes HardSigmoid, also as a factor of a hard-swish."""
    if node.output.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
        return None
    factors, number = _factors(node)
    for factor in factors if number != 1 and len(factors) <= 2 else ():
        clip = factor.made_only_here_by("Clip")
        shifted = _plus_number(clip.inputs[0]) if clip else None
        if clip and shifted and np.ravel(clip.argument("min")).tolist() == [0]:
            (top,) = np.ravel(clip.argument("max")).tolist()
            if top and _is(number, 1 / top, factor.dtype):
                gate = op.HardSigmoid(shifted[0], alpha=1 / top, beta=shifted[1] / top)
                others = [other for other in factors if other is not factor]
                return op.Mul(others[0], gate) if others else gate
    return None


@simplification("fuse-hard-swish", "Mul", Effect.ROUNDING)
def fuse_hard_swish(node: Node, op: Builder) -> Results | None:
    """`x * HardSigmoid(x)` with the standard constants becomes HardSwish."""
    for x, gate in (node.inputs, node.inputs[::-1]):
        inner = gate.made_only_here_by("HardSigmoid")
        if (
            inner
            and inner.inputs[0] is x
            and _is(inner.attr("alpha"), 1 / 6, dtypes.FLOAT)
            and inner.attr("beta") == 0.5
        ):
            return op.HardSwish(x) if op.context.has_op("HardSwish") else None
    return None


@simplification("fuse-gelu", "Mul Div", Effect.ROUNDING)
def fuse_gelu(node: Node, op: Builder) -> Results | None:
    """`0.5 * x * (1 + Erf(x / sqrt 2))`, and its form with Tanh, become Gelu."""
    if (
        node.output.dtype not in (dtypes.FLOAT, dtypes.FLOAT16)
        or not op.context.has_op("Gelu")
        or feeds_a_step(node.output)
    ):
        return None
    factors, number = _factors(node)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 and number == 0.5 else ():
        curve, one = _plus_number(gate) or (gate, 0)
        if one == 1 and (erf := curve.made_only_here_by("Erf")) and _is_multiple(erf.inputs[0], x, math.sqrt(0.5)):
            return op.Gelu(x)
        if one == 1 and (tanh := curve.made_only_here_by("Tanh")) and _is_gelu_cubic(tanh.inputs[0], x):
            return op.Gelu(x, approximate="tanh")
    return None


def _is_gelu_cubic(value: Value, x: Value) -> bool:
    outer = value.made_only_here_by("Mul")
    factors, number = _factors(outer) if outer else ([], 0)
    total = factors[0].made_only_here_by("Add") if len(factors) == 1 else None
    if total is None or x not in total.inputs or not _is(number, math.sqrt(2 / math.pi), x.dtype):
        return False
    term = total.other_input(x).made_only_here_by("Mul")
    factors, number = _factors(term) if term else ([], 0)
    power = factors[0].made_by("Pow") if len(factors) == 1 else None
    cubed = factors == [x, x, x] or (power is not None and power.inputs[0] is x and power.inputs[1].scalar == 3)
    return cubed and _is(number, 0.044715, x.dtype)


@simplification("fuse-layer-norm", "Div", Effect.ROUNDING)
def fuse_layer_norm(node: Node, op: Builder) -> Results | None:
    """`(x - mean) / Sqrt(variance + epsilon)` over the last axes becomes LayerNormalization.

    The scale and bias after it are then taken in like any others.
    """
    centred, deviation = node.inputs
    difference, root = centred.made_by("Sub"), deviation.made_only_here_by("Sqrt")
    padded = _plus_number(root.inputs[0]) if root else None
    if difference is None or padded is None or not op.context.has_op("LayerNormalization"):
        return None
    if feeds_a_step(node.output):
        return None
    x, mean, variance = (
        difference.inputs[0],
        difference.inputs[1].made_by("ReduceMean"),
        padded[0].made_by("ReduceMean"),
    )
    if mean is None or variance is None or mean.inputs[0] is not x or x.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
        return None
    square, axes = variance.inputs[0].made_by("Pow", "Mul"), reduced_axes(mean)
    if square is None or square.inputs[0] is not centred:
        return None
    is_square = square.inputs[1] is centred if square.op == "Mul" else _number(square.inputs[1], x) == 2
    trailing = axes == reduced_axes(variance) == list(range(x.rank - len(axes), x.rank))
    if not (is_square and axes and trailing and mean.attr("keepdims") and variance.attr("keepdims")):
        return None
    return op.LayerNormalization(x, np.ones([x.size(axis) for axis in axes]), axis=-len(axes), epsilon=padded[1])
