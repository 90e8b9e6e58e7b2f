"""Detection: upright boxes."""

from dataclasses import replace

import numpy as np

from onnxfit.data.datasets.boxes import read_boxes
from onnxfit.data.datasets.dataset import CROWD, DataOptions, DataSet
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.vision import drawing
from onnxfit.vision.boxes import ious
from onnxfit.vision.built_in_nms import built_in_thresholds, without_plugin
from onnxfit.vision.detector import USUAL_SIZE, open_detector
from onnxfit.vision.mean_ap import SCORING_NMS, MeanAp, confident, final_boxes
from onnxfit.vision.metrics import match
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY
from onnxfit.vision.task import PredictOptions, Predictor, Task, Thresholds

_SHOWN_WIDTH = 500


class Detect(Task):
    name = "detect"
    scorer = MeanAp
    label_word = "object"
    has_empty_pictures = True

    def open(self, model: Source | EngineFile, options: PredictOptions) -> Predictor:
        return _BoxPredictor(model, options)

    def read(self, options: DataOptions) -> DataSet:
        return read_boxes(options)

    def as_truth(self, answer: Array) -> Array:
        return confident(answer)

    def on_picture(self, truth: Array, picture: Array) -> Array:
        return truth * ([picture.shape[1], picture.shape[0]] * 2 + [1, 1])

    def confusions(self, truth: Array, answer: Array) -> list[tuple[int, int]]:
        shown = confident(answer)
        near = [(row, shown[ious(row, shown) > 0.5]) for row in truth[truth[:, 4] != CROWD]]
        return [(int(row[5]), int(found[0, 5])) for row, found in near if len(found)]

    def illustrate(self, picture: Array, truth: Array, answer: Array, names: list[str] | None) -> tuple[bytes, str]:
        small, truth, shown = drawing.thumbnail(picture, _SHOWN_WIDTH), truth[truth[:, 4] != CROWD], confident(answer)
        scale = [small.shape[1] / picture.shape[1]] * 4 + [1, 1]
        wanted = drawing.draw(small, truth * scale, names, "wanted", with_scores=False)
        tally = match(truth, shown, confidence=0, least_iou=0.5)
        caption = f"{tally.matched} found, {tally.missed} missed, {tally.extra} extra"
        return drawing.as_jpeg(wanted, drawing.draw(small, shown * scale, names, "found")), caption


class _BoxPredictor(Predictor):
    def __init__(self, model: Source | EngineFile, options: PredictOptions) -> None:
        vision, nms, plugin = options.vision, options.nms, None
        is_adapted = RECORD_KEY in (metadata_of(model.skeleton) if isinstance(model, Source) else model.metadata)
        if is_adapted and isinstance(model, Source) and (plugin := without_plugin(model)):
            model, nms = plugin.source, plugin.limit(nms)
        if is_adapted and (plugin is None or plugin.has_preparation):  # The flags are about the model that it was.
            vision = VisionOptions(labels=vision.labels)
        self._detector = detector = open_detector(model, options.size or USUAL_SIZE, vision)
        layout = detector.layout
        if layout.iou is None:
            nms = replace(nms, iou=None)
        elif nms.iou is None:
            nms = replace(nms, iou=layout.iou if is_adapted else max(layout.iou, SCORING_NMS.most_overlap))
        is_multi_label = options.multi_label and layout.iou is not None and not is_adapted  # No consumer lists two.
        detector.layout = replace(layout, multi_label=nms.confidence if is_multi_label else None)
        self._nms, self.model, self.classes, self.names = nms, detector.model, layout.classes, detector.names
        self.recognised = "an adapted detector" if is_adapted else str(layout)
        self.preprocessing = str(layout.preparation)
        self.warnings = (*layout.warnings, *(plugin.warnings if plugin else ()))
        self.thresholds = Thresholds(
            confidence=nms.confidence,
            iou=nms.iou,
            max_detections=nms.max_detections,
            multi_label=is_multi_label,
            built_in=plugin.thresholds if plugin else built_in_thresholds(detector),
        )

    def answer(self, runner: Runner, picture: Array) -> tuple[Array, bool]:
        with np.errstate(all="ignore"):
            rows, where = self._detector.candidates(runner, picture)
        found = where.in_picture(final_boxes(rows, self._nms), picture)
        is_inside = (found[:, 2:4] > found[:, :2]).all(1)  # The others lie in the padding.
        return found[is_inside], bool(np.isfinite(rows).all())
