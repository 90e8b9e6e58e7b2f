"""If, where a release does not take its condition or its branches."""

from functools import partial

from onnxfit.analysis.assumptions import Need
from onnxfit.analysis.demands import demands_of
from onnxfit.analysis.dependence import ancestors
from onnxfit.analysis.emptiness import positive_lengths
from onnxfit.analysis.failures import can_fail, exclude_each_other
from onnxfit.analysis.preconditions import emptying_symbols
from onnxfit.analysis.ranges import bounds_of
from onnxfit.analysis.unequal_lengths import is_longer_or_shorter
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import RECURRENT, captured_byte_inputs
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.builder import Builder, Length
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Refusal, Results, Severity, lowering, rule
from onnxfit.rules.lower.padding import padded_with
from onnxfit.targets.limits import Limit


@lowering(
    "branches",
    "If",
    "operator constant-condition decided-condition captured-type "
    "branch-bool branch-failures branch-loop branch-select branch-sizes",
)
def branches(node: Node, op: Builder) -> Results:
    """TensorRT 7 needs a constant condition, and later releases need branches of one shape or at least one rank.

    Where an If is not taken, branches of one shape are both computed and a Where chooses.
    """
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    if node.inputs[0].is_constant:
        return op.inline(then if node.inputs[0].array.item() else otherwise)
    if not _agree_if_both_run(node):
        raise Refusal("its branches are not known to give the same shape")
    condition = op.reshape(node.inputs[0], [])
    return [op.Where(condition, a, b) for a, b in both_results(op, node)]


def _agree_if_both_run(node: Node) -> bool:
    """A product in one branch may fix a length that the other passes on, unless the condition is there to test it."""
    then, otherwise = node.subgraphs
    tested = _tested_symbols(node.inputs[0])
    demands = [one for one in demands_of(then) + demands_of(otherwise) if tested.isdisjoint(one.symbols)]
    equal = [{demand.left, demand.right} for demand in demands if not demand.broadcasts]
    for a, b in zip(then.outputs, otherwise.outputs):
        if a.shape is None or b.shape is None or a.rank != b.rank:
            return False
        if any(x != y and {x, y} not in equal for x, y in zip(a.dims, b.dims)):
            return False
    return True


def _tested_symbols(condition: Value) -> set[str]:
    measured = (maker.inputs[0] for value in ancestors(condition) if (maker := value.made_by("Shape", "Size")))
    return {name for x in measured for size in x.shape or () for name in dim.symbols(size)}


def dynamic_control_flow(context: Context) -> Limit | None:
    is_static = all(value.is_static for value in context.model.graph.inputs)
    return None if is_static else context.limit("control-flow-dynamic")


@rule("dynamic-branches", "If", rank=2)
def dynamic_branches(node: Node, context: Context) -> Finding | None:
    """TensorRT-RTX fails to build some Ifs among dynamic shapes, by no rule that is known.

    Where the branches give the same shape, both are computed and a Where chooses.
    """
    if (limit := dynamic_control_flow(context)) is None:
        return None
    if has_a_longer_branch(node):
        return Finding("among dynamic shapes, an If whose branches differ in shape does not build", limit=limit)
    return Finding(limit.summary, partial(branches, node), limit, Severity.WARNING, limit.advice)


def has_a_longer_branch(node: Node) -> bool:
    results = zip(*(branch.outputs for branch in node.subgraphs))
    pairs = (pair for a, b in results for pair in zip(a.shape or (), b.shape or ()))
    return any(is_longer_or_shorter(a, b) for a, b in pairs)


def both_results(op: Builder, node: Node) -> list[tuple[Value, Value]]:
    """Each result of an If as the one branch gives it, and as the other does."""
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    if exclude_each_other(*branches):
        raise Refusal("both branches would have to run, and they need different lengths of one axis")
    return list(zip(*(in_any_case(op, branch) for branch in branches)))


def in_any_case(op: Builder, branch: Graph) -> list[Value]:
    """The results of a branch that now also runs where it is not taken, such as on the empty tensor that it avoids.

    An axis that it cannot take empty gets one element then, and a recurrent layer as many samples as its state has.
    """
    made = {value for node in branch.walk() for value in node.outputs}
    needed = {name for node in branch.nodes for size in positive_lengths(node) for name in emptying_symbols(size)}
    needed -= {name for value in branch.outputs for size in value.dims for name in dim.symbols(size)}
    mapping: dict[Value, Value] = {}
    for value in dict.fromkeys(x for node in branch.walk() for x in node.inputs if x.shape and x not in made):
        for axis, size in enumerate(value.dims):
            if str(size) in needed:
                mapping[value] = _lengthened(op, mapping.get(value, value), axis, 1)
    copies = [_copied(op, node, mapping) for node in branch.nodes if node.alive]
    if any(can_fail(inner) for node in copies for inner in node.nested()):
        op.assume(Need.EITHER_BRANCH, op.root.output)
    return [mapping.get(value, value) for value in branch.outputs]


