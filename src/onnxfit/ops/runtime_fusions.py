"""Shapes of the operators that ONNX Runtime's optimiser writes."""

from collections.abc import Sequence

from onnxfit.graph.node import Node
from onnxfit.ops.registry import Partial, shape_rule, split_shape_rule


@split_shape_rule("com.microsoft.EmbedLayerNormalization")
def embedding_shapes(node: Node) -> Sequence[Partial]:
    embedded = (*node.inputs[0].dims, node.inputs[2].dims[1])
    return [embedded, embedded[:1], embedded]


@split_shape_rule("com.microsoft.Attention com.microsoft.MultiHeadAttention")
def attention_shapes(node: Node) -> Sequence[Partial]:
    if node.op_type == "MultiHeadAttention":
        width = node.inputs[2].dims[2] if node.inputs[2].rank == 3 else None
    else:
        width = node.attr("qkv_hidden_sizes", [node.inputs[1].dims[1] // 3])[-1]
    return [(*node.inputs[0].dims[:2], width)]


@shape_rule("com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat")
def integer_product_shape(node: Node) -> Partial:
    return (*node.inputs[0].dims[:-1], node.inputs[1].dims[-1])
