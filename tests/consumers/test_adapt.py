from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from readers import key_file
from support import errors, model, ops, run, weights

import onnxfit
from onnxfit.consumers import detectnet, jetson_inference
from onnxfit.files.facts import Binding
from onnxfit.vision.heads.yolov8 import Yolov8

FAMILIES = {
    "yolov5": "YOLOv5 or v7, decoded",
    "yolov5-raw": "raw heads",
    "yolov8": "YOLOv8",
    "yolox": "YOLOX, undecoded",
    "ssd": "SSD",
    "detr": "DETR",
    "end2end": "end-to-end",
}
HAS_RTX = bool(find_spec("tensorrt_rtx"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("camera", [None, "96x54"])
@pytest.mark.sampled(2)
def test_every_family_for_detectnet(detector, pictures, tmp_path, family, camera):
    anchors = "4,5,6,9,9,6, 8,12,14,10,14,20, 20,16,24,30,40,36" if family == "yolov5-raw" else None
    result = onnxfit.adapt(
        detector(family),
        "detectnet",
        "jetpack-4.5",
        tmp_path / "out",
        inputs=pictures,
        camera=camera,
        anchors=anchors,
        min_match=0.9,
    )
    assert result.ok and FAMILIES[family] in result.recognised, result
    assert result.check.conversion.matched > 5 and result.check.conversion.share == 1
    height = 36 if camera and family not in ("ssd", "detr") else 64
    assert result.fix.after.inputs == [Binding("data", "float32", [1, 3, height, 64])]
    assert [(b.name, b.type, b.shape[0], b.shape[2]) for b in result.fix.after.outputs] == [
        ("coverage", "float32", 1, 4),
        ("bboxes", "float32", 1, 4),
    ]
    assert onnxfit.check(tmp_path / "out/model.onnx", "trt-7.1", consumer="detectnet").ok
    assert (tmp_path / "out/labels.txt").read_text().startswith("BACKGROUND\n") and (
        tmp_path / "out/comparison.jpg"
    ).exists()


@pytest.mark.skipif(not HAS_RTX, reason="needs the rtx extra")
@pytest.mark.parametrize(
    ("family", "consumer"), [("yolov5-raw", "detectnet"), ("yolox", "deepstream"), ("yolov8", "tensorrt")]
)
def test_adapted_models_build(detector, tmp_path, family, consumer):
    assert onnxfit.adapt(detector(family), consumer, "trt-rtx", tmp_path, confirm=True).fix.confirmation.built


def test_a_dynamic_model_takes_the_camera_s_shape(detector, tmp_path):
    result = onnxfit.adapt(detector("yolov5", "N,3,H,W"), "detectnet", "trt-8.2", tmp_path, camera="1280x720")
    assert result.fix.after.inputs[0].shape == [1, 3, 360, 640]


@pytest.mark.parametrize(
    ("target", "needs_patch"), [("jetpack-6.0", False), ("jetpack-6.2", True), ("orin-nano", True)]
)
def test_jetson_inference_keeps_the_batch_axis_and_needs_its_patch_on_tensorrt_10(
    detector, tmp_path, target, needs_patch
):
    result = onnxfit.adapt(detector("ssd"), "detectnet", target, tmp_path, verify=False)
    checked = onnxfit.check(tmp_path / "model.onnx", target, consumer="detectnet")
    assert [b.shape for b in result.fix.after.outputs] == [[1, 84, 4]] * 2 and checked.ok
    assert ("pull/1925/head" in (tmp_path / "launch.txt").read_text()) == needs_patch
    assert [(f.severity, "pull/1925/head" in f.advice) for f in checked.findings] == [("note", True)] * needs_patch


def test_the_batch_axis_goes_only_on_request(detector, tmp_path):
    segmenter = model("float[1,3,32,32] x", "y = Conv(x, w)", w=weights(4, 3, 1, 1))
    for proto, consumer, rank in ((detector("ssd"), "detectnet", 3), (segmenter, "segnet", 4)):
        for asked, keeps in ((None, True), (True, True), (False, False)):
            result = onnxfit.adapt(proto, consumer, "jetpack-6.2", tmp_path, batch_axis=asked, verify=False)
            assert len(result.fix.after.outputs[0].shape) == rank - (not keeps)
            assert onnxfit.check(tmp_path / "model.onnx", "jetpack-6.2", consumer=consumer).ok == keeps


@pytest.mark.parametrize("with_pictures", [False, True])
def test_wrong_decoding_writes_no_model(detector, pictures, tmp_path, monkeypatch, with_pictures):
    decode = Yolov8.decode_in_graph
    monkeypatch.setattr(
        Yolov8,
        "decode_in_graph",
        lambda head, op, *rest: (found := decode(head, op, *rest))._replace(boxes=op.Add(found.boxes, 5)),
    )
    result = onnxfit.adapt(
        detector("yolov8"), "detectnet", "trt-8.2", tmp_path / "out", inputs=pictures if with_pictures else None
    )
    assert (result.ok, result.check.status) == (False, "mismatch") and not (tmp_path / "out/model.onnx").exists()


def test_too_few_candidates_lose_boxes_and_fail(detector, pictures, tmp_path):
    result = onnxfit.adapt(detector("yolov5"), "detectnet", "trt-8.2", tmp_path, inputs=pictures, candidates=4)
    assert not result.ok and result.check.conversion.missed > 5


def test_pictures_without_detections_prove_nothing(detector, pictures, tmp_path):
    result = onnxfit.adapt(detector("ssd"), "detectnet", "trt-8.2", tmp_path, inputs=pictures, confidence=0.99999)
    assert result.ok and "nothing was proved" in result.check.reason


def test_an_unsure_layout_is_asked_for(detector, tmp_path):
    proto = model(
        "float[1,3,64,64] x",
        "c = Conv<strides=[8,8]>(x, w) s = Sigmoid(c) y = Reshape(s, rows)",
        w=weights(8, 3, 8, 8),
        rows=[1, 64, 8],
    )
    with pytest.raises(onnxfit.UsageError, match="--layout"):
        onnxfit.adapt(proto, "detectnet", "trt-8.2", tmp_path)
    assert onnxfit.adapt(proto, "detectnet", "trt-8.2", tmp_path, layout="yolov5").ok
    with pytest.raises(onnxfit.UsageError, match="do not have the layout"):
        onnxfit.adapt(proto, "detectnet", "trt-8.2", tmp_path, layout="detr")
    assert onnxfit.inspect(proto).detector is None and "YOLOv8" in onnxfit.inspect(detector("yolov8")).detector


def test_anchors(detector, tmp_path):
    (yaml := tmp_path / "model.yaml").write_text("nc: 3\nanchors:\n" + "  - [5,6, 7,8, 9,10]  # a level\n" * 3)
    default, given, typed = (
        onnxfit.adapt(detector("yolov5-raw"), "deepstream", "trt-8.2", tmp_path, anchors=a)
        for a in (None, str(yaml), "5,6,7,8,9,10," * 3)
    )
    assert "default" in default.notes[0] and "anchors" not in given.notes[0]
    assert default.fix.after.sha256 != given.fix.after.sha256 == typed.fix.after.sha256
    with pytest.raises(onnxfit.UsageError, match="9 pairs"):
        onnxfit.adapt(detector("yolov5-raw"), "deepstream", "trt-8.2", tmp_path, anchors="1,2")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "café\nno\nred car\n".encode()), ("a.txt", "café\r\nno\r\nred car\r\n\r\n".encode("utf-8-sig")), ("a.txt", "café\nno\nred car".encode("utf-16")),
        ("a.txt", "BACKGROUND\ncafé \nno\nred car".encode("cp1252")), ("a.yaml", "names: [café, no, red car]".encode()), ("a.yml", "names:\n  1: no\n  0: café\n  2: red car".encode("utf-16")),
    ],
)  # fmt: skip
def test_labels_as_people_save_them(detector, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    onnxfit.adapt(detector("yolov8"), "detectnet", "trt-8.2", tmp_path, labels=tmp_path / name, verify=False)
    assert (tmp_path / "labels.txt").read_bytes() == "BACKGROUND\ncafé\nno\nred car\n".encode()


@pytest.mark.parametrize(
    ("text", "said"), [("a\nb\n", "names 2 classes, and the model has 3"), ("a\n\nc\n", "class 1 has no name")]
)
def test_labels_that_do_not_suit(detector, tmp_path, text, said):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(onnxfit.UsageError, match=said):
        onnxfit.adapt(detector("yolov8"), "detectnet", "trt-8.2", tmp_path, labels=tmp_path / "a.txt")


def test_a_label_that_would_be_split_as_a_wordnet_id():
    assert (
        jetson_inference.jetson_labels_file(["no parkin sign", "n01440764 tench"])
        == b"no parkin_sign\nn01440764 tench\n"
    )


def test_detectnet_grows_boxes_and_old_builds_merge_classes():
    rows = np.array([[0, 0, 10, 10, 0.6, 0], [1, 0, 11, 10, 0.9, 0], [0, 0, 11, 10, 0.95, 1], [50, 50, 60, 60, 0.1, 0]])
    assert detectnet.clustered(rows, 0.5, False).tolist() == [[0, 0, 11, 10, 0.9, 0], [0, 0, 11, 10, 0.95, 1]]
    assert detectnet.clustered(rows, 0.5, True).tolist() == [[0, 0, 11, 10, 0.95, 1]]


def test_deepstream(detector, pictures, tmp_path):
    result = onnxfit.adapt(detector("yolox"), "deepstream", "jetpack-4.6.1", tmp_path, inputs=pictures, min_match=0.9)
    assert result.check.status == "verified" and result.fix.after.outputs == [Binding("output", "float32", [1, 84, 6])]
    config = key_file(tmp_path / "config_infer.txt")["property"]
    assert [config[key] for key in ("num-detected-classes", "symmetric-padding", "cluster-mode")] == ["3", "0", "2"]


@pytest.mark.parametrize(
    ("nms", "target", "op"),
    [
        (None, "trt-8.4", "EfficientNMS_TRT"),
        (None, "trt-8.2", "BatchedNMS_TRT"),
        (None, "trt-8.0", "BatchedNMS_TRT"),
        (None, "trt-7.1", "BatchedNMS_TRT"),
        ("onnx", "trt-8.5", "NonMaxSuppression"),
        (None, "trt-rtx", "TopK"),
    ],
)
def test_nms_in_the_engine(detector, pictures, tmp_path, nms, target, op):
    result = onnxfit.adapt(detector("yolov8"), "tensorrt", target, tmp_path, nms=nms, inputs=pictures)
    assert result.check.conversion.share == 1 and result.fix.verification.status == "verified"
    assert op in ops(onnx.load(tmp_path / "model.onnx")) and errors(tmp_path / "model.onnx", target) == []


@pytest.mark.parametrize(("target", "activation"), [("trt-8.2", 1), ("trt-8.4", 0)])
def test_an_old_efficient_nms_gets_logits_which_it_reads_rightly_in_half(detector, tmp_path, target, activation):
    onnxfit.adapt(detector("yolov8"), "tensorrt", target, tmp_path, nms="efficient", verify=False)
    adapted, feeds = onnx.load(tmp_path / "model.onnx"), {"x": np.abs(weights(1, 3, 64, 64)) % 1}
    plugin = adapted.graph.node.pop()
    assert onnx.helper.get_node_attr_value(plugin, "score_activation") == activation
    del adapted.graph.output[:]
    adapted.graph.output.add(name=plugin.input[1])
    (scores,), (columns,) = run(adapted, feeds), run(detector("yolov8"), feeds)
    scores = 1 / (1 + np.exp(-scores)) if activation else scores
    np.testing.assert_allclose(scores.max(2), columns[:, 4:].max(1), atol=5e-4)
    assert ((scores > 0.01).sum(2) <= 1).all()


def test_the_efficient_nms_of_8_0_is_refused_on_the_boards_where_it_cannot_start(detector, tmp_path):
    with pytest.raises(onnxfit.UsageError, match="--nms batched"):
        onnxfit.adapt(detector("yolov8"), "tensorrt", "jetson-nano:4.6", tmp_path, nms="efficient")
    assert onnxfit.adapt(detector("yolov8"), "tensorrt", "xavier-nx:4.6", tmp_path, nms="efficient", verify=False).ok


def test_only_what_the_target_has(detector, tmp_path):
    for nms, target in (("efficient", "trt-7.1"), ("onnx", "trt-8.2"), ("batched", "trt-11.1")):
        with pytest.raises(onnxfit.UsageError, match="it can do"):
            onnxfit.adapt(detector("yolov8"), "tensorrt", target, tmp_path, nms=nms)


def test_imagenet_gets_its_softmax_and_the_model_s_own_normalisation(pictures, tmp_path):
    proto = model("float[N,H,W,3] x", "p = ReduceMean<axes=[1,2], keepdims=0>(x) y = MatMul(p, w)", w=weights(3, 5))
    result = onnxfit.adapt(
        proto, "imagenet", "jetson-nano", tmp_path, mean=[127.5], std=[127.5], bgr=True, inputs=pictures
    )
    assert result.check.status == "verified" and onnxfit.check(tmp_path / "model.onnx", consumer="imagenet").ok
    red = (np.float32([1, 0, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (probabilities,) = run(
        onnx.load(tmp_path / "model.onnx"), {"data": np.broadcast_to(red.reshape(1, 3, 1, 1), (1, 3, 224, 224))}
    )
    powers = np.exp(np.float32([-1, -1, 1]) @ weights(3, 5))
    np.testing.assert_allclose(probabilities[0], powers / powers.sum(), atol=1e-3)


def test_segnet_drops_the_auxiliary_head_and_gets_colours(tmp_path):
    proto = model("float[1,3,32,32] x", "out = Conv(x, w) aux = Neg(out)", outputs="out, aux", w=weights(4, 3, 1, 1))
    result = onnxfit.adapt(proto, "segnet", "jetson-nano", tmp_path)
    assert result.ok and [b.name for b in result.fix.after.outputs] == ["output_0"]
    assert len((tmp_path / "colors.txt").read_text().splitlines()) == 4


def test_check_explains_why_a_model_fails_in_detectnet(command, detector):
    status, said = command("check m.onnx --for detectnet", m=detector("yolov5-raw"))
    assert status == 1 and all(
        part in said for part in ("--input-blob", "illegal memory access", "[1, boxes, 4]", "onnxfit adapt")
    )
    assert "no optimization profile" in command("check m.onnx --for deepstream", m=detector("yolov5", "N,3,H,W"))[1]


def test_the_command_prints_the_launch_lines_and_spares_its_input(command, detector):
    status, said = command("adapt model.onnx --for detectnet -t jetpack-4.5 -o out", model=detector("yolov5"))
    assert (
        status == 0
        and "detectnet --model=model.onnx --labels=labels.txt" in said
        and "jetson.inference.detectNet(argv=" in said
    )
    before = Path("model.onnx").read_bytes()
    assert (
        command("adapt model.onnx --for detectnet -t jetpack-4.5 -o .")[0] == 2
        and Path("model.onnx").read_bytes() == before
    )
