"""YOLO's labels: a text file for each picture, with a line for each object."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnxfit.data.datasets.dataset import (
    CROWD,
    Annotation,
    Classes,
    DataSet,
    Example,
    Numbering,
    annotate,
    is_blank,
    some_of,
)
from onnxfit.errors import UsageError
from onnxfit.files.text_files import read_text
from onnxfit.graph.dtypes import Array
from onnxfit.text import counted

PICTURE_FOLDERS = ("images", "jpegimages")
NAMES_FILES = ("classes.txt", "obj.names")  # Of LabelImg and Label Studio, and of Darknet and CVAT.
_SLACK = 0.01  # Rounding can put a box just outside its picture.
_MOST_CLASSES = 1 << 24


class LineForm(NamedTuple):
    points: tuple[int, int] = (0, 0)  # The keypoints that follow each box, and the numbers of each.
    wanted: Annotation | None = None

    @property
    def point_values(self) -> int:
        return self.points[0] * self.points[1]


def label_files(pictures: list[Path]) -> list[Path] | None:
    """Under `labels` in place of `images`, or else beside the pictures. None if neither place has any."""
    for place in (_in_labels_folder, _beside):
        files = [place(picture) for picture in pictures]
        if any(file.is_file() for file in files):
            return files
    return None


def missing_all(pictures: list[Path]) -> UsageError:
    return UsageError(f"no picture has a label file; that of {pictures[0]} would be {_in_labels_folder(pictures[0])}")


def read_labels(
    origin: Path, pictures: list[Path], files: list[Path], names: list[str] | None, form: LineForm
) -> DataSet:
    examples, annotations, missing, used, seen = [], [], [], dict[int, Path](), Counter[str]()
    for picture, file in zip(pictures, files):
        if not os.path.lexists(file):
            missing.append(file)
        rows, own = _read_file(file, names, form, seen) if os.path.lexists(file) else (np.zeros((0, 6)), [])
        for index in rows[:, 5]:
            used.setdefault(int(index), file)
        examples.append(Example(picture, rows))
        annotations.append(own)
    classes = Classes(
        numbering=Numbering.INDEX, used=used, names=dict(enumerate(names or ())), count=len(names) if names else None
    )
    data = DataSet(kind="YOLO labels", origin=origin, examples=examples, classes=classes, files=list(files))
    if form.wanted:
        annotate(data, annotations, form.wanted)
    if missing:
        data.missing_labels = missing
        data.warnings.append(
            f"{len(missing):,} of {counted(len(pictures), 'label file')} are missing, and their pictures count as "
            f"empty: {some_of(missing)}"
        )
    if seen["polygon"] and form.wanted is not Annotation.OUTLINE:
        data.notes.append(
            f"the box around each of {counted(seen['polygon'], 'polygon')} is used; keypoints would need a YAML's "
            "kpt_shape"
        )
    if seen["repeat"]:
        data.notes.append(f"a label that repeats another counts once: {counted(seen['repeat'], 'line')}")
    return data


def unclaimed(files: list[Path]) -> list[Path]:
    """The other text files in the folders of these label files."""
    beside = {path for folder in {file.parent for file in files} for path in folder.glob("[!.]*.txt")}
    return sorted(path for path in beside - set(files) if path.name not in NAMES_FILES)


def _beside(picture: Path) -> Path:
    return picture.with_suffix(".txt")


def _in_labels_folder(picture: Path) -> Path:
    parts = list(Path(os.path.abspath(_beside(picture))).parts)  # noqa: PTH100 Links are not to be resolved.
    places = [place for place, part in enumerate(parts[:-1]) if part.lower() in PICTURE_FOLDERS]
    if places:
        parts[places[-1]] = "Labels" if parts[places[-1]] == "Images" else "labels"
    return Path(*parts)


def _read_file(file: Path, names: list[str] | None, form: LineForm, seen: Counter[str]) -> tuple[Array, list[object]]:
    """The rows, and the annotation of each if one is wanted."""
    labels: dict[object, tuple[list[float], Array | list[Array] | None]] = {}
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not (words := line.split()):
            continue
        try:
            row = _row(words, len(names) if names else _MOST_CLASSES, form.point_values)
        except ValueError as fault:
            raise UsageError(f"{file}, line {number}: {fault}") from fault
        seen["polygon"] += len(words) > 5 + form.point_values
        numbers = tuple(map(float, words[1:])) if form.wanted else ()
        seen["repeat"] += (row, numbers) in labels
        annotation = _annotation(numbers, form)
        labels[row, numbers] = [*row[:4], CROWD if is_blank(annotation) else row[4], row[5]], annotation
    rows = np.array([row for row, _ in labels.values()], float).reshape(-1, 6)
    return rows, [annotation for _, annotation in labels.values()] if form.wanted else []


def _annotation(numbers: tuple[float, ...], form: LineForm) -> Array | list[Array] | None:
    if len(numbers) <= 4:
        return None
    if form.wanted is Annotation.OUTLINE:
        return None if form.point_values else [np.reshape(numbers, (-1, 2))]
    if form.points[1] not in (2, 3):
        return None
    points = np.reshape(numbers[4:], form.points)
    return points if form.points[1] == 3 else np.column_stack([points, (points >= 0).all(1) & points.any(1)])


def _row(words: list[str], classes: int, point_values: int) -> tuple[float, ...]:
    index, *numbers = map(_number, words)
    is_polygon = not point_values and len(numbers) >= 6 and len(numbers) % 2 == 0
    if not is_polygon and len(numbers) not in (4, 4 + point_values):
        wanted = f"{5 + point_values} with the keypoints" if point_values else "a class and the points of a polygon"
        raise ValueError(f"it has {counted(len(words), 'number')}, and a label is `class cx cy w h`, or {wanted}")
    if not index.is_integer() or index < 0:
        raise ValueError(f"the class {words[0]} is not a whole number from 0")
    if index >= classes:
        raise ValueError(f"the class is {words[0]}, and the data set's last is {classes - 1}")
    numbers = numbers if is_polygon else numbers[:4]
    slack = 1 if len(numbers) == 8 else _SLACK  # A rotated box's corner may lie well outside.
    for word, value in zip(words[1:], numbers):
        if not -slack <= value <= 1 + slack:
            raise ValueError(f"{word} is not a fraction of the picture's size, from 0 to 1")
    if is_polygon:
        xs, ys = numbers[::2], numbers[1::2]
        return min(xs), min(ys), max(xs), max(ys), 1, index
    x, y, width, height = numbers
    if min(width, height) < 0:
        raise ValueError("the box has a negative size")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, 1, index


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(f"'{word[:40]}' is not a number; a label is `class cx cy w h`, with spaces") from None
