"""Inputs that a parser needs as data in the file, and constants that it cannot hold."""

from functools import cache

import numpy as np

from onnxfit.analysis.dependence import reads_data
from onnxfit.graph import dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Finding, Results, Severity, rule
from onnxfit.targets.limits import Limit, limits_of
from onnxfit.targets.releases import Target

_PASSING_ON = ("Concat", "Unsqueeze", "Squeeze", "Reshape", "Identity")
_KEEPING_WEIGHTS = ("Reshape", "Transpose")  # The oldest parsers apply these two to constants themselves.
_BEYOND = INT32_MAX + 1


@cache
def _demands(target: Target, op: str) -> list[tuple[Limit, str]]:
    return [(limit, name) for limit in limits_of(target).values() for name in limit.constants.get(op, ())]


@rule("constant-input", ANY, Effect.ROUNDING, rank=-7)
def constant_input(node: Node, context: Context) -> Finding | None:
    """Parsers do not fold: scales, pads, axes or weights behind any other node count as computed at run time.

    They are evaluated and stored, even if that makes the file larger.
    """
    for limit, name in _demands(context.target, node.op):
        value = node.operand(name)
        if not value or value.is_literal or (value.is_constant and context.target.name == "trt-rtx"):
            continue
        if name == "W" and value.made_by("DequantizeLinear") and context.target.opset >= 13:
            continue  # The one computed kernel that these parsers take.

        def fix(op: Builder, value: Value = value) -> Results:
            stored = op.literal(value)
            return op.with_inputs(node, [stored if x is value else x for x in node.inputs])

        if not value.is_constant:
            advice = (
                "" if reads_data([value]) else "it follows from the inputs: pin them with --input-shape or --set-input"
            )
            return Finding(limit.summary, limit=limit, advice=advice)
        return Finding(limit.summary, fix, limit, in_place=True)
    return None


@rule("constant-result", ANY, Effect.ROUNDING, rank=-6)
def constant_result(node: Node, context: Context) -> Finding | None:
    """A node that the target cannot import is evaluated and stored if its result is constant."""
    if not node.outputs or not node.output.is_constant:
        return None

    def fix(op: Builder) -> Results:
        op.afford(sum(value.count for value in node.outputs))
        return [op.literal(value) for value in node.outputs]

    if node.op == "Constant":
        return context.violation(
            {"sparse": "sparse_value" in node.attrs, "constant-spelling": "value" not in node.attrs}, fix
        )
    return context.obstacle(node, fix, {"implicit-shapes": node.op not in _KEEPING_WEIGHTS})


def _beyond_int32(value: Value) -> bool:
    if value.dtype != dtypes.INT64 or not value.is_constant or not value.count:
        return False
    array = value.array
    return bool(array.min() < -_BEYOND or array.max() > INT32_MAX)


def _only_bounds_slices(node: Node, position: int, depth: int = 4) -> bool:
    if node.op == "Slice":
        return position > 0
    if node.op == "NonMaxSuppression":
        return position == 2  # "No limit" on the number of boxes, which 2**31 is too.
    passes_on = node.op == "Concat" or (node.op in _PASSING_ON and position == 0)
    return passes_on and depth > 0 and all(_only_bounds_slices(*use, depth - 1) for use in node.output.uses)


@rule("int64-range", ANY, rank=8)
def int64_range(node: Node, context: Context) -> Finding | None:
    """Up to 8.6, TensorRT clamps INT64 constants to 32 bits, with a warning that is easy to miss.

    That is harmless for the bounds of a Slice, which are clamped here so that the warning goes away.
    Anywhere else the model would load and compute something else, so it is refused.
    """
    limit = context.limit("int64-clamp")
    if limit is None or node.op == "Constant":
        return None
    if node.op == "Slice" and node.since < 10:
        bounds = {name: np.clip(node.ints(name), -_BEYOND, INT32_MAX).tolist() for name in ("starts", "ends")}
        if all(bounds[name] == node.ints(name) for name in bounds):
            return None
        return Finding(_HARMLESS, lambda op: op.like(node, **bounds), limit, Severity.WARNING, in_place=True)
    large = [position for position, value in enumerate(node.inputs) if _beyond_int32(value)]
    fills = node.op == "ConstantOfShape" and node.output.dtype == dtypes.INT64
    if fills and not -_BEYOND <= (number := fill_value(node).item()) <= INT32_MAX:
        return _matters(number, limit)
    if not large or (node.op != "Slice" and all(value.is_constant for value in node.outputs) and node.output.count < 2):
        return None
    for position in large:
        if not _only_bounds_slices(node, position):
            return _matters(max(node.inputs[position].array.reshape(-1).tolist(), key=abs), limit)

    def fix(op: Builder) -> Results:
        inputs = list(node.inputs)
        for position in large:
            inputs[position] = op.constant(np.clip(inputs[position].array, -_BEYOND, INT32_MAX))
        return op.with_inputs(node, inputs)

    return Finding(_HARMLESS, fix, limit, Severity.WARNING, in_place=True)


_HARMLESS = "a bound is clamped to 32 bits, which changes nothing"


def _matters(number: int, limit: Limit) -> Finding:
    return Finding(
        f"the INT64 constant {number} would be clamped to 32 bits, so the model loads and computes something else",
        limit=limit,
        advice="keep the computation within 32 bits, or use a release that has INT64",
    )
