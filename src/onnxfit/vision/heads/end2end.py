"""Detectors that choose their boxes themselves."""

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts


class EndToEnd(Head):
    """`[1, N, 6]`: corners, score and class"""

    name = "end2end"
    title = "end-to-end YOLO"
    iou = None

    def match(self, facts: ModelFacts) -> Layout | None:
        shapes = [value.shape or () for value in facts.outputs.values()]
        if len(shapes) != 1 or len(shapes[0]) not in (2, 3) or shapes[0][-1] != 6:
            return None
        return self.layout(facts, list(facts.outputs), classes=None)

    def is_confirmed(self, layout: Layout, facts: ModelFacts) -> bool:
        ops = structure.last_ops(facts.outputs[layout.outputs[0]])
        return facts.metadata.get("end2end") == "True" or "TopK" in ops

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        return decoding.as_matrix(outputs[0])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        assert layout.classes, "the class names say how many there are"
        (rows,) = decoding.emit_matrices(op, outputs)
        is_class = op.Less(op.Abs(op.Sub(decoding.emit_columns(op, rows, 5), np.arange(layout.classes)[None])), 0.5)
        boxes = decoding.emit_columns(op, rows, 0, 4)
        return Candidates(boxes, op.Where(is_class, decoding.emit_columns(op, rows, 4, 5), 0))
