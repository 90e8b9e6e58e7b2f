"""The samples that a quantisation is measured on: all that the user gave, in an order that their content decides."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import overload

import numpy as np

from onnxfit.data.arrays import Arrays
from onnxfit.data.pictures import image_files
from onnxfit.data.preprocessing import Preparation
from onnxfit.data.samples import InputsLike, Sample, array_sets, each_input, matched, picture_paths, read_sample
from onnxfit.errors import UsageError
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_HELD_OUT

_HELD_OUT_EVERY = 4
_FEW_PICTURES = 8
_ENOUGH_SETS = 8  # From so many sets of arrays on, each is one sample, whatever its batch.


@dataclass(frozen=True)
class Samples(Sequence[Sample]):
    """A picture is read whenever it is needed, so memory does not grow with their number."""

    readers: Sequence[Callable[[], Sample]]

    def __len__(self) -> int:
        return len(self.readers)

    def __iter__(self) -> Iterator[Sample]:
        return (read() for read in self.readers)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: int | slice) -> "Sample | Samples":
        return Samples(self.readers[index]) if isinstance(index, slice) else self.readers[index]()

    def with_defaults(self, feeds: Arrays) -> "Samples":
        def completed(read: Callable[[], Sample]) -> Sample:
            sample = read()
            return replace(sample, feeds=feeds | sample.feeds)

        return Samples([partial(completed, read) for read in self.readers])


@dataclass(frozen=True)
class CalibrationSet:
    seen: Samples
    held_out: Samples  # Only these are judged.
    repeats: int  # Samples that were left out, because they equal another.

    def some(self) -> Samples:
        """The held-out ones first. Arrays may differ in size and are in memory anyway, so all of them are there."""
        every = Samples([*self.held_out.readers, *self.seen.readers])
        return every[:_FEW_PICTURES] if every[0].is_image else every


def load_calibration(
    given: InputsLike | None, inputs: list[Value], optional: frozenset[str], preparation: Preparation
) -> CalibrationSet:
    """`optional` names may be in the files although the model does not take them."""
    pictures = [file for path in picture_paths(given) for file in image_files(path)]
    sets = [entry for source in each_input(given) if not picture_paths(source) for entry in array_sets(source)]
    found = [(_file_digest(file), partial(read_sample, file, inputs, preparation)) for file in pictures]
    for label, arrays in sets:
        taken = {name: array for name, array in arrays.items() if name not in optional}
        parts = _split(taken, inputs, splits_batches=len(sets) < _ENOUGH_SETS)
        for number, part in enumerate(parts, 1):
            name = f"{label} #{number}" if len(parts) > 1 else label
            feeds = matched(name, part, inputs, optional)
            found.append((_feeds_digest(name, feeds), partial(Sample, name, feeds)))
    readers = [read for _, read in sorted(dict(found).items())]
    held_out = min(max(len(readers) // _HELD_OUT_EVERY, 1), MOST_HELD_OUT, len(readers) - 1)
    return CalibrationSet(Samples(readers[held_out:]), Samples(readers[:held_out]), len(found) - len(readers))


def _split(arrays: Arrays, inputs: list[Value], splits_batches: bool) -> list[Arrays]:
    """Samples may be stacked along a new first axis, or along the batch."""
    values = dict(zip(arrays, inputs)) if len(inputs) == 1 else {value.name: value for value in inputs}
    pieces = {
        name: _pieces(array, values[name], splits_batches) if name in values else [array]
        for name, array in arrays.items()
    }
    counts = {len(parts) for parts in pieces.values()} - {1}
    if len(counts) != 1:
        return [arrays]
    # An array that is not stacked, such as a threshold, serves every sample.
    return [{name: parts[index % len(parts)] for name, parts in pieces.items()} for index in range(counts.pop())]


def _pieces(array: np.ndarray, value: Value, splits_batches: bool) -> list[np.ndarray]:
    if value.shape is None or not array.ndim or not array.size:
        return [array]
    if array.ndim == value.rank + 1:
        return list(array)
    batch = value.dims[0] if array.ndim == value.rank else 0
    if not isinstance(batch, int):
        batch = 1 if splits_batches and value.rank > 1 else 0
    return np.split(array, len(array) // batch) if batch and not len(array) % batch else [array]


def _file_digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def _feeds_digest(label: str, feeds: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name, array in feeds.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise UsageError(f"{label}: '{name}' holds NaN, which has no range")
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.digest()
