"""Real engines from TensorRT-RTX, and the settings that a FAKE classic TensorRT is given."""

import hashlib
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import model, weights

import onnxfit
from onnxfit.deploy import builders

rtx = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")
BODY = "c = Conv(x, w) [act] y = Tanh(c)"
STATIC, DYNAMIC = (model(f"float[{size}] x", BODY, w=weights(64, 3, 7, 7) / 12) for size in ("1,3,8,8", "N,3,H,W"))
HALF = model("float16[1,4] x", "y = Tanh(x)")


@rtx
def test_a_static_engine_and_its_record(command):
    status, document = command("build m.onnx -t trt-rtx -o m.engine --compute-capability sm_86 --json", m=STATIC)
    assert status == 0 and Path("m.engine").read_bytes()[1:4] == b"trt" and document["bytes"] > 64 * 147 * 4
    record = command("inspect m.engine --json")[1]["engine"]
    assert record["model_sha256"] == hashlib.sha256(Path("m.onnx").read_bytes()).hexdigest()
    assert (record["compute_capabilities"], record["precision"], record["profile"]) == (["8.6"], "float32", {})
    assert "TensorRT-RTX" in command("inspect m.engine")[1] and sorted(p.name for p in Path().iterdir()) == [
        "m.engine",
        "m.engine.json",
        "m.onnx",
    ]


@rtx
@pytest.mark.parametrize(
    "flags",
    [
        "--minShapes=x:1x3x8x8 --optShapes=x:2x3x16x16 --maxShapes=x:4x3x32x32",
        "--trt-min-shapes x:[1,3,8,8] --trt-opt-shapes x:[2,3,16,16] --trt-max-shapes x:[4,3,32,32]",
        "--min-shapes 1,3,8,8 --shapes 2x3x16x16 --max-shapes 4x3x32x32 --workspace 1G --timing-cache cache",
    ],
)
def test_a_dynamic_engine_in_each_spelling(command, flags):
    status, document = command(f"build m.onnx -t trt-rtx -o m.engine {flags} --json", m=DYNAMIC)
    assert status == 0 and not document["notes"] and Path("cache").exists() == ("cache" in flags)
    assert document["record"]["profile"] == {"x": [[1, 3, 8, 8], [2, 3, 16, 16], [4, 3, 32, 32]]}


@rtx
def test_with_no_profile_it_says_what_the_engine_takes(command):
    status, said = command("build m.onnx -t trt-rtx -o m.engine", m=DYNAMIC)
    assert status == 0 and "takes only x:1x3x64x96" in said


@rtx
def test_fp16_converts_the_file_where_there_is_no_switch(tmp_path):
    steps = []
    wide, half = (
        onnxfit.build(STATIC, "trt-rtx", tmp_path / f"{fp16}.engine", fp16=fp16, progress=steps.append)
        for fp16 in (False, True)
    )
    assert (
        half.record.precision == "half in the file"
        and half.conversion.half.status == "verified"
        and half.bytes < wide.bytes
    )
    assert max(getattr(step, "share", 0) for step in steps) > 0.5


@rtx
def test_a_failure_names_the_node_and_the_remedy_and_keeps_the_old_engine(command):
    Path("m.engine").write_bytes(b"old")
    proto = model("float[1,2,8,8] x", "r = Relu(x) [pool] y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(r)")
    status, document = command("build m.onnx -t trt-rtx -o m.engine --json", m=proto)
    assert (status, document["nodes"], Path("m.engine").read_bytes()) == (1, ["MaxPool pool"], b"old")
    assert "dilations other than 1" in document["errors"][0] and "--target trt-rtx" in document["causes"][0]["command"]


@rtx
@pytest.mark.parametrize(
    "flags, cause",
    [
        ("-t trt-8.2", "onnxfit bundle"),
        ("-t jetpack-6.1", "built on the board"),
        ("-t onnxruntime", "needs a TensorRT target"),
        ("-t trt-rtx --compute-capability 5.3", "7.5, 8.0"),
        ("-t trt-rtx --dla-core 0 --fp16", "Xavier"),
        ("-t trt-rtx --plugins none.so", "does not load"),
        ("-t trt-rtx --workspace lots", "512M"),
        ("-t trt-rtx --opt-shapes z:1x3x8x8", "the model has 'x'"),
        ("-t trt-rtx --timing-cache m.onnx", "would be overwritten"),
    ],
)
def test_a_wrong_order(command, flags, cause):
    status, said = command(f"build m.onnx -o m.engine {flags}", m=STATIC)
    assert status == 2 and cause in said and not Path("m.engine").exists()


