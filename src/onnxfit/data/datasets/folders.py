"""Finding pictures, and the split that is wanted, in folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnxfit.data.datasets.dataset import some_of
from onnxfit.data.pictures import is_image
from onnxfit.errors import UsageError

_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?[-_]?\d*", re.IGNORECASE)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    found = [path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name)]
    return sorted(found, key=lambda path: path.name)


def files_under(folder: Path) -> Iterator[Path]:
    """In a fixed order, and through links, each folder once."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}")

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (Path(parent, name) for name in sorted(files) if not is_clutter(name))


def pictures_under(folder: Path) -> list[Path]:
    if not (pictures := list(filter(is_image, files_under(folder)))):
        raise UsageError(f"{folder} holds no pictures")
    return pictures


def split_of(name: str) -> str | None:
    """`val` for valid, validation and val2017 too."""
    found = _SPLIT.fullmatch(name)
    return found[1].lower() if found else None


def choose_split(names: Sequence[str], wanted: str | None, origin: Path) -> str:
    """The one of that name or kind. Unless one is asked for, that is the validation split, or the only one."""
    if wanted is not None and wanted in names:
        return wanted
    kind = split_of(wanted or "val")
    fitting = [name for name in names if kind and split_of(name) == kind] or (names if wanted is None else [])
    if len(fitting) == 1:
        return fitting[0]
    if not names:
        raise UsageError(f"{origin} has no split '{wanted or 'val'}'")
    raise UsageError(f"{origin} has the splits {some_of(names)}; choose one with --split")


def split_folder(folder: Path, splits: list[Path], wanted: str | None) -> Path:
    """`splits` are the subfolders that look like ones. With none, the folder is not split."""
    if wanted is not None and (folder / wanted).is_dir():
        return folder / wanted
    if not splits and wanted is None:
        return folder
    return folder / choose_split([path.name for path in splits], wanted, folder)


def as_path(text: str) -> Path:
    """Data sets are often made on Windows."""
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))  # noqa: PTH111 Path's own raises on a stranger.
