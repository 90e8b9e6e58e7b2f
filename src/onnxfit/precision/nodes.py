"""What every scheme needs to know about nodes."""

from collections.abc import Callable, Iterable

from onnxfit.analysis.dependence import reads_data, sizing_inputs
from onnxfit.analysis.ranges import SELECTING
from onnxfit.graph.node import Graph, Node

MOVING = (SELECTING - {"MaxPool", "ReduceMax", "ReduceMin"}) | {"Concat"}
_SELECTING_BY_VALUE = ("Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique")
Hazard = tuple[Node, str]


def key_of(node: Node) -> str:
    """Nodes need not have names, and the tensors that they make do."""
    return next((value.name for value in node.outputs if value), "")


def walk(starts: Iterable[Node], step: Callable[[Node], Iterable[Node | None]]) -> list[Node]:
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        for other in step(node):
            if other is not None and other not in seen:
                seen.add(other)
                found.append(other)
    return found


def readers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.consumers]


def after_a_selection(graph: Graph) -> tuple[set[Node], list[Node]]:
    """The steps whose outcome a rounding error can change outright, and all that follows them."""
    steps = {n for n in graph.nodes if n.op in _SELECTING_BY_VALUE and reads_data(n.inputs[:1])}
    steps |= {node for node in graph.nodes if reads_data(sizing_inputs(node))}
    return steps, walk((node for node in graph.nodes if node in steps), readers)
