import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image
from support import model

import onnxfit

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
MEANS = "p = GlobalAveragePool(x) f = Flatten(p)"


def classifier(tail="y = Identity(f)", names=tuple(COLOURS), **constants):
    """It names the strongest colour."""
    proto = model("float[n,3,16,16] x", f"{MEANS} {tail}", **constants)
    helper.set_model_props(proto, {"names": str(list(names))} if names else {})
    return proto


@pytest.fixture
def colours(command):
    for name, colour in COLOURS.items():
        Path("colours", name).mkdir(parents=True)
        for index in range(10):
            Image.new("RGB", (20, 16), colour).save(f"colours/{name}/{index}.png")


@pytest.fixture
def labelled(command, detector, pictures):
    """Labels a data set with a detector's own boxes."""

    def label(family):
        onnx.save(detector(family), "d.onnx")
        shutil.copytree(pictures, "set/images")
        onnxfit.detect("d.onnx", pictures, "set", iou_thres=0.5, conf_thres=0.3, max_det=5, save_txt=True)
        for path in Path("set/labels").iterdir():
            lines = path.read_text().splitlines()
            path.write_text("\n".join(line for line in lines if min(map(float, line.split()[3:])) > 0))

    return label


@pytest.mark.parametrize("family", ["yolov5", "yolov5-raw", "yolov8", "yolox", "ssd", "detr", "end2end"])
def test_a_detector_finds_its_own_boxes(command, labelled, family):
    labelled(family)
    status, result = command(
        "eval d.onnx --data set --iou-thres 0.5 --max-det 5 --conf-thres 0.3 --single-label --json"
    )
    (score,) = result["models"]
    assert (status, result["task"], result["pictures"]) == (0, "detect", 2)
    assert len(result["warnings"]) == (family == "yolov5-raw")  # Its anchors are assumed.
    assert score["map50_95"] == score["map50"] == 1 and "top1" not in score
    assert sum(entry["labels"] for entry in score["classes"]) == result["labels"] > 0


def test_a_box_counts_for_its_second_class_too(command, pictures):
    rows = np.float32([[[32, 32, 64, 64, 1, 0.9, 0.5]]])
    net = model("float[1,3,64,64] x", "m = ReduceMean<keepdims=0>(x) z = Mul(m, zero) y = Add(z, rows)", zero=0.0, rows=rows)  # fmt: skip
    Path("pictures/1.txt").write_text("1 .5 .5 1 1"), Path("pictures/0.png").unlink()
    assert onnxfit.eval(net, pictures, layout="yolov5").models[0].metrics["map50_95"] == 1
    assert onnxfit.eval(net, pictures, layout="yolov5", multi_label=False).models[0].metrics["map50_95"] == 0


@pytest.mark.parametrize(
    ("flags", "built_in"),
    [
        ("tensorrt --nms efficient", {"confidence": 0.3, "iou": 0.5, "max_detections": 5}),
        ("tensorrt --nms batched", {"confidence": 0.3, "iou": 0.5, "max_detections": 5}),
        ("tensorrt --nms onnx", {"confidence": 0.3, "iou": 0.5, "max_per_class": 5}),
        ("tensorrt --nms graph", {"iou": 0.5, "candidates": 1024, "max_detections": 5}),
        ("deepstream", {}),
    ],
)
def test_an_adapted_model_scores_as_its_original_at_the_same_thresholds(command, labelled, flags, built_in):
    labelled("yolox")  # Its pre-processing is not the default.
    limits = "--conf-thres 0.3 --max-det 5"
    assert command(f"adapt d.onnx -t trt-8.6 -o out --no-verify --iou 0.5 {limits} --for {flags}")[0] == 0
    _, result = command(f"eval d.onnx out/model.onnx --data set --iou-thres 0.5 {limits} --single-label --json")
    adapted = result["models"][1]
    assert adapted["thresholds"]["built_in"] == built_in
    assert adapted["map50_95"] == 1 and adapted["difference"]["map50_95"] == pytest.approx(0)


def test_detectnet_is_shown_pictures_as_it_resizes_them(command, labelled):
    labelled("yolov5")
    command("adapt d.onnx -t jetpack-4.6 -o out --no-verify --for detectnet")
    original, adapted = onnxfit.eval(["d.onnx", "out/model.onnx"], "set").models
    assert adapted.thresholds.built_in == {"iou": 0.45, "candidates": 1024}
    assert adapted.preprocessing != original.preprocessing and adapted.metrics["map50"] > 0


def test_with_no_labels_the_first_model_is_the_truth(command, detector, pictures):
    models = {"a": detector("yolov5"), "b": detector("yolov8")}
    status, result = command("eval a.onnx a.onnx b.onnx --data pictures --json", **models)
    first, same, other = (entry["map50"] for entry in result["models"])
    assert (status, result["labelled"]) == (0, False) and first == same == 1 and other < 0.7
    assert command("eval a.onnx --data pictures")[0] == 2
    assert command("eval a.onnx c.onnx --data pictures", c=classifier())[0] == 2


def test_classifiers_side_by_side(command, colours):
    reordered = classifier("y = Gather<axis=1>(f, order)", ("blue", "red", "green"), order=[2, 0, 1])
    blind = classifier("y = Mul(f, gains)", gains=[1.0, 1, -1])
    _, result = command("eval a.onnx b.onnx c.onnx --data colours --json", a=classifier(), b=reordered, c=blind)
    scores = result["models"]
    assert [(one["top1"], one["top5"], one["agreement"]) for one in scores[:2]] == [(1, 1, None), (1, 1, 1)]
    assert scores[2]["top1"] == scores[2]["agreement"] == 2 / 3 and len(result["warnings"]) == 1
    assert [entry["name"] for entry in scores[1]["classes"]] == sorted(COLOURS)


