"""Graph to protobuf. Large tensors stay tokens of the store."""

from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from onnxfit.graph.model import Model
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import Value


def encode_model(model: Model) -> ModelProto:
    proto = ModelProto()
    proto.CopyFrom(model.shell)
    _encode_graph(model.graph, proto.graph)
    return proto


def encode_node(node: Node, proto: NodeProto) -> NodeProto:
    if node.proto is not None:
        proto.CopyFrom(node.proto)
        del proto.input[:], proto.output[:]
        for attribute in proto.attribute if node.subgraphs else ():
            if attribute.type == AttributeProto.GRAPH:
                _encode_graph(node.attrs[attribute.name], attribute.g)
    else:
        proto.op_type = node.op_type
        if node.domain:
            proto.domain = node.domain
        for name, value in sorted(node.attrs.items()):
            _encode_attribute(node, name, value, proto.attribute.add())
        if node.origin is not None and node.name and node.name == node.origin.name:
            proto.metadata_props.extend(node.origin.metadata_props)
            if node.origin.doc_string:
                proto.doc_string = node.origin.doc_string
    if proto.name != node.name:
        proto.name = node.name
    proto.input.extend([value.name for value in node.inputs])
    proto.output.extend([value.name for value in node.outputs])
    return proto


def describe(value: Value, name: str | None = None) -> ValueInfoProto:
    """A declaration of what is known about a value, with dynamic axes left unnamed."""
    if value.container is not None:
        return helper.make_value_info(name or value.name, value.container)
    if not value.dtype:
        return ValueInfoProto(name=name or value.name)
    shape = None if value.shape is None else [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_value_info(name or value.name, value.dtype, shape)


def _encode_graph(graph: Graph, proto: GraphProto) -> None:
    proto.CopyFrom(graph.shell)
    for node in graph.nodes:
        if node.alive:
            encode_node(node, proto.node.add())
    for value in graph.initializers:
        assert value.tensor
        _add_named(proto.initializer, value.tensor.proto, value.name)
    for value in graph.inputs:
        _add_named(proto.input, value.declared or describe(value), value.name)
    for value, declared in zip(graph.outputs, graph.declared_outputs):
        _add_named(proto.output, declared, value.name)


def _add_named(field: Any, message: Any, name: str) -> None:
    copy = field.add()
    copy.CopyFrom(message)
    if copy.name != name:
        copy.name = name


def _encode_attribute(node: Node, name: str, value: Any, proto: AttributeProto) -> None:
    if isinstance(value, Graph):
        proto.name, proto.type = name, AttributeProto.GRAPH
        _encode_graph(value, proto.g)
    elif isinstance(value, AttributeProto):
        proto.CopyFrom(value)
    elif isinstance(value, Tensor):
        proto.CopyFrom(helper.make_attribute(name, value.proto))
    elif isinstance(value, str):
        proto.CopyFrom(helper.make_attribute(name, value.encode(errors="surrogateescape")))
    else:
        kind: Any = node.schema.attributes.get(name) if node.schema else None
        if kind == AttributeProto.FLOAT and isinstance(value, int):
            value = float(value)
        empty_list_kind = (kind or AttributeProto.INTS) if value == [] else None
        proto.CopyFrom(helper.make_attribute(name, value, attr_type=empty_list_kind))


def editable(declared: ValueInfoProto | None, dtype: int | None = None) -> ValueInfoProto:
    """A copy of a declaration, which the source shares with every graph that is made from it."""
    assert declared is not None
    copy = ValueInfoProto.FromString(declared.SerializeToString())
    if dtype is not None:
        copy.type.tensor_type.elem_type = dtype
    return copy
