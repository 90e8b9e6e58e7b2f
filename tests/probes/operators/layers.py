"""Matrix products, normalisations and attention."""

from math import inf

import numpy as np

from probes.builder import POSITIVE, maker
from probes.tensors import require

_FLOATS = "float32 float16"
_SMALL = (-1, 1)
_EQUATIONS = """
    ij,jk->ik bij,bjk->bik bhid,bhjd->bhij ij,kj->ik i,i-> i,j->ij ij->ji ij->i ijk-> ij,ij->ij bchw,oc->bohw ij,jk ji
    ii->i ii ...ij,...jk->...ik ...i->... ij,jk,kl->il iJ,Jk->ik bij,j->bi
"""


@maker("FusedMatMul MatMul")
def matmul(b, op):
    x = b.data((1, 5), types=None if op == "MatMul" else "float32")
    stack = b.pick([], [], b.broadcastable(x.shape[:-2]), [2] if x.rank < 3 else [])
    options = {} if op == "MatMul" else {"domain": "com.microsoft", "alpha": b.maybe(0.5)}
    usual = b.pick("constant", "input")
    if b.chance(0.2):
        inner = x.shape[max(x.rank - 2, 0)]
        return b.node(op, b.tensor(b.pick([*stack, 3, inner], [inner]), span=_SMALL, usual=usual), x, **options)
    shape = b.pick([*stack, x.shape[-1], b.pick(1, 3, 4)], odd=([x.shape[-1]],))
    return b.node(op, x, b.tensor(shape, span=_SMALL, usual=usual), **options)


@maker("FusedGemm Gemm")
def gemm(b, op):
    trans_a, trans_b, width = b.maybe(0, 0, 1), b.maybe(0, 1, 1), b.pick(1, 3, 4)
    x = b.data(2, types=_FLOATS if op == "Gemm" else "float32", static=b.pick([0 if trans_a else 1], odd=([],)))
    rows, inner = reversed(x.shape) if trans_a else x.shape
    weights = b.tensor(
        [width, inner] if trans_b else [inner, width], span=_SMALL, usual=b.pick("constant", "constant", "input")
    )
    shape = b.pick([width], [width], [width], [1, width], odd=([], [1], [rows, width], [rows, 1]))
    bias = b.tensor(shape) if b.opset < 11 or b.chance(0.75) else None
    options = {"alpha": b.maybe(1.0, 1.0, 0.5), "beta": b.maybe(1.0, 1.0, 2.0, odd=(0.0,))}
    if op == "FusedGemm":
        options |= {"domain": "com.microsoft", "activation": "Relu"}
    return b.node(op, x, weights, bias, transA=trans_a, transB=trans_b, **options)


@maker("Einsum")
def einsum(b, op):
    equation = b.pick(*_EQUATIONS.split())
    first, *others = equation.partition("->")[0].replace("...", b.pick("z", "yz")).split(",")
    x = b.data(len(first), types="float32 float16 int32")
    lengths = dict(zip(first, x.shape))
    if x.shape != [lengths[letter] for letter in first]:
        require(not b.values)
        x = b.subject = b.tensor([lengths[letter] for letter in first], usual="input")
    shapes = [[lengths.setdefault(letter, b.pick(1, 2, 3)) for letter in term] for term in others]
    if shapes and "..." in equation and b.chance(0.3):
        shapes[0][0] = 1
    operands = [b.tensor(shape, span=_SMALL, usual=b.pick("input", "constant")) for shape in shapes]
    return b.node(op, x, *operands, equation=equation.replace(",", ", ") if b.odd() else equation)


def _epsilon(b):
    return b.maybe(1e-5, 1e-3, 0.5)


def _require_spread(x, axes):
    """Dividing by a deviation near zero magnifies rounding."""
    require(all((sample.astype(float).std(tuple(axes)) > 0.1).all() for sample in x.samples))


@maker("BatchNormalization")
def batch_norm(b, op):
    x = b.data(b.pick(4, (2, 6)), static=[1])
    scale, bias, mean, variance = (b.tensor([x.shape[1]], span=span) for span in (_SMALL, _SMALL, _SMALL, POSITIVE))
    if b.opset >= 14 and b.odd():
        _require_spread(x, [0, *range(2, x.rank)])
        return b.node(op, x, scale, bias, mean, variance, training_mode=1, outputs=3)[0]
    return b.node(
        op, x, scale, bias, mean, variance, epsilon=_epsilon(b), momentum=b.maybe(0.9), training_mode=b.maybe(0)
    )


