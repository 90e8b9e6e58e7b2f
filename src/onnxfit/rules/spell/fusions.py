"""Nodes that TensorRT-RTX's builder fails to fuse or fold, in forms that it leaves alone."""

from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, spelling
from onnxfit.rules.spell.copies import stored, unfused


@spelling("sampled-copy", "GridSample", "grid-sample-fusion grid-sample-readers")
def sampled_copy(node: Node, op: Builder) -> Results | None:
    """Nodes read the samples through a Tile of one, so that the builder cannot fuse them in.

    It drops such a Tile of a static shape. There it is `y - 0`, with one more axis.
    """
    if not op.mismatches:
        return None
    (y,) = op.with_inputs(node, node.inputs)
    return unfused(op, y) if y.is_static else op.Tile(y, [1] * y.rank)


@spelling("sampled-input", "GridSample", "grid-sample-shared")
def sampled_input(node: Node, op: Builder) -> Results | None:
    """A GridSample reads shared data through `x - 0` with one more axis, so that its maker is not fused in."""
    return op.like(node, unfused(op, node.inputs[0])) if op.mismatches else None


@spelling("unfused-offset", "Conv", "conv-one-offset")
def unfused_offset(node: Node, op: Builder) -> Results | None:
    """A number that could not go into a 1-D Conv's bias is added after `y - 0` with one more axis."""
    return unfused(op, op.with_inputs(node, node.inputs)[0]) if op.mismatches else None


@spelling("shared-copy", "ConstantOfShape Expand Gather", "gather-fusion filled-output")
def shared_copy(node: Node, op: Builder) -> Results | None:
    """A result that is both transposed and read as it is goes through `Max(y, y)` and a Tile of one, as a copy."""
    if not op.mismatches:
        return None
    (y,) = op.with_inputs(node, node.inputs)
    return stored(op, y)


@spelling("negated-operand", "Div Sub", "same-operands")
def negated_operand(node: Node, op: Builder) -> Results | None:
    """`x - x` becomes `x + -x`, and `x / x` becomes `-(-x / x)`, which the builder does not take for constants."""
    if not op.mismatches:
        return None
    x = node.inputs[0]
    return op.Add(x, op.Neg(x)) if node.op == "Sub" else op.Neg(op.Div(op.Neg(x), x))


@spelling("equal-truths", "Equal", "equal-truths")
def equal_truths(node: Node, op: Builder) -> Results | None:
    """Two BOOL tensors are equal where their Xor is false."""
    return op.Not(op.Xor(*node.inputs)) if op.mismatches else None
