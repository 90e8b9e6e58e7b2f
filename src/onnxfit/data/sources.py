"""The pictures and videos that a file, a folder or a glob stands for."""

import glob
import os
from pathlib import Path

from onnxfit.data.datasets.folders import files_under, is_clutter
from onnxfit.data.pictures import is_image
from onnxfit.data.video import is_video
from onnxfit.errors import UsageError


def media_files(source: Path, leaving_out: Path | None = None) -> dict[Path, Path]:
    """Each file, and its path below the folder that they all share. `leaving_out` is a folder for results."""
    if source.is_file():
        return {source: Path(source.name)}
    if source.is_dir():
        root, found = source, list(files_under(source))
    elif glob.has_magic(str(source)):
        root = next(folder for folder in source.parents if folder.is_dir())
        found = _matches(root, source.relative_to(root))
    else:
        raise UsageError(f"{source} does not exist")
    results = leaving_out.resolve() if leaving_out else None
    if results and root.resolve() in results.parents:
        found = [file for file in found if results not in file.parent.resolve().joinpath(file.name).parents]
    if not (files := [file for file in found if is_image(file) or is_video(file)]):
        raise UsageError(f"{source} {'holds' if source.is_dir() else 'matches'} no images or videos")
    root = root if source.is_dir() else Path(os.path.commonpath([file.parent for file in files]))
    return {file: Path(*(part for part in file.relative_to(root).parts if part != "..")) for file in files}


def _matches(root: Path, pattern: Path) -> list[Path]:
    found: list[Path] = []
    for name in sorted(glob.iglob(str(pattern), root_dir=root, recursive=True)):  # noqa: PTH207 Path's own skips links.
        if not any(map(is_clutter, Path(name).parts)):
            found += files_under(root / name) if (root / name).is_dir() else [root / name]
    return list(dict.fromkeys(found))
