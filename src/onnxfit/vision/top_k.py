"""A classifier's accuracy: how often the right class is its first choice, or among its first five."""

from typing import ClassVar

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.vision.scorer import Curve, Scorer

_KS = np.array([1, 5])
_MOST_PLOTTED = 10
_NO_PLACE = np.iinfo(np.int32).max


class TopK(Scorer):
    """The truth is an array of one class, and the answer has a score for each class."""

    titles: ClassVar = {"top1": "top-1", "top5": "top-5"}

    def __init__(self) -> None:
        self._labels: list[int] = []
        self._places: list[int] = []

    def __len__(self) -> int:
        return len(self._labels)

    def add(self, truth: Array, answer: Array) -> int:
        """Returns how many classes come before the right one. An answer with NaN is wrong at any k."""
        label = int(truth.item())
        place = _NO_PLACE if np.isnan(answer).any() else int((ranked(answer) == label).argmax())
        self._labels.append(label)
        self._places.append(place)
        return place

    def values(self, weights: Array) -> Array:
        return np.average(self._within(_KS), axis=0, weights=weights)

    def by_class(self) -> dict[int, tuple[int, Array]]:
        labels, within = np.array(self._labels), self._within(_KS)
        present, counts = np.unique(labels, return_counts=True)
        return {int(index): (int(count), within[labels == index].mean(0)) for index, count in zip(present, counts)}

    def curves(self) -> list[Curve]:
        ks = np.arange(1, _MOST_PLOTTED + 1)
        shares = self._within(ks).mean(0).tolist()
        return [Curve(title="Top-k accuracy", x_label="k", y_label="accuracy", xs=ks.tolist(), ys=shares)]

    def _within(self, ks: Array) -> Array:
        return np.array(self._places)[:, None] < ks


def ranked(answer: Array) -> Array:
    """The classes, best first. Of equal scores the lower class wins, as with argmax."""
    return np.argsort(-answer.ravel().astype(float), kind="stable")


def first_choice(answer: Array) -> Array:
    """A reference model's answer as a label. Another model's top-1 against it is their agreement."""
    return ranked(answer)[:1]
