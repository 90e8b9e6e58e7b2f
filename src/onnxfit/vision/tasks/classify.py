"""Classification: one score for each class."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnxfit.data.datasets.class_folders import read_class_folders
from onnxfit.data.datasets.dataset import DataOptions, DataSet, Example
from onnxfit.data.pictures import centre_crop
from onnxfit.data.preprocessing import IMAGENET, Fit, Size, normalisation_text, preprocess
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.runtimes.base import Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.vision import drawing
from onnxfit.vision.classifiers import classifier_family
from onnxfit.vision.image_model import ImageModel, open_image_model
from onnxfit.vision.labels import class_names, name_of
from onnxfit.vision.recognition import CLASSIFIER_KEY, RECORD_KEY
from onnxfit.vision.task import PredictOptions, Predictor, Task, with_classes
from onnxfit.vision.top_k import TopK, first_choice, ranked

_USUAL_SIZE = Size(224, 224)
_SCORE_TYPES = {*dtypes.FLOATS, dtypes.INT8, dtypes.UINT8}
_SHOWN_WIDTH = 320


class Classify(Task):
    name = "classify"
    scorer = TopK
    label_word = "label"
    has_empty_pictures = False

    def open(self, model: Source | EngineFile, options: PredictOptions) -> Predictor | None:
        skeleton = (model if isinstance(model, Source) else model.outline()).skeleton
        shapes = [[axis.dim_value for axis in output.type.tensor_type.shape.dim] for output in skeleton.graph.output]
        has_maps = any(sum(length != 1 for length in shape[1:]) > 1 for shape in shapes)
        if has_maps or options.vision.layout or RECORD_KEY in metadata_of(skeleton):
            return None
        opened = open_image_model(model, options.size or _USUAL_SIZE)
        values = opened.graph.named_outputs
        if not all(map(_is_vector, values.values())):  # A detector may give a vector of scores beside its boxes.
            return None
        outputs = [name for name, value in values.items() if value.dtype in _SCORE_TYPES and value.count > 1]
        if len(outputs) > 1:
            raise UsageError(f"any of {', '.join(outputs)} could be the scores; keep one with `onnxfit edit --outputs`")
        return _Classifier(opened, outputs[0], options) if outputs else None

    def read(self, options: DataOptions) -> DataSet:
        return read_class_folders(options)

    def as_truth(self, answer: Array) -> Array:
        return first_choice(answer)[None]

    def on_picture(self, example: Example, picture: Array) -> Array:
        return example.truth

    def renumbered(self, truth: Array, classes: Mapping[int, int]) -> Array:
        return with_classes(truth, classes)

    def confusions(self, truth: Array, answer: Array) -> list[tuple[int, int]]:
        return [(int(truth.item()), int(first_choice(answer).item()))]

    def illustrate(self, picture: Array, truth: Array, answer: Array, names: list[str] | None) -> tuple[bytes, str]:
        label, order = int(truth.item()), ranked(answer).tolist()
        caption = f"{name_of(label, names)} is in place {order.index(label) + 1}; first is {name_of(order[0], names)}"
        return drawing.as_jpeg(drawing.thumbnail(picture, _SHOWN_WIDTH)), caption


class _Classifier(Predictor):
    task = Classify()

    def __init__(self, model: ImageModel, output: str, options: PredictOptions) -> None:
        self.model, self._output, self._crop = model, output, options.crop
        self.classes = model.graph.named_outputs[output].count
        self.names = class_names(options.vision.labels, model.metadata, self.classes)
        self.recognised = f"a classifier, {self.classes} classes"
        if CLASSIFIER_KEY in model.metadata:  # Adapted for imageNet, which feeds every model in one way.
            self._preparation = replace(IMAGENET, fit=Fit.NEAREST)
            self.preprocessing = str(self._preparation)
            return
        is_adapted = output == "prob" and "task" in model.metadata  # By a release that left no mark.
        usual = (
            IMAGENET if is_adapted else classifier_family(model.graph.named_outputs[output], model.metadata).preparation
        )
        self._preparation = options.vision.preparation(usual, model.image)
        share = "" if options.crop == 1 else f" to {options.crop:.1%} of the short side"
        self.preprocessing = f"centre-cropped{share}, {normalisation_text(self._preparation)}"

    def answer(self, runner: Runner, picture: Array) -> tuple[Array, bool]:
        if self._preparation.fit is not Fit.NEAREST:
            picture = centre_crop(picture, self.model.size, self._crop)
        scores = self.model.run(runner, preprocess(picture, self.model.size, self._preparation))[self._output]
        return scores.ravel().astype(np.float32), bool(np.isfinite(scores).all())


def _is_vector(value: Value) -> bool:
    return value.is_static and sum(length != 1 for length in value.sizes) <= 1
