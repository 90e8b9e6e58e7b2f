"""What is kept of the float32 model's activations. It takes the same memory for any number of samples."""

import math
from collections.abc import Collection, Iterator

import numpy as np

from onnxfit.analysis.layers import channel_axis
from onnxfit.errors import UsageError
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.ops.windows import declared_windows
from onnxfit.precision.scheme import Evidence
from onnxfit.runtimes.base import RunFailure
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.verify import stand_ins

BLOCK = 576  # Inputs of a layer whose correlations are kept together: 64 channels of a 3x3 kernel.
_PATCHES, _FEWEST_PATCHES = 4096, 16  # Of a layer: over all samples, and of each one.
_KEPT_ELEMENTS, _FEWEST_KEPT_ROWS = 1 << 17, 256
_CHUNK = 1 << 18  # Elements that are counted at a time, which keeps them in the processor's cache.


def activations(evidence: Evidence, names: Collection[str]) -> Iterator[dict[str, Array]]:
    """These tensors, for one sample after the other."""
    model = evidence.scratch.runnable(evidence.source)
    graph = model.graph
    values = {value.name: value for value in (*graph.inputs, *(x for node in graph.nodes for x in node.outputs))}
    labels = {f"activation {index}": name for index, name in enumerate(names)}
    stand_ins.expose(graph, [(label, values[name]) for label, name in labels.items()])
    path = evidence.scratch.write(model)
    try:
        runner = OrtRunner(path)
    except RunFailure as failure:
        raise UsageError(f"calibration needs to run the model, and it does not load: {failure}") from failure
    finally:
        evidence.scratch.discard(path)
    for number, sample in enumerate(evidence.samples, 1):
        evidence.progress(f"measuring ranges, sample {number} of {len(evidence.samples)}")
        try:
            found = {labels[label]: array for label, array in runner.run(sample.feeds).items()}
        except RunFailure as failure:
            raise UsageError(f"the model does not run on {sample.label}: {failure}") from failure
        yield found
        found.clear()  # Or two samples' tensors would be alive at once.


class Histogram:
    """Counts by the first 16 bits of each float32, so it needs no range beforehand and any order gives the same."""

    _CENTRES = (np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000).view(np.float32)

    def __init__(self) -> None:
        self._counts = np.zeros(1 << 16, np.float32)
        self.peak = 0.0  # NaN or infinite if any element is.

    def add(self, array: Array) -> None:
        if array.size:
            bits = np.ascontiguousarray(array).reshape(-1).view(np.uint32)
            for start in range(0, len(bits), _CHUNK):
                self._counts += np.bincount(bits[start : start + _CHUNK] >> 16, minlength=1 << 16)
            self.peak = float(np.max([self.peak, array.max(), -array.min()]))

    @classmethod
    def of(cls, magnitudes: Array, counts: Array, peak: float) -> "Histogram":
        histogram = cls()
        histogram._counts += np.bincount(magnitudes.view(np.uint32) >> 16, counts, 1 << 16)
        histogram.peak = peak
        return histogram

    @property
    def has_range(self) -> bool:
        return math.isfinite(self.peak) and bool(self._counts.any())

    def bins(self) -> tuple[Array, Array]:
        """The magnitudes that occur, and how often."""
        (filled,) = self._counts.nonzero()
        return np.minimum(np.abs(self._CENTRES[filled]), self.peak).astype(float), self._counts[filled].astype(float)


