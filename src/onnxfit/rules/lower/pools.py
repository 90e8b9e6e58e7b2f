"""Pools in the forms that a release does not take."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dim import INT32_MAX
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.windows import LARGEST_WINDOW
from onnxfit.ops.windows import POOLS, Window, windows_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Finding, Refusal, Results, Severity, decomposition, lowering, rule
from onnxfit.rules.lower.padding import padded_with


def _gives_only_values(node: Node, context: Context) -> bool:
    return not any(node.outputs[1:])


@decomposition("pool", POOLS, Effect.ROUNDING, applies=_gives_only_values)
def pool(node: Node, op: Builder) -> Results:
    """A dilated or unevenly padded pool becomes the maximum or the sum of strided Slices, one axis at a time."""
    return _pooled(op, node)


@lowering("last-window", "AveragePool MaxPool", "pool-window-in-padding", applies=_gives_only_values)
def last_window(node: Node, op: Builder) -> Results:
    """With `ceil_mode`, TensorRT keeps a last window that starts beyond the data. Padding gives ONNX's windows."""
    x, windows = node.inputs[0], windows_of(node)
    befores, ends = [w.before for w in windows], [min(w.after + w.stride, w.extent) - 1 for w in windows]
    if not node.attr("count_include_pad"):
        return op.like(node, ceil_mode=None, auto_pad=None, pads=befores + ends)
    # The stated padding counts in the average, and the overhang does not.
    padded = op.Pad(x, [0, 0, *befores, 0, 0, *(min(w.after, end) for w, end in zip(windows, ends))])
    overhangs = [max(end - w.after, 0) for w, end in zip(windows, ends)]
    return op.like(node, padded, ceil_mode=None, auto_pad=None, count_include_pad=0, pads=[0] * len(ends) + overhangs)


@lowering("padding-first", "AveragePool Conv MaxPool", "window-quotient", Effect.ROUNDING, applies=_gives_only_values)
def padding_first(node: Node, op: Builder) -> Results:
    """The padding becomes a node of its own, so that TensorRT-RTX does not confuse the result's length with another."""
    if node.op == "AveragePool" and not node.attr("count_include_pad"):
        return _pooled(op, node)
    x = node.inputs[0]
    for axis, window in enumerate(windows_of(node), start=2):
        x = padded_with(op, x, axis, window.before, window.after, _lowest(x) if node.op == "MaxPool" else 0)
    return op.like(node, x, pads=None)


@lowering("large-window", "AveragePool MaxPool", "window-volume", Effect.ROUNDING, applies=_gives_only_values)
def large_window(node: Node, op: Builder) -> Results:
    """A pool over 100,000 elements or more is done axis by axis: by a reduction where it covers all of one."""
    x, windows = node.inputs[0], windows_of(node)
    reduce_over = op.ReduceMax if node.op == "MaxPool" else op.ReduceMean
    for index, window in enumerate(windows):
        if (window.kernel, window.dilation, window.before, window.after) == (x.dims[index + 2], 1, 0, 0):
            x = reduce_over(x, [index + 2])
            continue
        x = (_in_halves if window.kernel > LARGEST_WINDOW else _along)(op, node, x, index + 2, window)
    return x


def _along(op: Builder, node: Node, x: Value, axis: int, window: Window) -> Value:
    alone = [window if k == axis else Window(1, 1, 1, 0, 0) for k in range(2, x.rank)]
    kernel, strides, dilations, befores, afters = map(list, zip(*alone))
    geometry = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": befores + afters}
    return op.like(node, x, auto_pad=None, **geometry)[0]


