"""Ultralytics' pose estimation: x, y and perhaps a score for each keypoint."""

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision import decoding, tracing
from onnxfit.vision.branch import Branch, Cells, Extra, literal
from onnxfit.vision.geometry.keypoints import Keypoints, emit_point_scores, with_point_scores
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.heads.yolov8 import Yolov8
from onnxfit.vision.heads.yolov8_raw import Yolov8Raw
from onnxfit.vision.tracing import Makers

_DEPTHS = (2, 3)


class Points(Branch):
    def read(self, facts: ModelFacts, seen: Makers | None) -> Extra | None:
        shape = _stated_shape(facts) or (seen and (_reshaped(seen) or _only_shape(len(seen))))
        if shape:
            return Extra(shape[0] * shape[1], Keypoints(shape[0]))
        if facts.is_named:
            raise UsageError(
                "neither the metadata nor the graph says how many keypoints the model has; state them and their "
                "numbers each, as in `onnxfit edit MODEL --metadata kpt_shape=[17,3] -o OUT`"
            )
        return None

    def evidence(self, layout: Layout, facts: ModelFacts, seen: Makers) -> str | None:
        if shape := _reshaped(seen):
            return f"the rest passes a Reshape to {shape[0]} points of {shape[1]} numbers"
        if layout.strides and tracing.runs(seen) == [("Conv", len(seen))] and len(seen) > 1:
            return f"a third has {len(seen)} numbers for points"
        return None

    def units(self, layout: Layout, width: int) -> list[float]:
        return [layout.size.width, layout.size.height, 1.0][: width // _count(layout)] * _count(layout)

    def from_cells(self, layout: Layout, corners: Array, raw: Array, cells: Cells) -> tuple[Array, Array]:
        points, (gain, origins) = raw.reshape(len(raw), _count(layout), -1), _places(cells)
        places = points[..., :2] * gain + origins
        return corners, np.concatenate([places, decoding.sigmoid(points[..., 2:])], 2).reshape(raw.shape)

    def emit_from_cells(
        self, op: Builder, layout: Layout, corners: Value, raw: Value, cells: Cells
    ) -> tuple[Value, Value]:
        points, (gain, origins) = op.Reshape(raw, [0, 0, _count(layout), raw.size(2) // _count(layout)]), _places(cells)
        places = op.Add(op.Mul(op.slice(points, 3, 0, 2), gain), origins)
        scores = [op.Sigmoid(op.slice(points, 3, 2))] if points.size(3) == 3 else []
        return corners, op.Reshape(op.concat([places, *scores], 3), [0, 0, raw.size(2)])

    def finish(self, layout: Layout, corners: Array, columns: Array) -> tuple[Array, Array]:
        return corners, with_point_scores(columns, columns.shape[1] // _count(layout))

    def emit_finish(self, op: Builder, layout: Layout, corners: Value, columns: Value) -> tuple[Value, Value]:
        return corners, emit_point_scores(op, columns, columns.size(2) // _count(layout))


class Yolov8Pose(Yolov8):
    """`[1, 4 + classes + points * (2 or 3), N]`"""

    name = "yolov8-pose"
    task = Keypoints.task
    branch = Points()


class EndToEndPose(EndToEnd):
    """`[1, N, 6 + points * (2 or 3)]`"""

    name = "end2end-pose"
    task = Keypoints.task
    branch = Points()


class Yolov8RawPose(Yolov8Raw):
    """`[1, 64 + classes + points * (2 or 3), H, W]` for each level"""

    name = "yolov8-raw-pose"
    task = Keypoints.task
    branch = Points()


def _stated_shape(facts: ModelFacts) -> tuple[int, int] | None:
    match literal(facts.metadata, "kpt_shape"):
        case [int(count), int(depth)] if count > 0 and depth in _DEPTHS:
            return count, depth
    return None


def _reshaped(seen: Makers) -> tuple[int, int] | None:
    """The columns were [1, points, numbers, N] before a Reshape."""
    node = seen[0] if len(set(seen)) == 1 else None
    if node is None or node.op != "Reshape" or not (points := node.inputs[0]).is_static or points.rank != 4:
        return None
    count, depth = points.sizes[1:3]
    return (count, depth) if depth in _DEPTHS and count * depth == len(seen) else None


def _only_shape(width: int) -> tuple[int, int] | None:
    shapes = [(width // depth, depth) for depth in _DEPTHS if width % depth == 0]
    return shapes[0] if len(shapes) == 1 else None


def _count(layout: Layout) -> int:
    assert isinstance(layout.geometry, Keypoints)
    return layout.geometry.count


def _places(cells: Cells) -> tuple[Array, Array]:
    """What multiplies a raw offset, and what is then added."""
    gain, origins = (2, cells.places) if cells.has_bins else (1, cells.places + 0.5)
    return (gain * cells.strides)[:, None], (origins * cells.strides)[:, None]
