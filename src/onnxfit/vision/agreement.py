"""Whether two detectors find the same boxes, for `adapt` and `compare`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxfit.data.pictures import noise_picture, read_picture
from onnxfit.data.preprocessing import Placement, resized
from onnxfit.graph.dtypes import Array
from onnxfit.text import counted
from onnxfit.verdicts import Status
from onnxfit.vision import drawing
from onnxfit.vision.boxes import above, best_first
from onnxfit.vision.detector import Detector
from onnxfit.vision.metrics import Tally, match
from onnxfit.vision.nms import NmsOptions, greedy_nms

LEAST_IOU = 0.9
LEAST_SHARE = 0.95
_NEAR_THRESHOLD = 0.03  # A score may cross the threshold by rounding; its partner is looked for a little below.
_MOST_DRIFT = 0.05
_SHOWN, _SHOWN_WIDTH = 4, 560
_FEW_BOXES = 20  # Fewer cannot show that 95% agree.

Finder: TypeAlias = Callable[[Array], Array]  # From a picture to its detections, down to a little below the threshold.


@dataclass(frozen=True, kw_only=True)
class Sides:
    original: Finder
    result: Finder
    half: Finder | None = None  # The result in emulated half precision.
    own_resize: Finder | None = None  # The original with its own pre-processing, where the consumer has another.


class _Example(NamedTuple):
    picture: Array
    original: Array
    result: Array
    tally: Tally


@dataclass
class BoxReport:
    """`resizing` is what the consumer's own resize changes."""

    status: Status = Status.VERIFIED
    reason: str = ""
    pictures: int = 0
    conversion: Tally = field(default_factory=Tally)
    half: Tally | None = None
    resizing: Tally | None = None
    boxes: int = 0  # What the verdict rests on: those that either side found.
    boxes_before_resize: int | None = None  # What the original finds with its own pre-processing.
    lost_to_resize: int | None = None  # Of those.
    _drawing: bytes | None = field(default=None, repr=False)

    @property
    def summary(self) -> str:
        """The verdict with its basis."""
        parts = [self.reason]
        if not self.reason:
            counts = f"{self.conversion.matched:,} of {self.boxes:,}"
            parts = [
                f"{self.conversion.share:.1%} of the detections agree: {counts} on {counted(self.pictures, 'picture')}"
            ]
            if self.boxes < _FEW_BOXES:
                parts.append("that is few, so give more pictures")
        if self.lost_to_resize:
            lost = f"{self.lost_to_resize:,} of {self.boxes_before_resize:,}"
            parts.append(f"before that, the consumer's own resize loses {lost} that the original finds")
        return "; ".join(parts)

    @property
    def tallies(self) -> dict[str, Tally]:
        """Those that counted anything, by what they measure."""
        named = {
            "conversion": self.conversion,
            "in emulated half": self.half,
            "the consumer's resize alone": self.resizing,
        }
        return {name: tally for name, tally in named.items() if tally and tally.total}


def finder(
    detector: Detector,
    nms: NmsOptions,
    *,
    stretched_to: Placement | None = None,
    cluster: Callable[[Array, float], Array] | None = None,
    half: bool = False,
    on_tensorrt: bool = False,
) -> Finder:
    """`cluster` is a consumer's own step after NMS, on the rows above a score."""
    runner = detector.model.runner(half=half, on_tensorrt=on_tensorrt)
    lowered = replace(nms, confidence=nms.confidence - _NEAR_THRESHOLD)

    def postprocess(rows: Array) -> Array:
        kept = greedy_nms(rows, lowered)
        return cluster(kept, lowered.confidence) if cluster else kept

    def find(picture: Array) -> Array:
        rows = detector.detect(runner, picture, postprocess, stretched_to)
        return rows[(rows[:, 2:4] - rows[:, :2]).min(1) >= 1]  # The others lie in the padding.

    return find


