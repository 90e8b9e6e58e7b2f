"""Decoding and suppression as ONNX nodes, from operators that TensorRT 7.1 has and in numbers that half holds."""

from typing import NamedTuple

import numpy as np

from onnxfit.detectors.boxes import anchor_free_grid, cell_grid
from onnxfit.detectors.layout import Layout
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder

_ROUNDS = 6  # Each settles one more link of a chain of overlapping boxes.
_AREA_UNITS = 32  # Along the longer side: small areas stay normal half numbers, and large ones finite.


class Candidates(NamedTuple):
    boxes: Value  # [N, 4]: corners, in the input's pixels
    scores: Value  # [N, classes]


def decode(op: Builder, layout: Layout, outputs: list[Value], classes: int) -> Candidates:
    tables = [op.reshape(op.cast(value, dtypes.FLOAT), [-1, value.size(-1)]) for value in outputs]
    extent = np.array(layout.size[::-1] * 2)

    def columns(table: Value, start: int, end: int = 1 << 30) -> Value:
        return op.slice(table, 1, start, end)

    if layout.family == "end2end":
        is_class = op.Less(op.Abs(op.Sub(columns(tables[0], 5), np.arange(classes)[None])), 0.5)
        return Candidates(columns(tables[0], 0, 4), op.Where(is_class, columns(tables[0], 4, 5), 0))
    if layout.family == "ssd":
        return Candidates(op.Mul(tables[1], extent), columns(tables[0], 1))
    if layout.family == "detr":
        rows, scores = op.Mul(tables[1], extent), columns(op.Softmax(tables[0]), 0, classes)
    elif layout.family == "yolov8":
        rows = op.transpose(tables[0], [1, 0])
        scores = columns(rows, 4)
    else:
        rows = op.concat(tables, 0)
        rows = op.Sigmoid(rows) if layout.family == "yolov5-raw" else rows
        scores = op.Mul(columns(rows, 5), columns(rows, 4, 5))
    centre, size = columns(rows, 0, 2), columns(rows, 2, 4)
    if layout.family == "yolox":
        cells, strides = anchor_free_grid(layout)
        centre, size = op.Mul(op.Add(centre, cells), strides), op.Mul(op.Exp(size), strides)
    if layout.family == "yolov5-raw":
        centre, size = _from_anchors(op, layout, outputs, centre, size)
    half = op.Mul(size, 0.5)
    return Candidates(op.concat([op.Sub(centre, half), op.Add(centre, half)], 1), scores)


def _from_anchors(op: Builder, layout: Layout, heads: list[Value], centre: Value, size: Value) -> tuple[Value, Value]:
    """Level by level, so that the grids and anchors broadcast and take little room in the file."""
    assert layout.anchors is not None
    centres, sizes, start = [], [], 0
    for head, stride, anchors in zip(heads, layout.strides, layout.anchors):
        cells, end = cell_grid(head.size(2), head.size(3)), start + head.count // head.size(-1)
        offset, factor = (op.reshape(op.slice(x, 0, start, end), [len(anchors), len(cells), 2]) for x in (centre, size))
        centres.append(op.reshape(op.Add(op.Mul(offset, 2 * stride), (cells - 0.5) * stride), [-1, 2]))
        sizes.append(op.reshape(op.Mul(op.Mul(factor, factor), 4 * anchors[:, None]), [-1, 2]))
        start = end
    return op.concat(centres, 0), op.concat(sizes, 0)


def strongest(op: Builder, found: Candidates, count: int) -> Candidates:
    """The rows with the best scores, best first."""
    best = op.Reshape(op.ReduceMax(found.scores, [1]), [1, -1])
    _, order = op.several("TopK", 2, best, [min(count, found.scores.size(0))], axis=1)
    return Candidates(*(op.Gather(value, op.Reshape(order, [-1])) for value in found))


def suppressed(op: Builder, found: Candidates, size: tuple[int, int], iou: float, agnostic: bool) -> Candidates:
    """Cluster-NMS on rows that are sorted by score: the scores of the rows that lose become zero."""
    units = op.Clip(op.Mul(found.boxes, _AREA_UNITS / max(size)), -3 * _AREA_UNITS, 4 * _AREA_UNITS)
    left, top, right, bottom = op.several("Split", 4, units, [1] * 4, axis=1)

    def across(column: Value) -> Value:
        return op.Reshape(column, [1, -1])

    def shared(low: Value, high: Value) -> Value:
        return op.Relu(op.Sub(op.Min(high, across(high)), op.Max(low, across(low))))

    # IoU > t is intersection > t / (1 + t) * (area + area), which needs no division.
    allowance = op.Mul(op.Mul(op.Sub(right, left), iou / (1 + iou)), op.Sub(bottom, top))
    beats = op.Greater(op.Mul(shared(left, right), shared(top, bottom)), op.Add(allowance, across(allowance)))
    rank = op.positions(left, 0, dtypes.FLOAT)
    beats = op.And(beats, op.Less(rank, across(rank)))
    if not agnostic:  # Moving each class's boxes apart instead would cost half precision its pixels.
        label = op.ArgMax(found.scores, axis=1)
        beats = op.And(beats, op.Equal(label, across(label)))
    threat, alive = op.Where(beats, 1.0, 0.0), op.constant(np.ones((1, left.size(0)), np.float32))
    for _ in range(_ROUNDS):
        alive = op.Relu(op.Sub(1, op.MatMul(alive, threat)))
    return Candidates(found.boxes, op.Mul(found.scores, op.Reshape(alive, [-1, 1])))


def as_rows(op: Builder, found: Candidates) -> Value:
    """[N, 6]: corners, score and class."""
    return op.concat(
        [found.boxes, op.ReduceMax(found.scores, [1]), op.cast(op.ArgMax(found.scores, axis=1), dtypes.FLOAT)], 1
    )
