"""Operators that work on each element alone."""

from math import inf, nan

import numpy as np

from probes.builder import POSITIVE, SPAN, maker
from probes.tensors import onnx_type, require

_DOMAINS = {
    "Acos": (-0.95, 0.95),
    "Acosh": (1.1, 4),
    "Asin": (-0.95, 0.95),
    "Atanh": (-0.9, 0.9),
    "Log": POSITIVE,
    "Log1p": (-0.7, 4),
    "Reciprocal": POSITIVE,
    "Sqrt": POSITIVE,
    "Tan": (-1.3, 1.3),
}
_EDGES = {"IsNaN": (nan, inf), "IsInf": (inf, -inf, nan), "Round": (0.5, 1.5, -2.5, -0.5), "Sign": (0, -inf)}
_OPTIONS = {
    "Celu": {"alpha": (0.5, 1.0, 2.0)},
    "Elu": {"alpha": (0.5, 1.0, 2.0)},
    "Gelu": {"approximate": ("none", "tanh")},
    "HardSigmoid": {"alpha": (0.2, 1 / 6, -0.5), "beta": (0.5, 0.25)},
    "IsInf": {"detect_negative": (0, 1), "detect_positive": (0, 1)},
    "LeakyRelu": {"alpha": (0.1, 0.0, 1.5, -0.5)},
    "Selu": {"alpha": (1.5, 2.0), "gamma": (1.0, 3.0)},
    "Shrink": {"bias": (0.0, 1.0), "lambd": (0.5, 1.5)},
    "Swish": {"alpha": (1.0, 1.7)},
    "ThresholdedRelu": {"alpha": (0.0, 1.5, -1.0)},
}


@maker("""
    Abs Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity Mish Neg Not Relu Sigmoid Sin Sinh
    Softplus Softsign Tanh
""")
@maker(" ".join(_DOMAINS | _EDGES | _OPTIONS))
def unary(b, op):
    special = _EDGES.get(op, ())
    if op in ("Exp", "Relu", "Sigmoid", "Tanh") and b.odd():
        special = (-inf, 0)
    x = b.data(span=_DOMAINS.get(op, SPAN), special=special)
    return b.node(op, x, **{key: b.maybe(*values) for key, values in _OPTIONS.get(op, {}).items()})


@maker("ParametricSoftplus ScaledTanh")
def legacy_activation(b, op):
    return b.node(op, b.data(types="float32"), alpha=b.pick(1.0, 2.0), beta=b.pick(1.0, 0.5))


def _other(b, x, span=SPAN, dtype=None, **options):
    shape = [b.pick(1, 2), *x.shape] if x.rank < 5 and not b.in_shapes and b.odd() else b.broadcastable(x.shape)
    return b.tensor(shape, dtype, span, b.pick("input", "constant"), **options)


@maker("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor")
def binary(b, op):
    compares = "Equal" in op or op in ("Greater", "Less")
    x = b.data(special=(1, b.pick(0, odd=(nan, inf))) if compares else ())
    y = _other(b, x, special=(1,) if compares else (-inf,) if op == "Add" and b.odd() else ())
    if b.odd():
        y = b.constant(2**40) if compares and x.dtype == np.int64 else x
    return b.node(op, *b.pick((x, y), (x, y), (y, x)))


@maker("Div Mod")
def division(b, op):
    x = b.data()
    is_float, span = x.dtype.kind == "f", b.pick((1, 4), (1, 4), (1, 4) if x.dtype.kind == "u" else (-4, -1))
    y = _other(b, x, span, special=(inf,) if b.odd() else ())
    if op == "Mod" and is_float:  # The remainder jumps where the quotient is whole.
        quotients = np.concatenate([p.astype(float) / q for p, q in zip(x.samples, y.samples)], None)
        whole = np.round(quotients)
        require(((whole == 0) | (np.abs(quotients - whole) > 10 * np.finfo(x.dtype).eps)).all())
    return b.node(op, x, y, fmod=1 if is_float else b.maybe(0, 1))


@maker("Pow")
def power(b, op):
    is_whole = b.chance(0.5)
    x = b.data(span=SPAN if is_whole else POSITIVE)
    dtype = b.pick(x.dtype, odd=(np.int64, np.int32, np.float32)) if b.opset >= 12 else x.dtype
    if is_whole or x.dtype.kind != "f":
        return b.node(op, x, np.array(b.pick(2, 2, 3, 1, 0), dtype))
    return b.node(op, x, _other(b, x, (-2, 2), dtype))


@maker("BitShift")
def shift(b, op):
    x = b.data(span=(0, 30), types="uint8")
    return b.node(op, x, _other(b, x, (0, 4)), direction=b.pick("LEFT", "RIGHT"))


@maker("Max Mean Min Sum")
def variadic(b, op):
    x = b.data()
    others = [_other(b, x) for _ in range(b.pick(1, 1, 1, 2, 3, odd=(0,)))]
    return b.node(op, x, *others)


@maker("PRelu")
def prelu(b, op):
    x = b.data()
    return b.node(op, x, b.tensor(b.broadcastable(x.shape), span=(-1, 2)))


@maker("Clip")
def clip(b, op):
    x = b.data()
    low, high = b.pick((0.0, 6.0), (-1.0, 2.0), (None, 1.0), (1.0, None), odd=((None, None), (2.0, 1.0), (-inf, 1.0)))
    require(x.dtype.kind == "f" or low is None or low >= (0 if x.dtype.kind == "u" else -1))
    return b.node(op, x, min=low, max=high)


@maker("Where")
def where(b, op):
    x = b.data(types="float32 float16 int32 int64 bool uint8")
    condition = b.tensor(b.broadcastable(x.shape), bool, usual=b.pick("input", "computed", "constant"))
    y = b.constant(-inf, x.dtype) if x.dtype.kind == "f" and b.odd() else _other(b, x)
    return b.node(op, condition, *b.pick((x, y), (y, x)))


@maker("Cast CastLike")
def cast(b, op):
    to = b.pick("float32", "float32", "float16", "int32", "int64", "bool", odd=("uint8", "int8", "float64", "int16"))
    x = b.data(span=(0, 4) if to == "uint8" else SPAN, special=(0,))
    y = b.node(op, x, to=onnx_type(to)) if op == "Cast" else b.node(op, x, b.tensor([1], to))
    return b.emit("Cast", y, to=onnx_type("float32")) if b.chance(0.3) else y


@maker("Dropout")
def dropout(b, op):
    ratio = b.maybe(0.0, 0.3)
    ratio = np.float32(ratio) if ratio is not None and b.opset >= 12 else ratio
    # Before opset 12 the mask's values outside training are not defined.
    outputs = b.pick(1, 1, 2)
    names = b.node(
        op, b.data(), ratio=ratio, training_mode=b.pick(None, odd=(np.False_,)), seed=b.maybe(1), outputs=outputs
    )
    return names[0] if outputs == 2 and b.opset < 12 else names
