"""COCO's JSON."""

import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnxfit.data.datasets import coco_annotations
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
from onnxfit.data.datasets.folders import as_path, split_of
from onnxfit.data.names import listed_names
from onnxfit.data.pictures import stored_size
from onnxfit.errors import UsageError
from onnxfit.files.text_files import read_text
from onnxfit.graph.dtypes import Array
from onnxfit.text import counted

Entry = TypeVar("Entry")
_SECTIONS = ("images", "annotations", "categories")
_ASPECT_SLACK = 0.02
# For each EXIF orientation: whether the upright picture has x and y swapped, and then x and y reversed.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


class _Image(NamedTuple):
    name: Path
    size: tuple[float, float] | None  # The width first.
    rows: list[list[float]]
    annotations: list[Any]


def read_coco(file: Path, folder: Path | None, wanted: Annotation | None = None) -> DataSet:
    document = _document(file, {key for kind, key in coco_annotations.KEYS.items() if kind is not wanted})
    names = _by_id(file, document, "categories", lambda entry: listed_names([entry["name"]], file)[0])
    images = _by_id(file, document, "images", _image)
    numbers = _class_numbers(list(names), file)

    def place(entry: Any) -> int:
        image, category = _id(entry["image_id"]), _id(entry["category_id"])
        if image not in images or category not in names:
            raise ValueError(f"there is no image {image}" if category in names else f"there is no category {category}")
        annotation = coco_annotations.read(entry, wanted)
        row = [*_corners(entry["bbox"]), CROWD if is_blank(annotation) else _score(entry), numbers[category]]
        images[image].rows.append(row)
        images[image].annotations.append(annotation)
        return numbers[category]

    used = dict.fromkeys(_each(file, document, "annotations", place), file)
    named = {numbers[key]: name for key, name in names.items()}
    classes = Classes(numbering=Numbering.ID, used=used, names=named, count=len(named))
    data = DataSet(kind="COCO annotations", origin=file, examples=[], classes=classes, files=[file])
    _add_examples(data, list(images.values()), folder, wanted)
    return data


def _document(file: Path, unused: set[str]) -> dict[str, Any]:
    """What is `unused` takes most of a file's bytes."""
    try:
        document = json.loads(read_text(file), object_hook=lambda x: {k: x[k] for k in x if k not in unused})
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {error}") from error
    for section in _SECTIONS:
        if not isinstance(document, dict) or not isinstance(document.get(section), list) or not document[section]:
            raise UsageError(f"{file} lists no `{section}`, so it does not hold COCO annotations")
    return document


def _each(file: Path, document: dict[str, Any], section: str, read: Callable[[Any], Entry]) -> list[Entry]:
    results = []
    for position, entry in enumerate(document[section]):
        try:
            if not isinstance(entry, dict):
                raise ValueError("it is not an object")
            results.append(read(entry))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            fault = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"{file}, {section}[{position}]: {fault}") from error
    return results


