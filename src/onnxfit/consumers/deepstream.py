"""DeepStream's nvinfer, with DeepStream-Yolo's parser."""

from collections.abc import Iterator, Mapping
from functools import partial

from onnxfit.consumers import contracts
from onnxfit.consumers.consumer import LABELS_FILE, MODEL_FILE, Breach, Consumer, Content, Request, Wrapped
from onnxfit.consumers.detection import Original
from onnxfit.consumers.wrapping import DetectorWrapper, labels_file
from onnxfit.data.preprocessing import Fit, Preparation
from onnxfit.errors import UsageError
from onnxfit.files.read import Source
from onnxfit.graph.node import Graph
from onnxfit.targets.releases import Target
from onnxfit.vision.decoding import emit_rows
from onnxfit.vision.heads.end2end import EndToEnd
from onnxfit.vision.recognition import record

_CONFIG_FILE, _PARSER_LIBRARY = "config_infer.txt", "libnvdsinfer_custom_impl_Yolo.so"


class DeepStream(Consumer):
    """Takes `input` from 0 to 1. Gives `output` as `[1, N, 6]`, and comes with `config_infer.txt`."""

    name = "deepstream"
    builds_in_half = True

    def breaches(self, graph: Graph, target: Target | None) -> Iterator[Breach]:
        yield from contracts.one_float_image(graph, dynamic_batch=True)
        yield from contracts.float_outputs(graph)
        if (graph.outputs[0].shape or ())[2:] != (6,):
            yield Breach(f"DeepStream-Yolo's parser reads [1, boxes, 6], and the first output is {graph.outputs[0]}")

    def wrap(self, request: Request) -> Wrapped:
        original = Original(request)
        if original.nms.agnostic:
            raise UsageError("DeepStream runs NMS class by class, so --agnostic-nms does not apply")
        # nvinfer has one scale for all channels, so any other normalisation goes into the graph.
        given, wrapper = Preparation(fit=original.layout.preparation.fit), DetectorWrapper(original.detector)
        wrapper.feed("input", given=given, wanted=original.layout.preparation)
        rows = wrapper.op.unsqueeze(emit_rows(wrapper.op, wrapper.decode()), [0])
        return original.wrapped_as(
            wrapper.finish({"output": rows}, wrapper.metadata(record(EndToEnd.name, given, original.nms.iou))),
            given,
            check=partial(original.check, half=True),
            notes=[f"build DeepStream-Yolo's parser, and put {_PARSER_LIBRARY} beside the config"],
        )

    def files(self, request: Request, wrapped: Wrapped) -> dict[str, Content]:
        labels = [label.replace(";", ",") for label in wrapped.labels]  # nvinfer splits at semicolons.
        return {LABELS_FILE: labels_file(labels), _CONFIG_FILE: _config(wrapped)}

    def commands(self, request: Request, fitted: Source) -> list[str]:
        return [f"nvinfer config-file-path={_CONFIG_FILE}"]


def _config(wrapped: Wrapped) -> bytes:
    assert wrapped.nms and wrapped.preparation
    nms, fit = wrapped.nms, wrapped.preparation.fit
    properties = {
        "gie-unique-id": 1,
        "process-mode": 1,
        "network-type": 0,
        "network-mode": 2,
        "batch-size": 1,
        "onnx-file": MODEL_FILE,
        "model-engine-file": f"{MODEL_FILE}_b1_gpu0_fp16.engine",
        "labelfile-path": LABELS_FILE,
        "num-detected-classes": len(wrapped.labels),
        "net-scale-factor": 1 / 255,
        "model-color-format": 0,
        "maintain-aspect-ratio": int(fit.keeps_aspect_ratio),
        "symmetric-padding": int(fit is Fit.LETTERBOX),
        "cluster-mode": 4 if nms.iou is None else 2,
        "parse-bbox-func-name": "NvDsInferParseYolo",
        "custom-lib-path": _PARSER_LIBRARY,
    }
    thresholds = {"pre-cluster-threshold": nms.confidence, "topk": 300}
    if nms.iou is not None:
        thresholds["nms-iou-threshold"] = nms.iou
    return f"{_section('property', properties)}\n{_section('class-attrs-all', thresholds)}".encode()


def _section(name: str, entries: Mapping[str, object]) -> str:
    return f"[{name}]\n" + "".join(f"{key}={value}\n" for key, value in entries.items())