def _copied(op: Builder, node: Node, mapping: dict[Value, Value]) -> Node:
    if node.op in ("Gather", "GatherElements") and not node.inputs[1].is_constant and can_fail(node):
        return _gathered_within_bounds(op, node, mapping)
    if node.op == "TopK" and can_fail(node) and node.inputs[0].shape and node.output.shape:
        x, axis = mapping.get(node.inputs[0], node.inputs[0]), node.attr("axis")
        if isinstance(count := node.output.dims[axis], int):
            return _replayed_on(op, node, mapping, {node.inputs[0]: _lengthened(op, x, x.axis(axis), count)})
    if node.op not in RECURRENT or not node.operand("initial_h"):
        return op.replay(node, mapping)
    # A model for two sample rates makes another number of samples in the branch that is not taken.
    x, state = (mapping.get(value, value) for value in (node.inputs[0], node.operand("initial_h")))
    axis = 1 - node.attr("layout", 0)
    if x.dims[axis] == state.dims[axis]:
        return op.replay(node, mapping)
    samples = op.length(state, axis)
    matched = op.slice(padded_with(op, x, axis, 0, samples, 0), axis, 0, samples)
    return _replayed_on(op, node, mapping, {node.inputs[0]: matched})


def _gathered_within_bounds(op: Builder, node: Node, mapping: dict[Value, Value]) -> Node:
    """The indices may be meant for the data of the other branch."""
    data, indices = (mapping.get(value, value) for value in node.inputs)
    if data.shape is None:
        return op.replay(node, mapping)
    length = op.number(op.length(data, node.attr("axis")), indices.dtype)
    low = bounds_of(indices)[0]
    clipped = op.Min(indices if low >= 0 else op.Max(indices, op.Sub(0, length)), op.Sub(length, 1))
    if node.op == "GatherElements" and indices.shape:
        for axis, (has, needs) in enumerate(zip(data.dims, indices.dims)):
            if axis != data.axis(node.attr("axis")) and not dim.at_least(has, needs):
                data = _lengthened(op, data, axis, op.length(indices, axis))
    return _replayed_on(op, node, mapping, {node.inputs[0]: data, node.inputs[1]: clipped})


def _lengthened(op: Builder, x: Value, axis: int, least: Length) -> Value:
    has, needs = (op.vector([length]) for length in (op.length(x, axis), least))
    return padded_with(op, x, axis, 0, op.Sub(op.Max(has, needs), has), 0)


def _replayed_on(op: Builder, node: Node, mapping: dict[Value, Value], operands: dict[Value, Value]) -> Node:
    """Only this node reads the other operands."""
    copy = op.replay(node, mapping | operands)
    mapping.update((old, new) for old, new in zip(node.outputs, copy.outputs) if old)
    return copy


def _has_an_empty_branch(node: Node, context: Context) -> bool:
    return sum(all(0 in value.dims for value in branch.outputs) for branch in node.subgraphs) == 1


@lowering(
    "empty-branch", "If", "branch-broadcast branch-shapes constant-condition", rank=-1, applies=_has_an_empty_branch
)
def empty_branch(node: Node, op: Builder) -> Results:
    """Branches cannot differ in shape. Where one gives empty tensors, the other's results are cut to nothing.

    That is how torchvision guards its NMS against a picture without boxes.
    """
    then, otherwise = node.attrs["then_branch"], node.attrs["else_branch"]
    then_is_empty = all(0 in value.dims for value in then.outputs)
    empty, full = (then, otherwise) if then_is_empty else (otherwise, then)
    op.remark("a branch that was skipped for an empty result now runs in any case, and its results are cut off")
    results = []
    for nothing, result in zip(empty.outputs, in_any_case(op, full)):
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


@lowering("branch-bytes", "If", "branch-bytes")
def branch_bytes(node: Node, op: Builder) -> Results:
    """TensorRT reads a UINT8 input only through a Cast, and a branch can put a layer before that.

    The Cast moves out of the branches.
    """
    floats = {x: op.cast(x, dtypes.FLOAT) for x in captured_byte_inputs(node)}
    if any(inner.op not in ("Cast", "Shape", "Size") for inner in node.nested() if floats.keys() & inner.inputs):
        raise Refusal("a branch computes with the UINT8 input")
    return op.replay(node, floats).outputs
