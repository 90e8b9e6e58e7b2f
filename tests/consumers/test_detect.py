import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import model

import onnxfit
from onnxfit.vision.metrics import Tally, match

# Three rows of a 64x64 input, whatever the picture: two overlap and share a class.
ROWS = np.float32([[[32, 32, 32, 16, 0.9, 0, 1], [33, 32, 32, 16, 0.8, 0, 1], [32, 32, 32, 16, 0.7, 1, 0]]])
FIXED = model(
    "float[1,3,64,64] x", "m = ReduceMin(x) k = Squeeze(m) z = Mul(k, zero) y = Add(rows, z)", rows=ROWS, zero=0.0
)


@pytest.fixture
def wide(tmp_path):
    Image.new("RGB", (200, 100), "grey").save(tmp_path / "wide.png")
    return tmp_path / "wide.png"


def test_boxes_are_mapped_back_through_the_letterbox(wide):
    first, second = onnxfit.detect(FIXED, wide, layout="yolov5").pictures[0].detections
    assert (first.xyxy, first.conf, first.cls, second.cls) == ([50, 25, 150, 75], 0.9, 1, 0)
    assert onnxfit.detect(FIXED, wide, layout="yolov5", as_consumer="detectnet").pictures[0].detections[0].xyxy == [
        50,
        37.5,
        150,
        62.5,
    ]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 2),
        ("--conf-thres 0.75", 1),
        ("--iou-thres 0.99", 3),
        ("--classes 0 7", 1),
        ("--agnostic-nms", 1),
        ("--max-det 1", 1),
        ("--as detectnet -t jetson-nano", 1),
    ],
)
def test_yolov5_s_flags(command, wide, flags, count):
    document = command(f"detect m.onnx --source wide.png --layout yolov5 --nosave --json {flags}", m=FIXED)[1]
    assert len(document["pictures"][0]["detections"]) == count and document["written"] == []


def test_files(command, wide):
    assert (
        command("detect m.onnx --source wide.png --layout yolov5 -o out --save-txt --save-conf --save-json", m=FIXED)[0]
        == 0
    )
    assert Path("out/labels/wide.txt").read_text().splitlines()[0] == "1 0.5 0.5 0.5 0.5 0.9"
    assert json.loads(Path("out/detections.json").read_text())["pictures"][0]["width"] == 200
    assert np.ptp(np.asarray(Image.open("out/wide.jpg"))[50, 50].astype(int)) > 50, "no coloured edge was drawn"
    assert command("detect m.onnx --source out/wide.jpg --layout yolov5 -o out")[0] == 2


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16", "rotated"])
def test_every_kind_of_picture_gives_the_same_boxes(detector, tmp_path, mode):
    grey = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12), np.uint8)).resize((96, 54))
    grey.convert("RGB").save(tmp_path / "plain.png")
    if mode == "rotated":
        (exif := Image.Exif())[0x0112] = 6
        grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "variant.png", exif=exif)
    else:
        (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257) if mode == "I;16" else grey.convert(mode)).save(
            tmp_path / "variant.png"
        )
    plain, variant = onnxfit.detect(detector("yolov8"), tmp_path).pictures
    assert plain.detections and plain.detections == variant.detections


def test_a_file_that_is_no_picture(tmp_path):
    (tmp_path / "a.jpg").write_text("text")
    with pytest.raises(onnxfit.UsageError, match="cannot be read as an image"):
        onnxfit.detect(FIXED, tmp_path, layout="yolov5")


def test_compare_counts_detections(command, detector, pictures):
    command("adapt m.onnx --for detectnet -t trt-8.2 -o out", m=detector("yolov8"), other=detector("yolov5"))
    status, document = command("compare m.onnx out/model.onnx --inputs pictures --picture both.jpg --json")
    tally = document["detections"]["conversion"]
    assert (status, tally["missed"], tally["extra"]) == (0, 0, 0) and tally["matched"] > 5 and Path("both.jpg").exists()
    assert command("compare m.onnx other.onnx --inputs pictures")[0] == 1


def test_matching_forgives_only_a_score_that_just_crosses_the_threshold():
    right = np.array([[0, 0, 10, 10, 0.26, 0], [20, 0, 30, 10, 0.9, 0], [40, 0, 50, 10, 0.23, 0]])
    got = np.array([[0, 0, 10, 10, 0.24, 0], [20, 0, 30, 10, 0.9, 1]])
    assert match(right, got, confidence=0.25, least_iou=0.9) == Tally(1, 1, 1, 1.0)
