"""Nodes and the graphs that hold them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, NodeProto, ValueInfoProto

from onnxfit.graph.schema import Schema, schema_of
from onnxfit.graph.value import ABSENT, Value

OUTPUTS = "(outputs)"
DEFAULT_DOMAINS = ("", "ai.onnx")


class Node:
    """One operator call. Each node knows the opset that it is spelled in, so conversion can go node by node."""

    __slots__ = (
        "alive",
        "attrs",
        "depth",
        "domain",
        "inputs",
        "name",
        "op",
        "op_type",
        "opset",
        "origin",
        "outputs",
        "proto",
        "schema",
        "stale",
        "subgraphs",
    )

    def __init__(
        self,
        op_type: str,
        inputs: list[Value],
        outputs: list[Value],
        attrs: dict[str, Any],
        opset: int,
        domain: str = "",
    ) -> None:
        self.op_type = op_type
        self.domain = "" if domain in DEFAULT_DOMAINS else domain
        self.op = f"{domain}.{op_type}" if self.domain else op_type
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = attrs
        self.opset = opset
        self.schema: Schema | None = schema_of(op_type, opset, self.domain)
        self.subgraphs = [value for value in attrs.values() if isinstance(value, Graph)]
        self.name = ""
        self.proto: NodeProto | None = None  # The node as it was read, while its attributes are untouched.
        self.origin: NodeProto | None = None  # The node of the user's file that this one stems from.
        self.depth = 0  # How many rewrites lie between that node and this one.
        self.alive = True
        self.stale = True  # The outputs' types and shapes have to be inferred again.
        for value in outputs:
            value.producer = self

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.op}({', '.join(value.name for value in self.inputs)})"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def since(self) -> int:
        return self.schema.since if self.schema else self.opset

    def input(self, index: int) -> Value:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def operand(self, name: str) -> Value:
        """An input by its name in the schema."""
        if self.schema and name in self.schema.inputs:
            return self.input(self.schema.inputs.index(name))
        return ABSENT

    def attr(self, name: str, default: Any = None) -> Any:
        if name in self.attrs:
            return self.attrs[name]
        return self.schema.defaults.get(name, default) if self.schema else default

    def argument(self, name: str, default: Any = None) -> Any:
        """A parameter as Python numbers, whether this opset makes it an attribute or an input."""
        operand = self.operand(name)
        return operand.array.tolist() if operand else self.attr(name, default)

    def ints(self, name: str) -> list[int]:
        """Like `argument`, for a list; empty where it is left out."""
        found = self.argument(name, [])
        return found if isinstance(found, list) else [found]

    def other_input(self, value: Value) -> Value:
        return self.inputs[1] if self.inputs[0] is value else self.inputs[0]

    def nested(self) -> Iterator[Node]:
        """This node and everything in its subgraphs, their output markers included."""
        yield self
        for graph in self.subgraphs:
            for node in (*graph.nodes, graph.sink):
                if node.alive:
                    yield from node.nested()


class Graph:
    """Outputs are the inputs of a marker node, `sink`, so that they count as uses like any other."""

    __slots__ = ("declared_outputs", "initializers", "inputs", "nodes", "shell", "sink")

    def __init__(self, shell: GraphProto) -> None:
        self.shell = shell  # Name, documentation, metadata, sparse initializers and declared types.
        self.inputs: list[Value] = []
        self.initializers: list[Value] = []
        self.nodes: list[Node] = []
        self.declared_outputs: list[ValueInfoProto] = []
        self.sink = Node(OUTPUTS, [], [], {}, 1)

    @property
    def outputs(self) -> list[Value]:
        return self.sink.inputs

    @property
    def named_outputs(self) -> dict[str, Value]:
        """By the declared names, which the values take only when the graph is written."""
        return {declared.name: value for declared, value in zip(self.declared_outputs, self.outputs)}

    def graphs(self) -> Iterator[Graph]:
        yield self
        for node in self.nodes:
            if node.alive:
                for graph in node.subgraphs:
                    yield from graph.graphs()

    def walk(self) -> Iterator[Node]:
        """Every live node in order, each followed by those of its subgraphs."""
        for node in self.nodes:
            if node.alive:
                yield node
                for graph in node.subgraphs:
                    yield from graph.walk()


def node_label(node: NodeProto) -> str:
    """How a node of the user's file is named to them."""
    return node.name or f"(makes '{(node.output or [''])[0]}')"
