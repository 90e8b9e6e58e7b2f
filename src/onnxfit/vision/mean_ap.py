"""COCO's mean average precision.

pycocotools matches each picture's boxes. Its own summing needs every box as a dictionary until the end, and cannot
weigh pictures, so that step is done here. A test holds the result to the library's.
"""

import io
from contextlib import redirect_stdout
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxfit.data.datasets.dataset import CROWD
from onnxfit.graph.dtypes import Array
from onnxfit.vision.boxes import above, best_first
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.nms import NmsOptions, greedy_nms
from onnxfit.vision.scorer import Curve, Scorer

SHOWN_CONFIDENCE = NmsOptions().confidence  # From where a person is shown a box.
SCORING_NMS = NmsOptions(iou=0.6, confidence=0.001, max_detections=300)  # As YOLOv5's validation has it.

_IOUS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_MOST_PER_CLASS = 100
_FIRST_CANDIDATES = 1000
_MATCH = np.dtype([("picture", "i4"), ("score", "f8"), ("hit", "?", len(_IOUS)), ("ignored", "?", len(_IOUS))])


class _Ranking(NamedTuple):
    """One class over all pictures."""

    labels: Array  # The picture of each true box.
    pictures: Array  # That of each detection, best first.
    places: Array  # Of the detections that are not false at every IoU. The other arrays are about these.
    hit: Array
    ignored: Array


class MeanAp(Scorer):
    """Of masks, keypoints or rotated boxes where both sides have them, and otherwise of rows with upright boxes.

    A true object has any score but `CROWD`.
    """

    titles: ClassVar = {"map50_95": "mAP50-95", "map50": "mAP50"}

    def __init__(self) -> None:
        self._count = 0
        self._labels: dict[int, list[int]] = {}
        self._matches: dict[int, bytearray] = {}  # Of `_MATCH`. An array for each picture would be mostly header.
        self._rankings: dict[int, _Ranking] | None = None

    def __len__(self) -> int:
        return self._count

    def add(self, truth: Array | Detections, answer: Array | Detections) -> int:
        """Returns the objects that are missed or false, at IoU 0.5 and the confidence that people see."""
        mistakes = 0
        for entry in _matched(*(x if isinstance(x, Detections) else Detections.of_boxes(x) for x in (truth, answer))):
            matches = np.zeros(len(entry["dtScores"]), _MATCH)
            matches["picture"], matches["score"] = self._count, entry["dtScores"]
            matches["ignored"] = entry["dtIgnore"].T
            matches["hit"] = (entry["dtMatches"].T > 0) & ~matches["ignored"]
            index, wanted = int(entry["category_id"]), int((entry["gtIgnore"] == 0).sum())
            self._matches.setdefault(index, bytearray()).extend(matches.tobytes())
            self._labels.setdefault(index, []).extend([self._count] * wanted)
            shown = matches["hit"][(matches["score"] > SHOWN_CONFIDENCE) & ~matches["ignored"][:, 0], 0]
            mistakes += wanted - int(shown.sum()) + int((~shown).sum())
        self._count, self._rankings = self._count + 1, None
        return mistakes

    def values(self, weights: Array) -> Array:
        by_class = [_summary(precisions) for precisions in self._precisions(weights).values()]
        return np.mean(by_class, 0) if by_class else np.full(2, np.nan)

    def by_class(self) -> dict[int, tuple[int, Array]]:
        precisions = self._precisions(np.ones(len(self)))
        return {index: (len(self._labels[index]), _summary(table)) for index, table in precisions.items()}

    def curves(self) -> list[Curve]:
        mean = np.mean(list(self._precisions(np.ones(len(self))).values()), 0)
        return [
            Curve(title="At IoU 0.5", x_label="recall", y_label="precision", xs=_RECALLS.tolist(), ys=mean[0].tolist()),
            Curve(title="By overlap", x_label="IoU", y_label="mAP", xs=_IOUS.tolist(), ys=mean.mean(1).tolist()),
        ]

    def _precisions(self, weights: Array) -> dict[int, Array]:
        """[IoUs, recalls] for each class that has a true box."""
        if self._rankings is None:
            self._rankings = {index: self._ranking(index) for index in sorted(self._labels) if self._labels[index]}
        rankings = self._rankings.items()
        return {index: _interpolated(one, weights) for index, one in rankings if weights[one.labels].any()}

    def _ranking(self, index: int) -> _Ranking:
        matches = np.frombuffer(bytes(self._matches[index]), _MATCH)
        matches = matches[np.argsort(-matches["score"], kind="stable")]
        (places,) = np.nonzero((matches["hit"] | matches["ignored"]).any(1))
        labels, pictures = np.array(self._labels[index]), matches["picture"].copy()
        return _Ranking(labels, pictures, places, matches["hit"][places].T, matches["ignored"][places].T)


