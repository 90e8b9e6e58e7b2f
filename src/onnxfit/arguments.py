"""How a caller may write paths, names and shapes."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from onnxfit.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
ShapeLike: TypeAlias = str | Sequence[int | str]


def names(given: PathLike | Iterable[PathLike]) -> tuple[str, ...]:
    """One name, or several."""
    return tuple(str(name) for name in ([given] if isinstance(given, str | os.PathLike) else given))


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def parse_shape(given: ShapeLike) -> list[int | str]:
    """From `1x3x640x640`, `1,3,640,640` or `[1,3,640,640]`. A name, `?` or -1 leaves an axis dynamic."""
    parts: Sequence[int | str] = given
    if isinstance(given, str):
        text = given.strip().strip("[]()").replace("\N{MULTIPLICATION SIGN}", "x").strip(" ,")
        parts = re.split(r"\s*,\s*", text) if "," in text else re.split(r"\s*[xX*]\s*", text) if text else []
    dims: list[int | str] = []
    for part in map(str, parts):
        if re.fullmatch(r"[0-9]{1,10}", part) and int(part) < 2**31:
            dims.append(int(part))
        elif part in ("-1", "?") or part.isidentifier():
            dims.append(part if part.isidentifier() else "")
        else:
            raise UsageError(f"'{given}' is not a shape; write it like 1x3x640x640")
    return dims
