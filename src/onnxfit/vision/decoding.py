"""The steps that heads share in decoding: first in NumPy, then in the graph."""

import math

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.head import Candidates, Layout

_TO_THE_END = 1 << 30


def cell_grid(height: int, width: int) -> Array:
    """Column and row of each cell, row by row."""
    return np.indices((height, width))[::-1].reshape(2, -1).T.astype(np.float32)


def extent(layout: Layout) -> Array:
    """What turns a box in fractions into pixels."""
    return np.array([layout.size.width, layout.size.height] * 2)


def as_matrix(output: Array) -> Array:
    return output.reshape(-1, output.shape[-1])


def corners(centred: Array) -> Array:
    return np.concatenate([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], 1)


def with_best_class(boxes: Array, scores: Array) -> Array:
    return np.column_stack([boxes, scores.max(1), scores.argmax(1)])


def with_classes(layout: Layout, boxes: Array, scores: Array) -> Array:
    if layout.multi_label is None:
        return with_best_class(boxes, scores)
    rows, classes = np.nonzero(~(scores <= layout.multi_label))  # NaN stays, so that it can be reported.
    return np.column_stack([boxes[rows], scores[rows, classes], classes])


def by_objectness(layout: Layout, rows: Array) -> Array:
    """For rows of a centre, a size, an objectness and a score for each class."""
    return with_classes(layout, corners(rows[:, :4]), rows[:, 5:] * rows[:, 4:5])


def emit_matrices(op: Builder, outputs: list[Value]) -> list[Value]:
    """Each as [batch, rows, columns]. One of two axes is that of a single picture."""
    return [op.reshape(op.cast(value, dtypes.FLOAT), _as_matrices(value)) for value in outputs]


def _as_matrices(value: Value) -> list[int]:
    if value.rank == 2 or value.dims[0] == 1:
        return [1, -1, value.size(-1)]
    return [0, math.prod(value.size(axis) for axis in range(1, value.rank - 1)), value.size(-1)]


def emit_columns(op: Builder, matrix: Value, start: int, end: int = _TO_THE_END) -> Value:
    return op.slice(matrix, 2, start, end)


def emit_centre_and_size(op: Builder, matrix: Value) -> tuple[Value, Value]:
    return emit_columns(op, matrix, 0, 2), emit_columns(op, matrix, 2, 4)


def emit_scores_by_objectness(op: Builder, matrix: Value) -> Value:
    return op.Mul(emit_columns(op, matrix, 5), emit_columns(op, matrix, 4, 5))


def emit_corners(op: Builder, centre: Value, size: Value) -> Value:
    half = op.Mul(size, 0.5)
    return op.concat([op.Sub(centre, half), op.Add(centre, half)], 2)


def emit_rows(op: Builder, found: Candidates) -> Value:
    """[batch, N, 6]: corners, score and class."""
    score = op.ReduceMax(found.scores, [2])
    return op.concat([found.boxes, score, op.cast(op.ArgMax(found.scores, axis=2), dtypes.FLOAT)], 2)