@pytest.mark.parametrize(
    "version, proto, flags, network",
    [
        ("8.2.1", STATIC, ["TF32", "FP16"], ["EXPLICIT_BATCH"]),
        ("8.6.1", HALF, ["TF32", "FP16"], ["EXPLICIT_BATCH"]),
        ("10.7.0", STATIC, ["TF32", "FP16"], ["EXPLICIT_BATCH"]),
        ("10.7.0", HALF, ["TF32"], ["EXPLICIT_BATCH", "STRONGLY_TYPED"]),
        ("11.1.0", STATIC, ["TF32"], ["STRONGLY_TYPED"]),
    ],
)
def test_fp16_on_each_fake_classic_release(fake_tensorrt, tmp_path, version, proto, flags, network):
    trt = fake_tensorrt(version)
    result = onnxfit.build(proto, f"trt-{version}", tmp_path / "e", fp16=True, workspace=64)
    settings = trt.settings_of((tmp_path / "e").read_bytes())
    assert (settings["flags"], settings["network"]) == (flags, network)
    assert settings["max_workspace_size" if version == "8.2.1" else "workspace"] == 64 << 20
    assert (result.conversion is not None) == (version == "11.1.0")


def test_dla_and_the_timing_cache_on_a_fake(fake_tensorrt, command):
    trt, line = (
        fake_tensorrt("8.5.2"),
        "build m.onnx -t trt-8.5 -o e --fp16 --timing-cache c --allowGPUFallback --useDLACore",
    )
    assert [command(f"{line} 1", m=STATIC)[0] for _ in range(2)] == [0, 0] and Path("c").read_text() == "++"
    settings = trt.settings_of(Path("e").read_bytes())
    assert settings["DLA_core"] == 1 and "GPU_FALLBACK" in settings["flags"]
    assert "this machine has 2" in command(f"{line} 2")[1]
    Path("c").write_text("foreign")
    assert "another GPU" in command(f"{line} 1")[1] and Path("c").read_text() == "foreign"


def test_inputs_that_share_an_axis_share_its_range_on_a_fake(fake_tensorrt, command):
    fake_tensorrt("10.3.0")
    line, proto = (
        "build m.onnx -t trt-10.3 -o e --min-shapes a:1x4 --max-shapes a:8x4",
        model("float[N,4] a, float[N,1] b", "y = Add(a, b)"),
    )
    assert command(f"{line} --json", m=proto)[1]["record"]["profile"]["b"] == [[1, 1], [8, 1], [8, 1]]
    assert "another input has the axis 'N' at 8" in command(f"{line} b:5x1")[1]


@pytest.mark.parametrize("installed, asked", [("10.7.0", "trt-10.3"), ("10.0.1", "trt-8.6"), ("10.13.0", "trt-10.1")])
def test_another_installed_release_points_to_bundle_on_a_fake(fake_tensorrt, command, installed, asked):
    fake_tensorrt(installed)
    status, said = command(f"build m.onnx -t {asked} -o e", m=STATIC)
    assert status == 2 and f"but {installed}" in said and "onnxfit bundle" in said


@pytest.mark.parametrize("version, network", [("8.5.2", []), ("10.3.0", ["STRONGLY_TYPED"])])
def test_a_board_with_several_lines_builds_for_its_own_on_a_fake(
    fake_tensorrt, tmp_path, monkeypatch, version, network
):
    trt = fake_tensorrt(version)
    monkeypatch.setattr(builders, "TEGRA_RELEASE", tmp_path)
    assert onnxfit.build(HALF, "jetson-orin-nano", tmp_path / "e").record.library_version == version
    assert trt.settings_of((tmp_path / "e").read_bytes())["network"] == ["EXPLICIT_BATCH", *network]


def test_what_the_release_would_misread_is_not_built_on_a_fake(fake_tensorrt, command):
    fake_tensorrt("8.2.1")
    status, said = command("build m.onnx -t trt-8.2 -o e", m=model("float[9] x", "y, i = TopK<largest=0>(x, k)", k=[2]))
    assert status == 1 and "computes something else" in said and not Path("e").exists()


def test_a_builder_s_failure_and_an_unsafe_switch_on_a_fake(fake_tensorrt, command, monkeypatch):
    fake_tensorrt("8.6.1")
    assert (
        "may not be safe"
        in command(
            "build m.onnx -t trt-8.6 -o e --fp16", m=model("float[4] x", "b = Mul(x, k) y = Mul(b, b)", k=9000.0)
        )[1]
    )
    monkeypatch.setenv("FAKE_FAULT", "builder")
    status, document = command("build m.onnx -t trt-8.6 -o e --json", m=STATIC)
    assert (status, document["nodes"]) == (1, ["Tanh act"]) and "memory" in document["causes"][0]["text"]


def test_records_that_are_absent_stale_or_too_new(command):
    Path("m.engine").write_bytes(b"ftrt engine")
    assert "no m.engine.json" in command("inspect m.engine")[1]
    record = json.loads((Path(__file__).parent / "record_version_1.json").read_text())
    Path("m.engine.json").write_text(json.dumps(record))
    assert "half in the file" in command("inspect m.engine")[1]
    for change, cause in (({"engine_sha256": "0"}, "another engine"), ({"version": 2}, "upgrade onnxfit")):
        Path("m.engine.json").write_text(json.dumps(record | change))
        status, said = command("inspect m.engine")
        assert status == 2 and cause in said
