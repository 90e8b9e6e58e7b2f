"""LSTM, GRU and RNN with options that parsers refuse or misread."""

from collections.abc import Sequence
from functools import partial

from onnxfit.graph import dtypes
from onnxfit.graph.node import Graph, Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.control_flow import RECURRENT, single_steps
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Results, decomposition, lowering
from onnxfit.rules.lower.cells import Activation, Cell, activations_of

_MOST_UNROLLED_STEPS = 64
_PER_DIRECTION = ("W", "R", "B", "initial_h", "initial_c", "P")


def _is_batch_first(node: Node, context: Context) -> bool:
    return bool(node.attr("layout"))


@decomposition("batch-first-recurrence", "GRU LSTM RNN", rank=-1, applies=_is_batch_first)
def batch_first_recurrence(node: Node, op: Builder) -> list[Value | None]:
    """`layout=1` is not read by the parser, so the batch axis is moved around a time-first layer."""
    names = [name for name in ("X", "initial_h", "initial_c") if node.operand(name)]
    sequence, *states = op.like(
        node, layout=None, **{name: op.transpose(node.operand(name), [1, 0, 2]) for name in names}
    )
    return [
        op.transpose(sequence, [2, 0, 1, 3]) if sequence else None,
        *(op.transpose(x, [1, 0, 2]) if x else None for x in states),
    ]


@lowering("coupled-gates", "LSTM", "coupled-gates")
def coupled_gates(node: Node, op: Builder) -> Results | None:
    """With `input_forget` the forget gate is 1 minus the input gate: for a Sigmoid, that gate with negated weights."""
    if any(gates[0].name != "Sigmoid" for gates in activations_of(node)):
        return None
    hidden = node.inputs[2].size(2)

    def coupled(x: Value) -> Value:
        """The gates come as input, output, forget and cell, and twice in the bias."""
        gates = [op.slice(x, 1, start, start + hidden) for start in range(0, x.size(1), hidden)]
        return op.concat([op.Neg(gates[k - 2]) if k % 4 == 2 else gate for k, gate in enumerate(gates)], 1)

    changed = {name: coupled(node.operand(name)) for name in ("W", "R", "B", "P") if node.operand(name)}
    return op.like(node, input_forget=None, **changed)


@lowering("two-samples", "GRU LSTM RNN", "recurrent-tiny", rank=-1)
def two_samples(node: Node, op: Builder) -> list[Value | None] | None:
    """TensorRT-RTX can take many minutes to build a tiny recurrent layer for one sample. It gets the sample twice."""
    if node.attr("layout"):
        return None
    axes = {"X": 1, "sequence_lens": 0, "initial_h": 1, "initial_c": 1}
    doubled = {name: op.concat([x, x], axis) for name, axis in axes.items() if (x := node.operand(name))}
    return [op.slice(y, y.rank - 2, 0, 1) if y else None for y in op.like(node, **doubled)]


@decomposition("recurrence", "GRU LSTM RNN", Effect.ROUNDING, cures="half-sequence-lengths")
def recurrence(node: Node, op: Builder) -> Sequence[Value | None]:
    """Unlike directions become two layers. Other options that parsers misread are spelled out as a Scan."""
    activations = activations_of(node)
    if len(activations) == 1:
        return _scanned(op, node, activations[0])
    halves = [_one_direction(op, node, index, entries) for index, entries in enumerate(activations)]
    return [op.concat(pair, 0 if index else 1) if pair[0] else None for index, pair in enumerate(zip(*halves))]


def _is_short(layer: Node) -> bool:
    steps = layer.inputs[0].dims[layer.attr("layout", 0)]
    return isinstance(steps, int) and steps <= _MOST_UNROLLED_STEPS


@lowering("recurrence-in-branch", "If", "branch-loop", Effect.ROUNDING, rank=1)
def recurrence_in_branch(node: Node, op: Builder) -> Results | None:
    """TensorRT-RTX builds no recurrent layer inside a branch. One with a few steps, as in streaming, is unrolled."""
    layers = {inner for branch in node.subgraphs for inner in branch.nodes if inner.alive and inner.op in RECURRENT}
    if not layers or not all(map(_is_short, layers)):
        return None
    branches = {name: op.subgraph([], partial(_unrolled, op, branch, layers)) for name, branch in node.attrs.items()}
    return op.several("If", len(node.outputs), node.inputs[0], **branches)


