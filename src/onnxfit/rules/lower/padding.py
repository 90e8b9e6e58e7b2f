"""Pad, in the modes and on the axes that a release does not take."""

import numpy as np

from onnxfit.analysis.assumptions import not_empty
from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.layout import fixed_pad_amounts, pad_amounts
from onnxfit.rewrite.builder import Builder, Length
from onnxfit.rewrite.rule import Results, decomposition
from onnxfit.rules.carriers import carried


@decomposition("pad", "Pad", cures="pad-axes")
def pad(node: Node, op: Builder) -> Results:
    """Up to 8.0 only zeros can be padded, and only on the last two axes. Other pads become Slice and Concat."""
    x, mode, fill = node.inputs[0], node.attr("mode"), node.operand("constant_value")
    if fill and fill.scalar == 0:
        return op.like(node, constant_value=None)
    if fill.is_literal and not node.operand("pads").is_constant and fill.dtype != dtypes.FLOAT:
        return carried(op, node, {"T": dtypes.FLOAT})
    if node.operand("axes"):
        axes = [x.axis(axis) for axis in node.ints("axes")]
        places = [
            side * len(axes) + axes.index(k) if k in axes else 2 * len(axes) for side in (0, 1) for k in range(x.rank)
        ]
        return op.like(node, pads=op.Gather(op.concat([node.inputs[1], op.constant([0])], 0), places), axes=None)
    if mode == "constant" and node.since >= 11 and not node.inputs[1].is_constant:
        return _by_computed_amounts(op, node)
    amounts = fixed_pad_amounts(node)
    added = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if mode == "constant":  # A crop may reach into the padding of the other side.
        return cropped(op, _grown(op, node, x, added), amounts)
    return _grown(op, node, cropped(op, x, amounts), added)


def _by_computed_amounts(op: Builder, node: Node) -> Value:
    x, pads, fill = node.inputs[0], node.inputs[1], node.operand("constant_value") or 0
    for axis, known in enumerate(pad_amounts(node)):
        if known == (0, 0):
            continue
        before, after = (op.Gather(pads, [axis + side * x.rank]) for side in (0, 1))
        if all(amount is not None and dim.at_least(amount, 0) for amount in known):
            x = padded_with(op, x, axis, before, after, fill)
            continue
        x = padded_with(op, x, axis, op.Max(before, 0), op.Max(after, 0), fill)
        end = op.Add(op.Min(after, 0), op.length(x, axis))
        x = op.slice(x, axis, op.Max(op.Sub(0, before), 0), end)
    return x


def cropped(op: Builder, x: Value, amounts: list[tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(amounts):
        if before < 0 or after < 0:
            x = op.slice(x, axis, max(-before, 0), *([after] if after < 0 else []))
    return x


def _grown(op: Builder, node: Node, x: Value, amounts: list[tuple[int, int]]) -> Value:
    mode, fill = node.attr("mode"), node.operand("constant_value") or node.attr("value", 0)
    (plain,) = op.like(node, x, pads=[pair[side] for side in (0, 1) for pair in amounts])
    if op.is_accepted(plain):
        return plain
    if mode != "constant" and not all(_has_its_borders(*pair, mode) for pair in zip(x.dims, amounts)):
        # The Pad fails on too short an axis, too, except where its result is empty.
        op.assumptions += not_empty(plain.dims, [*op.context.model.graph.inputs, x, node.output])
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            x = (
                padded_with(op, x, axis, before, after, fill)
                if mode == "constant"
                else _copied(op, x, axis, before, after, mode)
            )
    return x


def _has_its_borders(size: Dim, amounts: tuple[int, int], mode: str) -> bool:
    """Whether the positions that `_copied` picks are sure to exist."""
    least = max(amounts) + 1 if mode == "reflect" else 1
    return not any(amounts) or isinstance(size, int) or dim.at_least(size, least)


def padded_with(op: Builder, x: Value, axis: int, before: Length, after: Length, fill: Value | float) -> Value:
    lengths = op.lengths(x)
    sides = [
        [op.filled([*lengths[:axis], count, *lengths[axis + 1 :]], fill, x.dtype)] if count else []
        for count in (before, after)
    ]
    return op.concat([*sides[0], x, *sides[1]], axis)


def _copied(op: Builder, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """The borders are picked from the tensor itself. Those at the end count backwards, so the axis may be dynamic."""
    size = x.dims[axis]
    length = size if isinstance(size, int) else 2 * (before + after + 2)
    source = np.pad(np.arange(length), (before, after), mode).tolist()  # type: ignore[call-overload]
    if isinstance(size, int):
        borders = [[op.take(x, axis, side)] if side else [] for side in (source[:before], source[before + size :])]
    else:
        signed = [index if index < length // 2 else index - length for index in source]
        sides = [op.constant(side) for side in (signed[:before], signed[before + length :]) if side]
        picked = [
            op.Gather(x, op.Mod(side, op.length(x, axis)) if mode == "wrap" else side, axis=axis) for side in sides
        ]
        borders = [picked[: bool(before)], picked[bool(before) :]]
    return op.concat([*borders[0], x, *borders[1]], axis)
