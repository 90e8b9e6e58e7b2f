"""The measure for outputs whose meaning is not known, such as embeddings and maps."""

from collections.abc import Iterable, Iterator

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.precision.measure import Answers, Measure, Outcome

_FEWEST_VALUES = 8  # A channel with fewer has no spread to speak of.


class CosineDistance(Measure):
    """Of each output as a whole, and of its channels on average, so that large channels hide no small ones.

    For whole numbers, such as labels, it is the share that differs.
    """

    name = "cosine"
    title = "cosine distance"
    tolerance = 0.02

    def compare(self, answers: Iterable[Answers]) -> Outcome:
        pools: dict[tuple[str, int | None, int], Distance] = {}
        differing: dict[str, list[float]] = {}
        for label, right, got in answers:
            for name, expected in right.items():
                actual = got.get(name, np.empty(0))
                if expected.shape != actual.shape:
                    return Outcome.failure(f"'{name}' on {label}, which has another shape")
                if expected.size and expected.dtype.kind != "f":
                    differing.setdefault(name, []).append(float(np.mean(expected != actual)))
                elif expected.size:
                    for axis, columns in _by_channel(expected, actual):
                        pools.setdefault((name, axis, columns[0].shape[1]), Distance()).add(*columns)
        errors = {name: float(np.mean(shares)) for name, shares in differing.items()}
        for (name, axis, _), pool in pools.items():
            if axis is None or pool.count >= _FEWEST_VALUES:
                errors[name] = max(errors.get(name, 0), pool.value())
        worst = max(errors, key=errors.__getitem__, default="")
        return Outcome(error=errors.get(worst, 0), where=f"'{worst}'", noise=sum(errors.values()))


class Distance:
    """Half the squared error over the variance, for each column. For vectors of one length that is 1 - cosine."""

    def __init__(self) -> None:
        self.count = 0
        self._sums: Array = np.zeros((3, 1))

    def add(self, right: Array, got: Array) -> None:
        known = np.isfinite(right)
        right, got = (np.where(known, array, 0).astype(np.float64) for array in (right, got))
        with np.errstate(over="ignore"):
            self._sums = self._sums + np.stack([right, np.square(right), np.square(right - got)]).sum(1)
        self.count += len(right)

    def value(self) -> float:
        total, squares, errors = self._sums
        if not np.isfinite(errors).all():
            return np.inf
        # A column that never varies is measured against its size.
        spread = np.maximum(squares - total**2 / self.count, squares * (1 if self.count == 1 else 1e-3))
        return float(np.minimum(errors / np.maximum(2 * spread, np.finfo(np.float32).tiny), 1).mean())


def _by_channel(right: Array, got: Array) -> Iterator[tuple[int | None, list[Array]]]:
    """As one column, and with a column for each channel. Channels lie on the second axis or on the last."""
    yield None, [right.reshape(-1, 1), got.reshape(-1, 1)]
    for axis in sorted({1, right.ndim - 1}) if right.ndim > 1 else ():
        yield axis, [np.moveaxis(array, axis, -1).reshape(-1, right.shape[axis]) for array in (right, got)]
