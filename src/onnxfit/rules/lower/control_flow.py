"""If, Loop and the recurrent layers."""

from collections.abc import Sequence

from onnxfit.analysis.dependence import sizing_inputs
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.builder import MOST_NEW_NODES, Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Refusal, Results, Severity, rule

_ITERATING = ("GRU", "LSTM", "Loop", "RNN", "Scan")
_PIN = "if the condition depends on an input, pin it with --input-shape or --set-input"


@rule("branches", "If")
def branches(node: Node, context: Context) -> Finding | None:
    """TensorRT 7 needs a constant condition, and later releases need branches of one shape or at least one rank.

    On 7, branches of one shape are both computed and a Where chooses.
    """
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    if node.inputs[0].is_literal:
        return None
    pairs = [
        (a.shape, b.shape)
        for a, b in zip(then.outputs, otherwise.outputs)
        if a.shape is not None and b.shape is not None
    ]
    ranks_differ = any(len(a) != len(b) for a, b in pairs)
    sizes_differ = any(isinstance(x, int) and isinstance(y, int) and x != y for a, b in pairs for x, y in zip(a, b))

    def fix(op: Builder) -> Results:
        if len(pairs) < len(then.outputs) or any(a != b for a, b in pairs):
            raise Refusal("its branches are not known to give the same shape")
        condition = op.reshape(node.inputs[0], [])
        return [op.Where(condition, a, b) for a, b in zip(op.inline(then), op.inline(otherwise))]

    hopeless = {
        "branch-ranks": ranks_differ,
        "branch-shapes": ranks_differ or sizes_differ,
        "branch-loop": any(inner.op in _ITERATING for inner in node.nested()),
    }
    return context.violation(hopeless, advice=_PIN) or context.violation(
        {"constant-condition": not node.inputs[0].is_constant}, fix, advice=_PIN
    )


@rule("unroll-loop", "Loop")
def unroll_loop(node: Node, context: Context) -> Finding | None:
    """A Loop with a constant trip count is unrolled, up to 5,000 nodes. TensorRT's own loops are narrow and slow."""
    trips, body = node.input(0).scalar, node.attrs["body"]
    if trips is None or not context.target.is_tensorrt:
        return None
    size = int(trips) * sum(1 for _ in body.walk())

    def fix(op: Builder) -> Results:
        op.afford(nodes=size)
        condition, state = node.input(1) or op.constant(True), node.inputs[2:]
        history: list[list[Value]] = []
        while len(history) < trips and (not node.input(1) or condition.array.item()):
            condition, *results = op.inline(body, [op.constant(len(history)), condition, *state])
            state = results[: len(state)]
            history.append(results[len(state) :])
        return [*state, *(_stacked(op, steps, 0) for steps in zip(*history))]

    optional = Finding("its trip count is constant", fix, severity=Severity.NOTE) if size <= MOST_NEW_NODES else None
    return context.obstacle(node, fix) or optional


@rule("unroll-scan", "Scan")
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
        op.afford(nodes=size)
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

    optional = Finding("its length is constant", fix, severity=Severity.NOTE) if size <= MOST_NEW_NODES else None
    return context.obstacle(node, fix) or optional


def _stacked(op: Builder, items: Sequence[Value], axis: int) -> Value:
    return op.concat([op.Unsqueeze(item, [axis]) for item in items], axis)


@rule("loop-shapes", "Loop", rank=1)
def loop_shapes(node: Node, context: Context) -> Finding | None:
    """TensorRT fixes all shapes before a loop starts, so none can be computed from the iteration or the state."""
    body = node.attrs["body"]
    varying = set(body.inputs)
    for inner in body.walk():
        if any(x in varying for x in inner.inputs) and inner.op not in ("Shape", "Size"):
            if varying.intersection(sizing_inputs(inner)):
                return context.violation(
                    {"loop-shapes": True}, advice="pin the trip count with --set-input or --input-shape"
                )
            varying.update(inner.outputs)
    return None


@rule("batch-first-recurrence", "GRU LSTM RNN")
def batch_first_recurrence(node: Node, context: Context) -> Finding | None:
    """`layout=1` is not read by the parser, so the batch axis is moved around a time-first layer."""
    if not node.attr("layout"):
        return None

    def fix(op: Builder) -> Results:
        names = [name for name in ("X", "initial_h", "initial_c") if node.operand(name)]
        sequence, *states = op.like(
            node, layout=None, **{name: op.transpose(node.operand(name), [1, 0, 2]) for name in names}
        )
        return [
            op.transpose(sequence, [2, 0, 1, 3]) if sequence else None,
            *(op.transpose(x, [1, 0, 2]) if x else None for x in states),
        ]

    return context.obstacle(node, fix, {"recurrent-layout": True})


@rule("dropout", "Dropout")
def dropout(node: Node, context: Context) -> Finding | None:
    """Outside training, Dropout passes its input on, and its mask is a constant. In training it is refused."""
    x = node.inputs[0]
    if is_random(node) and node.operand("ratio").scalar != 0:
        return context.violation({"dropout-training": True}, advice="export after `model.eval()`")

    def fix(op: Builder) -> Results:
        # Before opset 12 the mask is undefined, and ONNX Runtime fills it with zeros.
        return [x, *(op.filled(op.lengths(x), node.since >= 12, mask.dtype) for mask in node.outputs[1:])]

    return context.obstacle(
        node, fix, {"dropout-mask": len(node.outputs) > 1 and node.opset >= 10, "dropout-training": is_random(node)}
    )
