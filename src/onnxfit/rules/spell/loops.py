"""Loops, as TensorRT-RTX's builder needs them."""

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import captured_loop_results, is_a_view, is_rearranged, state_count
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Results, spelling


def _copy(op: Builder, x: Value) -> Value:
    return (op.Or if x.dtype == dtypes.BOOL else op.Max)(x, x)


@spelling("loop-start", "Loop", "loop-from-view")
def loop_start(node: Node, op: Builder) -> Results | None:
    """A carried value starts from `Max(x, x)`, which is a copy that the builder does not optimise away."""
    if not op.mismatches:
        return None
    starts = [_copy(op, x) if is_a_view(x) else x for x in node.inputs[2:]]
    return op.with_inputs(node, [*node.inputs[:2], *starts])


@spelling("loop-state", "Loop", "loop-to-view")
def loop_state(node: Node, op: Builder) -> Results | None:
    """A carried value that ends in a Transpose or a Reshape is copied by `Max(x, x)` too."""
    if not op.mismatches:
        return None
    old, carried = node.attrs["body"], range(1, 1 + state_count(node))

    def step(*inputs: Value) -> list[Value]:
        results = enumerate(op.inline(old, inputs))
        return [_copy(op, y) if place in carried and is_rearranged(y) else y for place, y in results]

    body = op.subgraph(old.inputs, step)
    body.declared_outputs = list(old.declared_outputs)
    return op.several("Loop", len(node.outputs), *node.inputs, body=body)


@spelling("loop-capture", "Loop Scan", "loop-after-loop")
def loop_capture(node: Node, op: Builder) -> Results | None:
    """A body reads an earlier loop's result through an Identity, which belongs to neither loop."""
    if not op.mismatches:
        return None
    return op.replay(node, {value: op.Identity(value) for value in captured_loop_results(node)}).outputs


@spelling("recurrent-input", "GRU LSTM RNN", "recurrent-dequantised")
def recurrent_input(node: Node, op: Builder) -> Results | None:
    """A recurrent layer reads dequantised data through an Identity, which the builder moves no Q/DQ node across."""
    return op.like(node, op.Identity(node.inputs[0])) if op.mismatches else None
