"""A detector for one's own TensorRT program, with suppression inside the engine."""

from onnxfit.consumers.wrapping import Suppression, Wrapper, record_of
from onnxfit.detectors import in_graph
from onnxfit.detectors.in_graph import Candidates
from onnxfit.detectors.layout import Layout
from onnxfit.errors import UsageError
from onnxfit.files.encode import describe
from onnxfit.files.read import Source
from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.respellings import Call
from onnxfit.rules.lower.opset import PLUGIN_DOMAIN
from onnxfit.targets.limits import limits_of
from onnxfit.targets.releases import Target

PLUGINS = {"efficient": "EfficientNMS_TRT", "batched": "BatchedNMS_TRT"}
_MOST_PLUGIN_CANDIDATES = 4096


def choose_method(asked: str | None, target: Target) -> str:
    has_onnx = "NonMaxSuppression" in target.operators and "suppression" not in limits_of(target)
    methods = [name for name, plugin in PLUGINS.items() if plugin in target.plugins] + ["graph"] + ["onnx"] * has_onnx
    if asked is not None and asked not in methods:
        raise UsageError(f"{target.title} cannot do --nms {asked}; it can do {', '.join(methods)}")
    return asked or methods[0]


def wrap(source: Source, layout: Layout, names: list[str], rules: Suppression, method: str) -> Source:
    """The input stays as it is. A plugin gives four outputs; the other methods give rows of six."""
    wrapper = Wrapper(source)
    op, iou = wrapper.op, 1.0 if rules.iou is None else rules.iou
    found = in_graph.decode(op, layout, [wrapper.outputs[name] for name in layout.outputs], len(names))
    record = record_of("end2end", layout.pixels, None)
    if method == "graph":
        found = in_graph.suppressed(
            op, in_graph.strongest(op, found, rules.candidates), layout.size, iou, rules.agnostic
        )
        return wrapper.finish(
            {"detections": op.unsqueeze(in_graph.as_rows(op, in_graph.strongest(op, found, rules.most)), [0])},
            names,
            record,
        )
    best = op.ReduceMax(found.scores, [1])
    if method == "onnx" and rules.agnostic:
        return wrapper.finish({"detections": _standard(op, found, best, rules, iou)}, names, record)
    if rules.agnostic:
        raise UsageError("--agnostic-nms goes with --nms graph or --nms onnx")
    # These would let one box stand for several classes; the detectors' own code keeps only the best.
    found = Candidates(found.boxes, op.Where(op.Less(found.scores, best), 0, found.scores))
    if method == "onnx":
        return wrapper.finish({"detections": _standard(op, found, found.scores, rules, iou)}, names, record)
    wrapper.model.set_opset(1, PLUGIN_DOMAIN)
    return wrapper.finish(_plugin(op, found, rules, iou, method), names, {"version": 1, "family": PLUGINS[method]})


def _standard(op: Builder, found: Candidates, scores: Value, rules: Suppression, iou: float) -> Value:
    by_class = op.unsqueeze(op.transpose(scores, [1, 0]), [0])
    chosen = op.NonMaxSuppression(op.unsqueeze(found.boxes, [0]), by_class, [rules.most], [iou], [rules.confidence])
    return op.Gather(in_graph.as_rows(op, found), op.Gather(chosen, 2, axis=1))


def _plugin(op: Builder, found: Candidates, rules: Suppression, iou: float, method: str) -> dict[str, Value]:
    count, classes = found.scores.sizes
    most = min(rules.most, count)
    if method == "efficient":
        attrs = {"score_threshold": rules.confidence, "iou_threshold": iou, "max_output_boxes": most}
        attrs |= {"background_class": -1, "score_activation": 0, "box_coding": 0}
    else:
        attrs = {"scoreThreshold": rules.confidence, "iouThreshold": iou, "keepTopK": most, "numClasses": classes}
        attrs |= {"topK": min(count, _MOST_PLUGIN_CANDIDATES), "shareLocation": 1, "backgroundLabelId": -1}
        # `isNormalized=0` would add a pixel to every width and height, as Caffe did.
        attrs |= {"isNormalized": 1, "clipBoxes": 0}
    inputs = [op.unsqueeze(found.boxes, [0] if method == "efficient" else [0, 2]), op.unsqueeze(found.scores, [0])]
    node = op.add(Call(PLUGINS[method], inputs, {**attrs, "plugin_version": "1"}, 4), 1, PLUGIN_DOMAIN)
    described = {
        "num_dets": (dtypes.INT32, (1, 1) if method == "efficient" else (1,)),
        "det_boxes": (dtypes.FLOAT, (1, most, 4)),
        "det_scores": (dtypes.FLOAT, (1, most)),
        "det_classes": (dtypes.INT32 if method == "efficient" else dtypes.FLOAT, (1, most)),
    }
    for value, (dtype, shape) in zip(node.outputs, described.values()):
        value.dtype, value.shape = dtype, shape
        value.declared = describe(value)
    return dict(zip(described, node.outputs))
