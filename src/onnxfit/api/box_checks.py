"""Verification in detections, for `adapt` and `compare`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxfit.api.vision import Detector, Reading, in_frame, open_detector
from onnxfit.backends.subject import Subject
from onnxfit.consumers.wrapping import Suppression
from onnxfit.detectors import boxes, drawing, frames
from onnxfit.detectors.boxes import Tally
from onnxfit.detectors.layout import METADATA_KEY
from onnxfit.errors import UsageError
from onnxfit.files.texts import metadata_of
from onnxfit.graph.dtypes import Array
from onnxfit.text import counted
from onnxfit.verify.images import Preparation, image_files, is_image, read_picture
from onnxfit.verify.user_inputs import InputsLike, each_input

LEAST_IOU = 0.9
LEAST_SHARE = 0.95
_NEAR_THRESHOLD = 0.03  # A score may cross the threshold by rounding; its partner is looked for a little below.
_MOST_DRIFT = 0.05
_SHOWN = 4
_FEW_BOXES = 20  # Fewer cannot show that 95% agree.

Shown = tuple[tuple[int, int], Array, dict[str, Array]]  # A rank, a picture, and each side's detections.
Pipeline = Callable[[Array], Array]  # From a picture to detections in its pixels, down to the lowered threshold.


@dataclass
class BoxReport:
    """`status` is verified, inconclusive or mismatch. `resizing` is what the consumer's own resize changes."""

    status: str = "verified"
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


def pipeline(
    detector: Detector,
    rules: Suppression,
    where: frames.Placement | None = None,
    half: bool = False,
    afterwards: Callable[[Array, float], Array] | None = None,
    backend: str = "onnxruntime",
) -> Pipeline:
    """`where` makes it see the picture as detectNet would show it. `afterwards` is the consumer's own step."""
    runner, floor = detector.model.runner(half, backend), rules.confidence - _NEAR_THRESHOLD

    def run(picture: Array) -> Array:
        rows, placed = detector.rows(runner, picture, where, nearest=where is not None)
        rows = boxes.suppress(rows, floor, rules.iou, rules.agnostic)
        rows = in_frame(afterwards(rows, floor) if afterwards else rows, placed, picture)
        return rows[(rows[:, 2:4] - rows[:, :2]).min(1) >= 1]  # The others lie in the padding.

    return run


def check_on_pictures(
    files: list[Path], sides: dict[str, Pipeline], rules: Suppression, least_share: float, names: list[str] | None
) -> BoxReport:
    """`sides` holds `original` and `result`, and perhaps `half` and `at home`, the original with its own resize."""
    report, shown = BoxReport(pictures=len(files)), list[Shown]()
    for file in files:
        picture = read_picture(file)
        found = {side: run(picture) for side, run in sides.items()}
        tally = boxes.match(found["original"], found["result"], rules.confidence, LEAST_IOU, _MOST_DRIFT)
        report.conversion += tally
        if "half" in found:
            report.half = (report.half or Tally()) + boxes.match(
                found["original"], found["half"], rules.confidence, LEAST_IOU, _MOST_DRIFT
            )
        if "at home" in found:
            report.resizing = (report.resizing or Tally()) + boxes.match(
                _above(found["at home"], rules), _above(found["original"], rules), 0, 0.5
            )
        shown = sorted(
            [*shown, ((-tally.missed - tally.extra, -tally.matched), picture, found)], key=lambda entry: entry[0]
        )[:_SHOWN]
    report.boxes = report.conversion.total
    if report.resizing:
        report.lost_to_resize = report.resizing.missed
        report.boxes_before_resize = report.resizing.matched + report.resizing.missed
    report._drawing = _side_by_side(shown, rules, names)
    for label, tally_of_all in (("", report.conversion), (" in emulated half precision", report.half)):
        if tally_of_all and tally_of_all.matched < tally_of_all.total and tally_of_all.share < least_share:
            report.status, report.reason = "mismatch", f"the detections differ{label}: {tally_of_all}"
            return report
    if not report.conversion.matched:
        report.status, report.reason = "inconclusive", "no picture gave a detection, so nothing was proved about boxes"
    return report


