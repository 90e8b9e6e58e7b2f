"""A PRelu slope of shape (C,) on channels-first data."""

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Severity, Stage, rule


def _has_slope_per_channel(node: Node) -> bool:
    x, slope = node.inputs
    if x.shape is None or not slope.is_static or x.rank < 3 or slope.rank != 1 or slope.dims[0] == 1:
        return False
    if isinstance(x.dims[1], int):
        return x.dims[1] == slope.dims[0]
    return isinstance(x.dims[-1], int) and x.dims[-1] != slope.dims[0]  # Only the channels are left to mean.


def _is_certain(node: Node, context: Context) -> bool:
    """Whether the model runs at no size as it is."""
    x, slope = node.inputs
    possible = context.lengths_that_ran(x.dims[-1])
    never_meets = x.dims[-1] != slope.dims[0] if isinstance(x.dims[-1], int) else possible == range(0)
    return never_meets or node.opset < 7


def _per_channel(op: Builder, node: Node) -> Value:
    x, slope = node.inputs
    return op.PRelu(x, op.reshape(slope, [-1, *[1] * (x.rank - 2)]))


def _describe(node: Node) -> str:
    x, slope = node.inputs
    return f"the slope has shape ({slope.dims[0]},) and the input {list(x.dims)}"


@rule("prelu-slope", "PRelu", stage=Stage.VALIDITY)
def prelu_slope(node: Node, context: Context) -> Finding | None:
    """A slope of shape (C,) lines up with the last axis, not with the channels, so it does not broadcast.

    Caffe and MXNet converters write this. The slope becomes (C, 1, 1), with one 1 for each spatial axis.
    """
    if not _has_slope_per_channel(node) or not _is_certain(node, context):
        return None
    message = f"{_describe(node)}: it meets the last axis instead of the channels"
    return Finding(message, lambda op: _per_channel(op, node), context.limit("prelu-slope"))


@rule("prelu-slope-ambiguous", "PRelu", Effect.GUESS, Stage.VALIDITY)
def prelu_slope_ambiguous(node: Node, context: Context) -> Finding | None:
    """A slope of shape (C,) meets a last axis that is, or can be, C long too. There the model runs and scales columns.

    That is right for channels-last data and wrong for channels-first data, and the file does not say which it is.
    """
    if not _has_slope_per_channel(node) or _is_certain(node, context):
        return None
    return Finding(
        f"{_describe(node)}: it scales the last axis, and was probably meant for the channels",
        lambda op: _per_channel(op, node),
        severity=Severity.WARNING,
        advice="if the data is channels-first, add --apply prelu-slope-ambiguous",
    )
