"""Opens a model that takes one picture, for `adapt`, `detect` and `inspect`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.arguments import ShapeLike
from onnxfit.consumers.wrapping import is_channels_last
from onnxfit.detectors import boxes, frames
from onnxfit.detectors.descriptions import class_names, with_anchors
from onnxfit.detectors.layout import METADATA_KEY, Layout, Pixels
from onnxfit.detectors.recognise import recognise
from onnxfit.errors import UsageError
from onnxfit.files.atomic import staging_folder
from onnxfit.files.guard import Role, protect
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.files.write import write_model
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.limits import MOST_PIXELS
from onnxfit.passes import diagnostics
from onnxfit.passes.job import Job, has_error
from onnxfit.passes.lower import convert_opset
from onnxfit.passes.pins import Pins
from onnxfit.passes.repair import repair
from onnxfit.precision.half.builder_switch import run_in_half
from onnxfit.runtimes.base import Outputs, RunFailure, Runner
from onnxfit.runtimes.engine_file import EngineFile
from onnxfit.runtimes.engine_runners import BuildingRunner
from onnxfit.runtimes.ort import OrtRunner
from onnxfit.targets.releases import no_target
from onnxfit.verify.pixel_units import require_byte_units
from onnxfit.verify.stand_ins import infer_all
from onnxfit.verify.workshop import Workshop

_COARSEST_STRIDE = 64
_WRAPPING_OPSET = 13


@dataclass(frozen=True)
class Reading:
    """What the user says about how to read a model. None leaves it to the family's default."""

    layout: str | None = None
    labels: Path | None = None
    anchors: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool | None = None

    def __post_init__(self) -> None:
        require_byte_units(self.mean, self.std)

    def protect_files(self) -> None:
        protect(Role.LABELS, self.labels)
        protect(Role.ANCHORS, self.anchors)  # Unless they are numbers.

    def pixels(self, default: Pixels, graph: Graph) -> Pixels:
        if graph.inputs[0].dtype in dtypes.INTEGERS:
            default = default.changed(mean=(0.0,), std=(1.0,))
        pixels = default.changed(mean=self.mean and tuple(self.mean), std=self.std and tuple(self.std), bgr=self.bgr)
        if (
            {len(pixels.mean), len(pixels.std)} - {1, 3}
            or 0 in pixels.std
            or not np.isfinite(pixels.mean + pixels.std).all()
        ):
            raise UsageError("--mean and --std take one number, or one for each channel, and --std cannot be 0")
        return pixels


def parse_size(text: str | int | Sequence[int], flag: str) -> tuple[int, int]:
    """Two numbers in the order given; one number stands for both."""
    words = re.split(r"[xX,\s]+", text.strip()) if isinstance(text, str) else [str(n) for n in np.ravel(text)]
    if len(words) > 2 or not all(word.isdecimal() and 8 <= int(word) <= 16384 for word in words):
        raise UsageError(f"{flag} takes a size such as 1280x720, with sides from 8 to 16384")
    return int(words[0]), int(words[-1])


def _may_be_colour(value: Value) -> bool:
    return len(value.shape or ()) == 4 and (3 in (value.dims[1], value.dims[3]) or not isinstance(value.dims[1], int))


