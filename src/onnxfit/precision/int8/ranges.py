"""The range that an activation's codes have to span. A narrow one clips, and a wide one rounds coarsely."""

from collections.abc import Sequence

import numpy as np

from onnxfit.graph.node import Graph
from onnxfit.graph.value import Value
from onnxfit.precision.int8.formats import INT8, SMALLEST_SCALE, NumberFormat
from onnxfit.precision.int8.statistics import Histogram

GRADED, LEAST_SQUARES, MAXIMUM = "graded least squares", "least squares", "maximum"
_MOST_CLIPPING_WEIGHT = 200
_DEEP = 0.45  # The share of the network's nodes after which clipping does its full harm.
_FRACTIONS = np.geomspace(1, 1 / 32, 128)[:, None]  # Of the peak.
_RESOLVED_CODES = 16  # Beyond these a histogram's bins are too wide to say how a value is rounded.


def harm_of_clipping(graph: Graph) -> dict[Value, float]:
    """From 0 to 1, by depth.

    Near the input a strong activation is only a hard edge. Further in it is the feature itself, and clipping it costs
    far more than its squared error says.
    """
    depths = dict.fromkeys(graph.inputs, 0.0)
    depths |= {value: index / len(graph.nodes) for index, node in enumerate(graph.nodes) for value in node.outputs}
    return {value: min(depth / _DEEP, 1) ** 3 for value, depth in depths.items()}


def methods_for(number_format: NumberFormat) -> list[str]:
    """The usual one first. A floating format rounds as finely in any range."""
    return [GRADED, LEAST_SQUARES, MAXIMUM] if number_format.is_uniform else [MAXIMUM]


def scales_by_method(histograms: Sequence[Histogram], harm: float, number_format: NumberFormat) -> dict[str, float]:
    """For tensors that share one scale."""
    peak = max(histogram.peak for histogram in histograms) or 1.0
    ranges = {MAXIMUM: peak}
    if number_format.is_uniform:
        magnitudes, counts = map(np.concatenate, zip(*(histogram.bins() for histogram in histograms)))
        steps = _FRACTIONS * peak / INT8.largest
        codes = magnitudes / steps
        rounding = np.where(codes < _RESOLVED_CODES, np.square(codes - np.rint(codes)), 1 / 12)
        clipping = np.square(np.maximum(codes - INT8.largest, 0))
        rounded, clipped = (errors @ counts * steps[:, 0] ** 2 for errors in (rounding, clipping))
        for method, weight in ((GRADED, _MOST_CLIPPING_WEIGHT**harm), (LEAST_SQUARES, 1)):
            ranges[method] = peak * _FRACTIONS[np.argmin(rounded + weight * clipped), 0]
    return {
        method: float(np.float32(max(top / number_format.largest, SMALLEST_SCALE))) for method, top in ranges.items()
    }