@maker("InstanceNormalization")
def instance_norm(b, op):
    x = b.data(b.pick(4, 4, 3, 5, odd=(6,)), types=_FLOATS, static=[1], least={-1: 2})
    _require_spread(x, range(2, x.rank))
    return b.node(op, x, b.tensor([x.shape[1]]), b.tensor([x.shape[1]]), epsilon=_epsilon(b))


@maker("GroupNormalization")
def group_norm(b, op):
    x = b.data((3, 5), types=_FLOATS, static=[1], least={1: 2, -1: 2})
    _require_spread(x, range(2, x.rank))
    groups = b.pick(*(count for count in range(1, 7) if x.shape[1] % count == 0))
    shape = [x.shape[1] if b.opset >= 21 else groups]
    return b.node(op, x, b.tensor(shape), b.tensor(shape), num_groups=groups, epsilon=_epsilon(b))


@maker("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(b, op):
    x = b.data((1, 5), types=_FLOATS, static=[-1], least={-1: 3})
    axis = b.maybe(-1, b.axis(x.rank))
    shape = x.shape[-1 if axis is None else axis :]
    _require_spread(x, [-1])
    scale, options = (
        b.tensor(b.pick(shape, odd=(shape[-1:],))),
        {"axis": axis, "epsilon": _epsilon(b), "stash_type": b.maybe(1)},
    )
    if op != "LayerNormalization":
        return b.node(op, x, scale, **options)
    bias = b.tensor(scale.shape) if b.chance(0.7) else None
    return b.node(op, x, scale, bias, outputs=b.pick(1, odd=(3, [True, False, True])), **options)


@maker("MeanVarianceNormalization")
def mean_variance_norm(b, op):
    x = b.data(b.pick(4, 4, 3), types="float32", least={-1: 3})
    axes = b.pick(None if x.rank == 4 else [2], [1, x.rank - 1], [x.rank - 1])
    _require_spread(x, axes or [0, 2, 3])
    return b.node(op, x, axes=axes)


@maker("ImageScaler")
def image_scaler(b, op):
    x = b.data(4, types="float32", static=[1])
    return b.node(op, x, scale=b.pick(1.0, 0.5), bias=[b.pick(0.0, 1.5) for _ in range(x.shape[1])])


@maker("Attention")
def attention(b, op):
    batch, steps = b.pick(1, 2), (3, 4) if b.dynamic else b.pick(3, 4)
    heads, shared, size = b.pick((2, 2, 16), (2, 2, 4), (2, 1, 16))
    dtype, is_flat = b.pick("float32", "float16"), b.chance(0.25)
    shapes = [[batch, steps, n * size] if is_flat else [batch, n, steps, size] for n in (heads, shared, shared)]
    b.subject, key, value = (b.tensor(shape, dtype, _SMALL, "input") for shape in shapes)
    options = {"q_num_heads": heads, "kv_num_heads": shared} if is_flat else {}
    kind = b.pick(None, None, bool, dtype)

    def fill(shape, _):
        return np.tri(*shape) if kind is bool else np.where(np.tri(*shape), 0, -inf)

    mask = kind and b.tensor([steps, steps], kind, fill=fill)
    return b.node(
        op,
        b.subject,
        key,
        value,
        mask,
        is_causal=b.maybe(0, 1),
        scale=b.maybe(0.5),
        softcap=b.pick(None, odd=(2.0,)) if not mask else None,
        **options,
    )


@maker("RotaryEmbedding")
def rotary_embedding(b, op):
    batch, steps, rotated = b.pick(1, 2), (3, 4) if b.dynamic else 3, b.maybe(4)
    x = b.subject = b.tensor([batch, 2, steps, 8], b.pick("float32", "float16"), usual="input")
    positions = b.tensor([batch, steps], np.int64, (0, 5), "input") if b.chance(0.6) else None
    cos, sin = (b.tensor([*([6] if positions else [batch, steps]), (rotated or 8) // 2], span=_SMALL) for _ in range(2))
    return b.node(op, x, cos, sin, positions, interleaved=b.maybe(0, 1), rotary_embedding_dim=rotated)
