"""Shapes for the releases that compute them only on vectors of integers, with few kinds of layer."""

import math
from functools import cache, reduce

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.elementwise import BROADCASTING, COMPARISONS
from onnxfit.ops.reduction import reduced_axes
from onnxfit.ops.registry import KERNELS
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import ANY, Effect, Refusal, Results, lowering
from onnxfit.rules.lower.ratios import MOVING, Ratios

_MOST_TERMS = 8  # As many as a shape has lengths.
_ON_EACH_ELEMENT = frozenset({*BROADCASTING.split(), "Abs", "Cast", "Ceil", "Floor", "Neg", "Not"})


def _leaves_the_floats(node: Node, context: Context) -> bool:
    return node.inputs[0].dtype in dtypes.FLOATS and node.output.dtype not in dtypes.FLOATS


@lowering(
    "integer-shapes",
    ("Cast", *COMPARISONS),
    "float-shape half-shape half-shape-unsure shape-comparison shape-truth",
    rank=-2,
    applies=_leaves_the_floats,
)
def integer_shapes(node: Node, op: Builder) -> Results:
    """Up to 8.2, every step of computing a shape is retyped to INT32, so `int(height * 0.5)` comes out as 0.

    The floats become ratios of integers, and a square root is found by Newton's method. Where that would not round
    as the floats do, as in a resize that keeps the aspect ratio, float32 is computed bit for bit in integers.
    """
    ratios = Ratios(op)
    if node.op in COMPARISONS:
        return getattr(op, node.op)(*ratios.compared(*node.inputs))
    if node.output.dtype == dtypes.BOOL:
        return op.cast(ratios.of(node.inputs[0]).numerator, dtypes.BOOL)
    return op.cast(ratios.truncated(node.inputs[0]), node.output.dtype)


def _gives_floats(node: Node, context: Context) -> bool:
    return node.output.dtype in dtypes.FLOATS


@lowering("integer-choice", "Cast Where", "half-shape half-shape-unsure shape-select", applies=_gives_floats)
def integer_choice(node: Node, op: Builder) -> Results:
    """Where a shape cannot pass through a choice between floats, or through half precision, their numerators do."""
    ratio, dtype = Ratios(op).of(node.output), node.output.dtype
    if not ratio.exact or not isinstance(ratio.denominator, int):
        raise Refusal("its floats are rounded")
    return op.Div(op.cast(ratio.numerator, dtype), ratio.denominator)


def _is_on_integers(node: Node, context: Context) -> bool:
    return node.inputs[0].dtype not in dtypes.FLOATS


@lowering(
    "shape-layers",
    "Cast Not Range ReduceL1 ReduceMean",
    "shape-operator shape-layer shape-mean shape-range shape-cast",
    applies=_is_on_integers,
)
def shape_layers(node: Node, op: Builder) -> Results:
    """Up to 8.2 a shape cannot go through Not, a mean or a Cast of BOOL, nor in 7 through Range. Arithmetic can."""
    x = node.inputs[0]
    if node.op == "Cast":
        return op.Where(x, op.constant(1, node.output.dtype), 0)
    if node.op == "Not":
        return op.Less(op.Where(x, op.constant(1), 0), 1)
    if node.op == "Range":
        return op.Add(op.Mul(op.constant(np.arange(node.output.count), x.dtype), node.inputs[2]), x)
    axes = reduced_axes(node)
    total = op.ReduceSum(op.Abs(x) if node.op == "ReduceL1" else x, axes, keepdims=node.attr("keepdims"))
    return total if node.op == "ReduceL1" else op.Div(total, math.prod(map(x.size, axes)))


def _multiplies_a_short_vector(node: Node, context: Context) -> bool:
    return node.output in context.shape_tensors and node.output.rank <= 1 and 0 < node.inputs[1].size(0) <= _MOST_TERMS


@lowering(
    "shape-product",
    "MatMul",
    "type matrix-shape shape-layer shape-operator",
    rank=-4,
    applies=_multiplies_a_short_vector,
)
def shape_product(node: Node, op: Builder) -> Results:
    """A MatMul cannot take part in computing a shape. With a vector, it is a sum of a few products."""
    a, b = node.inputs
    return reduce(op.Add, (op.Mul(op.Gather(a, k, axis=-1), op.Gather(b, k)) for k in range(b.size(0))))


def _holds_integers(x: Value) -> bool:
    return x.dtype in dtypes.INTEGERS or (x.symbolic is not None and None not in x.symbolic.tolist())


def _reads_lengths(node: Node, context: Context) -> bool:
    x = node.inputs[0]
    return node.output in context.shape_tensors and x.rank == 1 and x.is_static and _holds_integers(x)


@lowering("shape-arg-extreme", "ArgMax ArgMin", "shape-layer shape-operator", rank=-4, applies=_reads_lengths)
def shape_arg_extreme(node: Node, op: Builder) -> Results:
    """An ArgMax cannot take part in computing a shape. It is the least place at which the maximum stands."""
    x, keep = op.cast(node.inputs[0], dtypes.INT64), node.attr("keepdims")
    is_extreme = op.Equal(x, (op.ReduceMax if node.op == "ArgMax" else op.ReduceMin)(x, [0]))
    pick, elsewhere = (op.ReduceMax, 0) if node.attr("select_last_index") else (op.ReduceMin, x.count)
    return pick(op.Where(is_extreme, op.positions(x, 0), elsewhere), [0], keepdims=keep)


@lowering("shape-reciprocal", "Reciprocal", "shape-layer shape-unary", Effect.ROUNDING)
def shape_reciprocal(node: Node, op: Builder) -> Results:
    """A Reciprocal cannot take part in computing a shape on 8.4 and 8.5, and a Div can."""
    return op.Div(1, node.inputs[0])


def _gives_vectors(node: Node, context: Context) -> bool:
    return all(len(value.shape or ()) <= 1 for value in node.outputs)


@lowering("flat-shapes", ANY, "matrix-shape", rank=-3, applies=_gives_vectors)
def flat_shapes(node: Node, op: Builder) -> Results:
    """Up to 8.4 a shape tensor has one axis at most, and PyTorch arranges padding in a matrix.

    The same elements are gathered from vectors.
    """

    @cache
    def flat(value: Value) -> Value:
        maker = value.producer
        if value.is_constant:
            return op.constant(value.array.reshape(-1))
        if value.rank <= 1 and maker is not node:
            return op.reshape(value, [value.count])
        if maker is not None and maker.op in _ON_EACH_ELEMENT:
            spread = [op.Gather(flat(x), np.broadcast_to(_places(x), value.sizes).reshape(-1)) for x in maker.inputs]
            return op.with_inputs(maker, spread)[0]
        if maker is None or maker.op not in MOVING:
            raise Refusal(f"'{value.name}' is not made by only moving and combining lengths")
        sources = list(dict.fromkeys(maker.inputs if maker.op == "Concat" else maker.inputs[:1]))
        starts = dict(zip(sources, np.cumsum([0, *(x.count for x in sources)])))
        moved = KERNELS[maker.op](maker, lambda x: starts[x] + _places(x) if x in starts else x.array)
        places = moved[maker.outputs.index(value)] if isinstance(moved, list) else moved
        return op.Gather(op.concat([flat(x) for x in sources], 0), np.reshape(places, -1))

    return [op.reshape(flat(value), value.sizes) for value in node.outputs]


def _places(value: Value) -> Array:
    return np.arange(value.count).reshape(value.sizes)
