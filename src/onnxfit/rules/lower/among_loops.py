"""Nodes that TensorRT-RTX's builder cannot place beside a loop or a branch."""

from collections import Counter
from functools import partial

from onnxfit.analysis.dependence import ancestors, reads_data
from onnxfit.graph import dim, dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import ITERATING
from onnxfit.ops.registry import elements_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Severity, rule
from onnxfit.rules.lower.dynamic_resize import resampled
from onnxfit.rules.lower.function_bodies import expand

_WINDOWS = ("BlackmanWindow", "HammingWindow", "HannWindow")


def _has_a_loop(context: Context) -> bool:
    return any(node.op in ITERATING for node in context.model.graph.walk())


@rule("elu-among-loops", "Elu", Effect.ROUNDING)
def elu_among_loops(node: Node, context: Context) -> Finding | None:
    """TensorRT-RTX fails on an Elu in most networks with loops. It takes a Selu with `gamma=1`, which is the same."""
    if (limit := context.limit("loop-elu")) is None:
        return None
    counts = Counter(other.op for other in context.model.graph.walk())
    loops = sum(counts[op] for op in ITERATING)
    if not loops or loops + counts["Elu"] <= 2:
        return None
    return Finding(limit.summary, lambda op: op.Selu(node.inputs[0], alpha=node.attr("alpha"), gamma=1.0), limit)


def _makes_floats_of_lengths(node: Node, context: Context) -> bool:
    if node.op != "Cast" or node.output.dtype not in dtypes.FLOATS or node.output in context.shape_tensors:
        return False
    (x,) = node.inputs
    return x.dtype in dtypes.INTEGERS and x.is_static and x.rank <= 1 and not x.is_constant and not reads_data([x])


def _may_be_equal(a: Value, b: Value) -> bool:
    """The builder also knows that axes of one name are equal, so only fixed numbers tell two lengths apart."""
    if a.shape != b.shape:
        return False
    pairs = zip(elements_of(a), elements_of(b))
    return not any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs)


@rule("lengths-among-loops", "Cast", rank=1)
def lengths_among_loops(node: Node, context: Context) -> Finding | None:
    """Beside a loop, TensorRT-RTX fails where it merges two Casts of one length, as in two means over a dynamic axis.

    One of them converts a number of its own along with the length, so that the two differ.
    """
    limit = context.limit("loop-length-casts")
    if limit is None or not _makes_floats_of_lengths(node, context) or not _has_a_loop(context):
        return None
    nodes = list(context.model.graph.walk())
    (x,), dtype = node.inputs, node.output.dtype
    others = (one for one in nodes if one is not node and _makes_floats_of_lengths(one, context))
    if not any(one.output.dtype == dtype and _may_be_equal(one.inputs[0], x) for one in others):
        return None

    def fix(op: Builder) -> Value:
        mark = op.constant([nodes.index(node) if node in nodes else len(nodes)], x.dtype)
        marked = op.cast(op.concat([op.reshape(x, [x.count]), mark], 0), dtype)
        return op.Gather(marked, list(range(x.count)) if x.rank else 0)

    return Finding(limit.summary, fix, limit, Severity.WARNING)


@rule("window-among-loops", _WINDOWS, Effect.ROUNDING)
def window_among_loops(node: Node, context: Context) -> Finding | None:
    """The parser casts the size of a window too, and a Blackman window's twice. Beside a loop it is spelled out."""
    limit = context.limit("loop-length-casts")
    if limit is None or node.inputs[0].is_constant or not _has_a_loop(context):
        return None
    others = (one for one in context.model.graph.walk() if one is not node)
    is_alone = not any(one.op in _WINDOWS or _makes_floats_of_lengths(one, context) for one in others)
    if is_alone and node.op != "BlackmanWindow":
        return None
    return Finding(limit.summary, partial(expand, node=node), limit, Severity.WARNING)


def _is_an_image_resize(node: Node) -> bool:
    """The builder has a kernel for these, and takes the others apart. It may take an unknown side to be negative."""
    x = node.inputs[0]
    has_known_sides = x.rank == 4 and not any(map(dim.has_unnamed, x.dims[2:]))
    return has_known_sides and node.attr("mode") != "cubic" and x.dims[:2] == node.output.dims[:2]


def _follows_control_flow(x: Value, context: Context) -> bool:
    inputs = set(context.model.graph.inputs)
    for value in ancestors(x):
        is_carried = value.producer is None and value not in inputs
        if is_carried or value.made_by("If", *ITERATING):
            return True
    return False


@rule("resize-after-control-flow", "Resize Upsample", Effect.ROUNDING, rank=2)
def resize_after_control_flow(node: Node, context: Context) -> Finding | None:
    """After a loop or a branch, TensorRT-RTX resizes at or before a dynamic axis only in images. Gathers do it."""
    limit, x = context.limit("loop-resize"), node.inputs[0]
    if limit is None or x.is_static or not _follows_control_flow(x, context) or _is_an_image_resize(node):
        return None
    first = next((axis for axis, (old, new) in enumerate(zip(x.dims, node.output.dims)) if old != new), x.rank)
    if all(isinstance(size, int) for size in x.dims[first:]):
        return None
    return Finding(limit.summary, partial(resampled, node=node), limit)
