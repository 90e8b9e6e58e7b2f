"""Detectors that choose their boxes themselves: by a head that needs no NMS, or with NMS in the graph."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.box_form import box_form
from onnxfit.vision.branch import Branch, literal, stated_task
from onnxfit.vision.head import Candidates, Head, Layout, Listing, ModelFacts


@dataclass(frozen=True, kw_only=True)
class EndToEnd(Head):
    """`[1, N, 6]`: corners, score and class"""

    name = "end2end"
    title = "end-to-end YOLO"
    iou = None
    listing = Listing.ROWS
    branch: ClassVar[Branch] = Branch()

    in_fractions: bool = False  # As after a passage through TFLite.

    def match(self, facts: ModelFacts) -> Layout | None:
        name = structure.only_list(facts, beside_prototypes=self.branch.has_prototypes)
        if name is None or facts.outputs[name].size(-1) < 6:
            return None
        columns = tracing.makers(facts.outputs[name], -1)
        seen = columns[6:]
        extra = self.branch.read(facts, seen)
        if extra is None or extra.width != len(seen):
            return None
        head = replace(self, in_fractions=not facts.is_adapted and bool(box_form(columns).in_fractions))
        return head.layout(facts, [name], classes=None, geometry=extra.geometry, prototypes=extra.prototypes)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        output, arguments = facts.outputs[layout.outputs[0]], literal(facts.metadata, "args")
        columns = tracing.makers(output, -1)
        if structure.is_rtdetr(facts) or "Sigmoid" in tracing.ops_of(columns[:4]) or tracing.query_choices(output):
            return None
        if facts.metadata.get("end2end") == "True":
            return "its metadata says that it is end to end"
        if isinstance(arguments, dict) and arguments.get("nms") is True:
            return "its metadata says that it has NMS"
        # Other exporters' NMS may put the class before the score.
        if not tracing.chooses_rows(output) or (
            "TopK" not in tracing.last_ops(output) and tracing.ops_of(columns)[5] != "ArgMax"
        ):
            return None
        rest = stated_task(facts, self.task) or self.branch.evidence(layout, facts, columns[6:])
        return rest and f"it chooses its own rows, and {rest}"

    def objection(self, layout: Layout, facts: ModelFacts) -> str | None:
        boxes = tracing.makers(facts.outputs[layout.outputs[0]], -1)[:4]
        is_rtdetr = structure.is_rtdetr(facts) or tracing.ops_of(boxes) == ["Sigmoid"] * 4
        return "its boxes are fractions, as RT-DETR's are" if is_rtdetr and not facts.is_adapted else None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        rows = decoding.as_matrix(outputs[0])
        rows = rows * self._units(layout, rows.shape[1]) if self.in_fractions else rows
        corners = decoding.corners(rows[:, :4]) if self.branch.has_centred_rows else rows[:, :4]
        boxes, extras = self.branch.finish(layout, corners, rows[:, 6:])
        return np.column_stack([boxes, rows[:, 4:6], extras])

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,) = decoding.emit_matrices(op, outputs)
        rows = op.Mul(rows, self._units(layout, rows.size(2))) if self.in_fractions else rows
        score, label = decoding.emit_columns(op, rows, 4, 5), decoding.emit_columns(op, rows, 5, 6)
        scores = decoding.emit_scores_by_label(op, layout, score, label)
        if self.branch.has_centred_rows:
            corners = decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows))
        else:
            corners = decoding.emit_columns(op, rows, 0, 4)
        if rows.size(2) == 6:
            return Candidates(corners, scores)
        boxes, extras = self.branch.emit_finish(op, layout, corners, decoding.emit_columns(op, rows, 6))
        return Candidates(boxes, scores, extras)

    def encode_in_graph(self, op: Builder, found: Candidates) -> Value:
        """The rows that this head reads."""
        return decoding.emit_rows(op, found)

    def _units(self, layout: Layout, width: int) -> list[float]:
        return [*decoding.extent(layout).tolist(), 1, 1, *self.branch.units(layout, width - 6)]
