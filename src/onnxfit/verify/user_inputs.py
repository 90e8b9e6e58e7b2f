"""The inputs that a user gives: arrays in a file, or a folder of images."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onnxfit.errors import UsageError
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.runtimes.base import Feeds
from onnxfit.text import nearest_names
from onnxfit.verify import images
from onnxfit.verify.array_files import read_arrays
from onnxfit.verify.samples import Sample

OneInput: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
InputsLike: TypeAlias = OneInput | Sequence[OneInput]


def each_input(given: InputsLike | None) -> Sequence[OneInput]:
    return [] if given is None else [given] if isinstance(given, str | os.PathLike | Mapping) else given


def load_samples(
    given: InputsLike | None, inputs: list[Value], optional: frozenset[str], preparation: images.Preparation
) -> list[Sample]:
    """`optional` names may be in the files although the model does not take them."""
    samples = []
    for source in each_input(given):
        is_image = False
        if isinstance(source, Mapping):
            found = [("the given arrays", {name: np.asarray(array) for name, array in source.items()})]
        elif is_image := Path(source).is_dir() or images.is_image(Path(source)):
            found = images.load(Path(source), inputs, preparation)
        else:
            sets = read_arrays(Path(source))
            found = [(Path(source).name + f" #{n}" * (len(sets) > 1), feeds) for n, feeds in enumerate(sets, 1)]
        samples += [Sample(label, _matched(label, feeds, inputs, optional), is_image) for label, feeds in found]
    return samples


def _matched(label: str, feeds: Feeds, inputs: list[Value], optional: frozenset[str]) -> Feeds:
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
