import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from onnxfit.data.datasets.dataset import CROWD
from onnxfit.vision.mean_ap import MeanAp, confident, final_boxes
from onnxfit.vision.nms import NmsOptions, greedy_nms
from onnxfit.vision.scorer import noise
from onnxfit.vision.top_k import TopK, first_choice


def boxes(random, count, classes=4):
    corner, size = random.uniform(0, 80, (count, 2)), random.uniform(5, 40, (count, 2))
    scores = random.uniform(0.05, 1, count).round(1 + count % 2)  # With ties.
    return np.column_stack([corner, corner + size, scores, random.integers(classes, size=count)])


def scene(random, clutter):
    truth = boxes(random, random.integers(7))
    near = np.repeat(truth, 2, 0) + np.pad(random.normal(0, 1.2, (2 * len(truth), 4)), [(0, 0), (0, 2)])
    truth[:, 4] = np.where(random.random(len(truth)) < 0.2, CROWD, 1)
    return truth, np.concatenate([near[random.random(len(near)) < 0.7], boxes(random, clutter, classes=5)])


def scored(scenes):
    scorer = MeanAp()
    for truth, answer in scenes:
        scorer.add(truth, answer)
    return scorer


def by_pycocotools(scenes):
    def entries(side):
        rows = [(picture, row) for picture, pair in enumerate(scenes) for row in pair[side].tolist()]
        return [
            {"id": n, "image_id": picture, "category_id": int(k), "bbox": [x, y, r - x, b - y], "area": (r - x) * (b - y), "score": s, "iscrowd": s == CROWD}
            for n, (picture, (x, y, r, b, s, k)) in enumerate(rows, 1)
        ]  # fmt: skip

    truth = COCO()
    pictures, classes = ([{"id": n} for n in range(count)] for count in (len(scenes), 5))
    truth.dataset = {"info": {}, "images": pictures, "categories": classes, "annotations": entries(0)}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(entries(1)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def test_map_equals_pycocotools_with_crowds_ties_empty_pictures_and_too_many_boxes(random):
    scenes = [scene(random, clutter) for clutter in (0, 3, 8, 700, 0, 5, 1, 2, 9, 4)] + [(np.zeros((0, 6)),) * 2]
    scorer, right = scored(scenes), by_pycocotools(scenes)
    assert list(scorer.metrics().values()) == pytest.approx(right.stats[:2], abs=1e-12)
    for index, (_, values) in scorer.by_class().items():
        assert values[0] == pytest.approx(right.eval["precision"][:, :, index, 0, -1].mean(), abs=1e-12)


def test_a_weight_counts_as_copies_of_the_picture(random):
    scenes, weights = [scene(random, 4) for _ in range(6)], np.array([2, 0, 1, 3, 0, 1])
    for _, answer in scenes:
        answer[:, 4] = random.random(len(answer))
    copies = [pair for pair, count in zip(scenes, weights) for _ in range(count)]
    assert scored(scenes).values(weights) == pytest.approx(by_pycocotools(copies).stats[:2], abs=1e-12)


def test_a_model_is_faithful_to_itself_and_mistakes_are_counted():
    rows = np.array([[0, 0, 9, 9, 0.9, 0], [20, 20, 30, 30, 0.5, 1], [40, 40, 50, 50, 0.1, 1]])
    same, other = MeanAp(), MeanAp()
    assert same.add(confident(rows), rows) == 0
    assert other.add(confident(rows), rows * [1, 1, 1, 1, 1, 0]) == 2  # One is missed, and one false.
    assert (same.metrics()["map50_95"], other.metrics()["map50_95"]) == (1, 0.5)


def test_final_boxes_are_those_of_nms_on_all_finite_candidates():
    rows, nms = boxes(np.random.default_rng(0), 3001, classes=2), NmsOptions(iou=0.2, max_detections=150)
    assert len(greedy_nms(rows[np.argsort(-rows[:, 4])[:1000]], nms)) < len(greedy_nms(rows, nms)[:150])
    assert np.array_equal(final_boxes(np.vstack([[np.nan, 0, 5, 5, 1, 0], rows]), nms), greedy_nms(rows, nms)[:150])


def test_top_k_gives_no_credit_for_ties_or_nan():
    scorer, falling = TopK(), -np.arange(8.0)
    answers = [(0, falling), (4, falling), (5, falling), (7, np.zeros(8)), (0, falling * np.nan)]
    assert [scorer.add(np.array([label]), answer) for label, answer in answers][:4] == [0, 4, 5, 7]
    assert scorer.metrics() == {"top1": 0.2, "top5": 0.4}
    assert scorer.by_class()[0][0] == 2
    assert first_choice(np.array([[1, 3, 3]], np.uint8)).tolist() == [1]


def test_noise_is_the_standard_error_and_pairs_cancel():
    first, second = TopK(), TopK()
    for picture in range(400):
        first.add(np.array([picture % 2]), np.array([1, 0]))
        second.add(np.array([picture % 2]), np.array([1, 0] if picture else [0, 1]))
    assert noise(first.resampled())[0] == pytest.approx(0.5 / 20, rel=0.25)
    assert noise(second.resampled() - first.resampled())[0] == pytest.approx(1 / 400, rel=0.25)
