"""The layers that TensorRT has 8-bit kernels for, and the axes along which their scales have to go."""

from onnxfit.graph.node import Node

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
CHANNEL_SCALES_OPSET = 13  # A release that takes it also has kernels for Q/DQ nodes.


def weight_axis(layer: Node) -> int:
    """The axis of its weights that counts the output channels."""
    if layer.op == "Gemm":
        return 0 if layer.attr("transB") else 1
    return {"Conv": 0, "ConvTranspose": 1}[layer.op] if layer.op != "MatMul" else layer.inputs[1].rank - 1


def channel_axis(layer: Node) -> int:
    """The axis of its input that is summed over, and of its output that counts the channels."""
    return layer.inputs[0].rank - 1 if layer.op == "MatMul" else 1
