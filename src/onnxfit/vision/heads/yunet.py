"""YuNet, scored as OpenCV scores it."""

import numpy as np

from onnxfit.data.preprocessing import Fit, Preparation
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.geometry.keypoints import Keypoints, emit_point_scores, with_point_scores
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts

_STRIDES = (8, 16, 32)
_POINTS = 5


class YuNet(Head):
    """for each of three levels a class score, an objectness, an undecoded box and five landmarks"""

    name = "yunet"
    title = "YuNet"
    task = Keypoints.task
    preparation = Preparation(std=(1.0,), bgr=True, fit=Fit.CORNER, padding=0)
    iou = 0.3
    names = ("face",)

    def match(self, facts: ModelFacts) -> Layout | None:
        names = structure.by_level(facts, (1, 1, 4, 2 * _POINTS), _STRIDES)
        return self.layout(facts, names, classes=1, strides=_STRIDES, geometry=Keypoints(_POINTS)) if names else None

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        ends = ["Sigmoid" in tracing.last_ops(facts.outputs[name]) for name in layout.outputs[:: len(_STRIDES)]]
        if ends == [True, True, False, False]:
            return "each of three levels gives two scores from a Sigmoid, a box and five points"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        face, objectness, boxes, points = decoding.joined_levels(layout, outputs)
        cells, strides = decoding.grid(layout)
        corners = decoding.corners(np.column_stack([cells + boxes[:, :2], np.exp(boxes[:, 2:])]) * strides)
        places = (np.tile(cells, _POINTS) + points) * strides
        return decoding.with_classes(layout, corners, np.sqrt(face * objectness), with_point_scores(places, 2))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        face, objectness, boxes, points = decoding.emit_joined_levels(op, layout, outputs)
        (cells, strides), (offset, log_size) = decoding.grid(layout), decoding.emit_centre_and_size(op, boxes)
        corners = decoding.emit_corners(op, op.Mul(op.Add(offset, cells), strides), op.Mul(op.Exp(log_size), strides))
        places = decoding.emit_points(op, points, strides, cells * strides)
        return Candidates(corners, op.Sqrt(op.Mul(face, objectness)), emit_point_scores(op, places, 2))
