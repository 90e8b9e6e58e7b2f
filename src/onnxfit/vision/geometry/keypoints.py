"""Keypoints: a body's joints, or a face's landmarks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxfit.data.datasets.dataset import CROWD, Annotation
from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.boxes import areas, intersections
from onnxfit.vision.geometry.upright import Colour, Detections, Geometry, ToPicture

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

# COCO's 17 joints: how much its labellers disagree on each, and which are joined.
_COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
_COCO_CHAINS = ((15, 13, 11, 12, 14, 16), (9, 7, 5, 6, 8, 10), (11, 5, 3, 1, 0, 2, 4, 6, 12), (1, 2))
_FILLED_SHARE = 0.53  # Of its box, by a person. Ultralytics takes that for the area of any object.
_CLOSE_SIGMA = 0.025
_LEAST_AREA = 32**2  # Rounding moves a point as far in a small box as in a large one.
_MOST_SCORE_DRIFT = 0.1
_SHOWN_SCORE = 0.5


@dataclass(frozen=True)
class Keypoints(Geometry):
    """The extra columns are x, y and a score for each point, and a shape is [points, 3]."""

    count: int

    task = "pose"
    noun = "keypoints"
    measure = "keypoint similarity"
    annotation = Annotation.KEYPOINTS

    def __str__(self) -> str:
        return f"{self.count} keypoints"

    @property
    def metadata(self) -> dict[str, str]:
        return super().metadata | {"kpt_shape": str([self.count, 3])}

    @property
    def skeleton(self) -> list[tuple[int, int]]:
        """The points that are joined. Only COCO's are known."""
        chains = _COCO_CHAINS if self.count == len(_COCO_SIGMAS) else ()
        return [ends for chain in chains for ends in pairwise(chain)]

    def shapes(self, rows: Array, prototypes: Array | None, to_picture: ToPicture) -> Array:
        points = rows[:, 6:].reshape(len(rows), self.count, 3)
        return np.concatenate([to_picture.points(points[..., :2]), points[..., 2:]], 2)

    def labelled_shapes(self, annotations: Array, picture: Size) -> Array:
        if wrong := [len(points) for points in annotations if len(points) != self.count]:
            raise ValueError(f"a label has {wrong[0]} keypoints, and the model gives {self.count}")
        return np.reshape(list(annotations), (-1, self.count, 3)) * [picture.width, picture.height, 1]

    def similarity(self, truth: Detections, found: Detections) -> Array:
        """COCO's OKS over the points that are labelled. A crowd counts by how much of a box lies inside it."""
        sigmas = _COCO_SIGMAS if self.count == len(_COCO_SIGMAS) else 1 / self.count
        is_labelled = truth.shapes[:, None, :, 2] > 0
        nearness = _nearness(truth, found, areas(truth.rows), sigmas) * is_labelled
        result = nearness.sum(2) / np.maximum(is_labelled.sum(2), 1)
        for index in np.flatnonzero(truth.rows[:, 4] == CROWD):
            result[index] = intersections(truth.rows[index], found.rows) / np.maximum(areas(found.rows), 1e-9)
        return result

    def agreement(self, right: Detections, got: Detections) -> Array:
        """That of the worst point, each held as closely as COCO holds an eye."""
        nearness = _nearness(right, got, np.maximum(areas(right.rows), _LEAST_AREA), _CLOSE_SIGMA)
        drift = np.abs(right.shapes[:, None, :, 2] - got.shapes[None, :, :, 2])
        return np.where(drift <= _MOST_SCORE_DRIFT, nearness, 0).min(2)

    def fields(self, shape: Array, picture: Size) -> dict[str, Any]:
        return {"keypoints": [[round(x, 2), round(y, 2), round(score, 4)] for x, y, score in shape.tolist()]}

    def label(self, row: Array, shape: Array, picture: Size) -> Array:
        points = (shape / [picture.width, picture.height, 1]).clip(0, [1, 1, 2])
        return np.concatenate([super().label(row, shape, picture), points.ravel()])

    def draw(self, pen: "ImageDraw", row: Array, shape: Array, *, scale: float, colour: Colour, width: int) -> None:
        super().draw(pen, row, shape, scale=scale, colour=colour, width=width)
        is_shown = (shape[:, 2] >= _SHOWN_SCORE) & np.isfinite(shape).all(1)
        places = shape[:, :2] * scale
        for ends in map(list, self.skeleton):
            if is_shown[ends].all():
                pen.line(places[ends].ravel().tolist(), colour, width)
        for x, y in places[is_shown].tolist():
            pen.ellipse((x - width, y - width, x + width, y + width), "white", colour)


def with_point_scores(places: Array, depth: int) -> Array:
    """[N, points * depth] as extra columns. Points that have no score get 1."""
    if depth == 3:
        return places
    points = places.reshape(len(places), places.shape[1] // 2, 2)
    return np.concatenate([points, np.ones_like(points[..., :1])], 2).reshape(len(places), places.shape[1] // 2 * 3)


def emit_point_scores(op: Builder, places: Value, depth: int) -> Value:
    if depth == 3:
        return places
    count = places.size(2) // 2
    one = op.Add(op.Mul(op.slice(places, 2, 0, 1), 0), 1)
    order = [column for point in range(count) for column in (2 * point, 2 * point + 1, 2 * count)]
    return op.Gather(op.concat([places, one], 2), order, axis=2)


def _nearness(truth: Detections, found: Detections, box_areas: Array, sigmas: Array | float) -> Array:
    """[true, found, points]"""
    gaps = np.square(truth.shapes[:, None, :, :2] - found.shapes[None, :, :, :2]).sum(3)
    return np.exp(-gaps / (8 * np.square(sigmas) * (_FILLED_SHARE * box_areas[:, None, None] + 1e-9)))