def final_boxes(candidates: Array, nms: NmsOptions = SCORING_NMS) -> Array:
    """The detections that are scored. A box that is not finite is none."""
    rows = best_first(above(candidates[np.isfinite(candidates).all(1)], nms.confidence))
    # No box depends on a worse one, so NMS on the best candidates is exact, and it mostly gives enough.
    count = _FIRST_CANDIDATES
    while len(kept := greedy_nms(rows[:count], nms)) < nms.max_detections and count < len(rows):
        count *= 4
    return kept[: nms.max_detections]


def confident(answer: Array) -> Array:
    """A reference model's detections as labels. Another model's mAP against them is its fidelity."""
    return answer[answer[:, 4] >= SHOWN_CONFIDENCE]


def _summary(precisions: Array) -> Array:
    return np.array([precisions.mean(), precisions[0].mean()])


def _interpolated(ranking: _Ranking, weights: Array) -> Array:
    """The best precision at each recall or beyond. Only a hit raises precision, so false boxes are just counted."""
    counts = weights[ranking.pictures]
    own = counts[ranking.places]
    right = (ranking.hit * own).cumsum(1)
    judged = counts.cumsum()[ranking.places] - (ranking.ignored * own).cumsum(1)
    precision = np.column_stack([right / np.maximum(judged, 1), np.zeros(len(_IOUS))])
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    recall = right / weights[ranking.labels].sum()
    return np.array([best[reached.searchsorted(_RECALLS)] for best, reached in zip(envelope, recall)])


def _matched(truth: Detections, answer: Detections) -> list[dict[str, Any]]:
    """pycocotools' record of each class in one picture."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    classes = np.union1d(truth.rows[:, 5], answer.rows[:, 5]).astype(int).tolist()

    def indexed(rows: Array, is_truth: bool) -> Any:
        coco = COCO()
        coco.dataset["categories"] = [{"id": index} for index in classes]
        coco.dataset["annotations"] = [
            {
                "id": number,
                "image_id": 0,
                "category_id": int(index),
                "bbox": [left, top, right - left, bottom - top],
                "area": 1,  # Sizes are not told apart.
                "score": score,
                "iscrowd": is_truth and score == CROWD,
            }
            for number, (left, top, right, bottom, score, index) in enumerate(rows.tolist(), 1)
        ]
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):  # It prints at every step.
        evaluation = COCOeval(indexed(truth.rows, True), indexed(answer.rows, False), "bbox")
        if truth.is_like(answer):
            similarity = truth.geometry.similarity(truth, answer)
            evaluation.computeIoU = partial(_of_class, similarity, truth.rows, answer.rows)
        options = evaluation.params
        options.imgIds, options.catIds = [0], classes
        options.areaRng, options.maxDets = options.areaRng[:1], [_MOST_PER_CLASS]
        evaluation.evaluate()
    return evaluation.evalImgs


def _of_class(similarity: Array, truth: Array, answer: Array, picture: int, index: int) -> Array:
    """As pycocotools orders its own overlaps: a row for each detection, best first."""
    found = np.flatnonzero(answer[:, 5] == index)
    best = found[np.argsort(-answer[found, 4], kind="stable")][:_MOST_PER_CLASS]
    return similarity[truth[:, 5] == index][:, best].T
