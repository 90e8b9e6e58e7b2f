"""Constant scales and offsets: chains of them, and their fusion into the layers beside them."""

from typing import NamedTuple

import numpy as np

from onnxfit.graph import dtypes
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.graph.value import Unknown, Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, simplification

AFFINE_OPS = "Add Sub Mul Div Neg BatchNormalization"

_STEPS = frozenset(
    [
        "Cast",
        "Ceil",
        "DynamicQuantizeLinear",
        "Equal",
        "Floor",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Mod",
        "QuantizeLinear",
        "Range",
        "Round",
        "Sign",
    ]
)
_SMOOTH = frozenset(
    [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Neg",
        "Clip",
        "Min",
        "Max",
        "ReduceMin",
        "ReduceMax",
        "Concat",
        "Unsqueeze",
        "Squeeze",
        "Reshape",
    ]
)
_MOST_CONSTANT_BYTES = 1 << 20


class Affine(NamedTuple):
    """`x * scale + offset`, with the constants in float64."""

    x: Value
    scale: Array
    offset: Array


def affine_of(node: Node | None) -> Affine | None:
    if node is None or node.op not in AFFINE_OPS.split() or node.output.dtype not in (dtypes.FLOAT, dtypes.FLOAT16):
        return None
    if node.op == "Neg":
        return Affine(node.inputs[0], -np.ones(()), np.zeros(()))
    if node.op == "BatchNormalization":
        return _batch_norm(node)
    a, b = node.inputs
    x, constant = (b, a) if a.is_constant else (a, b)
    if x.is_constant or not constant.is_constant or constant.nbytes > _MOST_CONSTANT_BYTES:
        return None
    c, one, zero = constant.array.astype(np.float64), np.ones(()), np.zeros(())
    if not np.isfinite(c).all() or (node.op == "Div" and (x is b or not c.all())):
        return None
    if node.op in ("Mul", "Div"):
        return Affine(x, c if node.op == "Mul" else 1 / c, zero)
    return Affine(x, one, c) if node.op == "Add" else Affine(x, one, -c) if x is a else Affine(x, -one, c)


def _batch_norm(node: Node) -> Affine | None:
    x, *parameters = node.inputs
    if node.attr("training_mode") or any(node.outputs[1:]) or not node.attr("spatial", 1):
        return None
    if not all(value.is_constant for value in parameters):
        return None
    gamma, beta, mean, variance = (value.array.astype(np.float64) for value in parameters)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.attr("epsilon"))
    shape = (-1, *[1] * (x.rank - 2))
    return Affine(x, scale.reshape(shape), (beta - mean * scale).reshape(shape)) if np.isfinite(scale).all() else None


def feeds_a_step(value: Value, depth: int = 4) -> bool:
    """Whether rounding or a comparison follows, which would turn a change in the last bit into a whole step."""
    return any(
        node.op in _STEPS or (depth and node.op in _SMOOTH and feeds_a_step(node.output, depth - 1))
        for node in value.consumers
    )


def stored(op: Builder, exact: Array, dtype: int, name: str = "const") -> Value:
    """A computed constant, provided that its type can hold it."""
    with np.errstate(over="ignore"):
        rounded = np.asarray(exact).astype(dtypes.to_numpy(dtype))
    largest = float(np.abs(exact).max(initial=0))
    if not np.isfinite(rounded).all() or 0 < largest < float(np.finfo(rounded.dtype).tiny) * 16:
        raise Unknown("the fused constant does not fit its type")
    return op.constant(rounded, name=name)


@simplification("arithmetic-chain", "Add Sub Mul Div Neg", Effect.ROUNDING, rank=2)
def arithmetic_chain(node: Node, op: Builder) -> Results | None:
    """A run of Add, Sub, Mul and Div by constants becomes at most one Mul and one Add.

    Not in half precision, not before rounding or a comparison, and not if a small offset such as an epsilon
    would be lost in a larger one.
    """
    whole, length = affine_of(node), 1
    if whole is None or node.output.dtype != dtypes.FLOAT:
        return None
    largest = max(whole.scale.size, whole.offset.size)
    while (
        len(whole.x.uses) == 1 and not whole.x.made_by("BatchNormalization") and (inner := affine_of(whole.x.producer))
    ):
        carried = inner.offset * whole.scale
        largest = max(largest, inner.scale.size, inner.offset.size)
        if np.broadcast(inner.scale, carried, whole.offset).size > largest or _loses_an_offset(carried, whole.offset):
            break
        whole, length = Affine(inner.x, inner.scale * whole.scale, carried + whole.offset), length + 1
        negated = (whole.scale == -1).all() and whole.scale.size == 1
        scales, shifts = (
            not negated and ((whole.scale != 1).any() or whole.scale.ndim),
            whole.offset.any() or whole.offset.ndim,
        )
        if bool(scales) + bool(shifts or negated) < length and not feeds_a_step(node.output):
            x = op.Mul(whole.x, stored(op, whole.scale, dtypes.FLOAT)) if scales else whole.x
            # A scale of -1 is left out, so the offset has to bring its axes.
            offset = stored(op, whole.offset * -whole.scale if negated else whole.offset, dtypes.FLOAT)
            return op.Sub(offset, x) if negated else op.Add(x, offset) if shifts else x
    return None


def _loses_an_offset(a: Array, b: Array) -> bool:
    small, large = np.minimum(np.abs(a), np.abs(b)), np.maximum(np.abs(a), np.abs(b))
    # A large offset that is added and taken away again is a way to round.
    return bool(((small > 0) & ((small < large * 1e-3) | (large > 1024))).any())
