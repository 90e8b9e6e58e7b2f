"""YOLOv5's instance segmentation."""

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.geometry.masks import Masks
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts
from onnxfit.vision.heads.yolov5 import ANCHORS_PER_CELL


class Yolov5Segment(Head):
    """`[1, N, 5 + classes + 32]`, and prototypes `[1, 32, H / 4, W / 4]`"""

    name = "yolov5-seg"
    title = "YOLOv5 or v7, decoded"
    task = Masks.task

    def match(self, facts: ModelFacts) -> Layout | None:
        found, prototypes = structure.only_matrix(facts, beside_prototypes=True), structure.prototypes(facts)
        if found is None or prototypes is None or (classes := found.columns - 5 - prototypes.channels) < 1:
            return None
        if not facts.is_named and not structure.strides_for(found.rows, facts.size, ANCHORS_PER_CELL):
            return None
        masks = Masks(channels_last=prototypes.channels_last)
        return self.layout(facts, [found.name], classes=classes, geometry=masks, prototypes=prototypes.name)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        assert layout.classes
        columns = tracing.makers(facts.outputs[layout.outputs[0]], -1)
        scores, coefficients = columns[4 : 5 + layout.classes], columns[5 + layout.classes :]
        if structure.are_probabilities(scores) and tracing.are_plain(coefficients):
            return "each cell has three rows with scores from a Sigmoid, and coefficients that match the prototypes"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        assert layout.classes
        rows, end = decoding.as_matrix(outputs[0]), 5 + layout.classes
        return decoding.by_objectness(layout, rows[:, :end], rows[:, end:])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        assert layout.classes
        (rows,), end = decoding.emit_matrices(op, outputs), 5 + layout.classes
        scores = decoding.emit_scores_by_objectness(op, decoding.emit_columns(op, rows, 0, end))
        corners = decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows))
        return Candidates(corners, scores, decoding.emit_columns(op, rows, end))
