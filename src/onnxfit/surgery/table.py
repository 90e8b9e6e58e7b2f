"""A model that is open for editing."""

from onnx import ValueInfoProto

from onnxfit.errors import UsageError
from onnxfit.files.encode import encode_model
from onnxfit.files.read import Source
from onnxfit.graph import edit
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.finalize import finalize
from onnxfit.targets.releases import no_target
from onnxfit.verify.user_inputs import nearest_names


class Table:
    def __init__(self, source: Source) -> None:
        self.model = source.load()
        self.graph = self.model.graph
        self.context = Context(self.model, no_target(), self.model.opset)
        self.op = Builder(self.context, self.graph.sink)
        self.infer()

    @property
    def outputs(self) -> dict[str, Value]:
        return {declared.name: value for declared, value in zip(self.graph.declared_outputs, self.graph.outputs)}

    def infer(self) -> None:
        self.context.inference.start(self.graph)
        self.context.inference.graph(self.graph)

    def tensor(self, name: str) -> Value:
        made = (value for node in self.graph.nodes for value in node.outputs if value)
        values = {value.name: value for value in (*self.graph.inputs, *self.graph.initializers, *made)} | self.outputs
        if name not in values:
            raise UsageError(f"there is no tensor '{name}'; the nearest are {nearest_names(name, list(values))}")
        return values[name]

    def output_index(self, name: str) -> int:
        names = [declared.name for declared in self.graph.declared_outputs]
        if name not in names and (name or len(names) != 1):
            problem = f"there is no output '{name}'" if name else "say which output is meant, as in NAME:float32"
            raise UsageError(f"{problem}; the model has {nearest_names(name, names)}")
        return names.index(name) if name else 0

    def replace_outputs(self, outputs: list[tuple[Value, ValueInfoProto]]) -> None:
        edit.set_outputs(self.graph, [value for value, _ in outputs])
        self.graph.declared_outputs = [declared for _, declared in outputs]

    def commit(self, at: int) -> None:
        """Put the nodes that were emitted into the graph."""
        for node in self.op.nodes:
            edit.attach(node)
        self.graph.nodes[at:at] = self.op.nodes
        self.op.nodes = []

    def snapshot(self) -> Source:
        finalize(self.model, self.model.opset)
        return Source(encode_model(self.model), self.model.vault, None)
