"""The part of an Ultralytics export before its own NMS, whose lengths depend on the data and so fit few targets."""

from dataclasses import replace

from onnxfit.errors import UsageError
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.passes.pins import Pins
from onnxfit.vision import structure, tracing
from onnxfit.vision.detector import Detector
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.options import VisionOptions
from onnxfit.vision.recognition import RECORD_KEY


def before_nms(whole: Detector, vision: VisionOptions, nms: NmsOptions) -> tuple[Detector, NmsOptions] | None:
    """With the thresholds that the model has baked in, or the user's where they are stricter."""
    layout, model = whole.layout, whole.model
    nodes = list(tracing.last_nodes(model.graph.named_outputs[layout.outputs[0]]))
    if RECORD_KEY in model.metadata or not any(node.op in ("NonMaxSuppression", "NonZero") for node in nodes):
        return None
    joined = (node.output for node in nodes if node.op == "Concat" and node.output.is_static and node.output.rank == 3)
    columns = next((x for x in joined if x.size(1) > 4 and structure.strides_for(x.size(2), layout.size)), None)
    baked = _baked_in(nodes)
    if columns is None or baked is None:
        return None
    try:
        cut = model.cut(Pins(outputs=[columns.name, *([layout.prototypes] if layout.prototypes else [])]))
        detector = Detector(cut, replace(vision, layout=None))
    except UsageError:
        return None
    iou, confidence = min(nms.most_overlap, baked.most_overlap), max(nms.confidence, baked.confidence)
    return detector, replace(nms, iou=iou, confidence=confidence, agnostic=nms.agnostic or baked.agnostic)


def _baked_in(nodes: list[Node]) -> NmsOptions | None:
    """Rotated boxes have no operator for NMS, so their overlaps are compared with the threshold."""
    tests = [node for node in nodes if node.op in ("Greater", "GreaterOrEqual")]
    floors = [node for node in tests if _is_the_best_score(node.inputs[0])]
    limits = [(node.inputs[0], node.input(3)) for node in nodes if node.op == "NonMaxSuppression"]
    limits += [(node.inputs[0], node.inputs[1]) for node in tests if node not in floors]
    if len(floors) != 1 or len(limits) != 1:
        return None
    confidence, iou = floors[0].inputs[1].scalar, limits[0][1].scalar
    if confidence is None or iou is None:
        return None
    by_class = "ArgMax" in tracing.last_ops(limits[0][0])  # Each class's boxes are moved apart.
    return NmsOptions(confidence=round(confidence, 6), iou=round(iou, 6), agnostic=not by_class)


def _is_the_best_score(value: Value) -> bool:
    while node := value.made_by("Cast", "Gather", "Reshape", "Squeeze"):
        value = node.inputs[0]
    return value.made_by("ReduceMax") is not None
