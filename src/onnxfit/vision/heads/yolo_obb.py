"""Ultralytics' oriented boxes: an angle for each candidate."""

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, tracing
from onnxfit.vision.branch import Branch, Cells, Extra
from onnxfit.vision.geometry.rotated import Rotated, emit_upright_around, upright_around
from onnxfit.vision.head import Candidates, Layout, Listing, ModelFacts
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.heads.yolov8 import Yolov8
from onnxfit.vision.heads.yolov8_raw import Yolov8Raw
from onnxfit.vision.tracing import Makers


class Angle(Branch):
    has_centred_rows = True

    def read(self, facts: ModelFacts, seen: Makers | None) -> Extra | None:
        return Extra(1, Rotated())

    def evidence(self, layout: Layout, facts: ModelFacts, seen: Makers) -> str | None:
        if layout.strides:
            return "a third has one angle" if tracing.runs(seen) == [("Conv", 1)] else None
        turns = {"Cos", "Sin"} <= tracing.last_ops(facts.outputs[layout.outputs[0]])
        return "an angle feeds a Cos and a Sin" if turns else None

    def from_cells(self, layout: Layout, corners: Array, raw: Array, cells: Cells) -> tuple[Array, Array]:
        """The box turns about the middle of its cell."""
        angle = (decoding.sigmoid(raw) - 0.25) * np.pi if cells.has_bins else raw
        offset = (corners[:, :2] + corners[:, 2:]) / 2 - (cells.places + 0.5) * cells.strides
        shift = offset * (np.cos(angle) - 1) + offset[:, ::-1] * [-1, 1] * np.sin(angle)
        return corners + np.tile(shift, 2), angle

    def emit_from_cells(
        self, op: Builder, layout: Layout, corners: Value, raw: Value, cells: Cells
    ) -> tuple[Value, Value]:
        angle = op.Mul(op.Sub(op.Sigmoid(raw), 0.25), np.pi) if cells.has_bins else raw
        offset = op.Sub(_emit_centre_and_size(op, corners)[0], (cells.places + 0.5) * cells.strides)
        sideways = op.Mul(op.Gather(offset, [1, 0], axis=2), [-1, 1])
        shift = op.Add(op.Mul(offset, op.Sub(op.Cos(angle), 1)), op.Mul(sideways, op.Sin(angle)))
        return op.Add(corners, op.concat([shift, shift], 2)), angle

    def finish(self, layout: Layout, corners: Array, columns: Array) -> tuple[Array, Array]:
        low, high = corners[:, :2], corners[:, 2:]
        rotated = np.column_stack([(low + high) / 2, high - low, columns])
        return upright_around(rotated), rotated

    def emit_finish(self, op: Builder, layout: Layout, corners: Value, columns: Value) -> tuple[Value, Value]:
        rotated = op.concat([*_emit_centre_and_size(op, corners), columns], 2)
        return emit_upright_around(op, rotated), rotated


class Yolov8Obb(Yolov8):
    """`[1, 4 + classes + 1, N]`, with radians last"""

    name = "yolov8-obb"
    task = Rotated.task
    branch = Angle()


class EndToEndObb(EndToEnd):
    """`[1, N, 7]`: centre, size, score, class and radians"""

    name = "end2end-obb"
    task = Rotated.task
    listing = Listing.CENTRED_ROWS
    branch = Angle()

    def encode_in_graph(self, op: Builder, found: Candidates) -> Value:
        assert found.extras is not None
        box, angle = decoding.emit_columns(op, found.extras, 0, 4), decoding.emit_columns(op, found.extras, 4)
        return decoding.emit_rows(op, Candidates(box, found.scores, angle))


class Yolov8RawObb(Yolov8Raw):
    """`[1, 64 + classes + 1, H, W]` for each level"""

    name = "yolov8-raw-obb"
    task = Rotated.task
    branch = Angle()


def _emit_centre_and_size(op: Builder, corners: Value) -> tuple[Value, Value]:
    low, high = decoding.emit_columns(op, corners, 0, 2), decoding.emit_columns(op, corners, 2, 4)
    return op.Mul(op.Add(low, high), 0.5), op.Sub(high, low)
