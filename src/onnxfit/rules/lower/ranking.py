"""Softmax, TopK, ArgMax and their relatives."""

import math
from functools import partial

import numpy as np

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dim, dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.legality.predicates.indexing import LARGEST_K
from onnxfit.legality.predicates.layout import names_its_axes
from onnxfit.ops.indexing import fixed_cuts_of
from onnxfit.ops.reduction import reduced_axes
from onnxfit.ops.registry import elements_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Refusal, Results, decomposition, lowering
from onnxfit.rules.lower.padding import padded_with


def _changes_meaning(node: Node, context: Context) -> bool:
    return context.has_op(node.op) and context.why_unspellable(node) is not None


@lowering("softmax-axis", "Softmax LogSoftmax Hardmax", "unspellable softmax-axis", rank=-1, applies=_changes_meaning)
def softmax_axis(node: Node, op: Builder) -> Results:
    """Opset 13 changed `axis` from "all axes from here on" to "this axis". A Transpose or Reshape bridges the two."""
    x, axis = node.inputs[0], node.attr("axis")
    function = getattr(op, node.op)
    if node.since < 13:
        return op.shaped_like(function(op.Flatten(x, axis=axis), axis=-1), x)
    return op.move_axis(function(op.move_axis(x, axis, -1), axis=-1), -1, axis)


@decomposition("hardmax", "Hardmax")
def hardmax(node: Node, op: Builder) -> Results:
    """Hardmax compares positions with the ArgMax."""
    x, axis = node.inputs[0], node.attr("axis")
    rows, axis = (op.Flatten(x, axis=axis), 1) if node.since < 13 else (x, axis)
    chosen = op.cast(op.Equal(op.ArgMax(rows, axis=axis), op.positions(rows, axis)), x.dtype)
    return chosen if rows is x else op.shaped_like(chosen, x)


@lowering("ranking-axis", "ArgMax ArgMin TopK", "ranking-axis")
def ranking_axis(node: Node, op: Builder) -> Results:
    """TopK, ArgMax and ArgMin work only on the last four axes, so an earlier one is moved to the end and back."""
    x, axis = node.inputs[0], node.attr("axis")
    results = op.like(node, op.move_axis(x, axis, -1), axis=-1)
    return [op.move_axis(result, -1, axis) if result.rank == x.rank else result for result in results]


@lowering("ranking-vector", "ArgMax ArgMin Hardmax LogSoftmax Softmax", "arg-vector ranking-vector")
def ranking_vector(node: Node, op: Builder) -> Results:
    """TensorRT 8.4 and RTX do not build these for a vector, so it becomes a row."""
    return op.Squeeze(op.like(node, op.Unsqueeze(node.inputs[0], [0]), axis=1)[0], [0])


@lowering("arg-last", "ArgMax ArgMin", "arg-last arg-last-dynamic unspellable")
def arg_last(node: Node, op: Builder) -> Results:
    """`select_last_index` is the first index of the reversed axis, counted back."""
    x, axis = node.inputs[0], node.attr("axis")
    (first,) = op.like(node, op.reverse(x, axis), select_last_index=None)
    return op.Sub(op.Sub(op.number(op.length(x, axis), dtypes.INT64), 1), first)


def _keeps_the_smallest(node: Node, context: Context) -> bool:
    return not node.attr("largest", 1)


@lowering("top-k-smallest", "TopK", "top-k-smallest unspellable", applies=_keeps_the_smallest)
def top_k_smallest(node: Node, op: Builder) -> Results:
    """Up to 8.4, `largest=0` is ignored. The smallest are the largest of the negated data."""
    x = node.inputs[0]
    signed = op.cast(x, dtypes.INT64) if x.dtype in dtypes.UNSIGNED else x
    mirrored = op.Neg if x.dtype in dtypes.FLOATS else partial(op.Sub, -1)  # The least integer has no negation.
    values, indices = op.like(node, mirrored(signed), largest=None)
    return [op.cast(mirrored(values), x.dtype), indices]


@lowering("top-k-computed", "TopK", "constant-k")
def top_k_computed(node: Node, op: Builder) -> Results:
    """Up to 8.5, K has to be a constant. The most that it can be are ranked, and a Slice keeps the first K.

    A dynamic axis is padded with infinity, so that it is never too short, as in `topk(min(100, len(x)))`.
    """
    x, k = node.inputs
    axis, (count,) = x.axis(node.attr("axis")), elements_of(k)
    bound = min(bounds_of(k)[1], math.inf if count is None else -dim.lower_bound(-count))
    is_padded = not isinstance(x.dims[axis], int) and bound <= LARGEST_K and x.dtype in dtypes.FLOATS
    most = int(bound if is_padded else min(bound, x.size(axis)))
    if not 0 < most <= LARGEST_K:
        raise Refusal(f"K may be as large as {most}")
    if is_padded:
        op.assume(Need.FINITE, x)  # An infinity ties with the padding, and TensorRT does not say which it takes.
        x = padded_with(op, x, axis, 0, most, -np.inf if node.attr("largest", 1) else np.inf)
    return [op.slice(ranked, axis, 0, k) for ranked in op.like(node, x, K=[most], sorted=None)]


@lowering("top-k-size", "TopK", "top-k-size")
def top_k_size(node: Node, op: Builder) -> Results:
    """K cannot exceed 3840. A full sort of which only the head is read becomes a TopK of that head."""
    axis = node.output.axis(node.attr("axis"))
    readers = [reader for value in node.outputs for reader in value.consumers]
    needed = max(_head_read_by(reader, axis, node) for reader in readers)
    if needed > LARGEST_K or not node.attr("sorted", 1):
        raise Refusal(f"{needed} of the {node.output.size(axis)} results are used")
    shorter = dict(zip(node.outputs, op.like(node, K=[max(needed, 1)])))
    for reader in readers:
        op.also_replace(reader.output, op.like(reader, shorter[reader.inputs[0]])[0])
    return [None, None]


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


@lowering("suppression-order", "NonMaxSuppression", "suppression-order")
def nms_order(node: Node, op: Builder) -> Results:
    """TensorRT orders an image's boxes by score, and ONNX Runtime by class. Each class becomes an image of its own."""
    boxes, scores = node.inputs[:2]
    batch, classes, count = op.lengths(scores)
    images = op.times(batch, classes)
    copies = op.reshape(op.Expand(op.Unsqueeze(boxes, [1]), op.vector([1, classes, 1, 1])), [images, count, 4])
    (rows,) = op.like(node, copies, op.reshape(scores, [images, 1, count]))
    merged, divisor = op.slice(rows, 1, 0, 1), op.number(classes, dtypes.INT64)
    image = op.Div(merged, divisor)
    return op.concat([image, op.Sub(merged, op.Mul(image, divisor)), op.slice(rows, 1, 2, 3)], 1)


def _names_axes(node: Node, context: Context) -> bool:
    return names_its_axes(node) and node.inputs[0].dtype in dtypes.FLOATS


@decomposition("log-sum-exp", "ReduceLogSumExp", Effect.ROUNDING, applies=_names_axes)
def log_sum_exp(node: Node, op: Builder) -> Results:
    """ReduceLogSumExp from ReduceMax, Exp, ReduceSum and Log. Taking off the maximum keeps Exp from overflowing."""
    x, axes = node.inputs[0], reduced_axes(node)
    top = op.ReduceMax(x, axes)
    shift = op.Where(op.Less(op.Abs(top), np.inf), top, 0)
    total = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, shift)), axes)), shift)
    return total if node.attr("keepdims") else op.squeeze(total, axes)
