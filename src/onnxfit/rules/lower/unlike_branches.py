"""An If whose branches differ in shape."""

from contextlib import suppress
from functools import partial

from onnxfit.analysis.dependence import reads_data
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.quantisation import QUANTISING
from onnxfit.ops.generate import is_random
from onnxfit.rewrite.available import kind_key
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.lookahead import next_nodes
from onnxfit.rewrite.rule import Finding, Refusal, Results, Severity, lowering, rule
from onnxfit.rules.lower.branches import both_results, dynamic_control_flow, has_a_longer_branch

_LIMITS = "branch-broadcast branch-ranks branch-shapes constant-condition"
_NAMES = ("then_branch", "else_branch")


def _differ(a: Value, b: Value) -> bool:
    return a.shape is None or a.shape != b.shape


def _has_unlike_branches(node: Node, context: Context) -> bool:
    return not node.inputs[0].is_constant and any(map(_differ, *(branch.outputs for branch in node.subgraphs)))


@lowering("longer-branches", "If", _LIMITS, rank=1, applies=_has_unlike_branches)
def longer_branches(node: Node, op: Builder) -> Results:
    """Where branches differ in shape, later nodes move into both, up to a broadcast or reduction that evens it out."""
    moved, earlier = _evening_nodes(op.context, node)
    shared: dict[Value, Value] = {}
    for other in earlier:
        op.replay(other, shared)
    made = [value for maker in (node, *moved) for value in maker.outputs]
    ends = [value for value in made if any(reader not in moved for reader in value.consumers)]

    def longer(branch: Graph) -> list[Value]:
        mapping = shared | dict(zip(node.outputs, op.inline(branch)))
        for later in moved:
            op.replay(later, mapping)
        return [mapping[value] for value in ends]

    branches = {name: op.subgraph([], partial(longer, node.attrs[name])) for name in _NAMES}
    results = dict(zip(ends, op.several("If", len(ends), node.inputs[0], **branches)))
    for old in ends:
        if old.producer is not node:
            op.also_replace(old, results[old])
    # What is left reading the If itself is unused, and goes together with this copy of it.
    return [results.get(old, copy) for old, copy in zip(node.outputs, op.with_inputs(node, node.inputs))]


def _evening_nodes(context: Context, node: Node) -> tuple[list[Node], list[Node]]:
    """The nodes that read a tensor of either shape, and the later nodes that they need besides."""
    trial, ahead = Builder(context, node), next_nodes(context)
    sides = [dict(zip(node.outputs, branch.outputs)) for branch in node.subgraphs]
    moved: list[Node] = []
    for later in ahead:
        is_uneven = any(x in sides[0] and _differ(sides[0][x], sides[1][x]) for x in later.inputs)
        if is_uneven and not later.subgraphs:
            moved.append(later)
            for side in sides:
                trial.replay(later, side)
    if not all(reader in moved for x in sides[0] if _differ(sides[0][x], sides[1][x]) for reader in x.consumers):
        raise Refusal("its branches differ in shape, and nothing after it evens that out")
    needed, earlier = {x for later in moved for x in later.inputs}, []
    for later in reversed(ahead):
        if later not in moved and not needed.isdisjoint(later.outputs):
            earlier.append(later)
            needed.update(x for inner in later.nested() for x in inner.inputs)
    if any(x in sides[0] for later in earlier for inner in later.nested() for x in inner.inputs):
        raise Refusal("its branches differ in shape, and what evens that out depends on it again")
    return moved, earlier[::-1]


@lowering("unlike-branches", "If", _LIMITS, rank=3, applies=_has_unlike_branches)
def unlike_branches(node: Node, op: Builder) -> Results:
    """Where shapes decide the condition, both branches run. Their results are joined, and the right part is cut out."""
    pairs = list(zip(*(node.attrs[name].outputs for name in _NAMES)))
    if reads_data(node.inputs) or any(a.rank != b.rank for a, b in pairs):
        raise Refusal("its branches differ in rank, or the data decides between their shapes")
    op.remark("both branches of an If now run in any case, and the result of one is cut off")
    condition, results = op.reshape(node.inputs[0], [1]), []
    for a, b in both_results(op, node):
        if a.shape == b.shape:
            results.append(op.Where(op.reshape(condition, []), a, b))
            continue
        lengths = [
            first if a.dims[axis] == b.dims[axis] else op.Where(condition, op.vector([first]), op.vector([second]))
            for axis, (first, second) in enumerate(zip(op.lengths(a), op.lengths(b)))
        ]
        both = op.concat([op.Reshape(x, [-1]) for x in (a, b)], 0)
        start = op.Where(condition, op.constant([0]), op.vector([op.times(*op.lengths(a))]))
        chosen = op.slice(both, 0, start, op.Add(start, op.times(*lengths)))
        # A plain 0 would copy an axis.
        results.append(op.reshape(chosen, [op.constant([0]) if n == 0 else n for n in lengths]))
    return results


def _twins(node: Node) -> list[tuple[Node, Node]]:
    """The nodes that both branches compute from the same values, in order."""
    then, otherwise = ([inner for inner in node.attrs[name].nodes if inner.alive] for name in _NAMES)
    same: dict[Value, Value] = {}
    pairs: list[tuple[Node, Node]] = []
    for b in otherwise:
        if b.schema is None or b.subgraphs or is_random(b) or b.op in QUANTISING:
            continue
        inputs = [same.get(x, x) for x in b.inputs]
        if twin := next((a for a in then if a.inputs == inputs and kind_key(a) == kind_key(b)), None):
            then.remove(twin)
            same.update(zip(b.outputs, twin.outputs))
            pairs.append((twin, b))
    return pairs


def _without_twins(node: Node, pairs: list[tuple[Node, Node]], op: Builder) -> Results:
    mapping: dict[Value, Value] = {}
    for a, b in pairs:
        mapping.update(zip(b.outputs, op.replay(a, mapping).outputs))
    hoisted = {inner for pair in pairs for inner in pair}
    first, second = ([mapping.get(value, value) for value in branch.outputs] for branch in node.subgraphs)
    if first == second:
        return first

    def rest(branch: Graph) -> list[Value]:
        for inner in branch.nodes:
            if inner.alive and inner not in hoisted:
                op.replay(inner, mapping)
        return [mapping.get(value, value) for value in branch.outputs]

    branches = {name: op.subgraph([], partial(rest, node.attrs[name])) for name in _NAMES}
    return op.several("If", len(node.outputs), node.inputs[0], **branches)


@rule("shared-branch-work", "If", rank=1)
def shared_branch_work(node: Node, context: Context) -> Finding | None:
    """What both branches compute moves before the If, so that `dynamic-branches` can prove their shapes equal."""
    if not dynamic_control_flow(context) or not _has_unlike_branches(node, context) or not (pairs := _twins(node)):
        return None
    return Finding("both branches compute the same", partial(_without_twins, node, pairs), severity=Severity.NOTE)


@rule("dynamic-unlike-branches", "If", rank=4)
def dynamic_unlike_branches(node: Node, context: Context) -> Finding | None:
    """TensorRT-RTX takes branches that differ in shape only among static shapes. Elsewhere both rewrites are tried."""
    if not dynamic_control_flow(context) or not has_a_longer_branch(node):
        return None

    def fix(op: Builder) -> Results:
        with suppress(Refusal):
            return longer_branches(node, op)
        return unlike_branches(node, op)

    return Finding("its branches differ in shape", fix, severity=Severity.NOTE)
