"""Half precision is planned on short samples, and has to hold on long inputs."""

import json

import numpy as np
import onnx
import pytest
from support import model, random_feeds, run, weights

import onnxfit
from onnxfit.report.terminal.precision import show_precision

CONSTANTS = {
    "w": weights(4, 4) / 2,
    "zero": 0,
    "one": 1,
    "first": [0],
    "second": [1],
    "rates": [1, 0.5623, 0.3162, 0.1778],
    "rate_row": [[1, 0.5623, 0.3162, 0.1778]],
    "row_shape": [1, 4],
    "nought": 0.0,
    "unit": 1.0,
    "far": 8000.0,
    "start": [0.0] * 4,
    "yes": True,
    "stored": np.arange(200_000, dtype=np.float32)[:, None],
}
LENGTH = "a = MatMul(x, w) h = Sigmoid(a) s = Shape(x) t = Gather(s, zero) n = Cast<to=1>(t) "
PLACES = "r = Range(zero, t, one) c = Unsqueeze(r, second) p = Cast<to=1>(c) "
WAVE = " wave = Sin(angle) z = Add(h, wave)"
STEP = "(float[4] before, float[4] item) => (float[4] after) { after = Add(before, item) }"


def network(body, inputs="float[T,4] x", opset=17):
    return model(inputs, f"{LENGTH}{body} y = MatMul(z, w)", opset, **CONSTANTS)


def kept_by(result):
    assert result.ok and result.half.status == "verified", (result.half, result.findings)
    return {node.tensor for node in result.half.kept}


