"""A sample is one set of inputs for a model. Those that a user gives are arrays or pictures."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onnxfit.data.arrays import Arrays, read_arrays
from onnxfit.data.pictures import image_files, is_image, read_as_input
from onnxfit.data.preprocessing import Preparation
from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_SAMPLE_PICTURES
from onnxfit.text import nearest_names

OneInput: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
InputsLike: TypeAlias = OneInput | Sequence[OneInput]


class Kind(Enum):
    GIVEN = auto()
    ORDINARY = auto()
    ZEROS = auto()
    SECOND_SIZE = auto()
    ORIGINAL_SIZE = auto()  # One that the original takes, where its repair takes more.
    # The edges:
    EMPTY = auto()
    SHORT = auto()
    UNEQUAL = auto()
    BRANCH = auto()
    INFINITE = auto()
    NAN = auto()
    LARGE = auto()


@dataclass(frozen=True)
class Sample:
    label: str
    feeds: Arrays
    is_image: bool = False
    kind: Kind = Kind.GIVEN
    may_abort: bool = False  # A tensor may be empty, which ONNX Runtime does not always survive.


def each_input(given: InputsLike | None) -> Sequence[OneInput]:
    if given is None:
        return []
    return [given] if isinstance(given, str | os.PathLike | Mapping) else given


def picture_paths(given: InputsLike | None) -> list[Path]:
    """The inputs that are a picture or a folder of them."""
    paths = (Path(entry) for entry in each_input(given) if not isinstance(entry, Mapping))
    return [path for path in paths if path.is_dir() or is_image(path)]


def load_samples(
    given: InputsLike | None, inputs: list[Value], optional: frozenset[str], preparation: Preparation
) -> list[Sample]:
    """`optional` names may be in the files although the model does not take them."""
    samples = []
    for source in each_input(given):
        if paths := picture_paths(source):
            samples += [read_sample(file, inputs, preparation) for file in _spread(image_files(paths[0]))]
        else:
            samples += [Sample(label, matched(label, x, inputs, optional)) for label, x in array_sets(source)]
    return samples


def read_sample(picture: Path, inputs: list[Value], preparation: Preparation) -> Sample:
    if len(inputs) != 1 or len(inputs[0].shape or ()) not in (3, 4):
        raise UsageError("images can only feed a model with one input of 3 or 4 axes; give arrays in an .npz file")
    feeds = {inputs[0].name: read_as_input(picture, inputs[0], preparation)}
    return Sample(picture.name, matched(picture.name, feeds, inputs, frozenset()), is_image=True)


def notes_on_unused(given: InputsLike | None) -> list[str]:
    """For each folder of which `load_samples` takes only a part."""
    folders = {path: image_files(path) for path in picture_paths(given)}
    return [
        f"{len(_spread(files))} of the {len(files):,} pictures in {path} are used as samples, evenly spaced; "
        f"the limit is {MOST_SAMPLE_PICTURES} for each folder"
        for path, files in folders.items()
        if len(files) > MOST_SAMPLE_PICTURES
    ]


def _spread(files: list[Path]) -> list[Path]:
    return files[:: -(-len(files) // MOST_SAMPLE_PICTURES)]


def array_sets(source: OneInput) -> Iterator[tuple[str, Arrays]]:
    """Each with its label."""
    if isinstance(source, Mapping):
        yield "the given arrays", {name: np.asarray(array) for name, array in source.items()}
    else:
        name, sets = Path(source).name, read_arrays(Path(source))
        for number, feeds in enumerate(sets, 1):
            yield f"{name} #{number}" if len(sets) > 1 else name, feeds


def matched(label: str, feeds: Arrays, inputs: list[Value], optional: frozenset[str]) -> Arrays:
    names = [value.name for value in inputs]
    feeds = {name: array for name, array in feeds.items() if name not in optional}
    if len(feeds) == len(names) == 1:
        feeds = dict(zip(names, feeds.values()))
    if "" in feeds:
        raise UsageError(f"{label} holds one array and the model has {len(names)} inputs; use an .npz with their names")
    for name in feeds:
        if name not in names:
            raise UsageError(
                f"{label} holds '{name}', which is not an input; the model has {nearest_names(name, names)}"
            )
    for name in names:
        if name not in feeds:
            raise UsageError(f"{label} has no array for input '{name}'")
    return {value.name: _conformed(label, feeds[value.name], value) for value in inputs}


def _conformed(label: str, array: Array, value: Value) -> Array:
    if value.shape is not None:
        array = array[None] if array.ndim == value.rank - 1 else array
        if array.ndim != value.rank or any(isinstance(a, int) and a != b for a, b in zip(value.shape, array.shape)):
            raise UsageError(
                f"{label}: '{value.name}' has shape {list(array.shape)}, and the model takes {list(value.shape)}"
            )
    if value.dtype not in dtypes.NATIVE:
        return array
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{label}: '{value.name}' holds {array.dtype} and not numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(dtypes.to_numpy(value.dtype))
    if value.dtype not in dtypes.FLOATS and (converted != array).any():
        raise UsageError(f"{label}: '{value.name}' holds numbers that are not {dtypes.name_of(value.dtype)}")
    return converted
