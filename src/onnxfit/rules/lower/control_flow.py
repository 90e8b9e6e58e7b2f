"""Dropout, and loops that can be unrolled."""

from collections.abc import Sequence

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.builder import MOST_NEW_NODES, Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Results, Severity, decomposition, rule


@rule("unroll-loop", "Loop", rank=-1)
def unroll_loop(node: Node, context: Context) -> Finding | None:
    """A Loop with a constant trip count is unrolled, up to 5,000 nodes. TensorRT's own loops are narrow and slow."""
    trips, body = node.input(0).scalar, node.attrs["body"]
    if trips is None or not context.target.is_tensorrt:
        return None
    size = int(trips) * sum(1 for _ in body.walk())

    def fix(op: Builder) -> Results:
        condition, state = node.input(1) or op.constant(True), node.inputs[2:]
        history: list[list[Value]] = []
        while len(history) < trips and condition.array.item():
            condition, *results = op.inline(body, [op.constant(len(history)), condition, *state])
            state = results[: len(state)]
            history.append(results[len(state) :])
        return [*state, *(_stacked(op, steps, 0) for steps in zip(*history))]

    return Finding("its trip count is constant", fix, severity=Severity.NOTE) if size <= MOST_NEW_NODES else None


@rule("unroll-scan", "Scan", rank=-1)
def unroll_scan(node: Node, context: Context) -> Finding | None:
    """A Scan over a static axis is unrolled, up to 5,000 nodes. TensorRT-RTX fails to build some that are kept."""
    if not context.target.is_tensorrt or node.since < 9:
        return None
    body, count = node.attrs["body"], node.attr("num_scan_inputs")
    scanned, axes = node.inputs[-count:], node.ints("scan_input_axes") or [0] * count
    trips = scanned[0].dims[axes[0]] if scanned[0].shape else None
    size = trips * sum(1 for _ in body.walk()) if isinstance(trips, int) else MOST_NEW_NODES + 1

    def fix(op: Builder) -> Results:
        steps, state, history = scanned[0].size(axes[0]), node.inputs[:-count], []
        directions = node.ints("scan_input_directions") or [0] * count
        for step in range(steps):
            items = [
                op.Gather(x, steps - 1 - step if back else step, axis=axis)
                for x, axis, back in zip(scanned, axes, directions)
            ]
            results = op.inline(body, [*state, *items])
            state = results[: len(state)]
            history.append(results[len(state) :])
        defaults = [0] * len(node.outputs)
        layouts = zip(
            zip(*history), node.ints("scan_output_axes") or defaults, node.ints("scan_output_directions") or defaults
        )
        return [*state, *(_stacked(op, items[::-1] if back else items, axis) for items, axis, back in layouts)]

    return Finding("its length is constant", fix, severity=Severity.NOTE) if size <= MOST_NEW_NODES else None


def _stacked(op: Builder, items: Sequence[Value], axis: int) -> Value:
    return op.concat([op.Unsqueeze(item, [axis]) for item in items], axis)


def _drops_nothing(node: Node, context: Context) -> bool:
    return not is_random(node) or node.operand("ratio").scalar == 0


@decomposition("dropout", "Dropout", applies=_drops_nothing)
def dropout(node: Node, op: Builder) -> Results:
    """Outside training, Dropout passes its input on, and its mask is a constant. In training it is refused."""
    x = node.inputs[0]
    # Before opset 12 the mask is undefined, and ONNX Runtime fills it with zeros.
    return [x, *(op.filled(op.lengths(x), node.since >= 12, mask.dtype) for mask in node.outputs[1:])]
