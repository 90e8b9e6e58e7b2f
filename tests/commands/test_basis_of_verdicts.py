"""A verdict says how much it rests on, and is not reached on pixels in the wrong unit."""

from pathlib import Path

import numpy as np
import pytest
from support import model, run, weights

import onnxfit
from onnxfit.vision.agreement import Sides, check_on_pictures
from onnxfit.vision.geometry.upright import Detections

LOG, ROOT = (model("float[4] x", f"y = {op}(x)") for op in ("Log", "Sqrt"))
NEGATIVE = {"x": -np.ones(4, np.float32)}
IMAGE = model("float[1,3,8,8] x", "y = Conv(x, w)", w=weights(4, 3, 3, 3))
UNIT_MEAN, UNIT_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def test_outputs_that_are_all_nan_do_not_match(command):
    np.savez("in.npz", **NEGATIVE)
    assert command("run a.onnx --inputs in.npz --save-outputs out.npz", a=LOG, b=ROOT)[0] == 0
    for other in ("b.onnx", "b.onnx --layers --report r.html", "--load-outputs out.npz", "--backend half"):
        status, document = command(f"compare a.onnx {other} --inputs in.npz --json")
        assert (status, document["ok"], document["status"], document["elements"]) == (1, False, "inconclusive", 0)
        assert [(row["matches"], row["nans"]) for row in document["outputs"]] == [(False, 4)]
    assert command("compare a.onnx b.onnx --inputs in.npz")[0] == 1


def test_one_output_of_nan_is_not_hidden_by_a_good_one():
    both = model("float[4] x", "y = Log(x) z = Neg(x)", outputs="y, z")
    result = onnxfit.compare(both, both, inputs=NEGATIVE)
    assert result.status == "inconclusive" and [row.matches for row in result.outputs] == [False, True]


@pytest.mark.parametrize(
    ("x", "elements", "notes"),
    [([-1, 2, 3, 4], 3, 1), ([0, 0, 0, 0], 4, 0), ([1, 1, 1, 1], 4, 1), ([1.00001] * 4, 4, 1), ([1, 2, 3, 4], 4, 0)],
    ids=["one NaN", "a mask of -inf", "zeros", "below atol", "plain"],
)
def test_a_match_counts_its_elements_and_notes_a_thin_basis(x, elements, notes):
    result = onnxfit.compare(LOG, LOG, inputs={"x": np.float32(x)})
    assert result.ok and (result.samples, result.elements, len(result.notes)) == (1, elements, notes)


def test_nan_on_one_side_is_a_mismatch():
    assert onnxfit.compare(LOG, model("float[4] x", "y = Neg(x)"), inputs=NEGATIVE).status == "mismatch"


def test_an_empty_output_is_noted():
    found = model("float[4] x", "y = NonZero(x)")
    result = onnxfit.compare(found, found, inputs={"x": np.zeros(4, np.float32)})
    assert result.ok and result.elements == 0 and len(result.notes) == 1


@pytest.mark.parametrize("seen", [2, 5])
def test_agreement_counts_its_boxes_and_those_that_the_resize_loses(pictures, seen):
    rows = np.float32([[10 * n, 0, 10 * n + 8, 8, 0.9, 0] for n in range(5)])
    some, every = Detections.of_boxes(rows[:seen]), Detections.of_boxes(rows)
    sides = Sides(original=lambda _: some, result=lambda _: some, own_resize=lambda _: every)
    report = check_on_pictures([pictures / "0.png"], sides, confidence=0.25, least_share=0.95, names=None)
    assert (report.status, report.boxes) == ("verified", seen)
    assert (report.lost_to_resize, report.boxes_before_resize) == (5 - seen, 5)
    assert f"{seen} of {seen}" in report.summary and (f"{5 - seen} of 5" in report.summary) == (seen < 5)


