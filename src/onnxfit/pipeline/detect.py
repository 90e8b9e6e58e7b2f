"""`detect`: runs a detector on pictures and videos."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from onnxfit.consumers.consumer import Emulator
from onnxfit.data import video
from onnxfit.data.pictures import read_picture
from onnxfit.data.preprocessing import Size
from onnxfit.data.video import Damage, VideoReader, VideoWriter, is_video, open_video
from onnxfit.documents import Document
from onnxfit.errors import UnreadableMedia, UsageError
from onnxfit.extras import install_command
from onnxfit.files.atomic import publish_file, staging_folder, write_atomically
from onnxfit.files.guard import Role, protect, reserve
from onnxfit.files.read import ModelLike, open_protected
from onnxfit.graph.dtypes import Array
from onnxfit.pipeline.saving import Destination, Saving
from onnxfit.progress import Progress, Step
from onnxfit.runtimes.engine_file import EngineFile, engine_path
from onnxfit.targets.releases import Target
from onnxfit.text import counted
from onnxfit.vision import drawing
from onnxfit.vision.agreement import Finder
from onnxfit.vision.boxes import best_first
from onnxfit.vision.detector import USUAL_SIZE, Detector, Postprocess, open_detector
from onnxfit.vision.geometry.upright import UPRIGHT, Detections
from onnxfit.vision.nms import NmsOptions, greedy_nms
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.results import Picture, as_yolo_text, detections_of


@dataclass(frozen=True, kw_only=True)
class Video:
    """Its frames' detections are not kept. `save_json` and `save_txt` write them."""

    path: Path
    frames: int  # Those that were read.
    counts: dict[str, int]  # Detections by class, over all frames.


@dataclass(kw_only=True)
class Skipped:
    path: Path
    reason: str
    frames: list[int] | None = None  # The first and the last of a run, from 1. None for the whole file.


@dataclass
class DetectResult(Document):
    """`ok` is false if anything was `skipped`. All the rest was done, and written."""

    ok: bool
    recognised: str
    warnings: list[str]
    pictures: list[Picture]
    written: list[Path]
    videos: list[Video] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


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


def detect_in(model: ModelLike, files: Mapping[Path, Path], options: DetectOptions, saving: Saving) -> DetectResult:
    """`files` has each file's path below the source."""
    options.vision.protect_files()
    protect(Role.PICTURE, *files)
    files, warnings = _readable(files)
    destinations = saving.destinations(files)
    reserve(Role.IN_FOLDER, saving.summary, *(path for paths in destinations.values() for path in paths))
    if (engine := engine_path(model)) and options.half:
        raise UsageError("an engine's precision was fixed when it was built, so --half does not apply")
    opened = EngineFile(engine) if engine else open_protected(model)
    detector = open_detector(opened, options.size or USUAL_SIZE, options.vision)
    warnings += _warnings(detector, options)
    result = DetectResult(ok=True, recognised=str(detector.layout), warnings=warnings, pictures=[], written=[])
    with saving.summarising(files) as summarise:
        run = _Run(result, _finder(detector, options), detector.names, saving.confidence, summarise)
        for done, (file, destination) in enumerate(destinations.items()):
            show = partial(_show, options.progress, done, len(files), file)
            show("", 0)
            try:
                if is_video(file):
                    run.video(file, destination, show)
                else:
                    run.picture(file, destination)
            except UnreadableMedia as error:
                result.skipped.append(Skipped(path=file, reason=str(error)))
        if not result.pictures and not result.videos:
            raise UsageError("; ".join(skipped.reason for skipped in result.skipped[:3]))
    result.written += [saving.summary] if saving.summary else []
    result.ok = not result.skipped
    return result


