"""Scatters with a reduction or with run-time indices."""

import math
from functools import reduce

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import UnknownShape, Value
from onnxfit.ops.windows import Window
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Refusal, Results, decomposition, lowering
from onnxfit.rules.carriers import assume_32_bits
from onnxfit.rules.lower.gathers import flat_index, index_columns
from onnxfit.rules.lower.padding import padded_with
from onnxfit.rules.lower.slice_assignment import Run, Selection, assigned

_MOST_IDLE_ENTRIES = 16  # In a table of contributors, for each update.
_REDUCERS = {
    "add": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


def neutral_element(op: Builder, reduction: str, x: Value) -> float:
    """The number that leaves each element of `x` as it is."""
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    dtype = x.dtype
    if dtype == dtypes.INT64 and op.context.limit("int64-clamp"):
        assume_32_bits(op, x)
        dtype = dtypes.INT32
    low, high = (-np.inf, np.inf) if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)
    return low if reduction == "max" else high


@lowering("many-indices", "ScatterElements Scatter", "scatter-many-indices")
def many_indices(node: Node, op: Builder) -> Results:
    """A parser refuses more indices than the data is long. The data is padded, scattered into, and cut back."""
    (data, indices, _), axis = node.inputs, node.inputs[0].axis(node.attr("axis"))
    length = data.size(axis)
    padded = padded_with(op, data, axis, 0, indices.size(axis) - length, 0)
    return op.slice(op.like(node, padded, op.from_the_front(indices, length))[0], axis, 0, length)


@decomposition("scatter", "ScatterND ScatterElements Scatter", Effect.ROUNDING, rank=2)
def scatter(node: Node, op: Builder) -> Results:
    """Constant indices become a Gather through a table. Run-time ones are compared with every position.

    The second form needs memory for positions times updates. A warning gives the size, and too much is refused.
    """
    reduction = node.attr("reduction", "none")
    if reduction == "mean" and node.output.dtype in dtypes.FLOATS:
        return _mean(op, node)
    if reduction not in ("none", *_REDUCERS):
        raise Refusal(f"the reduction '{reduction}' of {dtypes.name_of(node.output.dtype)} has no rewrite")
    return (_scatter_nd if node.op == "ScatterND" else _scatter_elements)(op, node, reduction)


def _mean(op: Builder, node: Node) -> Value:
    """The data counts as one of the terms."""
    data, indices, updates = node.inputs
    ones = [op.filled(op.lengths(x), 1, x.dtype) for x in (data, updates)]
    (total,), (count,) = (op.like(node, x, indices, u, reduction="add") for x, u in ((data, updates), ones))
    return op.Div(total, count)


def _scatter_nd(op: Builder, node: Node, reduction: str) -> Value:
    data, indices, updates = node.inputs
    depth, lengths = indices.size(-1), op.lengths(data)
    targets = op.Reshape(flat_index(op, index_columns(op, indices, lengths[:depth]), lengths[:depth]), [-1])
    width = op.times(*lengths[depth:])
    rows = op.reshape(data, [op.times(*lengths[:depth]), width])
    new_rows = op.reshape(updates, [op.times(*op.lengths(updates)[: indices.rank - 1]), width])
    if targets.is_constant and isinstance(rows.dims[0], int):
        return op.reshape(_through_table(op, rows, targets.array, new_rows, reduction), lengths)
    if sum(not isinstance(size, int) for size in data.dims[:depth]) > 1 and not isinstance(new_rows.dims[0], int):
        raise UnknownShape("the rewrite's memory would grow with the square of a dynamic input")
    return op.reshape(_by_comparison(op, rows, op.Unsqueeze(targets, [1]), new_rows, 0, reduction), lengths)


def _scatter_elements(op: Builder, node: Node, reduction: str) -> Value:
    data, indices, updates = node.inputs
    axis, lengths = data.axis(node.attr("axis")), op.lengths(data)
    targets = op.from_the_front(op.cast(indices, dtypes.INT64), lengths[axis])
    if targets.is_constant and data.is_static:
        coordinates = [targets if k == axis else op.positions(indices, k) for k in range(data.rank)]
        flat = flat_index(op, coordinates, lengths).array.reshape(-1)
        return op.reshape(
            _through_table(op, op.Reshape(data, [-1]), flat, op.Reshape(updates, [-1]), reduction), lengths
        )
    # The indices may cover only a corner of the other axes.
    corner = data
    selections: list[Selection] = []
    for k, (size, covered) in enumerate(zip(data.dims, indices.dims)):
        partly = k != axis and covered != size
        corner = op.slice(corner, k, 0, op.length(indices, k)) if partly else corner
        selections.append(Run(0, covered if partly else size))
    return assigned(op, data, _by_comparison(op, corner, targets, updates, axis, reduction), selections)


def contributors(targets: Array, positions: int) -> Array:
    """For each position, the updates that go to it, in order. The rest of its column is `len(targets)`."""
    valid = np.flatnonzero(targets >= 0)
    order = valid[np.argsort(targets[valid], kind="stable")]
    sorted_targets = targets[order]
    turn = np.arange(len(order)) - np.searchsorted(sorted_targets, sorted_targets)
    table = np.full((int(turn.max(initial=0)) + 1, positions), len(targets), np.int32)
    table[turn, sorted_targets] = order
    return table


