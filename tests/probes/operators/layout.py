"""Operators that move elements, and those that make tensors from shapes."""

from math import inf

import numpy as np
from onnx import helper

from probes.builder import maker
from probes.tensors import derive, is_static, onnx_type, require, volume

_FAR = (2**63 - 1, 2**63 - 1, 2**31 - 1, 1000)
_FAR_BACK = (-(2**63), -(2**63) + 1, -(2**31), -1000)


@maker("Reshape")
def reshape(b, op):
    x = b.data()
    start = b.between(0, x.rank)
    end = b.between(start, x.rank)
    merged = volume(x.shape[start:end])
    parts = b.pick([merged], [merged], [1, merged])
    if derive(lambda n: n % 2, merged) == 0 and b.chance(0.5):
        parts = [2, derive(lambda n: n // 2, merged)]
    shape, allowzero = [*x.shape[:start], *parts, *x.shape[end:]], b.maybe(0, odd=(1,))
    if volume(x.shape) == 1 and b.chance(0.5):
        return b.node(op, x, [], allowzero=allowzero)
    if not allowzero and b.chance(0.3):
        shape[:start] = [0] * start
    if b.chance(0.6):
        shape[b.pick(start, b.between(0, len(shape) - 1))] = -1
    return b.node(op, x, shape, allowzero=allowzero)


@maker("Flatten")
def flatten(b, op):
    x = b.data()
    axis = b.between(-x.rank if b.opset >= 11 else 0, x.rank)
    return b.node(op, x, axis=b.maybe(axis, axis, 1) if x.rank else 0)


@maker("Transpose")
def transpose(b, op):
    x = b.data()
    return b.node(op, x, perm=b.random.sample(range(x.rank), x.rank) if x.rank and b.chance(0.85) else None)


@maker("Squeeze")
def squeeze(b, op):
    x = b.data((0, 5))
    if 1 not in x.shape:
        require(not b.values and not b.in_shapes)
        axis = b.between(0, x.rank)
        x = b.subject = b.tensor([*x.shape[:axis], 1, *x.shape[axis:]], usual="input")
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    return b.node(op, x, axes=b.axes(x.rank, ones) if b.chance(0.8) else None)


@maker("Unsqueeze")
def unsqueeze(b, op):
    x = b.data()
    added = b.pick(1, 1, 2, odd=(3,))
    axes = b.random.sample(range(x.rank + added), added)
    return b.node(op, x, axes=[b.signed(axis, x.rank + added) for axis in (axes if b.odd() else sorted(axes))])


@maker("Concat")
def concat(b, op):
    x = b.data((1, 6))
    axis, parts = b.axis(x.rank), [x]
    for _ in range(b.pick(1, 1, 2, odd=(0,))):
        shape = list(x.shape)
        shape[axis] = b.pick(shape[axis], 1, 2, odd=(0, 1))
        parts.insert(b.between(0, len(parts)), b.tensor(shape, usual=b.pick("input", "input", "constant")))
    return b.node(op, *parts, axis=axis)


@maker("Split")
def split(b, op):
    x = b.data((1, 6))
    axis = b.axis(x.rank)
    length, parts = x.shape[axis], min(b.pick(2, 2, 3, odd=(1,)), x.least[axis])
    options = {"axis": axis or b.maybe(0), "outputs": parts}
    if b.chance(0.4) and (b.opset >= 18 or derive(lambda n: n % parts, length) == 0):
        require(derive(lambda n: -(-n // parts) * (parts - 1) < n, length) is True)
        return b.node(op, x, num_outputs=parts, **options)
    sizes = [b.pick(1, odd=(0, 1)) for _ in range(parts - 1)]
    sizes.insert(b.between(0, parts - 1), derive(lambda n: n - sum(sizes), length))
    return b.node(op, x, split=sizes, **options)


def _bounds(b, length, least, step):
    low = b.between(0, least - 1)
    high = b.between(low + 1, least)
    if step > 0:
        start = b.pick(low, low, low - least, odd=(-1000, least, high))
        return start, b.pick(high, high - least or length, length, b.pick(*_FAR), odd=(low - 1, 0, *_FAR))
    start = b.pick(high - 1, -1, odd=(least, *_FAR))
    return start, b.pick(b.pick(*_FAR_BACK), low - 1 - least, odd=(high, -1))


@maker("Slice")
def slice_(b, op):
    x = b.data((1, 6))
    has_axes = b.chance(0.8)
    axes = b.axes(x.rank) if has_axes else range(b.pick(x.rank, b.between(1, x.rank)))
    steps = [b.pick(1, 1, 1, 2, -1, odd=(3, -2, -1)) for _ in axes] if b.opset >= 10 and b.chance(0.6) else None
    bounds = [_bounds(b, x.shape[axis], x.least[axis], step) for axis, step in zip(axes, steps or [1] * x.rank)]
    starts, ends = map(list, zip(*bounds))
    parameters = {"starts": starts, "ends": ends, "axes": axes if has_axes else None, "steps": steps}
    if b.opset >= 10 and is_static(ends) and max(map(abs, starts + ends)) < 2**31 and b.odd():
        parameters = {key: values and b.integers(values, np.int32) for key, values in parameters.items()}
    return b.node(op, x, **parameters)


@maker("Pad")
def pad(b, op):
    x = b.data(b.pick(4, (1, 6)))
    mode = b.maybe("constant", "constant", "reflect", "edge", "wrap" if b.opset >= 19 else "edge")
    axes = b.axes(x.rank) if b.opset >= 18 and b.chance(0.4) else None
    padded = b.pick(range(x.rank)[-2:], range(x.rank)[-2:], range(x.rank), [b.between(0, x.rank - 1)])
    is_constant, pads = mode in (None, "constant"), []
    for axis in 2 * (axes or list(range(x.rank))):
        most = 2 if is_constant or mode == "edge" else min(x.least[axis] - 1, 2)
        pads.append(b.between(0, most) if axes or axis in padded else 0)
    if is_constant and not axes and max(x.least) > 1 and b.odd():
        pads[x.least.index(max(x.least)) + b.pick(0, x.rank)] = -1
    if b.dynamic and b.opset >= 11 and is_constant and b.odd():
        pads[-1] = (1, 2)
    value = b.maybe(0.0, 0.0, 2.0, odd=(-inf,) if x.dtype.kind == "f" else ()) if is_constant else None
    return b.node(op, x, pads=pads, mode=mode, value=value, constant_value=value, axes=axes)


@maker("CenterCropPad")
def center_crop_pad(b, op):
    x = b.data((1, 4))
    axes = b.maybe(b.axes(x.rank))
    return b.node(op, x, [b.between(1, 6) for _ in axes or x.shape], axes=axes)


@maker("Tile")
def tile(b, op):
    x = b.data((1, 6))
    repeats = [b.pick(1, 1, 2, 3 if x.rank < 4 else 1) for _ in x.shape]
    if b.dynamic and b.chance(0.3):
        repeats[0] = (1, 2)
    return b.node(op, x, repeats)


@maker("Expand")
def expand(b, op):
    x = b.data((0, 5))
    grown = (2, 3) if b.dynamic and b.chance(0.5) else 3
    shape = [b.pick(1, grown) if length == 1 else b.pick(1, length, length) for length in x.shape]
    return b.node(op, x, b.pick(shape, [grown, *shape], [2, *shape], odd=(shape[1:],)))


@maker("DepthToSpace SpaceToDepth")
def blocks(b, op):
    x, size = b.data(4, static=[1]), b.pick(2, 2, 3, odd=(1,))
    factors = [1, size * size, 1, 1] if op == "DepthToSpace" else [1, 1, size, size]
    if any(derive(int.__mod__, length, factor) != 0 for length, factor in zip(x.shape, factors)):
        require(not b.values)
        x = b.subject = b.tensor([derive(int.__mul__, *pair) for pair in zip(x.shape, factors)], usual="input")
    return b.node(op, x, blocksize=size, mode=b.maybe("DCR", "CRD"))


@maker("Shape Size")
def shape(b, op):
    x = b.data()
    return b.node(op, x, start=b.maybe(0, 1, -2, odd=(-9,)), end=b.maybe(x.rank, -1, odd=(9, 0)))


def _any_type(b):
    return b.pick("float32", "float32", "int64", "int32", "float16", "bool", odd=("float64", "uint8"))


@maker("ConstantOfShape")
def constant_of_shape(b, op):
    x = b.data((0, 4), types="float32")
    value = np.array([b.pick(0, 1, 3)]).astype(_any_type(b))
    lengths = b.emit("Shape", x) if b.chance(0.5) else x.shape
    return b.node(op, lengths, value=b.maybe(b.stored(value), odd=(b.stored(np.float32([-inf])),)))


@maker("Constant")
def constant(b, op):
    x = b.data(types="float32 float16 int64 int32")
    value = b.tensor(x.least[-1:] if is_static(x.shape) else []).samples[0]
    spellings = [{"value": b.stored(value)}]
    if b.opset >= 12 and x.dtype.name in ("float32", "int64"):
        key = ("value_float" if x.dtype.kind == "f" else "value_int") + ("s" if value.ndim else "")
        spellings += [{key: value.tolist()}] * 2
    if b.opset >= 11 and value.ndim and x.dtype.name == "float32":
        sparse = helper.make_sparse_tensor(b.stored(value[:1], "values"), b.stored(np.int64([0])), value.shape)
        spellings += [{"sparse_value": sparse}]
    y = b.node(op, **b.pick(*spellings))
    return y if b.odd() else b.emit("Add", x, y)


@maker("EyeLike")
def eye_like(b, op):
    return b.node(op, b.data(2), k=b.maybe(0, 1, -1, odd=(7,)), dtype=b.maybe(onnx_type(_any_type(b))))


@maker("Range")
def range_(b, op):
    dtype = np.dtype(b.pick("int64", "int64", "int32", "float32", "float32"))
    start, delta = b.pick(0, 0, 2, -3), b.pick(1, 1, 2, -1, -3)
    limit = derive(lambda n: start + n * delta, (3, 5) if b.dynamic or b.chance(0.4) else b.pick(1, 4, odd=(0, -1)))
    if dtype.kind == "f":
        delta *= b.pick(1, 0.5, 0.75)
    operands = [np.array(start, dtype), b.integers(limit, dtype), np.array(delta, dtype)]
    if b.chance(0.05):
        operands = [b.emit("Unsqueeze", operand, axes=[0]) for operand in operands]
    return b.node(op, *operands)


@maker("RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def random(b, op):
    """The spread is below the tolerance, so that any generator is right."""
    x = b.data((1, 4), types="float32 float16")
    options = {"mean": b.maybe(2.0), "scale": 1e-6} if "Normal" in op else {"low": 2.0, "high": 2.00001}
    options |= {"seed": b.maybe(3.0), "dtype": b.maybe(onnx_type("float32"))}
    return b.node(op, x, **options) if op.endswith("Like") else b.node(op, shape=x.least, **options)


@maker("BlackmanWindow HammingWindow HannWindow")
def window(b, op):
    return b.node(op, (4, 6) if b.dynamic else b.pick(4, 7), periodic=b.maybe(0, 1), output_datatype=b.maybe(1))


@maker("ConcatFromSequence SequenceAt SequenceLength")
def sequence(b, op):
    x = b.data((1, 4), types="float32 int64")
    axis = b.axis(x.rank)
    if b.chance(0.5):
        items = b.emit("SplitToSequence", x, axis=axis, keepdims=b.maybe(1, int(op != "SequenceAt")))
    else:
        items = b.emit("SequenceConstruct", x, b.tensor(x.shape, usual="input"))
        if b.chance(0.5):
            items = b.emit("SequenceErase", b.emit("SequenceInsert", items, x, b.maybe(0)), b.maybe(1))
    return b.node(op, items, axis=axis, new_axis=b.maybe(0, 1), position=b.pick(0, -1))
