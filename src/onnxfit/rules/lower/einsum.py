"""Einsum, from Transpose, ReduceSum and MatMul."""

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.network import einsum_labels
from onnxfit.rewrite.builder import Builder, Length
from onnxfit.rewrite.rule import Effect, Results, decomposition

Labelled = tuple[Value, list[str]]


@decomposition("einsum", "Einsum", Effect.ROUNDING)
def einsum(node: Node, op: Builder) -> Results:
    """Einsum is absent before 8.2 and partial until 10.11. Operands are contracted in pairs, each by one MatMul."""
    labels_of_each, wanted = einsum_labels(node)
    operands = [_diagonals(op, operand) for operand in zip(node.inputs, labels_of_each)]
    long = {label for x, labels in operands for label, size in zip(labels, x.dims) if size != 1}
    operands = [
        _without(op, x, labels, [a for a, size in zip(labels, x.dims) if size == 1 and a in long])
        for x, labels in operands
    ]
    result = operands.pop(0)
    while operands:
        other = operands.pop(0)
        result = _product(op, result, other, {*wanted, *(label for _, labels in operands for label in labels)})
    x, labels = _summed(op, result, set(wanted))
    return op.transpose(x, [labels.index(label) for label in wanted])


def _without(op: Builder, x: Value, labels: list[str], dropped: list[str]) -> Labelled:
    return op.squeeze(x, [labels.index(label) for label in dropped]), [a for a in labels if a not in dropped]


def _diagonals(op: Builder, operand: Labelled) -> Labelled:
    x, labels = operand
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        size = x.size(pair[0])
        merged = op.Reshape(op.transpose(x, others + pair), [0] * len(others) + [size * size])
        x, labels = (
            op.Gather(merged, np.arange(size) * (size + 1), axis=-1),
            [*(labels[a] for a in others), repeated[0]],
        )
    return x, labels


def _summed(op: Builder, operand: Labelled, needed: set[str]) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return op.ReduceSum(x, axes, keepdims=0) if axes else x, [label for label in labels if label in needed]


def _stretched(op: Builder, operand: Labelled, other: Labelled, summed: list[str]) -> Value:
    """An Einsum broadcasts a dynamic axis that turns out to have length 1. A MatMul does not, if it sums over it."""
    (x, labels), (y, of_y) = operand, other
    target: list[Length] = []
    for label, size in zip(labels, x.dims):
        may_stretch = label in summed and not isinstance(size, int) and size != y.dims[of_y.index(label)]
        target.append(op.length(y, of_y.index(label)) if may_stretch else 1)
    return x if all(length == 1 for length in target) else op.Expand(x, op.vector(target))


def _product(op: Builder, first: Labelled, second: Labelled, needed: set[str]) -> Labelled:
    a, of_a = _summed(op, first, needed | set(second[1]))
    b, of_b = _summed(op, second, needed | set(of_a))
    batch = [label for label in of_a if label in of_b and label in needed]
    inner = [label for label in of_a if label in of_b and label not in needed]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]
    a = _stretched(op, (a, of_a), (b, of_b), inner)
    b = _stretched(op, (b, of_b), (a, of_a), inner)
    length = {label: op.length(x, axis) for x, labels in ((b, of_b), (a, of_a)) for axis, label in enumerate(labels)}

    def matrices(x: Value, labels: list[str], *groups: list[str]) -> Value:
        ordered = op.transpose(x, [labels.index(label) for group in (batch, *groups) for label in group])
        return op.reshape(
            ordered, [*[0] * len(batch), *(op.times(*(length[label] for label in group)) for group in groups)]
        )

    multiply = op.MatMul if inner else op.Mul
    product = multiply(matrices(a, of_a, rows, inner), matrices(b, of_b, inner, columns))
    return op.reshape(
        product, [*[0] * len(batch), *(length[label] for label in rows + columns)]
    ), batch + rows + columns
