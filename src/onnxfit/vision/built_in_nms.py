"""NMS inside a model: its thresholds, and a model that runs here in place of one that ends in a plugin."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from onnxfit.files.encode import describe
from onnxfit.files.read import Source
from onnxfit.files.texts import metadata_of
from onnxfit.graph import edit
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Graph
from onnxfit.rewrite.editor import Editor
from onnxfit.runtimes.base import Outputs
from onnxfit.vision.decoding import as_matrix, emit_matrices, emit_rows, with_best_class
from onnxfit.vision.detector import Detector
from onnxfit.vision.head import Candidates
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.nms import NmsOptions
from onnxfit.vision.recognition import RECORD_KEY

_THRESHOLDS = ("confidence", "iou", "max_detections")
_PLUGIN_ATTRIBUTES = {
    "EfficientNMS_TRT": ("score_threshold", "iou_threshold", "max_output_boxes"),
    "BatchedNMS_TRT": ("scoreThreshold", "iouThreshold", "keepTopK"),
    "BatchedNMSDynamic_TRT": ("scoreThreshold", "iouThreshold", "keepTopK"),
}
_OPERANDS = {"confidence": 4, "iou": 3, "max_per_class": 2}  # Of NonMaxSuppression.


@dataclass(frozen=True)
class Unplugged:
    source: Source  # It gives the plugin's candidates as rows.
    thresholds: dict[str, float]
    has_preparation: bool  # The first release recorded none for a plugin.

    @property
    def warnings(self) -> tuple[str, ...]:
        advice = "its pre-processing is not recorded, so YOLOv5's is assumed; adapt it again if it has another"
        return () if self.has_preparation else (advice,)

    def limit(self, nms: NmsOptions) -> NmsOptions:
        """NMS as the plugin does it, and then the user's stricter limits."""
        return replace(
            nms,
            confidence=max(nms.confidence, self.thresholds["confidence"]),
            iou=self.thresholds["iou"],
            max_detections=min(nms.max_detections, int(self.thresholds["max_detections"])),
        )


def without_plugin(adapted: Source) -> Unplugged | None:
    """None unless it is a model that `adapt` ended in an NMS plugin."""
    metadata = metadata_of(adapted.skeleton)
    entry = _record(metadata)
    if not any(node.op_type == entry.get("family") for node in adapted.skeleton.graph.node):
        return None
    editor = Editor(adapted)
    graph, op = editor.graph, editor.op
    if (plugin := next((node for node in graph.nodes if node.op_type in _PLUGIN_ATTRIBUTES), None)) is None:
        return None
    thresholds = {
        key: round(plugin.attr(name), 6) for key, name in zip(_THRESHOLDS, _PLUGIN_ATTRIBUTES[plugin.op_type])
    }
    boxes, scores = emit_matrices(op, list(plugin.inputs))
    rows = emit_rows(op, Candidates(boxes, op.Sigmoid(scores) if plugin.attrs.get("score_activation") else scores))
    editor.commit(at=len(graph.nodes))
    edit.set_outputs(graph, [rows])
    graph.declared_outputs = [describe(rows, "candidates")]
    edit.prune(graph)
    readable = asdict(EndToEnd.preparation) | entry | {"family": EndToEnd.name, "iou": thresholds["iou"]}
    helper.set_model_props(editor.model.shell, metadata | {RECORD_KEY: json.dumps(readable)})
    return Unplugged(editor.snapshot(), thresholds, has_preparation="mean" in entry)


def plugin_candidates(graph: Graph, outputs: Outputs) -> Array:
    """The same rows, from a run in which the plugin was cut out and its inputs became outputs."""
    plugin = next(node for node in graph.nodes if node.op_type in _PLUGIN_ATTRIBUTES)
    boxes, scores = (as_matrix(array) for name, array in outputs.items() if f" of {plugin.op_type} " in name)
    return with_best_class(boxes, 1 / (1 + np.exp(-scores)) if plugin.attrs.get("score_activation") else scores)


def built_in_thresholds(detector: Detector) -> dict[str, float] | None:
    """None for an adapted model that may have NMS in it, and does not say."""
    for node in detector.model.graph.walk():
        if node.op == "NonMaxSuppression":
            numbers = {key: node.input(position).scalar for key, position in _OPERANDS.items()}
            return {key: round(number, 6) for key, number in numbers.items() if number is not None}
    if RECORD_KEY not in detector.model.metadata or detector.layout.iou is not None:
        return {}
    recorded = _record(detector.model.metadata).get("built_in")
    is_readable = isinstance(recorded, dict) and all(isinstance(x, int | float) for x in recorded.values())
    return recorded if is_readable else None


def _record(metadata: dict[str, str]) -> dict[str, Any]:
    try:
        return dict(json.loads(metadata[RECORD_KEY]))
    except (KeyError, ValueError, TypeError):
        return {}  # Recognition reports it.
