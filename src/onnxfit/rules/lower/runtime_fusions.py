"""The operators that ONNX Runtime's optimiser leaves in a saved model."""

import math

from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Refusal, Results, decomposition


def _microsoft(names: str) -> list[str]:
    return [f"com.microsoft.{name}" for name in names.split()]


def _plus(op: Builder, x: Value, *terms: Value) -> Value:
    for term in filter(None, terms):
        x = op.Add(x, term)
    return x


@decomposition("fused-gelu", _microsoft("Gelu BiasGelu FastGelu QuickGelu"), Effect.ROUNDING)
def fused_gelu(node: Node, op: Builder) -> Results:
    """ONNX Runtime's Gelu, BiasGelu, FastGelu and QuickGelu become standard operators."""
    x = _plus(op, *node.inputs)
    if node.op_type == "QuickGelu":
        return op.Mul(x, op.Sigmoid(op.Mul(x, node.attr("alpha", 1.702))))
    return op.Gelu(x, approximate="tanh" if node.op_type == "FastGelu" else None)


@decomposition("fused-layer", _microsoft("FusedConv FusedGemm FusedMatMul"), Effect.ROUNDING)
def fused_layer(node: Node, op: Builder) -> Results:
    """FusedConv, FusedGemm and FusedMatMul become the layer, and its activation or transposes."""
    attrs = {name: value for name, value in node.attrs.items() if not name.startswith("activation")}
    if node.op_type == "FusedMatMul":
        operands = []
        for x, side in zip(node.inputs, "AB"):
            x = op.move_axis(x, 0, -2) if node.attr(f"transBatch{side}") else x
            operands.append(op.move_axis(x, -1, -2) if node.attr(f"trans{side}") and x.rank > 1 else x)
        return op.Mul(op.MatMul(*operands), node.attr("alpha", 1.0))
    if node.op_type == "FusedConv":
        result, parameters = (
            _plus(op, op.Conv(*node.inputs[:3], **attrs), node.input(3)),
            node.attr("activation_params", []),
        )
    else:
        result = op.Gemm(*node.inputs, **attrs)
        parameters = [node.attrs[name] for name in ("activation_alpha", "activation_beta") if name in node.attrs]
    activation = node.attr("activation")
    if activation == "Clip":
        return op.Clip(result, *parameters)
    return getattr(op, activation)(result, **dict(zip(("alpha", "beta"), parameters))) if activation else result


@decomposition(
    "fused-norm",
    ["SimplifiedLayerNormalization", *_microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")],
    Effect.ROUNDING,
)
def fused_norm(node: Node, op: Builder) -> Results:
    """SkipLayerNormalization and its simplified forms become Add and a standard normalisation."""
    if node.op == "SimplifiedLayerNormalization":
        return _rms_norm(op, node.inputs[0], node.inputs[1], node.attr("axis", -1), node.attr("epsilon", 1e-5))
    simplified, epsilon = "Simplified" in node.op_type, node.attr("epsilon", 1e-12)
    total = _plus(op, node.inputs[0], node.inputs[1], node.input(3 if simplified else 4))
    if simplified:
        return [_rms_norm(op, total, node.inputs[2], -1, epsilon), None, None, total]
    return [op.LayerNormalization(total, node.inputs[2], node.input(3), epsilon=epsilon), None, None, total]


def _rms_norm(op: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Value:
    """Spelled out before opset 23, since the installed onnx need not know the operator."""
    if op.context.opset >= 23:
        return op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    wide = x if x.dtype == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
    mean_square = op.ReduceMean(op.Mul(wide, wide), list(range(axis, 0) if axis < 0 else range(axis, x.rank)))
    return op.Mul(op.cast(op.Div(wide, op.Sqrt(op.Add(mean_square, epsilon))), scale.dtype), scale)


@decomposition("fused-embedding", _microsoft("EmbedLayerNormalization"), Effect.ROUNDING)
def fused_embedding(node: Node, op: Builder) -> Results:
    """EmbedLayerNormalization becomes three Gathers, two Adds and a LayerNormalization."""
    ids, segments, words, places, kinds, gamma, beta, mask, positions = (node.input(index) for index in range(9))
    total = op.Add(op.Gather(words, ids), op.Gather(places, positions or op.positions(ids, 1)))
    total = op.Add(total, op.Gather(kinds, segments)) if segments else total
    lengths = op.ReduceSum(mask if mask else op.Mul(ids, 0), [1], keepdims=0)
    return [op.LayerNormalization(total, gamma, beta, epsilon=node.attr("epsilon", 1e-12)), lengths, total]


@decomposition("fused-attention", _microsoft("Attention MultiHeadAttention"), Effect.ROUNDING)
def fused_attention(node: Node, op: Builder) -> Results:
    """ONNX Runtime's Attention and MultiHeadAttention, without a cache, become MatMul and Softmax."""
    packed, heads = node.op_type == "Attention", node.attr("num_heads")
    mask, bias = node.input(3 if packed else 4), node.input(5)
    if any(node.inputs[6:]) or (packed and node.input(4)) or node.attr("do_rotary") or not node.input(2 - packed):
        raise Refusal("only the form without a cache, packed inputs or rotary embedding is taken apart")
    query, key, value = (_split_heads(op, x, heads) for x in _projections(op, node))
    scores = op.Mul(
        op.MatMul(query, op.transpose(key, [0, 1, 3, 2])), node.attr("scale") or 1 / math.sqrt(query.size(3))
    )
    scores = _plus(op, scores, bias)
    masked = node.attr("mask_filter_value", -10000.0)
    if mask:
        if mask.rank == 1 and mask.dims != query.dims[:1]:
            raise Refusal("its mask is not known to hold one length for each sample")
        if mask.rank == 1:
            seen = op.Less(op.positions(scores, 3, mask.dtype), op.Unsqueeze(mask, [1, 2, 3]))
        else:
            seen = op.Greater(op.unsqueeze(mask, range(1, 5 - mask.rank)), 0)
        scores = op.Add(scores, op.Where(seen, op.constant(0, scores.dtype), masked))
    if node.attr("unidirectional"):
        scores = op.Where(
            op.Greater(op.positions(scores, 3, dtypes.INT32), op.positions(scores, 2, dtypes.INT32)), -math.inf, scores
        )
    attended = op.transpose(op.MatMul(op.Softmax(scores), value), [0, 2, 1, 3])
    return op.Reshape(attended, [0, 0, heads * value.size(3)])


def _projections(op: Builder, node: Node) -> list[Value]:
    if node.op_type == "Attention":
        x, weights = node.inputs[:2]
        sizes = node.ints("qkv_hidden_sizes") or [weights.size(1) // 3] * 3
        return op.several("Split", 3, _plus(op, op.MatMul(x, weights), node.input(2)), sizes, axis=2)
    parts = node.inputs[:3]
    if any(x.rank != 3 for x in parts):
        raise Refusal("only 3-D queries, keys and values are taken apart")
    if not node.input(3):
        return parts
    return [
        op.Add(x, bias) for x, bias in zip(parts, op.several("Split", 3, node.inputs[3], [x.size(2) for x in parts]))
    ]


def _split_heads(op: Builder, x: Value, heads: int) -> Value:
    return op.transpose(op.Reshape(x, [0, 0, heads, x.size(2) // heads]), [0, 2, 1, 3])
