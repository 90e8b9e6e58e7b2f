"""Ultralytics' anchor-free detectors, which give a column for each candidate."""

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts


class Yolov8(Head):
    """`[1, 4 + classes, N]`"""

    name = "yolov8"
    title = "YOLOv8 or YOLO11"
    iou = 0.7

    def match(self, facts: ModelFacts) -> Layout | None:
        found = structure.only_matrix(facts)
        if found is None or found.rows <= 4:
            return None
        if not facts.is_named and not structure.strides_for(found.columns, facts.size):
            return None
        return self.layout(facts, [found.name], classes=found.rows - 4)

    def is_confirmed(self, layout: Layout, facts: ModelFacts) -> bool:
        ops = structure.last_ops(facts.outputs[layout.outputs[0]])
        return "Sigmoid" in ops and "TopK" not in ops

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        rows = decoding.as_matrix(outputs[0]).T
        return decoding.with_classes(layout, decoding.corners(rows[:, :4]), rows[:, 4:])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (matrix,) = decoding.emit_matrices(op, outputs)
        rows = op.transpose(matrix, [0, 2, 1])
        scores = decoding.emit_columns(op, rows, 4)
        return Candidates(decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows)), scores)
