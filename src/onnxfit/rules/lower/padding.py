"""Pad, in the modes and on the axes that a release does not take."""

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.layout import fixed_pad_amounts
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Results, rule


@rule("pad", "Pad")
def pad(node: Node, context: Context) -> Finding | None:
    """Up to 8.0 only zeros can be padded, and only on the last two axes. Other pads become Slice and Concat."""
    x, mode, fill = node.inputs[0], node.attr("mode"), node.operand("constant_value")
    try:
        amounts = fixed_pad_amounts(node)
    except Unknown:
        amounts = []
    conditions = {
        "pad-wrap": mode == "wrap",
        "pad-mode": mode != "constant" or (fill.scalar if fill else node.attr("value")) not in (0, None),
        "pad-axes-input": node.operand("axes"),
        "pad-axes": any(map(any, amounts[:-2])) or (amounts and x.rank != 4),
        "pad-negative": any(min(pair) < 0 for pair in amounts),
        "constant-pad": fill and not fill.is_constant,
    }
    return context.obstacle(node, lambda op: _lowered(op, node), conditions)


def _lowered(op: Builder, node: Node) -> Results:
    x, mode, amounts = node.inputs[0], node.attr("mode"), fixed_pad_amounts(node)
    if node.operand("axes"):
        return op.like(node, pads=[pair[side] for side in (0, 1) for pair in amounts], axes=None)
    added = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if mode == "constant":  # A crop may reach into the padding of the other side.
        return _cropped(op, _grown(op, node, x, added), amounts)
    return _grown(op, node, _cropped(op, x, amounts), added)


def _cropped(op: Builder, x: Value, amounts: list[tuple[int, int]]) -> Value:
    for axis, (before, after) in enumerate(amounts):
        if before < 0 or after < 0:
            x = op.slice(x, axis, max(-before, 0), *([after] if after < 0 else []))
    return x


def _grown(op: Builder, node: Node, x: Value, amounts: list[tuple[int, int]]) -> Value:
    mode, fill = node.attr("mode"), node.operand("constant_value") or node.attr("value", 0)
    if not op.context.limit("pad-mode") and mode != "wrap":
        return op.like(node, x, pads=[pair[side] for side in (0, 1) for pair in amounts])[0]
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            x = (
                padded_with(op, x, axis, before, after, fill)
                if mode == "constant"
                else _copied(op, x, axis, before, after, mode)
            )
    return x


def padded_with(op: Builder, x: Value, axis: int, before: int, after: int, fill: Value | float) -> Value:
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
