"""Each head against numbers worked out by hand, for the cell at column 3 and row 1 of stride 16."""

import math

import numpy as np
import onnx
import pytest
import tiny_heads as tiny
from PIL import Image
from support import run

import onnxfit

SCORE = 1 / (1 + math.exp(-2))
ONE_HOT = 30 * np.eye(16)[[1, 1, 2, 1]].ravel()
POINTS = [0.25, 0.5, 2] * 5
EXTRA = {"detect": [0], "segment": [1, 0, 0, 0], "pose": POINTS, "obb": [math.log(3)]}  # A quarter turn.
BOX = [40, 8, 88, 40]


@pytest.fixture
def find(tmp_path):
    Image.fromarray(tiny.lit_picture()).save(tmp_path / "lit.png")

    def call(proto, layout, **options):
        assert onnxfit.inspect(proto).layout == layout
        (found,) = onnxfit.detect(proto, tmp_path / "lit.png", **options).pictures[0].detections
        return found

    return call


def mask_of(found):
    counts, (height, width) = found.mask["counts"], found.mask["size"]
    return np.repeat(np.arange(len(counts)) % 2, counts).reshape(width, height).T


def is_the_lit_cell(mask):
    return (mask != (tiny.lit_picture()[..., 0] > 0)).sum() <= 12 and mask.sum() > 240  # Its corners are rounded.


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("form", ["columns", "transposed", "fractions", "rows", "raw", "raw-last"])
@pytest.mark.parametrize("task", EXTRA)
def test_ultralytics(find, task, form, bare):
    planted = {"sides": [1, 1, 2, 1], "bins": ONE_HOT, "classes": [-3, 2], "extra": EXTRA[task]}
    family = {"rows": "end2end", "raw": "yolov8-raw", "raw-last": "yolov8-raw"}.get(form, "yolov8")
    found = find(
        tiny.ultralytics(task, form, planted, bare), family + {"detect": "", "segment": "-seg"}.get(task, f"-{task}")
    )
    assert (found.cls, found.conf, found.name) == (1, pytest.approx(SCORE, abs=1e-3), "class 1" if bare else "b")
    assert [x is not None for x in (found.mask, found.keypoints, found.rotated)] == [
        task == x for x in ("segment", "pose", "obb")
    ]
    np.testing.assert_allclose(found.xyxy, [40, 8, 72, 56] if task == "obb" else BOX, atol=0.02)
    if task == "obb":
        np.testing.assert_allclose(found.rotated, [56, 32, 48, 32, math.pi / 2], atol=0.02)
    if task == "pose":
        np.testing.assert_allclose(found.keypoints, [[56, 32, SCORE]] * 5, atol=0.02)
    assert task != "segment" or is_the_lit_cell(mask_of(found))


def test_undecoded_yolo26_has_no_bins_and_other_points_and_angles(find):
    planted = {"sides": [1, 1, 2, 1], "classes": [-3, 2]}
    found = find(tiny.ultralytics("pose", "raw26", planted | {"extra": POINTS}), "yolov8-raw-pose")
    assert (found.xyxy, found.keypoints[0][:2]) == (BOX, [60, 32])
    found = find(tiny.ultralytics("obb", "raw26", planted | {"extra": [math.pi / 2]}), "yolov8-raw-obb")
    np.testing.assert_allclose(found.rotated, [56, 32, 48, 32, math.pi / 2], atol=0.02)


def test_points_with_no_score_get_1(find):
    planted = {"sides": [1, 1, 2, 1], "classes": [2], "extra": [0.25, 0.5]}
    assert (
        find(tiny.ultralytics("pose", "columns", planted, bare=True, depth=2, classes=1), "yolov8-pose").keypoints
        == [[56, 32, 1]] * 5
    )


def test_yolov5_segment(find):
    found = find(tiny.yolov5_segment({"row": [0, 0, 9, 9, 2, -9, 2, 1, 0, 0, 0]}), "yolov5-seg")
    np.testing.assert_allclose([*found.xyxy, found.conf, found.cls], [28, 12, 68, 52, SCORE**2, 1], atol=0.02)
    assert is_the_lit_cell(mask_of(found))


@pytest.mark.parametrize(
    ("form", "layout"),
    [
        ("rows", "rtdetr"),
        ("scores", "rtdetr-scores"),
        ("logits", "rtdetr-logits"),
        ("labels", "rtdetr-labels"),
        ("rf", "rfdetr"),
    ],
)
@pytest.mark.parametrize("bare", [False, True])
def test_detr_s_successors(find, form, layout, bare):
    size = math.log(2) if form == "rf" else 0
    found = find(tiny.queries(form, {"box": [0, 0, size, size], "classes": [-3, 2]}, bare), layout)
    np.testing.assert_allclose([*found.xyxy, found.conf, found.cls], [24, 16, 72, 48, SCORE, 1], atol=0.02)


