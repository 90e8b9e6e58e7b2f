"""`adapt --batch-size`: a batch of different pictures gives what each of them gives alone."""

from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from readers import flags_of, launch_lines, triton_config
from support import errors, model, ops, run, weights

import onnxfit
from onnxfit.data.pictures import noise_picture
from onnxfit.deploy import board
from onnxfit.files.read import open_model
from onnxfit.files.write import whole_proto
from onnxfit.vision import decoding
from onnxfit.vision.built_in_nms import without_plugin

FRAMES = np.float32([noise_picture(64, 64, seed) for seed in range(4)]).transpose(0, 3, 1, 2) / 255


def adapted(proto, consumer, target, folder, **options):
    result = onnxfit.adapt(proto, consumer, target, folder, **options)
    assert result.ok, result
    return onnx.load(next(folder.rglob("model.onnx")))


def rows_of(proto, frames):
    return run(proto, {proto.graph.input[0].name: frames})[0]


def scored(rows):
    rows = rows.reshape(-1, 6)
    return rows[rows[:, 4] > 0.25][np.argsort(-rows[rows[:, 4] > 0.25, 4], kind="stable")]


@pytest.mark.parametrize("family", ["yolov5", "yolov5-raw", "yolov8", "yolox", "ssd", "detr", "end2end"])
def test_every_family_for_deepstream(detector, tmp_path, family):
    single, batched = (
        adapted(detector(family), "deepstream", "jetpack-4.5", tmp_path / str(n), batch_size=n, verify=False)
        for n in (1, 4)
    )
    alone = np.concatenate([rows_of(single, frame[None]) for frame in FRAMES])
    for count in (4, 1):
        np.testing.assert_allclose(rows_of(batched, FRAMES[:count]), alone[:count], atol=1e-3)
    assert np.abs(alone[0] - alone[1]).max() > 1 and errors(batched, "trt-7.1") == []


@pytest.mark.parametrize(("nms", "target"), [("graph", "trt-7.0"), ("onnx", "trt-8.5")])
def test_nms_keeps_the_pictures_apart(detector, pictures, tmp_path, nms, target):
    single = adapted(detector("yolov5"), "tensorrt", target, tmp_path / "1", nms=nms, max_det=300, verify=False)
    batched = adapted(
        detector("yolov5"), "tensorrt", target, tmp_path / "4", nms=nms, max_det=300, batch_size=4, inputs=pictures
    )
    for frame, rows in zip(FRAMES, rows_of(batched, FRAMES)):
        assert len(scored(rows)) > 5
        np.testing.assert_allclose(scored(rows), scored(rows_of(single, frame[None])), atol=1e-3)


@pytest.mark.parametrize(
    ("target", "op"), [("trt-7.1", "TopK"), ("trt-8.2", "BatchedNMSDynamic_TRT"), ("trt-10.3", "EfficientNMS_TRT")]
)
def test_the_default_nms_takes_a_batch(detector, pictures, tmp_path, target, op):
    result = onnxfit.adapt(detector("yolov8"), "tensorrt", target, tmp_path, batch_size=3, inputs=pictures)
    assert result.check.status == "verified" and op in ops(onnx.load(tmp_path / "model.onnx"))
    assert {binding.shape[0] for binding in result.fix.after.inputs + result.fix.after.outputs} == {"batch"}
    flags = flags_of(launch_lines(tmp_path)[0])
    assert [flags[f"{kind}Shapes"] for kind in ("min", "opt", "max")] == [f"x:{n}x3x64x64" for n in (1, 3, 3)]


@pytest.mark.parametrize("nms", ["onnx", "efficient"])
def test_a_batch_in_which_nothing_is_found(detector, tmp_path, nms):
    result = onnxfit.adapt(
        detector("yolov8"), "tensorrt", "trt-8.5", tmp_path, nms=nms, batch_size=2, confidence=0.9999
    )
    assert (result.ok, result.check.status) == (True, "inconclusive")


@pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")
def test_nms_in_the_graph_builds_for_a_batch(detector, tmp_path):
    adapted(detector("yolov8"), "tensorrt", "trt-rtx", tmp_path, batch_size=4, verify=False)
    profile = {"min_shapes": {"x": "1x3x64x64"}, "max_shapes": {"x": "4x3x64x64"}}
    assert onnxfit.build(tmp_path / "model.onnx", "trt-rtx", tmp_path / "e", **profile).ok


