"""Operators that read or write at indices."""

import math
from math import inf

import numpy as np

from probes.builder import maker
from probes.tensors import at, draw, require


def _index_type(b):
    return b.pick(np.int64, np.int64, np.int64, np.int32)


def _indices(b, shape, length):
    span = (-length if b.opset >= 11 and b.chance(0.3) else 0, length - 1)
    return b.tensor(shape, _index_type(b), span, b.pick("constant", "constant", "input"))


@maker("Gather")
def gather(b, op):
    x = b.data((1, 5))
    axis = b.axis(x.rank)
    shape = b.pick([], [], [1], [3], [2, 2], odd=([0], [(2, 3)], [1, 2, 1]))
    return b.node(op, x, _indices(b, shape, x.least[axis]), axis=axis or b.maybe(0))


@maker("GatherElements")
def gather_elements(b, op):
    x = b.data((1, 5))
    axis, shape = b.axis(x.rank), b.pick(list(x.shape), odd=([b.between(1, length) for length in x.least],))
    shape[axis] = b.pick(1, 2, 7, shape[axis])
    return b.node(op, x, _indices(b, shape, x.least[axis]), axis=axis or b.maybe(0))


def _tuples(b, shape, lengths, distinct):
    """Indices of the leading axes, for GatherND and ScatterND."""
    lowest = -1 if b.chance(0.2) else 0

    def fill(full, _):
        count, places = math.prod(full[:-1]), range(math.prod(lengths))
        require(not distinct or count <= len(places))
        flat = b.random.sample(places, count) if distinct else b.random.choices(places, k=count)
        rows = np.stack(np.unravel_index(flat, lengths), -1)
        return (rows + [[b.between(lowest, 0) * length for length in lengths] for _ in rows]).reshape(full)

    return b.tensor([*shape, len(lengths)], np.int64, usual=b.pick("constant", "input"), fill=fill)


@maker("GatherND")
def gather_nd(b, op):
    x = b.data((1, 5))
    batch = b.pick(0, 0, b.between(0, x.rank - 1)) if b.opset >= 12 else 0
    lengths = x.least[batch : b.between(batch + 1, x.rank)]
    indices = _tuples(b, [*x.shape[:batch], *b.pick([], [2], [2], [2, 3])], lengths, False)
    return b.node(op, x, indices, batch_dims=batch or b.maybe(0))


def _reduction(b, x):
    if b.opset < 16 or x.dtype.name in ("bool", "float16"):
        return None
    return b.maybe("none", "none", "add", "mul", *(("max", "min") if b.opset >= 18 else ()))


@maker("ScatterND")
def scatter_nd(b, op):
    x = b.data((1, 5))
    depth, reduction = b.between(1, x.rank), _reduction(b, x)
    shape = b.pick([1], [2], [2], [2, 2], odd=([], [7]))
    indices = _tuples(b, shape, x.least[:depth], reduction in (None, "none"))
    return b.node(op, x, indices, b.tensor([*shape, *x.shape[depth:]], usual="input"), reduction=reduction)


@maker("Scatter ScatterElements")
def scatter_elements(b, op):
    x = b.data((1, 4))
    axis, reduction = b.axis(x.rank), _reduction(b, x)
    length, repeats = x.least[axis], reduction not in (None, "none")
    shape = b.pick(list(x.shape), [b.between(1, least) for least in x.least])
    shape[axis] = b.between(1, length + 2 if repeats else length)
    shift = length if b.opset >= 11 and b.chance(0.2) else 0

    def fill(full, _):
        ranks = [length if place == axis % x.rank else n for place, n in enumerate(full)]
        order = draw(b.random, ranks, np.dtype(float), (0, 1)).argsort(axis)
        return order.take(np.arange(full[axis]) % (2 if repeats and length > 1 else length), axis) - shift

    indices = b.tensor(shape, _index_type(b), usual=b.pick("constant", "input"), fill=fill)
    return b.node(op, x, indices, b.tensor(shape, usual="input"), axis=axis or b.maybe(0), reduction=reduction)


@maker("TensorScatter")
def tensor_scatter(b, op):
    x = b.data(b.pick(4, 3), types="float32 float16", static=[-2], least={-2: 3})
    update = b.tensor([*x.shape[:-2], b.pick(1, 2), x.shape[-1]], usual="input")
    starts = b.tensor(x.shape[:1], np.int64, (0, 1), "input") if b.chance(0.8) else None
    return b.node(op, x, update, starts, axis=b.maybe(-2), mode=b.maybe("linear", "circular"))


@maker("OneHot")
def one_hot(b, op):
    depth = (3, 4) if b.dynamic and b.chance(0.5) else b.pick(3, 5)
    least = at(depth, 0)
    x = b.data((1, 4), b.pick((0, least - 1), odd=((-least, least),)), types="int64 int32")
    require(b.opset >= 11 or x.within(0, least))
    values = np.array(b.pick([0, 1], [2, 5]), b.pick("float32", "float32", "int64", "int32", "float16"))
    return b.node(op, x, b.pick(depth, depth, [depth]), values, axis=b.maybe(b.axis(x.rank + 1)))


@maker("Trilu")
def trilu(b, op):
    x = b.data((2, 5), special=(-inf, -inf, -inf) if b.chance(0.2) else ())
    return b.node(op, x, k=b.maybe(0, 1, -1, odd=(9, -9)), upper=b.maybe(0, 1))


@maker("ReverseSequence")
def reverse_sequence(b, op):
    x, batch = b.data((2, 4)), b.pick(0, 1)
    lengths = b.tensor([x.shape[batch]], np.int64, (1, x.least[1 - batch]), "input")
    return b.node(op, x, lengths, **({} if batch and b.chance(0.5) else {"batch_axis": batch, "time_axis": 1 - batch}))


@maker("Compress")
def compress(b, op):
    x = b.data((1, 4))
    axis = b.maybe(b.axis(x.rank))
    return b.node(op, x, b.tensor([x.least[axis or 0]], bool, usual=b.pick("constant", "input")), axis=axis)


@maker("NonZero")
def non_zero(b, op):
    return b.node(op, b.data((1, 4), special=(0, 0)))


@maker("NonMaxSuppression")
def non_max_suppression(b, op):
    batch, count, centred = b.pick(1, 2), (5, 7) if b.dynamic else 6, b.maybe(0, 1)

    def fill(shape, _):
        corners = draw(b.random, [*shape[:2], 2], np.dtype(np.float32), (0, 3))
        return np.concatenate([corners, np.full_like(corners, 3) if centred else corners + 3], -1)

    def scores(shape, _):
        """ONNX leaves the order open. By class and by score are the same order here."""
        return draw(b.random, shape, np.dtype(np.float32), (0, 0.45)) + np.float32([[0.5], [0]])[: shape[1]]

    boxes = b.subject = b.tensor([batch, count, 4], np.float32, usual="input", fill=fill)
    scored = b.tensor([batch, b.pick(1, 2), count], usual="input", fill=scores)
    limits = [
        b.pick([3], [10], 3, odd=(None,)),
        b.maybe(np.float32([0.4])),
        b.maybe(np.float32([0.2]), np.float32([0.7])),
    ]
    return b.node(op, boxes, scored, *limits, center_point_box=centred)
