"""What calibration keeps of the activations."""

import numpy as np
import pytest
from support import weights

from onnxfit.precision.int8.statistics import ChannelHistograms


def counted(arrays, axis, factors=1):
    histograms = ChannelHistograms(axis)
    for array in arrays:
        histograms.add(array)
    return histograms.merged(factors)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_channels_are_merged_as_if_they_had_been_multiplied_first(axis, size):
    arrays = [np.maximum(weights(2, 500, 500, seed=seed), 0) * np.float32(size * 30**seed) for seed in range(2)]
    factors = np.geomspace(0.1, 10, 500, dtype="f")
    wanted = np.sort([np.moveaxis(array, axis, -1) * factors for array in arrays], None)
    forwards, backwards = counted(arrays, axis, factors), counted(arrays[::-1], axis, factors)
    magnitudes, counts = forwards.bins()
    assert forwards.peak == wanted[-1]
    np.testing.assert_allclose(magnitudes.repeat(counts.astype(int)), wanted, rtol=0.025, atol=2e-5 * forwards.peak)
    np.testing.assert_array_equal(forwards.bins(), backwards.bins())


@pytest.mark.parametrize(("values", "has_range"), [([0], True), ([], False), ([-np.inf], False), ([np.nan], False)])
def test_only_finite_values_have_a_range(values, has_range):
    assert counted([np.array([[values]], "f"), np.zeros((1, 1, len(values)), "f")], 1).has_range == has_range
