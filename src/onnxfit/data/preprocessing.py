"""How a picture becomes a model's input, and how a box in the input is found in the picture again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxfit.backports import StrEnum
from onnxfit.data.pixel_units import require_byte_units
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array

PADDING_PIXEL = 114


class Fit(StrEnum):
    """How a picture is brought to the input's size."""

    STRETCH = "stretch"
    NEAREST = "nearest"  # Stretched without interpolation.
    LETTERBOX = "letterbox"
    CORNER = "corner"  # Padded right and below.

    @property
    def keeps_aspect_ratio(self) -> bool:
        return self in (Fit.LETTERBOX, Fit.CORNER)


_FIT_TEXTS = {
    Fit.STRETCH: "stretched to the input's size",
    Fit.NEAREST: "stretched to the input's size by nearest neighbour",
    Fit.LETTERBOX: "letterboxed",
    Fit.CORNER: "padded right and below",
}


@dataclass(frozen=True)
class Preparation:
    """How a picture becomes numbers: fitted to the input's size, then `(pixel - mean) / std` on 0 to 255."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (255.0,)
    bgr: bool = False
    fit: Fit = Fit.STRETCH
    padding: int = PADDING_PIXEL  # The grey around a picture that keeps its aspect ratio.

    def __post_init__(self) -> None:
        require_byte_units(self.mean, self.std)

    def __str__(self) -> str:
        padding = " in black" if self.padding == 0 and Fit(self.fit).keeps_aspect_ratio else ""
        return f"{_FIT_TEXTS[self.fit]}{padding}, {normalisation_text(self)}"


IMAGENET = Preparation(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


def normalisation_text(preparation: Preparation) -> str:
    mean, std = (",".join(f"{number:g}" for number in numbers) for numbers in (preparation.mean, preparation.std))
    return f"{'BGR' if preparation.bgr else 'RGB'}, (pixel - {mean}) / {std}"


def require_suited(preparation: Preparation, channels: int) -> None:
    mean, std = preparation.mean, preparation.std
    if {len(mean), len(std)} - {1, channels} or 0 in std or not np.isfinite([*mean, *std]).all():
        raise UsageError("--mean and --std take one number, or one for each channel, and --std cannot be 0")


class Size(NamedTuple):
    height: int
    width: int


class Placement(NamedTuple):
    """Where a picture lies in the input, in the input's pixels."""

    height: int
    width: int
    top: int = 0
    left: int = 0


def place(shape: tuple[int, ...], size: Size, fit: Fit) -> Placement:
    """`shape` starts with the picture's height and width."""
    if not Fit(fit).keeps_aspect_ratio:
        return Placement(*size)
    scale = min(size.height / shape[0], size.width / shape[1])
    height, width = (max(round(length * scale), 1) for length in shape[:2])
    if fit == Fit.CORNER:
        return Placement(height, width)
    return Placement(height, width, top=(size.height - height) // 2, left=(size.width - width) // 2)


def resized(picture: Array, height: int, width: int, *, nearest: bool = False) -> Array:
    """Nearest as jetson-inference samples, or bilinear as OpenCV does, which unlike Pillow does not smooth first."""
    result = picture.astype(np.float32)
    for axis, count in enumerate((height, width)):
        length = picture.shape[axis]
        if count == length:
            continue
        if nearest:
            step = np.float32(length) / np.float32(count)
            result = result.take((np.arange(count, dtype=np.float32) * step).astype(int), axis)
            continue
        source = ((np.arange(count) + 0.5) * length / count - 0.5).clip(0, length - 1)
        low, weight = source.astype(int), (source % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        result = result.take(low, axis) * (1 - weight) + result.take(np.minimum(low + 1, length - 1), axis) * weight
    return result.round()


def preprocess(picture: Array, size: Size, preparation: Preparation, where: Placement | None = None) -> Array:
    """From [height, width, channels] to [1, channels, height, width]. `where` overrides the fit's own placement."""
    where = where or place(picture.shape, size, preparation.fit)
    canvas = np.full((*size, picture.shape[2]), preparation.padding, np.float32)
    rows, columns = slice(where.top, where.top + where.height), slice(where.left, where.left + where.width)
    canvas[rows, columns] = resized(picture, where.height, where.width, nearest=preparation.fit == Fit.NEAREST)
    ordered = canvas[..., ::-1] if preparation.bgr else canvas
    mean, std = (np.reshape(numbers, (-1, 1, 1)) for numbers in (preparation.mean, preparation.std))
    return ((np.ascontiguousarray(ordered.transpose(2, 0, 1)) - mean) / std).astype(np.float32)[None]
