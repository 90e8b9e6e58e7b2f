"""Makes new nodes, spelled for the result's opset. They join the graph only when the driver commits them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto

from onnxfit.analysis.assumptions import Assumption, Need
from onnxfit.files.encode import describe
from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.schema import NEWEST_OPSET, Schema, schema_of
from onnxfit.graph.value import ABSENT, Unknown, Value
from onnxfit.legality.mismatch import Mismatch
from onnxfit.rewrite import spelling
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.respellings import Call, Unspellable, is_present


class Emitter:
    """`op.Add(x, 1)` emits an Add with the meaning of the newest opset. Numbers become constants of the right type."""

    def __init__(self, context: Context, root: Node) -> None:
        self.context = context
        self.root = root
        self.mismatches: list[Mismatch] = []  # What the rewrite is to cure.
        self.nodes: list[Node] = []
        self.replacements: list[tuple[Value, Value]] = []
        self.remarks: list[str] = []
        self.warnings: list[str] = []
        self.assumptions: list[Assumption] = []

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[:1].isupper():
            raise AttributeError(op_type)
        return partial(self._one, op_type)

    def _one(self, op_type: str, *inputs: Any, **named: Any) -> Value:
        return self.several(op_type, 1, *inputs, **named)[0]

    def several(self, op_type: str, outputs: int, *inputs: Any, **named: Any) -> list[Value]:
        return self.emit(Call(op_type, list(inputs), {k: v for k, v in named.items() if v is not None}, outputs))

    def emit(self, call: Call) -> list[Value]:
        """What the opset cannot express is emitted in the newest one, for the lowering rules to take apart."""
        newest = schema_of(call.op_type, NEWEST_OPSET)
        assert newest, call.op_type
        spelling.move_attributes_to_inputs(call, newest)
        try:
            call, opset = spelling.spell(call, self.context.opset), self.context.opset
        except Unspellable:
            opset = NEWEST_OPSET
        return self.add(call, opset).outputs

    def like(self, node: Node, *inputs: Any, **named: Any) -> list[Value]:
        """The node again, with its leading inputs or some parameters changed. None removes a parameter.

        `outputs` is how many it should have.
        """
        try:
            call, respelled = (spelling.newest_call(node), True) if not node.domain else (None, False)
        except Unknown:
            call, respelled = None, False
        call = call or Call(node.op_type, list(node.inputs), dict(node.attrs), len(node.outputs))
        schema = schema_of(call.op_type, NEWEST_OPSET) if respelled else node.schema
        call.inputs[: len(inputs)] = inputs
        call.outputs = named.pop("outputs", call.outputs)
        for name, value in named.items():
            if schema and name in schema.inputs:
                call.set_input(schema.inputs.index(name), value)
            elif value is None:
                call.attrs.pop(name, None)
            else:
                call.attrs[name] = value
        call.attrs = {name: self._copied(value, {}) for name, value in call.attrs.items()}
        results = self.emit(call) if respelled else self.add(call, node.opset, node.domain).outputs
        for old, new in zip(node.outputs, results):
            new.name = new.name if old else ""
        return results

    def with_inputs(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """The node exactly as it is spelled, on other inputs."""
        return self._clone(node, list(inputs), {}, self.nodes).outputs

    def with_body(self, node: Node, build: Callable[..., Sequence[Value]]) -> list[Value]:
        """A Loop or a Scan again, with another body of the same name and signature."""
        old = node.attrs["body"]
        body = self.subgraph(old.inputs, build)
        body.shell.name, body.declared_outputs = old.shell.name, list(old.declared_outputs)
        return self.several(node.op, len(node.outputs), *node.inputs, **(node.attrs | {"body": body}))

    def add(self, call: Call, opset: int, domain: str = "") -> Node:
        """Emit a call as it stands."""
        schema = schema_of(call.op_type, opset, domain)
        inputs = [self._operand(call, index, schema) for index in range(len(call.inputs))]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [self._value(call.op_type) for _ in range(call.outputs)]
        node = self._adopt(Node(call.op_type, inputs, outputs, call.attrs, opset=opset, domain=domain), self.nodes)
        self.context.inference.node(node)
        return node

    def constant(self, data: Any, dtype: int | None = None, name: str = "const") -> Value:
        array = np.asarray(data)
        if dtype is None and not isinstance(data, np.ndarray | np.generic):
            dtype = dtypes.FLOAT if array.dtype.kind == "f" else dtypes.BOOL if array.dtype == bool else dtypes.INT64
        with np.errstate(over="ignore"):
            array = array if dtype is None else array.astype(dtypes.to_numpy(dtype), copy=False)
        return self.context.constant(array, name)

    def inline(self, graph: Graph, arguments: Sequence[Value] = ()) -> list[Value]:
        """Emit a copy of a graph's nodes, and return its outputs."""
        mapping = dict(zip(graph.inputs, arguments))
        self._copy_nodes(graph, mapping, self.nodes)
        return [mapping.get(value, value) for value in graph.outputs]

    def replay(self, node: Node, mapping: dict[Value, Value]) -> Node:
        """Emit a copy of a node on substituted values, and add its outputs to the substitution."""
        return self._copy_node(node, mapping, self.nodes)

    def subgraph(self, like: Sequence[Value], build: Callable[..., Sequence[Value]]) -> Graph:
        """A body or a branch. `build` gets inputs with the types and shapes of `like`, and returns the outputs."""
        graph = Graph(GraphProto(name="body"))
        for model in like:
            value = self._value("input")
            value.dtype, value.shape = model.dtype, model.shape
            value.declared = describe(value)
            graph.inputs.append(value)
        outer, self.nodes = self.nodes, graph.nodes
        try:
            graph.sink.inputs = list(build(*graph.inputs))
        finally:
            self.nodes = outer
        graph.declared_outputs = [describe(value) for value in graph.outputs]
        return graph

    def also_replace(self, old: Value, new: Value) -> None:
        """Replace a value of a later node as well."""
        self.replacements.append((old, new))

    def remark(self, text: str) -> None:
        """Tell the user what this rewrite changes or costs."""
        self.remarks.append(text)

    def warn(self, text: str) -> None:
        """Report the node, for a cost that may be too high on a board."""
        self.warnings.append(text)

    def assume(self, need: Need, value: Value, bound: int | None = None) -> None:
        """State what this rewrite needs of a tensor, and the node that it replaces did not."""
        self.assumptions.append(Assumption(need, value.name, bound=bound))

    @property
    def is_blank(self) -> bool:
        return not (self.nodes or self.replacements or self.remarks or self.warnings or self.assumptions)

    def _operand(self, call: Call, index: int, schema: Schema | None) -> Value:
        given = call.inputs[index]
        if isinstance(given, Value) or not is_present(given):
            return given or ABSENT
        if schema is None:
            return self.constant(given)
        param = schema.input_param(index)
        for other, value in enumerate(call.inputs):
            if isinstance(value, Value) and value and schema.input_param(other) == param:
                if not value.dtype:
                    raise Unknown(f"the element type of '{value.name}' is not known")
                return self.constant(given, value.dtype)
        allowed = schema.allowed[param]
        if allowed <= dtypes.INTEGERS and dtypes.INT64 in allowed:
            return self.constant(given, dtypes.INT64)
        return self.constant(given, next(iter(allowed)) if len(allowed) == 1 else None)

    def _value(self, op_type: str) -> Value:
        origin = self.root.origin
        return Value(f"{origin.output[0] if origin and origin.output else 'new'}/{op_type}", generated=True)

    def _adopt(self, node: Node, into: list[Node]) -> Node:
        node.origin, node.depth = self.root.origin, self.root.depth + 1
        node.name = f"{node.origin.name}/{node.op_type}" if node.origin and node.origin.name else ""
        into.append(node)
        return node

    def _clone(self, node: Node, inputs: list[Value], mapping: dict[Value, Value], into: list[Node]) -> Node:
        outputs = [Value(value.name, generated=True) for value in node.outputs]
        attrs = {name: self._copied(value, mapping) for name, value in node.attrs.items()}
        clone = self._adopt(Node(node.op_type, inputs, outputs, attrs, opset=node.opset, domain=node.domain), into)
        if node.origin is not None and node.name:
            clone.origin, clone.name = node.origin, node.name
        for old, new in zip(node.outputs, outputs):
            new.declared = old.declared if node.schema is None else None
        if into is self.nodes:
            self.context.inference.node(clone)
        return clone

    def _copy_nodes(self, graph: Graph, mapping: dict[Value, Value], into: list[Node]) -> None:
        for node in graph.nodes:
            if node.alive:
                self._copy_node(node, mapping, into)

    def _copy_node(self, node: Node, mapping: dict[Value, Value], into: list[Node]) -> Node:
        clone = self._clone(node, [mapping.get(value, value) for value in node.inputs], mapping, into)
        mapping.update(zip(node.outputs, clone.outputs))
        return clone

    def _copied(self, attribute: Any, mapping: dict[Value, Value]) -> Any:
        if not isinstance(attribute, Graph):
            return attribute
        copy = Graph(type(attribute.shell)())
        copy.shell.CopyFrom(attribute.shell)
        for value in attribute.inputs:
            mapping[value] = Value(value.name, generated=True)
            mapping[value].declared = value.declared
            copy.inputs.append(mapping[value])
        self._copy_nodes(attribute, mapping, copy.nodes)
        copy.declared_outputs = list(attribute.declared_outputs)
        copy.sink.inputs = [mapping.get(value, value) for value in attribute.outputs]
        return copy
