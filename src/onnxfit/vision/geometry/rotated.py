"""Rotated boxes. The width lies along (cos, sin) of the angle, with y down."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxfit.data.datasets.dataset import CROWD, Annotation
from onnxfit.data.preprocessing import Size
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.boxes import intersections
from onnxfit.vision.geometry.upright import (
    LENGTH_UNITS,
    Colour,
    Detections,
    Geometry,
    Pair,
    ToPicture,
    emit_without_nan,
)

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

_LEAST_SIDE = 0.05  # In length units, about a pixel. Its square is still a normal half number.
_TINY = 1e-9
_FAR = 5  # At this many spreads apart, the coefficient is below `_TINY`.


@dataclass(frozen=True)
class Rotated(Geometry):
    """The extra columns, and a shape, are a centre, a size and radians. The corners are those of the box around it."""

    task = "obb"
    noun = "rotated boxes"
    measure = "rotated IoU"
    annotation = Annotation.OUTLINE
    removed_boxes_remove = True  # As in Ultralytics' own NMS for them.

    def overlaps(self, row: Array, rows: Array) -> Array:
        """ProbIoU: 1 less the Hellinger distance of two Gaussians that have the boxes' moments."""
        own, others = row[None, 6:].astype(float), rows[:, 6:].astype(float)
        xx, yy, xy = _moments(own) + _moments(others)
        (dx, dy), spread = (own[:, :2] - others[:, :2]).T, np.maximum(xx * yy - xy**2, _TINY)
        apart = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * spread)
        unlike = np.log(36 * spread / np.maximum(own[:, 2:4].prod() * others[:, 2:4].prod(1), _TINY)) / 2
        return 1 - np.sqrt(np.maximum(1 - np.exp(-apart - unlike), 0))

    def emit_terms(self, op: Builder, boxes: Value, extras: Value | None, size: Size, iou: float) -> Value:
        assert extras is not None
        scale = LENGTH_UNITS / max(size)
        # The centres are halved, since the distance has a quarter of their gap's square.
        units = emit_without_nan(op, op.Mul(extras, [scale / 2, scale / 2, scale, scale, 1]))
        centre, sides, angle = op.several("Split", 3, units, [2, 2, 1], axis=2)
        sides = op.Mul(op.Clip(sides, _LEAST_SIDE, 4 * LENGTH_UNITS), 12**-0.5)
        long, short = op.several("Split", 2, _square(op, sides), [1, 1], axis=2)
        cos, sin = op.Cos(angle), op.Sin(angle)
        level, steep = _square(op, cos), _square(op, sin)
        xx, yy = (op.Add(op.Mul(long, a), op.Mul(short, b)) for a, b in ((level, steep), (steep, level)))
        xy = op.Mul(op.Sub(long, short), op.Mul(cos, sin))
        log_size = op.Mul(op.Add(op.Log(op.Mul(long, 4)), op.Log(short)), 0.25)
        return op.concat([centre, xx, yy, xy, op.Min(long, short), log_size], 2)

    def emit_excess(self, op: Builder, pairs: list[Pair], iou: float) -> Value:
        """The Bhattacharyya coefficient, less that which gives a ProbIoU of `iou`.

        The Cholesky factors of each pair's summed moments are lengths, which half holds. No pair needs a logarithm.
        """
        x, y, xx, yy, xy, (thinnest, _), log_sizes = pairs
        wide = op.Sqrt(op.Add(*xx))
        lean = op.Div(op.Add(*xy), wide)
        high = op.Sqrt(op.Max(op.Sub(op.Add(*yy), _square(op, lean)), thinnest))  # Only rounding could go below.
        dx = op.Clip(op.Div(op.Sub(*x), wide), -_FAR, _FAR)
        dy = op.Clip(op.Div(op.Sub(op.Sub(*y), op.Mul(lean, dx)), high), -_FAR, _FAR)
        shared = op.Exp(op.Sub(op.Sub(op.Add(*log_sizes), _square(op, dx)), _square(op, dy)))
        return op.Sub(op.Div(shared, op.Mul(wide, high)), max(1 - (1 - iou) ** 2, _TINY))

    def shapes(self, rows: Array, prototypes: Array | None, to_picture: ToPicture) -> Array:
        return _from_corners(to_picture.points(corners_of(rows[:, 6:])))

    def labelled_shapes(self, annotations: Array, picture: Size) -> Array:
        if not all(isinstance(outline, list) and [len(loop) for loop in outline] == [4] for outline in annotations):
            raise ValueError("a label is not the four corners of a rotated box")
        return _from_corners(np.reshape(list(annotations), (-1, 4, 2)) * picture[::-1])

    def similarity(self, truth: Detections, found: Detections) -> Array:
        result, corners = np.zeros((len(truth), len(found))), corners_of(found.shapes)
        found_areas = np.abs(found.shapes[:, 2] * found.shapes[:, 3])
        for index, (row, own) in enumerate(zip(truth.rows, corners_of(truth.shapes))):
            for other in np.flatnonzero(intersections(row, found.rows) > 0):
                shared = _area(_clipped(own, corners[other]))
                union = found_areas[other] + (0 if row[4] == CROWD else _area(own) - shared)
                result[index, other] = shared / max(union, _TINY)
        return result

    def fields(self, shape: Array, picture: Size) -> dict[str, Any]:
        *box, angle = shape.tolist()
        return {"rotated": [*(round(number, 2) for number in box), round(angle, 5)]}

    def label(self, row: Array, shape: Array, picture: Size) -> Array:
        return (corners_of(shape[None])[0] / picture[::-1]).ravel()

    def draw(self, pen: "ImageDraw", row: Array, shape: Array, *, scale: float, colour: Colour, width: int) -> None:
        corners = corners_of(shape[None])[0] * scale
        pen.line(corners[[0, 1, 2, 3, 0]].ravel().tolist(), colour, width)


