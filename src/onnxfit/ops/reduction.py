"""Operators that reduce along axes."""

import math
from typing import Any

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.ops.registry import Partial, Reader, kernel, kernel_condition, shape_rule, symbolic_kernel

REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)


def reduced_axes(node: Node) -> list[int]:
    x = node.inputs[0]
    if node.op in ("ArgMax", "ArgMin"):
        return [x.axis(node.attr("axis"))]
    axes = sorted({x.axis(axis) for axis in node.ints("axes")})
    return axes if axes or node.attr("noop_with_empty_axes") else list(range(x.rank))


@shape_rule(f"{REDUCTIONS} ArgMax ArgMin")
def reduced_shape(node: Node) -> Partial:
    axes, keep = reduced_axes(node), node.attr("keepdims")
    return [1 if axis in axes else size for axis, size in enumerate(node.inputs[0].dims) if keep or axis not in axes]


def _rows(node: Node, x: Array) -> Array:
    """One row for each element of the output."""
    axes = reduced_axes(node)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, math.prod(x.shape[axis] for axis in axes))


@kernel("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare")
def reduce(node: Node, read: Reader) -> Array:
    rows = _rows(node, read(node.inputs[0]))
    if rows.dtype.kind == "f":
        rows = rows.astype(np.float64)
    if node.op in ("ReduceMax", "ReduceMin"):
        best = (np.argmax if node.op == "ReduceMax" else np.argmin)(rows, axis=1)
        return rows[np.arange(len(rows)), best].reshape(node.output.sizes)
    if node.op in ("ReduceL1", "ReduceL2", "ReduceSumSquare"):
        rows = np.abs(rows) if node.op == "ReduceL1" else rows * rows
    # Unlike `sum`, these go strictly left to right on every processor.
    total = (np.cumprod if node.op == "ReduceProd" else np.cumsum)(rows, axis=1)[:, -1]
    total = np.sqrt(total) if node.op == "ReduceL2" else total / rows.shape[1] if node.op == "ReduceMean" else total
    return total.reshape(node.output.sizes)


@kernel_condition(f"{REDUCTIONS} ArgMax ArgMin")
def has_elements(node: Node) -> bool:
    return node.inputs[0].count > 0


@symbolic_kernel("ReduceProd ReduceSum ReduceMin ReduceMax")
def reduce_dimensions(node: Node, read: Reader) -> Any:
    functions: dict[str, Any] = {"ReduceProd": lambda a, b: a * b, "ReduceSum": lambda a, b: a + b}
    combine = functions.get(node.op, dim.minimum if node.op == "ReduceMin" else dim.maximum)
    fold = np.frompyfunc(lambda a, b: None if a is None or b is None else combine(a, b), 2, 1)
    return fold.reduce(_rows(node, read(node.inputs[0])), axis=1)


@kernel("ArgMax ArgMin")
def arg_extreme(node: Node, read: Reader) -> Array:
    rows, find = _rows(node, read(node.inputs[0])), np.argmax if node.op == "ArgMax" else np.argmin
    index = rows.shape[1] - 1 - find(rows[:, ::-1], axis=1) if node.attr("select_last_index") else find(rows, axis=1)
    return index.reshape(node.output.sizes)


@kernel("CumSum")
def cumulative_sum(node: Node, read: Reader) -> Array:
    x, (axis,) = read(node.inputs[0]), node.ints("axis")
    x = np.moveaxis(x.astype(np.float64) if node.output.dtype in dtypes.FLOATS else x, axis, 0)
    order = slice(None, None, -1 if node.attr("reverse") else 1)
    sums = np.cumsum(x[order], axis=0)
    if node.attr("exclusive"):
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[order], 0, axis)
