"""NMS in NumPy, and as nodes for a consumer that has none. The first is what the second is judged by."""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.boxes import above, best_first
from onnxfit.vision.decoding import emit_chosen
from onnxfit.vision.geometry.upright import UPRIGHT, Geometry, across
from onnxfit.vision.head import Candidates, Layout

MOST_CANDIDATES = 1024  # The largest K that old headers promise for TopK. A crowd of 40 objects can fill 512.
_MOST_GREEDY_CANDIDATES = 30000
_ROUNDS = 6  # Each settles one more link of a chain of overlapping boxes.


@dataclass(frozen=True, kw_only=True)
class NmsOptions:
    iou: float | None = None  # With None, no box removes another.
    confidence: float = 0.25
    agnostic: bool = False  # Boxes of different classes remove each other too.
    candidates: int = MOST_CANDIDATES  # Those that enter NMS in the graph.
    max_detections: int = 100
    geometry: Geometry = UPRIGHT  # It says how candidates overlap.

    def for_layout(self, layout: Layout) -> Self:
        """With the head's own threshold, unless the user gave one."""
        return replace(self, iou=layout.iou if self.iou is None else self.iou, geometry=layout.geometry)

    @property
    def most_overlap(self) -> float:
        return 1.0 if self.iou is None else self.iou


def greedy_nms(rows: Array, options: NmsOptions) -> Array:
    """Best first."""
    rows, geometry = best_first(above(rows, options.confidence))[:_MOST_GREEDY_CANDIDATES], options.geometry
    if options.iou is None:
        return rows
    is_kept = np.ones(len(rows), bool)
    for index, row in enumerate(rows):
        if is_kept[index] or geometry.removed_boxes_remove:
            is_rival = is_kept[index + 1 :] & (options.agnostic | (rows[index + 1 :, 5] == row[5]))
            rivals = index + 1 + np.flatnonzero(is_rival)
            is_kept[rivals] = geometry.overlaps(row, rows[rivals]) <= options.iou
    return rows[is_kept]


def emit_top(op: Builder, found: Candidates, count: int) -> Candidates:
    """Each picture's rows with the best scores, best first."""
    rows = found.scores.size(1)
    _, order = op.several("TopK", 2, op.ReduceMax(found.scores, [2], keepdims=0), [min(count, rows)], axis=1)
    return found.each(lambda matrix: emit_chosen(op, matrix, order))


def emit_cluster_nms(op: Builder, found: Candidates, size: Size, options: NmsOptions) -> Candidates:
    """The best candidates, in which the scores of those that lose are zero. It needs only TensorRT 7's operators."""
    if options.iou is None:
        return found
    found, geometry = emit_top(op, found, options.candidates), options.geometry
    beats, count = geometry.emit_overlapping(op, found.boxes, found.extras, size, options.iou), found.boxes.size(1)
    rank = op.constant(np.arange(count, dtype=np.float32).reshape(1, count, 1))
    beats = op.And(beats, op.Less(rank, across(op, rank)))
    if not options.agnostic:  # Moving each class's boxes apart instead would cost half precision its pixels.
        label = op.ArgMax(found.scores, axis=2)
        beats = op.And(beats, op.Equal(label, across(op, label)))
    threat, alive = op.Where(beats, 1.0, 0.0), op.constant(np.ones((1, 1, count), np.float32))
    for _ in range(1 if geometry.removed_boxes_remove else _ROUNDS):
        alive = op.Relu(op.Sub(1, op.MatMul(alive, threat)))
    return found._replace(scores=op.Mul(found.scores, op.Reshape(alive, [0, count, 1])))