def check_on_pictures(
    files: list[Path], sides: Sides, *, confidence: float, least_share: float, names: list[str] | None
) -> BoxReport:
    report, worst = BoxReport(pictures=len(files)), list[_Example]()
    closely = partial(match, confidence=confidence, least_iou=LEAST_IOU, most_drift=_MOST_DRIFT)
    for picture in map(read_picture, files):
        original, result = sides.original(picture), sides.result(picture)
        tally = closely(original, result)
        report.conversion += tally
        if sides.half:
            report.half = (report.half or Tally()) + closely(original, sides.half(picture))
        if sides.own_resize:
            before, after = above(sides.own_resize(picture), confidence), above(original, confidence)
            report.resizing = (report.resizing or Tally()) + match(before, after, confidence=0, least_iou=0.5)
        worst.append(_Example(picture, above(original, confidence), above(result, confidence), tally))
        worst = sorted(worst, key=lambda x: (-x.tally.missed - x.tally.extra, -x.tally.matched))[:_SHOWN]
    report.boxes, report._drawing = report.conversion.total, _side_by_side(worst, names)
    if report.resizing:
        report.lost_to_resize = report.resizing.missed
        report.boxes_before_resize = report.resizing.matched + report.resizing.missed
    report.status, report.reason = _verdict(report, least_share)
    return report


def check_decoding(original: Detector, result: Detector, stretched_to: Placement | None, floor: float = 0) -> BoxReport:
    """On noise, the result's best rows have to be rows of the original. That proves nothing about detections.

    The result may give a score of 0 to what scores less than `floor`.
    """
    area = stretched_to or original.layout.size
    picture = noise_picture(area.height, area.width)
    right, placed = original.candidates(original.model.runner(), picture, stretched_to)
    got, other = result.candidates(result.model.runner(), picture)
    right[:, :4] -= [placed.left, placed.top] * 2
    got[:, :4] -= [other.left, other.top] * 2
    got = best_first(above(got, 0) if right[:, 4].max() < floor else got)[:10]
    if len(got) and not np.isclose(got[0, 4], right[:, 4].max(), rtol=0.05, atol=1e-4):
        return _wrongly_decoded(f"the best score is {got[0, 4]:.4g} and not {right[:, 4].max():.4g}")
    scored = above(got, 0)
    for row in scored:
        alike = np.isclose(right[:, 4], row[4], rtol=0.05, atol=1e-4) & (np.abs(right[:, :4] - row[:4]).max(1) < 2)
        if not alike.any():
            return _wrongly_decoded(f"the row {np.round(row, 3).tolist()} is not among the original's")
    basis = f"decoding agrees with the original in {counted(len(scored), 'row')} on a generated picture"
    if not len(scored):
        basis = "a generated picture gave no row, so not even the decoding was checked"
    return BoxReport(Status.INCONCLUSIVE, f"{basis}; give --inputs with pictures to check detections")


def _verdict(report: BoxReport, least_share: float) -> tuple[Status, str]:
    for where, tally in (("", report.conversion), (" in emulated half precision", report.half)):
        if tally and tally.matched < tally.total and tally.share < least_share:
            return Status.MISMATCH, f"the detections differ{where}: {tally}"
    if not report.conversion.matched:
        return Status.INCONCLUSIVE, "no picture gave a detection, so nothing was proved about boxes"
    return Status.VERIFIED, ""


def _wrongly_decoded(fault: str) -> BoxReport:
    return BoxReport(Status.MISMATCH, f"on a generated picture, {fault}")


def _side_by_side(examples: list[_Example], names: list[str] | None) -> bytes:
    left, right = [], []
    for picture, original, result, _ in examples:
        scale = _SHOWN_WIDTH / picture.shape[1]
        small, factors = resized(picture, max(round(picture.shape[0] * scale), 1), _SHOWN_WIDTH), [scale] * 4 + [1, 1]
        left.append(drawing.draw(small, original * factors, names, "original"))
        right.append(drawing.draw(small, result * factors, names, "result"))
    return drawing.as_jpeg(np.concatenate(left), np.concatenate(right))
