"""The calibration cache, and 8 bits in the commands that build."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from quantising import blotches, residual, samples
from support import model, ops, weights

import onnxfit

FAKES = Path(__file__).parents[1] / "fakes"


def read_cache(path):
    header, *lines = Path(path).read_text(encoding="utf-8").splitlines()
    assert all(re.fullmatch(r".+: [0-9a-f]{8}", line) for line in lines)
    return header, {
        name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (x.rsplit(": ", 1) for x in lines)
    }


def tensors_of(proto):
    return {value.name for value in proto.graph.input} | {name for node in proto.graph.node for name in node.output}


@pytest.mark.parametrize(
    "target, number",
    [
        ("trt-5.1", 5106),
        ("jetpack-4.5", 7103),
        ("jetpack-5.1.2", 8502),
        ("jetpack-6.0", 8602),
        ("trt-8.5.3", 8503),
        ("trt-10.3", 100300),
    ],
)
def test_a_cache_has_the_targets_header_beside_the_float_model(tmp_path, target, number):
    rows = {"x": np.random.default_rng(0).choice(np.float32([-1, 0, 1]), (32, 3, 8, 8))}
    result = onnxfit.fix(residual(), target, calibration_cache=tmp_path / "c", inputs=rows)
    header, scales = read_cache(tmp_path / "c")
    assert (header, result.half.status) == (f"TRT-{number}-EntropyCalibration2", "verified")
    assert result.model == onnxfit.fix(residual(), target).model and 0 < result.half.error < 0.002
    assert scales.keys() == tensors_of(result.model) - {"y"}  # Without a scale for its result, the head stays in float.
    assert scales["x"] == np.float32(1 / 127) and scales["a"] == scales["r"]


def test_a_spared_layer_loses_its_scales(tmp_path):
    result = onnxfit.fix(residual(), "trt-8.2", calibration_cache=tmp_path / "c", inputs=samples(), keep_fp32="a")
    assert read_cache(tmp_path / "c")[1].keys() == {"r", "c", "s", "t"} and result.half.arithmetic_share < 0.8


def test_the_simulation_rounds_what_a_builder_may_leave_unfused(tmp_path):
    """The first layer's result is a small signal on a large bias. Q/DQ nodes never round it, and a cache may."""
    body = "a = Conv(x, w, far) l = LeakyRelu(a) d = Sub(l, near) t = Tanh(d) c = Conv(t, v) r = Relu(c) y = Conv(r, v)"
    layers = {"w": weights(4, 3, 1, 1), "v": weights(4, 4, 1, 1), "far": np.full(4, 900, "f"), "near": 900.0}
    proto = model("float[1,3,8,8] x", body, **layers)
    assert not onnxfit.fix(proto, "trt-8.5", int8=True, inputs=samples()).half.kept
    result = onnxfit.fix(proto, "trt-8.5", calibration_cache=tmp_path / "c", inputs=samples())
    assert result.ok and [node.tensor for node in result.half.kept] == ["a", "y"]


def test_a_plan_writes_the_same_cache(command):
    np.savez("x.npz", **samples())
    line = "fix m.onnx -t trt-7.1 -o f.onnx"
    assert command(f"{line} --int8 --calibration-cache a --inputs x.npz --save-plan p.json", m=residual())[0] == 0
    assert command(f"{line} --calibration-cache b --plan p.json")[0] == 0
    assert Path("a").read_bytes() == Path("b").read_bytes() and command(f"{line} --plan p.json")[0] == 2
    assert command(f"{line} --calibration-cache x.npz --inputs x.npz")[0] == 2


@pytest.mark.parametrize("target", ["trt-11.1", "trt-rtx", "jetson-orin", "jetson-nano", ["trt-8.2", "trt-8.5"]])
def test_a_cache_needs_one_release_that_reads_it(tmp_path, target):
    with pytest.raises(onnxfit.UsageError):
        onnxfit.fix(residual(), target, calibration_cache=tmp_path / "c", inputs=samples())


