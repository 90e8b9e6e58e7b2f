"""NMS in NumPy, and as nodes for a consumer that has none. The first is what the second is judged by."""

from dataclasses import dataclass, replace

import numpy as np
from typing_extensions import Self

from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.boxes import above, best_first, ious
from onnxfit.vision.head import Candidates, Layout

MOST_CANDIDATES = 1024  # The largest K that old headers promise for TopK. A crowd of 40 objects can fill 512.
_MOST_GREEDY_CANDIDATES = 30000
_ROUNDS = 6  # Each settles one more link of a chain of overlapping boxes.
_AREA_UNITS = 32  # Along the longer side: small areas stay normal half numbers, and large ones finite.


@dataclass(frozen=True, kw_only=True)
class NmsOptions:
    iou: float | None = None  # With None, no box removes another.
    confidence: float = 0.25
    agnostic: bool = False  # Boxes of different classes remove each other too.
    candidates: int = MOST_CANDIDATES  # Those that enter NMS in the graph.
    max_detections: int = 100

    def for_layout(self, layout: Layout) -> Self:
        """With the head's own threshold, unless the user gave one."""
        return replace(self, iou=layout.iou) if self.iou is None else self

    @property
    def most_overlap(self) -> float:
        return 1.0 if self.iou is None else self.iou


def greedy_nms(rows: Array, options: NmsOptions) -> Array:
    """Best first."""
    rows = best_first(above(rows, options.confidence))[:_MOST_GREEDY_CANDIDATES]
    if options.iou is None:
        return rows
    kept = []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        survives = ious(best, rows) <= options.iou
        rows = rows[survives if options.agnostic else survives | (rows[:, 5] != best[5])]
    return np.reshape(kept, (-1, 6))


def emit_top(op: Builder, found: Candidates, count: int) -> Candidates:
    """Each picture's rows with the best scores, best first."""
    rows = found.scores.size(1)
    _, order = op.several("TopK", 2, op.ReduceMax(found.scores, [2], keepdims=0), [min(count, rows)], axis=1)
    if order.dims[0] == 1:
        return Candidates(*(op.Gather(value, op.Reshape(order, [-1]), axis=1) for value in found))
    # TensorRT 7 has no GatherElements, so the rows are numbered through the whole batch.
    order = op.Add(order, op.Mul(op.positions(order, 0), rows))
    return Candidates(*(op.Gather(op.Reshape(value, [-1, value.size(2)]), order) for value in found))


def emit_cluster_nms(op: Builder, found: Candidates, size: Size, options: NmsOptions) -> Candidates:
    """The best candidates, in which the scores of those that lose are zero. It needs only TensorRT 7's operators."""
    found, iou = emit_top(op, found, options.candidates), options.most_overlap
    units = op.Clip(op.Mul(found.boxes, _AREA_UNITS / max(size)), -3 * _AREA_UNITS, 4 * _AREA_UNITS)
    left, top, right, bottom = op.several("Split", 4, units, [1] * 4, axis=2)
    count = left.size(1)

    def across(column: Value) -> Value:
        return op.Reshape(column, [0, 1, count])

    def shared(low: Value, high: Value) -> Value:
        return op.Relu(op.Sub(op.Min(high, across(high)), op.Max(low, across(low))))

    # IoU > t is intersection > t / (1 + t) * (area + area), which needs no division.
    allowance = op.Mul(op.Mul(op.Sub(right, left), iou / (1 + iou)), op.Sub(bottom, top))
    beats = op.Greater(op.Mul(shared(left, right), shared(top, bottom)), op.Add(allowance, across(allowance)))
    rank = op.constant(np.arange(count, dtype=np.float32).reshape(1, count, 1))
    beats = op.And(beats, op.Less(rank, across(rank)))
    if not options.agnostic:  # Moving each class's boxes apart instead would cost half precision its pixels.
        label = op.ArgMax(found.scores, axis=2)
        beats = op.And(beats, op.Equal(label, across(label)))
    threat, alive = op.Where(beats, 1.0, 0.0), op.constant(np.ones((1, 1, count), np.float32))
    for _ in range(_ROUNDS):
        alive = op.Relu(op.Sub(1, op.MatMul(alive, threat)))
    return Candidates(found.boxes, op.Mul(found.scores, op.Reshape(alive, [0, count, 1])))
