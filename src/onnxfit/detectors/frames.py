"""Fits a picture to a model's input, and maps boxes back."""

from typing import NamedTuple

import numpy as np

from onnxfit.detectors.layout import PADDING_PIXEL, Pixels
from onnxfit.graph.dtypes import Array


class Placement(NamedTuple):
    """Where a frame lies in the input, in the input's pixels."""

    top: int
    left: int
    height: int
    width: int

    def to_frame(self, boxes: Array, frame: tuple[int, ...]) -> Array:
        extent = np.array([frame[1], frame[0]] * 2)
        return ((boxes - [self.left, self.top] * 2) / ([self.width, self.height] * 2) * extent).clip(0, extent)


def place(frame: tuple[int, ...], size: tuple[int, int], fit: str) -> Placement:
    if fit in ("stretch", "nearest"):
        return Placement(0, 0, *size)
    scale = min(size[0] / frame[0], size[1] / frame[1])
    height, width = (max(round(length * scale), 1) for length in frame[:2])
    centred = fit == "letterbox"
    return Placement((size[0] - height) // 2 * centred, (size[1] - width) // 2 * centred, height, width)


def resized(picture: Array, height: int, width: int, nearest: bool) -> Array:
    """Nearest as detectNet samples, or bilinear as OpenCV does, which unlike Pillow does not smooth first."""
    result = picture.astype(np.float32)
    for axis, count in enumerate((height, width)):
        length = picture.shape[axis]
        if nearest:
            result = result.take((np.arange(count, dtype=np.float32) * (np.float32(length) / count)).astype(int), axis)
            continue
        source = ((np.arange(count) + 0.5) * length / count - 0.5).clip(0, length - 1)
        low, weight = source.astype(int), (source % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result = result.take(low, axis) * (1 - weight) + result.take(np.minimum(low + 1, length - 1), axis) * weight
    return result.round()


def as_input(picture: Array, size: tuple[int, int], pixels: Pixels, where: Placement, nearest: bool) -> Array:
    """[1, 3, height, width]"""
    canvas = np.full((*size, 3), PADDING_PIXEL, np.float32)
    canvas[where.top : where.top + where.height, where.left : where.left + where.width] = resized(
        picture, where.height, where.width, nearest
    )
    ordered = canvas[..., ::-1] if pixels.bgr else canvas
    return ((ordered - np.array(pixels.mean)) / np.array(pixels.std)).astype(np.float32).transpose(2, 0, 1)[None]
