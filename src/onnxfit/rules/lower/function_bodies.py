"""Operators that the standard defines in terms of others."""

from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from onnxfit.analysis.fallback import anonymous_proto, type_of
from onnxfit.files.decode import decode_graph
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Finding, Refusal, Results, rule

_UNHELPFUL = frozenset({"Range", "SequenceMap"})  # Their bodies are Loops.
_FUSED_HEAD_SIZES = (16, 32, 64, 128)


@rule("function-body", ANY, Effect.ROUNDING, rank=5)
def function_body(node: Node, context: Context) -> Finding | None:
    """A missing operator is replaced by the body that ONNX defines for it, which is then lowered in its turn.

    This covers Attention, Gelu, Mish, the losses, CenterCropPad, AffineGrid, RotaryEmbedding and more.
    """
    if node.schema is None or not node.schema.has_body or node.op in _UNHELPFUL:
        return None
    unfused = node.op == "Attention" and not _has_attention_kernel(node)
    return context.obstacle(node, lambda op: expand(op, node), {"attention": unfused})


def _has_attention_kernel(node: Node) -> bool:
    query = node.inputs[0]
    # One tensor in two roles crashes the builder.
    plain = (
        len(node.inputs) == len(set(node.inputs)) == 3
        and len(node.outputs) == 1
        and set(node.attrs) <= {"scale", "is_causal"}
    )
    alike = query.shape is not None and query.rank == 4 and all(x.shape == query.shape for x in node.inputs)
    return plain and alike and query.dtype == dtypes.FLOAT16 and query.dims[-1] in _FUSED_HEAD_SIZES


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
    body = decode_graph(proto, function.opset_import, op.context.model.vault)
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
    return FunctionProto.FromString(data)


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
