"""Control flow that is decided before run time."""

from itertools import islice

from onnxfit.analysis.conflicts import has_impossible_shapes
from onnxfit.graph.node import Graph, Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, simplification

_LOOKAHEAD = 200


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
    viable = [branch for branch in node.subgraphs if not _is_doomed(Builder(op.context, node), node, branch)]
    return op.inline(viable[0]) if len(viable) == 1 else None


def _is_doomed(trial: Builder, node: Node, branch: Graph) -> bool:
    mapping = dict(zip(node.outputs, branch.outputs))
    for later in islice(trial.context.available.ahead, _LOOKAHEAD):
        depends = later.alive and any(value in mapping for inner in later.nested() for value in inner.inputs)
        if depends and has_impossible_shapes(trial.replay(later, mapping)):
            return True
    return False


@simplification("negated-if", "If", rank=2)
def negated_if(node: Node, op: Builder) -> Results | None:
    """A Not before an If swaps its branches."""
    negation = node.inputs[0].made_only_here_by("Not")
    if negation is None:
        return None
    return op.like(
        node, negation.inputs[0], then_branch=node.attrs["else_branch"], else_branch=node.attrs["then_branch"]
    )
