"""Constant operands and attributes on which a node fails, whatever the model's inputs hold."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from onnxfit.graph import dim, dtypes
from onnxfit.graph.dim import Dim
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Stage, rule


def _outside(indices: Array, size: Dim, axis: int) -> str | None:
    if not isinstance(size, int):
        return None
    wrong = indices[(indices < -size) | (indices >= size)]
    return f"index {wrong.flat[0]} is outside axis {axis}, which has length {size}" if wrong.size else None


def _index_along_an_axis(node: Node) -> str | None:
    axis = node.inputs[0].axis(node.attr("axis"))
    return _outside(node.inputs[1].array, node.inputs[0].dims[axis], axis)


def _index_tuples(node: Node) -> str | None:
    data, indices, first = node.inputs[0], node.inputs[1].array, node.attr("batch_dims", 0)
    if first + indices.shape[-1] > data.rank:
        return f"its indices address {indices.shape[-1]} axes, and its data has {data.rank - first}"
    faults = (_outside(indices[..., k], data.dims[first + k], first + k) for k in range(indices.shape[-1]))
    return next(filter(None, faults), None)


def _reshape(node: Node) -> str | None:
    x, shape = node.inputs[0], node.ints("shape")
    if shape.count(-1) > 1:
        return f"the shape {shape} has more than one -1"
    if min(shape, default=0) < -1:
        return f"the shape {shape} has a negative length"
    if not node.attr("allowzero") and 0 in shape[x.rank :]:
        return f"the shape {shape} copies an axis that the input lacks"
    return None


def _squeeze(node: Node) -> str | None:
    sizes = {axis: node.inputs[0].dims[axis] for axis in node.ints("axes")}
    long = next((axis for axis, size in sizes.items() if isinstance(size, int) and size != 1), None)
    return None if long is None else f"axis {long} has length {sizes[long]}, and not 1"


def _split(node: Node) -> str | None:
    parts, length = node.ints("split"), node.inputs[0].size(node.attr("axis"))
    return f"parts of {parts} do not add up to the length {length}" if parts and sum(parts) != length else None


def _top_k(node: Node) -> str | None:
    (k,), length = node.ints("K" if node.input(1) else "k"), node.inputs[0].size(node.attr("axis"))
    return f"it takes {k} of {length} elements" if not 0 <= k <= length else None


def _expand(node: Node) -> str | None:
    shape, dims = node.ints("shape"), node.inputs[0].dims
    pairs = zip(reversed(dims), reversed(shape))
    clashes = any(isinstance(size, int) and size != wanted and 1 not in (size, wanted) for size, wanted in pairs)
    return f"the shape {list(dims)} does not broadcast to {shape}" if clashes else None


def _gemm(node: Node) -> str | None:
    a, b = node.inputs[0].size(0 if node.attr("transA") else 1), node.inputs[1].size(1 if node.attr("transB") else 0)
    return f"it multiplies rows of length {a} with columns of length {b}" if a != b else None


def _per_channel(node: Node) -> str | None:
    channels, scales = node.inputs[0].size(1), node.inputs[1].size(0)
    return f"it has {scales} scales for {channels} channels" if channels != scales else None


def _convolution(node: Node) -> str | None:
    x, kernel = node.inputs[0].dims[2:], node.inputs[1].sizes[2:]
    pads, dilations = node.ints("pads") or [0, 0] * len(x), node.ints("dilations") or [1] * len(x)
    for axis, (size, width, dilation) in enumerate(zip(x, kernel, dilations)):
        padded, window = size + pads[axis] + pads[axis + len(x)], (width - 1) * dilation + 1
        if not node.attr("auto_pad", "").startswith("SAME") and isinstance(padded, int) and padded < window:
            return f"its window of {window} is wider than axis {axis + 2}, which is {padded} with padding"
    return None


def _blocks(node: Node) -> str | None:
    block, dims = node.attr("blocksize"), node.inputs[0].dims
    sizes, divisor = (dims[1:2], block * block) if node.op == "DepthToSpace" else (dims[2:], block)
    odd = next((size for size in sizes if isinstance(size, int) and size % divisor), None)
    return None if odd is None else f"the length {odd} is not a multiple of {divisor}"


def _slice(node: Node) -> str | None:
    return "it has a step of 0" if 0 in node.ints("steps") else None


def _range(node: Node) -> str | None:
    return "it has a step of 0" if node.inputs[2].scalar == 0 else None


def _tile(node: Node) -> str | None:
    counts, rank = node.inputs[1].count, node.inputs[0].rank
    return f"it has {counts} repeats for {rank} axes" if node.opset >= 6 and counts != rank else None


def _constant_of_shape(node: Node) -> str | None:
    shape = node.inputs[0].array
    return f"the shape {shape.tolist()} has a negative length" if (shape < 0).any() else None


def _integer_division(node: Node) -> str | None:
    divisor = node.inputs[1]
    divides = divisor.dtype in dtypes.INTEGERS and dim.at_least(dim.product(node.output.dims), 1)
    return "it divides integers by 0" if divides and not np.all(divisor.array) else None


_FAULTS: dict[str, Callable[[Node], str | None]] = {
    "BatchNormalization": _per_channel,
    "ConstantOfShape": _constant_of_shape,
    "Conv": _convolution,
    "DepthToSpace": _blocks,
    "Div": _integer_division,
    "Expand": _expand,
    "Gather": _index_along_an_axis,
    "GatherElements": _index_along_an_axis,
    "GatherND": _index_tuples,
    "Gemm": _gemm,
    "InstanceNormalization": _per_channel,
    "Mod": _integer_division,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterElements": _index_along_an_axis,
    "ScatterND": _index_tuples,
    "Slice": _slice,
    "SpaceToDepth": _blocks,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "TopK": _top_k,
}


@rule("never-runs", frozenset(_FAULTS), stage=Stage.VALIDITY, rank=6)
def never_runs(node: Node, context: Context) -> Finding | None:
    """A node fails on every input: a constant index is out of range, a shape has two -1, or the like."""
    with suppress(Unknown, IndexError, ValueError, ZeroDivisionError):  # ONNX's checker names what is malformed.
        # A branch that is never taken may hold anything.
        if (fault := _FAULTS[node.op](node)) and node in context.model.graph.nodes:
            return Finding(f"it can never run: {fault}", advice="check the sizes of the model's inputs")
    return None
