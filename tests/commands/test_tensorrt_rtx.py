"""The real parser and builder. They need no GPU."""

from importlib.util import find_spec

import pytest
from quantising import attention, residual, samples
from support import model, weights

import onnxfit
from onnxfit.runtimes import tensorrt

pytestmark = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")

DILATED = model("float[N,2,8,8] x", "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)")


def test_what_check_refuses_the_real_parser_refuses_and_the_fixed_model_builds(command):
    status, document = command("check m.onnx -t trt-rtx --confirm --json", m=DILATED)
    confirmation = document["targets"][0]["confirmation"]
    assert status == 1 and not confirmation["built"] and "dilations other than 1" in confirmation["errors"][0]
    status, said = command("fix m.onnx -t trt-rtx -o out.onnx --confirm")
    assert status == 0 and "parsed and built it" in said


@pytest.mark.parametrize(
    "proto, shape, options",
    [(residual(), (3, 8, 8), {"int8": True}), (attention(), (12, 16), {"int8": True, "fp16": True})],
)
def test_quantised_models_build(proto, shape, options):
    assert onnxfit.fix(proto, "trt-rtx", inputs=samples(*shape), confirm=True, **options).confirmation.built


@pytest.mark.parametrize("head", [16, 32, 64, 128])
def test_attention_that_is_kept_whole_builds(command, head):
    proto = model(
        ", ".join(f"float16[1,2,32,{head}] {name}" for name in "qkv"), "y = Attention<is_causal=1>(q, k, v)", 23
    )
    status, document = command("fix m.onnx -t trt-rtx -o out.onnx --confirm --json", m=proto)
    assert (status, document["after"]["nodes"], document["confirmation"]["built"]) == (0, 1, True)


def test_another_release_than_the_target_is_only_a_hint(command):
    proto = model("float[1,5,4] b, float[1,1,5] s", "y = NonMaxSuppression(b, s, n)", n=[3])
    status, said = command("fix m.onnx -t trt-8.5 -o out.onnx --confirm", m=proto)
    assert status == 0 and "only a hint" in said


def test_a_library_that_aborts_costs_only_the_child(command, monkeypatch, tmp_path):
    (fake := tmp_path / "fake_child.py").write_text("import os; os.abort()")
    monkeypatch.setattr(tensorrt, "_CHILD", fake)
    status, said = command(
        "fix m.onnx -t trt-rtx -o out.onnx --confirm", m=model("float[2] x", "y = Mul(x, w)", w=weights(2))
    )
    assert status == 2 and "stopped with status" in said and not (tmp_path / "out.onnx").exists()
