"""A detector's data set: tells the layouts apart, and reads the one that it finds."""

from pathlib import Path

from onnxfit.data.datasets.coco import read_coco
from onnxfit.data.datasets.dataset import Annotation, DataOptions, DataSet, some_of, unlabelled
from onnxfit.data.datasets.folders import files_under, split_folder, split_of, subfolders
from onnxfit.data.datasets.yolo_labels import (
    NAMES_FILES,
    PICTURE_FOLDERS,
    LineForm,
    label_files,
    missing_all,
    read_labels,
    unclaimed,
)
from onnxfit.data.datasets.yolo_yaml import Description, pictures_of
from onnxfit.data.names import is_yaml, names_in
from onnxfit.errors import UsageError


def read_boxes(options: DataOptions) -> DataSet:
    path, wanted = options.path, options.annotation
    if path.suffix.lower() == ".json" and options.split is None:
        return read_coco(path, options.images, wanted)
    if options.images:
        raise UsageError("--images goes with a COCO JSON, and with no --split")
    if path.is_dir():
        return _from_folder(path, options.split, wanted)
    if is_yaml(path):
        return _from_description(Description(path), options.split, wanted)
    if options.split:
        raise UsageError("--split goes with a YAML or a folder")
    return _from_pictures(path, path.parent, wanted)


def _from_description(description: Description, split: str | None, wanted: Annotation | None) -> DataSet:
    sources = description.sources(split)
    pictures = list(dict.fromkeys(picture for source in sources for picture in pictures_of(source)))
    if (files := label_files(pictures)) is None:
        raise missing_all(pictures)
    origin = sources[0] if len(sources) == 1 else description.file
    data = read_labels(origin, pictures, files, description.names, LineForm(description.point_shape, wanted))
    _warn_of_unclaimed(data, sources)
    data.files += [description.file, *sources]
    data.notes += description.notes
    return data


def _from_folder(root: Path, split: str | None, wanted: Annotation | None) -> DataSet:
    if described := [description for description in _descriptions(root) if description.splits]:
        if len(described) > 1:
            raise UsageError(f"give one of these as --data: {some_of([one.file for one in described])}")
        return _from_description(described[0], split, wanted)
    folder = _pictures_folder(root)
    folder = split_folder(folder, [path for path in subfolders(folder) if split_of(path.name)], split)
    kind = "person_keypoints" if wanted is Annotation.KEYPOINTS else "instances"
    annotations = [*folder.glob("*.coco.json"), *root.glob(f"annotations/{kind}_{folder.name}.json")]
    if len(annotations) == 1:
        return read_coco(annotations[0], None, wanted)
    data = _from_pictures(_pictures_folder(folder), root, wanted)
    if data.classes is None:
        if (root / "labels").is_dir():
            raise missing_all([example.picture for example in data.examples])
        if others := [path for path in files_under(root) if path.suffix.lower() in (".json", ".xml")]:
            data.warnings.append(f"these are not read as labels; give a COCO JSON itself as --data: {some_of(others)}")
    return data


def _from_pictures(source: Path, folder: Path, wanted: Annotation | None) -> DataSet:
    """`source` is a folder, a list or a picture. Names are looked for around `folder`."""
    pictures = list(dict.fromkeys(pictures_of(source)))
    if (files := label_files(pictures)) is None:
        return unlabelled(source, pictures)
    named = _names_file([files[0].parent, *_up_to_the_root(folder)])
    points = Description(named).point_shape if named and is_yaml(named) else (0, 0)
    data = read_labels(source, pictures, files, names_in(named) if named else None, LineForm(points, wanted))
    _warn_of_unclaimed(data, [source])
    data.files += [source, *([named] if named else [])]
    data.notes += [f"the data set's class names are those in {named}"] if named else []
    return data


def _pictures_folder(folder: Path) -> Path:
    return next((path for path in subfolders(folder) if path.name.lower() in PICTURE_FOLDERS), folder)


def _descriptions(folder: Path) -> list[Description]:
    files = sorted(path for path in folder.glob("[!.]*") if is_yaml(path))
    return [description for description in map(Description, files) if description.names]


def _up_to_the_root(folder: Path) -> list[Path]:
    """A split, or its `images`, may be given in place of the whole data set."""
    folders = [folder.resolve()]
    while folders[-1].name.lower() in PICTURE_FOLDERS or split_of(folders[-1].name):
        folders.append(folders[-1].parent)
    return folders


def _names_file(folders: list[Path]) -> Path | None:
    for folder in folders:
        files = [description.file for description in _descriptions(folder)]
        files += [folder / name for name in NAMES_FILES if (folder / name).is_file()]
        if len({tuple(names_in(file)) for file in files}) > 1:
            raise UsageError(f"{some_of(files)} name different classes; give the data set's own YAML as --data")
        if files:
            return files[0]
    return None


def _warn_of_unclaimed(data: DataSet, sources: list[Path]) -> None:
    """A list may choose some of the pictures, but a folder should have them all."""
    if all(source.is_dir() for source in sources) and (files := unclaimed(data.files)):
        data.warnings.append(f"text files that belong to no picture are left out: {some_of(files)}")
