"""Ultralytics' description of a data set: where the pictures of each split are. Its `download` is never run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxfit.data.datasets.folders import as_path, choose_split, pictures_under, split_of
from onnxfit.data.names import listed_names, yaml_entries
from onnxfit.data.pictures import is_image
from onnxfit.errors import UsageError
from onnxfit.files.text_files import read_text

_NULLS: tuple[object, ...] = ("", "~", "null", "Null", "NULL", [])


class Description:
    def __init__(self, file: Path) -> None:
        self.file, self.notes = file, list[str]()
        self._entries = {key: value for key, value in yaml_entries(file).items() if value not in _NULLS}
        self.splits = [key for key in self._entries if split_of(key)]

    @property
    def names(self) -> list[str] | None:
        count = self._entries.get("nc")
        if "names" not in self._entries:
            return None
        names = listed_names(self._entries["names"], self.file)
        if count not in (None, str(len(names))):
            raise UsageError(f"{self.file} has {len(names)} names, and its `nc` says otherwise")
        return names or None

    @property
    def point_shape(self) -> tuple[int, int]:
        shape = self._entries.get("kpt_shape", ["0", "0"])
        if not _are_texts(shape) or len(shape) != 2 or not all(word.isdecimal() and len(word) < 6 for word in shape):
            raise UsageError(f"the `kpt_shape` of {self.file} is not two whole numbers")
        return int(shape[0]), int(shape[1])

    def sources(self, split: str | None) -> list[Path]:
        """The folders, lists and pictures of a split."""
        key = split if split in self._entries else choose_split(self.splits, split, self.file)
        entries, root = self._entries[key], self._entries.get("path")
        entries = [entries] if isinstance(entries, str) else entries
        if not _are_texts(entries) or not isinstance(root, str | None):
            raise UsageError(f"in {self.file}, `path` has to be a path, and `{key}` a path or a list of paths")
        if split is None and split_of(key) != "val":
            self.notes.append(f"{self.file} has no `val`, so its `{key}` is used")
        return [self._find(as_path(entry), as_path(root) if root else None) for entry in entries]

    def _find(self, entry: Path, root: Path | None) -> Path:
        """A relative `path` starts at another place in each tool, so it has to lead to only one."""
        home = self.file.parent
        starts = [home, Path(), home / "..", home / "datasets", home / "../datasets", Path("datasets")]
        roots = [start / root for start in starts] if root else [home]
        # Roboflow writes `../valid/images` for a folder beside the file.
        inner = Path(*entry.parts[1:]) if entry.parts[:1] == ("..",) else entry
        tiers = [[path / entry for path in roots], [path / inner for path in roots], [home / inner]]
        if not root:
            tiers.append([entry])  # YOLOv5 starts at the working folder.
        for tier in tiers:
            found = list({os.path.realpath(path): path for path in reversed(tier) if os.path.exists(path)}.values())  # noqa: PTH110
            if len(found) > 1:
                raise UsageError(f"{self.file} may mean {found[0]} or {found[1]}; make its `path` absolute")
            if found and root and tier is tiers[2]:
                self.notes.append(f"there is no {root / entry}, so {found[0]} beside the YAML is used")
            if found:
                return found[0]
        raise UsageError(f"{self.file} names {(root or home) / entry}, which does not exist; correct its paths")


def pictures_of(source: Path) -> list[Path]:
    if source.is_dir():
        return pictures_under(source)
    if not (pictures := [source] if is_image(source) else list(_listed_pictures(source))):
        raise UsageError(f"{source} lists no pictures")
    return pictures


def _listed_pictures(listing: Path) -> Iterator[Path]:
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        if not line.strip():
            continue
        places = (start / as_path(line) for start in (listing.parent, Path(), listing.parent / ".."))
        if (found := next(filter(os.path.isfile, places), None)) is None:
            raise UsageError(f"{listing}, line {number}: there is no picture {line.strip()[:200]}")
        yield found


def _are_texts(entries: Any) -> bool:
    return isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)
