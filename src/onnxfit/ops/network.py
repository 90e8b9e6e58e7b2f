"""Matrix products, normalisations and other layers."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnxfit.graph import dim
from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.ops.elementwise import broadcast_shapes
from onnxfit.ops.registry import Partial, Reader, kernel, kernel_condition, shape_rule, split_shape_rule

_MOST_FOLDED_PRODUCTS = 1 << 24


@shape_rule("MatMul MatMulInteger")
def matmul_shape(node: Node) -> Partial:
    a, b = node.inputs[0].dims, node.inputs[1].dims
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@split_shape_rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss_shapes(node: Node) -> Sequence[Partial]:
    """There is a loss for each label. Runtimes take fewer labels than scores."""
    scores, labels = node.inputs[:2]
    return [labels.dims if node.attr("reduction") == "none" else (), scores.dims]


def ordered_matmul(a: Array, b: Array) -> Array:
    """A matrix product summed in a fixed order. BLAS picks its order by processor."""
    if a.dtype.kind == "f":
        a, b = a.astype(np.float64), b.astype(np.float64)
    total = a[..., :, :1] * b[..., :1, :]
    for k in range(1, a.shape[-1]):
        total += a[..., :, k : k + 1] * b[..., k : k + 1, :]
    return total


@kernel("MatMul")
def matmul(node: Node, read: Reader) -> Array:
    a, b = map(read, node.inputs)
    return ordered_matmul(np.atleast_2d(a), b[:, None] if b.ndim == 1 else b).reshape(node.output.sizes)


@kernel_condition("MatMul")
def product_is_small(node: Node) -> bool:
    return 0 < node.output.count * node.inputs[0].size(-1) <= _MOST_FOLDED_PRODUCTS


def einsum_labels(node: Node) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and of the result."""
    if not isinstance(node.attr("equation"), str):
        raise ValueError("an Einsum has no equation")
    left, arrow, right = node.attr("equation").replace(" ", "").partition("->")
    operands = [_labels(term, x.rank) for term, x in zip(left.split(","), node.inputs, strict=True)]
    hidden = len({label for labels in operands for label in labels if label[0] == "."})
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    return operands, _labels(right, len(right.replace("...", "")) + hidden)


def _labels(term: str, rank: int) -> list[str]:
    """An ellipsis becomes labels that count from the right, as broadcasting does."""
    head, dots, tail = term.partition("...")
    hidden = rank - len(head) - len(tail) if dots else 0
    return [*head, *(f".{index}" for index in range(hidden, 0, -1)), *tail]


@shape_rule("Einsum")
def einsum_shape(node: Node) -> Partial:
    operands, wanted = einsum_labels(node)
    axes = [pair for labels, x in zip(operands, node.inputs) for pair in zip(labels, x.dims, strict=True)]
    return [reduce(dim.broadcast, (size for label, size in axes if label == kept)) for kept in wanted]


@shape_rule("Gemm")
def gemm_shape(node: Node) -> Partial:
    return node.inputs[0].dims[1 if node.attr("transA") else 0], node.inputs[1].dims[0 if node.attr("transB") else 1]


@split_shape_rule("BatchNormalization")
def batch_norm_shapes(node: Node) -> Sequence[Partial]:
    dims = node.inputs[0].dims
    return [dims, *[dims[1:2]] * 4]


@split_shape_rule("LayerNormalization")
def layer_norm_shapes(node: Node) -> Sequence[Partial]:
    x = node.inputs[0]
    axis = x.axis(node.attr("axis"))
    return [x.dims, *[x.dims[:axis] + (1,) * (x.rank - axis)] * 2]


@split_shape_rule("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization")
def skip_norm_shapes(node: Node) -> Sequence[Partial]:
    dims = node.inputs[0].dims
    return [dims, (*dims[:-1], 1), (*dims[:-1], 1), dims]


@split_shape_rule("DynamicQuantizeLinear")
def dynamic_quantize_shapes(node: Node) -> Sequence[Partial]:
    return [node.inputs[0].dims, (), ()]


@split_shape_rule("GRU LSTM RNN")
def recurrent_shapes(node: Node) -> Sequence[Partial]:
    first, second, _ = node.inputs[0].dims
    directions, hidden = 2 if node.attr("direction") == "bidirectional" else 1, node.inputs[2].dims[-1]
    if node.attr("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


@shape_rule("STFT")
def stft_shape(node: Node) -> Partial:
    (batch, samples, *_), (step,) = node.inputs[0].dims, node.ints("frame_step")
    (length,) = node.ints("frame_length") or [node.inputs[2].size(0)]
    return batch, (samples - length) // step + 1, length // 2 + 1 if node.attr("onesided") else length, 2


@shape_rule("GridSample")
def grid_sample_shape(node: Node) -> Partial:
    return node.inputs[0].dims[:2] + node.inputs[1].dims[1:-1]


@shape_rule("RoiAlign")
def roi_align_shape(node: Node) -> Partial:
    return node.inputs[1].dims[0], node.inputs[0].dims[1], node.attr("output_height"), node.attr("output_width")
