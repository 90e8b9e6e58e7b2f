"""`detect`: boxes on pictures."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from onnxfit.api.vision import Detector, ImageModel, Reading, in_frame, open_detector, parse_size
from onnxfit.arguments import PathLike
from onnxfit.consumers import detectnet
from onnxfit.consumers.wrapping import Suppression
from onnxfit.detectors import boxes, drawing
from onnxfit.detectors.frames import Placement
from onnxfit.documents import Document
from onnxfit.errors import UsageError
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, guarded, protect, reserve
from onnxfit.files.read import ModelLike, open_protected
from onnxfit.graph.dtypes import Array
from onnxfit.progress import Progress, quiet
from onnxfit.runtimes.engine_file import EngineFile, engine_path
from onnxfit.targets.names import resolve_target
from onnxfit.verify.images import image_files, read_picture
from onnxfit.version import SCHEMA_VERSION


@dataclass(frozen=True)
class Detection:
    xyxy: list[float]
    conf: float
    cls: int
    name: str


@dataclass(frozen=True)
class Picture:
    path: Path
    width: int
    height: int
    detections: list[Detection]


@dataclass(frozen=True)
class DetectResult(Document):
    ok: bool
    recognised: str
    warnings: list[str]
    pictures: list[Picture]
    written: list[Path]


@guarded
def detect(
    model: ModelLike,
    source: PathLike,
    output: PathLike | None = None,
    *,
    conf_thres: float = 0.25,
    iou_thres: float | None = None,
    classes: Iterable[int] = (),
    agnostic_nms: bool = False,
    max_det: int = 1000,
    imgsz: str | int | Sequence[int] | None = None,
    as_consumer: str | None = None,
    target: str | None = None,
    half: bool = False,
    save_txt: bool = False,
    save_conf: bool = False,
    save_json: bool = False,
    layout: str | None = None,
    labels: PathLike | None = None,
    anchors: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    backend: str = "onnxruntime",
    progress: Progress = quiet,
) -> DetectResult:
    """Run a detector on a picture or a folder of them. With `output`, drawings and text files go into that folder.

    `as_consumer="detectnet"` goes through a model of detectNet, adapting the detector first if it needs that.
    """
    if as_consumer is not None and as_consumer.lower() != "detectnet":
        raise UsageError("--as takes only detectnet")
    if not 0 <= conf_thres <= 1 or not 0 <= (iou_thres or 0) <= 1 or max_det < 1:
        raise UsageError("--conf-thres and --iou-thres have to be from 0 to 1, and --max-det at least 1")
    files, wanted_size = image_files(Path(source)), parse_size(640 if imgsz is None else imgsz, "--imgsz")
    reading = Reading(layout, None if labels is None else Path(labels), anchors, mean, std, bgr)
    reading.protect_files()
    protect(Role.PICTURE, *files)
    destinations = {} if output is None else _destinations(files, Path(output), save_txt)
    summary = Path(output) / "detections.json" if output is not None and save_json else None
    reserve(Role.IN_FOLDER, summary, *(path for paths in destinations.values() for path in paths))
    path = engine_path(model)
    if backend not in ("onnxruntime", "tensorrt"):
        raise UsageError("detect runs on the onnxruntime or the tensorrt backend; --half emulates half precision")
    if path and half:
        raise UsageError("an engine's precision was fixed when it was built, so --half does not apply")
    detector = open_detector(EngineFile(path) if path else open_protected(model), wanted_size, reading)
    recognised, warnings, names = str(detector.layout), list(detector.layout.warnings), detector.names
    if imgsz is not None and any(abs(a - b) >= 64 for a, b in zip(wanted_size, detector.layout.size)):
        warnings.append(
            f"--imgsz is ignored: the model's input is fixed at {detector.layout.size[0]}x{detector.layout.size[1]}"
        )
    iou = detector.layout.iou if iou_thres is None else iou_thres
    if as_consumer:
        detector = _through_detectnet(detector, Suppression(iou, agnostic=agnostic_nms))
    merges = target is not None and detectnet.merges_classes(resolve_target(target).target)
    runner, pictures, written, wanted = detector.model.runner(half, backend), [], list[Path](), list(classes)
    for file in files:
        progress(f"detecting in {file.name}")
        picture = read_picture(file)
        rows, where = detector.rows(runner, picture)
        rows = rows[np.isin(rows[:, 5], wanted)] if wanted else rows
        rows = (
            detectnet.clustered(rows, conf_thres, merges)
            if as_consumer
            else boxes.suppress(rows, conf_thres, iou, agnostic_nms)
        )
        rows = in_frame(rows[np.argsort(-rows[:, 4], kind="stable")[:max_det]], where, picture)
        found = [
            Detection(
                [round(x, 2) for x in row[:4]], round(row[4], 4), int(row[5]), drawing.name_of(int(row[5]), names)
            )
            for row in rows.tolist()
        ]
        pictures.append(Picture(file, picture.shape[1], picture.shape[0], found))
        if file in destinations:
            drawn, text = destinations[file]
            _write(drawn, drawing.as_jpeg(drawing.draw(picture, rows, names)), written)
            if text:
                _write(text, _yolo_text(rows, picture, save_conf), written)
    if summary:
        document = {
            "schema_version": SCHEMA_VERSION,
            "pictures": [asdict(entry) | {"path": entry.path.name} for entry in pictures],
        }
        _write(summary, json.dumps(document, indent=1).encode(), written)
    return DetectResult(True, recognised, warnings, pictures, written)


def _through_detectnet(detector: Detector, rules: Suppression) -> Detector:
    layout = detector.layout
    if layout.family == "ssd" and layout.outputs == ("coverage", "bboxes"):
        detector.layout = replace(layout, pixels=detectnet.PIXELS)
        return detector
    if detector.model.engine:
        raise UsageError("--as detectnet needs the ONNX file, or an engine built from an adapted model")
    names = detector.names or [drawing.name_of(index, None) for index in range(layout.classes or 0)]
    if not names:
        raise UsageError("the model does not say how many classes it has; give --labels")
    wrapped = detectnet.wrap(detector.model.for_wrapping(), layout, names, Placement(0, 0, *layout.size), rules, True)
    return Detector(ImageModel(wrapped, layout.size), Reading())


def _destinations(files: list[Path], folder: Path, save_txt: bool) -> dict[Path, tuple[Path, Path | None]]:
    """For each picture, its drawing and its YOLO text. A picture keeps its suffix where the stem would clash."""
    taken = Counter(text for file in files for text in {file.stem, file.name})
    stems = {file: file.stem if taken[file.stem] == 1 else file.name for file in files}
    return {
        file: (folder / f"{stem}.jpg", folder / "labels" / f"{stem}.txt" if save_txt else None)
        for file, stem in stems.items()
    }


def _write(path: Path, data: bytes, written: list[Path]) -> None:
    write_atomically(path, data)
    written.append(path)


def _yolo_text(rows: Array, picture: Array, with_confidence: bool) -> bytes:
    extent = np.array([picture.shape[1], picture.shape[0]])
    centred = np.column_stack(
        [rows[:, 5], (rows[:, :2] + rows[:, 2:4]) / 2 / extent, (rows[:, 2:4] - rows[:, :2]) / extent, rows[:, 4]]
    )
    return "".join(" ".join(f"{number:g}" for number in row[: 5 + with_confidence]) + "\n" for row in centred).encode()
