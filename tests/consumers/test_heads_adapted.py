"""Every head through `adapt`, whose check compares the graph's decoding with NumPy's."""

import json
from functools import partial
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import tiny_heads as tiny
from readers import key_file
from support import errors, ops, run

import onnxfit
from onnxfit.deploy import board
from onnxfit.vision.geometry.masks import Masks
from onnxfit.vision.heads.yolo_obb import Angle
from onnxfit.vision.heads.yolo_pose import Points

MEASURES = {"segment": "mask IoU", "pose": "keypoint similarity", "obb": "rotated IoU"}
FORMS = [("segment", "columns"), ("segment", "raw-last"), ("segment", "nms"), ("pose", "fractions"), ("pose", "raw26"), ("pose", "rows"), ("obb", "transposed"), ("obb", "raw"), ("obb", "rows"), ("detect", "nms")]  # fmt: skip
HEADS = {f"{task}-{form}": (partial(tiny.ultralytics, task, form), MEASURES.get(task)) for task, form in FORMS}
HEADS |= {form: (partial(tiny.queries, form), None) for form in ("rows", "scores", "logits", "labels", "rf")}
HEADS |= {make.__name__: (make, MEASURES["pose"]) for make in (tiny.retinaface, tiny.scrfd, tiny.yunet)}
HEADS |= {
    "yolov5-seg": (tiny.yolov5_segment, MEASURES["segment"]),
    "fastestdet": (tiny.fastestdet, None),
    "nanodet": (tiny.nanodet, None),
}


@pytest.mark.parametrize("name", HEADS)
def test_every_head_fits_tensorrt_7_with_outputs_of_a_fixed_size(pictures, tmp_path, name):
    make, measure = HEADS[name]
    result = onnxfit.adapt(make(), "tensorrt", "trt-7.1", tmp_path, inputs=pictures, nms="graph", max_det=400)
    assert result.ok and (result.check.status, result.check.measure) == ("verified", measure), result.check
    assert result.check.conversion.matched > 3 and result.check.conversion.share > 0.99
    assert all(isinstance(length, int) for output in result.fix.after.outputs for length in output.shape)
    assert errors(tmp_path / "model.onnx", "trt-7.1") == [] and len(result.fix.after.inputs) == 1


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")
@pytest.mark.parametrize(("name", "consumer"), [("obb-raw", "tensorrt"), ("segment-columns", "deepstream")])
def test_they_build(tmp_path, name, consumer):
    assert onnxfit.adapt(
        HEADS[name][0](), consumer, "trt-rtx", tmp_path, confirm=True, verify=False
    ).fix.confirmation.built


@pytest.mark.parametrize(
    ("task", "owner", "method", "spoil"),
    [
        ("pose", Points, "emit_finish", lambda op, found: (found[0], op.Add(found[1], np.tile([3, 0, 0], 5)))),
        ("obb", Angle, "emit_finish", lambda op, found: (found[0], op.Mul(found[1], [1, 1, 1, 1, -1]))),
        ("segment", Masks, "emit_prototypes", lambda op, found: op.Neg(found)),
    ],
)
@pytest.mark.parametrize("with_pictures", [True, False])
def test_right_boxes_with_wrong_shapes_write_no_model(
    pictures, tmp_path, monkeypatch, task, owner, method, spoil, with_pictures
):
    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda self, op, *rest: spoil(op, real(self, op, *rest)))
    result = onnxfit.adapt(
        tiny.ultralytics(task, "columns"), "tensorrt", "trt-8.5", tmp_path, inputs=pictures if with_pictures else None
    )
    assert (result.ok, result.check.status) == (False, "mismatch") and not (tmp_path / "model.onnx").exists()


def test_a_plugin_would_lose_the_keypoints(pictures, tmp_path):
    proto = tiny.ultralytics("pose", "columns")
    with pytest.raises(onnxfit.UsageError, match="--nms graph"):
        onnxfit.adapt(proto, "tensorrt", "trt-8.5", tmp_path, nms="efficient")
    result = onnxfit.adapt(proto, "triton", "trt-8.5", tmp_path, nms="onnx", inputs=pictures)
    assert result.check.status == "verified" and result.fix.after.outputs[0].shape == [1, 100, 21]
    assert not list(tmp_path.rglob("infer.*"))


