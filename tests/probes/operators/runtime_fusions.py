"""What ONNX Runtime's optimiser leaves in a model. FusedConv, FusedGemm and FusedMatMul are beside their layers."""

import numpy as np

from probes.builder import maker


@maker("BiasGelu FastGelu QuickGelu")
def fused_gelu(b, op):
    x = b.data((1, 4), types="float32", static=[-1])
    if op == "QuickGelu":
        return b.node(op, x, domain="com.microsoft", alpha=b.maybe(1.0, 1.702))
    bias = b.tensor(x.shape[-1:]) if op == "BiasGelu" or b.chance(0.5) else None
    return b.node(op, x, bias, domain="com.microsoft")


@maker("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_layer_norm(b, op):
    x = b.data(3, types="float32", static=[-1], least={-1: 3})
    parameters = [b.tensor(x.shape[-1:]) for _ in range(b.between(1, 2 if "Simplified" in op else 3))]
    return b.node(op, x, b.tensor(x.shape, usual="input"), *parameters, domain="com.microsoft", epsilon=1e-3)


@maker("MultiHeadAttention")
def multi_head_attention(b, op):
    shape = [b.pick(1, 2), (2, 3) if b.dynamic else 3, 8]
    b.subject, key, value = (b.tensor(shape, np.float32, (-1, 1), "input") for _ in range(3))
    options = {"num_heads": b.pick(1, 2), "scale": b.maybe(0.5), "unidirectional": b.maybe(0, 1)}
    return b.node(op, b.subject, key, value, b.maybe(b.tensor([24])), domain="com.microsoft", **options)


@maker("EmbedLayerNormalization")
def embed_layer_norm(b, op):
    shape = [b.pick(1, 2), (2, 3) if b.dynamic else 3]
    words, segments = (b.tensor(shape, np.int32, (0, last), "input") for last in (4, 1))
    tables = [b.tensor(shape, np.float32) for shape in ([5, 4], [3, 4], [2, 4], [4], [4])]
    return b.node(op, words, segments, *tables, domain="com.microsoft", epsilon=1e-3, outputs=2)[0]


@maker("MatMulIntegerToFloat")
def integer_product(b, op):
    x = b.data((2, 3), (0, 9), types="uint8", static=[-1])
    weights, scales = b.tensor([x.shape[-1], 3], np.int8), [np.float32(0.5), np.float32(b.pick(0.25, [0.25, 1, 2]))]
    return b.node(op, x, weights, *scales, b.maybe(np.uint8(3)), domain="com.microsoft")
