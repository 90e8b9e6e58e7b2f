"""What a quantisation is calibrated on and judged by: the user's samples, as the model's family wants them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from onnxfit.data.calibration import CalibrationSet, load_calibration
from onnxfit.data.pictures import is_channels_last
from onnxfit.data.preprocessing import Preparation, Size
from onnxfit.data.samples import InputsLike, picture_paths
from onnxfit.errors import OnnxfitError
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Unknown, Value
from onnxfit.precision.cosine import CosineDistance
from onnxfit.precision.measure import Measure
from onnxfit.runtimes.base import Outputs
from onnxfit.verify.stand_ins import infer_all
from onnxfit.vision.built_in_nms import plugin_candidates, without_plugin
from onnxfit.vision.classifiers import classifier_family
from onnxfit.vision.detector import detector_layout, preparation_for
from onnxfit.vision.head import Layout
from onnxfit.vision.image_model import ImageModel
from onnxfit.vision.measures import BoxFidelity, TopOneLoss
from onnxfit.vision.recognition import recognise


@dataclass(frozen=True)
class Calibrating:
    samples: CalibrationSet
    preparation: Preparation
    notes: list[str]


def read_calibration(
    source: Source, inputs: list[Value], given: InputsLike | None, images: Preparation | None, gone: frozenset[str]
) -> Calibrating:
    """`inputs` are those that the pins left."""
    preparation, notes = preparation_for(source, given, images), []
    layout = detector_layout(source) if picture_paths(given) else None
    if layout and len(inputs) == 1:
        inputs = [_at_size(inputs[0], layout)]
    elif picture_paths(given) and images is None and inputs and inputs[0].dtype in dtypes.FLOATS:
        preparation, whose = _assumed_preparation(source, inputs[0])
        notes.append(
            f"the pictures were fed as {whose}. Ranges hold only for the numbers that your program feeds: "
            "if those differ, give --mean and --std"
        )
    return Calibrating(load_calibration(given, inputs, gone, preparation), preparation, notes)


def measures_for(original: Source, fitted: Source, shapes: dict[str, tuple[int, ...]]) -> list[Measure]:
    """The task's own, if it is recognised, and one that suits any model. `shapes` are those of a sample."""
    graph = infer_all(fitted.load()).graph
    if layout := _layout_at(original, graph, shapes):
        return [BoxFidelity(partial(_decoded, layout), layout.iou, layout), CosineDistance()]
    if plugin := without_plugin(fitted):
        return [BoxFidelity(partial(plugin_candidates, graph), plugin.thresholds["iou"]), CosineDistance()]
    return [TopOneLoss(), CosineDistance()] if _may_classify(graph) else [CosineDistance()]


def _decoded(layout: Layout, outputs: Outputs) -> Array:
    return layout.head.decode(layout, [outputs[name] for name in layout.outputs])


def _assumed_preparation(source: Source, image: Value) -> tuple[Preparation, str]:
    is_colour = len(image.shape or ()) == 4 and image.dims[3 if is_channels_last(image) else 1] == 3
    if is_colour and _may_classify(graph := infer_all(source.load()).graph):
        family = classifier_family(graph.outputs[0], metadata_of(source.skeleton))
        if family.evidence is None:
            return family.preparation, "classifiers mostly take them, with ImageNet's mean and std"
    return Preparation(), "pixels of 0 to 1"


def _may_classify(graph: Graph) -> bool:
    if len(graph.outputs) != 1 or graph.outputs[0].dtype not in dtypes.FLOATS:
        return False
    lengths = [length for length in (graph.outputs[0].shape or ())[1:] if length != 1]
    return len(lengths) == 1 and isinstance(lengths[0], int)


def _at_size(image: Value, layout: Layout) -> Value:
    """A detector that leaves its size open is calibrated at its usual one."""
    usual = (1, *layout.size, 3) if is_channels_last(image) else (1, 3, *layout.size)
    sized = Value(image.name)
    sized.dtype = image.dtype
    sized.shape = tuple(length if isinstance(length, int) else other for length, other in zip(image.dims, usual))
    return sized


def _layout_at(original: Source, graph: Graph, shapes: dict[str, tuple[int, ...]]) -> Layout | None:
    """The original shows its head best, but the pins may have changed its size or cut its outputs away."""
    layout = detector_layout(original)
    if layout is None or len(graph.inputs) != 1 or not set(layout.outputs) <= graph.named_outputs.keys():
        return None
    image = graph.inputs[0]
    height, width = shapes[image.name][1:3] if is_channels_last(image) else shapes[image.name][2:]
    if (height, width) == layout.size:
        return layout
    with suppress(OnnxfitError, Unknown):
        return recognise(ImageModel(original, Size(height, width)).facts)
    return None
