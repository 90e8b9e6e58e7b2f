"""One step of an LSTM, a GRU or an RNN, from plain operators."""

from functools import partial
from typing import NamedTuple

import numpy as np

from onnxfit.graph.node import Node
from onnxfit.graph.value import Value
from onnxfit.rewrite.builder import Builder
from onnxfit.rewrite.rule import Refusal

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of what each activation takes from `activation_alpha` and `activation_beta`.
_PARAMETERS = {
    "Affine": (1.0, 0.0), "Elu": (1.0,), "HardSigmoid": (0.2, 0.5), "LeakyRelu": (0.01,), "ScaledTanh": (1.0, 1.0),
    "ThresholdedRelu": (1.0,), "Relu": (), "Sigmoid": (), "Softplus": (), "Softsign": (), "Tanh": (),
}  # fmt: skip


class Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...]


def activations_of(node: Node) -> list[list[Activation]]:
    """For each direction."""
    count, directions = len(_USUAL[node.op]), 2 if node.attr("direction") == "bidirectional" else 1
    supplies = [iter(node.attrs.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    known = {name.lower(): name for name in _PARAMETERS}
    found = []
    for given in node.attrs.get("activations") or _USUAL[node.op] * directions:
        if (name := known.get(given.lower())) is None:
            raise Refusal(f"the activation {given} is not in the standard")
        found.append(Activation(name, tuple(next(*pair) for pair in zip(supplies, _PARAMETERS[name]))))
    return [found[index * count : (index + 1) * count] for index in range(directions)]


def _applied(op: Builder, activation: Activation, clip: float | None, x: Value) -> Value:
    x = x if clip is None else op.Clip(x, -clip, clip)
    if activation.name == "Affine":
        return op.Add(op.Mul(x, activation.parameters[0]), activation.parameters[1])
    if activation.name == "ScaledTanh":
        return op.Mul(op.Tanh(op.Mul(x, activation.parameters[1])), activation.parameters[0])
    return getattr(op, activation.name)(x, **dict(zip(("alpha", "beta"), activation.parameters)))


class Cell:
    """For a node of one direction."""

    def __init__(self, op: Builder, node: Node, activations: list[Activation]) -> None:
        self.op, self.node, self.hidden = op, node, node.inputs[2].size(2)
        clips = [node.attr("clip"), node.attr("clip"), None]  # ONNX Runtime does not clip the cell state.
        self.functions = [partial(_applied, op, entry, clip) for entry, clip in zip(activations, clips)]
        self.weights, self.recurrent = (op.transpose(op.Squeeze(x, [0]), [1, 0]) for x in node.inputs[1:3])
        width = node.inputs[2].size(1)
        biases = node.input(3) or op.constant(np.zeros((1, 2 * width)), node.inputs[0].dtype)
        self.input_bias, self.recurrent_bias = op.slice(biases, 1, 0, width), op.slice(biases, 1, width)

    def fed(self, x: Value) -> Value:
        """The input's share of the gates, for all steps at once."""
        return self.op.Add(self.op.MatMul(x, self.weights), self.input_bias)

    def step(self, fed: Value, *state: Value) -> list[Value]:
        op = self.op
        back = op.Add(op.MatMul(state[0], self.recurrent), self.recurrent_bias)
        if self.node.op == "GRU":
            return [self._gru(fed, back, state[0])]
        if self.node.op == "LSTM":
            return self._lstm(op.Add(fed, back), state[1])
        return [self.functions[0](op.Add(fed, back))]

    def _gate(self, x: Value, index: int) -> Value:
        return self.op.slice(x, -1, index * self.hidden, (index + 1) * self.hidden)

    def _gru(self, fed: Value, back: Value, hidden: Value) -> Value:
        op, (gate, squash) = self.op, self.functions
        update, reset = (gate(op.Add(self._gate(fed, k), self._gate(back, k))) for k in (0, 1))
        if self.node.attr("linear_before_reset"):
            recalled = op.Mul(reset, self._gate(back, 2))
        else:
            product = op.MatMul(op.Mul(reset, hidden), self._gate(self.recurrent, 2))
            recalled = op.Add(product, self._gate(self.recurrent_bias, 2))
        return op.Add(op.Mul(op.Sub(1, update), squash(op.Add(self._gate(fed, 2), recalled))), op.Mul(update, hidden))

    def _lstm(self, total: Value, cell: Value) -> list[Value]:
        op, (gate, squash, emit), peepholes = self.op, self.functions, self.node.operand("P")

        def opened(index: int, memory: Value) -> Value:
            share = self._gate(total, index)
            return gate(op.Add(share, op.Mul(self._gate(peepholes, index), memory)) if peepholes else share)

        admit = opened(0, cell)
        keep = op.Sub(1, admit) if self.node.attr("input_forget") else opened(2, cell)
        new = op.Add(op.Mul(keep, cell), op.Mul(admit, squash(self._gate(total, 3))))
        return [op.Mul(opened(1, new), emit(new)), new]
