"""Class names, from metadata, text files and YAML."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxfit.data.names import listed_names, names_in
from onnxfit.errors import UsageError

_BACKGROUND = ("background", "__background__", "_background_", "no object", "n/a", "void")


def name_of(index: int, names: Sequence[str] | None) -> str:
    return names[index] if names and 0 <= index < len(names) else f"class {index}"


def numbered_names(classes: int) -> list[str]:
    return [name_of(index, None) for index in range(classes)]


def class_names(path: Path | None, metadata: Mapping[str, str], classes: int | None) -> list[str] | None:
    """One name for each class, without the background. None if there is no source of names."""
    if path is not None:
        names = names_in(path)
    elif "names" in metadata:
        try:
            names = listed_names(ast.literal_eval(metadata["names"]), "the model's metadata")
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
