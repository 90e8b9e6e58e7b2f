"""Operators that the standard defines in terms of others."""

from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from onnxfit.analysis.fallback import anonymous_proto, type_of
from onnxfit.files.decode import decode_graph
from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Refusal, Results, decomposition

_UNHELPFUL = frozenset({"Range", "SequenceMap"})  # Their bodies are Loops.
_NOOP = "noop_with_empty_axes"


def _has_a_helpful_body(node: Node, context: Context) -> bool:
    return node.schema is not None and node.schema.has_body and node.op not in _UNHELPFUL


@decomposition("function-body", ANY, Effect.ROUNDING, rank=5, applies=_has_a_helpful_body)
def function_body(node: Node, op: Builder) -> Results:
    """An operator that is missing, or not accepted in this form, is replaced by the body that ONNX defines for it.

    This covers Attention, Gelu, Mish, the losses, CenterCropPad, AffineGrid, RotaryEmbedding and more.
    """
    return expand(op, node)


def expand(op: Builder, node: Node) -> Results:
    call = anonymous_proto(node)
    function = _body(node, call)
    attributes = {attribute.name: attribute for attribute in call.attribute}
    assert node.schema
    for name, declared in node.schema.source.attributes.items():
        if name not in attributes and declared.default_value.type:
            attributes[name] = declared.default_value
    absent = {name for index, name in enumerate(function.input) if not node.input(index)}
    proto = GraphProto(node=function.node)
    _bind(proto, attributes, absent)
    made = {name for inner in proto.node for name in inner.output}
    wanted = [name if value and name in made else None for name, value in zip(function.output, node.outputs)]
    for name in function.input:
        proto.input.add(name=name)
    for name in filter(None, wanted):
        proto.output.add(name=name)
    body = decode_graph(proto, function.opset_import, op.context.model.store)
    for inner in body.walk():
        inner.origin = None
        for value in inner.outputs:
            value.name = value.name and f"{node.output.name}/{value.name}"
    results = iter(op.inline(body, [node.input(index) for index in range(len(function.input))]))
    return [next(results) if name else None for name in wanted]


def _body(node: Node, call: NodeProto) -> FunctionProto:
    assert node.schema
    source: Any = node.schema.source
    if source.has_context_dependent_function:
        types = [(type_of(value, {}) if value else TypeProto()).SerializeToString() for value in node.inputs]
        version = min(source.context_dependent_function_opset_versions)
        data = source.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    else:
        data = source.get_function_with_opset_version(min(source.function_opset_versions))
    if not data:
        raise Refusal("ONNX defines no body for these types and attributes")
    function = FunctionProto.FromString(data)
    if _NOOP in node.schema.attributes:  # onnx 1.17's bodies of the reductions forget to hand it on.
        for inner in function.node:
            if inner.op_type == "ReduceSum" and all(attribute.name != _NOOP for attribute in inner.attribute):
                inner.attribute.add(name=_NOOP, ref_attr_name=_NOOP, type=AttributeProto.INT)
    return function


def _bind(graph: GraphProto, attributes: dict[str, AttributeProto], absent: set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in attributes:
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]
            elif attribute.type == AttributeProto.GRAPH:
                _bind(attribute.g, attributes, absent)
