"""Each test runs against a FAKE TensorRT and GPU, and again on real ones where there are any."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import model, run, weights

import onnxfit
from onnxfit.runtimes import tensorrt
from onnxfit.runtimes.cuda import Gpu

NET = model("float[N,4] x, int64[N] ids", "g = Gather(t, ids) s = Add(x, g) y = Tanh(s)", t=weights(9, 4))


def has_gpu():
    try:
        return bool(Gpu() and tensorrt.installed_library(False))
    except onnxfit.UsageError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs a GPU, TensorRT and the gpu extra")


@pytest.fixture(params=["fake 8.6.1", "fake 10.3.0", "fake 11.1.0", pytest.param("real", marks=needs_gpu)])
def target(request, fake_tensorrt):
    if request.param != "real":
        return f"trt-{fake_tensorrt(request.param.split()[1]).__version__}"
    return (
        "trt-rtx"
        if tensorrt.installed_library(False) == tensorrt.RTX
        else f"trt-{__import__('tensorrt').__version__[:4].rstrip('.')}"
    )


def feeds(rows):
    return {"x": weights(rows, 4), "ids": np.arange(rows) % 9}


@pytest.mark.sampled(3)
def test_an_onnx_file_at_growing_sizes(target):
    result = onnxfit.run(NET, "tensorrt", inputs=[feeds(n) for n in (2, 70, 3)])
    for rows, outputs in zip((2, 70, 3), result.outputs, strict=True):
        np.testing.assert_allclose(outputs["y"], run(NET, feeds(rows))[0], atol=1e-4)


@pytest.mark.sampled(3)
def test_an_engine_file_within_and_beyond_its_profile(target, command):
    assert (
        command(
            f"build m.onnx -t {target} -o m.engine --min-shapes x:1x4 --opt-shapes x:3x4 --max-shapes x:5x4", m=NET
        )[0]
        == 0
    )
    assert command("run m.engine --json")[1]["statistics"][0]["shape"] == [3, 4]
    assert command("compare m.onnx m.engine")[0] == command("compare m.onnx --backend tensorrt --layers")[0] == 0
    with pytest.raises(onnxfit.UsageError, match=r"takes from \[1, 4\] to \[5, 4\]"):
        onnxfit.run("m.engine", inputs=feeds(6))
    assert "no layers" in command("compare m.onnx m.engine --layers")[1]


@pytest.mark.sampled(3)
def test_a_shape_input_and_a_length_that_depends_on_the_data(target):
    reshape = model("float[2,6] x, int64[2] s", "y = Reshape(x, s)", outputs="float[A,B] y")
    result = onnxfit.run(reshape, "tensorrt", inputs=[{"x": weights(2, 6), "s": s} for s in ([3, 4], [6, 2])])
    np.testing.assert_array_equal(result.outputs[1]["y"], weights(2, 6).reshape(6, 2))
    if target != "trt-rtx":
        found = onnxfit.run(model("float[4] x", "y = NonZero(x)"), "tensorrt", inputs={"x": [0, 1, 0, 2]})
        assert found.outputs[0]["y"].tolist() == [[1, 3]]


@pytest.mark.sampled(3)
def test_detections_from_a_file_and_from_its_engine(target, detector, pictures, command):
    command(f"build m.onnx -t {target} -o m.engine", m=detector("yolov8"))
    right = [len(p.detections) for p in onnxfit.detect("m.onnx", pictures).pictures]
    for file, backend in (("m.onnx", "tensorrt"), ("m.engine", "onnxruntime")):
        found = onnxfit.detect(file, pictures, backend=backend)
        assert "YOLOv8" in found.recognised and [len(p.detections) for p in found.pictures] == pytest.approx(
            right, abs=1
        )
    assert onnxfit.compare("m.onnx", "m.engine", inputs=pictures).detections.status == "verified"
    assert onnxfit.eval(["m.onnx", "m.engine"], pictures).models[1].metrics["map50"] > 0.9


def test_a_wrong_engine_a_foreign_one_and_a_wide_integer_on_a_fake(fake_tensorrt, command, monkeypatch):
    fake_tensorrt("8.6.1")
    with pytest.raises(onnxfit.UsageError, match="do not fit the engine's int32"):
        onnxfit.run(model("int64[1] x", "y = Neg(x)"), "tensorrt", inputs={"x": [2**40]})
    Path("other.engine").write_bytes(b"ftrt from elsewhere")
    assert "Serialization assertion failed" in command("run other.engine")[1]
    monkeypatch.setenv("FAKE_FAULT", "wrong")
    assert command("compare m.onnx --backend tensorrt", m=NET)[0] == 1


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
@pytest.mark.parametrize("bindings", ["as installed", "absent"])
@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --backend tensorrt",
        "run m.engine",
        "compare m.onnx --backend tensorrt",
        "detect m.onnx --source pictures --backend tensorrt",
    ],
)
def test_with_no_gpu_it_says_so_in_one_line(command, detector, pictures, monkeypatch, line, bindings):
    if bindings == "absent":
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    Path("m.engine").write_bytes(b"ftrt")
    onnx.save(detector("yolov8"), "m.onnx")
    status, said = command(line)
    assert status == 2 and "needs an NVIDIA GPU" in said and said.count("\n") == 1
