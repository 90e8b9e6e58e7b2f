"""Text in a model. Protobuf hands over bytes in place of a string that is not UTF-8."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from onnxfit.errors import ModelFileError
from onnxfit.files.protos import nodes_in


def metadata_of(message: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in message.metadata_props}


def escape_descriptions(model: ModelProto) -> None:
    """ONNX's checker refuses any other encoding than UTF-8. An escape loses nothing, and guesses nothing."""
    graph = model.graph
    _escape(model, "producer_name", "producer_version", "domain")
    _escape(graph, "name")
    described: list[Any] = [model, graph, *graph.input, *graph.output, *nodes_in(graph)]
    for message in described:
        _escape(message, "doc_string")
        for entry in message.metadata_props:
            _escape(entry, "key", "value")


def _escape(message: Any, *fields: str) -> None:
    for field in fields:
        if isinstance(text := getattr(message, field), bytes):
            setattr(message, field, text.decode(errors="backslashreplace"))


def require_readable_names(model: ModelProto, shown: str) -> None:
    """A name has to be compared and written again."""
    names = [entry.domain for entry in model.opset_import] + list(_in_graph(model.graph))
    for function in model.functions:
        names += [function.name, function.domain, *function.input, *function.output, *_in_nodes(function.node)]
    if damaged := next((name for name in names if not isinstance(name, str)), None):
        raise ModelFileError(f"{shown} is damaged: the name {damaged!r:.80} is not UTF-8, as ONNX requires")


def _in_graph(graph: GraphProto) -> Iterator[object]:
    for declared in (*graph.input, *graph.output, *graph.value_info):
        yield declared.name
        yield from (entry.dim_param for entry in declared.type.tensor_type.shape.dim)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        yield from (tensor.name, *(entry.value for entry in tensor.external_data))
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        for attribute in node.attribute:
            yield attribute.name
            if attribute.type == AttributeProto.GRAPH:
                yield from _in_graph(attribute.g)