@pytest.mark.parametrize("consumer", ["detectnet", "deepstream"])
def test_the_counts_reach_the_json_the_terminal_and_the_page(command, detector, pictures, consumer):
    line = f"adapt d.onnx --for {consumer} -t trt-8.2 --inputs pictures --min-match 0.9 -o out --report r.html"
    check = command(f"{line} --json", d=detector("yolov5"))[1]["check"]
    assert check["boxes"] == check["conversion"]["matched"] > 0
    counts = [f"{check['boxes']} of {check['boxes']}"]
    if consumer == "detectnet":
        assert check["lost_to_resize"] == check["resizing"]["missed"] > 0
        counts.append(f"{check['lost_to_resize']} of {check['boxes_before_resize']}")
    else:
        assert check["lost_to_resize"] is None
    said, page = command(line)[1], Path("r.html").read_text(encoding="utf-8")
    assert all(count in said and count in page for count in counts)


def test_a_classifier_of_nan_is_not_verified(tmp_path):
    body = "p = GlobalAveragePool(x) f = Flatten(p) a = Abs(f) n = Sub(low, a) y = Log(n)"
    result = onnxfit.adapt(model("float[1,3,32,32] x", body, low=[-1.0]), "imagenet", "trt-8.2", tmp_path, strict=True)
    assert not result.ok and not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    "line",
    [
        "fix m.onnx -t trt-8.2 --inputs pictures -o out",
        "simplify m.onnx out --inputs pictures",
        "check m.onnx --fp16 --inputs pictures",
        "run m.onnx --inputs pictures",
        "compare m.onnx --backend half --inputs pictures",
        "bundle m.onnx -t trt-8.2 --inputs pictures -o out",
        "build m.onnx -t trt-rtx --inputs pictures -o out",
        "export net.py:build --inputs pictures -o out",
        "edit m.onnx --uint8 -o out",
        "adapt m.onnx --for imagenet -t trt-8.2 -o out",
        "adapt m.onnx --for detectnet -t trt-8.2 -o out",
        "detect m.onnx --source pictures -o out",
    ],
)
def test_every_command_refuses_numbers_for_pixels_of_0_to_1(command, pictures, line):
    status, said = command(f"{line} --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", m=IMAGE)
    assert status == 2 and "123.675,116.28,103.53" in said and "58.395,57.12,57.375" in said
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("mean", "std"),
    [(UNIT_MEAN, (255,)), ((0.5,), (1,)), ((123,), UNIT_STD), ((0,), (1 / 255,)), ((31537,), (58,))],
)
def test_one_number_in_the_wrong_unit_is_enough(mean, std):
    with pytest.raises(onnxfit.UsageError):
        onnxfit.Preparation(mean, std)


@pytest.mark.parametrize(("mean", "std"), [((0,), (1,)), ((104, 117, 123), (1,)), ((127.5,), (127.5,)), ((0,), (256,))])
def test_usual_numbers_pass(pictures, mean, std):
    assert onnxfit.run(IMAGE, inputs=pictures, images=onnxfit.Preparation(mean, std), repeat=0).ok


def test_a_float_input_takes_either_unit_but_not_both(pictures):
    result, x = onnxfit.edit(IMAGE, mean=UNIT_MEAN, std=UNIT_STD, samples=pictures), weights(1, 3, 8, 8)
    normalised = (x - np.reshape(UNIT_MEAN, (3, 1, 1))) / np.reshape(UNIT_STD, (3, 1, 1))
    np.testing.assert_allclose(run(result.model, {"x": x})[0], run(IMAGE, {"x": normalised})[0], atol=1e-3)
    for mean, std in ((UNIT_MEAN, [58.0]), ([123.0], UNIT_STD)):
        with pytest.raises(onnxfit.UsageError):
            onnxfit.edit(IMAGE, mean=mean, std=std)


def test_compare_feeds_the_original_detector_as_it_is_told(command, detector, pictures):
    pixels, line = "--mean 127.5 --std 127.5", "compare d.onnx out/model.onnx --inputs pictures"
    assert command(f"adapt d.onnx --for deepstream -t trt-8.2 -o out {pixels}", d=detector("yolov5"))[0] == 0
    assert command(f"{line} {pixels}")[0] == 0 and command(line)[0] == 1
