"""Which files stand behind an argument, so that none of them is overwritten."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from onnxfit.arguments import PathLike
from onnxfit.data.pictures import image_files
from onnxfit.data.samples import InputsLike, each_input
from onnxfit.files.guard import Role, protect
from onnxfit.rewrite.user_rules import UserRule, load_rules

RulesLike: TypeAlias = UserRule | PathLike | Iterable[UserRule | PathLike]


def load_protected_rules(rules: RulesLike) -> tuple[UserRule, ...]:
    listed = [rules] if isinstance(rules, UserRule | str | os.PathLike) else list(rules)
    files, loaded = [entry for entry in listed if not isinstance(entry, UserRule)], load_rules(listed)
    if files:
        protect(Role.RULES, *files)
        protect_imported_code()
    return loaded


def protect_inputs(inputs: InputsLike | None) -> None:
    for path in (Path(entry) for entry in each_input(inputs) if not isinstance(entry, Mapping)):
        if path.is_dir():
            protect(Role.PICTURE, *image_files(path))
        else:
            protect(Role.INPUTS, path)


def protect_export_source(source: PathLike) -> None:
    """A checkpoint, `FILE.py:callable`, or a zoo's name with a folder of weights and configs."""
    text = os.fspath(source)
    protect(Role.CHECKPOINT, text)
    protect(Role.CODE, text.rpartition(":")[0])
    for folder in filter(os.path.isdir, (text, text.partition(":")[2], text.partition("/")[2])):
        protect(Role.CHECKPOINT, *(file for file in Path(folder).iterdir() if ".onnx" not in file.suffixes))


def protect_imported_code() -> None:
    """The user's code may import more, so only the interpreter knows all of its files."""
    namespaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    protect(Role.CODE, *(names["__file__"] for names in namespaces if isinstance(names.get("__file__"), str)))
