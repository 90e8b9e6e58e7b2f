"""How far two sets of detections agree."""

from dataclasses import dataclass

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.vision.boxes import ious

LEAST_SIMILARITY = 0.85


@dataclass(frozen=True)
class Tally:
    matched: int = 0
    missed: int = 0
    extra: int = 0
    lowest_iou: float | None = None
    lowest_similarity: float | None = None  # Of masks, keypoints or rotated boxes, where both sides have them.

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            matched=self.matched + other.matched,
            missed=self.missed + other.missed,
            extra=self.extra + other.extra,
            lowest_iou=_lowest(self.lowest_iou, other.lowest_iou),
            lowest_similarity=_lowest(self.lowest_similarity, other.lowest_similarity),
        )

    def __str__(self) -> str:
        own = "" if self.lowest_similarity is None else f", similarity {self.lowest_similarity:.3f}"
        overlap = "" if self.lowest_iou is None else f" (lowest IoU {self.lowest_iou:.3f}{own})"
        return f"{self.matched} matched{overlap}, {self.missed} missed, {self.extra} extra"

    @property
    def total(self) -> int:
        return self.matched + self.missed + self.extra

    @property
    def share(self) -> float:
        return self.matched / (self.total or 1)


def match(
    right: Array,
    got: Array,
    *,
    confidence: float,
    least_iou: float,
    most_drift: float = 1,
    similarity: Array | None = None,
) -> Tally:
    """Rows a little below `confidence` may be passed in: they can be a partner, and are not missed or extra.

    `similarity` is [right, got], in the task's own measure. A pair has to be alike in that too.
    """
    free, pairs, overlaps, missed = np.ones(len(got), bool), [], [], 0
    is_alike = np.ones((len(right), len(got)), bool) if similarity is None else similarity > LEAST_SIMILARITY
    for index in np.argsort(-right[:, 4], kind="stable"):
        row = right[index]
        eligible = free & is_alike[index] & (got[:, 5] == row[5]) & (np.abs(got[:, 4] - row[4]) <= most_drift)
        fit = np.where(eligible, ious(row, got), 0)
        if len(got) and fit.max() > least_iou:
            free[fit.argmax()] = False
            if max(row[4], got[fit.argmax(), 4]) > confidence:
                pairs.append((index, fit.argmax()))
                overlaps.append(float(fit.max()))
        elif row[4] > confidence:
            missed += 1
    return Tally(
        matched=len(pairs),
        missed=missed,
        extra=int((got[free, 4] > confidence).sum()),
        lowest_iou=_lowest(*overlaps),
        lowest_similarity=None if similarity is None else _lowest(*(float(similarity[pair]) for pair in pairs)),
    )


def _lowest(*numbers: float | None) -> float | None:
    return min((number for number in numbers if number is not None), default=None)
