"""Protobuf to graph. Anything that parses is accepted; judging it is the job of the rules."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from onnx import AttributeProto, GraphProto, ModelProto, OperatorSetIdProto

from onnxfit.graph import edit
from onnxfit.graph.model import Model
from onnxfit.graph.node import DEFAULT_DOMAINS, Graph, Node
from onnxfit.graph.schema import attribute_value
from onnxfit.graph.tensor import Tensor
from onnxfit.graph.value import ABSENT, Value
from onnxfit.graph.weight_store import WeightStore

Message = TypeVar("Message", GraphProto, ModelProto)


def decode_model(proto: ModelProto, store: WeightStore) -> Model:
    graph = decode_graph(proto.graph, proto.opset_import, store)
    for node in (*graph.nodes, graph.sink):
        edit.attach(node)
    return Model(graph, _without(proto, "graph"), store)


def decode_graph(proto: GraphProto, opset_import: Iterable[OperatorSetIdProto], store: WeightStore) -> Graph:
    opsets = {"" if entry.domain in DEFAULT_DOMAINS else entry.domain: entry.version for entry in opset_import}
    opsets["ai.onnx"] = opsets.get("", 0)
    return _Decoder(opsets, store).graph(proto, {})


class _Decoder:
    def __init__(self, opsets: dict[str, int], store: WeightStore) -> None:
        self.opsets = opsets
        self.store = store
        self.undefined: dict[str, Value] = {}

    def graph(self, proto: GraphProto, outer: Mapping[str, Value]) -> Graph:
        graph = Graph(_without(proto, "node", "initializer", "input", "output"))
        local = self._sources(proto, graph)
        nodes = list(proto.node)
        outputs = [[Value(name) for name in node.output] for node in nodes]
        # A name means its latest definition so far. Only if there is none does it mean a later one.
        later = {value.name: value for values in reversed(outputs) for value in values}
        scope = ChainMap(local, outer, later)  # type: ignore[arg-type]
        declared = {info.name: info for info in (*proto.output, *proto.value_info)}
        for source, values in zip(nodes, outputs):
            inputs = [local[name] if name in local else self._find(name, scope) for name in source.input]
            attrs = {attribute.name: self._attribute(attribute, scope) for attribute in source.attribute}
            node = Node(
                source.op_type, inputs, values, attrs, opset=self.opsets.get(source.domain, 0), domain=source.domain
            )
            node.name, node.proto, node.origin = source.name, source, source
            graph.nodes.append(node)
            for value in values:
                if value:
                    value.declared = declared.get(value.name)
                    local[value.name] = value
        graph.declared_outputs = list(proto.output)
        graph.sink.inputs = [self._find(info.name, scope) for info in proto.output]
        return graph

    def _sources(self, proto: GraphProto, graph: Graph) -> dict[str, Value]:
        """The values that no node makes: initializers and inputs."""
        graph.initializers = [Value(tensor.name, Tensor(tensor, self.store)) for tensor in proto.initializer]
        local = {value.name: value for value in graph.initializers if value}
        for sparse in proto.sparse_initializer:
            value = local[sparse.values.name] = Value(sparse.values.name)
            value.dtype, value.shape = sparse.values.data_type, tuple(sparse.dims)
        for info in proto.input:
            value = local.get(info.name, ABSENT)
            if not value or value.declared:
                value = Value(info.name)
                local.setdefault(info.name, value)
            value.declared = info
            graph.inputs.append(value)
        return local

    def _find(self, name: str, scope: Mapping[str, Value]) -> Value:
        if not name:
            return ABSENT
        return scope[name] if name in scope else self.undefined.setdefault(name, Value(name))

    def _attribute(self, attribute: AttributeProto, scope: Mapping[str, Value]) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return self.graph(attribute.g, scope)
        if attribute.type == AttributeProto.TENSOR:
            return Tensor(attribute.t, self.store)
        return attribute_value(attribute)


def _without(proto: Message, *names: str) -> Message:
    """A copy less some fields. Copying and clearing, unlike picking, keeps fields that this onnx does not know."""
    copy = type(proto)()
    copy.CopyFrom(proto)
    for name in names:
        copy.ClearField(name)
    return type(proto).FromString(copy.SerializeToString())  # Frees the memory of the cleared fields.
