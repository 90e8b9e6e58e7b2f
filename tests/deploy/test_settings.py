"""What the model and the target decide about a build, as the flags of trtexec and as the settings of a FAKE API."""

import json

import numpy as np
import onnx
import pytest
from support import model, weights

import onnxfit
from onnxfit.deploy.commands import build_flags
from onnxfit.deploy.engine_options import Driver, EngineOptions
from onnxfit.deploy.profiles import Profile
from onnxfit.deploy.settings import Caveat, settings_for
from onnxfit.files.read import open_model
from onnxfit.targets.names import resolve_target
from onnxfit.verify.stand_ins import infer_all

PLAIN = model("float[1,4] x", "y = Tanh(x)")
MIXED = model(
    "float[1,4] x",
    "h = Cast<to=10>(x) [low] t = Tanh(h) f = Cast<to=1>(t) [wide] e = Exp(f) [pick] y = ArgMax<axis=1>(e)",
)
QDQ_BODY = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) [product] y = MatMul(d, w)"
QDQ = model("float[1,4] x", QDQ_BODY, s=0.02, z=np.int8(0), w=weights(4, 4))
HELD = ["--precisionConstraints=obey", "--layerPrecisions=wide:fp32,pick:fp32", "--layerOutputTypes=wide:fp32"]


def settings_of(proto, target, profile=None, **options):
    loaded, profile = infer_all(open_model(proto).load()), Profile(profile or {}, {}, [])
    (settings,) = settings_for(loaded, resolve_target(target).target, EngineOptions(**options), profile)
    return settings


@pytest.mark.parametrize(
    "target, plain, mixed, quantised",
    [
        ("trt-5.1", ["--workspace=512"], ["--fp16"], []),
        ("trt-7.1", ["--explicitBatch", "--buildOnly", "--workspace=512"], ["--fp16"], []),
        ("trt-8.0", ["--explicitBatch", "--buildOnly", "--workspace=512"], ["--fp16"], ["--int8"]),
        ("trt-8.2", ["--buildOnly", "--workspace=512"], ["--fp16"], ["--int8"]),
        ("trt-8.4", ["--buildOnly"], ["--fp16", *HELD], ["--int8"]),
        ("trt-8.6", ["--skipInference"], ["--fp16", *HELD], ["--int8"]),
        ("trt-10.3", ["--skipInference"], ["--stronglyTyped"], ["--int8"]),
        ("trt-11.1", ["--skipInference"], [], []),
        ("trt-rtx", ["--skipInference"], [], []),
    ],
)
def test_the_flags_of_each_release(target, plain, mixed, quantised):
    for proto, more in ((PLAIN, []), (MIXED, mixed), (QDQ, quantised)):
        assert sorted(build_flags(settings_of(proto, target))) == sorted(plain + more)


@pytest.mark.parametrize(
    "proto, target, options, caveats",
    [
        (MIXED, "trt-8.2", {}, [Caveat.FLOAT32_NOT_HELD]),
        (MIXED, "trt-8.2", {"driver": Driver.API}, []),
        (MIXED, "trt-8.4", {}, []),
        (MIXED, "trt-10.3", {"driver": Driver.SWITCH}, [Caveat.FLOAT32_NOT_HELD]),
        (MIXED, "trt-10.3", {"driver": Driver.API, "dla_core": 0}, [Caveat.FLOAT32_NOT_HELD]),
        (model("float16[4] x", "y = Tanh(x)"), "trt-8.2", {}, []),
        (QDQ, "trt-7.1", {}, [Caveat.QUANTISATION_NOT_BUILT]),
        (PLAIN, "trt-11.1", {"fp16": True}, [Caveat.FP16_NOT_APPLIED]),
    ],
)
def test_what_cannot_be_enforced_is_said(proto, target, options, caveats):
    assert list(settings_of(proto, target, **options).caveats) == caveats


def test_a_quantised_layer_and_arithmetic_on_shapes_are_not_held():
    body = f"{QDQ_BODY} h = Cast<to=10>(y) n = Shape(x) f = Cast<to=1>(n) [twice] m = Mul(f, two) k = Cast<to=7>(m) big = Expand(h, k)"
    proto = model("float[N,4] x", body, outputs="big", s=0.02, z=np.int8(0), w=weights(4, 4), two=[2.0, 1.0])
    settings = settings_of(proto, "trt-8.5")
    assert (settings.switches, settings.float32_layers) == (("fp16", "int8"), ())


