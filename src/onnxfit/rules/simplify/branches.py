"""Control flow that is decided before run time."""

from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification


@simplification("decided-if", "If")
def decided_if(node: Node, op: Builder) -> Results | None:
    """An If whose condition follows from constants and shapes, as in PyTorch's `squeeze`, becomes that branch."""
    return op.inline(node.attrs["then_branch" if node.inputs[0].array.item() else "else_branch"])