@pytest.mark.parametrize(
    "target, version, has_cache", [("jetpack-4.5", "7.1.3", True), ("jetpack-5.1.2", "8.5.2", False)]
)
@pytest.mark.sampled(3)
def test_a_bundle_builds_in_int8_and_passes_on_a_fake_board(tmp_path, monkeypatch, target, version, has_cache):
    result = onnxfit.bundle(residual(), target, tmp_path / "b", int8=True, fp16=True, inputs=samples())
    manifest = json.loads((tmp_path / "b" / "bundle.json").read_bytes())
    assert result.ok and {"--int8", "--fp16"} <= set(manifest["build"]) and result.loosest < 0.3
    assert ("--calib=calib.table" in manifest["build"]) == ("calib.table" in manifest["files"]) == has_cache
    if sys.platform != "win32":
        (program := tmp_path / "trtexec").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" "{FAKES}/fake_trtexec.py" "$@"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("FAKE_TENSORRT", version)
        subprocess.run([sys.executable, tmp_path / "b" / "board.py", "--trtexec", program], check=True)


@pytest.mark.parametrize("flags, has_cache", [("--int8", False), ("--int8 --fp16 --dla-core 0", True)])
def test_build_hands_a_dla_the_cache(command, fake_tensorrt, flags, has_cache):
    trt = fake_tensorrt("8.5.2")
    np.savez("x.npz", **samples())
    assert command(f"build m.onnx -t trt-8.5 -o e --inputs x.npz {flags}", m=residual())[0] == 0
    settings = trt.settings_of(Path("e").read_bytes())
    assert "INT8" in settings["flags"] and settings.get("calibration", "").startswith("TRT-8502-") == has_cache


def deeper(proto):
    """With a layer before the heads, which a cache leaves in float."""
    sub = proto.graph.node[0]
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(3, dtype="f")[..., None, None], "mix"))
    proto.graph.node.insert(1, onnx.helper.make_node("Conv", ["centred", "mix"], ["mixed"]))
    proto.graph.node.insert(2, onnx.helper.make_node("Tanh", ["mixed"], [sub.output[0]]))
    sub.output[0] = "centred"
    return proto


@pytest.fixture
def adapted(detector, tmp_path):
    def adapt(consumer, target, **options):
        folder, pictures = tmp_path / "out", blotches(tmp_path / "p", 8)
        options |= {"int8": True, "inputs": pictures, "tolerance": 0.4}
        result = onnxfit.adapt(deeper(detector("yolov5")), consumer, target, folder, **options)
        assert result.ok and result.check.status == result.fix.half.status == "verified", result
        assert result.fix.half.measure == "fidelity"
        return folder, onnx.load(folder / "model.onnx"), " ".join(result.commands)

    return adapt


def test_deepstream_gets_a_cache_and_its_config(adapted):
    folder, proto, _ = adapted("deepstream", "jetpack-5.1.2")
    config = (folder / "config_infer.txt").read_text(encoding="utf-8").splitlines()
    assert {"network-mode=1", "int8-calib-file=calib.table", "onnx-file=model.onnx"} <= set(config)
    assert "model-engine-file=model.onnx_b1_gpu0_int8.engine" in config and "QuantizeLinear" not in ops(proto)
    assert set() < read_cache(folder / "calib.table")[1].keys() <= tensors_of(proto)


@pytest.mark.parametrize(
    "consumer, target, options",
    [
        ("deepstream", "jetson-orin", {}),
        ("tensorrt", "trt-8.5", {"bundle": True}),
        ("tensorrt", "trt-10.3", {"nms": "graph"}),
    ],
)
@pytest.mark.sampled(3)
def test_elsewhere_adapt_writes_q_dq_nodes(adapted, consumer, target, options):
    folder, proto, commands = adapted(consumer, target, **options)
    assert ops(proto)["QuantizeLinear"] and "--int8" in commands and not (folder / "calib.table").exists()


def test_a_program_with_no_flag_for_int8_is_refused(adapted):
    with pytest.raises(onnxfit.UsageError):
        adapted("detectnet", "jetpack-5.1.2")