class ImageModel:
    """The model made valid, with its one image input pinned to a batch of one and a size."""

    def __init__(
        self,
        source: Source,
        dynamic_size: tuple[int, int],
        input_shapes: Mapping[str, ShapeLike] | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        self.engine: Runner | None = None  # Set where `source` only outlines an engine.
        self.metadata = metadata_of(source.skeleton)
        declared = [value for value in infer_all(source.load()).graph.inputs if not value.tensor]
        images = [value for value in declared if "mask" not in value.name.lower()]
        if len(images) != 1 or not _may_be_colour(images[0]):
            raise UsageError(f"this needs a model with one input for a colour image, and it takes {declared}")
        image, self.channels_last = images[0], is_channels_last(images[0])
        area = image.dims[1:3] if self.channels_last else image.dims[2:]
        for stride in (32, _COARSEST_STRIDE):  # Only a P6 model needs the second.
            sides = [
                size if isinstance(size, int) else -(-side // stride) * stride for size, side in zip(area, dynamic_size)
            ]
            shapes = input_shapes or {image.name: [1, *sides, 3] if self.channels_last else [1, 3, *sides]}
            masks: dict[str, Any] = {
                value.name: np.ones([n if isinstance(n, int) else side for n, side in zip(value.dims, (1, *sides))])
                for value in declared
                if value is not image
            }
            self._job = Job(source, no_target())
            if not has_error(faults := repair(self._job, Pins(shapes=shapes, values=masks, outputs=outputs))):
                break
        else:
            first = next(d for d in diagnostics.merge(self._job, [], faults) if d.severity == "error")
            raise UsageError(
                f"the model is not valid for one picture of this size: {first.op_type} {first.node}: {first.message}"
            )
        self.source = self._job.snapshot()
        self.graph = infer_all(self.source.load()).graph
        pinned = self.graph.inputs[0]
        if not pinned.is_static or pinned.dims[0] != 1:
            raise UsageError("--input-shape has to give a batch of 1 and a fixed size")
        if pinned.count > 3 * MOST_PIXELS:
            raise UsageError(f"input {pinned} has more than {MOST_PIXELS:,} pixels, which is onnxfit's limit")
        self.size = (pinned.size(1), pinned.size(2)) if self.channels_last else (pinned.size(2), pinned.size(3))

    def for_wrapping(self) -> Source:
        """At an opset in which everything that goes around the model can be written."""
        job = Job(self.source, no_target(), opset=_WRAPPING_OPSET if self._job.context.opset < 11 else None)
        if has_error(repair(job) + convert_opset(job)):
            raise UsageError("the model cannot be moved to a newer opset; `onnxfit simplify --opset 13` says why")
        return job.snapshot()

    def runner(self, half: bool = False, backend: str = "onnxruntime") -> Runner:
        if self.engine or backend != "tensorrt":
            return self.engine or open_runner(self.source, half)
        with staging_folder(None) as folder:
            runner = BuildingRunner(write_model(self.source.skeleton, self.source.vault, folder / "m.onnx").path, half)
            self.run(runner, np.zeros((1, 3, *self.size), np.float32))  # It builds now, while the file is there.
            return runner

    def run(self, runner: Runner, batch: Array) -> Outputs:
        try:
            return runner.run({self.graph.inputs[0].name: batch.transpose(0, 2, 3, 1) if self.channels_last else batch})
        except RunFailure as failure:
            raise UsageError(
                f"the model does not run on a picture of {self.size[1]}x{self.size[0]}: {failure}"
            ) from failure


class Detector:
    def __init__(self, model: ImageModel, reading: Reading) -> None:
        self.model = model
        layout = recognise(model.graph, model.size, model.metadata, reading.layout)
        if layout.family == "yolov5-raw":
            head = model.graph.named_outputs[layout.outputs[0]]
            layout = with_anchors(layout, reading.anchors, head.size(1))
        elif reading.anchors is not None:
            raise UsageError(f"--anchors is for raw heads, and this is {layout}")
        self.layout: Layout = replace(layout, pixels=reading.pixels(layout.pixels, model.graph))
        self.names = class_names(reading.labels, model.metadata, layout.classes)

    def rows(
        self, runner: Runner, picture: Array, where: frames.Placement | None = None, nearest: bool = False
    ) -> tuple[Array, frames.Placement]:
        """Every candidate in the input's pixels, and where the picture lies there."""
        layout = self.layout
        where = where or frames.place(picture.shape, layout.size, layout.pixels.fit)
        batch = frames.as_input(picture, layout.size, layout.pixels, where, nearest or layout.pixels.fit == "nearest")
        return boxes.decode(layout, self.model.run(runner, batch)), where


def open_detector(model: Source | EngineFile, dynamic_size: tuple[int, int], reading: Reading) -> Detector:
    if isinstance(model, Source):
        return Detector(ImageModel(model, dynamic_size), reading)
    shapes = {port.name: [1, *(port.profile[1] if port.profile else port.shape)[1:]] for port in model.engine.inputs}
    image_model = ImageModel(model.outline(shapes), dynamic_size)
    image_model.engine = model.runner
    if model.record and METADATA_KEY not in model.metadata:  # The layers that show the family are gone.
        reading = replace(reading, layout=reading.layout or model.record.detector)
    return Detector(image_model, reading)


def open_runner(source: Source, half: bool = False) -> Runner:
    with staging_folder(None) as folder:
        workshop = Workshop(folder, source)
        model = workshop.runnable(source)
        if half:
            run_in_half(model)
        try:
            return OrtRunner(workshop.write(model))
        except RunFailure as failure:
            raise UsageError(f"ONNX Runtime does not load the model: {failure}") from failure


def in_frame(rows: Array, where: frames.Placement, picture: Array) -> Array:
    return np.column_stack([where.to_frame(rows[:, :4], picture.shape), rows[:, 4:]])
