"""What every reader of labelled pictures returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array

CROWD = 0  # In the score column of a true box. Detections inside it count neither as right nor as wrong.
_MOST_NAMED = 5


class Numbering(Enum):
    """What the numbers of a data set's classes mean."""

    INDEX = auto()  # They are those of a model that was trained on it.
    ID = auto()  # Only their order may be.
    SORTED = auto()  # They count its folders.


class Annotation(Enum):
    """What a label may have beside its box. Places are fractions of the upright picture."""

    OUTLINE = auto()  # A list of polygons as [points, 2], or COCO's run lengths.
    KEYPOINTS = auto()  # [points, 3]: x, y, and 0 for a point that is not labelled.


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
    annotations: Array | None = None  # An object for each row, if they were asked for and the data set has them.

    def where(self, is_kept: Array) -> "Example":
        annotations = None if self.annotations is None else self.annotations[is_kept]
        return Example(self.picture, self.truth[is_kept], annotations)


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
    annotation: Annotation | None = None  # What to read beside the boxes.


def unlabelled(origin: Path, pictures: list[Path]) -> DataSet:
    nothing = np.zeros((0, 1))
    return DataSet(kind="pictures", origin=origin, examples=[Example(path, nothing) for path in pictures], classes=None)


def annotate(data: DataSet, annotations: list[list[object]], wanted: Annotation) -> None:
    """For each example and row, with None for a label that has only a box. Either all or none may lack one."""
    lacking = [example.picture for example, own in zip(data.examples, annotations) if any(x is None for x in own)]
    if all(x is None for own in annotations for x in own):
        return
    if lacking:
        raise UsageError(
            f"some labels have their {wanted.name.lower()}, and others only a box, as in: {some_of(lacking)}"
        )
    pairs = zip(data.examples, annotations)
    data.examples = [example._replace(annotations=np.fromiter(own, object)) for example, own in pairs]


def some_of(items: Sequence[object]) -> str:
    shown = ", ".join(map(str, items[:_MOST_NAMED]))
    return shown if len(items) <= _MOST_NAMED else f"{shown} and {len(items) - _MOST_NAMED:,} more"


def is_blank(annotation: object) -> bool:
    """Keypoints of which none is labelled. COCO scores such an object as it does a crowd."""
    return isinstance(annotation, np.ndarray) and not annotation[:, 2].any()
