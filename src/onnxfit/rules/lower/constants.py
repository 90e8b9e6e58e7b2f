"""Inputs that a parser needs as data in the file, and constants that it cannot hold."""

import numpy as np

from onnxfit.graph.dim import INT32_MAX, INT32_MIN
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.model import beyond_32_bits, is_empty_constant
from onnxfit.ops.generate import fill_value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Refusal, Results, decomposition, lowering


def _reads_a_computed_constant(node: Node, context: Context) -> bool:
    return any(value.is_constant and not value.is_literal for value in node.inputs)


@lowering("constant-input", ANY, "weight", Effect.ROUNDING, rank=-7, applies=_reads_a_computed_constant, in_place=True)
def constant_input(node: Node, op: Builder) -> Results:
    """Parsers do not fold: scales, pads, axes or weights behind any other node count as computed at run time.

    They are evaluated and stored, even if that makes the file larger.
    """
    inputs = list(node.inputs)
    for mismatch in op.mismatches:
        inputs[mismatch.position] = op.literal(inputs[mismatch.position])
    return op.with_inputs(node, inputs)


def _is_constant(node: Node, context: Context) -> bool:
    return all(value.is_constant for value in node.outputs)


@decomposition("constant-result", ANY, Effect.ROUNDING, rank=-6, cures="float-shape", applies=_is_constant)
def constant_result(node: Node, op: Builder) -> Results:
    """A node that the target does not accept is evaluated and stored if its result is constant."""
    op.afford(sum(value.count for value in node.outputs))
    return [op.literal(value) for value in node.outputs]


@lowering("int64-range", ANY, "int64-bound int64-clamp", rank=8, in_place=True)
def int64_range(node: Node, op: Builder) -> Results:
    """Up to 8.6, TensorRT clamps INT64 constants to 32 bits, with a warning that is easy to miss.

    That is harmless for the bounds of a Slice, which are clamped here so that the warning goes away.
    Anywhere else the model would load and compute something else, so it is refused.
    """
    inputs, large = list(node.inputs), beyond_32_bits(node)
    if any(mismatch.limit is op.context.limit("int64-clamp") for mismatch in op.mismatches):
        arrays = [inputs[position].array for position in large] or [fill_value(node)]
        raise Refusal(
            f"it needs the number {max((x for array in arrays for x in array.reshape(-1).tolist()), key=abs)}"
        )
    if node.op == "Slice" and node.since < 10:
        bounds = {name: np.clip(node.ints(name), INT32_MIN, INT32_MAX).tolist() for name in ("starts", "ends")}
        return op.like(node, **bounds)
    for position in large:
        inputs[position] = op.constant(np.clip(inputs[position].array, INT32_MIN, INT32_MAX))
    return op.with_inputs(node, inputs)


@lowering("slice-overflow", "Slice", "slice-overflow", in_place=True)
def slice_overflow(node: Node, op: Builder) -> Results:
    """A bound near the least INT64 overflows where a dynamic length is added to it. The least INT32 means the same."""
    if node.since < 10:
        return op.like(node, **{name: np.maximum(node.ints(name), INT32_MIN).tolist() for name in ("starts", "ends")})
    x, starts, ends, *others = node.inputs
    return op.with_inputs(node, [x, *(_at_least_int32_min(op, bound) for bound in (starts, ends)), *others])


def _at_least_int32_min(op: Builder, bound: Value) -> Value:
    return op.constant(np.maximum(bound.array, INT32_MIN)) if bound.is_constant else op.Max(bound, INT32_MIN)


@lowering("empty-shape", "ConstantOfShape Expand Reshape Squeeze Tile", "empty-constant")
def empty_shape(node: Node, op: Builder) -> Results | None:
    """Up to 8.4 an empty constant is misread as a shape. A Reshape to a scalar becomes a Squeeze."""
    x = node.inputs[0]
    if node.op == "ConstantOfShape":
        return op.constant(fill_value(node))
    if not is_empty_constant(node.inputs[1]):
        return None
    if node.op == "Squeeze":
        return op.like(node, axes=None)
    return op.squeeze(x, range(x.rank)) if node.op == "Reshape" else x
