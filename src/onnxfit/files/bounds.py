"""Refuses a model that is beyond the stated limits, before anything is built from it."""

from collections.abc import Iterable

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from onnxfit.errors import ModelFileError
from onnxfit.limits import MOST_NESTING, MOST_NODES

_MOST_NESTED_CALLS = 100


def too_many_nodes(shown: str) -> ModelFileError:
    return ModelFileError(f"{shown} has more than {MOST_NODES:,} nodes, which is onnxfit's limit")


def too_deep(shown: str) -> ModelFileError:
    return ModelFileError(f"{shown} nests subgraphs more than {MOST_NESTING} deep, which is onnxfit's limit")


def require_within_limits(model: ModelProto, shown: str) -> None:
    """Local functions count as they would be inlined, since a few can stand for billions of nodes."""
    functions: dict[tuple[str, str, str], FunctionProto] = {(f.domain, f.name, f.overload): f for f in model.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[NodeProto], calls: int) -> tuple[int, int]:
        if calls > _MOST_NESTED_CALLS:
            raise ModelFileError(f"{shown} has local functions that call themselves, or nest too deeply")
        count = depth = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in known:
                known[key] = measure(functions[key].node, calls + 1)
            inner, below = known.get(key, (1, 0))
            count, depth = count + inner, max(depth, below)
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    inner, below = measure(attribute.g.node, calls + 1)
                    count, depth = count + inner, max(depth, below + 1)
            if count > MOST_NODES:
                raise too_many_nodes(shown)
        return count, depth

    if measure(model.graph.node, 0)[1] > MOST_NESTING:
        raise too_deep(shown)