def _through_table(op: Builder, rows: Value, targets: Array, updates: Value, reduction: str) -> Value:
    count = rows.size(0)
    if reduction == "none":
        op.afford(count)
        last = np.full(count, -1)
        np.maximum.at(last, targets, np.arange(len(targets)))
        source = np.where(last < 0, np.arange(count), count + last).astype(np.int32)
        return op.Gather(op.concat([rows, updates], 0), op.constant(source))
    deepest = int(np.bincount(targets).max(initial=1))
    op.afford(count * deepest)
    if count * deepest > _MOST_IDLE_ENTRIES * len(targets):  # A few positions get most of the updates.
        op.pair_up(count, deepest, rows.dims[1:])
    table = contributors(targets, count)
    over, combine = (getattr(op, name) for name in _REDUCERS[reduction])
    padded = padded_with(op, updates, 0, 0, 1, neutral_element(op, reduction, rows))
    return combine(rows, over(op.Gather(padded, op.constant(table)), [0], keepdims=0))


def _by_comparison(op: Builder, data: Value, targets: Value, updates: Value, axis: int, reduction: str) -> Value:
    """Every position of `axis` meets every update, on a new axis after it."""
    whole_rows = reduction == "none" and targets.rank == 2 and axis == 0 and targets.dims[1] == 1
    op.pair_up(data.dims[axis], updates.dims[axis], () if whole_rows else data.dims[:axis] + data.dims[axis + 1 :])
    hits = op.Equal(op.positions(data, axis, rank=data.rank + 1), op.Unsqueeze(targets, [axis]))
    offered = op.Unsqueeze(updates, [axis])
    if reduction != "none":
        over, combine = (getattr(op, name) for name in _REDUCERS[reduction])
        return combine(
            data, over(op.Where(hits, offered, neutral_element(op, reduction, data)), [axis + 1], keepdims=0)
        )
    turns = op.Add(op.positions(updates, axis, dtypes.FLOAT), 1)
    last = op.ReduceMax(op.Where(hits, turns, 0), [axis + 1], keepdims=0)
    if dim.at_least(updates.dims[axis], 1):
        winner = op.cast(op.Relu(op.Sub(last, 1)), dtypes.INT64)
    else:  # There has to be something to gather, even if it is not used.
        winner, updates = op.cast(op.Relu(last), dtypes.INT64), padded_with(op, updates, axis, 1, 0, 0)
    winner.span = 0, INT32_MAX
    written = (
        op.Gather(updates, op.Squeeze(winner, [1])) if whole_rows else op.GatherElements(updates, winner, axis=axis)
    )
    return op.Where(op.Greater(last, 0), written, data)


@decomposition("tensor-scatter", "TensorScatter")
def tensor_scatter(node: Node, op: Builder) -> Results:
    """TensorScatter becomes a Where between the cache and the update, gathered to the cache's length."""
    cache, update, starts = node.inputs[0], node.inputs[1], node.input(2)
    axis = cache.axis(node.attr("axis"))
    room, count = (op.number(op.length(x, axis), dtypes.INT64) for x in (cache, update))
    step = op.positions(cache, axis)
    step = op.Sub(step, op.unsqueeze(starts, range(1, cache.rank))) if starts else step
    step = op.Mod(step, room) if node.attr("mode") == "circular" else step
    written = op.And(op.Greater(step, -1), op.Less(step, count))
    source = op.Expand(op.Where(written, step, 0), op.Shape(cache))
    return op.Where(written, op.GatherElements(update, source, axis=axis), cache)


@decomposition("col2im", "Col2Im", Effect.ROUNDING)
def col2im(node: Node, op: Builder) -> Results:
    """Col2Im gathers, for each pixel, the columns that overlap it, and adds them."""
    columns, image, block = node.inputs[0], node.inputs[1].array.tolist(), node.inputs[2].array.tolist()
    rank = len(image)
    pads = node.ints("pads") or [0] * 2 * rank
    geometry = zip(block, node.ints("strides") or [1] * rank, node.ints("dilations") or [1] * rank, pads, pads[rank:])
    windows = [Window(*row) for row in geometry]
    counts = [(size + w.before + w.after - w.extent) // w.stride + 1 for size, w in zip(image, windows)]
    op.afford(math.prod(block) * math.prod(counts))
    grid = np.indices([*block, *counts], sparse=True)
    pixels = [grid[k] * w.dilation + grid[rank + k] * w.stride - w.before for k, w in enumerate(windows)]
    inside = reduce(np.logical_and, [(pixel >= 0) & (pixel < size) for pixel, size in zip(pixels, image)])
    flat = sum(pixel * math.prod(image[k + 1 :]) for k, pixel in enumerate(pixels))
    targets = np.where(inside, flat, -1).reshape(-1)
    planes = padded_with(op, op.Reshape(columns, [0, columns.size(1) // math.prod(block), len(targets)]), 2, 0, 1, 0)
    gathered = op.Gather(planes, op.constant(contributors(targets, math.prod(image))), axis=2)
    return op.Reshape(op.ReduceSum(gathered, [2], keepdims=0), [0, 0, *image])
