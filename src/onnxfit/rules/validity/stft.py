"""An STFT whose signal has no axis for its real and imaginary parts."""

from onnxfit.graph.node import Node
from onnxfit.rewrite.context import Context
from onnxfit.rewrite.rule import Finding, Stage, rule


@rule("stft-signal", "STFT", stage=Stage.VALIDITY)
def stft_signal(node: Node, context: Context) -> Finding | None:
    """PyTorch exports a real signal as (batch, samples). ONNX Runtime takes that, and the ONNX checker does not.

    The signal gets a last axis of 1.
    """
    signal = node.inputs[0]
    if signal.shape is None or signal.rank != 2:
        return None
    return Finding(
        "its signal has 2 axes, and the standard asks for 3",
        lambda op: op.like(node, op.Unsqueeze(signal, [2])),
    )
