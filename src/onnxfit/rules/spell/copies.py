"""Copies of a tensor that TensorRT-RTX's builder does not optimise away."""

from onnxfit.graph import dtypes
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder


def copied(op: Builder, x: Value) -> Value:
    if x.dtype in (dtypes.INT32, dtypes.INT64) and op.context.opset < 12:  # Max takes no integers yet.
        return op.Neg(op.Neg(x))
    return (op.Or if x.dtype == dtypes.BOOL else op.Max)(x, x)


def stored(op: Builder, x: Value) -> Value:
    """The builder fuses a Max into a Conv before it, and sees through a Tile. Together they hold."""
    return op.Tile(copied(op, x), [1] * x.rank) if x.shape else copied(op, x)


def unfused(op: Builder, x: Value) -> Value:
    """The builder fuses no floats across a change of rank, and keeps that if `x - 0` is computed in between."""
    return op.squeeze(op.Sub(op.unsqueeze(x, [0]), 0), [0])
