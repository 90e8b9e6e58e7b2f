"""What later nodes would make of other values, tried without changing the graph."""

from itertools import islice

from onnxfit.analysis.conflicts import has_impossible_shapes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context

_LOOKAHEAD = 200


def next_nodes(context: Context) -> list[Node]:
    """Those that follow the node being rewritten, as far as a trial looks."""
    return [later for later in islice(context.available.ahead, _LOOKAHEAD) if later.alive]


def is_doomed(trial: Builder, substitutes: dict[Value, Value]) -> bool:
    """Whether a later node is sure to fail on the shapes that follow from these values."""
    mapping = dict(substitutes)
    for later in next_nodes(trial.context):
        depends = any(value in mapping for inner in later.nested() for value in inner.inputs)
        if depends and has_impossible_shapes(trial.replay(later, mapping)):
            return True
    return False