@pytest.mark.parametrize("nms", [None, "efficient"])
def test_triton_forms_the_batch_of_a_static_model(detector, tmp_path, nms):
    adapted(detector("yolov8"), "triton", "trt-8.5", tmp_path, nms=nms, batch_size=4)
    config = triton_config(tmp_path / "model/config.pbtxt")
    assert (config.max_batch_size, list(config.input[0].dims)) == (4, [3, 64, 64])
    assert [list(x.dims) for x in config.output] == ([[1], [84, 4], [84], [84]] if nms else [[7, 84]])


def test_triton_forms_a_batch_that_has_no_name_if_the_output_follows_it(tmp_path):
    adapted(model("float[?,6] x", "y = Relu(x)", outputs="float[M,6] y"), "triton", "trt-8.5", tmp_path, batch_size=4)
    assert triton_config(tmp_path / "model/config.pbtxt").max_batch_size == 4
    with pytest.raises(onnxfit.UsageError, match="batch"):
        adapted(model("float[N,T] x", "y = Transpose(x)"), "triton", "trt-8.5", tmp_path, batch_size=4)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_model_that_was_exported_for_a_batch(detector, tmp_path, batch_size):
    proto = detector("yolov8", "4,3,64,64")
    (cells,) = (tensor for tensor in proto.graph.initializer if tensor.name == "cells")
    cells.CopyFrom(onnx.numpy_helper.from_array(np.int64([4, 7, -1]), "cells"))
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 4
    rows = rows_of(adapted(proto, "deepstream", "trt-8.2", tmp_path, batch_size=batch_size), FRAMES[: batch_size or 1])
    np.testing.assert_allclose(rows[..., 4], rows_of(proto, FRAMES)[: len(rows), 4:].max(1), atol=1e-5)


def test_a_model_that_mixes_the_pictures_of_a_batch_is_refused(tmp_path):
    body = "m = ReduceMean(x) d = Sub(x, m) c = Conv<strides=[8,8]>(d, w) s = Sigmoid(c) y = Reshape(s, rows)"
    proto = model("float[1,3,64,64] x", body, w=weights(8, 3, 8, 8), rows=[1, 64, 8])
    assert onnxfit.adapt(proto, "deepstream", "trt-8.2", tmp_path / "1", layout="yolov5").ok
    with pytest.raises(onnxfit.UsageError, match="batch"):
        onnxfit.adapt(proto, "deepstream", "trt-8.2", tmp_path / "4", layout="yolov5", batch_size=4)
    assert not (tmp_path / "4").exists()


def test_nms_that_is_wrong_only_in_a_batch_writes_no_model(detector, tmp_path, monkeypatch):
    emit_rows = decoding.emit_rows
    monkeypatch.setattr(
        decoding, "emit_rows", lambda op, found: op.Max(rows := emit_rows(op, found), op.ReduceMax(rows, [0]))
    )
    result = onnxfit.adapt(detector("yolov8"), "tensorrt", "trt-8.2", tmp_path, nms="graph", batch_size=2)
    assert (result.ok, result.check.status) == (False, "mismatch")


@pytest.mark.parametrize(
    ("consumer", "options"),
    [
        ("detectnet", {"batch_size": 2}),
        ("deepstream", {"batch_size": 0}),
        ("deepstream", {"batch_size": 10**9}),
        ("tensorrt", {"batch_size": 2, "nms": "batched"}),
        ("triton", {"batch_size": 2, "input_shapes": {"x": "1x3x64x64"}}),
    ],
)
def test_a_batch_that_cannot_be_had(detector, tmp_path, consumer, options):
    with pytest.raises(onnxfit.UsageError, match="batch"):
        onnxfit.adapt(detector("yolov8"), consumer, "trt-7.1", tmp_path / "out", verify=False, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("nms", "batch_size"), [("efficient", 1), ("batched", 2)])
def test_a_plugin_s_candidates_can_be_scored_here(detector, tmp_path, nms, batch_size):
    adapted(detector("yolov8"), "tensorrt", "trt-8.2", tmp_path, nms=nms, batch_size=batch_size, verify=False)
    candidates = without_plugin(open_model(tmp_path / "model.onnx")).source
    rows = rows_of(whole_proto(candidates.skeleton, candidates.store), FRAMES[:1])
    np.testing.assert_allclose(rows[..., 4], rows_of(detector("yolov8"), FRAMES[:1])[:, 4:].max(1), atol=5e-4)


def test_the_board_reads_a_plugin_s_count_for_each_picture():
    tables = [[1, 2], list(range(16)), [0.9, 0.8, 0.7, 0.6], [0, 1, 2, 3]]
    assert [row[4] for row in board.detections(tables, "plugin", 0)] == [0.9, 0.7, 0.6]
