"""Convolutions and pools."""

import math

import numpy as np

from probes.builder import maker
from probes.tensors import derive, is_static, require, volume

_FLOATS = "float32 float16"


def image(b, types=_FLOATS, static=(1,), **options):
    rank = b.pick(4, 4, 4, 4, 3, 3, 5, odd=(3, 5, 6))
    least = dict.fromkeys(range(2, rank), 3) if rank < 5 and not b.values and not b.odd() else {}
    return b.data(rank, types=types, static=static, least=least, **options)


def geometry(b, x, is_pool=False, dilates=True):
    """Attributes that put at least one window on the image."""
    kernel = [b.between(1, min(length, 3)) if b.odd() else min(length, b.pick(2, 3)) for length in x.least[2:]]
    strides = b.maybe([b.pick(1, 2, 2, odd=(3,)) for _ in kernel])
    options = {"kernel_shape": kernel, "strides": strides}
    if b.chance(0.2):
        options["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        # Implementations differ on what SAME means when it asks for negative padding.
        options["strides"] = strides and [min(pair) for pair in zip(strides, kernel)]
        return options
    if dilates and b.chance(0.15 if is_pool else 0.5):
        options["dilations"] = [b.pick(1, 2) if 2 * k - 1 <= length else 1 for k, length in zip(kernel, x.least[2:])]
    begins, ends = ([b.between(0, k - 1 if is_pool else 2) for k in kernel] for _ in range(2))
    return options | {
        "pads": b.maybe(begins + begins, begins + begins, begins + ends),
        "auto_pad": b.pick(None, odd=("NOTSET",)),
    }


def _huge(b):
    """TensorRT takes windows of fewer than 100,000 elements."""
    kernel = b.pick([400, 250], [399, 250])
    b.subject = b.tensor([1, 1, 400, 251], np.float32, usual="input")
    return b.subject, kernel


def _kernel_and_group(b, kernel, group):
    return {"kernel_shape": b.pick(kernel, kernel, None), "group": group if group > 1 else b.maybe(1)}


def _weights(b, shape, fan_in):
    bound = 1 / math.sqrt(fan_in)
    return b.tensor(shape, span=(-bound, bound))


@maker("Conv FusedConv")
def conv(b, op):
    if op == "Conv" and not b.values and b.chance(0.03):
        x, kernel = _huge(b)
        return b.node(op, x, _weights(b, [1, 1, *kernel], 1e7), kernel_shape=kernel)
    x = image(b, _FLOATS if op == "Conv" else "float32")
    options, channels = geometry(b, x), x.shape[1]
    group = b.pick(1, 1, channels, 2 if channels % 2 == 0 else 1)
    kernel, maps = options.pop("kernel_shape"), group * b.pick(1, 2, 3)
    if not b.values and b.chance(0.04):  # Channels that are declared dynamic.
        x = b.subject = b.input(x.samples, [x.shape[0], (channels, channels), *x.shape[2:]])
    if b.dynamic and not b.values and b.chance(0.08):
        maps = (maps, 2 * maps)
    weights = _weights(b, [maps, channels // group, *kernel], channels // group * math.prod(kernel))
    bias = b.tensor([maps]) if b.chance(0.6) else None
    if op == "FusedConv":
        options |= {"domain": "com.microsoft", "activation": b.pick("Relu", "Sigmoid")}
    return b.node(op, x, weights, bias, **_kernel_and_group(b, kernel, group), **options)


@maker("ConvTranspose")
def conv_transpose(b, op):
    x = image(b)
    options, channels = geometry(b, x), x.shape[1]
    group, maps, kernel = b.pick(1, 1, channels), b.pick(1, 2), options.pop("kernel_shape")
    strides = options["strides"] or [1] * len(kernel)
    if b.chance(0.35):
        options["output_padding"] = [b.between(0, stride - 1) for stride in strides]
    if is_static(x.shape[2:]) and b.chance(0.15):
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, options.get("dilations", [1] * len(kernel)))]
        full = [(length - 1) * stride + span for length, stride, span in zip(x.shape[2:], strides, spans)]
        options |= {"output_shape": [n + b.between(-2, stride - 1) for n, stride in zip(full, strides)], "pads": None}
        require(min(options["output_shape"]) > 0)
    weights, bias = (
        _weights(b, [channels, maps, *kernel], channels),
        b.tensor([maps * group]) if b.chance(0.6) else None,
    )
    return b.node(op, x, weights, bias, **_kernel_and_group(b, kernel, group), **options)


@maker("DeformConv")
def deform_conv(b, op):
    x = b.data(4, types="float32", static=[1], least={2: 3, 3: 3})
    pad, stride = b.pick(0, 1), b.pick(1, 2)
    size = [derive(lambda n: (n + 2 * pad - 2) // stride + 1, length) for length in x.shape[2:]]
    offsets = b.tensor([x.shape[0], 8, *size], span=(-1, 1), usual="input")
    mask = b.tensor([x.shape[0], 4, *size], span=(0, 1), usual="input") if b.chance(0.5) else None
    weights, bias = _weights(b, [2, x.shape[1], 2, 2], 16), b.tensor([2]) if b.chance(0.5) else None
    return b.node(
        op, x, weights, offsets, bias, mask, kernel_shape=b.maybe([2, 2]), pads=[pad] * 4, strides=[stride] * 2
    )


@maker("AveragePool LpPool MaxPool")
def pool(b, op):
    if op != "LpPool" and not b.values and b.chance(0.03):
        x, kernel = _huge(b)
        return b.node(op, x, kernel_shape=kernel)
    outputs = 2 if op == "MaxPool" and b.odd() else 1
    x = image(b, None if op == "MaxPool" else _FLOATS, static=(), distinct=outputs == 2)
    options = geometry(b, x, is_pool=True)
    if x.rank > 5:  # These go to ONNX's reference, which is trusted only with plain windows.
        return b.node(op, x, kernel_shape=options["kernel_shape"])
    if options["auto_pad"] in (None, "NOTSET"):
        options["ceil_mode"] = b.maybe(0, 1)
    if outputs == 2:
        options["storage_order"] = b.maybe(0, 1)
    return b.node(op, x, count_include_pad=b.maybe(0, 1), p=b.maybe(1, 2, odd=(3,)), outputs=outputs, **options)


@maker("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(b, op):
    x = _huge(b)[0] if op != "GlobalLpPool" and not b.values and b.chance(0.05) else image(b, static=())
    return b.node(op, x, p=b.maybe(1, 2, 3))


@maker("MaxUnpool")
def max_unpool(b, op):
    require(not b.values)
    shape = [(1, 2) if b.dynamic else 1, 2, b.pick(2, 4), b.pick(4, (4, 6) if b.dynamic else 6)]
    x = b.subject = b.tensor(shape, np.float32, usual="input")
    values, indices = b.emit("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    return b.node(op, values, indices, b.maybe(shape), kernel_shape=[2, 2], strides=[2, 2])


@maker("Col2Im")
def col2im(b, op):
    require(not b.values)
    size, pad, stride = [b.pick(3, 4), b.pick(3, 5)], b.pick(0, 1), b.pick(1, 2)
    blocks = volume([(length + 2 * pad - 2) // stride + 1 for length in size])
    x = b.subject = b.tensor([(1, 2) if b.dynamic else 1, 4 * b.pick(1, 2), blocks], np.float32, usual="input")
    return b.node(op, x, size, [2, 2], pads=[pad] * 4, strides=[stride] * 2)


@maker("LRN")
def lrn(b, op):
    x = b.data(b.pick(4, odd=(3, 4, 5)), types=_FLOATS, least={1: b.pick(1, 4, odd=(18,))})
    size = b.pick(1, 3, 5, 15, 17, 4)
    return b.node(op, x, size=size, alpha=b.pick(0.5, 1.0, odd=(None,)), beta=b.maybe(0.5, 1.0), bias=b.maybe(2.0))
