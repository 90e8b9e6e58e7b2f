"""Conv and ConvTranspose in the forms that a release does not take."""

import numpy as np

from onnxfit.analysis.assumptions import Need
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.ops.windows import trims_of, windows_of
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, lowering
from onnxfit.rules.lower.padding import cropped, padded_with


def with_bias(op: Builder, node: Node, result: Value) -> Value:
    bias = node.input(2)
    return op.Add(result, op.unsqueeze(bias, range(1, node.inputs[1].rank - 1))) if bias else result


@lowering("computed-bias", "Conv ConvTranspose", "constant-bias deconvolution-bias", rank=-1)
def computed_bias(node: Node, op: Builder) -> Results:
    """Up to 8.4 a convolution's bias has to be a constant, so one that is computed is added separately."""
    return with_bias(op, node, op.like(node, B=None)[0])


@lowering("fixed-channels", "BatchNormalization Conv ConvTranspose", "dynamic-channels")
def fixed_channels(node: Node, op: Builder) -> Results:
    """These layers need a fixed number of channels. Their weights tell the number, and a Reshape states it."""
    x, weights = node.inputs[:2]
    channels = weights.size(1) * node.attr("group") if node.op == "Conv" else weights.size(0)
    return op.like(node, op.Reshape(x, [0, channels, *[0] * (x.rank - 2)]))


@lowering("dilated-deconvolution", "ConvTranspose", "deconvolution-dilation deconvolution-strided")
def dilated_deconvolution(node: Node, op: Builder) -> Results:
    """Up to 7.0, and with strides on RTX, a ConvTranspose cannot be dilated. Zeros go between its kernel's taps."""
    weights, dilations = node.inputs[1].array, node.ints("dilations")
    op.assume(Need.FINITE, node.inputs[0])  # An infinity that meets one of the zeros gives NaN.
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(weights.shape[2:], dilations)]
    spread = np.zeros((*weights.shape[:2], *extents), weights.dtype)
    spread[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weights
    return op.like(
        node, node.inputs[0], op.constant(spread, name=node.inputs[1].name), dilations=None, kernel_shape=extents
    )


@lowering("deconvolution-padding", "ConvTranspose", "deconvolution-padding deconvolution-1d deconvolution-3d")
def deconvolution_padding(node: Node, op: Builder) -> Results:
    """`output_shape`, `auto_pad` and `output_padding` become plain `pads`, or else a Slice and rows of zeros."""
    trims = trims_of(node)
    plain = {"auto_pad": None, "output_shape": None, "output_padding": None}
    if all(after >= 0 for _, after in trims):
        (result,) = op.like(node, pads=[pair[side] for side in (0, 1) for pair in trims], **plain)
        if op.is_accepted(result):
            return result
    (result,) = op.like(node, B=None, pads=None, **plain)
    for axis, (_, after) in enumerate(trims, start=2):
        result = padded_with(op, result, axis, 0, max(-after, 0), 0)
    cuts = [(-before, -max(after, 0)) for before, after in trims]
    return with_bias(op, node, cropped(op, result, [(0, 0), (0, 0), *cuts]))


@lowering("large-kernel", "Conv", "window-volume", Effect.ROUNDING)
def large_kernel(node: Node, op: Builder) -> Results:
    """A Conv whose kernel has 100,000 elements or more becomes the sum of two with half of it each."""
    (x, weights), windows = node.inputs[:2], windows_of(node)
    for axis, window in enumerate(windows, start=2):
        x = padded_with(op, x, axis, window.before, window.after, 0)
    axis, window = max(enumerate(windows, start=2), key=lambda entry: entry[1].kernel)
    half = window.kernel // 2
    first = op.slice(x, axis, 0, (half - window.kernel) * window.dilation), op.slice(weights, axis, 0, half)
    second = op.slice(x, axis, half * window.dilation), op.slice(weights, axis, half)
    parts = [op.like(node, *pair, B=None, pads=None, auto_pad=None, kernel_shape=None)[0] for pair in (first, second)]
    return with_bias(op, node, op.Add(*parts))
