"""Instance masks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxfit.data.datasets.dataset import CROWD, Annotation
from onnxfit.data.preprocessing import Size
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.vision.geometry.patch import Patch
from onnxfit.vision.geometry.upright import Colour, Detections, Geometry, ToPicture

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

_OPACITY = 110
_LEAST_AREA = 24**2  # Rounding flips a few pixels of any mask, which would be much of a tiny one.


@dataclass(frozen=True, kw_only=True)
class Masks(Geometry):
    """The extra columns weigh the prototypes, whose sum is above 0 in the mask. A shape is a `Patch` within the box."""

    channels_last: bool = False  # Of the prototypes.

    task = "segment"
    noun = "masks"
    measure = "mask IoU"
    annotation = Annotation.OUTLINE

    def shapes(self, rows: Array, prototypes: Array | None, to_picture: ToPicture) -> Array:
        return _objects(self._patch(row, box, prototypes, to_picture) for row, box in zip(rows, to_picture.boxes(rows)))

    def labelled_shapes(self, annotations: Array, picture: Size) -> Array:
        return _objects(Patch.of_outline(outline, picture) for outline in annotations)

    def similarity(self, truth: Detections, found: Detections) -> Array:
        shared, own, others = _counts(truth, found)
        return shared / np.maximum(np.where(truth.rows[:, 4:5] == CROWD, others, own + others - shared), 1)

    def agreement(self, right: Detections, got: Detections) -> Array:
        shared, own, others = _counts(right, got)
        union = own + others - shared
        return 1 - (union - shared) / np.maximum(union, _LEAST_AREA)

    def fields(self, shape: Patch, picture: Size) -> dict[str, Any]:
        return {"mask": {"size": list(picture), "counts": shape.run_lengths(picture)}}

    def label(self, row: Array, shape: Patch, picture: Size) -> Array:
        return (shape.polygon() / picture[::-1]).ravel()

    def draw(self, pen: "ImageDraw", row: Array, shape: Patch, *, scale: float, colour: Colour, width: int) -> None:
        from PIL import Image

        if shape.pixels.size:
            sides = [max(round(side * scale), 1) for side in shape.pixels.shape]
            stencil = Image.fromarray(shape.pixels * np.uint8(_OPACITY)).resize((sides[1], sides[0]))
            pen.bitmap((round(shape.left * scale), round(shape.top * scale)), stencil, colour)
        super().draw(pen, row, shape, scale=scale, colour=colour, width=width)

    def planes(self, prototypes: Array) -> Array:
        """[prototypes, height, width]"""
        return prototypes[0].transpose(2, 0, 1) if self.channels_last else prototypes[0]

    def emit_prototypes(self, op: Builder, output: Value) -> Value:
        """[batch, prototypes, height, width]"""
        return op.transpose(op.cast(output, dtypes.FLOAT), [0, 3, 1, 2] if self.channels_last else [0, 1, 2, 3])

    def _patch(self, row: Array, box: Array, prototypes: Array | None, to_picture: ToPicture) -> Patch:
        if not np.isfinite(box).all():
            return Patch(0, 0, np.zeros((0, 0), bool))
        left, top, right, bottom = map(math.ceil, box)
        (x_scale, y_scale), where = to_picture.scale, to_picture.where
        xs = (np.arange(left, right) + 0.5) / x_scale + where.left
        ys = (np.arange(top, bottom) + 0.5) / y_scale + where.top
        logits, (x0, y0, x1, y1) = self._logits(row, prototypes, to_picture.input)
        down = _interpolated(logits, (ys - y0) / max(y1 - y0, 1e-6))
        return Patch(left, top, _interpolated(down.T, (xs - x0) / max(x1 - x0, 1e-6)).T > 0)

    def _logits(self, row: Array, prototypes: Array | None, size: Size) -> tuple[Array, Iterable[float]]:
        """A map, and the corners of what it covers in the input."""
        assert prototypes is not None
        return np.tensordot(row[6:].astype(np.float32), self.planes(prototypes), 1), (0, 0, size.width, size.height)


@dataclass(frozen=True, kw_only=True)
class BoxMasks(Masks):
    """The extra columns are the mask itself: probabilities on a grid that covers the part of the box in the input."""

    grid: Size

    def _logits(self, row: Array, prototypes: Array | None, size: Size) -> tuple[Array, Iterable[float]]:
        return row[6:].reshape(self.grid) - 0.5, row[:4].clip(0, size[::-1] * 2)


def _interpolated(values: Array, shares: Array) -> Array:
    """Along the first axis, at these shares of its length."""
    places = (shares * len(values) - 0.5).clip(0, len(values) - 1)
    low, weights = places.astype(int), (places % 1).astype(np.float32)[:, None]
    return values[low] * (1 - weights) + values[np.minimum(low + 1, len(values) - 1)] * weights


def _counts(first: Detections, second: Detections) -> tuple[Array, Array, Array]:
    """The pixels of each pair and of either side, shaped to broadcast. Only masks of one class are compared."""
    shared = np.zeros((len(first), len(second)))
    for one, other in np.argwhere(first.rows[:, 5:6] == second.rows[:, 5]):
        shared[one, other] = first.shapes[one].shared(second.shapes[other])
    own, others = (np.array([patch.area for patch in side.shapes], float) for side in (first, second))
    return shared, own[:, None], others


def _objects(patches: Iterable[Patch]) -> Array:
    return np.fromiter(patches, object)
