"""A picture of the error by depth."""

import io
import math
from collections.abc import Sequence

_WIDTH, _HEIGHT, _MARGIN = 900, 380, 56
_DECADES = range(-8, 2)


def error_plot(errors: Sequence[float], first_wrong: int | None, caption: str) -> bytes:
    """A PNG. Errors are shares of each tensor's range; zero sits on the floor and infinity on the ceiling."""
    from PIL import Image, ImageDraw

    def place(index: float, error: float) -> tuple[float, float]:
        level = min(max(math.log10(error) if error else -math.inf, _DECADES[0]), _DECADES[-1])
        x = _MARGIN + index / max(len(errors) - 1, 1) * (_WIDTH - 2 * _MARGIN)
        return x, _HEIGHT - _MARGIN - (level - _DECADES[0]) / (len(_DECADES) - 1) * (_HEIGHT - 2 * _MARGIN)

    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    for decade in _DECADES:
        y = place(0, 10.0**decade)[1]
        draw.line([(_MARGIN, y), (_WIDTH - _MARGIN, y)], "#dddddd")
        draw.text((_MARGIN - 6, y), f"1e{decade}", "black", anchor="rm", font_size=12)
    points = [place(index, error) for index, error in enumerate(errors)]
    draw.line(points, "#1f77b4", 2)
    if first_wrong is not None:
        x, y = points[first_wrong]
        draw.ellipse([x - 5, y - 5, x + 5, y + 5], "#d62728")
    draw.text((_MARGIN, 20), caption, "black", font_size=14)
    axis = f"{len(errors)} tensors in order of execution; the largest error as a share of each one's range"
    draw.text((_WIDTH / 2, _HEIGHT - 24), axis, "black", anchor="mm", font_size=12)
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
