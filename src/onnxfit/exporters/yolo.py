"""YOLOv5 and Ultralytics checkpoints, through those projects' own classes."""

import os
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch

from onnxfit.errors import UsageError
from onnxfit.exporters import checkpoints
from onnxfit.exporters.loaded import Loaded
from onnxfit.exporters.options import ExportOptions
from onnxfit.extras import optional

_USUAL_SIDE = 640


def load(kind: str, path: Path, options: ExportOptions) -> Loaded:
    if not options.allow_pickle:
        raise checkpoints.needs_the_flag(path)
    for name, value in (("YOLO_OFFLINE", "1"), ("YOLO_AUTOINSTALL", "false")):  # An export installs and sends nothing.
        os.environ.setdefault(name, value)
    model, metadata = _yolov5(path, options) if kind == "yolov5" else _ultralytics(path, options)
    stride = max(int(max(getattr(model, "stride", [32]))), 32)
    names = getattr(model, "names", None) or {}
    metadata |= {"stride": str(stride)}
    metadata |= {"names": str(names if isinstance(names, dict) else dict(enumerate(names)))} if names else {}
    channels = next(weight.shape[1] for weight in model.parameters() if weight.ndim == 4)
    shapes = {"images": [1, channels, _USUAL_SIDE, _USUAL_SIDE]}
    outputs = ["output0", "output1"][: 1 + (metadata.get("task") == "segment")]
    sized = None if kind == "yolov5" else _about_the_input
    return Loaded(model, shapes=shapes, outputs=outputs, stride=stride, metadata=metadata, sized_metadata=sized)


def _about_the_input(shape: Sequence[int], dynamic: Collection[int]) -> dict[str, str]:
    """Ultralytics' loader feeds any size to a model that is `dynamic`, and otherwise `imgsz`."""
    batch, channels, *size = shape
    arguments = {"batch": batch, "dynamic": {2, 3} <= set(dynamic), "nms": False}
    return {"batch": str(batch), "channels": str(channels), "imgsz": str(size), "args": str(arguments)}


def _yolov5(path: Path, options: ExportOptions) -> tuple[torch.nn.Module, dict[str, str]]:
    has_checkout = ((options.repository or Path()) / "models" / "yolo.py").is_file()
    if not has_checkout and (options.repository or not find_spec("yolov5")):
        raise UsageError(f"{path} needs YOLOv5's code; name a checkout of ultralytics/yolov5 with --repo")
    model = checkpoints.inner(checkpoints.unpickled(path, True, "" if has_checkout else "yolov5")).float().eval()
    for part in model.modules():
        if isinstance(part, torch.nn.Upsample):
            vars(part).setdefault("recompute_scale_factor", None)  # Checkpoints from before PyTorch 1.11 lack it.
        if hasattr(part, "anchors") and hasattr(type(part), "_make_grid"):
            part.inplace, part.dynamic, part.onnx_dynamic = False, options.is_dynamic, options.is_dynamic
            part.grid = [torch.empty(0)] * part.nl
            if hasattr(type(part), "dynamic") or hasattr(type(part), "onnx_dynamic"):  # From release 6.0 on.
                del part.anchor_grid
                part.anchor_grid, part.export = [torch.empty(0)] * part.nl, True
    task = {"SegmentationModel": "segment", "ClassificationModel": "classify"}.get(type(model).__name__)
    return model, {"task": task} if task else {}


def _ultralytics(path: Path, options: ExportOptions) -> tuple[torch.nn.Module, dict[str, str]]:
    wrapper = optional("ultralytics").YOLO(str(path))
    model = wrapper.model.float().eval().fuse(verbose=False)
    for part in model.modules():
        if hasattr(part, "export"):
            part.export, part.format, part.dynamic, part.shape = True, "onnx", options.is_dynamic, None
    metadata = {"task": wrapper.task, "end2end": str(bool(getattr(model, "end2end", False)))}
    if wrapper.task == "pose":
        metadata["kpt_shape"] = str(list(model.model[-1].kpt_shape))
        metadata |= {"kpt_names": str(model.kpt_names)} if getattr(model, "kpt_names", None) else {}
    return model, metadata | {"head": type(model.model[-1]).__name__}
