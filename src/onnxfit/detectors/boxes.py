"""Detections in NumPy: decoding, ordinary suppression and matching. It is what the in-graph forms are judged by.

A set of detections is an array of rows: left, top, right, bottom, score, class.
"""

from dataclasses import dataclass

import numpy as np

from onnxfit.detectors.layout import Layout
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Outputs

_MOST_CANDIDATES = 30000


def cell_grid(height: int, width: int) -> Array:
    """Column and row of each cell, row by row."""
    return np.indices((height, width))[::-1].reshape(2, -1).T.astype(np.float32)


def anchor_free_grid(layout: Layout) -> tuple[Array, Array]:
    grids = [cell_grid(-(-layout.size[0] // stride), -(-layout.size[1] // stride)) for stride in layout.strides]
    return np.concatenate(grids), np.repeat(layout.strides, [len(grid) for grid in grids])[:, None].astype(np.float32)


def decode(layout: Layout, outputs: Outputs) -> Array:
    """Every row with its best class, in the input's pixels."""
    arrays = [np.asarray(outputs[name], np.float32) for name in layout.outputs]
    tables = [array.reshape(-1, array.shape[-1]) for array in arrays]
    extent = np.array(layout.size[::-1] * 2)
    if layout.family == "end2end":
        return tables[0]
    if layout.family == "ssd":
        return _best(tables[1] * extent, tables[0][:, 1:])
    if layout.family == "detr":
        powers = np.exp(tables[0] - tables[0].max(1, keepdims=True))
        return _best(_corners(tables[1] * extent), (powers / powers.sum(1, keepdims=True))[:, :-1])
    if layout.family == "yolov8":
        return _best(_corners(tables[0].T[:, :4]), tables[0].T[:, 4:])
    rows = _decode_heads(layout, arrays) if layout.family == "yolov5-raw" else tables[0].copy()
    if layout.family == "yolox":
        cells, strides = anchor_free_grid(layout)
        rows[:, :2], rows[:, 2:4] = (rows[:, :2] + cells) * strides, np.exp(rows[:, 2:4]) * strides
    return _best(_corners(rows[:, :4]), rows[:, 5:] * rows[:, 4:5])


def _decode_heads(layout: Layout, heads: list[Array]) -> Array:
    assert layout.anchors is not None
    levels = []
    for head, stride, anchors in zip(heads, layout.strides, layout.anchors):
        unit = (0.5 + 0.5 * np.tanh(head[0] / 2)).reshape(len(anchors), -1, head.shape[-1])
        unit[..., :2] = (unit[..., :2] * 2 - 0.5 + cell_grid(*head.shape[2:4])) * stride
        unit[..., 2:4] = (unit[..., 2:4] * 2) ** 2 * anchors[:, None]
        levels.append(unit.reshape(-1, head.shape[-1]))
    return np.concatenate(levels)


def _corners(centred: Array) -> Array:
    return np.concatenate([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], 1)


def _best(boxes: Array, scores: Array) -> Array:
    return np.column_stack([boxes, scores.max(1), scores.argmax(1)])


def areas(rows: Array) -> Array:
    return (rows[..., 2] - rows[..., 0]) * (rows[..., 3] - rows[..., 1])


def intersections(row: Array, rows: Array) -> Array:
    return (np.minimum(row[2:4], rows[:, 2:4]) - np.maximum(row[:2], rows[:, :2])).clip(0).prod(1)


def ious(row: Array, rows: Array) -> Array:
    shared = intersections(row, rows)
    return np.where((rows[:, :4] == row[:4]).all(1), 1, shared / np.maximum(areas(row) + areas(rows) - shared, 1e-9))


def suppress(rows: Array, confidence: float, iou: float | None, agnostic: bool = False) -> Array:
    """Greedy non-maximum suppression, best first."""
    rows = rows[rows[:, 4] > confidence]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_CANDIDATES]]
    if iou is None:
        return rows
    kept = []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        rows = rows[(ious(best, rows) <= iou) | ((rows[:, 5] != best[5]) & (not agnostic))]
    return np.reshape(kept, (-1, 6))


@dataclass(frozen=True)
class Tally:
    matched: int = 0
    missed: int = 0
    extra: int = 0
    lowest_iou: float | None = None

    def __add__(self, other: "Tally") -> "Tally":
        lowest = min((iou for iou in (self.lowest_iou, other.lowest_iou) if iou is not None), default=None)
        return Tally(self.matched + other.matched, self.missed + other.missed, self.extra + other.extra, lowest)

    def __str__(self) -> str:
        overlap = "" if self.lowest_iou is None else f" (lowest IoU {self.lowest_iou:.3f})"
        return f"{self.matched} matched{overlap}, {self.missed} missed, {self.extra} extra"

    @property
    def total(self) -> int:
        return self.matched + self.missed + self.extra

    @property
    def share(self) -> float:
        return self.matched / (self.total or 1)


def match(right: Array, got: Array, confidence: float, least_iou: float, most_drift: float = 1) -> Tally:
    """Rows a little below `confidence` may be passed in: they can be a partner, and are not missed or extra."""
    free, overlaps, missed = np.ones(len(got), bool), [], 0
    for row in right[np.argsort(-right[:, 4], kind="stable")]:
        fit = ious(row, got) * (free & (got[:, 5] == row[5]) & (np.abs(got[:, 4] - row[4]) <= most_drift))
        if len(got) and fit.max() > least_iou:
            free[fit.argmax()] = False
            overlaps += [float(fit.max())] * bool(max(row[4], got[fit.argmax(), 4]) > confidence)
        else:
            missed += int(row[4] > confidence)
    return Tally(len(overlaps), missed, int((got[free, 4] > confidence).sum()), min(overlaps, default=None))
