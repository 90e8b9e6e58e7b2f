"""The protocol of a metric that is fed picture by picture, and the noise of its result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from onnxfit.graph.dtypes import Array

Answer: TypeAlias = Any  # A model's for one picture, or the truth about it. Each task has its own type.
_RESAMPLES = 100


@dataclass(frozen=True, kw_only=True)
class Curve:
    title: str
    x_label: str
    y_label: str
    xs: Sequence[float]
    ys: Sequence[float]  # Fractions.


class Scorer(ABC):
    """It keeps no picture and no output, only what became of each answer."""

    titles: ClassVar[dict[str, str]]  # Of its metrics, by their keys in JSON. The first is the main one.

    @abstractmethod
    def __len__(self) -> int:
        """The pictures so far."""

    @abstractmethod
    def add(self, truth: Answer, answer: Answer) -> int:
        """Takes one picture, and says how wrong the answer is: 0 if it is right."""

    @abstractmethod
    def values(self, weights: Array) -> Array:
        """The metrics as fractions, with each picture counted `weights` times. NaN if that leaves no label."""

    @abstractmethod
    def by_class(self) -> dict[int, tuple[int, Array]]:
        """For each class that has labels: how many, and the metrics."""

    @abstractmethod
    def curves(self) -> list[Curve]: ...

    def metrics(self) -> dict[str, float]:
        return self.named(self.values(np.ones(len(self))))

    def named(self, values: Array) -> dict[str, float]:
        return dict(zip(self.titles, values.tolist()))

    def resampled(self) -> Array:
        """[resamples, metrics], by the bootstrap. Scorers of equal length draw alike, so their rows can be paired."""
        random, count = np.random.default_rng(0), len(self)
        draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES))
        return np.array([self.values(weights) for weights in draws])


def noise(resampled: Array) -> Array:
    """One standard deviation of each metric. For a difference, pass the difference of two scorers' resamples."""
    return np.nanstd(resampled, axis=0, ddof=1)
