"""If, Dropout, and loops that can be unrolled."""

from collections.abc import Sequence

from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.builder import MOST_NEW_NODES, Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Refusal, Results, Severity, decomposition, lowering, rule


@lowering(
    "branches",
    "If",
    "operator constant-condition decided-condition branch-bool branch-loop branch-select branch-sizes captured-type",
)
def branches(node: Node, op: Builder) -> Results:
    """TensorRT 7 needs a constant condition, and later releases need branches of one shape or at least one rank.

    Where an If is not taken, branches of one shape are both computed and a Where chooses.
    """
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    if node.inputs[0].is_constant:
        return op.inline(then if node.inputs[0].array.item() else otherwise)
    if any(a.shape is None or a.shape != b.shape for a, b in zip(then.outputs, otherwise.outputs)):
        raise Refusal("its branches are not known to give the same shape")
    condition = op.reshape(node.inputs[0], [])
    return [op.Where(condition, a, b) for a, b in zip(op.inline(then), op.inline(otherwise))]


def _has_an_empty_branch(node: Node, context: Context) -> bool:
    return sum(all(0 in value.dims for value in branch.outputs) for branch in node.subgraphs) == 1


@lowering(
    "empty-branch", "If", "branch-broadcast branch-shapes constant-condition", rank=-1, applies=_has_an_empty_branch
)
def empty_branch(node: Node, op: Builder) -> Results:
    """Branches cannot differ in shape. Where one gives empty tensors, the other's results are cut to nothing.

    That is how torchvision guards its suppression against a picture without boxes.
    """
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    then_is_empty = all(0 in value.dims for value in then.outputs)
    empty, full = (then, otherwise) if then_is_empty else (otherwise, then)
    op.remark("a branch that was skipped for an empty result now runs in any case, and its results are cut off")
    results = []
    for nothing, result in zip(empty.outputs, op.inline(full)):
        axis = nothing.dims.index(0)
        if [*result.dims[:axis], 0, *result.dims[axis + 1 :]] != list(nothing.dims):
            raise Refusal("its empty result differs from the other on more than one axis")
        ends = [op.constant([0]), op.constant([INT32_MAX])]
        end = op.Where(op.reshape(node.inputs[0], [1]), *(ends if then_is_empty else ends[::-1]))
        results.append(op.slice(result, axis, 0, end))
    return results


@lowering("one-result", "If", "branch-count")
def one_result(node: Node, op: Builder) -> Results:
    """TensorRT 8.6 hands out the results of an If in a chance order, so each gets an If of its own."""
    if any(map(is_random, node.nested())):
        raise Refusal("its branches draw random numbers, which the results have to share")
    op.remark("each result of an If has an If of its own, so what they share in a branch is computed once for each")

    def giving(name: str, index: int) -> Graph:
        return op.subgraph([], lambda: op.inline(node.attrs[name])[index : index + 1])

    return [
        op.If(node.inputs[0], then_branch=giving("then_branch", index), else_branch=giving("else_branch", index))
        if value.uses
        else None
        for index, value in enumerate(node.outputs)
    ]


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
