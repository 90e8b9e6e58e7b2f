"""A tensor as it is in each of two feeds. A length is a number, or a pair of them if the axis is dynamic."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import helper

FEEDS = (0, 1)


class Unsuitable(Exception):
    """This draw gives no valid model, or none with one right answer."""


def require(condition):
    if not condition:
        raise Unsuitable


def at(length, feed):
    return length[feed] if isinstance(length, tuple) else length


def derive(function, *lengths):
    first, second = (function(*(at(length, feed) for length in lengths)) for feed in FEEDS)
    return first if first == second else (first, second)


def volume(shape):
    return derive(lambda *lengths: math.prod(lengths), *shape)


def is_static(shape):
    return not any(isinstance(length, tuple) for length in shape)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, onnx_type(dtype), [n if isinstance(n, int) else None for n in shape])


@dataclass(eq=False)
class Tensor:
    name: str
    samples: list[np.ndarray]

    def __post_init__(self):
        first, second = self.samples
        require(first.ndim == second.ndim)
        self.dtype, self.rank = first.dtype, first.ndim
        self.shape = [a if a == b else (a, b) for a, b in zip(first.shape, second.shape)]
        self.least = [min(pair) for pair in zip(first.shape, second.shape)]

    def within(self, low, high):
        return all(((low <= sample) & (sample <= high)).all() for sample in self.samples)

    def is_distinct(self):
        return all((np.diff(np.sort(sample.astype(float), None)) > 1e-4).all() for sample in self.samples)


def draw(random, shape, dtype, span, distinct=False, special=()):
    """Floats are spread evenly over the span, so that none tie. Each special value replaces one of them."""
    count, (low, high) = min(math.prod(shape), 4001), span
    if dtype.kind == "f":
        places = random.sample(range(count), count)
        values = [low + (place + random.uniform(0.3, 0.7)) * (high - low) / count for place in places]
        for place, value in zip(places, special):
            values[place] = value
    elif dtype.kind == "b":
        values = [random.random() < 0.5 for _ in range(count)]
    else:
        low = math.ceil(max(low, 0) if dtype.kind == "u" else low)
        require(not distinct or dtype.itemsize > 1 or count < 120)
        choices = range(low, low + count) if distinct else range(low, math.floor(high) + 1)
        values = random.sample(choices, count) if distinct else [random.choice(choices) for _ in range(count)]
    return np.resize(np.array(values, dtype), shape)


def shake(data, noise):
    if data.dtype.kind != "f":
        return data
    return np.asarray(data * (1 + noise * np.resize([1, -1, -1, 1, 1, -1, 1], data.shape)), data.dtype)
