from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxfit.arguments import PathLike, optional_path
from onnxfit.data.datasets.dataset import DataOptions
from onnxfit.files.atomic import write_atomically
from onnxfit.files.guard import Role, guarded, reserve
from onnxfit.files.read import ModelLike
from onnxfit.pipeline.eval import EvalOptions, evaluate
from onnxfit.pipeline.scores import EvalResult
from onnxfit.progress import Progress, quiet
from onnxfit.report.eval_page import eval_page
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.options import VisionOptions, parse_size
from onnxfit.vision.task import PredictOptions


@guarded
def eval(
    models: ModelLike | Sequence[ModelLike],
    data: PathLike,
    *,
    split: str | None = None,
    images: PathLike | None = None,
    classes: str | Iterable[str | int] = (),
    limit: int | None = None,
    ignore_labels: bool = False,
    half: bool = False,
    conf_thres: float = 0.001,
    iou_thres: float | None = None,
    max_det: int = 300,
    multi_label: bool = True,
    imgsz: str | int | Sequence[int] | None = None,
    crop: float = 1.0,
    layout: str | None = None,
    labels: PathLike | None = None,
    anchors: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool | None = None,
    report: PathLike | None = None,
    progress: Progress = quiet,
) -> EvalResult:
    """Score detectors or classifiers on a data set, each beside the first.

    `data` is an Ultralytics YAML or folder, a COCO JSON, or class folders. On pictures with no labels, the first
    model's answers are the labels. `half` adds each float32 model again, in emulated half precision.
    """
    predict = PredictOptions(
        vision=VisionOptions(layout=layout, labels=optional_path(labels), anchors=anchors, mean=mean, std=std, bgr=bgr),
        size=None if imgsz is None else parse_size(imgsz, "--imgsz"),
        nms=NmsOptions(iou=iou_thres, confidence=conf_thres, max_detections=max_det),
        multi_label=multi_label,
        crop=crop,
    )
    options = EvalOptions(
        data=DataOptions(path=Path(data), split=split, images=optional_path(images)),
        predict=predict,
        half=half,
        ignore_labels=ignore_labels,
        classes=[classes] if isinstance(classes, str) else [str(word) for word in classes],
        limit=limit,
        writes_files=report is not None,
        progress=progress,
    )
    reserve(Role.REPORT, report)
    result = evaluate(models if isinstance(models, Sequence) and not isinstance(models, str) else [models], options)
    if report is not None:
        progress("drawing the report")
        write_atomically(Path(report), eval_page(result))
        result.written.append(Path(report))
    return result
