"""Masks, keypoints and rotated boxes are scored in their own measures."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import tiny_heads as tiny
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import onnxfit
from onnxfit.data.preprocessing import Size
from onnxfit.vision.geometry.keypoints import Keypoints
from onnxfit.vision.geometry.upright import Detections
from onnxfit.vision.mean_ap import MeanAp

PLANTED = {"sides": [1, 1, 2, 1], "classes": [-9, 2]}
EXTRAS = {"segment": [1, 0, 0, 0], "pose": [0.25, 0.5, 2], "obb": [0]}
BOX = "1 0.66667 0.375 0.5 0.5"


def model(task):
    return tiny.ultralytics(task, "columns", PLANTED | {"extra": EXTRAS[task]})


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set/images").mkdir(parents=True)
    Image.fromarray(tiny.lit_picture()).save("set/images/lit.png")
    Path("set/data.yaml").write_text("val: images\nnames: [a, b]\n")


@pytest.mark.parametrize(
    ("task", "other"),
    [
        ("segment", "1 0.41667 0.125 0.91667 0.125 0.91667 0.625 0.41667 0.625"),  # Its box, filled.
        ("pose", f"{BOX}{' 0.9 0.1 2' * 5}"),
        ("obb", "1 0.34 0.15 0.93 0.15 0.93 0.35 0.34 0.35"),
    ],
)
def test_detect_s_own_labels_score_1_and_other_shapes_0(task, other):
    if task == "pose":
        Path("set/data.yaml").write_text("val: images\nnames: [a, b]\nkpt_shape: [5, 3]\n")
    onnxfit.detect(model(task), "set/images", "set", save_txt=True)
    result = onnxfit.eval(model(task), "set/data.yaml", report="page.html")
    assert (result.task, result.models[0].metrics["map50_95"]) == (task, 1)
    Path("set/labels/lit.txt").write_text(other)
    assert onnxfit.eval(model(task), "set/data.yaml", report="page.html").models[0].metrics["map50"] == 0


def test_labels_with_only_boxes_score_boxes_and_say_so_and_a_mixture_is_refused():
    Path("set/labels").mkdir()
    Path("set/labels/lit.txt").write_text(BOX)
    result = onnxfit.eval(model("segment"), "set/data.yaml")
    assert result.models[0].metrics["map50_95"] == 1 and len(result.warnings) == 1
    Path("set/labels/lit.txt").write_text(f"{BOX}\n0 0.1 0.1 0.2 0.1 0.2 0.2")
    with pytest.raises(onnxfit.UsageError, match=r"lit\.png"):
        onnxfit.eval(model("segment"), "set/data.yaml")
    Path("set/labels/lit.txt").write_text("0 0.1 0.1 0.2 0.1 0.2 0.2")
    with pytest.raises(onnxfit.UsageError, match="four corners"):
        onnxfit.eval(model("obb"), "set/data.yaml")


@pytest.mark.parametrize("kind", ["polygon", "runs", "keypoints"])
def test_coco_s_annotations(kind):
    task = "pose" if kind == "keypoints" else "segment"
    (found,) = onnxfit.detect(model(task), "set/images").pictures[0].detections
    own = {
        "polygon": {"segmentation": [[48, 16, 64, 16, 64, 32, 48, 32]]},
        "runs": {"segmentation": found.mask},
        "keypoints": {"keypoints": [56, 32, 2] * 4 + [0, 0, 0]},
    }[kind]
    document = {
        "images": [{"id": 1, "file_name": "lit.png", "width": 96, "height": 64}],
        "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}],
    }
    for spoilt in (False, True):
        given = {key: [1, 2] for key in own} if spoilt else own
        Path("set/coco.json").write_text(
            json.dumps(
                document | {"annotations": [{"image_id": 1, "category_id": 1, "bbox": [40, 8, 48, 32], **given}]}
            )
        )
        with pytest.raises(onnxfit.UsageError, match=r"annotations\[0\]") if spoilt else contextlib.nullcontext():
            assert onnxfit.eval(model(task), "set/coco.json").models[0].metrics["map50_95"] >= 0.9


def test_the_keypoints_map_is_pycocotools(random):
    points = random.uniform(0, 100, (6, 17, 3))
    points[..., 2] = 2 * (points[..., 2] > 30)
    found, rows = (
        points + random.normal(0, 1, (6, 17, 3)) * np.arange(2, 8)[:, None, None],
        np.tile([0, 0, 100, 100, 1.0, 0], (6, 1)),
    )
    scored, geometry, scorer = rows * np.where(np.arange(6) == 4, random.random((6, 1)), 1), Keypoints(17), MeanAp()
    scorer.add(
        Detections(rows, geometry.labelled_shapes(points / [100, 100, 1], Size(100, 100)), geometry),
        Detections(scored, found, geometry),
    )
    common = {
        "image_id": 0,
        "category_id": 0,
        "bbox": [0, 0, 100, 100],
        "area": 5300,
        "iscrowd": 0,
        "num_keypoints": 17,
    }
    sides = [COCO(), COCO()]
    with contextlib.redirect_stdout(io.StringIO()):
        for coco, shapes in zip(sides, (points, found)):
            entries = [
                common | {"id": n + 1, "keypoints": x.ravel().tolist(), "score": scored[n, 4]}
                for n, x in enumerate(shapes)
            ]
            coco.dataset = {"images": [{"id": 0}], "categories": [{"id": 0}], "annotations": entries}
            coco.createIndex()
        evaluation = COCOeval(*sides, "keypoints")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    np.testing.assert_allclose(list(scorer.metrics().values()), evaluation.stats[:2])


def test_detectors_of_different_tasks_are_scored_in_boxes():
    result = onnxfit.eval([model("pose"), model("segment")], "set/images")
    assert (result.task, result.models[1].agreement, len(result.notes)) == ("detect", 1, 1)


def test_a_rotated_label_may_leave_the_picture():
    Path("set/labels").mkdir()
    Path("set/labels/lit.txt").write_text("1 -0.2 0.5 0.5 -0.2 1.2 0.5 0.5 1.2")
    assert onnxfit.eval(model("obb"), "set/data.yaml").labels == 1
