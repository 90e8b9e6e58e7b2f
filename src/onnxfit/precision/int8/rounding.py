"""Rounds a layer's weights so that their errors cancel at its output, and finds what is left for its bias to correct.

The rounding is GPTQ's (Frantar and others, 2022). Its result lies on the grid, so TensorRT's own rounding keeps it.
"""

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.precision.int8.formats import SMALLEST_SCALE, NumberFormat
from onnxfit.precision.int8.statistics import Patches, from_blocks, in_blocks

_DAMPING = 0.01
_RUN = 32  # Columns that are rounded one by one before their errors reach the rest.
_SIGNIFICANCE = 3  # Standard errors.


def weight_scales(matrices: Array, number_format: NumberFormat) -> Array:
    """[groups, outputs, 1]: by each output channel's maximum, as TensorRT takes them for a cache."""
    peaks = np.abs(matrices).max(2, keepdims=True)
    return np.maximum(np.where(peaks > 0, peaks, 1) / np.float32(number_format.largest), np.float32(SMALLEST_SCALE))


def learned_codes(scaled: Array, patches: Patches, gains: Array, number_format: NumberFormat, has_bias: bool) -> Array:
    """`scaled` are a layer's matrices over their scales, and `gains` what its inputs are multiplied by."""
    groups, _, columns = scaled.shape
    means, factors = in_blocks(patches.sums[:, None] / patches.count), in_blocks(gains)
    weights, codes = in_blocks(scaled), []
    for part in np.array_split(np.arange(len(weights)), min(max(patches.products.size >> 20, 1), len(weights))):
        moments = patches.products[part].astype(float) / patches.count
        if not np.isfinite(moments).all():
            return number_format.nearest(scaled)
        outer = factors[part] * factors[part].transpose(0, 2, 1)
        floor = 1e-4 * np.einsum("bii->bi", moments * outer) + 1e-30  # Above what float32 sums got wrong.
        if has_bias:  # It takes care of the mean.
            moments -= means[part] * means[part].transpose(0, 2, 1)
        moments *= outer
        diagonal = np.einsum("bii->bi", moments)
        # Few patches show correlations that are not there.
        diagonal += floor + _DAMPING * (1 + 10 * diagonal.shape[1] / patches.count) * np.abs(diagonal).mean(1)[:, None]
        codes.append(_rounded_with_feedback(weights[part], moments, number_format))
    return from_blocks(np.concatenate(codes), groups, columns)


def mean_rounding_error(rows: Array, scale: float, number_format: NumberFormat) -> Array:
    """Of each channel of an activation, where it stands out from chance. Clipping is too rare to have a mean."""
    codes = np.clip(rows / np.float32(scale), -number_format.largest, number_format.largest)
    errors = (number_format.nearest(codes) - codes) * scale
    mean = errors.mean(0)
    is_clear = np.abs(mean) * np.sqrt(len(rows) - 1) > _SIGNIFICANCE * errors.std(0)
    return np.where(is_clear, mean, 0)


def _rounded_with_feedback(weights: Array, moments: Array, number_format: NumberFormat) -> Array:
    """Each column is moved to make up for the errors of those before it. The strongest inputs go first."""
    order = np.argsort(np.einsum("bii->bi", moments), axis=1, kind="stable")
    blocks = np.arange(len(order))[:, None]
    lower = np.linalg.cholesky(moments[blocks[..., None], order[:, :, None], order[:, None]])
    feedback = (lower / np.einsum("bii->bi", lower)[:, None]).transpose(0, 2, 1).astype(np.float32, order="C")
    columns = weights.transpose(0, 2, 1)[blocks, order]  # [blocks, columns, outputs]
    wanted, errors = columns.copy(), np.zeros_like(columns)
    for end in range(columns.shape[1], 0, -_RUN):
        start = max(end - _RUN, 0)
        wanted[:, start:end] += feedback[:, start:end, end:] @ errors[:, end:]
        for index in reversed(range(start, end)):
            nearby = feedback[:, index : index + 1, index + 1 : end] @ errors[:, index + 1 : end]
            wanted[:, index] = number_format.nearest(wanted[:, index] + nearby[:, 0])
            errors[:, index] = columns[:, index] - wanted[:, index]
    return wanted[blocks, np.argsort(order, axis=1)].transpose(0, 2, 1)
