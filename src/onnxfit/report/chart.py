"""Curves of fractions, as SVG."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from onnxfit.report.page import tag
from onnxfit.vision.scorer import Curve

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 448, 12, 252
_COLOURS = 5  # In the style sheet.


def chart(curves: Sequence[Curve], names: Sequence[str]) -> Element:
    """Curves of one kind, with a name for each."""
    first = curves[0]
    low, high = first.xs[0], first.xs[-1]

    def across(x: float) -> float:
        return round(_LEFT + (x - low) / (high - low) * (_RIGHT - _LEFT), 1)

    def down(y: float) -> float:
        return round(_BOTTOM - y * (_BOTTOM - _TOP), 1)

    parts = []
    for percent in range(0, 101, 20):
        y = down(percent / 100)
        parts += [tag("path", d=f"M{_LEFT} {y}H{_RIGHT}", kind="grid"), tag("text", str(percent), x=38, y=y + 4)]
    parts += [tag("text", f"{x:.2g}", x=across(x), y=_BOTTOM + 16) for x in first.xs[:: max(len(first.xs) // 10, 1)]]
    parts.append(tag("text", first.x_label, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 34))
    parts.append(tag("text", f"{first.y_label}, %", transform=f"translate(14 {down(0.5)}) rotate(-90)"))
    keys = []
    for number, (curve, name) in enumerate(zip(curves, names)):
        points, series = " ".join(f"{across(x)} {down(y)}" for x, y in zip(curve.xs, curve.ys)), number % _COLOURS
        dashes = f"{10 - series} 4" if number else "none"  # A curve often lies on the first.
        parts.append(tag("path", d=f"M{points}", kind=f"curve series{series}", stroke_dasharray=dashes))
        keys.append(tag("span", f"— {name}", kind=f"key series{series}"))
    drawing = tag("svg", *parts, viewBox="0 0 460 292", kind="chart", role="img", aria_label=first.title)
    return tag("figure", tag("figcaption", first.title), drawing, tag("p", *keys))
