"""Runs a detector on pictures: alone for `detect`, or against another for `compare`."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from onnxfit.backends.subject import Subject
from onnxfit.consumers.consumer import Emulator
from onnxfit.data.pictures import image_files, read_picture
from onnxfit.data.preprocessing import Fit, Preparation, Size, place
from onnxfit.data.samples import InputsLike, each_input, picture_paths
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, protect, reserve
from onnxfit.files.read import ModelLike, open_protected
from onnxfit.files.texts import metadata_of
from onnxfit.graph.dtypes import Array
from onnxfit.progress import Progress
from onnxfit.runtimes.engine_file import EngineFile, engine_path
from onnxfit.targets.releases import Target
from onnxfit.vision import drawing
from onnxfit.vision.agreement import LEAST_SHARE, BoxReport, Finder, Sides, check_on_pictures, finder
from onnxfit.vision.boxes import best_first
from onnxfit.vision.detector import USUAL_SIZE, Detector, Postprocess, open_detector
from onnxfit.vision.nms import NmsOptions, greedy_nms
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY
from onnxfit.vision.results import Picture, as_json, as_yolo_text, detections_of


@dataclass(frozen=True)
class DetectResult(Document):
    ok: bool
    recognised: str
    warnings: list[str]
    pictures: list[Picture]
    written: list[Path]


@dataclass(frozen=True, kw_only=True)
class DetectOptions:
    vision: VisionOptions
    nms: NmsOptions  # An `iou` of None leaves it to the head.
    classes: list[int]  # Empty for all.
    size: Size | None
    emulator: Emulator | None
    target: Target | None  # For the emulator.
    half: bool
    backend: str
    progress: Progress

    def __post_init__(self) -> None:
        if not 0 <= self.nms.confidence <= 1 or not 0 <= self.nms.most_overlap <= 1 or self.nms.max_detections < 1:
            raise UsageError("--conf-thres and --iou-thres have to be from 0 to 1, and --max-det at least 1")
        if self.backend not in ("onnxruntime", "tensorrt"):
            raise UsageError("detect runs on the onnxruntime or the tensorrt backend; --half emulates half precision")


@dataclass(frozen=True, kw_only=True)
class Saving:
    """Which files `detect` writes: with a folder, a drawing of each picture and what else is asked for."""

    folder: Path | None
    text: bool
    confidence: bool
    json: bool

    @property
    def summary(self) -> Path | None:
        return self.folder / "detections.json" if self.folder and self.json else None

    def destinations(self, files: list[Path]) -> dict[Path, tuple[Path, Path | None]]:
        """For each picture, its drawing and its YOLO text. A picture keeps its suffix where the stem would clash."""
        if self.folder is None:
            return {}
        taken = Counter(text for file in files for text in {file.stem, file.name})
        stems = {file: file.stem if taken[file.stem] == 1 else file.name for file in files}
        return {
            file: (self.folder / f"{stem}.jpg", self.folder / "labels" / f"{stem}.txt" if self.text else None)
            for file, stem in stems.items()
        }


def detect_in(model: ModelLike, files: list[Path], options: DetectOptions, saving: Saving) -> DetectResult:
    destinations = saving.destinations(files)
    options.vision.protect_files()
    protect(Role.PICTURE, *files)
    reserve(Role.IN_FOLDER, saving.summary, *(path for paths in destinations.values() for path in paths))
    if (engine := engine_path(model)) and options.half:
        raise UsageError("an engine's precision was fixed when it was built, so --half does not apply")
    opened = EngineFile(engine) if engine else open_protected(model)
    original = open_detector(opened, options.size or USUAL_SIZE, options.vision)
    result = DetectResult(
        ok=True, recognised=str(original.layout), warnings=_warnings(original, options.size), pictures=[], written=[]
    )

    def write(path: Path, data: bytes) -> None:
        write_atomically(path, data)
        result.written.append(path)

    find = _finder(original, options)
    for file in files:
        options.progress(f"detecting in {file.name}")
        picture = read_picture(file)
        rows, (height, width, _) = find(picture), picture.shape
        result.pictures.append(Picture(file, width, height, detections_of(rows, original.names)))
        drawn, text = destinations.get(file, (None, None))
        if drawn:
            write(drawn, drawing.as_jpeg(drawing.draw(picture, rows, original.names)))
        if text:
            write(text, as_yolo_text(rows, picture, with_confidence=saving.confidence))
    if saving.summary:
        write(saving.summary, as_json(result.pictures))
    return result


def compare_detectors(
    first: Subject, second: Subject, inputs: InputsLike | None, images: Preparation | None, required: bool
) -> BoxReport | None:
    """None unless both are recognised detectors and the inputs are pictures. An adapted one sets how both see them."""
    paths = picture_paths(inputs)
    try:
        if not paths or len(paths) < len(each_input(inputs)) or "reference" in (first.backend, second.backend):
            raise UsageError("--detections needs pictures as --inputs, and another backend than reference")
        a, b = (open_detector(s.engine or s.source, USUAL_SIZE, _overrides(s, images)) for s in (first, second))
    except UsageError:
        if required:
            raise
        return None
    return check_on_pictures(
        [file for path in paths for file in image_files(path)],
        Sides(original=_side(a, b, first.backend), result=_side(b, a, second.backend)),
        confidence=NmsOptions().confidence,
        least_share=LEAST_SHARE,
        names=a.names or b.names,
    )


def _warnings(detector: Detector, asked: Size | None) -> list[str]:
    size, warnings = detector.layout.size, list(detector.layout.warnings)
    if asked and any(abs(wanted - side) >= 64 for wanted, side in zip(asked, size)):
        warnings.append(f"--imgsz is ignored: the model's input is fixed at {size.height}x{size.width}")
    return warnings


def _finder(detector: Detector, options: DetectOptions) -> Finder:
    nms = options.nms.for_layout(detector.layout)
    choose: Postprocess = partial(greedy_nms, options=nms)
    if options.emulator:
        detector, choose = options.emulator.emulate(detector, nms, options.target)

    def postprocess(rows: Array) -> Array:
        wanted = rows[np.isin(rows[:, 5], options.classes)] if options.classes else rows
        return best_first(choose(wanted))[: nms.max_detections]

    runner = detector.model.runner(half=options.half, on_tensorrt=options.backend == "tensorrt")
    return partial(detector.detect, runner, postprocess=postprocess)


def _side(detector: Detector, peer: Detector, backend: str) -> Finder:
    """If only its peer is adapted to a consumer that stretches frames, it is shown them stretched too."""
    own, other = detector.layout, peer.layout
    is_stretched = other.preparation.fit is Fit.NEAREST and own.preparation.fit is not Fit.NEAREST
    return finder(
        detector,
        NmsOptions(iou=own.iou),
        stretched_to=place(other.size, own.size, own.preparation.fit) if is_stretched else None,
        half=backend == "half",
        on_tensorrt=backend == "tensorrt",
    )


def _overrides(subject: Subject, images: Preparation | None) -> VisionOptions:
    """What the user changed overrides the head's default, but not what an adapted model has recorded."""
    if images is None or RECORD_KEY in metadata_of(subject.source.skeleton):
        return VisionOptions()
    usual = Preparation()
    return VisionOptions(
        mean=None if images.mean == usual.mean else images.mean,
        std=None if images.std == usual.std else images.std,
        bgr=images.bgr or None,
    )
