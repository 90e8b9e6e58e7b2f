"""SSD and its like, with the priors applied in the graph."""

from onnxfit.data.preprocessing import Preparation
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.head import Candidates, Head, Layout, Listing, ModelFacts


class Ssd(Head):
    """probabilities with the background first, and corners as fractions"""

    name = "ssd"
    title = "SSD-style scores and boxes"
    preparation = Preparation(mean=(127.0,), std=(128.0,))
    listing = Listing.SCORES

    def match(self, facts: ModelFacts) -> Layout | None:
        if (found := structure.scores_and_boxes(facts)) is None:
            return None
        scores, boxes = found
        return self.layout(facts, [scores.name, boxes.name], classes=scores.columns - 1)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        scores, boxes = (tracing.last_ops(facts.outputs[name]) for name in layout.outputs)
        return "its scores pass a Softmax, and its sizes an Exp" if "Softmax" in scores and "Exp" in boxes else None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        scores, boxes = map(decoding.as_matrix, outputs)
        return decoding.with_classes(layout, boxes * decoding.extent(layout), scores[:, 1:])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        scores, boxes = decoding.emit_matrices(op, outputs)
        return Candidates(op.Mul(boxes, decoding.extent(layout)), decoding.emit_columns(op, scores, 1))
