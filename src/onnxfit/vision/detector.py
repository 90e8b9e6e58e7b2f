"""A model whose head is recognised: from a picture to its detections."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from onnxfit.data.preprocessing import Fit, Placement, Preparation, Size, place, preprocess
from onnxfit.data.samples import InputsLike, picture_paths
from onnxfit.errors import OnnxfitError, UsageError
from onnxfit.files.read import Source
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Unknown
from onnxfit.runtimes.base import Outputs, Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.vision.geometry.upright import Detections, ToPicture
from onnxfit.vision.head import Layout, ModelFacts
from onnxfit.vision.image_model import ImageModel, open_image_model
from onnxfit.vision.labels import class_names, numbered_names
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY, recognise

USUAL_SIZE = Size(640, 640)  # For a detector that leaves its size open.
Postprocess: TypeAlias = Callable[[Array], Array]  # From candidates to detections, as NMS does.


class Prediction(NamedTuple):
    """What a detector makes of one picture, before NMS."""

    rows: Array  # In the input's pixels.
    prototypes: Array | None
    to_picture: ToPicture

    @classmethod
    def of(cls, layout: Layout, outputs: Outputs, to_picture: ToPicture) -> "Prediction":
        rows = layout.head.decode(layout, [np.asarray(outputs[name], np.float32) for name in layout.outputs])
        return cls(rows, np.asarray(outputs[layout.prototypes], np.float32) if layout.prototypes else None, to_picture)

    @property
    def is_finite(self) -> bool:
        return all(array is None or np.isfinite(array).all() for array in (self.rows, self.prototypes))

    def detections(self, layout: Layout, postprocess: Postprocess) -> Detections:
        return layout.geometry.detections(postprocess(self.rows), self.prototypes, self.to_picture)


class Detector:
    def __init__(self, model: ImageModel, options: VisionOptions | None = None) -> None:
        options = options or VisionOptions()
        layout = recognise(model.facts, options.layout)
        layout = layout.head.with_anchors(layout, model.facts, options.anchors)
        self.model = model
        self.layout = replace(layout, preparation=options.preparation(layout.preparation, model.image))
        self.names = (
            class_names(options.labels, model.metadata, layout.classes) or list(layout.head.names or ()) or None
        )

    @property
    def labels(self) -> list[str]:
        """A name for each class, or else its number."""
        if self.names is None and self.layout.classes is None:
            raise UsageError("the model does not say how many classes it has; give --labels")
        return self.names or numbered_names(self.layout.classes or 0)

    def predict(self, runner: Runner, picture: Array, stretched_to: Placement | None = None) -> Prediction:
        """`stretched_to` shows the picture as a consumer does that stretches every frame by nearest neighbour."""
        layout = self.layout
        preparation = replace(layout.preparation, fit=Fit.NEAREST) if stretched_to else layout.preparation
        where = stretched_to or place(picture.shape, layout.size, preparation.fit)
        outputs = self.model.run(runner, preprocess(picture, layout.size, preparation, where))
        return Prediction.of(layout, outputs, ToPicture(layout.size, where, Size(*picture.shape[:2])))

    def detect(
        self, runner: Runner, picture: Array, postprocess: Postprocess, stretched_to: Placement | None = None
    ) -> Detections:
        return self.predict(runner, picture, stretched_to).detections(self.layout, postprocess)


def open_detector(model: Source | EngineFile, usual_size: Size, options: VisionOptions) -> Detector:
    if isinstance(model, EngineFile) and model.record and RECORD_KEY not in model.metadata:
        options = replace(options, layout=options.layout or model.record.detector)  # Its layers do not show the head.
    return Detector(open_image_model(model, usual_size), options)


def image_facts(source: Source) -> ModelFacts | None:
    """None unless the model takes a picture."""
    graph = source.skeleton.graph
    weights = {tensor.name for tensor in graph.initializer}
    if 4 not in {len(x.type.tensor_type.shape.dim) for x in graph.input if x.name not in weights}:
        return None
    try:
        return ImageModel(source, USUAL_SIZE).facts
    except (OnnxfitError, Unknown):
        return None


def layout_in(facts: ModelFacts | None) -> Layout | None:
    """None unless the model is recognised without help."""
    try:
        return recognise(facts) if facts else None
    except (OnnxfitError, Unknown):
        return None


def detector_layout(source: Source) -> Layout | None:
    return layout_in(image_facts(source))


def preparation_for(source: Source, inputs: InputsLike | None, given: Preparation | None) -> Preparation:
    """How pictures are fed to any model. A recognised detector has its own fit, and its own numbers unless given."""
    layout = detector_layout(source) if picture_paths(inputs) else None
    if layout is None:
        return given or Preparation()
    if given is None:
        return layout.preparation
    own = layout.preparation
    return replace(given, fit=own.fit, padding=own.padding) if given.fit == Fit.STRETCH else given