def test_a_query_is_listed_under_each_likely_class_and_pictures_are_stretched(tmp_path):
    Image.fromarray(tiny.lit_picture().repeat(3, 0)).save(tmp_path / "tall.png")
    found = onnxfit.detect(tiny.queries("logits", {"box": [0], "classes": [1, 2]}), tmp_path).pictures[0].detections
    assert [(one.cls, one.xyxy) for one in found] == [(1, [24, 48, 72, 144]), (0, [24, 48, 72, 144])]


def test_retinaface(find):
    planted = {"box": [2.5, 0, 0, 5 * math.log(0.5)], "classes": [0, 4, 0, -9], "points": [1.25, -2.5]}
    found = find(tiny.retinaface(planted), "retinaface-rfb")
    np.testing.assert_allclose([*found.xyxy, found.conf], [48, 16, 80, 32, SCORE], atol=0.02)
    assert (found.name, found.keypoints) == ("face", [[60, 16, 1]] * 5)


def test_two_sets_of_priors_for_one_count_are_both_named(tmp_path):
    Image.fromarray(tiny.lit_picture()).save(tmp_path / "lit.png")
    proto = tiny.retinaface(
        {"box": [0, 0, -5 * math.log(4), -5 * math.log(4)], "classes": [0, 4, 0, -9], "points": [0]},
        [(8, 2), (16, 2), (32, 2)],
    )
    with pytest.raises(onnxfit.UsageError, match=r"--layout retinaface \(.*--layout retinaface-1mb"):
        onnxfit.detect(proto, tmp_path)
    assert onnxfit.inspect(proto).detector is None and "retinaface-1mb" in onnxfit.inspect(proto).evidence
    for layout, box in (("retinaface", [48, 16, 64, 32]), ("retinaface-1mb", [52, 20, 60, 28])):
        assert onnxfit.detect(proto, tmp_path, layout=layout).pictures[0].detections[0].xyxy == box


@pytest.mark.parametrize("points", [True, False])
def test_scrfd(find, points):
    found = find(tiny.scrfd({"classes": [-9, 2], "sides": [1, 0.5, 2, 1], "points": [0.25, 0.5]}, points), "scrfd")
    assert (found.xyxy, found.keypoints) == ([32, 8, 80, 32], [[52, 24, 1]] * 5 if points else None)


def test_yunet(find):
    found = find(tiny.yunet({"cls": [0], "obj": [2], "bbox": [0.5, 0.5, math.log(2), 0], "kps": [0.25, 0.5]}), "yunet")
    assert (found.xyxy, found.keypoints[4], found.conf) == (
        [40, 16, 72, 32],
        [52, 24, 1],
        round(math.sqrt(SCORE / 2), 4),
    )


def test_fastestdet(find):
    found = find(
        tiny.fastestdet({"obj": [2], "box": [math.atanh(0.5), 0, 0, -math.log(3)], "classes": [0, math.log(3)]}),
        "fastestdet",
    )
    np.testing.assert_allclose(
        [*found.xyxy, found.conf, found.cls], [32, 8, 80, 24, SCORE**0.6 * 0.75**0.4, 1], atol=0.02
    )


@pytest.mark.parametrize("classes", [1, 2])
def test_nanodet_plus_is_no_four_level_yolox(find, classes):
    row = [*[-9, 2][-classes:], *(30 * np.eye(8)[[1, 0, 2, 1]].ravel())]
    found = find(tiny.nanodet({"row": row}, classes), "nanodet-plus")
    assert (found.xyxy, found.cls) == ([32, 16, 80, 32], classes - 1)


def test_a_layout_against_the_metadata_or_without_its_points_is_refused(tmp_path, pictures):
    with pytest.raises(onnxfit.UsageError, match="drop-metadata"):
        onnxfit.detect(tiny.ultralytics("pose", "columns"), pictures, layout="yolov8")
    with pytest.raises(onnxfit.UsageError, match="kpt_shape"):
        onnxfit.detect(tiny.ultralytics("detect", "columns", bare=True, classes=7), pictures, layout="yolov8-pose")
    with pytest.raises(onnxfit.UsageError, match="--layout"):
        onnxfit.detect(tiny.ultralytics("detect", "raw26", bare=True), pictures)


