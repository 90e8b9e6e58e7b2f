"""ONNX's own checker, without the cost of reading the weights."""

from onnx import GraphProto, ModelProto, checker, helper, shape_inference

from onnxfit.files.write import weightless_proto
from onnxfit.graph.node import DEFAULT_DOMAINS
from onnxfit.graph.schema import schema_of
from onnxfit.graph.weight_store import WeightStore

_ELSEWHERE = "onnxfit.unknown"


def checker_complaint(skeleton: ModelProto, store: WeightStore, opset: int, shapes: bool) -> str | None:
    """What the checker has against the model, apart from operators that the standard does not define."""
    proto = weightless_proto(skeleton, store)
    proto.opset_import.add(domain=_ELSEWHERE, version=1)
    _set_aside_unknown(proto.graph, opset)
    try:
        if shapes:
            shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        for declared in (*proto.graph.input, *proto.graph.output):
            if declared.type.HasField("tensor_type"):
                declared.type.tensor_type.shape.SetInParent()  # Runtimes take an unknown rank, and some ranks are.
        checker.check_model(proto)
    except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def _set_aside_unknown(graph: GraphProto, opset: int) -> None:
    for node in graph.node:
        if node.domain in DEFAULT_DOMAINS:
            schema = schema_of(node.op_type, opset)
            # ONNX Runtime takes GroupNormalization-18 although the standard withdrew it.
            node.domain = _ELSEWHERE if schema is None or schema.source.deprecated else ""
            if node.op_type == "STFT" and all(attribute.name != "onesided" for attribute in node.attribute):
                node.attribute.append(helper.make_attribute("onesided", 1))  # onnx 1.17 infers with the wrong default.
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _set_aside_unknown(attribute.g, opset)
