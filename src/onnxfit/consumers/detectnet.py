"""jetson-inference's detectNet, which stretches each frame and has no NMS."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from onnxfit.consumers.consumer import LABELS_FILE, MODEL_FILE, Emulator, Request, Wrapped
from onnxfit.consumers.detection import Original
from onnxfit.consumers.jetson_inference import JetsonProgram, choose_batch_axis, jetson_labels_file
from onnxfit.consumers.wrapping import DetectorWrapper, notes_on_dropping
from onnxfit.data.preprocessing import Fit, Placement, Preparation, Size, place
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.targets.releases import Target
from onnxfit.vision.boxes import areas, intersections
from onnxfit.vision.detector import USUAL_SIZE, Detector, Postprocess
from onnxfit.vision.heads.ssd import Ssd
from onnxfit.vision.image_model import ImageModel
from onnxfit.vision.nms import NmsOptions, emit_cluster_nms
from onnxfit.vision.recognition import record

_PREPARATION = Preparation(mean=(127.5,), std=(127.5,), fit=Fit.NEAREST)
_MERGING_OVERLAP = 0.75


class DetectNet(JetsonProgram, Emulator):
    """Takes `data` from -1 to 1. Gives `coverage` with a background column, and `bboxes` as fractions, after NMS."""

    name = "detectnet"
    python_class = "detectNet"
    special_flags = frozenset({"--camera"})
    output_flags: ClassVar = {"coverage": "--output-cvg", "bboxes": "--output-bbox"}
    output_shapes = "[1, boxes, classes] and [1, boxes, 4]"
    output_rank = 2

    def go_together(self, outputs: list[Value]) -> bool:
        shapes = [value.shape or () for value in outputs]
        return len(shapes) > 1 and len({shape[:-1] for shape in shapes}) == 1 and (4,) in [s[-1:] for s in shapes]

    def wrap(self, request: Request) -> Wrapped:
        if request.target.implicit_batch:
            raise UsageError("detectNet reads ONNX detectors only from JetPack 4.4 on")
        camera, (batch_axis, notes) = request.options.camera, choose_batch_axis(request)
        original = Original(request, _size_for(camera))
        size, fit = original.layout.size, original.layout.preparation.fit
        where = place(camera or size, size, fit)
        if camera is None and fit is not Fit.STRETCH:
            advice = (
                "detectNet stretches each frame to the input, which costs detections; --camera 1280x720 avoids that"
            )
            notes = [advice, *notes]
        notes += notes_on_dropping(original.layout.geometry, self.python_class)
        cluster = partial(clustered, across_classes=_merges_classes(request.target))
        return original.wrapped_as(
            self._wrap(original.detector, where, original.nms, batch_axis=batch_axis),
            _PREPARATION,
            check=partial(original.check, half=True, stretched_to=where, cluster=cluster),
            notes=[*notes, f"after replacing {MODEL_FILE} on the board, delete its cached .engine file"],
        )

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, bytes]:
        return {LABELS_FILE: jetson_labels_file(["BACKGROUND", *wrapped.labels])}

    def launch_flags(self, request: Request) -> list[str]:
        return [f"--threshold={request.options.nms.confidence:g}"]

    def emulate(self, detector: Detector, nms: NmsOptions, target: Target | None) -> tuple[Detector, Postprocess]:
        layout = detector.layout
        if isinstance(layout.head, Ssd) and layout.outputs == tuple(self.output_flags):
            detector.layout = replace(layout, preparation=_PREPARATION)
        elif detector.model.engine:
            raise UsageError(f"--as {self.name} needs the ONNX file, or an engine built from an adapted model")
        else:
            wrapped = self._wrap(detector, Placement(*layout.size), nms, batch_axis=True)
            detector = Detector(ImageModel(wrapped, layout.size))
        merges = target is not None and _merges_classes(target)
        return detector, partial(clustered, threshold=nms.confidence, across_classes=merges)

    def _wrap(self, detector: Detector, where: Placement, nms: NmsOptions, *, batch_axis: bool) -> Source:
        wrapper = DetectorWrapper(detector)
        wrapper.feed(self.input_name, given=_PREPARATION, wanted=detector.layout.preparation, where=where)
        op, found = wrapper.op, emit_cluster_nms(wrapper.op, wrapper.decode(), wrapper.size, nms)
        boxes = op.Div(op.Sub(found.boxes, [where.left, where.top] * 2), [where.width, where.height] * 2)
        background = op.Mul(op.slice(found.scores, 2, 0, 1), 0)
        outputs = {"coverage": op.concat([background, found.scores], 2), "bboxes": boxes}
        if not batch_axis:
            outputs = {name: op.squeeze(value, [0]) for name, value in outputs.items()}
        limits = {} if nms.iou is None else {"iou": nms.iou, "candidates": nms.candidates}
        return wrapper.finish(outputs, wrapper.metadata(record(Ssd.name, _PREPARATION, built_in=limits)))


def clustered(rows: Array, threshold: float, across_classes: bool) -> Array:
    """What detectNet makes of rows in tensor order: it grows a box to enclose its like."""
    kept = np.zeros((0, 6))
    for row in rows[rows[:, 4] >= threshold, :6]:
        overlaps = intersections(row, kept) > _MERGING_OVERLAP * np.maximum(areas(row), areas(kept))
        (partners,) = np.nonzero(overlaps & ((kept[:, 5] == row[5]) | across_classes))
        if not len(partners):
            kept = np.vstack([kept, row])
        elif (other := kept[partners[0]])[5] == row[5]:
            other[:2], other[2:5] = np.minimum(other[:2], row[:2]), np.maximum(other[2:5], row[2:5])
        elif row[4] > other[4]:
            other[:] = row
    return kept[np.argsort(-areas(kept), kind="stable")]


def _merges_classes(target: Target) -> bool:
    """Builds up to L4T R35.2.1 keep only the better of two overlapping boxes of different classes."""
    return any(line.version and line.version < (8, 5) for line in target.lines)


def _size_for(camera: Size | None) -> Size:
    """For a model that leaves its size open."""
    return Size(*(round(max(USUAL_SIZE) * side / max(camera)) for side in camera)) if camera else USUAL_SIZE
