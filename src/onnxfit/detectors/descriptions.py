"""Class names and anchors, from metadata, text files and YAML."""

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.detectors.layout import Layout
from onnxfit.errors import UsageError
from onnxfit.text import printable

_DEFAULT_ANCHORS = {
    (8, 16, 32): "10,13,16,30,33,23, 30,61,62,45,59,119, 116,90,156,198,373,326",
    (8, 16, 32, 64): "19,27,44,40,38,94, 96,68,86,152,180,137, 140,301,303,264,238,542, 436,615,739,380,925,792",
}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_ANCHOR_ITEMS = 1000
_BACKGROUND = ("background", "__background__", "_background_", "no object", "n/a", "void")


def read_text(path: Path) -> str:
    """As editors and spreadsheets save it: UTF-8 with or without a mark, UTF-16, or Windows' own encoding."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    for encoding in ("utf-16",) if data[:2] in (b"\xff\xfe", b"\xfe\xff") else ("utf-8-sig", "cp1252"):
        try:
            if "\0" not in (text := data.decode(encoding)):
                return text
        except UnicodeDecodeError:
            continue
    raise UsageError(f"{path} is not a text file")


def _yaml_entry(path: Path, key: str) -> Any:
    import yaml

    try:  # The base loader keeps a class called `no` or `1.10` as text.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or key not in document:
        raise UsageError(f"{path} has no `{key}`")
    return document[key]


def _listed(names: Any, origin: object) -> list[str]:
    if isinstance(names, dict) and sorted(map(str, names)) == sorted(map(str, range(len(names)))):
        names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
    if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
        raise UsageError(f"the names in {origin} are neither a list nor numbered from 0")
    return [_CONTROL.sub(lambda found: printable(found[0]), " ".join(str(name).split())) for name in names]


def class_names(path: Path | None, metadata: Mapping[str, str], classes: int | None) -> list[str] | None:
    """One name for each class, without the background. None if there is no source of names."""
    if path is not None and path.suffix.lower() in (".yaml", ".yml"):
        names = _listed(_yaml_entry(path, "names"), path)
    elif path is not None:
        names = _listed(read_text(path).strip().replace("\r\n", "\n").replace("\r", "\n").split("\n"), path)
    elif "names" in metadata:
        try:
            names = _listed(ast.literal_eval(metadata["names"]), "the model's metadata")
        except (ValueError, SyntaxError, MemoryError, RecursionError) as error:
            raise UsageError("the class names in the model's metadata cannot be read; give --labels") from error
    else:
        return None
    if classes is not None and len(names) == classes + 1 and names[0].lower() in _BACKGROUND:
        names = names[1:]
    if names == [""]:
        raise UsageError(f"{path} is empty")
    if "" in names:
        raise UsageError(f"class {names.index('')} has no name in {path or 'the metadata'}")
    if classes not in (None, len(names)):
        counts = f"names {len(names)} classes, and the model has {classes}"
        raise UsageError(f"{path or 'the metadata'} {counts}; give this model's own --labels")
    return names


def _flat(entry: Any) -> str:
    """Only so many items are looked at, since YAML's aliases can make a short file stand for billions."""
    items = [entry]
    for item in items:
        items += item if isinstance(item, list) and len(items) < _MOST_ANCHOR_ITEMS else []
    return " ".join(item if isinstance(item, str) else "?" for item in items if not isinstance(item, list))


def with_anchors(layout: Layout, given: str | None, per_cell: int) -> Layout:
    """`given` is a model's YAML, or numbers as `w,h,w,h,…` from the finest level on."""
    if given is None and (layout.strides not in _DEFAULT_ANCHORS or per_cell != 3):
        raise UsageError("raw heads do not contain their anchors, and these have no default; give --anchors")
    is_file = given is not None and given.lower().endswith((".yaml", ".yml"))
    text = _flat(_yaml_entry(Path(str(given)), "anchors")) if is_file else given or _DEFAULT_ANCHORS[layout.strides]
    try:
        numbers = np.array(
            [float(word) for word in text.translate(str.maketrans("[](),;'", " " * 7)).split()], np.float32
        )
        anchors = numbers.reshape(len(layout.strides), per_cell, 2)
    except ValueError as error:
        raise UsageError(
            f"--anchors needs {len(layout.strides) * per_cell} pairs of width and height, in pixels"
        ) from error
    if not (np.isfinite(anchors) & (anchors > 0)).all():
        raise UsageError("--anchors have to be positive")
    warning = (
        "the file holds no anchors, so YOLOv5's default ones are used; training may have refitted "
        "them, and YOLOv7 has others"
    )
    warnings = () if given else (f"{warning}. Give yours with --anchors",)
    return replace(layout, anchors=anchors, warnings=layout.warnings + warnings)
