"""Small networks to quantise, and a look at the result that does not go through onnxfit."""

import numpy as np
from onnx import numpy_helper
from PIL import Image
from support import model, run, weights

SAME = "pads=[1,1,1,1]"


def residual(opset=13, first=None, **more):
    """Two convolutions around a skip connection, and a head."""
    body = f"a = Conv<{SAME}>(x, w1, b1) r = Relu(a) c = Conv<{SAME}>(r, w2) s = Add(c, r) t = Relu(s) y = Conv(t, w3)"
    layers = {"w2": weights(16, 16, 3, 3, seed=1) / 12, "w3": weights(16, 16, 1, 1, seed=2) / 4}
    first = weights(16, 3, 3, 3) / 5 if first is None else first
    return model("float[1,3,8,8] x", body, opset, **{"w1": first, "b1": np.zeros(16, "f"), **layers, **more})


def attention():
    """A LayerNorm with two outlier channels, whose result also goes round the attention, as in BERT."""
    gamma, calm = np.ones(16, "f"), np.ones((16, 1), "f")
    gamma[:2], calm[:2] = 40, 1 / 40
    body = "n = LayerNormalization(x, gamma) q = MatMul(n, wq) k = MatMul(n, wk) u = MatMul(n, wv) v = Add(u, bv) t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) d = Mul(s, quarter) p = Softmax(d) y = MatMul(p, v) z = Add(y, n)"
    layers = {name: weights(16, 16, seed=seed) * calm / 4 for seed, name in enumerate(("wq", "wk", "wv"))}
    return model("float[N,T,16] x", body, 17, "y, z", gamma=gamma, bv=weights(16), quarter=0.25, **layers)


def samples(*shape, count=32, seed=7):
    return {"x": weights(count, *(shape or (3, 8, 8)), seed=seed)}


def blotches(folder, count):
    folder.mkdir()
    for index in range(count):
        pixels = np.random.default_rng(index).integers(0, 256, (9, 12, 3), np.uint8)
        Image.fromarray(pixels).resize((80, 64), Image.Resampling.BICUBIC).save(folder / f"{index}.png")
    return folder


def decibels(original, result, *shape):
    """Of the first output, on samples of its own."""
    rows = samples(*shape, count=8, seed=99)["x"]
    right, got = (np.array([run(proto, {"x": row[None]})[0] for row in rows]) for proto in (original, result))
    return 10 * np.log10(np.square(right).sum() / np.square(right - got).sum())


def maker(proto, name):
    return next((node for node in proto.graph.node if name in node.output), None)


def array(proto, name):
    return next(numpy_helper.to_array(tensor) for tensor in proto.graph.initializer if tensor.name == name)


def pair_before(proto, output, position):
    """The QuantizeLinear of a node's input, or None."""
    dequantiser = maker(proto, maker(proto, output).input[position])
    return maker(proto, dequantiser.input[0]) if dequantiser and dequantiser.op_type == "DequantizeLinear" else None


def scale_before(proto, output, position):
    return array(proto, pair_before(proto, output, position).input[1])
