"""Draws operands, and where each comes from. An operator's maker says only what is valid and what is usual."""

import math
from collections.abc import Callable

import numpy as np

from probes.graph import Graph, schema_of
from probes.tensors import FEEDS, Tensor, at, draw, is_static, onnx_type, require

SPAN = (-4, 4)
POSITIVE = (0.3, 4)
_TYPES = {"float32": 66, "float16": 11, "int64": 8, "int32": 6, "bool": 6, "float64": 1, "uint8": 1, "int8": 1}
_TYPES_IN_SHAPES = {"int64": 6, "int32": 1, "float32": 3, "bool": 1}
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_RANKS = {0: 1, 1: 3, 2: 5, 3: 5, 4: 7, 5: 2, 6: 1}

MAKERS: dict[str, Callable] = {}


def maker(operators):
    """Registers `make(builder, op)`, which appends a node and returns the names of its results."""

    def register(make):
        MAKERS.update(dict.fromkeys(operators.split(), make))
        return make

    return register


class Builder(Graph):
    def __init__(self, random, opset, oddness):
        super().__init__(opset, constant_nodes=random.random() < 0.25, raw_data=random.random() < 0.75)
        self.random, self.oddness = random, oddness
        self.dynamic = False  # Whether new data has dynamic axes.
        self.in_shapes = False  # Whether new data is computed from shapes.
        self.types = _TYPES
        self.values = []  # What a node may read instead of new data.
        self.op = self.subject = self.main = None

    def make(self, op):
        self.op, self.subject = op, None
        return self.evaluate(MAKERS[op](self, op))

    def node(self, op, *inputs, **parameters):
        """The node under test. Unlike with `emit`, the origin of its parameters varies."""
        schema = schema_of(op, self.opset)
        blanks = schema and len(schema.inputs) > schema.min_input and "domain" not in parameters and self.odd()
        results = self.emit(op, *inputs, as_input=self.parameter, trailing_blanks=blanks, **parameters)
        self.main = self.nodes[-1]
        return results

    def chance(self, probability):
        return self.random.random() < probability

    def odd(self):
        return self.chance(self.oddness)

    def pick(self, *usual, odd=()):
        return self.random.choice(odd if odd and self.chance(2 * self.oddness) else usual)

    def maybe(self, *usual, odd=()):
        return self.pick(*usual, odd=odd) if self.chance(0.6) else None

    def weighted(self, weights):
        require(weights)
        return self.random.choices(list(weights), list(weights.values()))[0]

    def between(self, low, high):
        require(low <= high)
        return self.random.randint(low, high)

    def signed(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.35) else axis

    def axis(self, rank):
        return self.signed(self.between(0, rank - 1), rank)

    def axes(self, rank, among=None):
        among = range(rank) if among is None else among
        chosen = self.random.sample(among, min(self.between(1, len(among)), self.between(1, 4)))
        return [self.signed(axis, rank) for axis in (chosen if self.odd() else sorted(chosen))]

    def broadcastable(self, shape):
        if self.chance(0.4):
            return list(shape)
        return [self.pick(length, length, 1) for length in shape[self.between(0, len(shape)) :]]

    def data(self, rank=(0, 6), span=SPAN, *, types=None, static=(), least=None, distinct=False, special=()):
        """The first operand. `static` lists axes that cannot be dynamic, and `least` maps axes to their least length."""
        ranks, least = range(rank, rank + 1) if isinstance(rank, int) else range(rank[0], rank[1] + 1), least or {}
        allowed = self._allowed_types(types)

        def suits(x):
            return (
                x.rank in ranks
                and x.dtype.name in allowed
                and is_static(x.shape[axis] for axis in static)
                and all(x.least[axis] >= length for axis, length in least.items())
                and (span is SPAN or x.within(*span))
                and (not distinct or x.is_distinct())
            )

        if self.in_shapes:
            self.subject = self._from_shapes(self.weighted({r: _RANKS[r] for r in ranks if r < 2}), allowed)
            require(suits(self.subject))
        elif self.values:
            self.subject = self.weighted({x: 2**place for place, x in enumerate(self.values) if suits(x)})
        else:
            dtype = self.weighted({name: weight for name, weight in self.types.items() if name in allowed})
            shape = self._shape(self.weighted({r: _RANKS.get(r, 1) for r in ranks}), static, least)
            self.subject = self.tensor(shape, dtype, span, "input", distinct=distinct, special=special)
        return self.subject

    def _allowed_types(self, types):
        if types:
            return types.split()
        schema = schema_of(self.op, self.opset)
        return [name for name in _TYPES if f"tensor({_ONNX_NAMES.get(name, name)})" in schema.inputs[0].types]

    def _shape(self, rank, static, least):
        shape = [self.pick(1, 2, 3, 3, 4, 5, 6) if rank < 5 else self.pick(1, 2, 2, 3) for _ in range(rank)]
        while math.prod(shape) > 150:
            shape[shape.index(max(shape))] -= 1
        for axis, length in least.items():
            shape[axis] = max(shape[axis], length + self.between(0, 2))
        free = [axis for axis in range(rank) if axis not in static and axis - rank not in static]
        if self.dynamic and free:
            for axis in self.pick(free[:1], free[-2:], [self.pick(*free)], {free[0], free[-1]}):
                shape[axis] = (shape[axis], shape[axis] + self.pick(1, 2))
        return shape

    def _from_shapes(self, rank, allowed):
        dtype = self.weighted({name: weight for name, weight in _TYPES_IN_SHAPES.items() if name in allowed})
        if self.values:
            holder = self.weighted({x: 1 for x in self.values if x.rank})
        else:
            shape = self._shape(self.between(1, 3), (), {})
            holder = self.input([np.ones([at(n, feed) for n in shape], np.float32) for feed in FEEDS])
        name = self.emit("Shape", holder)
        if rank == 0:
            name = self.emit("Gather", name, self.between(0, holder.rank - 1))
        if dtype == "bool":
            name = self.emit("Greater", name, 2)
        elif dtype != "int64":
            name = self.emit("Cast", name, to=onnx_type(dtype))
        return self.evaluate(name)[0]

    def tensor(self, shape, dtype=None, span=SPAN, usual="constant", *, fill=None, **options):
        """A further operand, of the data's type unless told. `fill(shape, feed)` gives values that are not free."""
        dtype = np.dtype(dtype or self.subject.dtype)
        origin = self.pick("constant", "folded", "input", "computed") if self.odd() else usual
        if self.in_shapes:
            origin = "constant"
        if not is_static(shape) and origin != "computed":
            origin = "input"
        twins = [x for x in self.values if (x.shape, x.dtype) == (shape, dtype) and x.within(*span)]
        if twins and origin == "input" and not fill and self.chance(0.8):
            return self.pick(*twins)
        fill = fill or (lambda lengths, _: draw(self.random, lengths, dtype, span, **options))
        samples = [np.asarray(fill([at(n, feed) for n in shape], feed), dtype) for feed in FEEDS]
        if origin == "constant":
            return self.constant(samples[0])
        if origin == "folded":
            return Tensor(self.emit("Identity", self.constant(samples[0])), [samples[0]] * 2)
        return self.input(samples) if origin == "input" else Tensor(self._computed(samples), samples)

    def _computed(self, samples):
        dtype = samples[0].dtype
        if dtype.kind == "f":
            return self.emit("Neg", self.input([np.asarray(-sample) for sample in samples]))
        if dtype.kind == "b":
            return self.emit("Greater", self.input([sample.astype(np.float32) for sample in samples]), np.float32(0.5))
        if dtype.itemsize == 1:
            return self.emit("Cast", self.input([sample.astype(np.float32) for sample in samples]), to=onnx_type(dtype))
        return self.emit("Add", self.input([np.asarray(sample - 1) for sample in samples]), dtype.type(1))

    def parameter(self, value):
        """Python's floats take the data's type, and its integers are lengths, axes or the like."""
        if isinstance(value, float):
            value = np.array(value).astype(self.subject.dtype)
        if isinstance(value, np.ndarray | np.generic):
            return self.tensor(list(value.shape), value.dtype, fill=lambda *_: value)
        return self.integers(value)

    def integers(self, value, dtype=np.int64):
        lengths, is_vector = (value, True) if isinstance(value, list) else ([value], False)
        samples = [np.array([at(n, feed) for n in value] if is_vector else at(value, feed), dtype) for feed in FEEDS]
        small = [place for place, length in enumerate(lengths) if abs(at(length, 0)) < 1000]
        origin = "constant" if is_static(lengths) else "shape"
        if small and self.odd():
            origin = self.pick("shape", "shape", "input", "folded" if origin == "constant" else "shape")
        if origin == "input" and not self.values and len(small) == len(lengths):
            return self.input(samples)
        if origin == "constant":
            return self.constant(samples[0])
        if origin == "folded":
            return Tensor(self.emit("Identity", self.constant(samples[0])), samples)
        measured = [place for place in small if isinstance(lengths[place], tuple)] or [self.pick(*small)]
        parts = [self.measure(n, self.chance(0.5)) if place in measured else [n] for place, n in enumerate(lengths)]
        name = self.emit("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        if not is_vector:  # Not Squeeze, whose newer spelling would stop an old parser before the node under test.
            name = self.emit("Gather", name, 0)
        return Tensor(name if dtype == np.int64 else self.emit("Cast", name, to=onnx_type(dtype)), samples)
