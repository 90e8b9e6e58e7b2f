"""Operators that work along axes."""

from math import inf

import numpy as np

from probes.builder import POSITIVE, SPAN, maker
from probes.graph import schema_of
from probes.tensors import require

_SPANS = {"ReduceLogSum": POSITIVE, "ReduceProd": (-1.5, 1.5)}


@maker("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@maker("ReduceSumSquare")
def reduce(b, op):
    # How a root or a logarithm is rounded to an integer is not defined.
    types = "float32 float16 float64" if "Log" in op or op == "ReduceL2" else None
    special = (b.pick(-inf, 100),) if op in ("ReduceMax", "ReduceLogSumExp") and b.odd() else ()
    x = b.data(b.pick((1, 6), odd=((0, 2),)), _SPANS.get(op, SPAN), types=types, special=special)
    axes = b.axes(x.rank) if x.rank and b.chance(0.8) else None
    if not axes and "axes" not in schema_of(op, b.opset).attributes:
        axes = b.pick(None, [])
    return b.node(op, x, axes=axes, keepdims=b.maybe(0, 0, 1), noop_with_empty_axes=b.maybe(0, odd=(1,)))


@maker("ArgMax ArgMin")
def arg(b, op):
    last = b.maybe(0, 1) if b.opset >= 12 else None
    # TensorRT does not say how it breaks a tie, so there is one only where the node asks for the last.
    x = b.data(b.pick((1, 6), odd=(1, 6)), distinct=True, special=(5, 5, -5, -5) * 10 if last else ())
    return b.node(op, x, axis=b.axis(x.rank) or b.maybe(0), keepdims=b.maybe(0, 1), select_last_index=last)


@maker("TopK")
def top_k(b, op):
    if not b.values and b.chance(0.06):
        k = b.pick(1024, 1025, 3840, 3841)
        x = b.subject = b.tensor([1, 3900], np.float32, usual="input")
        return b.node(op, x, k=[k] if b.opset >= 10 else k, outputs=2)
    x = b.data((1, 6), distinct=True)
    axis = b.maybe(b.axis(x.rank))
    place = -1 if axis is None else axis
    k = b.pick(1, b.between(1, x.least[place]), x.shape[place])
    return b.node(op, x, k=[k] if b.opset >= 10 else k, axis=axis, largest=b.maybe(0, 1), sorted=b.maybe(1), outputs=2)


@maker("Hardmax LogSoftmax Softmax")
def softmax(b, op):
    is_masked = op != "Hardmax" and b.odd()
    x = b.data(b.pick((1, 6), odd=(1,)), distinct=op == "Hardmax", special=(-inf,) if is_masked else ())
    axis = b.pick(b.axis(x.rank), b.signed(x.rank - 1, x.rank))
    if is_masked and x.least[axis] > 1:
        return b.node(op, x, axis=axis)
    require(x.within(-100, 100))  # A row that is all masked has no answer.
    return b.node(op, x, axis=b.maybe(axis) if x.rank > 1 or b.opset >= 13 else axis)


@maker("CumProd CumSum")
def running_total(b, op):
    x = b.data((1, 5), SPAN if op == "CumSum" else (-1.5, 1.5))
    axis = b.integers(b.axis(x.rank), b.pick(np.int64, np.int32))
    return b.node(op, x, axis, exclusive=b.maybe(0, 1), reverse=b.maybe(0, 1))


@maker("LpNormalization")
def lp_normalization(b, op):
    x = b.data((1, 5), special=(0,) if b.odd() else ())
    return b.node(op, x, axis=b.maybe(b.axis(x.rank)), p=b.maybe(1, 2))


@maker("DFT")
def dft(b, op):
    x = b.data((2, 3), types="float32", static=[1], least={1: 2})
    signal = b.emit("Unsqueeze", x, axes=[-1]) if b.chance(0.5) else b.tensor([*x.shape, 2], usual="input")
    inverse = b.maybe(0, 1)
    onesided = b.maybe(0, 1) if isinstance(signal, str) and not inverse else None
    return b.node(op, signal, dft_length=b.maybe(4, x.shape[1]), axis=1, inverse=inverse, onesided=onesided)


@maker("STFT")
def stft(b, op):
    x, frame = b.data(2, types="float32", least={1: 8}), b.pick(4, 5)
    window = b.tensor([frame], span=(0, 1)) if b.chance(0.6) else None
    length = b.maybe(frame) if window else frame
    return b.node(op, b.emit("Unsqueeze", x, axes=[-1]), b.pick(1, 2), window, length, onesided=b.maybe(0, 1))


@maker("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(b, op):
    x = b.data((2, 4), types="float32", static=[1])
    labels = b.tensor([x.shape[0], *x.shape[2:]], np.int64, (0, x.shape[1] - 1), "input")
    weights, reduction = b.maybe(b.tensor([x.shape[1]], span=POSITIVE)), b.maybe("none", "sum", "mean")
    return b.node(op, x, labels, weights, reduction=reduction, ignore_index=b.maybe(0 if reduction == "sum" else -1))
