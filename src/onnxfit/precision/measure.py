"""How the outputs of a converted model are compared with those of the float32 one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Outputs
from onnxfit.verify.compare import distance, envelope, flattened

DEFAULT_TOLERANCE = 0.01

_LARGEST_BORROWED_SCALE = 16.0
_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.001, 4  # One element in a thousand may be this much further off.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    error: float  # What the tolerance bounds.
    where: str
    noise: float  # It grows smoothly with the damage, so it can rank choices that `error` cannot tell apart.
    error_of_range: float | None = None

    @staticmethod
    def failure(why: str) -> "Outcome":
        return Outcome(error=np.inf, where=why, noise=np.inf, error_of_range=np.inf)


class Answers(NamedTuple):
    label: str  # Of the sample.
    right: Any
    got: Any


class Measure(ABC):
    name: str  # For `--json`.
    title: str  # What its error is.
    tolerance: float  # Unless the user gives one.
    reads_selections = False  # Whether it can judge outputs whose rows a TopK or an NMS has put in another order.

    def answer(self, outputs: Outputs) -> Any:
        """What has to be kept of one run."""
        return flattened(outputs)

    def suits(self, answers: Sequence[Any]) -> bool:
        """Whether the float32 model's answers give it anything to measure."""
        return True

    @abstractmethod
    def compare(self, answers: Iterable[Answers]) -> Outcome: ...


class ElementError(Measure):
    """The worst element, relative to its own size and its channel's."""

    name = "relative-error"
    title = "relative error"
    tolerance = DEFAULT_TOLERANCE

    def compare(self, answers: Iterable[Answers]) -> Outcome:
        worst, worst_of_range, where = 0.0, 0.0, ""
        for label, right, got in answers:
            for name, array in right.items():
                error, of_range = relative_error(array, got.get(name, np.empty(0)))
                where = f"'{name}' on {label}" if error > worst else where
                worst, worst_of_range = max(error, worst), max(of_range, worst_of_range)
        return Outcome(error=worst, where=where, noise=worst, error_of_range=worst_of_range)


def relative_error(right: Array, got: Array) -> tuple[float, float]:
    if right.shape != got.shape:
        return np.inf, np.inf
    if right.dtype.kind != "f" or not right.size:
        wrong = float(np.mean(right != got)) if right.size else 0.0  # A label may flip where two classes tie.
        return wrong, wrong
    gap, size = (
        np.where(np.isnan(right), 0, distance(right, got)),
        np.nan_to_num(np.abs(right.astype(np.float32)), posinf=0),
    )
    top = float(size.max()) or 1.0
    scale = np.maximum(size, np.minimum(envelope(size), _LARGEST_BORROWED_SCALE)) + 0.25 * min(top, 1)
    errors = gap / scale
    typical = np.quantile(errors, 1 - _OUTLIER_SHARE, method="higher")
    return float(max(typical, errors.max() / _OUTLIER_FACTOR)), float(gap.max() / top)
