"""ScatterND that came from `x[..., a:b] = y`, back to Slice and Concat."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim, Shape
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.indexing import cuts_of, resolve_cut
from onnxfit.ops.layout import RESHAPING
from onnxfit.ops.registry import elements_of
from onnxfit.rewrite.builder import Builder, Length
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Results, decomposition

_MOST_RUNS = 8


class Run(NamedTuple):
    """Consecutive positions on a dynamic axis."""

    start: Dim
    length: Dim
    bounds: tuple[int, int] | None = None  # As the Slice was written, if it cut the whole axis.


Selection = list[int] | Run | Value  # A Value lists evenly spaced positions at run time.


def _overwrites(node: Node, context: Context) -> bool:
    return node.attr("reduction", "none") == "none"


@decomposition("slice-assignment", "ScatterND", applies=_overwrites)
def slice_assignment(node: Node, op: Builder) -> Results:
    """PyTorch exports an in-place slice assignment as ScatterND with a full grid of indices.

    TensorRT 7 has no ScatterND. The grid is recognised, on dynamic axes too, and the node becomes Slice and Concat,
    so no table of indices ends up in the file.
    """
    data, indices, updates = node.inputs
    selections, grid_axes = (
        _constant_grid(indices.array, data.dims) if indices.is_constant else _traced_grid(indices, data)
    )
    varying = [axis for axis in grid_axes if axis is not None]
    if sorted(varying) != [axis for axis, size in enumerate(indices.dims[:-1]) if size != 1]:
        raise Unknown("its indices are not a grid")
    still = [axis for axis in range(indices.rank - 1) if axis not in varying]
    ordered = op.transpose(updates, [*still, *varying, *range(indices.rank - 1, updates.rank)])
    single = [axis for axis, source in enumerate(grid_axes) if source is None]
    return assigned(op, data, op.unsqueeze(op.squeeze(ordered, range(len(still))), single), selections)


def _constant_grid(indices: Array, dims: Shape) -> tuple[list[Selection], list[int | None]]:
    """For each indexed axis, the positions that are written and the axis of the indices that they vary along."""
    selections: list[Selection] = []
    grid_axes: list[int | None] = []
    for axis, column in enumerate(np.moveaxis(indices, -1, 0)):
        varies = [k for k in range(column.ndim) if (column != column.take([0], k)).any()]
        line = (
            np.moveaxis(column, varies[0], 0).reshape(column.shape[varies[0]], -1)[:, 0] if varies else column.flat[:1]
        )
        if len(varies) > 1:
            raise Unknown("its indices are not a grid")
        selections.append(_listed(line.tolist(), dims[axis]))
        grid_axes.append(varies[0] if varies else None)
    return selections, grid_axes


def _listed(positions: list[int], size: Dim) -> Selection:
    if isinstance(size, int):
        positions = [position % size for position in positions]
        if len(set(positions)) == len(positions):
            return positions
    elif positions == list(range(positions[0], positions[-1] + 1)) and (positions[0] >= 0 or positions[-1] < 0):
        return Run(positions[0] if positions[0] >= 0 else size + positions[0], len(positions))
    raise Unknown("its indices repeat, or are scattered over a dynamic axis")


def _traced_grid(indices: Value, data: Value) -> tuple[list[Selection], list[int | None]]:
    stack = indices.made_by("Concat")
    columns = stack.inputs if stack and indices.axis(stack.attr("axis")) == indices.rank - 1 else [indices]
    if any(column.dims[-1] != 1 for column in columns):
        raise Unknown("its indices are computed at run time")
    traced = [_trace(column, data.dims[axis]) for axis, column in enumerate(columns)]
    return [selection for selection, _ in traced], [axis for _, axis in traced]


def _trace(value: Value, size: Dim) -> tuple[Selection, int | None]:
    """Follow a column of indices back through reshapes and broadcasts to the line that it was made from."""
    long_axes = [axis for axis, length in enumerate(value.dims) if length != 1]
    node = value.producer
    if value.is_constant:
        (selection,), (axis,) = _constant_grid(value.array[..., None], (size,))
        return selection, axis
    if node and node.op in ("Expand", "Cast", *RESHAPING):
        source = node.inputs[0]
        if source.dtype not in dtypes.INTEGERS:
            raise Unknown("its indices are computed at run time")
        selection, axis = _trace(source, size)
        if axis is None or node.op in ("Expand", "Cast"):
            stretched = (
                axis is not None
                and value.dims[axis - source.rank] != source.dims[axis]
                and isinstance(source.dims[axis], int)
            )
            if stretched:
                raise Unknown("its indices are not a grid")
            return selection, None if axis is None else axis + value.rank - source.rank
        source_axes = [k for k, length in enumerate(source.dims) if length != 1]
        if [source.dims[k] for k in source_axes] == [value.dims[k] for k in long_axes]:
            return selection, long_axes[source_axes.index(axis)]
    elif value.rank == 1 and (run := _run_of(value, size)):
        if isinstance(size, int) and isinstance(run.start, int) and isinstance(run.length, int):
            return list(range(run.start, run.start + run.length)), 0 if long_axes else None
        return run, 0 if long_axes else None
    elif value.rank == 1 and long_axes and _is_cut_of_run(value, size):
        return value, 0
    raise Unknown("its indices are computed at run time")


def _run_of(value: Value, size: Dim) -> Run | None:
    if node := value.made_by("Range"):
        (start,) = elements_of(node.inputs[0])
        is_run = start is not None and dim.at_least(start, 0) and node.inputs[2].scalar == 1
        return Run(start, value.dims[0]) if is_run and start is not None else None
    node = value.made_by("Slice")
    whole = _run_of(node.inputs[0], size) if node else None
    if node is None or whole is None or (cut := cuts_of(node)[0]).step != 1:
        return None
    resolved = resolve_cut(cut, whole.length)
    bounds = None
    if whole[:2] == (0, size) and isinstance(cut.start, int) and isinstance(cut.end, int):
        is_ordered = 0 <= cut.start <= cut.end or cut.start <= cut.end < 0 or cut.end >= dim.INT32_MAX
        bounds = (cut.start, min(cut.end, dim.INT32_MAX)) if is_ordered else None
    if resolved is None:
        return None
    # A start beyond the axis leaves nothing to write, and a Slice clamps it again.
    start = cut.start or 0
    is_plain = whole[:2] == (0, size) and isinstance(start, int) and start >= 0 and not isinstance(size, int)
    return Run(start if is_plain else whole.start + resolved[0], resolved[1], bounds)


def _is_cut_of_run(value: Value, size: Dim) -> bool:
    node = value.made_by("Slice")
    return bool(node and (_run_of(node.inputs[0], size) or _is_cut_of_run(node.inputs[0], size)))


def assigned(op: Builder, data: Value, block: Value, selections: list[Selection], axis: int = 0) -> Value:
    """`data` with `block` written at the selected positions of each leading axis."""
    if axis == len(selections):
        return block
    selection, size = selections[axis], data.dims[axis]
    if isinstance(selection, Value):
        middle = assigned(op, op.Gather(data, selection, axis=axis), block, selections, axis + 1)
        return op.Gather(op.concat([data, middle], axis), _order_at_run_time(op, data, selection, axis), axis=axis)
    if selection[:2] == (0, size) or (isinstance(size, int) and selection == list(range(size))):
        return assigned(op, data, block, selections, axis + 1)
    if isinstance(selection, Run):
        start, stop = selection.bounds or _bounds(op, selection, data, block, axis)
        middle = assigned(op, op.slice(data, axis, start, stop), block, selections, axis + 1)
        before = [op.slice(data, axis, 0, start)] if selection.start != 0 else []
        after = [op.slice(data, axis, stop)] if selection.start + selection.length != size else []
        return op.concat([*before, middle, *after], axis)
    assert isinstance(size, int)
    middle = assigned(op, op.take(data, axis, selection), block, selections, axis + 1)
    order = np.arange(size)
    order[selection] = size + np.arange(len(selection))
    runs = [
        [int(i) for _, i in run]
        for _, run in groupby(enumerate(order), lambda pair: (pair[1] - pair[0], pair[1] >= size))
    ]
    if len(runs) > _MOST_RUNS:
        return op.Gather(op.concat([data, middle], axis), order, axis=axis)
    parts = [
        op.take(middle, axis, [i - size for i in run]) if run[0] >= size else op.take(data, axis, run) for run in runs
    ]
    return op.concat(parts, axis)


def _order_at_run_time(op: Builder, data: Value, written: Value, axis: int) -> Value:
    """Where each position of `axis` lies in `data` followed by the written block, whose positions are evenly spaced."""
    size, count = (op.number(op.length(x, k), dtypes.INT64) for x, k in ((data, axis), (written, 0)))
    first = op.Gather(op.concat([op.cast(written, dtypes.INT64), op.constant([0])], 0), 0)  # There may be none.
    positions, step = op.Reshape(op.positions(data, axis), [-1]), _step_of(written)
    distance = op.Sub(positions, first)
    turn = op.Div(distance, step)
    is_written = op.And(op.Equal(op.Mul(turn, step), distance), op.And(op.Greater(turn, -1), op.Less(turn, count)))
    order = op.Where(is_written, op.Add(turn, size), positions)
    order.span = 0, dim.INT32_MAX
    return order


def _step_of(positions: Value) -> int:
    node = positions.made_by("Slice")
    return (node.ints("steps") or [1])[0] * _step_of(node.inputs[0]) if node else 1


def _bounds(op: Builder, run: Run, data: Value, block: Value, axis: int) -> tuple[Length, Length]:
    """The ends of a run as a Slice takes them. The block's own length gives the one that is not fixed."""
    size = data.dims[axis]

    def fixed(position: Dim) -> int | None:
        candidates = (dim.INT32_MAX,) if position == size else (position, position - size)
        return next((candidate for candidate in candidates if isinstance(candidate, int)), None)

    start, stop = fixed(run.start), fixed(run.start + run.length)
    if start is not None and stop is not None:
        return start, stop
    count = op.length(block, axis)
    if start is not None and start >= 0:
        return start, start + count if isinstance(count, int) else op.Add(count, start)
    if stop == dim.INT32_MAX:
        return op.Sub(op.length(data, axis), count), stop
    raise Unknown("the assigned range is computed at run time")
