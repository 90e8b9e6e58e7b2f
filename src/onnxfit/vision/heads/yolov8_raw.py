"""Forks of Ultralytics that leave the decoding out, for runtimes that lack its operators."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.branch import Branch, Cells, literal, stated_task
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts
from onnxfit.vision.tracing import Makers

_USUAL_BINS = 16


@dataclass(frozen=True, kw_only=True)
class Yolov8Raw(Head):
    """`[1, 64 + classes, H, W]` for each level; YOLO26 has 4 in place of the 64"""

    name = "yolov8-raw"
    title = "YOLOv8 or YOLO11, undecoded"
    iou = 0.7
    branch: ClassVar[Branch] = Branch()

    bins: int = _USUAL_BINS  # For each side of a box.
    channels_last: bool = False

    def match(self, facts: ModelFacts) -> Layout | None:
        levels = structure.level_maps(facts, beside_prototypes=self.branch.has_prototypes)
        if len(levels) < 2:
            return None
        head = replace(self, channels_last=levels[0].channels_last)
        columns = head._makers(facts.outputs[levels[0].name])
        parts = [count for _, count in tracing.runs(columns)]
        extra = self.branch.read(facts, columns[sum(parts[:2]) :] if len(parts) > 1 else None)
        if extra is None or {"Sigmoid", "Softmax"} & set(tracing.ops_of(columns)):
            return None
        names = literal(facts.metadata, "names")
        if len(parts) > 1:
            sides = parts[0]
        elif isinstance(names, dict | list):
            sides = len(columns) - extra.width - len(names)
        else:
            sides = 4 * _USUAL_BINS
        if sides not in (4, 4 * _USUAL_BINS) or (classes := len(columns) - sides - extra.width) < 1:
            return None
        return replace(head, bins=sides // 4).layout(
            facts,
            [level.name for level in levels],
            classes=classes,
            strides=tuple(level.stride for level in levels),
            geometry=extra.geometry,
            prototypes=extra.prototypes,
        )

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        if stated := stated_task(facts, self.task):
            return f"{stated}, and it gives a map for each level"
        columns = self._makers(facts.outputs[layout.outputs[0]])
        parts = [count for _, count in tracing.runs(columns)]
        if self.bins != _USUAL_BINS or parts[:2] != [4 * _USUAL_BINS, layout.classes] or len(parts) > 3:
            return None  # Four sides with no bins could be many another head's.
        rest = self.branch.evidence(layout, facts, columns[sum(parts[:2]) :])
        return rest and f"each level has a layer of 4 x {self.bins} bins and one of scores, and {rest}"

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        rows = np.concatenate([decoding.cell_rows(level, self.channels_last) for level in outputs])
        cells, (start, end) = self._cells(layout), self._score_columns(layout)
        corners = decoding.around_cells(
            cells.places + 0.5, decoding.expected(rows[:, :start], self.bins), cells.strides
        )
        boxes, extras = self.branch.finish(layout, *self.branch.from_cells(layout, corners, rows[:, end:], cells))
        return decoding.with_classes(layout, boxes, decoding.sigmoid(rows[:, start:end]), extras)

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        rows = op.concat([decoding.emit_cell_rows(op, level, self.channels_last) for level in outputs], 1)
        cells, (start, end) = self._cells(layout), self._score_columns(layout)
        distances = decoding.emit_expected(op, decoding.emit_columns(op, rows, 0, start), self.bins)
        corners = decoding.emit_around_cells(op, cells.places + 0.5, distances, cells.strides)
        scores = op.Sigmoid(decoding.emit_columns(op, rows, start, end))
        if end == rows.size(2):
            return Candidates(corners, scores)
        decoded = self.branch.emit_from_cells(op, layout, corners, decoding.emit_columns(op, rows, end), cells)
        boxes, extras = self.branch.emit_finish(op, layout, *decoded)
        return Candidates(boxes, scores, extras)

    def _makers(self, level: Value) -> Makers:
        return tracing.makers(level, 3 if self.channels_last else 1)

    def _cells(self, layout: Layout) -> Cells:
        return Cells(*decoding.grid(layout), has_bins=self.bins > 1)

    def _score_columns(self, layout: Layout) -> tuple[int, int]:
        assert layout.classes
        return 4 * self.bins, 4 * self.bins + layout.classes
