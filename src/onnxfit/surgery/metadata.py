"""The texts that a model carries."""

from collections.abc import Mapping, Sequence

from onnx import AttributeProto, ModelProto, helper

from onnxfit.errors import UsageError
from onnxfit.files.protos import nodes_in
from onnxfit.files.texts import metadata_of
from onnxfit.text import nearest_names


def change(proto: ModelProto, new: Mapping[str, str], dropped: Sequence[str], strip: bool) -> None:
    """`strip` also takes what exporters leave on nodes, which often holds paths and source code."""
    if not (new or dropped or strip):
        return
    entries = metadata_of(proto)
    for key in dropped:
        if key not in entries:
            raise UsageError(
                f"there is no metadata '{key}'; the model has {nearest_names(key, list(entries)) or 'none'}"
            )
    if strip:
        nodes = list(nodes_in(proto.graph))
        graphs = [proto.graph, *(a.g for node in nodes for a in node.attribute if a.type == AttributeProto.GRAPH)]
        parts = [x for graph in graphs for x in (*graph.input, *graph.output, *graph.value_info, *graph.initializer)]
        for message in (proto, *graphs, *nodes, *parts):
            message.ClearField("doc_string")
            message.ClearField("metadata_props")
    helper.set_model_props(proto, {k: v for k, v in entries.items() if not strip and k not in dropped} | dict(new))
