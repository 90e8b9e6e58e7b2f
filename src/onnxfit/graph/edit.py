"""Edits that keep the links between nodes and values right."""

from onnxfit.graph.node import OUTPUTS, Graph, Node
from onnxfit.graph.value import Value


def attach(node: Node) -> None:
    """Register a new node, and its subgraphs, as users of their inputs."""
    for inner in node.nested():
        for index, value in enumerate(inner.inputs):
            if value:
                value.uses[inner, index] = None


def set_input(node: Node, index: int, value: Value) -> None:
    node.inputs[index].uses.pop((node, index), None)
    node.inputs[index] = value
    node.stale = True
    if value:
        value.uses[node, index] = None


def redirect(old: Value, new: Value) -> None:
    for node, index in list(old.uses):
        set_input(node, index, new)


def set_outputs(graph: Graph, outputs: list[Value]) -> None:
    for index, value in enumerate(graph.outputs):
        value.uses.pop((graph.sink, index), None)
    graph.sink.inputs = outputs
    attach(graph.sink)


def remove_if_unused(node: Node) -> None:
    """Remove a node that nothing reads, and then whatever only it read."""
    pending = [node]
    while pending:
        node = pending.pop()
        if not node.alive or node.op == OUTPUTS or any(value.uses for value in node.outputs):
            continue
        for inner in list(node.nested()):
            inner.alive = False
            for index, value in enumerate(inner.inputs):
                value.uses.pop((inner, index), None)
                if value.producer and not value.uses:
                    pending.append(value.producer)


def prune(graph: Graph) -> None:
    for node in reversed(list(graph.walk())):
        remove_if_unused(node)
    for inner in graph.graphs():
        inner.nodes = [node for node in inner.nodes if node.alive]


def exclusive_cone(node: Node) -> list[Node]:
    """The node and all that would be removed with it."""
    cone = [node]
    lost: dict[Value, int] = {}
    for member in cone:
        for value in member.inputs:
            lost[value] = lost.get(value, 0) + 1
            producer = value.producer
            if producer and all(lost.get(output, 0) == len(output.uses) for output in producer.outputs):
                cone.append(producer)
    return cone
