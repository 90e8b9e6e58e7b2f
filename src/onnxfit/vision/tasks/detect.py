"""Detection: boxes, masks, keypoints or rotated boxes, each scored in its own measure."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from onnxfit.data.datasets.boxes import read_boxes
from onnxfit.data.datasets.dataset import CROWD, DataOptions, DataSet, Example
from onnxfit.data.preprocessing import Size
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph.dtypes import Array
from onnxfit.runtimes.base import Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.vision import drawing
from onnxfit.vision.boxes import ious
from onnxfit.vision.built_in_nms import built_in_thresholds, without_plugin
from onnxfit.vision.detector import USUAL_SIZE, open_detector
from onnxfit.vision.geometry.upright import UPRIGHT, Detections, Geometry
from onnxfit.vision.mean_ap import SCORING_NMS, SHOWN_CONFIDENCE, MeanAp, confident, final_boxes
from onnxfit.vision.metrics import match
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY
from onnxfit.vision.task import PredictOptions, Predictor, Task, Thresholds, with_classes

_SHOWN_WIDTH = 500


class Detect(Task):
    name = "detect"
    scorer = MeanAp
    label_word = "object"
    has_empty_pictures = True

    def __init__(self, geometry: Geometry = UPRIGHT) -> None:
        self.name, self._geometry = geometry.task, geometry

    def open(self, model: Source | EngineFile, options: PredictOptions) -> Predictor:
        return _BoxPredictor(model, options)

    def shared_with(self, other: Task) -> Task | None:
        return super().shared_with(other) or (Detect() if isinstance(other, Detect) else None)

    def read(self, options: DataOptions) -> DataSet:
        geometry = self._geometry
        data = read_boxes(replace(options, annotation=geometry.annotation))
        if geometry.annotation is None:
            return data
        if data.classes and all(example.annotations is None for example in data.examples):
            data.warnings.append(f"the labels have no {geometry.noun}, so only the models' upright boxes are scored")
        else:
            data.notes.append(f"the {geometry.noun} are scored, by {geometry.measure}")
        return data

    def as_truth(self, answer: Detections) -> Detections:
        shown = answer.where(answer.rows[:, 4] >= SHOWN_CONFIDENCE)
        return Detections.of_boxes(shown.rows) if self._geometry == UPRIGHT else shown

    def on_picture(self, example: Example, picture: Array) -> Detections:
        size = Size(*picture.shape[:2])
        rows = example.truth * [*size[::-1] * 2, 1, 1]
        if example.annotations is None:
            return Detections.of_boxes(rows)
        try:
            return Detections(rows, self._geometry.labelled_shapes(example.annotations, size), self._geometry)
        except ValueError as fault:
            raise UsageError(f"the labels of {example.picture} cannot be scored: {fault}") from fault

    def renumbered(self, truth: Detections, classes: Mapping[int, int]) -> Detections:
        return replace(truth, rows=with_classes(truth.rows, classes))

    def confusions(self, truth: Detections, answer: Detections) -> list[tuple[int, int]]:
        shown = confident(answer.rows)
        near = [(row, shown[ious(row, shown) > 0.5]) for row in truth.rows[truth.rows[:, 4] != CROWD]]
        return [(int(row[5]), int(found[0, 5])) for row, found in near if len(found)]

    def illustrate(
        self, picture: Array, truth: Detections, answer: Detections, names: list[str] | None
    ) -> tuple[bytes, str]:
        truth, shown = truth.where(truth.rows[:, 4] != CROWD), self.as_truth(answer)
        small = drawing.thumbnail(picture, _SHOWN_WIDTH)
        draw = partial(drawing.draw, small, names=names, scale=small.shape[1] / picture.shape[1])
        tally = match(truth.rows, shown.rows, confidence=0, least_iou=0.5)
        caption = f"{tally.matched} found, {tally.missed} missed, {tally.extra} extra"
        return drawing.as_jpeg(draw(truth, caption="wanted", with_scores=False), draw(shown, caption="found")), caption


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
        self.task, nms = Detect(layout.geometry), replace(nms, geometry=layout.geometry)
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

    def answer(self, runner: Runner, picture: Array) -> tuple[Detections, bool]:
        with np.errstate(all="ignore"):
            prediction = self._detector.predict(runner, picture)
            found = prediction.detections(self._detector.layout, partial(final_boxes, nms=self._nms))
        is_inside = (found.rows[:, 2:4] - found.rows[:, :2]).min(1) > 0  # The others lie in the padding.
        return found.where(is_inside), prediction.is_finite
