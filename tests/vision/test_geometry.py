import numpy as np
import pytest
from pycocotools import mask as coco

from onnxfit.data.preprocessing import Size
from onnxfit.vision.geometry.keypoints import Keypoints
from onnxfit.vision.geometry.masks import Masks
from onnxfit.vision.geometry.patch import Patch
from onnxfit.vision.geometry.rotated import Rotated, corners_of, upright_around
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.metrics import match
from onnxfit.vision.nms import NmsOptions, greedy_nms

SIZE = Size(12, 9)


def rotated(*boxes, scores=None):
    shapes = np.array(boxes, float)
    return np.column_stack([upright_around(shapes), scores or [0.9] * len(shapes), [0] * len(shapes), shapes])


def as_detections(rows):
    return Detections(rows[:, :6], rows[:, 6:], Rotated())


@pytest.mark.parametrize("share", [0, 0.3, 0.7, 1])
def test_run_lengths_and_polygons_give_the_mask_back(random, share):
    whole = random.random(SIZE) < share
    patch = Patch.around(whole)
    counts = patch.run_lengths(SIZE)
    assert coco.frPyObjects({"size": list(SIZE), "counts": counts}, *SIZE) == coco.encode(
        np.asfortranarray(whole, np.uint8)
    )
    (x0, y0), (x1, y1) = patch.polygon().T, np.roll(patch.polygon(), -1, 0).T
    ys, xs = np.indices(SIZE)[..., None] + np.reshape([0.5, 0.50001], (2, 1, 1, 1))
    crossings = ((y0 < ys) != (y1 < ys)) & (((xs - x0) * (y1 - y0) < (ys - y0) * (x1 - x0)) == (y1 > y0))
    assert np.array_equal(crossings.sum(2) % 2, whole)


def test_mask_iou_is_pycocotools(random):
    wholes = random.random((5, *SIZE)) < 0.5
    wholes[0, :4], wholes[3, :, :3] = False, False
    rows = np.tile([0, 0, 9, 12, 1.0, 0], (5, 1))
    rows[1, 4] = 0  # A crowd.
    found = Detections(rows, np.fromiter(map(Patch.around, wholes), object), Masks())
    encoded = [coco.encode(np.asfortranarray(whole, np.uint8)) for whole in wholes]
    np.testing.assert_allclose(Masks().similarity(found, found), coco.iou(encoded, encoded, [0, 1, 0, 0, 0]).T)


def test_rotated_iou_is_exact():
    found = as_detections(rotated([0, 0, 2, 2, 0], [0, 0, 2, 2, np.pi / 4], [1, 0, 2, 2, np.pi / 2], [9, 9, 2, 2, 1]))
    np.testing.assert_allclose(Rotated().similarity(found, found)[0], [1, 2**-0.5, 1 / 3, 0], atol=1e-9)
    np.testing.assert_allclose(corners_of(np.array([[0, 0, 4, 2, np.pi / 2]]))[0, 1], [1, 2], atol=1e-9)


def test_crossed_boxes_both_stay_and_a_removed_one_still_removes():
    options = NmsOptions(iou=0.7, geometry=Rotated())
    crossed = rotated([50, 50, 80, 10, np.pi / 4], [50, 50, 80, 10, -np.pi / 4])
    assert len(greedy_nms(crossed, options)) == 2 and len(greedy_nms(crossed, NmsOptions(iou=0.7))) == 1
    chain = rotated(*([50 + 6 * n, 50, 30, 30, 0] for n in range(3)), scores=[0.9, 0.8, 0.7])
    assert len(greedy_nms(chain, options)) == 1 and len(greedy_nms(chain[::2], options)) == 2


def test_equal_boxes_do_not_agree_if_one_point_is_elsewhere():
    rows, points = np.array([[0, 0, 100, 100, 0.9, 0]]), np.tile([50.0, 50, 1], (1, 17, 1))
    for shift, matched in ((1, 1), (6, 0)):
        moved = points + shift * (np.arange(17)[:, None] == 11) * np.array([1, 0, 0])
        similarity = Keypoints(17).agreement(*(Detections(rows, x, Keypoints(17)) for x in (points, moved)))
        assert match(rows, rows, confidence=0.25, least_iou=0.9, similarity=similarity).matched == matched
