"""A Squeeze that names no axes. On a dynamic shape its rank varies from run to run, and no engine's can."""

from itertools import combinations

from onnxfit.graph import dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.layout import names_its_axes
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.lookahead import is_doomed
from onnxfit.rewrite.rule import Effect, Finding, Refusal, Results, Severity, Stage, lowering, rule

_MOST_OPEN_AXES = 4  # Each doubles the shapes to try.


def _short_axes(x: Value) -> list[int]:
    return [axis for axis, size in enumerate(x.dims) if size != 0 and dim.at_least(1, size)]


def _open_axes(x: Value) -> list[int]:
    """Those that may be 1, and may be longer."""
    return [axis for axis, size in enumerate(x.dims) if not dim.at_least(1, size) and not dim.at_least(size, 2)]


@lowering("squeeze-axes", "Squeeze", "squeeze-all squeeze-unnamed")
def squeeze_axes(node: Node, op: Builder) -> Results:
    """A Squeeze without axes needs them named in 7, and static shapes after that.

    A dynamic axis goes if it is never longer than 1, as in `x[:1]`. It stays if it is always longer, or if a later node
    fails without it, as a Gemm does without its batch.
    """
    x = node.inputs[0]
    short, undecided = _short_axes(x), _open_axes(x)
    if len(undecided) > _MOST_OPEN_AXES or _runs_without_any(node, op, short, undecided):
        raise Refusal(f"axis {undecided[0]} of '{x.name}' is dynamic, and may or may not be 1")
    return op.squeeze(x, short)


def _runs_without_any(node: Node, op: Builder, short: list[int], undecided: list[int]) -> bool:
    trial = Builder(op.context, node)
    choices = (axes for count in range(len(undecided)) for axes in combinations(undecided, count + 1))
    results = (trial.squeeze(node.inputs[0], sorted([*short, *axes])) for axes in choices)
    return not all(is_doomed(trial, {node.output: result}) for result in results)


@rule("squeeze-ambiguous", "Squeeze", Effect.GUESS, Stage.VALIDITY)
def squeeze_ambiguous(node: Node, context: Context) -> Finding | None:
    """A Squeeze without axes, as from `x.squeeze()`, also drops a dynamic axis whenever that is 1, such as the batch.

    That is seldom meant, and TensorRT cannot do it. The dynamic axes are kept, so at a length of 1 the result has an
    axis more than the original's.
    """
    x = node.inputs[0]
    if not context.target.is_tensorrt or names_its_axes(node) or x.shape is None or not _open_axes(x):
        return None
    message = f"it drops axis {_open_axes(x)[0]} of '{x.name}' whenever that is 1 long"
    return Finding(message, lambda op: op.squeeze(x, _short_axes(x)), severity=Severity.NOTE)
