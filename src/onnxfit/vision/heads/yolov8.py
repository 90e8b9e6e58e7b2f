"""Ultralytics' anchor-free detectors, which give a column for each candidate."""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import ClassVar

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.text import counted
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.box_form import box_form
from onnxfit.vision.branch import Branch, stated_task
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts
from onnxfit.vision.tracing import Makers

_UNKNOWN_UNITS = "its boxes are read as pixels, which the graph does not show; an export through TFLite gives fractions"


@dataclass(frozen=True, kw_only=True)
class Yolov8(Head):
    """`[1, 4 + classes, N]`, or transposed"""

    name = "yolov8"
    title = "YOLOv8 or YOLO11"
    iou = 0.7
    branch: ClassVar[Branch] = Branch()

    is_transposed: bool = False
    has_corners: bool = False  # As where NMS was cut off.
    in_fractions: bool = False  # As after a passage through TFLite.

    def match(self, facts: ModelFacts) -> Layout | None:
        found = structure.only_matrix(facts, beside_prototypes=self.branch.has_prototypes)
        if found is None:
            return None
        by_column, by_row = (structure.strides_for(count, facts.size) for count in (found.columns, found.rows))
        if not (by_column or by_row or facts.is_named):
            return None
        head = replace(self, is_transposed=bool(by_row and not by_column))
        columns = head._makers(facts.outputs[found.name])
        extra = self.branch.read(facts, _after_the_scores(columns))
        if extra is None or (classes := len(columns) - 4 - extra.width) < 1:
            return None
        form = box_form(columns)
        head = replace(head, has_corners=form.has_corners, in_fractions=bool(form.in_fractions))
        layout = head.layout(facts, [found.name], classes=classes, geometry=extra.geometry, prototypes=extra.prototypes)
        return (
            replace(layout, warnings=(_UNKNOWN_UNITS,)) if facts.channels_last and form.in_fractions is None else layout
        )

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        assert layout.classes
        output = facts.outputs[layout.outputs[0]]
        if tracing.chooses_rows(output):
            return None
        if stated := stated_task(facts, self.task):
            return f"{stated}, and it has a candidate for each cell"
        columns = self._makers(output)
        scores, seen = columns[4 : 4 + layout.classes], columns[4 + layout.classes :]
        if self.is_transposed and (len(set(scores)) > 1 or tracing.ops_of(columns[:4]) != ["Mul"] * 4):
            return None  # YOLOX has such rows, with an objectness of its own.
        if not structure.are_probabilities(scores) or not (rest := self.branch.evidence(layout, facts, seen)):
            return None
        return f"each cell has a box and {counted(layout.classes, 'score')} from a Sigmoid, and {rest}"

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        assert layout.classes
        matrix, end = decoding.as_matrix(outputs[0]), 4 + layout.classes
        rows = matrix if self.is_transposed else matrix.T
        rows = rows * self._units(layout, rows.shape[1]) if self.in_fractions else rows
        corners = rows[:, :4] if self.has_corners else decoding.corners(rows[:, :4])
        boxes, extras = self.branch.finish(layout, corners, rows[:, end:])
        return decoding.with_classes(layout, boxes, rows[:, 4:end], extras)

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        assert layout.classes
        (matrix,), end = decoding.emit_matrices(op, outputs), 4 + layout.classes
        rows = matrix if self.is_transposed else op.transpose(matrix, [0, 2, 1])
        rows = op.Mul(rows, self._units(layout, rows.size(2))) if self.in_fractions else rows
        is_plain = end == rows.size(2)
        scores = decoding.emit_columns(op, rows, 4) if is_plain else decoding.emit_columns(op, rows, 4, end)
        if self.has_corners:
            corners = decoding.emit_columns(op, rows, 0, 4)
        else:
            corners = decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows))
        if is_plain:
            return Candidates(corners, scores)
        boxes, extras = self.branch.emit_finish(op, layout, corners, decoding.emit_columns(op, rows, end))
        return Candidates(boxes, scores, extras)

    def _makers(self, output: Value) -> Makers:
        return tracing.makers(output, -1 if self.is_transposed else -2)

    def _units(self, layout: Layout, width: int) -> list[float]:
        assert layout.classes
        extra = self.branch.units(layout, width - 4 - layout.classes)
        return [*decoding.extent(layout).tolist(), *[1] * layout.classes, *extra]


def _after_the_scores(columns: Makers) -> Makers | None:
    scores = list(takewhile(lambda node: node and node is columns[4] and node.op == "Sigmoid", columns[4:]))
    return columns[4 + len(scores) :] if scores else None
