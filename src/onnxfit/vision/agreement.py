"""Whether two detectors find the same things, for `adapt` and `compare`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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
from onnxfit.vision.geometry.masks import Masks
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.metrics import Tally, match
from onnxfit.vision.nms import NmsOptions, greedy_nms

LEAST_IOU = 0.9
LEAST_SHARE = 0.95
_NEAR_THRESHOLD = 0.03  # A score may cross the threshold by rounding; its partner is looked for a little below.
_MOST_DRIFT = 0.05
_SHOWN, _SHOWN_WIDTH = 4, 560
_FEW_BOXES = 20  # Fewer cannot show that 95% agree.

Finder: TypeAlias = Callable[[Array], Detections]  # For a picture, down to a little below the threshold.


@dataclass(frozen=True, kw_only=True)
class Sides:
    original: Finder
    result: Finder
    half: Finder | None = None  # The result in emulated half precision.
    own_resize: Finder | None = None  # The original with its own pre-processing, where the consumer has another.


class _Example(NamedTuple):
    picture: Array
    original: Detections
    result: Detections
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
    measure: str | None = None  # In which detections were compared beside their boxes, such as mask IoU.
    _drawing: bytes | None = field(default=None, repr=False)

    @property
    def summary(self) -> str:
        """The verdict with its basis."""
        parts = [self.reason]
        if not self.reason:
            counts = f"{self.conversion.matched:,} of {self.boxes:,}"
            agree = f"agree in boxes and {self.measure}" if self.measure else "agree"
            basis = f"{counts} on {counted(self.pictures, 'picture')}"
            parts = [f"{self.conversion.share:.1%} of the detections {agree}: {basis}"]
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
    lowered = replace(nms, confidence=nms.confidence - _NEAR_THRESHOLD, geometry=detector.layout.geometry)

    def postprocess(rows: Array) -> Array:
        kept = greedy_nms(rows, lowered)
        return cluster(kept, lowered.confidence) if cluster else kept

    def find(picture: Array) -> Detections:
        found = detector.detect(runner, picture, postprocess, stretched_to)
        return found.where((found.rows[:, 2:4] - found.rows[:, :2]).min(1) >= 1)  # The others lie in the padding.

    return find


def as_one_class(rows: Array, threshold: float) -> Array:
    """The `cluster` of a consumer that knows no classes."""
    return np.where(np.arange(rows.shape[1]) == 5, 0, rows)


def check_on_pictures(
    files: list[Path], sides: Sides, *, confidence: float, least_share: float, names: list[str] | None
) -> BoxReport:
    report, worst = BoxReport(pictures=len(files)), list[_Example]()

    def closely(right: Detections, got: Detections) -> Tally:
        similarity = right.geometry.agreement(right, got) if right.is_like(got) else None
        report.measure = None if similarity is None else right.geometry.measure
        limits = {"confidence": confidence, "least_iou": LEAST_IOU, "most_drift": _MOST_DRIFT}
        return match(right.rows, got.rows, similarity=similarity, **limits)

    for picture in map(read_picture, files):
        original, result = sides.original(picture), sides.result(picture)
        tally = closely(original, result)
        report.conversion += tally
        if sides.half:
            report.half = (report.half or Tally()) + closely(original, sides.half(picture))
        if sides.own_resize:
            before, after = above(sides.own_resize(picture).rows, confidence), above(original.rows, confidence)
            report.resizing = (report.resizing or Tally()) + match(before, after, confidence=0, least_iou=0.5)
        worst.append(_Example(picture, original.above(confidence), result.above(confidence), tally))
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
    (right, prototypes), (got, others) = (
        _candidates(original, picture, stretched_to),
        _candidates(result, picture, None),
    )
    if prototypes is not None and others is not None and not _are_close(prototypes, others):
        return _wrongly_decoded("the masks' prototypes differ")
    has_same_columns = type(original.layout.geometry) is type(result.layout.geometry)
    got = best_first(above(got, 0) if right[:, 4].max() < floor else got)[:10]
    if len(got) and not np.isclose(got[0, 4], right[:, 4].max(), rtol=0.05, atol=1e-4):
        return _wrongly_decoded(f"the best score is {got[0, 4]:.4g} and not {right[:, 4].max():.4g}")
    scored = above(got, 0)
    for row in scored:
        alike = np.isclose(right[:, 4], row[4], rtol=0.05, atol=1e-4) & (np.abs(right[:, :4] - row[:4]).max(1) < 2)
        if has_same_columns:
            alike &= np.isclose(right[:, 6:], row[6:], rtol=0.01, atol=0.05, equal_nan=True).all(1)
        if not alike.any():
            return _wrongly_decoded(f"the row {np.round(row[:6], 3).tolist()} is not among the original's")
    basis = f"decoding agrees with the original in {counted(len(scored), 'row')} on a generated picture"
    if not len(scored):
        basis = "a generated picture gave no row, so not even the decoding was checked"
    return BoxReport(Status.INCONCLUSIVE, f"{basis}; give --inputs with pictures to check detections")


def _candidates(detector: Detector, picture: Array, stretched_to: Placement | None) -> tuple[Array, Array | None]:
    """With their boxes measured from the picture's corner, and the prototypes with their channels first."""
    rows, prototypes, (_, where, _) = detector.predict(detector.model.runner(), picture, stretched_to)
    rows[:, :4] -= [where.left, where.top] * 2
    masks = detector.layout.geometry
    return rows, masks.planes(prototypes) if prototypes is not None and isinstance(masks, Masks) else None


def _are_close(right: Array, got: Array) -> bool:
    return right.shape == got.shape and not np.abs(right - got).max() > _MOST_DRIFT * np.abs(right).max()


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
        small = resized(picture, max(round(picture.shape[0] * scale), 1), _SHOWN_WIDTH)
        left.append(drawing.draw(small, original, names, "original", scale=scale))
        right.append(drawing.draw(small, result, names, "result", scale=scale))
    return drawing.as_jpeg(np.concatenate(left), np.concatenate(right))
