"""The original DETR, whose queries need no NMS."""

from onnxfit.data.preprocessing import IMAGENET
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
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

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        # Its successors have these shapes and no background column. They add each box to a reference.
        logits, boxes = (facts.outputs[name] for name in layout.outputs)
        sums = [node for node in tracing.last_nodes(boxes) if node.op in ("Add", "ScatterND")]
        if not all(any(tracing.is_fixed(x) and x.count <= 4 for x in node.inputs) for node in sums):
            return None
        if tracing.last_ops(logits) & {"Softmax", "Sigmoid"} or tracing.query_choices(logits):
            return None
        return "its boxes are a layer's Sigmoid, and its logits plain" if "Sigmoid" in tracing.last_ops(boxes) else None

    def objection(self, layout: Layout, facts: ModelFacts) -> str | None:
        if tracing.query_choices(facts.outputs[layout.outputs[0]]):
            return "it chooses its queries, as do the successors that have no background column"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        logits, boxes = map(decoding.as_matrix, outputs)
        scores = decoding.softmax(logits)
        return decoding.with_best_class(decoding.corners(boxes * decoding.extent(layout)), scores[:, :-1])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        logits, boxes = decoding.emit_matrices(op, outputs)
        boxes = op.Mul(boxes, decoding.extent(layout))
        scores = decoding.emit_columns(op, op.Softmax(logits), 0, logits.size(2) - 1)
        return Candidates(decoding.emit_corners(op, *decoding.emit_centre_and_size(op, boxes)), scores)
