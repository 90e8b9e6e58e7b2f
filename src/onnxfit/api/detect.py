from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxfit.arguments import PathLike, optional_path
from onnxfit.consumers import emulator_named
from onnxfit.data.sources import media_files
from onnxfit.files.guard import guarded
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.detect import DetectOptions, DetectResult, detect_in
from onnxfit.pipeline.saving import Saving
from onnxfit.progress import Progress, quiet
from onnxfit.targets.names import resolve_target
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.options import VisionOptions, parse_size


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
    """Run a detector on a picture, a video, a folder with all below it, or a glob.

    With `output`, drawings and text files go into that folder. A damaged picture or frame is listed in `skipped`.
    `as_consumer="detectnet"` goes through a model of detectNet, adapting the detector first if it needs that.
    """
    options = DetectOptions(
        vision=VisionOptions(layout=layout, labels=optional_path(labels), anchors=anchors, mean=mean, std=std, bgr=bgr),
        nms=NmsOptions(iou=iou_thres, confidence=conf_thres, agnostic=agnostic_nms, max_detections=max_det),
        classes=list(classes),
        size=None if imgsz is None else parse_size(imgsz, "--imgsz"),
        emulator=None if as_consumer is None else emulator_named(as_consumer),
        target=None if target is None else resolve_target(target).target,
        half=half,
        backend=backend,
        progress=progress,
    )
    saving = Saving(folder=optional_path(output), text=save_txt, confidence=save_conf, json=save_json)
    return detect_in(model, media_files(Path(source), saving.folder), options, saving)
