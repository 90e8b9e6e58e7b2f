"""Recurrent layers."""

import numpy as np

from probes.builder import maker
from probes.tensors import require

_SMALL = (-1, 1)
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@maker("GRU LSTM RNN")
def recurrent(b, op):
    x, hidden, direction = (
        b.data(3, types="float32 float16", static=[2]),
        b.pick(2, 3),
        b.maybe("forward", "reverse", "bidirectional"),
    )
    is_batch_first = b.opset >= 14 and b.odd()
    # ONNX Runtime has no batch-first kernel, and ONNX's reference is trusted only with the plain layer.
    direction = None if is_batch_first else direction
    ways, rows = 2 if direction == "bidirectional" else 1, _GATES[op] * hidden
    weights = [b.tensor([ways, rows, width], span=(-0.5, 0.5)) for width in (x.shape[2], hidden)]
    options = {"hidden_size": hidden, "direction": direction, "b": b.maybe(b.tensor([ways, 2 * rows], span=_SMALL))}
    outputs = b.pick(
        [True], [True, True], [True, True, True], [False, True], odd=([False, False, True], [True, False, True])
    )
    outputs = outputs[: 3 if op == "LSTM" else 2]
    require(outputs[-1])
    if is_batch_first:
        return b.node(op, x, *weights, layout=1, outputs=outputs[:2], **options)
    for state in ("initial_h", "initial_c"):
        options[state] = b.maybe(b.tensor([ways, x.shape[1], hidden], span=_SMALL, usual=b.pick("input", "constant")))
    if b.chance(0.15):
        options["sequence_lens"] = b.tensor([x.shape[1]], np.int32, (1, x.least[0]), "input")
    if b.odd():
        options["p"] = b.tensor([ways, 3 * hidden], span=_SMALL)
    options |= {
        "clip": b.pick(None, None, odd=(0.5, None)),
        "input_forget": b.maybe(0, odd=(1,)),
        "linear_before_reset": b.maybe(0, 1),
    }
    return b.node(op, x, *weights, outputs=outputs, **options, **(_activations(b, op, ways) if b.chance(0.35) else {}))


def _activations(b, op, ways):
    names = list(_ACTIVATIONS[op])
    place = b.between(0, len(names) - 1)
    names[place] = b.pick(
        names[place], "Relu", "Softsign", "HardSigmoid", "LeakyRelu", odd=("Affine", "Softplus", "ScaledTanh", "Elu")
    )
    names += b.pick(names, names, _ACTIVATIONS[op]) if ways == 2 else []
    with_beta = [name for name in names if name in ("Affine", "HardSigmoid", "ScaledTanh")]
    alphas = [0.3 for name in names if name in (*with_beta, "Elu", "LeakyRelu")]
    if op == "RNN" and alphas:  # ONNX Runtime's RNN wants one of each for every direction.
        require(len(alphas) == ways)
        with_beta = names
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": [0.4] * len(with_beta) or None}