@lowering("recurrence-in-loop", "Loop Scan", "loop-single-step", Effect.ROUNDING)
def recurrence_in_loop(node: Node, op: Builder) -> Results:
    """TensorRT-RTX fails on some loops around a recurrent layer of one step, as in a decoder. That is spelled out."""
    return op.with_body(node, partial(_unrolled, op, node.attrs["body"], set(single_steps(node))))


def _unrolled(op: Builder, graph: Graph, layers: set[Node], *arguments: Value) -> list[Value]:
    """A copy of the graph, with these layers as Scans, which `unroll-scan` takes apart."""
    mapping = dict(zip(graph.inputs, arguments))
    for inner in (inner for inner in graph.nodes if inner.alive):
        copy = op.replay(inner, mapping)
        if inner in layers:
            layer = _within_its_state(op, copy)
            results = (batch_first_recurrence if inner.attr("layout") else recurrence)(layer, op)
            mapping.update((old, new) for old, new in zip(inner.outputs, results) if old and new)
    return [mapping.get(value, value) for value in graph.outputs]


def _within_its_state(op: Builder, layer: Node) -> Node:
    """The layer on no more samples than its state has, which changes nothing in a run that succeeds.

    The builder checks the shapes of the branch that is not taken too, where a longer input can make more samples.
    """
    x, state, axis = layer.inputs[0], layer.operand("initial_h"), 1 - layer.attr("layout", 0)
    if not state or x.dims[axis] == state.dims[axis]:
        return layer
    return op.replay(layer, {x: op.slice(x, axis, 0, op.length(state, axis))})


def _one_direction(op: Builder, node: Node, index: int, activations: list[Activation]) -> list[Value]:
    operands = {name: op.take(node.operand(name), 0, [index]) for name in _PER_DIRECTION if node.operand(name)}
    alphas, betas = ([entry.parameters[k] for entry in activations if len(entry.parameters) > k] for k in (0, 1))
    return op.like(
        node,
        direction="reverse" if index else "forward",
        activations=[entry.name for entry in activations],
        activation_alpha=alphas or None,
        activation_beta=betas or None,
        **operands,
    )


def _scanned(op: Builder, node: Node, activations: list[Activation]) -> list[Value]:
    x, lengths, cell = node.inputs[0], node.operand("sequence_lens"), Cell(op, node, activations)
    zeros = op.filled([op.length(x, 1), cell.hidden], 0, x.dtype)
    given = [node.operand(name) for name in ("initial_h", "initial_c")[: 2 if node.op == "LSTM" else 1]]
    first = [op.Squeeze(value, [0]) if value else zeros for value in given]
    scanned = [cell.fed(x)]
    if lengths:
        in_sequence = op.Less(op.positions(x, 0), op.Unsqueeze(op.cast(lengths, dtypes.INT64), [1]))
        scanned.append(op.cast(in_sequence, x.dtype))

    def step(*arguments: Value) -> list[Value]:
        state, (fed, *mask) = arguments[: len(first)], arguments[len(first) :]
        new = cell.step(fed, *state)
        if not mask:
            return [*new, new[0]]
        is_live = op.Greater(mask[0], 0)
        return [*(op.Where(is_live, *pair) for pair in zip(new, state)), op.Where(is_live, new[0], 0)]

    backward = int(node.attr("direction") == "reverse")
    *last, history = op.several(
        "Scan",
        len(first) + 1,
        *first,
        *scanned,
        body=op.subgraph([*first, *(op.Gather(value, 0) for value in scanned)], step),
        num_scan_inputs=len(scanned),
        scan_input_directions=[backward] * len(scanned),
        scan_output_directions=[backward],
    )
    return [op.Unsqueeze(history, [1]), *(op.Unsqueeze(value, [0]) for value in last)][: len(node.outputs)]
