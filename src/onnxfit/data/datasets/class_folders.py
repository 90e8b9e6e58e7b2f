"""A classifier's data set: a folder of pictures for each class."""

from pathlib import Path

import numpy as np

from onnxfit.data.datasets.dataset import Classes, DataOptions, DataSet, Example, Numbering, some_of, unlabelled
from onnxfit.data.datasets.folders import files_under, pictures_under, split_folder, split_of, subfolders
from onnxfit.data.pictures import is_image
from onnxfit.errors import UsageError


def read_class_folders(options: DataOptions) -> DataSet:
    if not options.path.is_dir() or options.images:
        raise UsageError("a classifier needs --data with a folder for each class, and no --images")
    # A folder called `train` is a class if pictures lie right in it.
    splits = [path for path in subfolders(options.path) if split_of(path.name) and subfolders(path)]
    root = split_folder(options.path, splits, options.split)
    folders = {folder: list(filter(is_image, files_under(folder))) for folder in subfolders(root)}
    filled = [folder for folder, pictures in folders.items() if pictures]
    if [folder.name for folder in filled] in ([], ["images"]):
        return unlabelled(root, pictures_under(root))
    is_numbered = all(folder.name.isdecimal() for folder in filled)
    numbered = _by_own_number(filled) if is_numbered else dict(enumerate(folders))
    classes = Classes(
        numbering=Numbering.INDEX if is_numbered else Numbering.SORTED,
        used={number: folder for number, folder in numbered.items() if folders[folder]},
        names={number: folder.name for number, folder in numbered.items()},
        count=None if is_numbered else len(numbered),
    )
    truths = {folder: np.array([[number]]) for number, folder in classes.used.items()}
    examples = [Example(picture, truth) for folder, truth in truths.items() for picture in folders[folder]]
    loose = sorted(path.name for path in root.iterdir() if is_image(path))
    warnings = [f"pictures in no class folder are left out: {some_of(loose)}"] if loose else []
    return DataSet(kind="class folders", origin=root, examples=examples, classes=classes, warnings=warnings)


def _by_own_number(folders: list[Path]) -> dict[int, Path]:
    numbered: dict[int, Path] = {}
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        if (other := numbered.setdefault(int(folder.name), folder)) != folder:
            raise UsageError(f"{other} and {folder} are both class {int(folder.name)}")
    return numbered
