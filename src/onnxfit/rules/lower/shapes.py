"""Operators that describe, generate or rearrange shapes."""

from itertools import groupby

import numpy as np

from onnxfit.analysis.dependence import sizing_inputs
from onnxfit.graph import dim, dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.legality.predicates.layout import names_its_axes
from onnxfit.legality.predicates.model import has_eight_axes_at_most
from onnxfit.legality.predicates.shapes import obscures_a_fixed_size
from onnxfit.ops.generate import fill_value
from onnxfit.ops.indexing import Cut, fixed_cuts_of, resolve_cut
from onnxfit.ops.reduction import REDUCTIONS
from onnxfit.ops.registry import elements_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Effect, Results, decomposition, lowering


@lowering("shape-window", "Shape", "shape-window unspellable")
def shape_window(node: Node, op: Builder) -> Results:
    """Up to 8.6, Shape ignores `start` and `end`. It becomes the whole shape and a Slice."""
    start, end = node.attr("start", 0), node.attr("end")
    return op.slice(op.Shape(node.inputs[0]), 0, start, *([] if end is None else [end]))


@decomposition("flatten", "Flatten")
def flatten(node: Node, op: Builder) -> Results:
    """Up to 8.4, Flatten does nothing to a tensor of up to two axes. It becomes a Reshape."""
    x = node.inputs[0]
    lengths, axis = op.lengths(x), x.axis(node.attr("axis"))
    return op.reshape(x, [op.times(*lengths[:axis]), op.times(*lengths[axis:])])


def _names_no_axes(node: Node, context: Context) -> bool:
    return not names_its_axes(node)


@lowering(
    "reduce-nothing",
    REDUCTIONS,
    "reduce-nothing reduce-as-identity reduce-empty-axes reduce-scalar unspellable",
    rank=-1,
    applies=_names_no_axes,
)
def reduce_nothing(node: Node, op: Builder) -> Results:
    """An empty list of axes means all of them, and is left out.

    With `noop_with_empty_axes` it means none, and the function is still applied to each element: that is a
    reduction over a new axis of length 1, and so is that of a scalar.
    """
    if not node.attr("noop_with_empty_axes") and node.inputs[0].shape != ():
        return op.like(node, axes=None)
    return getattr(op, node.op)(op.Unsqueeze(node.inputs[0], [-1]), [-1], keepdims=0)


@lowering("expand-shape", "Expand", "expand-shape")
def expand_shape(node: Node, op: Builder) -> Results:
    """The shape of an Expand has to be 1-D."""
    return op.Expand(node.inputs[0], op.Reshape(node.inputs[1], [-1]))


@lowering("range-operands", "Range", "range-operands", rank=-1)
def range_operands(node: Node, op: Builder) -> Results:
    """The operands of a Range have to be scalars, and not vectors of one element."""
    return op.Range(*(op.reshape(value, []) for value in node.inputs))


@lowering("range-start", "Range", "range-start")
def range_start(node: Node, op: Builder) -> Results:
    """Up to 8.0 a Range with a constant step needs a constant start. It counts from 0, and the start is added."""
    start, limit, delta = node.inputs
    return op.Add(op.Range(0, op.Sub(limit, start), delta), start)


@lowering("float-range", "Range", "range-float", Effect.ROUNDING)
def float_range(node: Node, op: Builder) -> Results:
    """A Range of run-time floats becomes `start + delta * Cast(Range(count))`."""
    start, limit, delta = node.inputs
    whole = [value.made_by("Cast") for value in node.inputs if not value.is_constant]
    if all(cast and cast.inputs[0].dtype in dtypes.INTEGERS for cast in whole) and _whole_constants(node):
        return op.cast(op.Range(*(op.cast(value, dtypes.INT64) for value in node.inputs)), start.dtype)
    count = op.cast(op.Ceil(op.Div(op.Sub(limit, start), delta)), dtypes.INT64)
    return op.Add(op.Mul(op.cast(op.Range(0, count, 1), start.dtype), delta), start)


def _whole_constants(node: Node) -> bool:
    return all(float(value.array.item()).is_integer() for value in node.inputs if value.is_constant)


@decomposition("uneven-split", "Split")
def uneven_split(node: Node, op: Builder) -> Results:
    """`num_outputs` on a dynamic axis becomes Slices at computed bounds."""
    x, axis, parts = node.inputs[0], node.attr("axis"), len(node.outputs)
    if node.input(1):
        ends = [op.ReduceSum(op.slice(node.inputs[1], 0, 0, part + 1), [0]) for part in range(parts)]
    else:
        each = op.Div(op.Add(op.length(x, axis), parts - 1), parts)
        ends = [op.Mul(each, part + 1) for part in range(parts)]
    return [op.slice(x, axis, ends[part - 1] if part else 0, ends[part]) for part in range(parts)]


def _can_stay(node: Node, context: Context) -> bool:
    """One with too many axes goes when its reader is rewritten."""
    return not context.limit("rank") or has_eight_axes_at_most(node)


