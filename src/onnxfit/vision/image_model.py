"""A model that takes one picture, made valid and ready to run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxfit.arguments import parse_shape
from onnxfit.data.pictures import is_channels_last
from onnxfit.data.preprocessing import Size
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import write_model
from onnxfit.graph.dtypes import Array
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_PIXELS
from onnxfit.passes import diagnostics
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.lower import convert_opset
from onnxfit.passes.pins import Pins
from onnxfit.passes.repair import repair
from onnxfit.precision.half.builder_switch import run_in_half
from onnxfit.rewrite.rule import Severity
from onnxfit.runtimes.base import Outputs, RunFailure, Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.runtimes.engine_runners import BuildingRunner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.targets.releases import no_target
from onnxfit.verify.scratch import ScratchModels
from onnxfit.verify.stand_ins import infer_all
from onnxfit.vision.head import ModelFacts

_COARSEST_STRIDES = (32, 64)  # Only a P6 model needs the second.
_OLDEST_WRAPPABLE_OPSET, _WRAPPING_OPSET = 11, 13
_SIZE_INPUT = "orig_target_sizes"  # A width and a height, by which the authors' RT-DETR and D-FINE scale their boxes.


class ImageModel:
    """Its image input is pinned to a batch of one, and to `usual_size` where the model leaves that open."""

    def __init__(
        self, source: Source, usual_size: Size, *, pins: Pins | None = None, new_job: Callable[..., Job] = Job
    ) -> None:
        """`new_job` carries the user's choice of rules."""
        self.engine: Runner | None = None  # Set where `source` only outlines an engine.
        self.metadata, self._new_job = metadata_of(source.skeleton), new_job
        pins = pins or Pins()
        has_size_input = any(declared.name == _SIZE_INPUT for declared in source.skeleton.graph.input)
        self._is_told_its_size = has_size_input and _SIZE_INPUT not in pins.values
        job = self._repaired(source, usual_size, pins)
        self.source, self._opset = job.snapshot(), job.context.opset
        self.graph = infer_all(self.source.load()).graph
        self.image = image = self.graph.inputs[0]
        if not image.is_static or image.dims[0] != 1:
            raise UsageError("--input-shape has to give a batch of 1 and a fixed size")
        if image.count > 3 * MOST_PIXELS:
            raise UsageError(f"input {image} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit")
        self.size = Size(*(image.sizes[1:3] if is_channels_last(image) else image.sizes[2:]))

    @property
    def facts(self) -> ModelFacts:
        return ModelFacts(
            outputs=self.graph.named_outputs,
            size=self.size,
            metadata=self.metadata,
            channels_last=is_channels_last(self.image),
            is_told_its_size=self._is_told_its_size,
        )

    def cut(self, pins: Pins) -> "ImageModel":
        return ImageModel(self.source, self.size, pins=pins, new_job=self._new_job)

    def for_wrapping(self) -> Source:
        """At an opset in which everything that goes around the model can be written."""
        opset = _WRAPPING_OPSET if self._opset < _OLDEST_WRAPPABLE_OPSET else None
        job = self._new_job(self.source, no_target(), opset=opset)
        if has_error(repair(job) + convert_opset(job)):
            raise UsageError("the model cannot be moved to a newer opset; `onnxfit simplify --opset 13` says why")
        return job.snapshot()

    def runner(self, *, half: bool = False, on_tensorrt: bool = False) -> Runner:
        if self.engine or not on_tensorrt:
            return self.engine or open_runner(self.source, half=half)
        with staging_folder(None) as folder:
            runner = BuildingRunner(write_model(self.source.skeleton, self.source.store, folder / "m.onnx").path, half)
            self.run(runner, np.zeros((1, 3, *self.size), np.float32))  # It builds now, while the file is there.
            return runner

    def run(self, runner: Runner, batch: Array) -> Outputs:
        """`batch` has its channels first, whatever the model takes."""
        try:
            return runner.run({self.image.name: batch.transpose(0, 2, 3, 1) if is_channels_last(self.image) else batch})
        except RunFailure as failure:
            size = f"{self.size.width}x{self.size.height}"
            raise UsageError(f"the model does not run on a picture of {size}: {failure}") from failure

    def _repaired(self, source: Source, usual_size: Size, pins: Pins) -> Job:
        inputs = [x for x in infer_all(source.load()).graph.inputs if not x.tensor and x.name not in pins.values]
        for stride in _COARSEST_STRIDES:
            size = Size(*(-(-side // stride) * stride for side in usual_size))
            job = self._new_job(source, no_target())
            if not has_error(faults := repair(job, _for_one_picture(inputs, size, pins))):
                return job
        first = next(found for found in diagnostics.merge(job, [], faults) if found.severity is Severity.ERROR)
        raise UsageError(
            f"the model is not valid for one picture of this size: {first.op_type} {first.node}: {first.message}"
        )


def open_image_model(model: Source | EngineFile, usual_size: Size) -> ImageModel:
    if isinstance(model, Source):
        return ImageModel(model, usual_size)
    shapes = {port.name: [1, *(port.profile[1] if port.profile else port.shape)[1:]] for port in model.engine.inputs}
    outline = ImageModel(model.outline(shapes), usual_size)
    outline.engine = model.runner
    return outline


def _for_one_picture(inputs: list[Value], open_size: Size, pins: Pins) -> Pins:
    """The user's pins, with the image's shape unless they give it, masks that hide nothing, and the image's size."""
    images = [value for value in inputs if "mask" not in value.name.lower() and value.name != _SIZE_INPUT]
    if len(images) != 1 or not _may_be_colour(images[0]):
        raise UsageError(f"this needs a model with one input for a colour image, and it takes {inputs}")
    image, channels_last = images[0], is_channels_last(images[0])
    given = parse_shape(pins.shapes.get(image.name) or pins.shapes.get("") or ())
    dims = given if len(given) == image.rank else image.dims
    area = dims[1:3] if channels_last else dims[2:]
    sides = [side if isinstance(side, int) else usual for side, usual in zip(area, open_size)]
    others = {value.name: _neutral(value, Size(*sides)) for value in inputs if value is not image}
    shapes = pins.shapes or {image.name: [1, *sides, 3] if channels_last else [1, 3, *sides]}
    return replace(pins, shapes=shapes, values={**others, **pins.values})


def _neutral(value: Value, size: Size) -> Array:
    if value.name == _SIZE_INPUT:
        return np.array([[size.width, size.height]])
    return np.ones([n if isinstance(n, int) else side for n, side in zip(value.dims, (1, *size))])


def _may_be_colour(value: Value) -> bool:
    if len(value.shape or ()) != 4:
        return False
    channels = value.dims[3] if is_channels_last(value) else value.dims[1]
    return channels == 3 or not isinstance(channels, int)


def open_runner(source: Source, *, half: bool = False) -> Runner:
    with staging_folder(None) as folder:
        scratch = ScratchModels(folder, source)
        model = scratch.runnable(source)
        if half:
            run_in_half(model)
        try:
            return OrtRunner(scratch.write(model))
        except RunFailure as failure:
            raise UsageError(f"ONNX Runtime does not load the model: {failure}") from failure
