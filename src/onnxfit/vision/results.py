"""The detections of a picture, as values and as YOLO's text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxfit.data.preprocessing import Size
from onnxfit.documents import UNLESS_NONE
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.labels import name_of


@dataclass(frozen=True)
class Detection:
    """All places are in the picture's pixels. The last three are None unless the model has that head."""

    xyxy: list[float]
    conf: float
    cls: int
    name: str
    keypoints: list[list[float]] | None = field(default=None, metadata=UNLESS_NONE)  # x, y and a score for each
    rotated: list[float] | None = field(default=None, metadata=UNLESS_NONE)  # Centre, size and radians.
    mask: dict[str, Any] | None = field(default=None, metadata=UNLESS_NONE)  # COCO's uncompressed run lengths.


@dataclass(frozen=True)
class Picture:
    path: Path
    width: int
    height: int
    detections: list[Detection]
    frame: int | None = field(default=None, metadata=UNLESS_NONE)  # In a video, from 1.


def detections_of(found: Detections, picture: Size, names: list[str] | None) -> list[Detection]:
    return [
        Detection(
            xyxy=[round(x, 2) for x in box],
            conf=round(score, 4),
            cls=int(index),
            name=name_of(int(index), names),
            **found.geometry.fields(shape, picture),
        )
        for (*box, score, index), shape in zip(found.rows.tolist(), found.shapes)
    ]


def as_yolo_text(found: Detections, picture: Size, *, with_confidence: bool) -> bytes:
    """An empty mask has no polygon, and so no line."""
    lines = []
    for row, shape in zip(found.rows, found.shapes):
        if len(places := found.geometry.label(row, shape, picture)):
            numbers = [row[5], *places, row[4]] if with_confidence else [row[5], *places]
            lines.append(" ".join(f"{number:g}" for number in numbers) + "\n")
    return "".join(lines).encode()