@lowering("empty-reshape", "Reshape", "unspellable allowzero-ignored", applies=_can_stay)
def empty_reshape(node: Node, op: Builder) -> Results:
    """Without `allowzero`, a length of 0 in a Reshape copies an axis, and only a -1 can give an empty one.

    Where several lengths may be 0, each is made at least 1, and an extra last axis is empty if the tensor is.
    An Expand then empties the right axes, and the extra one goes.
    """
    x, shape = node.inputs
    if node.output.is_static and 0 in node.output.sizes:
        return op.constant(np.zeros(node.output.sizes), node.output.dtype)
    entries = elements_of(shape)
    doubtful = [axis for axis, entry in enumerate(entries) if entry is None or not dim.at_least(entry, 1)]
    if len(doubtful) == 1:
        places = [len(entries) if axis in doubtful else axis for axis in range(len(entries))]
        return op.Reshape(x, op.Gather(op.concat([shape, op.constant([-1])], 0), places))
    if all(entry is not None and dim.at_least(entry, 0) for entry in entries):
        filled, target = op.Min(shape, 1), op.concat([op.Max(shape, 1), op.constant([-1])], 0)
    else:  # There may be a -1 already, but then there is no 0.
        filled = op.Min(op.Max(shape, op.Sub(0, shape)), 1)
        extra = op.Sub(op.Mul(op.ReduceMin(filled, [0]), 2), 1)
        target = op.concat([op.Add(shape, op.Sub(1, filled)), extra], 0)
    emptied = op.Expand(op.Reshape(x, target), op.concat([filled, op.constant([1])], 0))
    # Fixed lengths are restated, since a parser may have lost them on the way.
    return op.Reshape(emptied, [entry if isinstance(entry, int) and entry > 0 else 0 for entry in entries])


@lowering("repeat", "Expand Tile", "operator")
def repeat(node: Node, op: Builder) -> Results:
    """Before 7.0 there is no Expand or Tile. Copies are concatenated."""
    x = node.inputs[0]
    x = op.unsqueeze(x, range(node.output.rank - x.rank))
    for axis in range(x.rank):
        if node.output.dims[axis] != x.dims[axis]:
            copies = node.output.size(axis) // x.size(axis)
            op.afford(nodes=copies)
            x = op.concat([x] * copies, axis)
    return x


@decomposition("generated-tensor", "ConstantOfShape EyeLike")
def generated_tensor(node: Node, op: Builder) -> Results:
    """EyeLike compares row and column numbers, and a ConstantOfShape of static shape is stored."""
    if node.op == "ConstantOfShape":
        op.afford(node.output.count)
        return op.constant(np.full(node.output.sizes, fill_value(node)))
    x = node.inputs[0]
    return op.cast(op.Equal(op.Add(op.positions(x, 0), node.attr("k")), op.positions(x, 1)), node.output.dtype)


@decomposition("trilu", "Trilu", cures="trilu-floats")
def trilu(node: Node, op: Builder) -> Results:
    """Trilu is a Where on a mask made from row and column numbers."""
    x = node.inputs[0]
    diagonal = op.positions(x, -2)
    diagonal = op.Add(diagonal, op.reshape(node.inputs[1], [])) if node.input(1) else diagonal
    dropped = (op.Less if node.attr("upper") else op.Greater)(op.positions(x, -1), diagonal)
    return op.Where(dropped, 0, x)


@decomposition("blocks", "DepthToSpace SpaceToDepth", cures="kernel")
def blocks(node: Node, op: Builder) -> Results:
    """The CRD order where the opset has only DCR, and integer data, become Reshape, Transpose and Reshape."""
    x, block, crd = node.inputs[0], node.attr("blocksize"), node.attr("mode") == "CRD"
    height, width = op.length(x, 2), op.length(x, 3)
    if node.op == "DepthToSpace":
        depth = x.size(1) // block**2
        split = op.reshape(x, [0, *([depth, block, block] if crd else [block, block, depth]), height, width])
        moved = op.transpose(split, [0, 1, 4, 2, 5, 3] if crd else [0, 3, 4, 1, 5, 2])
        return op.reshape(moved, [0, depth, op.times(height, block), op.times(width, block)])
    rows, columns = op.over(height, block), op.over(width, block)
    moved = op.transpose(
        op.reshape(x, [0, 0, rows, block, columns, block]), [0, 1, 3, 5, 2, 4] if crd else [0, 3, 5, 1, 2, 4]
    )
    return op.reshape(moved, [0, op.times(op.length(x, 1), block**2), rows, columns])


@lowering("strided-slice", "Slice", "unspellable")
def strided_slice(node: Node, op: Builder) -> Results:
    """Before opset 10 a Slice has no steps, so a strided one becomes a Gather."""
    x = node.inputs[0]
    for axis, (start, end, step) in fixed_cuts_of(node).items():
        if step == 1:
            x = op.slice(x, axis, start, end)
            continue
        first, count = resolve_cut(Cut(start, end, step), x.size(axis)) or (None, None)
        assert isinstance(first, int) and isinstance(count, int)
        x = op.Gather(x, first + step * np.arange(count), axis=axis)
    return x


@lowering("plain-lengths", "ConstantOfShape Expand Pad Reshape Resize Slice Tile", "obscure-length")
def plain_lengths(node: Node, op: Builder) -> Results:
    """A parser may not see that a comparison or a Min always ends alike, and a Conv needs to know its channels.

    The fixed sizes become constants.
    """

    def stated(sizes: Value) -> Value:
        parts = []
        for is_fixed, group in groupby(enumerate(elements_of(sizes)), lambda entry: isinstance(entry[1], int)):
            places, numbers = zip(*group)
            parts.append(op.constant(numbers, sizes.dtype) if is_fixed else op.Gather(sizes, list(places)))
        return op.concat(parts, 0)

    obscure = [x for x in sizing_inputs(node) if obscures_a_fixed_size(x)]
    return op.with_inputs(node, [stated(x) if x in obscure else x for x in node.inputs])
