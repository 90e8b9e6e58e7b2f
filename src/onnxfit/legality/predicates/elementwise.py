"""Conditions on operators that work on each element."""

import math

import numpy as np

from onnxfit.analysis.ranges import bounds_of
from onnxfit.graph import dtypes
from onnxfit.graph.node import Node
from onnxfit.legality.predicates import predicate
from onnxfit.ops.generate import is_random


@predicate
def has_ordered_bounds(node: Node) -> bool:
    """A constant minimum is not above a constant maximum."""
    low, high = _constant_bounds(node)
    return low is None or high is None or low <= high


@predicate
def has_finite_bounds(node: Node) -> bool:
    """No constant bound is infinite."""
    return all(bound is None or math.isfinite(bound) for bound in _constant_bounds(node))


def _constant_bounds(clip: Node) -> list[float | None]:
    return [clip.operand(name).scalar if clip.operand(name) else clip.attr(name) for name in ("min", "max")]


@predicate
def has_a_finite_divisor(node: Node) -> bool:
    """A constant divisor holds no infinity."""
    divisor = node.inputs[1]
    return not (divisor.is_constant and divisor.dtype in dtypes.FLOATS and np.isinf(divisor.array).any())


@predicate
def has_a_bounded_divisor(node: Node) -> bool:
    """Its divisor provably holds no infinity."""
    return all(map(math.isfinite, bounds_of(node.inputs[1])))


@predicate
def is_for_inference(node: Node) -> bool:
    """`training_mode` is left out, or is a constant false."""
    return not is_random(node)
