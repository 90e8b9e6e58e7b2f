"""Which input elements each output element of a Resize is made from, and with what weights."""

import math
from typing import NamedTuple

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.graph.node import Node
from onnxfit.ops import resize

NEARLY_HALF = 0.500001  # ONNX Runtime takes a position this close to the middle for a tie, which it mostly is.


class Taps(NamedTuple):
    indices: Array  # [output length, taps]
    weights: Array
    outside: Array  # [output length]: takes the extrapolation value.


def taps_of(node: Node, axis: int) -> Taps:
    size, scale = node.inputs[0].size(axis), resize.scales_of(node)[axis]
    source = _source_coordinates(node, axis, size, node.output.size(axis), np.float32(scale))
    outside = ((source < 0) | (source > size - 1)) & (resize.coordinate_mode(node) == "tf_crop_and_resize")
    if node.attr("mode") == "nearest":
        nearest = _rounded(source, resize.nearest_mode(node)).clip(0, size - 1).astype(np.int64)
        return Taps(nearest[:, None], np.ones((len(source), 1)), outside)
    cubic = node.attr("mode") == "cubic"
    narrowing = min(scale, 1.0) if node.attr("antialias") else 1.0  # Antialiasing widens the filter when shrinking.
    reach = math.ceil((2 if cubic else 1) / narrowing)
    indices = np.floor(source).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(indices - source.astype(np.float64)[:, None]) * narrowing
    weights = cubic_weight(distance, node.attr("cubic_coeff_a")) if cubic else np.maximum(1 - distance, 0)
    if node.attr("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    total = np.cumsum(weights, axis=1)[:, -1:]
    indices, weights = indices.clip(0, size - 1), weights / np.where(total == 0, 1, total)
    for border in (0, size - 1):
        weights = _evened(weights, indices == border)
    return Taps(*_without_zeros(indices, weights), outside)


def _evened(weights: Array, repeats: Array) -> Array:
    """Taps on one element share its weight equally. With both signs, they would turn an infinity into NaN."""
    total = np.cumsum(weights * repeats, axis=1)[:, -1:]
    return np.where(repeats, total / np.maximum(repeats.sum(axis=1, keepdims=True), 1), weights)


def _without_zeros(indices: Array, weights: Array) -> tuple[Array, Array]:
    """A weight of 0 would turn an infinite neighbour into NaN. Such taps share the heaviest one's element instead."""
    rows, heaviest = np.arange(len(weights))[:, None], np.argmax(np.abs(weights), axis=1)[:, None]
    shared = (weights == 0) | (np.arange(weights.shape[1]) == heaviest)
    share = weights[rows, heaviest] / shared.sum(axis=1, keepdims=True)
    return np.where(shared, indices[rows, heaviest], indices), np.where(shared, share, weights)


def cubic_weight(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _source_coordinates(node: Node, axis: int, size: int, count: int, scale: np.float32) -> Array:
    """In float32, as runtimes compute them: a nearest pixel can hang on the last bit.

    Scalars are typed, since NumPy 1 computes a float32 scalar and a Python number in float64.
    """
    target, mode = np.arange(count, dtype=np.float32), resize.coordinate_mode(node)
    if mode == "asymmetric":
        return target / scale
    if mode == "tf_half_pixel_for_nn":
        return (target + 0.5) / scale
    if mode == "align_corners":
        return target * (size - 1) / max(count - 1, 1)
    if mode == "tf_crop_and_resize":
        axes, roi = resize.resized_axes(node), np.array(node.argument("roi"), np.float32)
        start, end = roi[axes.index(axis)], roi[axes.index(axis) + len(axes)]
        last = np.float32(size - 1)
        if count == 1:
            return target + np.float32(0.5) * (start + end) * last
        return start * last + target * (end - start) * last / (count - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return target
    if mode == "half_pixel_symmetric":
        centring = np.float32(size / 2) * (np.float32(1) - np.float32(count) / (scale * np.float32(size)))
        return (centring + (target.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
    return (target + 0.5) / scale - 0.5


def _rounded(source: Array, mode: str) -> Array:
    if mode in ("floor", "ceil"):
        return np.floor(source) if mode == "floor" else np.ceil(source)
    wide = source.astype(np.float64)
    return np.ceil(wide - NEARLY_HALF) if mode == "round_prefer_floor" else np.floor(wide + NEARLY_HALF)
