"""FastestDet, whose one map has the shape of a segmenter's."""

from dataclasses import dataclass, replace

import numpy as np

from onnxfit.data.preprocessing import Preparation
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, structure, tracing
from onnxfit.vision.head import Candidates, Head, Layout, ModelFacts

_OBJECT_POWER, _CLASS_POWER = 0.6, 0.4


@dataclass(frozen=True, kw_only=True)
class FastestDet(Head):
    """`[1, 5 + classes, H / 16, W / 16]`: objectness, an undecoded box and class probabilities"""

    name = "fastestdet"
    title = "FastestDet"
    preparation = Preparation(bgr=True)

    channels_last: bool = False

    def match(self, facts: ModelFacts) -> Layout | None:
        levels = structure.level_maps(facts)
        if len(levels) != 1 or (level := levels[0]).channels <= 5 or not (level.stride == 16 or facts.is_named):
            return None
        head = replace(self, channels_last=level.channels_last)
        return head.layout(facts, [level.name], classes=level.channels - 5, strides=(level.stride,))

    def evidence(self, layout: Layout, facts: ModelFacts) -> str | None:
        match tracing.runs(tracing.makers(facts.outputs[layout.outputs[0]], 3 if self.channels_last else 1)):
            case [("Sigmoid", 1), (box, 4), ("Softmax", _)] if box != "Sigmoid":
                return "its map joins one channel from a Sigmoid, four plain ones and a Softmax"
        return None

    def decode(self, layout: Layout, outputs: list[Array]) -> Array:
        rows, (cells, _) = decoding.cell_rows(outputs[0], self.channels_last), decoding.grid(layout)
        centres, sizes = (cells + np.tanh(rows[:, 1:3])) / _cell_counts(layout), decoding.sigmoid(rows[:, 3:5])
        boxes = decoding.corners(np.column_stack([centres, sizes]) * decoding.extent(layout))
        return decoding.with_classes(layout, boxes, rows[:, :1] ** _OBJECT_POWER * rows[:, 5:] ** _CLASS_POWER)

    def decode_in_graph(self, op: Builder, layout: Layout, outputs: list[Value]) -> Candidates:
        rows, (cells, _) = decoding.emit_cell_rows(op, outputs[0], self.channels_last), decoding.grid(layout)
        objectness, offset, size, classes = op.several("Split", 4, rows, [1, 2, 2, rows.size(2) - 5], axis=2)
        extent = decoding.extent(layout)[:2]
        centre = op.Mul(op.Add(op.Tanh(offset), cells), extent / _cell_counts(layout))
        powers = (op.constant(power, rows.dtype) for power in (_OBJECT_POWER, _CLASS_POWER))
        scores = op.Mul(*map(op.Pow, (objectness, classes), powers))
        return Candidates(decoding.emit_corners(op, centre, op.Mul(op.Sigmoid(size), extent)), scores)


def _cell_counts(layout: Layout) -> tuple[int, ...]:
    return structure.grid_size(layout.size, layout.strides[0])[::-1]
