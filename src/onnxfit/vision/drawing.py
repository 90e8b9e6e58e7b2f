"""Pictures with labelled boxes."""

import colorsys
import io
from collections.abc import Sequence

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.vision.labels import name_of


def colour_of(index: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 0.9)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw(
    picture: Array, rows: Array, names: Sequence[str] | None, caption: str = "", *, with_scores: bool = True
) -> Array:
    from PIL import Image, ImageDraw

    image = Image.fromarray(picture.astype(np.uint8))
    pen, size = ImageDraw.Draw(image), max(sum(image.size) // 70, 11)

    def tag(text: str, x: float, y: float, colour: tuple[int, int, int]) -> None:
        box = pen.textbbox((x, y), f" {text} ", font_size=size)
        pen.rectangle((x, y, box[2], y + size * 1.25), colour)
        pen.text((x, y), f" {text} ", "black", font_size=size)

    for left, top, right, bottom, score, index in rows[::-1].tolist():
        colour = colour_of(int(index))
        pen.rectangle((left, top, max(right, left), max(bottom, top)), outline=colour, width=max(size // 6, 2))
        name = name_of(int(index), names)
        tag(f"{name} {score:.2f}" if with_scores else name, left, max(top - size * 1.25, 0), colour)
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
