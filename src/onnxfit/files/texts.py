"""Text in a model. Protobuf hands over bytes in place of a string that is not UTF-8."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from onnxfit.errors import ModelFileError


def readable(text: str | bytes) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else text


def metadata_of(message: Any) -> dict[str, str]:
    return {readable(entry.key): readable(entry.value) for entry in message.metadata_props}


def require_readable_names(model: ModelProto, shown: str) -> None:
    """Descriptions may be in any encoding. A name has to be compared and written again."""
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
