"""Seeded inputs that a model will accept."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxfit.analysis.assumptions import Assumption, Need
from onnxfit.analysis.dependence import SIZED_BY_DATA
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Sym
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.limits import MOST_GENERATED_ELEMENTS
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.sizes import Sizes as Sizes
from onnxfit.verify.sizes import SizeSearch, by_symbol

_PASSING_ON = frozenset(
    {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)


class Axis(NamedTuple):
    input: str
    position: int


_ABORTING_ON_NOTHING = ("GRU", "LSTM", "RNN", "Unique")


class Generator:
    """Makes inputs for a graph whose shapes have been inferred. Integers keep to what a result assumes of them."""

    def __init__(self, graph: Graph, assumptions: Sequence[Assumption] = ()) -> None:
        self.inputs = graph.inputs
        self._within = [one for one in assumptions if one.need is Need.WITHIN and one.bound is not None]
        for value in self.inputs:
            if value.dtype not in dtypes.NATIVE or value.shape is None:
                raise Unknown(f"no data can be generated for input '{value.name}'; give some with --inputs")
        self.search = SizeSearch(graph)
        ops = [node.op for node in graph.walk()]
        # Zeros may select no rows, and ONNX Runtime aborts where these then get an empty tensor.
        selections = sum(op in SIZED_BY_DATA for op in ops)
        self.zeros_may_abort = any(selections > (op == "Unique") for op in ops if op in _ABORTING_ON_NOTHING)

    def first_sizes(self) -> Iterator[Sizes]:
        return self.search.first()

    def takes(self, feeds: Feeds) -> bool:
        """Whether the arrays have the fixed lengths of the inputs."""
        return all(
            value.name in feeds
            and feeds[value.name].ndim == value.rank
            and all(
                isinstance(size, Sym) or size == length for size, length in zip(value.dims, feeds[value.name].shape)
            )
            for value in self.inputs
        )

    def sizes_of(self, feeds: Feeds) -> Sizes:
        pairs = (pair for value in self.inputs for pair in zip(value.dims, feeds[value.name].shape))
        return {size: length for size, length in pairs if isinstance(size, Sym)}

    def shapes(self, sizes: Sizes, apart: Mapping[Axis, int]) -> dict[str, tuple[int, ...]]:
        """`apart` gives some axes a length of their own."""
        return {
            value.name: tuple(
                size if isinstance(size, int) else apart.get(Axis(value.name, axis), sizes[size])
                for axis, size in enumerate(value.dims)
            )
            for value in self.inputs
        }

    def holds_plain_integers(self, value: Value) -> bool:
        """Of 32 bits or more, and neither indices, a mask nor lengths."""
        if value.dtype not in dtypes.INTEGERS or dtypes.to_numpy(value.dtype).itemsize < 4:
            return False
        return not is_mask(value) and "len" not in value.name.lower() and _index_bound(value, {}) is None

    def feeds(self, sizes: Sizes, style: str, apart: Mapping[Axis, int] | None = None) -> Feeds:
        """`style` is unit (from 0 to 1), signed, signed integers, ones (for the integers) or zeros."""
        feeds, shapes = {}, self.shapes(sizes, apart or {})
        for value in self.inputs:
            shape = shapes[value.name]
            if math.prod(shape) > MOST_GENERATED_ELEMENTS:
                raise Unknown(f"input {value} is beyond the limit of {MOST_GENERATED_ELEMENTS:,} generated elements")
            random = np.random.default_rng([zlib.crc32(value.name.encode(errors="replace")), len(style)])
            data = self._data(value, shape, sizes, style, random)
            feeds[value.name] = np.asarray(data).astype(dtypes.to_numpy(value.dtype))
        return feeds

    def _data(
        self, value: Value, shape: tuple[int, ...], sizes: Sizes, style: str, random: np.random.Generator
    ) -> Array:
        name = value.name.lower()
        if is_mask(value) and shape:
            mask = np.zeros(shape) if style == "zeros" and value.dtype not in dtypes.INTEGERS else np.ones(shape)
            if style == "signed" and shape[-1] > 1:
                mask[..., -max(shape[-1] // 4, 1) :] = 0
            return mask
        if value.dtype in dtypes.INTEGERS and "len" in name:
            return np.full(
                shape, min((sizes[size] for size, role in self.search.roles.items() if role == "other"), default=1)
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
        low, high = (max(low, -100), 100) if style == "signed integers" else (1, 8)
        most = min([100, *(one.bound or 1 for one in self._within if one.tensor == value.name)])
        return random.integers(max(low, -most), min(high, most + 1), shape)


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower() and "head" not in value.name.lower()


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
                bounds.append(dim.evaluate(length, by_symbol(sizes)))
            except KeyError:
                bounds.append(1)
    return min((bound for bound in bounds if bound is not None), default=None)
