"""A detector for one's own TensorRT program, with NMS inside the engine. The input stays as it is."""

from collections.abc import Iterator
from dataclasses import replace

from onnxfit.backports import StrEnum
from onnxfit.consumers import contracts
from onnxfit.consumers.consumer import LABELS_FILE, MODEL_FILE, Breach, Consumer, Content, Request, Wrapped
from onnxfit.consumers.detection import Original
from onnxfit.consumers.wrapping import DetectorWrapper, labels_file
from onnxfit.errors import UsageError
from onnxfit.files.encode import describe
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.respellings import Call
from onnxfit.rules.lower.opset import PLUGIN_DOMAIN
from onnxfit.targets.limits import limits_of
from onnxfit.targets.releases import Target
from onnxfit.vision.decoding import emit_rows
from onnxfit.vision.head import Candidates
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.nms import NmsOptions, emit_cluster_nms, emit_top
from onnxfit.vision.recognition import record


class NmsMethod(StrEnum):
    """In order of preference."""

    EFFICIENT = "efficient"
    BATCHED = "batched"
    GRAPH = "graph"
    ONNX = "onnx"


_PLUGINS = {NmsMethod.EFFICIENT: "EfficientNMS_TRT", NmsMethod.BATCHED: "BatchedNMS_TRT"}
_MOST_PLUGIN_CANDIDATES = 4096


class TensorRT(Consumer):
    """Keeps its input. Gives detections, in the form that `--nms` chooses."""

    name = "tensorrt"
    special_flags = frozenset({"--nms", "--fp16-io"})

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        return contracts.known_ranks(graph)

    def wrap(self, request: Request) -> Wrapped:
        original = Original(request)
        method = _choose_method(request.options.nms_method, request.target)
        source, without_plugin, notes = _with_nms(original, method), None, []
        if method in _PLUGINS:
            without_plugin = _with_nms(original, NmsMethod.ONNX)
            notes.append(
                f"{_PLUGINS[method]} cannot run here: its inputs were verified, and the detections "
                "through ONNX's NonMaxSuppression"
            )
        wrapped = original.wrapped_as(
            source,
            original.layout.preparation,
            check=lambda fitted: original.check(without_plugin or fitted, half=False),
            notes=notes,
        )
        return replace(wrapped, recognised=f"{wrapped.recognised}; NMS: {method}", without_plugin=without_plugin)

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, Content]:
        return {LABELS_FILE: labels_file(wrapped.labels)}

    def commands(self, request: Request, fitted: Source) -> list[str]:
        return [f"trtexec --onnx={MODEL_FILE} --saveEngine=model.engine"] if request.target.is_tensorrt else []


def _choose_method(asked: str | None, target: Target) -> NmsMethod:
    methods = [*(method for method, plugin in _PLUGINS.items() if plugin in target.plugins), NmsMethod.GRAPH]
    if "NonMaxSuppression" in target.operators and "suppression" not in limits_of(target):
        methods.append(NmsMethod.ONNX)
    if asked is not None and asked not in methods:
        raise UsageError(f"{target.title} cannot do --nms {asked}; it can do {', '.join(methods)}")
    return NmsMethod(asked or methods[0])


def _with_nms(original: Original, method: NmsMethod) -> Source:
    """A plugin gives four outputs; the other methods give rows of six."""
    wrapper, nms = DetectorWrapper(original.detector), original.nms
    op, found = wrapper.op, wrapper.decode()
    if method in _PLUGINS:
        if nms.agnostic:
            raise UsageError("--agnostic-nms goes with --nms graph or --nms onnx")
        wrapper.model.set_opset(1, PLUGIN_DOMAIN)
        metadata = wrapper.metadata(record(_PLUGINS[method], original.layout.preparation))
        return wrapper.finish(_emit_plugin(op, found, nms, method), metadata)
    if method is NmsMethod.GRAPH:
        kept = emit_top(op, emit_cluster_nms(op, found, wrapper.size, nms), nms.max_detections)
        rows = op.unsqueeze(emit_rows(op, kept), [0])
    else:
        rows = _emit_onnx_nms(op, found, nms)
    limits = {"iou": nms.most_overlap, "candidates": nms.candidates, "max_detections": nms.max_detections}
    recorded = record(EndToEnd.name, original.layout.preparation, built_in=limits if method is NmsMethod.GRAPH else {})
    return wrapper.finish({"detections": rows}, wrapper.metadata(recorded))


def _best_class_only(op: Builder, found: Candidates) -> Candidates:
    """NMS by class would let one box stand for several; the detectors' own code keeps only the best."""
    return Candidates(found.boxes, op.Where(op.Less(found.scores, op.ReduceMax(found.scores, [1])), 0, found.scores))


def _emit_onnx_nms(op: Builder, found: Candidates, nms: NmsOptions) -> Value:
    if nms.agnostic:
        scores = op.ReduceMax(found.scores, [1])
    else:
        found = _best_class_only(op, found)
        scores = found.scores
    by_class = op.unsqueeze(op.transpose(scores, [1, 0]), [0])
    limits = [nms.max_detections], [nms.most_overlap], [nms.confidence]
    chosen = op.NonMaxSuppression(op.unsqueeze(found.boxes, [0]), by_class, *limits)
    return op.Gather(emit_rows(op, found), op.Gather(chosen, 2, axis=1))


def _emit_plugin(op: Builder, found: Candidates, nms: NmsOptions, method: NmsMethod) -> dict[str, Value]:
    found, (count, classes) = _best_class_only(op, found), found.scores.sizes
    most, is_efficient = min(nms.max_detections, count), method is NmsMethod.EFFICIENT
    if is_efficient:
        attrs = {"score_threshold": nms.confidence, "iou_threshold": nms.most_overlap, "max_output_boxes": most}
        attrs |= {"background_class": -1, "score_activation": 0, "box_coding": 0}
    else:
        attrs = {"scoreThreshold": nms.confidence, "iouThreshold": nms.most_overlap, "keepTopK": most}
        attrs |= {"numClasses": classes, "topK": min(count, _MOST_PLUGIN_CANDIDATES)}
        # `isNormalized=0` would add a pixel to every width and height, as Caffe did.
        attrs |= {"shareLocation": 1, "backgroundLabelId": -1, "isNormalized": 1, "clipBoxes": 0}
    inputs = [op.unsqueeze(found.boxes, [0] if is_efficient else [0, 2]), op.unsqueeze(found.scores, [0])]
    node = op.add(Call(_PLUGINS[method], inputs, {**attrs, "plugin_version": "1"}, 4), 1, PLUGIN_DOMAIN)
    described = {
        "num_dets": (dtypes.INT32, (1, 1) if is_efficient else (1,)),
        "det_boxes": (dtypes.FLOAT, (1, most, 4)),
        "det_scores": (dtypes.FLOAT, (1, most)),
        "det_classes": (dtypes.INT32 if is_efficient else dtypes.FLOAT, (1, most)),
    }
    for value, (dtype, shape) in zip(node.outputs, described.values()):
        value.dtype, value.shape = dtype, shape
        value.declared = describe(value)
    return dict(zip(described, node.outputs))
