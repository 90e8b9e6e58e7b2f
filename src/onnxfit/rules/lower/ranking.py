"""Softmax, TopK, ArgMax and their relatives."""

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.indexing import fixed_cuts_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Refusal, Results, decomposition, rule

_LARGEST_K = 3840


@rule("softmax-axis", "Softmax LogSoftmax Hardmax", rank=-1)
def softmax_axis(node: Node, context: Context) -> Finding | None:
    """Opset 13 changed `axis` from "all axes from here on" to "this axis". A Transpose or Reshape bridges the two."""
    x, axis = node.inputs[0], node.attr("axis")
    if not context.accepts(node) or not context.why_unspellable(node):
        return None

    def fix(op: Builder) -> Results:
        function = getattr(op, node.op)
        if node.since < 13:
            return op.Reshape(function(op.Flatten(x, axis=axis), axis=-1), op.Shape(x))
        return op.move_axis(function(op.move_axis(x, axis, -1), axis=-1), -1, axis)

    return context.obstacle(node, fix, {"softmax-axis": node.since >= 13})


@decomposition("hardmax", "Hardmax")
def hardmax(node: Node, op: Builder) -> Results:
    """Hardmax compares positions with the ArgMax."""
    x, axis = node.inputs[0], node.attr("axis")
    rows, axis = (op.Flatten(x, axis=axis), 1) if node.since < 13 else (x, axis)
    chosen = op.cast(op.Equal(op.ArgMax(rows, axis=axis), op.positions(rows, axis)), x.dtype)
    return chosen if rows is x else op.Reshape(chosen, op.Shape(x))


@rule("arg-last", "ArgMax ArgMin")
def arg_last(node: Node, context: Context) -> Finding | None:
    """`select_last_index` is the first index of the reversed axis, counted back."""
    x, axis = node.inputs[0], node.attr("axis")

    def fix(op: Builder) -> Results:
        (first,) = op.like(node, op.reverse(x, axis), select_last_index=None)
        return op.Sub(op.Sub(op.number(op.length(x, axis), dtypes.INT64), 1), first)

    return context.obstacle(node, fix, {"arg-last": node.attr("select_last_index")})


@rule("top-k-smallest", "TopK")
def top_k_smallest(node: Node, context: Context) -> Finding | None:
    """Up to 8.4, `largest=0` is ignored. The smallest are the largest of the negated data."""
    if node.attr("largest", 1):
        return None

    def fix(op: Builder) -> Results:
        x = node.inputs[0]
        signed = op.cast(x, dtypes.INT64) if x.dtype in dtypes.UNSIGNED else x
        values, indices = op.like(node, op.Neg(signed), largest=None)
        return [op.cast(op.Neg(values), x.dtype), indices]

    return context.obstacle(node, fix, {"top-k-smallest": True})


@rule("top-k-size", "TopK")
def top_k_size(node: Node, context: Context) -> Finding | None:
    """K cannot exceed 3840. A full sort of which only the head is read becomes a TopK of that head."""
    size = node.output.shape and node.output.dims[node.attr("axis")]
    if not isinstance(size, int) or size <= _LARGEST_K:
        return None

    def fix(op: Builder) -> Results:
        axis = node.output.axis(node.attr("axis"))
        readers = [reader for value in node.outputs for reader in value.consumers]
        needed = max(_head_read_by(reader, axis, node) for reader in readers)
        if needed > _LARGEST_K or not node.attr("sorted", 1):
            raise Refusal(f"{needed} of the {size} results are used")
        shorter = dict(zip(node.outputs, op.like(node, K=[max(needed, 1)])))
        for reader in readers:
            op.also_replace(reader.output, op.like(reader, shorter[reader.inputs[0]])[0])
        return [None, None]

    return context.violation(
        {"top-k-size": True}, fix, advice=f"keep at most {_LARGEST_K} candidates in the model's source"
    )


def _head_read_by(reader: Node, axis: int, sort: Node) -> int:
    everything = sort.output.size(axis)
    data: Value = reader.inputs[0]
    if data.producer is not sort or not all(value.tensor for value in reader.inputs[1:] if value):
        return everything
    try:
        if reader.op == "Slice":
            start, end, step = fixed_cuts_of(reader).get(axis, (0, everything, 1))
            return min(end, everything) if min(start, end, step) >= 0 else everything
        if reader.op == "Gather" and data.axis(reader.attr("axis")) == axis and reader.inputs[1].array.min() >= 0:
            return int(np.max(reader.inputs[1].array)) + 1
    except Unknown:
        pass
    return everything


@rule("suppression", "NonMaxSuppression")
def suppression(node: Node, context: Context) -> Finding | None:
    """From 8.0 to 8.4 NonMaxSuppression loads, and pads its output to a fixed length with no count beside it."""
    return context.violation({"suppression": True})