def _in_halves(op: Builder, node: Node, x: Value, axis: int, window: Window) -> Value:
    """For a window that is too large on one axis alone."""
    is_max, is_padded = node.op == "MaxPool", window.before or window.after
    if node.attr("ceil_mode") or (is_padded and not is_max and not node.attr("count_include_pad")):
        raise Refusal("its window is that large on one axis alone, and is cut short at the ends")
    x = padded_with(op, x, axis, window.before, window.after, _lowest(x) if is_max else 0)
    sizes = window.kernel // 2, window.kernel - window.kernel // 2
    parts = op.slice(x, axis, 0, -sizes[1] * window.dilation), op.slice(x, axis, sizes[0] * window.dilation)
    halves = [_along(op, node, part, axis, Window(size, *window[1:3], 0, 0)) for part, size in zip(parts, sizes)]
    if is_max:
        return op.Max(*halves)
    return op.Add(*(op.Mul(half, size / window.kernel) for half, size in zip(halves, sizes)))


@rule("ceil-mode", POOLS, rank=-10)
def ceil_mode(node: Node, context: Context) -> Finding | None:
    """`ceil_mode` becomes padding at the end: before opset 10, and where it drops a window, which is new in 22."""
    x = node.inputs[0]
    if not node.attr("ceil_mode") or context.is_in_opset(node) or context.opset >= 22 or not x.is_static:
        return None
    windows = windows_of(node)
    ends = [
        (count - 1) * w.stride + w.extent - size - w.before
        for count, size, w in zip(node.output.sizes[2:], x.sizes[2:], windows)
    ]
    drops = any(end < w.after for end, w in zip(ends, windows))
    counts_overhang = node.attr("count_include_pad") and any(end > w.after for end, w in zip(ends, windows))
    if not drops and (context.opset >= 10 or counts_overhang):
        return None

    def fix(op: Builder) -> Results:
        if counts_overhang or any(end >= w.kernel for end, w in zip(ends, windows)):
            return _pooled(op, node)
        return op.like(
            node, ceil_mode=None, auto_pad=None, pads=[w.before for w in windows] + [max(end, 0) for end in ends]
        )

    return Finding(f"`ceil_mode` has another meaning in opset {context.opset}", fix, severity=Severity.NOTE)


def _pooled(op: Builder, node: Node) -> Value:
    x, windows = node.inputs[0], windows_of(node)
    if node.op == "MaxPool":
        return _slide(op, node, x, windows, op.Max, _lowest(x))
    if node.op == "LpPool":
        power = op.constant(node.attr("p"), x.dtype)
        return op.Pow(_slide(op, node, op.Pow(op.Abs(x), power), windows, op.Sum, 0), op.Reciprocal(power))
    total = _slide(op, node, x, windows, op.Sum, 0)
    overhangs = any(_overhang(node, axis, window) for axis, window in enumerate(windows, start=2))
    if not overhangs and (node.attr("count_include_pad") or not any(w.before or w.after for w in windows)):
        return op.Div(total, math.prod(window.kernel for window in windows))
    counts = []  # A window's count is the product of its counts along each axis.
    for axis, window in enumerate(windows, start=2):
        ones = op.filled([op.length(x, axis) if k == axis else 1 for k in range(x.rank)], 1, x.dtype)
        count = op.Sum(*_taps(op, node, ones, axis, window, node.attr("count_include_pad", 0), 0))
        # A dilated window can straddle the data, and ONNX Runtime gives it the mean 0.
        counts.append(op.Max(count, 1) if window.dilation > 1 else count)
    return op.Div(total, reduce(op.Mul, counts))


def _lowest(x: Value) -> float:
    return -np.inf if x.dtype in dtypes.FLOATS else dtypes.integer_range(x.dtype)[0]


def _overhang(node: Node, axis: int, window: Window) -> int:
    """How far the last window of `ceil_mode` reaches beyond the padding."""
    if not node.attr("ceil_mode"):
        return 0
    reach = (node.output.size(axis) - 1) * window.stride + window.extent
    return max(reach - node.inputs[0].size(axis) - window.before - window.after, 0)


