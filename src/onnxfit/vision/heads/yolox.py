"""YOLOX, with or without its own decoding."""

import numpy as np

from onnxfit.data.preprocessing import Fit, Preparation
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts


class YoloxDecoded(Head):
    """`[1, N, 5 + classes]`, in pixels"""

    name = "yolox-decoded"
    title = "YOLOX, decoded"
    preparation = Preparation(std=(1.0,), bgr=True, fit=Fit.CORNER)

    def match(self, facts: ModelFacts) -> Layout | None:
        found = structure.only_matrix(facts)
        if found is None or found.columns <= 5:
            return None
        strides = structure.strides_for(found.rows, facts.size)
        if not strides and not facts.is_named:
            return None
        return self.layout(facts, [found.name], classes=found.columns - 5, strides=strides)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        output = facts.outputs[layout.outputs[0]]
        if _has_objectness_branch(output) and "Exp" in tracing.last_ops(output) and not tracing.chooses_rows(output):
            return "each cell has an objectness from a Sigmoid of its own, and its size passes an Exp"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        return decoding.by_objectness(layout, decoding.as_matrix(outputs[0]))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,) = decoding.emit_matrices(op, outputs)
        scores = decoding.emit_scores_by_objectness(op, rows)
        return Candidates(decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows)), scores)


class Yolox(YoloxDecoded):
    """`[1, N, 5 + classes]`, as offsets from each cell and logarithms of sizes"""

    name = "yolox"
    title = "YOLOX, undecoded"

    def match(self, facts: ModelFacts) -> Layout | None:
        layout = super().match(facts)
        return layout if layout and layout.strides else None

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        output = facts.outputs[layout.outputs[0]]
        is_plain = not tracing.last_ops(output) & {"Exp", "Mul"}
        if is_plain and _has_objectness_branch(output) and structure.are_probabilities(tracing.makers(output, -1)[4:]):
            return "each cell has an undecoded box, and an objectness from a Sigmoid of its own"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        rows, (cells, strides) = decoding.as_matrix(outputs[0]), decoding.grid(layout)
        centres, sizes = (rows[:, :2] + cells) * strides, np.exp(rows[:, 2:4]) * strides
        return decoding.by_objectness(layout, np.concatenate([centres, sizes, rows[:, 4:]], 1))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,), (cells, strides) = decoding.emit_matrices(op, outputs), decoding.grid(layout)
        scores = decoding.emit_scores_by_objectness(op, rows)
        offset, log_size = decoding.emit_centre_and_size(op, rows)
        centre, size = op.Mul(op.Add(offset, cells), strides), op.Mul(op.Exp(log_size), strides)
        return Candidates(decoding.emit_corners(op, centre, size), scores)


def _has_objectness_branch(output: Value) -> bool:
    sigmoids = (node.output for node in tracing.last_nodes(output) if node.op == "Sigmoid")
    return any(value.shape and value.dims[1] == 1 for value in sigmoids)
