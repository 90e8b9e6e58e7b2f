"""InsightFace's SCRFD."""

import numpy as np

from onnxfit.data.preprocessing import Fit, Preparation
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.geometry.keypoints import Keypoints, emit_point_scores, with_point_scores
from onnxfit.vision.geometry.upright import UPRIGHT
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts

_ROWS_PER_CELL = {(8, 16, 32): 2, (8, 16, 32, 64, 128): 1}
_POINTS = 5


class Scrfd(Head):
    """for each level a score, four distances and perhaps five landmarks, as 6, 9, 10 or 15 outputs"""

    name = "scrfd"
    title = "SCRFD"
    task = Keypoints.task
    preparation = Preparation(mean=(127.5,), std=(128.0,), fit=Fit.CORNER, padding=0)
    iou = 0.4
    names = ("face",)

    def match(self, facts: ModelFacts) -> Layout | None:
        for strides, per_cell in _ROWS_PER_CELL.items():
            for widths, geometry in (((1, 4), UPRIGHT), ((1, 4, 2 * _POINTS), Keypoints(_POINTS))):
                if names := structure.by_level(facts, widths, strides, per_cell):
                    return self.layout(facts, names, classes=1, strides=strides, geometry=geometry)
        return None

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        scores, distances = (tracing.last_ops(facts.outputs[layout.outputs[at]]) for at in (0, len(layout.strides)))
        if "Sigmoid" in scores and not distances & {"Exp", "Sigmoid", "Softmax"}:
            return f"each of {len(layout.strides)} levels gives one score from a Sigmoid, and four plain distances"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        scores, distances, *points = decoding.joined_levels(layout, outputs)
        cells, strides = decoding.grid(layout, _ROWS_PER_CELL[layout.strides])
        extras = with_point_scores((np.tile(cells, _POINTS) + points[0]) * strides, 2) if points else None
        return decoding.with_classes(layout, decoding.around_cells(cells, distances, strides), scores, extras)

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        scores, distances, *points = decoding.emit_joined_levels(op, layout, outputs)
        cells, strides = decoding.grid(layout, _ROWS_PER_CELL[layout.strides])
        boxes = decoding.emit_around_cells(op, cells, distances, strides)
        if not points:
            return Candidates(boxes, scores)
        places = decoding.emit_points(op, points[0], strides, cells * strides)
        return Candidates(boxes, scores, emit_point_scores(op, places, 2))
