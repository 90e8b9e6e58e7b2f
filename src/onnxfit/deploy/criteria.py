"""What the board has to compute for a sample, and how far off it may be.

The bounds come from runs with other rounding. A sample that cannot tell rounding from a fault is left out.
"""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from onnxfit.deploy import board
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Feeds
from onnxfit.verify.compare import HALF_TOLERANCE, allowance, distance, envelope

_CONFIDENCE = 0.3
_MOST_BOXES = 100


@dataclass(frozen=True, kw_only=True)
class Leeway:
    """What a right engine of some precision may do."""

    tolerance: float
    least_iou: float
    stray_boxes: float = 0.0  # The share that may differ, although no run here showed it.
    noise_margin: int = 4
    most_noise: float = 0.05  # Of an output's range, or of the elements of an integer output.


# A GPU's kernels sum in other orders, and some convolutions go through a transform.
IN_FLOAT32 = Leeway(tolerance=1e-3, least_iou=0.9)
IN_HALF = Leeway(tolerance=HALF_TOLERANCE, least_iou=0.8, stray_boxes=0.1)
IN_8_BITS = Leeway(tolerance=HALF_TOLERANCE, least_iou=0.7, stray_boxes=0.25, noise_margin=3, most_noise=0.15)


class Unusable(Exception):
    """The message says why a sample proves nothing."""


@dataclass(frozen=True)
class Boxes:
    """Outputs that list detections, in an order that rounding can change."""

    kind: str  # rows, centred, scores or plugin
    outputs: tuple[str, ...]
    floor: float = 0.0  # The model itself drops what scores less.
    width: int = 6  # Of a row.
    beside: str | None = None  # An output that is compared as numbers.


@dataclass
class Criteria:
    outputs: list[dict[str, Any]] = field(default_factory=list)
    boxes: dict[str, Any] | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    loosest: float = 0.0  # The widest bound, as a share of its output's range.


def for_numbers(folder: str, right: Feeds, rounded: list[Feeds], leeway: Leeway) -> Criteria:
    if not any(array.any() for array in right.values()):
        raise Unusable("every output is empty or zero")
    criteria = Criteria()
    for index, (name, array) in enumerate(right.items()):
        others = [outputs[name] for outputs in rounded]
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise Unusable(f"'{name}' holds NaN")
        if any(other.shape != array.shape for other in others):
            raise Unusable(f"rounding changes the shape of '{name}'")
        allowed, most_wrong, code = np.zeros(array.shape), 0, "d"
        if array.dtype.kind == "f" and array.size:
            (allowed, share), code = _bounds(name, array, others, leeway), "f"
            criteria.loosest = max(criteria.loosest, share)
        else:
            wavering = max((int(np.count_nonzero(other != array)) for other in others), default=0)
            if wavering > leeway.most_noise * array.size:
                raise Unusable(f"rounding changes {wavering} of the {array.size} elements of '{name}'")
            most_wrong = leeway.noise_margin * wavering
        paths = {part: f"{folder}/{part}_{index}.bin" for part in ("expected", "allowed")}
        criteria.files[paths["expected"]] = array.astype(f"<{code}").tobytes()
        criteria.files[paths["allowed"]] = allowed.astype("<f").tobytes()
        criteria.outputs.append({"name": name, "shape": array.shape, "type": code, "most_wrong": most_wrong, **paths})
    return criteria


def _bounds(name: str, right: Array, others: list[Array], leeway: Leeway) -> tuple[Array, float]:
    size = np.nan_to_num(np.abs(right).astype(np.float32), posinf=0)
    noise = reduce(np.maximum, (distance(right, other) for other in others), np.zeros_like(size))
    extent = float(size.max()) or 1
    if noise.max() > leeway.most_noise * extent:
        raise Unusable(f"rounding alone moves '{name}' by {noise.max() / extent:.0%} of its range")
    allowed = np.broadcast_to(allowance(size, leeway.tolerance) + leeway.noise_margin * envelope(noise), right.shape)
    return allowed, float(allowed.max()) / extent


def for_boxes(here: Boxes, there: Boxes, right: Feeds, rounded: list[Feeds], leeway: Leeway) -> Criteria:
    """`here` is how the outputs that were computed list them, and `there` how the engine's will."""

    def rows(outputs: Feeds, floor: float) -> list[board.Row]:
        return board.detections(
            [outputs[name].reshape(-1).tolist() for name in here.outputs], here.kind, floor, here.width
        )

    scores = sorted((row[4] for row in rows(right, 1e-30)), reverse=True)
    # A picture with nothing in it still has its best few guesses.
    threshold = max(min(_CONFIDENCE, scores[0] / 2), *scores[_MOST_BOXES:][:1], there.floor * 1.2) if scores else 1
    expected, least_iou = rows(right, threshold / 2), leeway.least_iou
    count = sum(score >= threshold for score in scores)
    if not count:
        raise Unusable("nothing is detected in it")
    wavering = max(
        (board.unmatched(expected, rows(x, threshold / 2), threshold, least_iou) for x in rounded), default=0
    )
    if wavering > 2 * leeway.most_noise * count:
        raise Unusable(f"rounding alone changes {wavering} of its {count} detections")
    most_wrong = 2 * wavering + int(leeway.stray_boxes * count)
    boxes = {"kind": there.kind, "outputs": there.outputs, "threshold": threshold, "least_iou": least_iou}
    return Criteria(boxes=boxes | {"width": there.width, "most_wrong": most_wrong, "expected": expected})