class ChannelHistograms:
    """A coarser histogram for each channel, so that equalising them needs no second run over the samples.

    A bin is a float32's exponent and five more bits. Only the bins just below the tensor's peak are kept, and the
    lowest of them counts all that is smaller.
    """

    _SHIFT, _BINS = 18, 20 << 5

    def __init__(self, axis: int) -> None:
        self.axis, self._lowest = axis, 0
        self._peaks: Array = np.zeros(0, np.float32)
        self._counts: Array = np.zeros((0, self._BINS), np.float32)

    def add(self, array: Array) -> None:
        if not array.size:
            return
        planes = _planes(array, self.axis)
        if not self._peaks.size:
            self._peaks = np.zeros(planes.shape[1], np.float32)
            self._counts = np.zeros((planes.shape[1], self._BINS), np.float32)
        step = max(min(_CHUNK // planes[:, 0].size, _CHUNK // self._BINS), 1)
        for channels in (slice(first, first + step) for first in range(0, planes.shape[1], step)):
            bits = np.abs(planes[:, channels]).view(np.int32)  # They sort as the numbers do, with NaN on top.
            self._peaks[channels] = np.maximum(self._peaks[channels], bits.max((0, 2)).view(np.float32))
            self._raise_to((int(self._peaks.view(np.int32).max()) >> self._SHIFT) - self._BINS + 1)
            counts = self._counts[channels]
            np.maximum(np.right_shift(bits, self._SHIFT, out=bits), self._lowest, out=bits)
            bins = bits + (np.arange(len(counts))[:, None] * self._BINS - self._lowest)
            counts += np.bincount(bins.ravel(), minlength=counts.size).reshape(counts.shape)

    def merged(self, factors: Array | float = 1) -> Histogram:
        """Of the tensor with each channel multiplied by its factor."""
        channels, bins = self._counts.nonzero()
        centres = ((2 * (bins + self._lowest) + 1) << self._SHIFT - 1).astype(np.uint32).view(np.float32)
        spread = np.broadcast_to(np.asarray(factors, np.float32), self._peaks.shape)
        with np.errstate(all="ignore"):
            magnitudes = np.minimum(centres, self._peaks[channels]) * spread[channels]
            return Histogram.of(magnitudes, self._counts[channels, bins], float((self._peaks * spread).max(initial=0)))

    def _raise_to(self, lowest: int) -> None:
        if (rise := min(lowest - self._lowest, self._BINS - 1)) > 0:
            self._counts[:, rise] += self._counts[:, :rise].sum(1)
            self._counts, self._lowest = np.pad(self._counts[:, rise:], [(0, 0), (0, rise)]), lowest


class Channels:
    """The peak of each channel of a tensor, and the channels' values at some random positions."""

    def __init__(self, axis: int, samples: int) -> None:
        self.axis, self._samples = axis, samples
        self._halves: list[Array] = [np.zeros(1, np.float32)] * 2  # The peaks of the odd and of the even samples.
        self._rows: list[Array] = []
        self._random = np.random.default_rng(0)

    def add(self, array: Array) -> None:
        if not array.size:
            return
        planes = _planes(array, self.axis)
        peaks = np.maximum(planes.max((0, 2)), -planes.min((0, 2)))
        self._halves = [self._halves[1], np.maximum(self._halves[0], peaks)]
        wanted = max(_KEPT_ELEMENTS // planes.shape[1], _FEWEST_KEPT_ROWS)
        if len(self._rows) < wanted:
            positions = _some(self._random, planes.shape[0] * planes.shape[2], -(-wanted // self._samples))
            self._rows.append(planes[positions // planes.shape[2], :, positions % planes.shape[2]])

    @property
    def peaks(self) -> Array:
        return np.maximum(*self._halves)

    def likely_peaks(self, caution: float) -> Array:
        """What other inputs may reach, going by how far two halves of the samples disagree.

        A channel that answers to a rare object may be quiet on all samples, and as loud as any on the next.
        """
        peaks, lower = self.peaks.astype(float), np.minimum(*self._halves)
        if not lower.any():
            return np.full_like(peaks, peaks.max())
        ratios = np.where(lower > 0, peaks / np.where(lower > 0, lower, 1), np.inf)
        usual = np.quantile(ratios[peaks > 0], 0.75, method="lower")
        margins = np.maximum(ratios, min(usual, 1e3) ** caution)
        return np.minimum(np.where(lower > 0, peaks, np.inf) * margins, peaks.max())

    @property
    def rows(self) -> Array:
        """[positions, channels]"""
        return np.concatenate(self._rows)


class Patches:
    """The mean and the correlations of what a layer's weights are multiplied by, in blocks along the diagonal."""

    def __init__(self, layer: Node, samples: int) -> None:
        self._layer, self._wanted = layer, max(-(-_PATCHES // samples), _FEWEST_PATCHES)
        self._random = np.random.default_rng(0)
        self.count = 0
        self.sums: Array = np.zeros(1)  # [groups, inputs of a group and their taps]
        self.products: Array = np.zeros(1, np.float32)  # [groups * blocks, size, size]

    def add(self, array: Array) -> None:
        if not array.size:
            return
        rows = self._windows(array) if self._layer.op == "Conv" else self._rows(array)
        by_group = rows.reshape(len(rows), self._layer.attr("group", 1), -1).transpose(1, 0, 2)
        blocks = in_blocks(by_group)
        with np.errstate(all="ignore"):
            products = blocks.transpose(0, 2, 1) @ blocks
            self.products = np.add(products, self.products, out=products)
            self.count, self.sums = self.count + len(rows), self.sums + by_group.sum(1)

    def _rows(self, array: Array) -> Array:
        rows = array.reshape(-1, array.shape[channel_axis(self._layer)])
        return rows[_some(self._random, len(rows), self._wanted)]

    def _windows(self, array: Array) -> Array:
        """[positions, channels, taps], with zeros for the padding."""
        windows, lengths = declared_windows(self._layer), array.shape[2:]
        if self._layer.attr("auto_pad", "").startswith("SAME"):
            windows = [w._replace(before=(w.extent - 1) // 2, after=w.extent // 2) for w in windows]
        grid = [len(array), *((n + w.before + w.after - w.extent) // w.stride + 1 for n, w in zip(lengths, windows))]
        items, *starts = np.unravel_index(_some(self._random, math.prod(grid), self._wanted), grid)
        taps = np.indices([window.kernel for window in windows]).reshape(len(windows), -1)
        places = [
            start[:, None] * w.stride + tap * w.dilation - w.before for start, tap, w in zip(starts, taps, windows)
        ]
        inside = np.all([(place >= 0) & (place < length) for place, length in zip(places, lengths)], 0)
        flat = np.ravel_multi_index(places, lengths, mode="clip")
        taken = array.reshape(*array.shape[:2], -1)[items[:, None], :, flat]
        return (taken * inside[..., None]).transpose(0, 2, 1)


def in_blocks(matrices: Array) -> Array:
    """From [groups, rows, columns] to [groups * blocks, rows, size]. The last block is filled with zeros."""
    groups, rows, columns = matrices.shape
    count = -(-columns // BLOCK)
    size = -(-columns // count)
    padded = np.pad(matrices, [(0, 0), (0, 0), (0, count * size - columns)]) if columns % count else matrices
    return np.ascontiguousarray(padded.reshape(groups, rows, count, size).transpose(0, 2, 1, 3)).reshape(-1, rows, size)


def from_blocks(blocks: Array, groups: int, columns: int) -> Array:
    _, rows, size = blocks.shape
    return blocks.reshape(groups, -1, rows, size).transpose(0, 2, 1, 3).reshape(groups, rows, -1)[..., :columns]


def _planes(array: Array, axis: int) -> Array:
    """[before, channels, after]"""
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


def _some(random: np.random.Generator, total: int, most: int) -> Array:
    return np.sort(random.choice(total, min(total, most), replace=False))
