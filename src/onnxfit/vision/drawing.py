"""Pictures with labelled detections."""

import colorsys
import io
from collections.abc import Sequence

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.labels import name_of


def colour_of(index: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 0.9)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw(
    picture: Array,
    found: Detections,
    names: Sequence[str] | None,
    caption: str = "",
    *,
    scale: float = 1,
    with_scores: bool = True,
) -> Array:
    """`scale` says how much smaller this picture is than that of the detections."""
    from PIL import Image, ImageDraw

    image = Image.fromarray(picture.astype(np.uint8))
    pen, size = ImageDraw.Draw(image), max(sum(image.size) // 70, 11)

    def tag(text: str, x: float, y: float, colour: tuple[int, int, int]) -> None:
        box = pen.textbbox((x, y), f" {text} ", font_size=size)
        pen.rectangle((x, y, box[2], y + size * 1.25), colour)
        pen.text((x, y), f" {text} ", "black", font_size=size)

    for row, shape in zip(found.rows[::-1], found.shapes[::-1]):
        found.geometry.draw(pen, row, shape, scale=scale, colour=colour_of(int(row[5])), width=max(size // 6, 2))
    for left, top, _, _, score, index in found.rows[::-1].tolist():
        name = name_of(int(index), names)
        text = f"{name} {score:.2f}" if with_scores else name
        tag(text, left * scale, max(top * scale - size * 1.25, 0), colour_of(int(index)))
    if caption:
        tag(caption, 0, image.height - size * 1.25, (255, 255, 255))
    return np.asarray(image)


def thumbnail(picture: Array, longest: int) -> Array:
    from PIL import Image

    height, width = (max(round(side * longest / max(picture.shape[:2])), 1) for side in picture.shape[:2])
    return np.asarray(Image.fromarray(picture).resize((width, height)))


def as_jpeg(*pictures: Array) -> bytes:
    """Pictures of one height, side by side."""
    from PIL import Image

    Image.fromarray(np.concatenate(pictures, 1)).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()