def test_a_wrongly_assumed_order_is_warned_of(colours):
    result = onnxfit.eval(classifier(names=()), "colours")  # The folders sort as blue, green, red.
    assert result.models[0].metrics["top1"] == pytest.approx(1 / 3) and len(result.warnings) == 1
    Path("names.txt").write_text("red\ngreen\nblue")
    result = onnxfit.eval(classifier(names=()), "colours", labels="names.txt", classes=["red", "0"], limit=4)
    assert (result.models[0].metrics["top1"], result.warnings, result.pictures, result.labels) == (1, [], 4, 4)


def test_folders_that_are_no_classes_can_be_ignored(command, colours):
    Path("colours/red").rename("colours/monday")
    assert command("eval a.onnx --half --data colours", a=classifier())[0] == 2
    _, result = command("eval a.onnx --half --data colours --ignore-labels --json")
    assert (result["labelled"], result["pictures"], result["models"][1]["top1"]) == (False, 30, 1)


def test_scores_beside_boxes_are_not_a_classifier(colours):
    net = model("float[1,3,16,16] x", f"{MEANS} y = Flatten<axis=3>(x)", outputs="f, y")
    with pytest.raises(onnxfit.UsageError, match="--layout"):
        onnxfit.eval([net, net], "colours")


def test_half_is_emulated_whether_it_is_asked_for_or_in_the_file(colours):
    overflowing = classifier("a = Mul(f, big) b = Mul(a, big) y = Sub(b, a)", big=np.float32(60000))
    full, half = onnxfit.eval(overflowing, "colours", half=True).models
    assert (full.metrics["top1"], full.not_finite, half.metrics["top1"], half.not_finite) == (1, 0, 0, 30)
    assert half.differs("top1") and len(half.worst_pictures) == 6
    tail = "h = Cast<to=10>(f) a = Add(h, big) b = Sub(a, big) y = Cast<to=1>(b)"
    (typed,) = onnxfit.eval(classifier(tail, big=np.float16(40000)), "colours", half=True).models
    assert typed.half and typed.metrics["top1"] == pytest.approx(1 / 3)


def test_quantisation_is_computed_as_written(colours):
    """ONNX Runtime's optimiser would keep only one of the two pairs."""
    pairs = "q = QuantizeLinear(f, s, z) d = DequantizeLinear(q, s, z) r = QuantizeLinear(d, t, z) y = DequantizeLinear(r, t, z)"
    coarse, fine = (classifier(pairs, s=scale, t=0.05, z=np.int8(0)) for scale in (10.0, 0.1))
    scores = onnxfit.eval([fine, coarse], "colours", half=True).models
    assert [one.metrics["top1"] for one in scores] == pytest.approx([1, 1, 1 / 3, 1 / 3])


def test_an_adapted_classifier_keeps_its_own_preprocessing(command, colours):
    numbers = "--mean 0,0,200 --std 255"
    command(
        f"adapt a.onnx --for imagenet -t jetpack-6.2 -o out {numbers}", a=classifier("y = Sub(f, b)", b=[0, 0, -0.7])
    )
    _, result = command(f"eval a.onnx out/model.onnx --data colours {numbers} --json")
    assert [one["top1"] for one in result["models"]] == [1, 1]
    assert "123.675" in result["models"][1]["preprocessing"]


def test_the_crop_is_central(command):
    Path("set/green").mkdir(parents=True)
    picture = Image.new("RGB", (200, 40), "red")
    picture.paste((0, 255, 0), (90, 10, 110, 30))
    picture.save("set/green/a.png")
    assert [onnxfit.eval(classifier(), "set", crop=crop).models[0].metrics["top1"] for crop in (1, 0.5)] == [0, 1]


def test_the_report_has_curves_and_pictures_and_keeps_names_as_text(command, labelled, detector):
    labelled("yolov5")
    Path("set/data.yaml").write_text("names: ['<script>', b, c]")
    status, said = command("eval d.onnx e.onnx --data set --report r.html", e=detector("yolov8"))
    page = Path("r.html").read_text(encoding="utf-8")
    assert (status, page.count('class="curve'), "<script>" in page) == (0, 4, False)
    assert "data:image/jpeg" in page and "e.onnx" in said
    for given in ("d.onnx", "set/data.yaml", "set/labels/0.txt", "set/images/0.png"):
        before = Path(given).read_bytes()
        assert (command(f"eval d.onnx --data set --report {given}")[0], Path(given).read_bytes()) == (2, before)


def test_progress_rises_and_memory_does_not(labelled):
    labelled("yolov5")
    Image.open("set/images/0.png").resize((400, 300)).save("set/images/0.png")
    for index in range(2, 30):
        shutil.copy("set/images/0.png", f"set/images/{index}.png")
    steps = []
    tracemalloc.start()
    try:
        onnxfit.eval("d.onnx", "set", max_det=20, progress=lambda step: steps.append((step, tracemalloc.get_traced_memory()[0])))  # fmt: skip
    finally:
        tracemalloc.stop()
    shares, held = zip(*((step.share, size) for step, size in steps if hasattr(step, "share")))
    assert list(shares) == sorted(set(shares)) and len(shares) == 30
    assert held[-1] - held[4] < 400 * 300 * 3  # Twenty-five more pictures take less than one.
