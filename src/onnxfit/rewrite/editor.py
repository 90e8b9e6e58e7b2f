"""A model that is open for editing."""

from onnxfit.files.encode import encode_model
from onnxfit.files.read import Source
from onnxfit.graph import edit
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.finalize import finalize
from onnxfit.targets.releases import no_target


class Editor:
    def __init__(self, source: Source) -> None:
        self.model = source.load()
        self.graph = self.model.graph
        self.context = Context(self.model, no_target(), self.model.opset)
        self.op = Builder(self.context, self.graph.sink)
        self.infer()

    def infer(self) -> None:
        self.context.inference.afresh(self.graph)

    def commit(self, at: int) -> None:
        """Put the nodes that were emitted into the graph."""
        for node in self.op.nodes:
            edit.attach(node)
        self.graph.nodes[at:at] = self.op.nodes
        self.op.nodes = []

    def snapshot(self) -> Source:
        finalize(self.model, self.model.opset)
        return Source(encode_model(self.model), self.model.store, None)
