"""Control flow that is decided before run time."""

from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.lookahead import is_doomed
from onnxfit.rewrite.rule import Results, simplification


@simplification("decided-if", "If")
def decided_if(node: Node, op: Builder) -> Results | None:
    """An If whose condition follows from constants and shapes, as in PyTorch's `squeeze`, becomes that branch."""
    return op.inline(node.attrs["then_branch" if node.inputs[0].array.item() else "else_branch"])


@simplification("doomed-branch", "If", rank=1)
def doomed_branch(node: Node, op: Builder) -> Results | None:
    """If one branch gives a rank that a later node is sure to fail on, every run that succeeds takes the other."""
    first, second = node.subgraphs
    if all(a.rank == b.rank for a, b in zip(first.outputs, second.outputs)):
        return None
    trial = Builder(op.context, node)
    viable = [one for one in node.subgraphs if not is_doomed(trial, dict(zip(node.outputs, one.outputs)))]
    return op.inline(viable[0]) if len(viable) == 1 else None


@simplification("negated-if", "If", rank=2)
def negated_if(node: Node, op: Builder) -> Results | None:
    """A Not before an If swaps its branches."""
    negation = node.inputs[0].made_only_here_by("Not")
    if negation is None:
        return None
    return op.like(
        node, negation.inputs[0], then_branch=node.attrs["else_branch"], else_branch=node.attrs["then_branch"]
    )
