"""YOLOv5 and YOLOv7, which predict against anchors."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.data.names import is_yaml, yaml_entry
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts

ANCHORS_PER_CELL = 3
_DEFAULT_ANCHORS = {
    (8, 16, 32): "10,13,16,30,33,23, 30,61,62,45,59,119, 116,90,156,198,373,326",
    (8, 16, 32, 64): "19,27,44,40,38,94, 96,68,86,152,180,137, 140,301,303,264,238,542, 436,615,739,380,925,792",
}
_DEFAULT_ANCHORS_WARNING = (
    "the file holds no anchors, so YOLOv5's default ones are used; training may have refitted them, "
    "and YOLOv7 has others. Give yours with --anchors"
)
_MOST_ANCHOR_ITEMS = 1000


class Yolov5(Head):
    """`[1, N, 5 + classes]`, with or without the raw heads beside it"""

    name = "yolov5"
    title = "YOLOv5 or v7, decoded"

    def match(self, facts: ModelFacts) -> Layout | None:
        found = structure.only_matrix(facts)
        if found is None or found.columns <= 5:
            return None
        if not facts.is_named and not structure.strides_for(found.rows, facts.size, ANCHORS_PER_CELL):
            return None
        return self.layout(facts, [found.name], classes=found.columns - 5)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        output = facts.outputs[layout.outputs[0]]
        scores = tracing.makers(output, -1)[4:]
        # Forks add landmarks or angles after the scores. An update in place hides where each column comes from.
        if len(set(scores)) > 1 and not structure.are_probabilities(scores):
            return None
        if "Sigmoid" not in tracing.last_ops(output) or tracing.chooses_rows(output):
            return None
        return "each cell has three rows, whose scores pass a Sigmoid"

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        return decoding.by_objectness(layout, decoding.as_matrix(outputs[0]))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        (rows,) = decoding.emit_matrices(op, outputs)
        scores = decoding.emit_scores_by_objectness(op, rows)
        return Candidates(decoding.emit_corners(op, *decoding.emit_centre_and_size(op, rows)), scores)


class Yolov5Raw(Head):
    """`[1, anchors, H, W, 5 + classes]` for each level, in any order"""

    name = "yolov5-raw"
    title = "YOLOv5 or v7, raw heads"

    def match(self, facts: ModelFacts) -> Layout | None:
        levels = structure.raw_levels(facts)
        widths = {(value.size(1), value.size(4)) for value in levels.values()}
        if len(widths) != 1 or (len(levels) < len(facts.outputs) and not facts.is_named):
            return None
        ((_, channels),) = widths
        finest_first = sorted(levels, key=lambda name: -levels[name].size(2))
        strides = tuple(round(facts.size.height / levels[name].size(2)) for name in finest_first)
        if channels <= 5 or len(set(strides)) < len(strides):
            return None
        return self.layout(facts, finest_first, classes=channels - 5, strides=strides)

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        level = facts.outputs[layout.outputs[0]]
        if "Sigmoid" in tracing.last_ops(level) or len(set(tracing.makers(level, -1))) > 1:
            return None
        return "each level is one layer's plain output, split by anchor"

    def with_anchors(self, layout: Layout, facts: ModelFacts, given: str | None) -> Layout:
        """`given` is a model's YAML, or numbers as `w,h,w,h,…` from the finest level on."""
        levels, per_cell = len(layout.strides), facts.outputs[layout.outputs[0]].size(1)
        if given:
            text = _flattened(yaml_entry(Path(given), "anchors")) if is_yaml(Path(given)) else given
            return replace(layout, anchors=_parse_anchors(text, levels, per_cell))
        if layout.strides not in _DEFAULT_ANCHORS or per_cell != ANCHORS_PER_CELL:
            raise UsageError("raw heads do not contain their anchors, and these have no default; give --anchors")
        anchors = _parse_anchors(_DEFAULT_ANCHORS[layout.strides], levels, per_cell)
        return replace(layout, anchors=anchors, warnings=(*layout.warnings, _DEFAULT_ANCHORS_WARNING))

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        assert layout.anchors is not None
        levels = []
        for level, stride, anchors in zip(outputs, layout.strides, layout.anchors):
            unit = (0.5 + 0.5 * np.tanh(level[0] / 2)).reshape(len(anchors), -1, level.shape[-1])
            unit[..., :2] = (unit[..., :2] * 2 - 0.5 + decoding.cell_grid(*level.shape[2:4])) * stride
            unit[..., 2:4] = (unit[..., 2:4] * 2) ** 2 * anchors[:, None]
            levels.append(decoding.as_matrix(unit))
        return decoding.by_objectness(layout, np.concatenate(levels))

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        assert layout.anchors is not None
        rows = op.Sigmoid(op.concat(decoding.emit_matrices(op, outputs), 1))
        scores = decoding.emit_scores_by_objectness(op, rows)
        units = decoding.emit_centre_and_size(op, rows)
        # Level by level, so that the grids and anchors broadcast and take little room in the file.
        centres, sizes, start = [], [], 0
        for level, stride, anchors in zip(outputs, layout.strides, layout.anchors):
            cells = decoding.cell_grid(level.size(2), level.size(3))
            count = len(anchors) * len(cells)
            by_anchor, flat = [0, len(anchors), len(cells), 2], [0, count, 2]
            offset, factor = (op.reshape(op.slice(x, 1, start, start + count), by_anchor) for x in units)
            centres.append(op.reshape(op.Add(op.Mul(offset, 2 * stride), (cells - 0.5) * stride), flat))
            sizes.append(op.reshape(op.Mul(op.Mul(factor, factor), 4 * anchors[:, None]), flat))
            start += count
        return Candidates(decoding.emit_corners(op, op.concat(centres, 1), op.concat(sizes, 1)), scores)


def _parse_anchors(text: str, levels: int, per_cell: int) -> Array:
    words = text.translate(str.maketrans("[](),;'", " " * 7)).split()
    try:
        anchors = np.array([float(word) for word in words], np.float32).reshape(levels, per_cell, 2)
    except ValueError as error:
        raise UsageError(f"--anchors needs {levels * per_cell} pairs of width and height, in pixels") from error
    if not (np.isfinite(anchors) & (anchors > 0)).all():
        raise UsageError("--anchors have to be positive")
    return anchors


def _flattened(entry: Any) -> str:
    """Only so many items are looked at, since YAML's aliases can make a short file stand for billions."""
    items = [entry]
    for item in items:
        if isinstance(item, list) and len(items) < _MOST_ANCHOR_ITEMS:
            items += item
    return " ".join(item if isinstance(item, str) else "?" for item in items if not isinstance(item, list))