def compare_detectors(
    first: Subject, second: Subject, inputs: InputsLike | None, images: Preparation, required: bool
) -> BoxReport | None:
    """None unless both are recognised detectors and the inputs are pictures. An adapted one sets how both see them."""
    paths = [Path(entry) for entry in each_input(inputs) if isinstance(entry, str | os.PathLike)]
    try:
        if (
            not paths
            or not all(path.is_dir() or is_image(path) for path in paths)
            or "reference" in (first.backend, second.backend)
        ):
            raise UsageError("--detections needs pictures as --inputs, and another backend than reference")
        a, b = (open_detector(s.engine or s.source, (640, 640), _reading(s, images)) for s in (first, second))
    except UsageError:
        if required:
            raise
        return None
    sides = {}
    for side, detector, peer, subject in (("original", a, b, first), ("result", b, a, second)):
        stretched = peer.layout.pixels.fit == "nearest" != detector.layout.pixels.fit
        where = frames.place(peer.layout.size, detector.layout.size, detector.layout.pixels.fit) if stretched else None
        sides[side] = pipeline(
            detector, Suppression(detector.layout.iou), where, subject.backend == "half", backend=subject.backend
        )
    files = [file for path in paths for file in image_files(path)]
    return check_on_pictures(files, sides, Suppression(None), LEAST_SHARE, a.names or b.names)


def _reading(subject: Subject, images: Preparation) -> Reading:
    """What the user changed overrides the family's default, but not what an adapted model has recorded."""
    if METADATA_KEY in metadata_of(subject.source.skeleton):
        return Reading()
    usual = Preparation()
    return Reading(
        mean=None if images.mean == usual.mean else images.mean,
        std=None if images.std == usual.std else images.std,
        bgr=images.bgr or None,
    )


def check_decoding(original: Detector, result: Detector, where: frames.Placement | None) -> BoxReport:
    """On noise, the result's best rows have to be rows of the original. That proves nothing about detections."""
    noise = np.random.default_rng(0).integers(0, 256, (12, 12, 3))
    picture = frames.resized(noise, *(where[2:] if where else original.layout.size), nearest=False)
    right, placed = original.rows(original.model.runner(), picture, where, nearest=where is not None)
    got, other = result.rows(result.model.runner(), picture)
    right[:, :4] -= [placed.left, placed.top] * 2
    got[:, :4] -= [other.left, other.top] * 2
    got = got[np.argsort(-got[:, 4], kind="stable")[:10]]
    if len(got) and not np.isclose(got[0, 4], right[:, 4].max(), rtol=0.05, atol=1e-4):
        return _wrongly_decoded(f"the best score is {got[0, 4]:.4g} and not {right[:, 4].max():.4g}")
    scored = got[got[:, 4] > 0]
    for row in scored:
        alike = np.isclose(right[:, 4], row[4], rtol=0.05, atol=1e-4) & (np.abs(right[:, :4] - row[:4]).max(1) < 2)
        if not alike.any():
            return _wrongly_decoded(f"the row {np.round(row, 3).tolist()} is not among the original's")
    basis = f"decoding agrees with the original in {counted(len(scored), 'row')} on a generated picture"
    if not len(scored):
        basis = "a generated picture gave no row, so not even the decoding was checked"
    return BoxReport("inconclusive", f"{basis}; give --inputs with pictures to check detections")


def _wrongly_decoded(fault: str) -> BoxReport:
    return BoxReport("mismatch", f"on a generated picture, {fault}")


def _above(rows: Array, rules: Suppression) -> Array:
    return rows[rows[:, 4] > rules.confidence]


def _side_by_side(shown: list[Shown], rules: Suppression, names: list[str] | None) -> bytes:
    columns = []
    for side in ("original", "result"):
        cells = []
        for _, picture, found in shown:
            scale = 560 / picture.shape[1]
            small = frames.resized(picture, max(round(picture.shape[0] * scale), 1), 560, nearest=False)
            cells.append(drawing.draw(small, _above(found[side], rules) * ([scale] * 4 + [1, 1]), names, side))
        columns.append(np.concatenate(cells))
    return drawing.as_jpeg(*columns)
