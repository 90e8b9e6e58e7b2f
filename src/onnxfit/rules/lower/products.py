"""MatMul and Gemm, in the shapes that parsers mistake for others."""

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Effect, Results, decomposition, lowering


@lowering("vector-product", "MatMul", "matmul-vector matmul-one-vector")
def vector_product(node: Node, op: Builder) -> Results:
    """A vector beside a matrix or a stack of them gets the wrong shape, so it becomes a row or a column."""
    a, b = node.inputs
    if a.rank == 1:
        return op.Squeeze(op.MatMul(op.Unsqueeze(a, [0]), b), [-2])
    return op.Squeeze(op.MatMul(a, op.Unsqueeze(b, [1])), [-1])


@lowering("one-term-product", "MatMul", "matmul-one-term")
def one_term_product(node: Node, op: Builder) -> Results:
    """With a matrix of one row there is nothing to sum, so a Mul does. TensorRT-RTX fails on some such MatMuls."""
    a, b = node.inputs
    return op.Mul(a if a.dims[-1] == 1 else op.slice(a, -1, 0, 1), b if a.rank > 1 else op.squeeze(b, [-2]))


@lowering("gemm-bias", "Gemm", "gemm-bias gemm-width", in_place=True)
def gemm_bias(node: Node, op: Builder) -> Results:
    """Up to 8.2, a Gemm with constant weights takes its width from its bias, so it gets one for each output."""
    weights, bias = node.inputs[1], node.input(2)
    width = weights.size(0 if node.attr("transB") else 1)
    return op.like(node, C=op.constant(np.broadcast_to(bias.array if bias else 0, (width,)), weights.dtype))


@lowering("fixed-depth", "Gemm MatMul", "gemm-depth matmul-depth")
def fixed_depth(node: Node, op: Builder) -> Results:
    """Up to 8.2 a product with constant weights needs a fixed inner length. They tell it, and a Reshape states it."""
    depth = node.inputs[1].size(1 if node.attr("transB") else 0)
    return op.like(node, op.Reshape(node.inputs[0], [depth, 0] if node.attr("transA") else [0, depth]))


@decomposition("gemm", "Gemm", Effect.ROUNDING)
def gemm(node: Node, op: Builder) -> Results:
    """A Gemm with `transA`, or with one column, is misread up to 8.2. It becomes MatMul and Add."""
    a, b = (op.Transpose(x, perm=[1, 0]) if node.attr(f"trans{side}") else x for x, side in zip(node.inputs, "AB"))
    product = op.Mul(op.MatMul(a, b), node.attr("alpha"))
    return (
        op.Add(product, op.Mul(node.inputs[2], node.attr("beta"))) if node.input(2) and node.attr("beta") else product
    )