def corners_of(rotated: Array) -> Array:
    """[N, 4, 2], clockwise on the picture."""
    cos, sin = np.cos(rotated[:, 4]), np.sin(rotated[:, 4])
    along, down = np.column_stack([cos, sin]) * rotated[:, 2:3] / 2, np.column_stack([-sin, cos]) * rotated[:, 3:4] / 2
    return rotated[:, None, :2] + np.stack([-along - down, along - down, along + down, down - along], 1)


def upright_around(rotated: Array) -> Array:
    corners = corners_of(rotated)
    return np.column_stack([corners.min(1), corners.max(1)])


def emit_upright_around(op: Builder, rotated: Value) -> Value:
    centre, half, angle = (
        op.slice(rotated, 2, 0, 2),
        op.Mul(op.slice(rotated, 2, 2, 4), 0.5),
        op.slice(rotated, 2, 4, 5),
    )
    swapped = op.Gather(half, [1, 0], axis=2)
    reach = op.Add(op.Abs(op.Mul(half, op.Cos(angle))), op.Abs(op.Mul(swapped, op.Sin(angle))))
    return op.concat([op.Sub(centre, reach), op.Add(centre, reach)], 2)


def _square(op: Builder, x: Value) -> Value:
    return op.Mul(x, x)


def _from_corners(corners: Array) -> Array:
    """A quadrangle that is not quite a rectangle gets its mean sides."""
    along = (corners[:, 1] - corners[:, 0] + corners[:, 2] - corners[:, 3]) / 2
    down = (corners[:, 3] - corners[:, 0] + corners[:, 2] - corners[:, 1]) / 2
    sides = np.hypot(*along.T), np.hypot(*down.T)
    return np.column_stack([corners.mean(1), *sides, np.arctan2(along[:, 1], along[:, 0])])


def _moments(rotated: Array) -> Array:
    """xx, yy and xy of each box."""
    (long, short), cos, sin = np.square(rotated[:, 2:4]).T / 12, np.cos(rotated[:, 4]), np.sin(rotated[:, 4])
    return np.array([long * cos**2 + short * sin**2, long * sin**2 + short * cos**2, (long - short) * cos * sin])


def _clipped(polygon: Array, window: Array) -> Array:
    """By Sutherland and Hodgman. The window is convex and clockwise."""
    for start, end in zip(window, np.roll(window, -1, 0)):
        depths = (polygon - start) @ [start[1] - end[1], end[0] - start[0]]
        kept = []
        for index, (point, depth) in enumerate(zip(polygon, depths)):
            if (depth >= 0) != (depths[index - 1] >= 0):
                kept.append(point + (polygon[index - 1] - point) * depth / (depth - depths[index - 1]))
            if depth >= 0:
                kept.append(point)
        polygon = np.reshape(kept, (-1, 2))
    return polygon


def _area(polygon: Array) -> float:
    x, y = polygon.T
    return abs(float(x @ np.roll(y, -1) - y @ np.roll(x, -1))) / 2
