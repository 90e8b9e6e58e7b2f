"""The detections of a picture, as values and as files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.version import SCHEMA_VERSION
from onnxfit.vision.labels import name_of


@dataclass(frozen=True)
class Detection:
    xyxy: list[float]
    conf: float
    cls: int
    name: str


@dataclass(frozen=True)
class Picture:
    path: Path
    width: int
    height: int
    detections: list[Detection]


def detections_of(rows: Array, names: list[str] | None) -> list[Detection]:
    return [
        Detection(
            xyxy=[round(x, 2) for x in box], conf=round(score, 4), cls=int(index), name=name_of(int(index), names)
        )
        for *box, score, index in rows.tolist()
    ]


def as_json(pictures: list[Picture]) -> bytes:
    entries = [asdict(picture) | {"path": picture.path.name} for picture in pictures]
    return json.dumps({"schema_version": SCHEMA_VERSION, "pictures": entries}, indent=1).encode()


def as_yolo_text(rows: Array, picture: Array, *, with_confidence: bool) -> bytes:
    extent = np.array([picture.shape[1], picture.shape[0]])
    columns = [rows[:, 5], (rows[:, :2] + rows[:, 2:4]) / 2 / extent, (rows[:, 2:4] - rows[:, :2]) / extent]
    if with_confidence:
        columns.append(rows[:, 4])
    return "".join(" ".join(f"{number:g}" for number in row) + "\n" for row in np.column_stack(columns)).encode()
