"""Operators that combine or rank the rows of an axis. A slot without a row holds what changes nothing."""

import math
from dataclasses import replace

from onnxfit.graph import dim
from onnxfit.graph.node import Node
from onnxfit.masking.masker import Masker, Size, masks
from onnxfit.masking.masks import Masked, Rows
from onnxfit.masking.operators.elementwise import apart_from
from onnxfit.masking.operators.slices import parameter
from onnxfit.ops.reduction import REDUCTIONS, reduced_axes
from onnxfit.rules.lower.padding import padded_with
from onnxfit.rules.lower.scatters import neutral_element
from onnxfit.rules.lower.top_k import ranking_keys

_AS_A_SCATTER = {"ReduceLogSumExp": "max", "ReduceMax": "max", "ReduceMin": "min", "ReduceProd": "mul"}
_MOST_FREE_K = 1 << 16


def _remaining(node: Node, x: Masked, axes: list[int]) -> dict[int, Rows]:
    dropped = [] if node.attr("keepdims") else axes
    return {k - sum(axis < k for axis in dropped): rows for k, rows in x.axes.items() if k not in axes}


@masks(REDUCTIONS)
def reduction(node: Node, op: Masker) -> Masked:
    x, axes = op.masked(node.inputs[0]), reduced_axes(node)
    value = op.fill(x, neutral_element(op, _AS_A_SCATTER.get(node.op, "add"), x.value), axes)
    if node.op != "ReduceMean" or value is x.value:
        return Masked(op.again(node, value)[0], _remaining(node, x, axes))
    # The standard leaves the mean of nothing open, and ONNX Runtime makes it 0.
    count = op.Max(op.as_value(op.times(*(op.true_length(x, axis) for axis in axes))), 1)
    total = op.ReduceSum(value, axes, keepdims=node.attr("keepdims"))
    return Masked(op.Div(total, op.number(count, value.dtype)), _remaining(node, x, axes))


@masks("CumProd CumSum")
def running_total(node: Node, op: Masker) -> Masked:
    x = op.masked(node.inputs[0])
    value = op.fill(x, int(node.op == "CumProd"), [x.value.axis(node.ints("axis")[0])])
    return Masked(op.again(node, value)[0], x.axes)


@masks("LogSoftmax Softmax")
def softmax(node: Node, op: Masker) -> Masked:
    x = op.masked(node.inputs[0])
    axis = x.value.axis(node.attr("axis"))
    value = op.fill(x, -math.inf, range(axis, x.value.rank) if node.since < 13 else [axis])
    return Masked(op.again(node, value)[0], x.axes)


@masks("ArgMax ArgMin")
def arg_extreme(node: Node, op: Masker) -> Masked:
    x, axes = op.masked(node.inputs[0]), reduced_axes(node)
    if axes[0] not in x.axes:
        return Masked(op.again(node, x.value)[0], _remaining(node, x, axes))
    keys = op.fill(replace(x, value=ranking_keys(op, x.value, node.op == "ArgMax")), -math.inf, axes)
    from_the_end = node.attr("select_last_index") or None
    slots = op.ArgMax(keys, axis=axes[0], keepdims=node.attr("keepdims"), select_last_index=from_the_end)
    return op.indices(slots, x.axes[axes[0]], _remaining(node, x, axes))


@masks("TopK")
def top_k(node: Node, op: Masker) -> list[Masked]:
    x = op.masked(node.inputs[0])
    axis, (k,) = x.value.axis(node.attr("axis")), parameter(node, op, "K") or [Size(node.attr("k"))]
    if axis not in x.axes and not k.is_data:
        return apart_from(node, op, ())
    rows, axes = op.rows_of(x, axis), x.without(axis)
    room = k.length
    if k.is_data:
        most = min(op.most(k), rows.most)
        is_free = most <= _MOST_FREE_K
        room = max(int(most), 1) if is_free else op.grant(node.output, axis, most)
        op.overflows += [] if is_free else [op.Greater(k.length, room)]
        axes[axis] = op.first_rows(op.as_value(k.length), room, [rows])
    keys = op.fill(replace(x, value=ranking_keys(op, x.value, node.attr("largest", 1))), -math.inf, [axis])
    is_short = not (isinstance(room, int) and dim.at_least(keys.dims[axis], room))
    if is_short:
        keys = padded_with(op, keys, axis, 0, room, -math.inf)
    best, slots = op.several("TopK", 2, keys, op.vector([room]), axis=axis)
    if is_short:
        slots = op.Where(op.Greater(best, -math.inf), slots, 0)
    values = op.GatherElements(op.not_empty(x.value, axis), slots, axis=axis)
    return [Masked(values, axes), op.indices(slots, rows, axes)]
