"""The range that an activation's codes have to span. A narrow one clips, and a wide one rounds coarsely."""

from collections.abc import Sequence

import numpy as np

from onnxfit.precision.int8.formats import INT8, SMALLEST_SCALE, NumberFormat
from onnxfit.precision.int8.statistics import Histogram

GRADED, LEAST_SQUARES, MAXIMUM = "graded least squares", "least squares", "maximum"
# Near the input a strong activation is only a hard edge. Further in it is the feature itself, and clipping it does far
# more harm than its squared error says. So the graded method counts that error more with each step into the network.
_MOST_CLIPPING_WEIGHT = 200
_DEEP = 0.3  # The share of the network's nodes after which the weight is full.
_FRACTIONS = np.geomspace(1, 1 / 32, 128)[:, None]  # Of the peak.
_RESOLVED_CODES = 16  # Beyond these a histogram's bins are too wide to say how a value is rounded.


def methods_for(number_format: NumberFormat) -> list[str]:
    """The usual one first. A floating format rounds as finely in any range."""
    return [GRADED, LEAST_SQUARES, MAXIMUM] if number_format.is_uniform else [MAXIMUM]


def scales_by_method(histograms: Sequence[Histogram], depth: float, number_format: NumberFormat) -> dict[str, float]:
    """For tensors that share one scale. `depth` is the share of the network's nodes that come before them."""
    peak = max(histogram.peak for histogram in histograms) or 1.0
    ranges = {MAXIMUM: peak}
    if number_format.is_uniform:
        magnitudes, counts = map(np.concatenate, zip(*(histogram.bins() for histogram in histograms)))
        steps = _FRACTIONS * peak / INT8.largest
        codes = magnitudes / steps
        rounding = np.where(codes < _RESOLVED_CODES, np.square(codes - np.rint(codes)), 1 / 12)
        clipping = np.square(np.maximum(codes - INT8.largest, 0))
        rounded, clipped = (errors @ counts * steps[:, 0] ** 2 for errors in (rounding, clipping))
        for method, weight in ((GRADED, _MOST_CLIPPING_WEIGHT ** min(depth / _DEEP, 1) ** 3), (LEAST_SQUARES, 1)):
            ranges[method] = peak * _FRACTIONS[np.argmin(rounded + weight * clipped), 0]
    return {
        method: float(np.float32(max(top / number_format.largest, SMALLEST_SCALE))) for method, top in ranges.items()
    }