def as_imagenet_feeds(picture):
    return np.float32((picture - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]).transpose(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("proto", "wants_a_mean"),
    [
        (tiny.classifier(softmax=False, squeezes=True, metadata={"task": "classify"}), False),
        (tiny.classifier(), False),
        (tiny.classifier(softmax=False), True),
        (tiny.classifier(squeezes=True), True),
    ],
)
def test_only_an_ultralytics_classifier_goes_without_imagenet_s_mean(tmp_path, proto, wants_a_mean):
    assert (
        onnxfit.adapt(proto, "imagenet", "trt-8.2", tmp_path).ok
        and bool(onnxfit.inspect(proto).classifier) != wants_a_mean
    )
    picture = tiny.lit_picture()
    (right,) = run(proto, {"x": as_imagenet_feeds(picture) if wants_a_mean else picture.transpose(2, 0, 1)[None] / 255})
    right = right if np.isclose(right.sum(), 1) else np.exp(right) / np.exp(right).sum()
    (got,) = run(onnx.load(tmp_path / "model.onnx"), {"data": as_imagenet_feeds(picture)})
    np.testing.assert_allclose(got, right, atol=1e-4)


@pytest.mark.parametrize(("last_in", "last_out"), [(True, True), (True, False), (False, True)])
def test_segnet_gets_its_classes_first(tmp_path, last_in, last_out):
    proto, picture = tiny.segmenter(tiny.HEIGHT, last_in, last_out, soft=True), tiny.lit_picture()
    assert onnxfit.adapt(proto, "segnet", "trt-8.2", tmp_path).ok
    fed = as_imagenet_feeds(picture)
    (right,) = run(proto, {"pixels": fed.transpose(0, 2, 3, 1), "x": fed})
    (got,) = run(onnx.load(tmp_path / "model.onnx"), {"input_0": fed})
    np.testing.assert_allclose(got, right.transpose(0, 3, 1, 2) if last_out else right, atol=1e-4)


def test_a_detector_s_map_is_no_segmentation_and_a_segmenter_no_detector(tmp_path, pictures):
    with pytest.raises(onnxfit.UsageError, match="FastestDet"):
        onnxfit.adapt(tiny.fastestdet(), "segnet", "trt-8.2", tmp_path)
    for proto in (tiny.segmenter(7, False, False), tiny.classifier()):
        with pytest.raises(onnxfit.UsageError):
            onnxfit.detect(proto, pictures)


@pytest.mark.parametrize("unit", ["pixels", "fractions"])
@pytest.mark.parametrize(
    ("half", "has_corners", "chosen"),
    [("Div", False, False), ("Mul", False, False), ("Div", True, False), ("Div", True, True)],
)
@pytest.mark.parametrize("last", [False, True])
def test_the_graph_shows_whether_boxes_are_corners_and_in_which_unit(find, unit, half, has_corners, chosen, last):
    found = find(tiny.decoded_otherwise(unit, half, has_corners, last, chosen), "end2end" if chosen else "yolov8")
    np.testing.assert_allclose(found.xyxy, BOX, atol=0.02)


def test_a_layout_that_would_misread_rt_detr_is_refused_and_a_doubtful_one_warns(pictures):
    for form, layout, right in (("logits", "detr", "rtdetr-logits"), ("rows", "end2end", "rtdetr")):
        with pytest.raises(onnxfit.UsageError, match=f"--layout {right},"):
            onnxfit.detect(tiny.queries(form, bare=True), pictures, layout=layout)
    assert [
        len(onnxfit.detect(tiny.queries("logits"), pictures, layout=name).warnings)
        for name in ("rfdetr", "rtdetr-logits")
    ] == [1, 0]


def test_an_output_that_is_not_read_is_named(pictures):
    proto = tiny.queries("rf")
    proto.graph.output.append(onnx.helper.make_tensor_value_info(proto.graph.node[0].output[0], 1, [1, 3, 64, 96]))
    assert proto.graph.output[2].name in onnxfit.detect(proto, pictures).warnings[0]


def test_a_pose_model_that_names_only_its_task():
    proto = tiny.ultralytics("pose", "columns", bare=True)
    onnx.helper.set_model_props(proto, {"task": "pose"})
    assert onnxfit.inspect(proto).layout == "yolov8-pose"


def test_a_quantised_classifier_keeps_its_family():
    proto = tiny.classifier()
    at, pool = next((at, node) for at, node in enumerate(proto.graph.node) if node.op_type == "GlobalAveragePool")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.1), "s"))
    proto.graph.node.insert(at, onnx.parser.parse_node(f"q = QuantizeLinear({pool.input[0]}, s)"))
    proto.graph.node.insert(at + 1, onnx.parser.parse_node("d = DequantizeLinear(q, s)"))
    pool.input[0] = "d"
    assert onnxfit.inspect(proto).classifier
