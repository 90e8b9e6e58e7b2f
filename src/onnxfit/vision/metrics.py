"""How far two sets of detections agree."""

from dataclasses import dataclass

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.vision.boxes import best_first, ious


@dataclass(frozen=True)
class Tally:
    matched: int = 0
    missed: int = 0
    extra: int = 0
    lowest_iou: float | None = None

    def __add__(self, other: "Tally") -> "Tally":
        lowest = min((iou for iou in (self.lowest_iou, other.lowest_iou) if iou is not None), default=None)
        return Tally(
            matched=self.matched + other.matched,
            missed=self.missed + other.missed,
            extra=self.extra + other.extra,
            lowest_iou=lowest,
        )

    def __str__(self) -> str:
        overlap = "" if self.lowest_iou is None else f" (lowest IoU {self.lowest_iou:.3f})"
        return f"{self.matched} matched{overlap}, {self.missed} missed, {self.extra} extra"

    @property
    def total(self) -> int:
        return self.matched + self.missed + self.extra

    @property
    def share(self) -> float:
        return self.matched / (self.total or 1)


def match(right: Array, got: Array, *, confidence: float, least_iou: float, most_drift: float = 1) -> Tally:
    """Rows a little below `confidence` may be passed in: they can be a partner, and are not missed or extra."""
    free, overlaps, missed = np.ones(len(got), bool), [], 0
    for row in best_first(right):
        eligible = free & (got[:, 5] == row[5]) & (np.abs(got[:, 4] - row[4]) <= most_drift)
        fit = np.where(eligible, ious(row, got), 0)
        if len(got) and fit.max() > least_iou:
            free[fit.argmax()] = False
            if max(row[4], got[fit.argmax(), 4]) > confidence:
                overlaps.append(float(fit.max()))
        elif row[4] > confidence:
            missed += 1
    extra = int((got[free, 4] > confidence).sum())
    return Tally(matched=len(overlaps), missed=missed, extra=extra, lowest_iou=min(overlaps, default=None))
