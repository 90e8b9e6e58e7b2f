"""Class names, from metadata, text files and YAML."""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxfit.errors import UsageError
from onnxfit.files.text_files import read_text
from onnxfit.text import printable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_BACKGROUND = ("background", "__background__", "_background_", "no object", "n/a", "void")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def yaml_entry(path: Path, key: str) -> Any:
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


def name_of(index: int, names: Sequence[str] | None) -> str:
    return names[index] if names and 0 <= index < len(names) else f"class {index}"


def numbered_names(classes: int) -> list[str]:
    return [name_of(index, None) for index in range(classes)]


def class_names(path: Path | None, metadata: Mapping[str, str], classes: int | None) -> list[str] | None:
    """One name for each class, without the background. None if there is no source of names."""
    if path is not None and is_yaml(path):
        names = _listed(yaml_entry(path, "names"), path)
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