@dataclass
class _Run:
    result: DetectResult
    find: Finder
    names: list[str] | None
    saves_confidence: bool
    summarise: Callable[[Picture], None]

    def picture(self, file: Path, destination: Destination) -> None:
        self.result.pictures.append(self._detect(file, read_picture(file), destination)[0])

    def video(self, file: Path, destination: Destination, show: Callable[[str, float], None]) -> None:
        with open_video(file) as reader:
            if destination.drawing is None:
                self._frames(file, reader, None, destination, show)
                return
            with staging_folder(destination.drawing) as folder:
                with closing(VideoWriter(staged := folder / destination.drawing.name, reader.rate)) as writer:
                    self._frames(file, reader, writer, destination, show)
                publish_file(staged, destination.drawing)
        self.result.written.append(destination.drawing)

    def _frames(
        self,
        file: Path,
        reader: VideoReader,
        writer: VideoWriter | None,
        destination: Destination,
        show: Callable[[str, float], None],
    ) -> None:
        frames, counts, damaged = 0, Counter[str](), list[Skipped]()
        for frame in reader:
            if isinstance(frame, Damage):
                _add_damage(damaged, file, frame)
                continue
            show(f", frame {frame.number:,}", frame.seconds / reader.seconds if reader.seconds else 0)
            entry, found = self._detect(file, frame.picture, destination.of_frame(frame.number), frame.number)
            frames += 1
            counts.update(detection.name for detection in entry.detections)
            if writer:
                writer.add(drawing.draw(frame.picture, found, self.names), frame.seconds)
        if not frames:
            raise UnreadableMedia(f"no frame of {file} can be decoded")
        self.result.videos.append(Video(path=file, frames=frames, counts=dict(counts.most_common())))
        self.result.skipped += damaged

    def _detect(
        self, file: Path, picture: Array, destination: Destination, frame: int | None = None
    ) -> tuple[Picture, Detections]:
        found, size = self.find(picture), Size(*picture.shape[:2])
        entry = Picture(file, size.width, size.height, detections_of(found, size, self.names), frame)
        self.summarise(entry)
        if destination.drawing:
            self._write(destination.drawing, drawing.as_jpeg(drawing.draw(picture, found, self.names)))
        if destination.text:
            self._write(destination.text, as_yolo_text(found, size, with_confidence=self.saves_confidence))
        return entry, found

    def _write(self, path: Path, data: bytes) -> None:
        write_atomically(path, data)
        self.result.written.append(path)


def _show(progress: Progress, done: int, count: int, file: Path, where: str, share: float) -> None:
    progress(Step(f"detecting in {file.name}{where}", (done + min(share, 1)) / count))


def _add_damage(damaged: list[Skipped], file: Path, damage: Damage) -> None:
    last = damaged[-1] if damaged else None
    if last and last.frames and (last.frames[1] + 1, last.reason) == damage:
        last.frames[1] = damage.number
    else:
        damaged.append(Skipped(path=file, reason=damage.reason, frames=[damage.number] * 2))


def _readable(files: Mapping[Path, Path]) -> tuple[Mapping[Path, Path], list[str]]:
    """A folder of pictures needs no video library because a clip lies in it."""
    pictures = {file: below for file, below in files.items() if not is_video(file)}
    if not pictures:
        video.library()
    if len(pictures) == len(files) or find_spec("av"):
        return files, []
    left_out = counted(len(files) - len(pictures), "video")
    return pictures, [f"{left_out} left out, for want of onnxfit[video]. Run: {install_command('video')}"]


def _warnings(detector: Detector, options: DetectOptions) -> list[str]:
    layout, asked, warnings = detector.layout, options.size, list(detector.layout.warnings)
    if asked and any(abs(wanted - side) >= 64 for wanted, side in zip(asked, layout.size)):
        warnings.append(f"--imgsz is ignored: the model's input is fixed at {layout.size.height}x{layout.size.width}")
    if options.emulator and layout.geometry != UPRIGHT:
        warnings.append(f"that program shows only upright boxes, so the {layout.geometry.noun} are dropped")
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
