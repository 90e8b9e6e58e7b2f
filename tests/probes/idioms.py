"""The ways in which models use their own lengths. Each is right on ordinary sizes however it is simplified."""

import numpy as np

from probes.tensors import onnx_type, require


def _chosen(b):
    """A tensor, and one of its dynamic axes with its length as a vector."""
    x = b.pick(*b.values)
    axes = [axis for axis, length in enumerate(x.shape) if isinstance(length, tuple)]
    require(axes and x.dtype.kind in "fi" and b.opset >= 12)
    axis = b.pick(*axes)
    return x, axis, _length(b, x, axis)


def _length(b, x, axis):
    return b.emit("Gather", b.emit("Shape", x), [axis])


def guarded_reduction(b):
    """`zeros if n == 0 else x.max(axis)`, and its like for one element."""
    x, axis, length = _chosen(b)
    condition = b.emit(*b.pick(("Equal", length, [0]), ("Less", length, [1]), ("Less", length, [2])))
    shape, start = [n for k, n in enumerate(x.shape) if k != axis], len(b.nodes)
    few = b.subgraph(start, [], [(b.emit("ReduceSum", x, axes=[axis], keepdims=0), x.dtype, shape)])
    picked = b.emit("Gather", x, -1, axis=axis) if b.chance(0.3) else b.emit("ReduceMax", x, axes=[axis], keepdims=0)
    many = b.subgraph(start, [], [(picked, x.dtype, shape)])
    return b.emit("If", condition, then_branch=few, else_branch=many)


def safe_mean(b):
    x, axis, length = _chosen(b)
    divisor = b.emit("Max", length, [1]) if b.chance(0.5) else b.emit("Clip", length, np.int64(1))
    return b.emit("Div", b.emit("ReduceSum", x, axes=[axis]), b.emit("Cast", divisor, to=onnx_type(x.dtype)))


def computed_reshape(b):
    """Neighbouring axes are merged, or the lengths are dealt out anew."""
    x, _, _ = _chosen(b)
    lengths = [_length(b, x, axis) for axis in range(x.rank)]
    if x.rank > 1 and b.chance(0.6):
        axis = b.between(0, x.rank - 2)
        lengths[axis : axis + 2] = [b.emit("Mul", *lengths[axis : axis + 2])]
    else:
        b.random.shuffle(lengths)
    return b.emit("Reshape", x, b.emit("Concat", *lengths, axis=0), allowzero=b.maybe(1))


def expanded_to_another(b):
    """A second input, whose axes have the same names, is expanded to the first."""
    x, axis, _ = _chosen(b)
    other = b.input([np.flip(sample) for sample in x.samples])
    return b.emit("Concat", x, b.emit("Expand", other, b.emit("Shape", x)), axis=axis)


def means_of_two(b):
    """Two inputs whose axes have the same names are each averaged over their own length."""
    x, axis, _ = _chosen(b)
    means = []
    for each in (x, b.input([np.flip(sample) for sample in x.samples])):
        count = b.emit("Cast", b.emit("Add", _length(b, each, axis), [1]), to=onnx_type(x.dtype))
        means.append(b.emit("Div", b.emit("ReduceSum", each, axes=[axis]), count))
    return b.emit("Sub", *means)


def trimmed(b):
    """`x[: n - k]` and `x[n - k :]`, whose bound is negative on a short axis."""
    x, axis, length = _chosen(b)
    bound = b.emit("Sub", length, [b.pick(1, 1, 2)])
    return b.emit("Slice", x, *b.pick(([0], bound), (bound, [2**31 - 1])), [axis])


IDIOMS = {
    idiom.__name__: idiom
    for idiom in (guarded_reduction, safe_mean, computed_reshape, expanded_to_another, means_of_two, trimmed)
}
