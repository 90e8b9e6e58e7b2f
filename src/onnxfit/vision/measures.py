"""What quantisation costs a detector or a classifier, in the terms of its task and with no labels."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onnxfit.graph.dtypes import Array
from onnxfit.precision.cosine import Distance
from onnxfit.precision.measure import Answers, Measure, Outcome
from onnxfit.runtimes.base import Outputs
from onnxfit.vision.boxes import best_first, ious
from onnxfit.vision.decoding import softmax
from onnxfit.vision.geometry.upright import UPRIGHT, Detections, ToPicture
from onnxfit.vision.head import Layout
from onnxfit.vision.mean_ap import SHOWN_CONFIDENCE, MeanAp, final_boxes
from onnxfit.vision.nms import NmsOptions

_LEAST_SCORE = 0.02  # A box below it comes after every true one, and hardly moves the mean precision.
_CLEAR_OF_A_THRESHOLD = 0.1
_COMPARED_CANDIDATES = 100
_RIVALS = 20  # The classes that could take the first place.
_LEAST_CERTAINTY = 0.05  # The mean probability of the first class, beyond an even share, in a real classifier.
_SMALLEST_PROBABILITY = 1e-7


class _Boxes(NamedTuple):
    final: Detections
    candidates: Array  # The best, before NMS.
    lowest_score: float
    is_finite: bool


class BoxFidelity(Measure):
    """One minus the mAP50-95 that the result scores with the float32 model's detections as labels."""

    name = "fidelity"
    title = "loss of fidelity to the float32 model's boxes"
    tolerance = 0.2
    reads_selections = True

    def __init__(self, decode: Callable[[Outputs], Array], iou: float | None, layout: Layout | None = None) -> None:
        """`decode` gives the candidates of one picture. With no `layout`, they are only boxes."""
        self._decode, self._layout, geometry = decode, layout, layout.geometry if layout else UPRIGHT
        self._nms = NmsOptions(iou=iou, confidence=_LEAST_SCORE, max_detections=300, geometry=geometry)

    def answer(self, outputs: Outputs) -> _Boxes:
        # A fixed batch holds copies of one picture. A matrix has no batch axis.
        first = {name: np.asarray(x[:1] if x.ndim > 2 else x, np.float32) for name, x in outputs.items()}
        with np.errstate(all="ignore"):
            rows = self._decode(first)
        finite = rows[np.isfinite(rows).all(1)]
        candidates = best_first(finite)[: 4 * _COMPARED_CANDIDATES, :6].copy()
        lowest = finite[finite[:, 4] > 0, 4].min(initial=1)
        return _Boxes(self._final(finite, first), candidates, float(lowest), len(finite) == len(rows))

    def _final(self, candidates: Array, outputs: Outputs) -> Detections:
        rows, layout = final_boxes(candidates, self._nms), self._layout
        if layout is None or layout.geometry == UPRIGHT:
            return Detections.of_boxes(rows)
        prototypes = outputs[layout.prototypes] if layout.prototypes else None
        return layout.geometry.detections(rows, prototypes, ToPicture.same(layout.size))

    def suits(self, answers: Sequence[_Boxes]) -> bool:
        return any(map(len, _labels(answers)))

    def compare(self, answers: Iterable[Answers]) -> Outcome:
        pairs, scorer, drifts = list(answers), MeanAp(), []
        for (label, right, got), truth in zip(pairs, _labels([pair.right for pair in pairs])):
            if right.is_finite and not got.is_finite:
                return Outcome.failure(f"the boxes on {label}, which are not finite")
            scorer.add(truth, got.final)
            drifts += [_drift(row, got.candidates) for row in right.candidates[:_COMPARED_CANDIDATES]]
        return Outcome(error=1 - scorer.metrics()["map50_95"], where="the boxes", noise=float(np.mean(drifts)))


class TopOneLoss(Measure):
    """The share of its top-1 accuracy that a classifier is expected to lose, if the float32 model's odds are right.

    A few pictures show few near ties, so each picture's errors are tried on every picture's scores. In case the
    output only looks like scores, the error is at least the cosine distance of the logits, as a whole and by class.
    """

    name = "top-1"
    title = "expected loss of top-1 accuracy"
    tolerance = 0.05

    def answer(self, outputs: Outputs) -> Array:
        """[batch, classes]: logits. A Softmax has lost their mean, so they then lie around 0."""
        (scores,) = (np.asarray(array, float).reshape(len(array), -1) for array in outputs.values())
        if (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.01):
            return _centred(np.log(scores + _SMALLEST_PROBABILITY))
        is_log_softmax = (scores <= 0).all() and np.allclose(np.exp(scores).sum(1), 1, atol=0.01)
        return _centred(scores) if is_log_softmax else scores

    def suits(self, answers: Sequence[Array]) -> bool:
        logits = np.concatenate(answers)
        if not np.isfinite(logits).all():
            return False
        return bool(softmax(logits).max(1).mean() > 1 / logits.shape[1] + _LEAST_CERTAINTY)

    def compare(self, answers: Iterable[Answers]) -> Outcome:
        right, got = map(np.concatenate, zip(*((pair.right, pair.got) for pair in answers)))
        distance = Distance()
        distance.add(_centred(right).reshape(-1, 1), _centred(got).reshape(-1, 1))
        rivals = np.argsort(-right, axis=1)[:, :_RIVALS]
        logits, errors, odds = (np.take_along_axis(x, rivals, 1) for x in (right, got - right, softmax(right)))
        won = np.mean([np.take_along_axis(odds, (logits + row).argmax(1)[:, None], 1).sum() for row in errors])
        noise, loss = distance.value(), 1 - float(won / odds[:, 0].sum())
        # Against each class's size and not its spread, which is small where all pictures show one class.
        by_class = np.square(got - right).sum(0) / np.maximum(2 * np.square(right).sum(0), np.finfo(np.float32).tiny)
        return Outcome(error=max(noise, loss, float(by_class.clip(0, 1).mean())), where="the scores", noise=noise)


def _labels(answers: Sequence[_Boxes]) -> list[Detections]:
    """A model with NMS in it drops a box that slips just below its own threshold, so such a box is no label."""
    threshold = min(SHOWN_CONFIDENCE, *(answer.lowest_score for answer in answers))
    return [answer.final.above(max(SHOWN_CONFIDENCE, threshold + _CLEAR_OF_A_THRESHOLD)) for answer in answers]


def _drift(row: Array, candidates: Array) -> float:
    """How far the nearest candidate is from a row, in score and in overlap. Strong rows count more."""
    gaps = np.abs(candidates[:, 4] - row[4]) + 1 - ious(row, candidates) * (candidates[:, 5] == row[5])
    return float(row[4] * gaps.min(initial=1))


def _centred(logits: Array) -> Array:
    return logits - logits.mean(1, keepdims=True)
