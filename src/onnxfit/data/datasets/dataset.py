"""What every reader of labelled pictures returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxfit.graph.dtypes import Array

CROWD = 0  # In the score column of a true box. Detections inside it count neither as right nor as wrong.
_MOST_NAMED = 5


class Numbering(Enum):
    """What the numbers of a data set's classes mean."""

    INDEX = auto()  # They are those of a model that was trained on it.
    ID = auto()  # Only their order may be.
    SORTED = auto()  # They count its folders.


@dataclass(frozen=True, kw_only=True)
class Classes:
    numbering: Numbering
    used: dict[int, Path]  # Those that have a label, each with the first file that has one.
    names: dict[int, str] = field(default_factory=dict)  # By rising number.
    count: int | None = None  # Unless the data set may know only some of them.


class Example(NamedTuple):
    """A row of the truth ends in its class. A box has its corners as fractions of the upright picture, then 1."""

    picture: Path
    truth: Array


@dataclass(kw_only=True)
class DataSet:
    kind: str
    origin: Path
    examples: list[Example]
    classes: Classes | None  # None if the pictures have no labels.
    files: list[Path] = field(default_factory=list)  # What was read, apart from the pictures.
    missing_labels: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    path: Path
    split: str | None = None
    images: Path | None = None  # Where the pictures of a COCO file are.


def unlabelled(origin: Path, pictures: list[Path]) -> DataSet:
    nothing = np.zeros((0, 1))
    return DataSet(kind="pictures", origin=origin, examples=[Example(path, nothing) for path in pictures], classes=None)


def some_of(items: Sequence[object]) -> str:
    shown = ", ".join(map(str, items[:_MOST_NAMED]))
    return shown if len(items) <= _MOST_NAMED else f"{shown} and {len(items) - _MOST_NAMED:,} more"