def _taps(op: Builder, node: Node, x: Value, axis: int, window: Window, fill: float, beyond: float) -> list[Value]:
    """For each place in the kernel, the elements that it meets along one axis."""
    x = padded_with(op, x, axis, window.before, window.after, fill)
    x = padded_with(op, x, axis, 0, _overhang(node, axis, window), beyond)
    count = node.output.dims[axis]
    taps = []
    for start in range(0, window.extent, window.dilation):
        trailing = window.extent - 1 - start
        end = start + (count - 1) * window.stride + 1 if isinstance(count, int) else -trailing or INT32_MAX
        taps.append(op.slice(x, axis, start, end, window.stride))
    return taps


def _slide(
    op: Builder, node: Node, x: Value, windows: list[Window], combine: Callable[..., Value], fill: float
) -> Value:
    op.afford(nodes=sum(window.kernel for window in windows))
    for axis, window in enumerate(windows, start=2):
        x = combine(*_taps(op, node, x, axis, window, fill, fill))
    return x


def _gives_indices(node: Node, context: Context) -> bool:
    return any(node.outputs[1:])


@decomposition("pool-indices", "MaxPool", applies=_gives_indices)
def pool_indices(node: Node, op: Builder) -> Results:
    """No release returns MaxPool's indices. They are found by comparing each window's places; the first wins a tie."""
    x, windows = node.inputs[0], windows_of(node)
    op.afford(nodes=4 * math.prod(window.kernel for window in windows))
    sizes = op.lengths(x)[2:]
    spans = [sizes[:k] if node.attr("storage_order") else sizes[k + 1 :] for k in range(len(sizes))]
    strides = [op.number(op.times(*span), dtypes.INT64) for span in spans]
    taps = [x]
    for axis, window in enumerate(windows, start=2):
        taps = [tap for part in taps for tap in _taps(op, node, part, axis, window, _lowest(x), _lowest(x))]
    places = product(*(range(0, window.extent, window.dilation) for window in windows))
    best, offset = taps[0], op.constant(0)
    for tap, place in list(zip(taps, places))[1:]:
        better = op.Greater(tap, best)
        distance = reduce(op.Add, map(op.Mul, strides, place))
        best, offset = op.Where(better, tap, best), op.Where(better, distance, offset)
    corners = [
        op.Mul(op.Sub(op.Mul(op.positions(best, axis), window.stride), window.before), stride)
        for axis, (window, stride) in enumerate(zip(windows, strides), start=2)
    ]
    planes = op.Add(op.Mul(op.positions(x, 0), op.number(op.length(x, 1), dtypes.INT64)), op.positions(x, 1))
    return [best, op.Add(reduce(op.Add, corners, op.Mul(planes, op.number(op.times(*sizes), dtypes.INT64))), offset)]


@decomposition("unpool", "MaxUnpool")
def unpool(node: Node, op: Builder) -> Results:
    """MaxUnpool scatters its input into a flat tensor of zeros."""
    x, indices = node.inputs[:2]
    if node.input(2):
        lengths = node.inputs[2].array.tolist()
    else:
        spatial = [
            (x.size(axis) - 1) * w.stride + w.kernel - w.before - w.after for axis, w in enumerate(windows_of(node), 2)
        ]
        lengths = [*op.lengths(x)[:2], *spatial]
    zeros = op.filled([op.times(*lengths)], 0, x.dtype)
    return op.reshape(op.ScatterElements(zeros, op.Reshape(indices, [-1]), op.Reshape(x, [-1])), lengths)


@decomposition("global-lp-pool", "GlobalLpPool", Effect.ROUNDING)
def global_lp_pool(node: Node, op: Builder) -> Results:
    """GlobalLpPool is a root of a sum of powers."""
    x = node.inputs[0]
    power = op.constant(node.attr("p"), x.dtype)
    return op.Pow(op.ReduceSum(op.Pow(op.Abs(x), power), list(range(2, x.rank))), op.Reciprocal(power))
