"""Faults in how a graph is put together."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from onnxfit.graph.node import Graph, Node
from onnxfit.graph.order import sort_nodes
from onnxfit.graph.value import Value
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Severity, Stage, model_rule


def _renamed_on_writing() -> None:
    """Values and nodes are told apart by identity here, and get unique names when the model is written."""


@model_rule("undefined-input", Stage.STRUCTURE, rank=-9)
def undefined_input(context: Context) -> Iterator[ModelFinding]:
    """A node or an output reads a tensor that nothing makes, usually after a graph edit. There is no repair."""
    graphs = list(context.model.graph.graphs())
    defined = {value for graph in graphs for value in graph.inputs}
    sparse = {tensor.values.name for graph in graphs for tensor in graph.shell.sparse_initializer}
    for graph in graphs:
        for node in (*graph.nodes, graph.sink):
            for value in node.inputs:
                if value and not (value.producer or value.tensor or value in defined or value.name in sparse):
                    reader = "the graph returns" if node is graph.sink else "it reads"
                    yield ModelFinding(
                        f"{reader} '{value.name}', which no node, input or initializer defines",
                        node=None if node is graph.sink else node,
                        advice="export the model again, or undo the edit that removed the tensor",
                    )
    if not context.model.graph.outputs:
        yield ModelFinding("the graph has no outputs", advice="export the model again")


@model_rule("unsorted-nodes", Stage.STRUCTURE, rank=-8)
def unsorted_nodes(context: Context) -> Iterator[ModelFinding]:
    """Nodes have to come after those whose outputs they read. They are sorted, moving as few as possible."""
    for graph in context.model.graph.graphs():
        ordered, stuck = sort_nodes(graph)
        if stuck:
            yield ModelFinding("it is part of a cycle, or waits on one", node=stuck[0], advice="export the model again")
        elif ordered != graph.nodes:
            first = next(node for node, sorted_node in zip(graph.nodes, ordered) if node is not sorted_node)
            yield ModelFinding("it comes before a node that it reads from", partial(_reorder, graph, ordered), first)


def _reorder(graph: Graph, ordered: list[Node]) -> None:
    graph.nodes = ordered


@model_rule("duplicate-names", Stage.STRUCTURE, rank=-7)
def duplicate_names(context: Context) -> Iterator[ModelFinding]:
    """Two nodes share a name, or a tensor is written twice.

    Each reader gets the latest value written before it, as in the program that was exported. The later ones
    are renamed.
    """
    inputs = Counter(value.name for value in context.model.graph.inputs)
    for name in (name for name, count in inputs.items() if count > 1):
        yield ModelFinding(f"two inputs are named '{name}'", advice="export the model with distinct input names")
    for graph in context.model.graph.graphs():
        values: dict[str, Value] = {}
        nodes: dict[str, Node] = {}
        for value in (*graph.inputs, *graph.initializers):
            if values.setdefault(value.name, value) is not value and value.tensor:
                yield ModelFinding(f"two initializers are named '{value.name}'", _renamed_on_writing)
        for node in graph.nodes:
            if node.name and nodes.setdefault(node.name, node) is not node:
                yield ModelFinding("another node has the same name", _renamed_on_writing, node)
            for value in node.outputs:
                if value and values.setdefault(value.name, value) is not value:
                    yield ModelFinding(f"it writes '{value.name}' a second time", _renamed_on_writing, node)


@model_rule("initializer-inputs", Stage.STRUCTURE, rank=-6)
def initializer_inputs(context: Context) -> Iterator[ModelFinding]:
    """Old exporters list every weight as an input too, which hides the real inputs and stops folding.

    They are taken off the list of inputs. TensorRT treats them as weights in any case.
    """
    graph = context.model.graph

    def repair() -> None:
        graph.inputs = [value for value in graph.inputs if not value.tensor]

    if count := sum(bool(value.tensor) for value in graph.inputs):
        yield ModelFinding(f"{count} weights are listed as inputs too", repair, severity=Severity.NOTE)
