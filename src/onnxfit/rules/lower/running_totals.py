"""CumSum and CumProd, in time and memory that grow as the axis does, or by its logarithm more."""

from collections.abc import Callable

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, decomposition
from onnxfit.rules.lower.padding import padded_with

Combine = Callable[[Value, Value], Value]


@decomposition("running-total", "CumSum CumProd", Effect.ROUNDING, cures="running-total-zeros running-total-empty")
def running_total(node: Node, op: Builder) -> Results:
    """A running sum or product doubles its reach at each step. On a dynamic axis it is a Scan.

    Neither multiplies by a mask, so an infinity reaches only the totals that it is part of.
    """
    x = node.inputs[0]
    axis, neutral = x.axis(node.ints("axis")[0]), int(node.op == "CumProd")
    combine = op.Add if node.op == "CumSum" else op.Mul
    lower = _by_doubling if isinstance(x.dims[axis], int) else _by_scanning
    return lower(op, node, axis, combine, neutral)


def _led(op: Builder, node: Node, x: Value, axis: int, steps: int, neutral: int) -> Value:
    """With neutral elements at the end that the total starts from."""
    before, after = (0, steps) if node.attr("reverse") else (steps, 0)
    return padded_with(op, x, axis, before, after, neutral)


def _by_doubling(op: Builder, node: Node, axis: int, combine: Combine, neutral: int) -> Value:
    def delayed(value: Value, steps: int) -> Value:
        kept = op.slice(value, axis, steps) if node.attr("reverse") else op.slice(value, axis, 0, -steps)
        return _led(op, node, kept, axis, steps, neutral)

    x = node.inputs[0]
    total = delayed(x, 1) if node.attr("exclusive") and x.size(axis) else x
    for power in range(max(x.size(axis) - 1, 0).bit_length()):
        total = combine(total, delayed(total, 2**power))
    return total


def _by_scanning(op: Builder, node: Node, axis: int, combine: Combine, neutral: int) -> Value:
    """A leading neutral element gives the exclusive totals too, and the Scan a step to make on an empty axis."""
    backward = node.attr("reverse")
    steps = _led(op, node, op.move_axis(node.inputs[0], axis, 0), 0, 1, neutral)
    first = op.Gather(steps, -1 if backward else 0)
    body = op.subgraph([first, first], lambda total, item: [combine(total, item)] * 2)
    directions = {"scan_input_directions": [backward], "scan_output_directions": [backward]}
    _, totals = op.several("Scan", 2, first, steps, body=body, num_scan_inputs=1, **directions)
    drops_first = node.attr("exclusive") == backward
    return op.move_axis(op.slice(totals, 0, 1) if drops_first else op.slice(totals, 0, 0, -1), 0, axis)