def assert_holds(proto, result, feeds):
    got = onnxfit.run(result.model, "half", inputs=feeds).outputs[0]["y"]
    np.testing.assert_allclose(got, run(proto, feeds)[0], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("target", ["trt-8.2", "trt-10.3"])
@pytest.mark.parametrize(
    "body",
    [
        PLACES + "angle = Mul(p, rates)" + WAVE,
        PLACES + "angle = MatMul(p, rate_row)" + WAVE,
        PLACES + "each = Expand(rate_row, s) angle = Mul(p, each)" + WAVE,
        PLACES + "near = Clip(p, nought, far) angle = Mul(near, rates)" + WAVE,
        "ones = ConstantOfShape<value=float[1]{1}>(s) p = CumSum(ones, zero) angle = Mul(p, rates)" + WAVE,
        PLACES + "part = Div(p, n) z = Add(h, part)",
        "end = Unsqueeze(t, first) p = Slice(stored, first, end) angle = Mul(p, rates)" + WAVE,
        "total = ReduceSum(h, first) z = Div(total, n)",
        "total = ReduceSum(h, first) inverse = Reciprocal(n) z = Mul(total, inverse)",
        "total = CumSum(h, zero) z = Div(total, n)",
        "turned = Transpose(h) gram = MatMul(turned, h) z = Div(gram, n)",
        'gram = Einsum<equation="ti,tj->ij">(h, h) z = Div(gram, n)',
        "total = ReduceSum(h, first) mixed = MatMul(total, w) z = Div(mixed, n)",
        "shares = Softmax<axis=1>(a) turned = Transpose(shares) gram = MatMul(turned, h) z = Div(gram, n)",
    ],
)
@pytest.mark.sampled(5)
def test_a_long_input_gives_what_float32_gives(body, target):
    proto = network(body)
    result = onnxfit.fix(proto, target, fp16=True)
    assert not {"a", "h", "y"} & kept_by(result)
    assert_holds(proto, result, random_feeds(proto, T=200_000))


@pytest.mark.parametrize(
    "body",
    [
        f"total = Scan<num_scan_inputs=1, body = step {STEP}>(start, h)",
        """total = Loop<body = step (int64 i, bool go, float[4] before) => (bool on, float[4] after) {
            on = Identity(go) item = Gather(h, i) after = Add(before, item) }>(t, yes, start)""",
        """long = Greater(t, one) total = If(long) <then_branch = p () => (float[4] u) { u = ReduceSum<keepdims=0>(h, first) },
            else_branch = q () => (float[4] v) { v = Identity(start) }>""",
    ],
)
def test_growth_is_followed_through_subgraphs(body):
    proto = network(f"{body} mean = Div(total, n) z = Add(h, mean)")
    result = onnxfit.fix(proto, "onnxruntime", fp16=True)
    assert not {"a", "z", "y"} & kept_by(result)
    assert_holds(proto, result, random_feeds(proto, T=20_000))


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_positions_that_come_as_an_input(kind):
    proto = network("p = Cast<to=1>(places) angle = Mul(p, rates)" + WAVE, f"float[T,4] x, {kind}[T,1] places")
    result = onnxfit.fix(proto, "trt-10.3", fp16=True)
    assert kept_by(result) == {"angle", "wave"}
    assert_holds(proto, result, {"x": weights(5000, 4), "places": np.arange(5000)[:, None]})


@pytest.mark.parametrize(
    "body",
    [
        "k = Transpose(h) scores = MatMul(h, k) p = Softmax(scores) z = MatMul(p, h)",
        "p = Softmax<axis=0>(a) terms = Mul(p, h) z = ReduceSum(terms, first)",
        "total = ReduceSum(h, second) z = Add(h, total)",
        "z = CumSum(h, one)",
        "z = LayerNormalization(a, rates)",
        "z = Sin(a)",
    ],
)
def test_attention_and_sums_along_fixed_axes_stay_half(body):
    assert kept_by(onnxfit.fix(network(body), "trt-10.3", fp16=True)) == set()


def test_a_mean_is_float32_only_along_a_dynamic_axis():
    proto = network("z = ReduceMean<axes=[0]>(h)")
    assert kept_by(onnxfit.fix(proto, "trt-10.3", fp16=True)) == {"z"}
    pinned = onnxfit.fix(proto, "trt-10.3", fp16=True, input_shapes={"x": "8x4"})
    assert kept_by(pinned) == set() and pinned.half.lengths == []


def test_the_grid_of_a_map_of_dynamic_size_is_float32():
    body = "g = Tanh(grid) c = Conv(x, k) y = GridSample(c, g)"
    for size, kept in (("H,W", {"g", "y"}), ("4,4", set())):
        proto = model(f"float[1,2,{size}] x, float[1,3,3,2] grid", body, 16, k=weights(2, 2, 1, 1) / 4)
        assert kept_by(onnxfit.fix(proto, "trt-10.3", fp16=True)) == kept


def test_a_network_that_starts_with_a_sum_keeps_its_layers_in_half():
    proto = model("float[N,N] edges, float[N,4] x", "m = MatMul(edges, x) y = MatMul(m, w)", **CONSTANTS)
    result = onnxfit.fix(proto, "trt-10.3", fp16=True)
    assert kept_by(result) == {"m"} and result.half.lengths


def test_attention_with_its_softmax_spelled_out_keeps_only_the_sum():
    body = """k = Transpose(h) scores = MatMul(h, k) e = Exp(scores) total = ReduceSum(e, second) p = Div(e, total)
        z = MatMul(p, h)"""
    assert kept_by(onnxfit.fix(network(body), "trt-10.3", fp16=True)) <= {"total", "p"}


def test_an_alignment_by_a_mask_leaves_the_layers_after_it_in_half():
    body = PLACES + "same = Equal(c, r) path = Cast<to=1>(same) z = MatMul(path, h)"
    assert kept_by(onnxfit.fix(network(body), "trt-10.3", fp16=True)) == {"z"}


def test_the_verdict_states_its_lengths(capsys):
    proto = network(PLACES + "angle = Mul(p, rates)" + WAVE)
    given = [{"x": weights(length, 4)} for length in (5, 12)]
    result = onnxfit.fix(proto, "trt-10.3", fp16=True, inputs=given)
    expected = [{"input": "x", "axis": 0, "name": "T", "shortest": 5, "longest": 12}]
    assert result.to_dict()["half"]["lengths"] == expected
    show_precision(result.half)
    assert any("T" in line and " 12" in line for line in capsys.readouterr().out.splitlines())
    switch = onnxfit.check(proto, fp16=True, inputs=given).to_dict()["half"]
    assert switch["lengths"] == expected and {"angle", "wave"} <= {node["tensor"] for node in switch["growing"]}


def test_a_plan_is_replayed_as_it_was_saved(tmp_path):
    proto, plan = network("total = ReduceSum(h, first) z = Div(total, n)"), tmp_path / "plan.json"
    first = onnxfit.fix(proto, "trt-10.3", fp16=True, save_plan=plan)
    assert onnxfit.fix(proto, "trt-10.3", plan=plan, verify=False).after.sha256 == first.after.sha256
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"kept": []}))
    narrower = onnxfit.fix(proto, "trt-10.3", plan=plan)
    onnx.checker.check_model(narrower.model, full_check=True)
    assert kept_by(narrower) == set() and narrower.half.lengths