def _id(value: object) -> str:
    """Tools write 7 as "7" and 7.0 too."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_id(file: Path, document: dict[str, Any], section: str, read: Callable[[Any], Entry]) -> dict[str, Entry]:
    """By rising id, which is the order in which pycocotools breaks ties."""
    entries: dict[str, Entry] = {}

    def add(entry: Any) -> None:
        if (key := _id(entry["id"])) in entries:
            raise ValueError(f"an earlier one has the id {key} too")
        entries[key] = read(entry)

    _each(file, document, section, add)
    return dict(sorted(entries.items(), key=lambda item: (len(item[0]), item[0])))


def _class_numbers(ids: list[str], file: Path) -> dict[str, int]:
    if wrong := [key for key in ids if not key.isdecimal() or len(key) > 15]:
        raise UsageError(f"{file}: the category id {wrong[0]} is not a whole number from 0")
    return {key: int(key) for key in ids}


def _image(entry: Any) -> _Image:
    width, height = (float(entry.get(side) or 0) for side in ("width", "height"))
    return _Image(as_path(str(entry["file_name"])), (width, height) if width > 0 and height > 0 else None, [], [])


def _corners(box: Any) -> list[float]:
    if not isinstance(box, list) or len(box) != 4 or not all(isinstance(number, int | float | str) for number in box):
        raise ValueError("its bbox is not [x, y, width, height]")
    x, y, width, height = map(float, box)
    if not math.isfinite(x + y + width + height) or min(width, height) < 0:
        raise ValueError(f"its bbox {box} is not finite, or has a negative size")
    return [x, y, x + width, y + height]


def _score(entry: Any) -> int:
    return CROWD if int(entry.get("iscrowd") or 0) else 1


def _add_examples(data: DataSet, images: list[_Image], folder: Path | None, wanted: Annotation | None) -> None:
    locate, resized, in_doubt, annotations = _locator(data.origin, images, folder), [], [], []
    for image in images:
        picture = locate(image.name)
        stored, orientation = stored_size(picture)
        turn = _TURNS.get(orientation)
        upright = stored[::-1] if turn and turn[0] else stored
        size = image.size or upright
        is_upright, is_stored = _has_shape(size, upright), _has_shape(size, stored)
        if not is_upright and not is_stored:
            sizes = f"{size[0]:g}x{size[1]:g}, and {picture} is {upright[0]}x{upright[1]}"
            raise UsageError(f"{data.origin} has labels for a picture of {sizes}")
        if size not in (stored, upright):
            resized.append(picture.name)
        if turn and image.rows and (image.size is None or is_upright == is_stored):
            in_doubt.append(picture.name)
        rows = np.array(image.rows, float).reshape(-1, 6) / [*size, *size, 1, 1]
        data.examples.append(Example(picture, _turned(rows, turn) if turn and not is_upright else rows))
        if turn and not is_upright and any(annotation is not None for annotation in image.annotations):
            raise UsageError(
                f"{picture} was labelled before its EXIF rotation, and only boxes can be turned; save it upright"
            )
        annotations.append([coco_annotations.in_fractions(annotation, size) for annotation in image.annotations])
    if wanted:
        annotate(data, annotations, wanted)
    if resized:
        data.notes.append(f"the boxes of pictures that were resized since are scaled with them: {some_of(resized)}")
    if in_doubt:
        data.warnings.append(
            f"EXIF turns {counted(len(in_doubt), 'picture')}, and the sizes do not show whether the boxes were drawn "
            f"before or after; they are taken to fit the upright picture: {some_of(in_doubt)}"
        )
    if all(max(row[2:4]) <= 1.01 for image in images for row in image.rows):
        raise UsageError(f"the boxes in {data.origin} are fractions, and COCO's are pixels")


def _has_shape(size: tuple[float, float], other: tuple[int, int]) -> bool:
    return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=_ASPECT_SLACK)


def _turned(rows: Array, turn: tuple[int, int, int]) -> Array:
    is_swapped, *is_reversed = turn
    points = rows[:, :4].reshape(-1, 2, 2)
    points = points[..., ::-1] if is_swapped else points
    points = np.where(is_reversed, 1 - points, points)
    return np.column_stack([points.min(1), points.max(1), rows[:, 4:]])


def _locator(file: Path, images: list[_Image], given: Path | None) -> Callable[[Path], Path]:
    """The first of the usual folders that has every picture: by its whole name, or else by the last part of it."""
    home, words = file.parent, re.split(r"[_.-]", file.stem)
    split = next(filter(split_of, words), words[-1])
    below = (split, f"images/{split}", "images", "data", ".")
    folders = [given] if given else [start / name for start in (home, home / "..") for name in below]
    ways: list[Callable[[Path], Path]] = [folder.joinpath for folder in folders]
    if len({image.name.name for image in images}) == len(images):
        ways += [_by_last_part(folder) for folder in folders]
    absent: list[list[Path]] = []
    for locate in ways:
        absent.append([path for image in images if not os.path.isfile(path := locate(image.name))])  # noqa: PTH113
        if not absent[-1]:
            return locate
    fewest = min(absent, key=len)
    if len(fewest) == len(images):
        raise UsageError(f"cannot find the pictures of {file}, such as {images[0].name}; give their folder as --images")
    raise UsageError(f"{file} lists pictures that do not exist: {some_of(fewest)}")


def _by_last_part(folder: Path) -> Callable[[Path], Path]:
    return lambda name: folder / name.name