@pytest.mark.parametrize(
    ("proto", "parser", "width", "labels"),
    [
        (tiny.ultralytics("segment", "columns"), "Seg", 6 + 16 * 24, 2),
        (tiny.ultralytics("pose", "columns"), "Pose", 20, 1),
        (tiny.yunet(), "Face", 20, 1),
        (tiny.ultralytics("obb", "columns"), "", 6, 2),
    ],
)
def test_deepstream_s_siblings(pictures, tmp_path, proto, parser, width, labels):
    result = onnxfit.adapt(proto, "deepstream", "jetpack-4.5", tmp_path, inputs=pictures, min_match=0.9)
    assert result.check.status == "verified" and result.check.conversion.share > 0.97, result.check
    assert [output.shape[2] for output in result.fix.after.outputs] == [width] and bool(result.check.measure) == bool(
        parser
    )
    assert parser != "Pose" or onnxfit.compare(proto, tmp_path / "model.onnx", inputs=pictures).ok
    config = key_file(tmp_path / "config_infer.txt")["property"]
    function = "parse-bbox-instance-mask-func-name" if parser else "parse-bbox-func-name"
    assert (config[function], config["cluster-mode"], config["network-type"]) == (
        f"NvDsInferParseYolo{parser}",
        "4",
        "3" if parser else "0",
    )
    assert config["num-detected-classes"] == str(labels) and any("dropped" in note for note in result.notes) == (
        not parser
    )
    assert (
        onnxfit.check(tmp_path / "model.onnx", consumer="deepstream").ok
        and not onnxfit.check(proto, consumer="deepstream").ok
    )


def test_deepstream_s_mask_covers_its_box(tmp_path):
    proto = tiny.ultralytics("segment", "columns", {"sides": [1, 1, 2, 1], "classes": [-3, 2], "extra": [9, 0, 0, 0]})
    onnxfit.adapt(proto, "deepstream", "trt-8.2", tmp_path, verify=False)
    ((rows,),) = run(onnx.load(tmp_path / "model.onnx"), {"input": tiny.lit_picture().transpose(2, 0, 1)[None] / 255})
    down, across = np.nonzero(rows[0, 6:].reshape(16, 24) > 0.5)
    assert rows[0, :4].tolist() == [40, 8, 88, 40] and (across.min(), across.max(), down.min(), down.max()) == (
        4,
        11,
        4,
        11,
    )


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_detectnet_gets_boxes_and_is_told_what_went(pictures, tmp_path, task):
    result = onnxfit.adapt(
        tiny.ultralytics(task, "columns"), "detectnet", "trt-8.2", tmp_path, inputs=pictures, min_match=0.9
    )
    assert (result.check.status, result.check.measure) == ("verified", None) and any(
        "dropped" in note for note in result.notes
    )
    assert onnxfit.detect(tmp_path / "model.onnx", pictures).pictures[0].detections[0].mask is None


def test_a_batch_of_masks_and_its_bundle(pictures, tmp_path):
    result = onnxfit.adapt(
        tiny.ultralytics("segment", "columns"),
        "tensorrt",
        "trt-8.2",
        tmp_path,
        inputs=pictures,
        batch_size=2,
        bundle=True,
    )
    assert result.ok and [output.shape for output in result.fix.after.outputs] == [
        ["batch", 100, 10],
        ["batch", 4, 16, 24],
    ]
    assert "NonMaxSuppression" not in ops(onnx.load(tmp_path / "model.onnx"))
    sample = json.loads((tmp_path / board.MANIFEST).read_text())["samples"][-1]
    rows, wanted = np.array(sample["boxes"]["expected"]), sample["boxes"]
    assert [output["name"] for output in sample["outputs"]] == ["prototypes"]
    for factor, is_right in ((1, True), (-1, False)):
        given = rows * np.where(np.arange(10) < 6, 1, factor)
        assert (board.check_boxes({"detections": (given.shape, given.ravel().tolist())}, wanted) is None) == is_right


def test_compare_is_in_the_task_s_measure(pictures):
    proto, other = tiny.ultralytics("segment", "columns"), tiny.ultralytics("segment", "columns")
    kernel = next(tensor for tensor in other.graph.initializer if list(tensor.dims) == [tiny.PROTOTYPES, 3, 1, 1])
    kernel.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(kernel), kernel.name))
    assert onnxfit.compare(proto, proto, inputs=pictures).detections.measure == "mask IoU"
    assert not onnxfit.compare(proto, other, inputs=pictures).ok
