"""The original DETR, whose queries need no NMS."""

import numpy as np

from onnxfit.data.preprocessing import IMAGENET
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts


class Detr(Head):
    """logits with "no object" last, and centres and sizes as fractions"""

    name = "detr"
    title = "DETR"
    preparation = IMAGENET
    iou = None

    def match(self, facts: ModelFacts) -> Layout | None:
        if (found := structure.scores_and_boxes(facts)) is None:
            return None
        logits, boxes = found
        return self.layout(facts, [logits.name, boxes.name], classes=logits.columns - 1)

    def is_confirmed(self, layout: Layout, facts: ModelFacts) -> bool:
        # RT-DETR has these shapes and no background column. It refines boxes through a logarithm.
        logits, boxes = (structure.last_ops(facts.outputs[name]) for name in layout.outputs)
        return not logits & {"Softmax", "Sigmoid"} and "Sigmoid" in boxes and not boxes & {"Log", "TopK"}

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        logits, boxes = map(decoding.as_matrix, outputs)
        powers = np.exp(logits - logits.max(1, keepdims=True))
        scores = powers / powers.sum(1, keepdims=True)
        return decoding.with_best_class(decoding.corners(boxes * decoding.extent(layout)), scores[:, :-1])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        logits, boxes = decoding.emit_matrices(op, outputs)
        boxes = op.Mul(boxes, decoding.extent(layout))
        scores = decoding.emit_columns(op, op.Softmax(logits), 0, logits.size(2) - 1)
        return Candidates(decoding.emit_corners(op, *decoding.emit_centre_and_size(op, boxes)), scores)
