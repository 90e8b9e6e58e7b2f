"""Seeded inputs that a model will accept."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Sym
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_GENERATED_ELEMENTS
from onnxfit.runtimes.base import Feeds

Sizes = dict[Sym, int]

# A model may need sizes that are large enough or divide evenly, so there are several to try, smallest first.
_IMAGE_SIZES = (64, 128, 224, 256, 320, 384, 512, 640, 32, 8)
_OTHER_SIZES = (8, 16, 64, 128, 256, 512, 576, 1024, 16000, 3, 2, 1)
_PASSING_ON = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)


@dataclass(frozen=True)
class Sample:
    label: str
    feeds: Feeds
    is_image: bool = False


class Generator:
    """Makes inputs for a graph whose shapes have been inferred."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = graph.inputs
        self._roles: dict[Sym, str] = {}
        for value in self.inputs:
            if value.dtype not in dtypes.NATIVE or value.shape is None:
                raise Unknown(f"no data can be generated for input '{value.name}'; give some with --inputs")
            for axis, size in enumerate(value.shape):
                if isinstance(size, Sym):
                    self._roles.setdefault(size, _role(value, axis, size))

    def first_sizes(self) -> Iterator[Sizes]:
        if not self._roles:
            yield {}
            return
        for image, other in zip((*_IMAGE_SIZES, 16, 4), _OTHER_SIZES):
            base = {"batch": 1, "channels": 3, "image": image, "other": other}
            yield from _distinct([self._sizes(base, spread=True), self._sizes(base, spread=False)])
            if image == _IMAGE_SIZES[0]:
                yield from (dict.fromkeys(self._roles, size) for size in (4, 2, 3))

    def second_sizes(self, first: Sizes) -> Iterator[Sizes]:
        """Sizes with every dynamic axis changed, and failing that with only some kinds of axes changed."""
        steps = {"batch": 2, "channels": 0, "image": 32, "other": 5}
        choices = [{size: first[size] + steps[role] for size, role in self._roles.items()}]
        choices.append({size: first[size] * (1 if role == "channels" else 2) for size, role in self._roles.items()})
        for kind in ("image", "other", "batch"):
            choices.append({size: first[size] * (2 if role == kind else 1) for size, role in self._roles.items()})
        if first:
            leading = next(iter(first))
            batches = [first[size] == first[leading] for size in first]
            choices.append({size: first[size] + 2 * is_batch for size, is_batch in zip(first, batches)})
        return (sizes for sizes in _distinct(choices) if sizes != first)

    def sizes_of(self, feeds: Feeds) -> Sizes:
        pairs = (pair for value in self.inputs for pair in zip(value.dims, feeds[value.name].shape))
        return {size: length for size, length in pairs if isinstance(size, Sym)}

    def feeds(self, sizes: Sizes, style: str) -> Feeds:
        """`style` is unit (from 0 to 1), signed, signed integers, ones (for the integers) or zeros."""
        feeds = {}
        for value in self.inputs:
            shape = tuple(size if isinstance(size, int) else sizes[size] for size in value.dims)
            if math.prod(shape) > MOST_GENERATED_ELEMENTS:
                raise Unknown(f"input {value} is beyond the limit of {MOST_GENERATED_ELEMENTS:,} generated elements")
            random = np.random.default_rng([zlib.crc32(value.name.encode(errors="replace")), len(style)])
            data = self._data(value, shape, sizes, style, random)
            feeds[value.name] = np.asarray(data).astype(dtypes.to_numpy(value.dtype))
        return feeds

    def _sizes(self, base: dict[str, int], spread: bool) -> Sizes:
        """With `spread`, axes of one kind differ, so that a rewrite which swaps two of them shows."""
        sizes, turns = {}, dict.fromkeys(base, 0)
        for size, role in self._roles.items():
            sizes[size] = base[role] + {"image": 32, "other": 4}.get(role, 0) * (turns[role] % 3) * spread
            turns[role] += 1
        return sizes

    def _data(
        self, value: Value, shape: tuple[int, ...], sizes: Sizes, style: str, random: np.random.Generator
    ) -> Array:
        name = value.name.lower()
        if "mask" in name and "head" not in name and shape:
            mask = np.ones(shape) * (style != "zeros" or value.dtype in dtypes.INTEGERS)
            if style == "signed" and shape[-1] > 1:
                mask[..., -max(shape[-1] // 4, 1) :] = 0
            return mask
        if value.dtype in dtypes.INTEGERS and "len" in name:
            return np.full(
                shape, min((sizes[size] for size, role in self._roles.items() if role == "other"), default=1)
            )
        if style == "zeros":
            return np.zeros(shape)
        if value.dtype in dtypes.FLOATS:
            return (
                random.standard_normal(shape, np.float32)
                if style.startswith("signed")
                else random.random(shape, np.float32)
            )
        if value.dtype == dtypes.BOOL:
            return random.random(shape) < 0.5 if shape else np.array(style == "unit")
        if (bound := _index_bound(value, sizes)) is not None:
            return random.integers(0, max(bound, 1), shape)
        if style == "ones":
            return np.ones(shape)
        low, high = dtypes.integer_range(value.dtype)
        if high <= 255:
            return random.integers(low, high + 1, shape)
        return (
            random.integers(max(low, -100), 100, shape) if style == "signed integers" else random.integers(1, 8, shape)
        )


def _role(value: Value, axis: int, size: Sym) -> str:
    name = str(size).lower()
    if "batch" in name or (axis == 0 and value.rank > 1 and not any(word in name for word in ("seq", "len", "time"))):
        return "batch"
    if value.rank < 4 or any(word in f"{value.name.lower()} {name}" for word in ("past", "cache", "seq")):
        return "other"
    return "channels" if axis == 1 and value.dims[-1] not in (1, 3, 4) else "image"


def _distinct(choices: list[Sizes]) -> Iterator[Sizes]:
    return (sizes for index, sizes in enumerate(choices) if sizes not in choices[:index])


def _index_bound(value: Value, sizes: Sizes, depth: int = 6) -> int | None:
    """The length of the shortest axis that this value indexes, if it is used as an index."""
    bounds = []
    for node, position in value.uses:
        lengths: tuple[dim.Dim, ...] = ()
        data = node.input(0)
        if node.op == "com.microsoft.EmbedLayerNormalization" and position < 2:
            lengths = (node.inputs[2 + 2 * position].shape or ())[:1]
        elif position == 1 and data.shape and node.op.startswith(("Gather", "Scatter")):
            by_last_axis = node.op.endswith("ND") and node.inputs[1].shape
            width = node.inputs[1].dims[-1] if by_last_axis else None
            lengths = (
                data.shape[node.attr("batch_dims", 0) :][:width]
                if isinstance(width, int)
                else (data.shape[node.attr("axis", 0)],)
            )
        elif position == 1 and data.shape and node.op.endswith("Loss"):
            lengths = data.shape[1:2]
        elif depth and node.op in _PASSING_ON and (position == 0 or node.op == "Concat"):
            bounds.append(_index_bound(node.output, sizes, depth - 1))
        for length in lengths:
            try:
                bounds.append(dim.evaluate(length, {str(size): number for size, number in sizes.items()}))
            except KeyError:
                bounds.append(1)
    return min((bound for bound in bounds if bound is not None), default=None)
