"""Operators that rearrange a tensor without choosing among its elements."""

from collections.abc import Sequence

import numpy as np

from onnxfit.graph import dim
from onnxfit.graph.dim import Dim, Shape, Sym
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.ops.registry import (
    Partial,
    Reader,
    elements_of,
    kernel,
    kernel_condition,
    listed,
    moving_kernel,
    shape_rule,
    split_shape_rule,
)

RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@shape_rule("Reshape")
def reshape_shape(node: Node) -> Partial:
    source, entries = node.inputs[0].shape, listed(node, "shape")
    dims = [_reshaped_length(node, axis, entry) for axis, entry in enumerate(entries)]
    if source is not None and all(size == 1 for size in source):  # One element has no other shape.
        return [size if isinstance(size, int) else 1 for size in dims]
    others = [size for size in dims if size is not None]
    # The number of elements tells the last length, unless another is 0. Beside a -1, none is.
    if dims.count(None) == 1 and source is not None and (-1 in entries or all(dim.at_least(n, 1) for n in others)):
        dims[dims.index(None)] = _quotient(source, others)
    return dims


def _reshaped_length(node: Node, axis: int, entry: Dim | None) -> Dim | None:
    source = node.inputs[0].shape
    if entry == 0 and not node.attr("allowzero"):
        return None if source is None else source[axis]
    if entry is None or not dim.at_least(entry, 0):
        return None
    has_nothing_to_copy = node.attr("allowzero") or (source is not None and axis >= len(source))
    return entry if has_nothing_to_copy or is_taken_as_written(entry, axis, source) else None


def is_taken_as_written(entry: Dim, axis: int, source: Shape | None) -> bool:
    """Whether a length in a Reshape's target is the result's, although a 0 there copies an axis."""
    if source is None or axis >= len(source):
        return dim.at_least(entry, 1)
    return dim.is_zero_only_with(entry, source[axis])


def needs_allowzero(x: Value, shape: Value) -> bool:
    """Whether `allowzero` can make a difference to a Reshape. Beside a -1, no length may be 0."""
    entries = elements_of(shape) if shape.is_static else [None]
    return -1 not in entries and not all(
        entry is not None and is_taken_as_written(entry, axis, x.shape) for axis, entry in enumerate(entries)
    )


def _quotient(numerator: Sequence[Dim], denominator: Sequence[Dim]) -> Dim | None:
    above, below = list(numerator), []
    for size in denominator:
        if size in above:
            above.remove(size)
        else:
            below.append(size)
    return None if 0 in denominator else dim.product(above) // dim.product(below)


@shape_rule("Flatten")
def flatten_shape(node: Node) -> Partial:
    dims, axis = node.inputs[0].dims, node.attr("axis")
    return dim.product(dims[:axis]), dim.product(dims[axis:])


def squeezed_axes(node: Node) -> list[int]:
    x = node.inputs[0]
    return sorted(map(x.axis, node.ints("axes"))) or [axis for axis, size in enumerate(x.sizes) if size == 1]


@shape_rule("Squeeze")
def squeeze_shape(node: Node) -> Partial:
    axes = squeezed_axes(node)
    return [size for axis, size in enumerate(node.inputs[0].dims) if axis not in axes]


