"""Loops, as TensorRT-RTX's builder needs them."""

from collections.abc import Iterator
from functools import partial

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import (
    ITERATING,
    captured_loop_results,
    ends_as_a_view,
    invariant_states,
    starts_as_a_view,
)
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ModelFinding, Results, Severity, Stage, model_rule, spelling
from onnxfit.rules.spell.copies import copied, stored
from onnxfit.rules.spell.outputs import replace_output

_NUMBERS = (dtypes.FLOAT, dtypes.FLOAT16, dtypes.INT32, dtypes.INT64)


@spelling("loop-start", "Loop", "loop-from-view fixed-loop-from-view")
def loop_start(node: Node, op: Builder) -> Results | None:
    """A carried value starts from `Max(x, x)` and a Tile of one: a copy that the builder does not optimise away."""
    if not op.mismatches:
        return None
    starts = [stored(op, x) if starts_as_a_view(x) else x for x in node.inputs[2:]]
    return op.with_inputs(node, [*node.inputs[:2], *starts])


@spelling("loop-state", "Loop", "loop-to-view")
def loop_state(node: Node, op: Builder) -> Results | None:
    """A result of the body that ends in anything but arithmetic, such as a Transpose, is copied by `Max(x, x)`."""

    def step(*inputs: Value) -> list[Value]:
        again, *results = op.inline(node.attrs["body"], inputs)
        return [again, *(copied(op, y) if ends_as_a_view(y) else y for y in results)]

    return op.with_body(node, step) if op.mismatches else None


@spelling("loop-invariant", "Loop", "loop-invariant", rank=-1)
def loop_invariant(node: Node, op: Builder) -> Results | None:
    """A carried value that is the same after every iteration is made to depend on the iteration number."""

    def step(counter: Value, going: Value, *state: Value) -> list[Value]:
        again, *results = op.inline(node.attrs["body"], [counter, going, *state])
        never = op.Less(op.reshape(counter, []), 0)
        for place in invariant_states(node):
            y = results[place]
            results[place] = op.Or(y, never) if y.dtype == dtypes.BOOL else op.Where(never, 0, y)
        return [again, *results]

    return op.with_body(node, step) if op.mismatches else None


@spelling("loop-capture", "Loop Scan", "loop-after-loop")
def loop_capture(node: Node, op: Builder) -> Results | None:
    """A body reads the result of an earlier loop or If through an Identity, which belongs to neither."""
    if not op.mismatches:
        return None
    return op.replay(node, {value: op.Identity(value) for value in captured_loop_results(node)}).outputs


@spelling("recurrent-input", "GRU LSTM RNN", "recurrent-dequantised recurrent-constant")
def recurrent_input(node: Node, op: Builder) -> Results | None:
    """A recurrent layer reads shared constant data through an Identity, and dequantised data through `x - 0`.

    The builder moves neither into the layer's loop.
    """
    if not op.mismatches:
        return None
    x = node.inputs[0]
    return op.like(node, op.Identity(x) if x.is_literal else op.Sub(x, 0))


@spelling("copied-input", "GRU LSTM RNN Split", "recurrent-widened loop-split")
def copied_input(node: Node, op: Builder) -> Results | None:
    """A recurrent layer reads widened halves, and a Split a Loop's result, through `Max(x, x)`, as a copy."""
    return op.with_inputs(node, [copied(op, node.inputs[0]), *node.inputs[1:]]) if op.mismatches else None


@model_rule("measured-inputs", Stage.SPELL, rank=-2)
def measured_inputs(context: Context) -> Iterator[ModelFinding]:
    """Beside a loop or a recurrent layer, the builder aborts on some inputs of which only the shape is read.

    The sum of none of its elements, which is 0, is subtracted from an output.
    """
    graph, limit = context.model.graph, context.limit("loop-measured-input")
    if limit is None or not any(node.op in ITERATING for node in graph.walk()):
        return
    carrier = next((index for index, value in enumerate(graph.outputs) if value.dtype in _NUMBERS), None)
    for x in graph.inputs:
        if x.uses and x.shape and not x.is_static and all(node.op in ("Shape", "Size") for node in x.consumers):
            repair = None if carrier is None or x.dtype not in _NUMBERS else partial(_read, context, x, carrier)
            yield ModelFinding(f"only the shape of '{x.name}' is read", repair, limit=limit, severity=Severity.WARNING)


def _read(context: Context, x: Value, index: int) -> None:
    graph = context.model.graph
    op, y = Builder(context, graph.sink), graph.outputs[index]
    nothing = op.cast(op.slice(x, 0, 0, 0), y.dtype)
    replace_output(op, index, op.Sub(y, op.ReduceSum(nothing, keepdims=0)))
