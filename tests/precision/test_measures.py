"""The measures that a quantisation is judged by."""

import numpy as np
import pytest
from support import weights

from onnxfit.precision.cosine import CosineDistance
from onnxfit.precision.measure import Answers
from onnxfit.vision.measures import BoxFidelity, TopOneLoss


def error(measure, right, got):
    answers = [Answers("", measure.answer({"y": a}), measure.answer({"y": b})) for a, b in zip(right, got)]
    return measure.compare(answers).error


def test_the_cosine_distance_is_that_of_the_vectors():
    right = weights(4, 1, 4000)
    got = (right + weights(4, 1, 4000, seed=1) * 0.2) / np.sqrt(1.04)
    cosine = (right * got).sum() / np.linalg.norm(right) / np.linalg.norm(got)
    assert error(CosineDistance(), right, got) == pytest.approx(1 - cosine, rel=0.03)
    assert error(CosineDistance(), right, right * np.nan) == np.inf


def test_large_channels_hide_no_small_ones():
    right = weights(2, 1, 50, 6) * [600, 600, 600, 600, 0.1, 0.1]
    assert error(CosineDistance(), right, right * [1, 1, 1, 1, 0, 0]) > 0.1


def test_a_changed_answer_costs_more_the_surer_the_classifier_was():
    def loss(margin):
        right = np.zeros((1, 1, 1000))
        right[..., :2] = 20, 20 - margin
        return error(TopOneLoss(), right, right[..., [1, 0, *range(2, 1000)]])

    assert loss(0.01) == pytest.approx(1 - np.exp(-0.01)) and loss(2) == pytest.approx(1 - np.exp(-2))
    assert not TopOneLoss().suits([weights(1, 384) / 20])  # An embedding.


def test_a_small_number_beside_large_ones_is_judged_where_they_look_like_scores():
    right = np.abs(weights(8, 1, 3)) * [600, 400, 1]
    assert TopOneLoss().suits(right) and error(TopOneLoss(), right, right * [1, 1, 0]) > 0.1


@pytest.mark.parametrize("form", [np.exp, np.asarray])
def test_a_sure_class_may_change_its_tiny_doubt(form):
    right, got = (form(np.log([[[1 - doubt, doubt]]] * 8)) for doubt in (1e-4, 2e-4))
    assert error(TopOneLoss(), right, got) < 0.01


def test_fidelity_falls_with_the_overlap_of_the_boxes():
    measure, right = BoxFidelity(lambda outputs: outputs["y"][0], 0.45), np.float32([[[[0, 0, 100, 100, 0.9, 0]]]])
    assert error(measure, right, right) == 0
    assert error(measure, right, right - np.float32([0, 0, 28, 0, 0, 0])) == pytest.approx(0.5)  # IoU 0.72.
    assert not measure.suits([measure.answer({"y": right[0] * np.float32([1, 1, 1, 1, 0.1, 1])})])