@shape_rule("Unsqueeze")
def unsqueeze_shape(node: Node) -> Partial:
    dims, axes = list(node.inputs[0].dims), node.ints("axes")
    for axis in sorted(axis % (len(dims) + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return dims


@moving_kernel("Reshape Flatten Squeeze Unsqueeze Identity")
def reshape(node: Node, read: Reader) -> Array:
    return read(node.inputs[0]).reshape(node.output.sizes)


def permutation(node: Node) -> list[int]:
    x = node.inputs[0]
    return [x.axis(axis) for axis in node.ints("perm")] or list(range(x.rank))[::-1]


@shape_rule("Transpose")
def transpose_shape(node: Node) -> Partial:
    return [node.inputs[0].dims[axis] for axis in permutation(node)]


@moving_kernel("Transpose")
def transpose(node: Node, read: Reader) -> Array:
    return read(node.inputs[0]).transpose(permutation(node))


@shape_rule("Concat")
def concat_shape(node: Node) -> Partial:
    # PyTorch seeds a concatenation with an empty tensor of any rank.
    shapes = [value.shape for value in node.inputs if value.shape is not None and value.shape != (0,)]
    if not shapes:
        return [sum(value.dims[0] for value in node.inputs)]
    dims: list[Dim | None] = [min(column, key=_complexity) for column in zip(*shapes, strict=True)]
    axis = node.attr("axis", 1)
    complete = all(value.shape is not None for value in node.inputs)
    dims[axis] = sum(shape[axis] for shape in shapes) if complete else None
    return dims


def _complexity(size: Dim) -> int:
    return len(size.terms) if isinstance(size, Sym) else 0


@moving_kernel("Concat")
def concat(node: Node, read: Reader) -> Array:
    return np.concatenate([read(value) for value in node.inputs], node.attr("axis", 1))


def split_sizes(node: Node) -> list[Dim | None]:
    if sizes := listed(node, "split"):
        return sizes
    whole, parts = node.inputs[0].dims[node.attr("axis", 0)], len(node.outputs)
    if "num_outputs" not in node.attrs:
        return [whole // parts] * parts
    each = dim.ceil_divide(whole, parts)
    return [*[each] * (parts - 1), whole - each * (parts - 1)]


@split_shape_rule("Split")
def split_shapes(node: Node) -> Sequence[Partial]:
    x = node.inputs[0]
    axis = x.axis(node.attr("axis", 0))
    return [[*x.dims[:axis], size, *x.dims[axis + 1 :]] for size in split_sizes(node)]


@moving_kernel("Split")
def split(node: Node, read: Reader) -> list[Array]:
    axis = node.attr("axis", 0)
    ends = np.cumsum([value.size(axis) for value in node.outputs])
    return np.split(read(node.inputs[0]), ends[:-1], axis)


@shape_rule("Expand")
def expand_shape(node: Node) -> Partial:
    have, want = node.inputs[0].dims, elements_of(node.inputs[1])
    rank = max(len(have), len(want))
    pairs = zip([1] * (rank - len(have)) + list(have), [1] * (rank - len(want)) + want)
    return [dim.broadcast(a, b) if b is not None else a if isinstance(a, int) and a != 1 else None for a, b in pairs]


@moving_kernel("Expand")
def expand(node: Node, read: Reader) -> Array:
    return np.broadcast_to(read(node.inputs[0]), node.output.sizes)


@shape_rule("Tile")
def tile_shape(node: Node) -> Partial:
    pairs = zip(node.inputs[0].dims, elements_of(node.inputs[1]), strict=True)
    return [None if count is None else size * count for size, count in pairs]


@moving_kernel("Tile")
def tile(node: Node, read: Reader) -> Array:
    return np.tile(read(node.inputs[0]), node.inputs[1].array.tolist())


def pad_amounts(node: Node) -> list[tuple[Dim | None, Dim | None]]:
    """What is added before and after, for every axis."""
    x, pads = node.inputs[0], listed(node, "pads")
    axes = [x.axis(axis) for axis in node.ints("axes")] or list(range(x.rank))
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    return [given.get(axis, (0, 0)) for axis in range(x.rank)]


def fixed_pad_amounts(node: Node) -> list[tuple[int, int]]:
    amounts = pad_amounts(node)
    fixed = [(before, after) for before, after in amounts if isinstance(before, int) and isinstance(after, int)]
    if len(fixed) != len(amounts):
        raise Unknown("the amounts of padding are computed at run time")
    return fixed


def pad_value(node: Node) -> float:
    operand = node.operand("constant_value")
    return operand.array.item() if operand and operand.count else node.attr("value", 0)


@shape_rule("Pad")
def pad_shape(node: Node) -> Partial:
    pairs = zip(node.inputs[0].dims, pad_amounts(node))
    return [None if before is None or after is None else size + before + after for size, (before, after) in pairs]


@kernel("Pad")
def pad(node: Node, read: Reader) -> Array:
    x, amounts, mode = read(node.inputs[0]), fixed_pad_amounts(node), node.attr("mode")
    return np.pad(x, amounts, constant_values=pad_value(node)) if mode == "constant" else np.pad(x, amounts, mode)


@kernel_condition("Pad")
def pad_only_adds(node: Node) -> bool:
    return min(node.ints("pads"), default=-1) >= 0


@shape_rule("DepthToSpace SpaceToDepth")
def block_shape(node: Node) -> Partial:
    (batch, channels, height, width), block = node.inputs[0].dims, node.attr("blocksize")
    if node.op == "DepthToSpace":
        return batch, channels // block**2, height * block, width * block
    return batch, channels * block**2, height // block, width // block