def test_types_that_no_switch_serves_are_built_strongly_typed():
    proto = model("float[4] x", "b = Cast<to=16>(x) r = Relu(b) y = Cast<to=1>(r)")
    assert settings_of(proto, "trt-10.3").strongly_typed


@pytest.mark.parametrize(
    "target, program",
    [("jetpack-4.6.1", "/usr/src/tensorrt/bin/trtexec"), ("trt-8.2", "trtexec"), ("trt-rtx", "tensorrt_rtx")],
)
def test_the_program(target, program):
    assert settings_of(PLAIN, target).trtexec.program == program


def test_the_workspace_holds_an_nms_plugin_s_whole_batch():
    proto = model("float[N,25200,4] b, float[N,25200,80] s", "y = EfficientNMS_TRT(b, s)", outputs="int32[N,1] y")
    profile = {"s": [[1, 25200, 80], [16, 25200, 80], [16, 25200, 80]]}
    assert settings_of(proto, "trt-8.2", profile).workspace > 24 * 16 * 25200 * 80 > 512 << 20
    assert settings_of(proto, "trt-8.2", profile, workspace=1 << 20).workspace == 1 << 20


@pytest.mark.parametrize("name", ["", "a,b", "it's", "*"])
def test_a_kept_node_gets_a_name_that_trtexec_can_list(tmp_path, name):
    proto = model("float[1,4] x", "m = MatMul(x, w) y = Exp(m)", w=weights(4, 4) / 4)
    proto.graph.node[1].name = name
    assert onnxfit.bundle(proto, "jetpack-5.1", tmp_path, fp16=True, keep_fp32=["Exp"]).ok
    flags = dict(flag.partition("=")[::2] for flag in json.loads((tmp_path / "bundle.json").read_text())["build"])
    (kept,) = (node.name for node in onnx.load(tmp_path / "model.onnx").graph.node if node.op_type == "Exp")
    assert flags["--layerPrecisions"].split(",") == flags["--layerOutputTypes"].split(",") == [f"{kept}:fp32"]
    assert kept not in ("", name)


@pytest.mark.parametrize(
    "version, flags, held",
    [
        ("8.0.1", ["FP16", "STRICT_TYPES"], {"e": ["FLOAT"], "y": []}),
        ("8.2.1", ["FP16", "OBEY_PRECISION_CONSTRAINTS"], {"e": ["FLOAT"], "y": []}),
        ("8.6.1", ["FP16", "OBEY_PRECISION_CONSTRAINTS"], {"e": ["FLOAT"], "y": []}),
        ("10.3.0", [], {}),
    ],
)
def test_build_holds_float32_nodes_through_the_api_of_a_fake(fake_tensorrt, tmp_path, version, flags, held):
    trt = fake_tensorrt(version)
    assert onnxfit.build(MIXED, f"trt-{version}", tmp_path / "e").ok
    settings = trt.settings_of((tmp_path / "e").read_bytes())
    assert (settings["flags"], settings["held"]) == (["TF32", *flags], held)


@pytest.mark.parametrize("target, count", [("trt-8.2", 1), ("jetpack-6", 2), ("trt-11.1", 0), ("onnxruntime", 0)])
def test_fix_says_for_each_release_what_holds_the_float32_nodes(tmp_path, target, count):
    proto = model("float[1,4] x", "m = MatMul(x, w) y = Exp(m)", w=weights(4, 4) / 4)
    assert len(onnxfit.fix(proto, target, tmp_path / "m.onnx", fp16=True, keep_fp32=["Exp"]).remarks) == count


def test_build_allows_int8_for_a_quantised_model_on_a_fake(fake_tensorrt, tmp_path):
    trt = fake_tensorrt("8.5.2")
    assert onnxfit.build(QDQ, "trt-8.5", tmp_path / "e").record.precision == "Q/DQ in the file"
    assert trt.settings_of((tmp_path / "e").read_bytes())["flags"] == ["TF32", "INT8"]
