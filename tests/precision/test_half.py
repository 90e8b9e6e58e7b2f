import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support import constant, model, nodes, ops, random_feeds, run, weights

import onnxfit

SMALL = weights(16, 16) / 4


def halved(proto, target="trt-10.3", feeds=None, **options):
    """The result and its kept nodes, after checking it with NumPy's own float16 arithmetic."""
    result = onnxfit.fix(proto, target, fp16=True, inputs=feeds, **options)
    assert result.ok and result.half.status == "verified", (result.half, result.findings)
    half = result.model
    onnx.checker.check_model(half, full_check=True)
    feeds = feeds or {name: x / 4 if x.dtype.kind == "f" else x for name, x in random_feeds(proto).items()}
    typed = {
        value.name: feeds[value.name].astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value in half.graph.input
    }
    run(half, typed)
    for right, got in zip(run(proto, feeds), ReferenceEvaluator(half).run(None, typed)):
        np.testing.assert_allclose(got, right, rtol=0.03, atol=0.03)
    return half, {node.tensor: node.reason for node in result.half.kept}


def test_a_plain_network_has_one_cast_at_each_end():
    proto = model("float[N,16] x", "a = MatMul(x, w) b = Relu(a) t = Transpose(b) y = MatMul(w, t)", w=SMALL)
    half, kept = halved(proto)
    assert (ops(half)["Cast"], kept, half.graph.input, half.graph.output) == (
        2,
        {},
        proto.graph.input,
        proto.graph.output,
    )
    assert [tensor.data_type for tensor in half.graph.initializer] == [TensorProto.FLOAT16]
    bare, _ = halved(proto, fp16_io=True)
    assert "Cast" not in ops(bare) and bare.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT16


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-rtx", "onnxruntime"])
def test_types_follow_the_schemas(target):
    body = """c = Conv(x, k) k6 = Clip(c, zero, six) u = Resize(k6, , scales) s = Shape(u) n = Gather(s, three) f = Cast<to=1>(n) r = Range(zero, f, one)
        ramp = Div(r, f) fill = ConstantOfShape<value=float[1]{0.5}>(s) both = Concat<axis=1>(u, fill) m = Cast<to=1>(mask) g = Mul(both, m) y = Add(g, ramp)"""
    proto = model(
        "float[N,2,H,W] x, bool[1] mask",
        body,
        k=weights(2, 2, 1, 1),
        scales=[1.0, 1, 2, 2],
        three=3,
        zero=0.0,
        one=1.0,
        six=6.0,
    )
    half, _ = halved(proto, target)
    makers = {name: node for node in nodes(half) for name in node.output}
    assert not any(
        node.op_type == "Cast" and getattr(makers.get(node.input[0]), "op_type", "") == "Cast" for node in nodes(half)
    )


@pytest.mark.parametrize(("reduction", "dtype"), [("add", np.float32), ("none", np.float16)])
def test_a_scatter_that_sums_stays_float32(reduction, dtype):
    body = f'm = MatMul(x, w) s = ScatterElements<reduction="{reduction}">(m, at, u) y = MatMul(s, w)'
    half, _ = halved(model("float[2,2] x", body, 18, w=weights(2, 2), at=[[1, 0]], u=weights(1, 2)), "trt-10.3")
    assert constant(half, "ScatterElements", 2).dtype == dtype


def test_subgraphs_are_converted_and_keep_their_borders():
    body = """h = MatMul(x, w) y = If(c) <then_branch = a () => (float[2,16] p) { p = MatMul(h, w) }, else_branch = b () => (float[2,16] q) { q = Identity(h) }>"""
    half, _ = halved(model("float[2,16] x, bool c", body, w=SMALL))
    assert {tensor.data_type for tensor in half.graph.initializer} == {TensorProto.FLOAT16}


def test_an_overflow_that_the_cpu_provider_hides_is_caught_and_cured():
    body, feeds = (
        "s = Mul(x, z) d = Div(s, x) y = MatMul(d, w)",
        {"x": np.full((1, 16), 300, "f"), "z": np.full((1, 16), 300, "f")},
    )
    naive = model("float16[1,16] x, float16[1,16] z", body, w=np.full((16, 16), 1 / 1024, np.float16))
    assert np.isfinite(onnxfit.run(naive, inputs=feeds).outputs[0]["y"]).all()
    assert not onnxfit.run(naive, "half", inputs=feeds, validate=True).ok
    proto = model("float[1,16] x, float[1,16] z", body, w=np.full((16, 16), 1 / 1024, "f"))
    switch = onnxfit.check(proto, fp16=True, inputs=feeds)
    assert not switch.ok and [node.tensor for node in switch.half.overflowing] == ["s"]
    half, kept = halved(proto, feeds=feeds)
    assert set(kept) == {"s", "d"} and "9e+04" in kept["s"]
    assert onnxfit.run(half, "half", inputs=feeds, validate=True).ok
    assert onnxfit.check(proto, fp16=True, inputs={name: x / 100 for name, x in feeds.items()}).ok


def test_a_table_is_halved_although_its_result_is_measured():
    proto = model(
        "int64[N] i", "e = Gather(w, i) s = Shape(e) y = ConstantOfShape(s) z = MatMul(e, w)", outputs="y, z", w=SMALL
    )
    assert halved(proto, skip=["equal-shapes", "shorter-shapes"])[1] == {}


def test_headroom():
    proto = model("float[1,16] x", "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w)", w=np.eye(16, dtype="f"))
    assert "a" in halved(proto, feeds={"x": np.full((1, 16), 30000, "f")})[1]
    assert halved(proto, feeds={"x": np.full((1, 16), 3000, "f")})[1] == {}


def test_an_epsilon_and_its_sum_of_squares_stay_float32_although_no_sample_is_quiet():
    body = "h = Gemm(x, w, b) p = Mul(h, h) s = ReduceSum(p, last) e = Add(s, eps) r = Sqrt(e) n = Div(h, r) y = MatMul(n, w)"
    assert set(halved(model("float[2,16] x", body, w=SMALL, b=weights(16), last=[-1], eps=1e-12))[1]) == {
        "p",
        "s",
        "e",
        "r",
        "n",
    }


def test_a_huge_mask_constant_is_followed_to_its_softmax():
    body = "h = MatMul(x, w) i = Sub(one, mask) m = Mul(i, least) a = Add(h, m) p = Softmax(a) y = MatMul(p, w)"
    proto = model("float[2,16] x, float[2,16] mask", body, w=SMALL, one=1.0, least=float(np.finfo("f").min))
    half, kept = halved(proto, feeds={"x": weights(2, 16), "mask": np.ones((2, 16), "f")})
    assert {"m", "a", "p"} <= set(kept) and not {"h", "y"} & set(kept)
    assert onnxfit.run(half, "half", inputs={"x": weights(2, 16), "mask": np.zeros((2, 16))}, validate=True).ok


def test_box_coordinates_keep_their_pixels():
    body = "h = MatMul(x, w) s = Sigmoid(h) c = Add(s, grid) p = Mul(c, stride) y = Concat<axis=1>(p, s)"
    proto = model("float[1,16] x", body, w=SMALL, grid=np.arange(16, dtype="f") * 10, stride=8.0)
    half, kept = halved(proto)
    feeds = {"x": weights(1, 16)}
    assert "coordinates" in kept["p"] and "h" not in kept
    assert np.abs(onnxfit.run(half, "half", inputs=feeds).outputs[0]["y"] - run(proto, feeds)[0]).max() < 0.02


CANCELLING = model(
    "float[4,16] x",
    "a = MatMul(x, w) b = Tanh(a) c = Add(b, big) d = Abs(c) e = Sub(d, big) f = Tanh(e) g = MatMul(f, w) y = Tanh(g)",
    w=SMALL,
    big=2000.0,
)


def test_the_search_finds_what_no_range_shows():
    _, kept = halved(CANCELLING)
    assert set(kept) == {"c", "d", "e"} and "search" in kept["c"]


def test_a_plan_replays_to_the_same_bytes_and_a_wrong_one_is_refused(tmp_path):
    plan = tmp_path / "plan.json"
    first = onnxfit.fix(CANCELLING, "trt-8.2", fp16_io=True, keep_fp32=["y"], save_plan=plan)
    assert onnxfit.fix(CANCELLING, "trt-8.2", plan=plan, verify=False).after.sha256 == first.after.sha256
    document = json.loads(plan.read_text())
    assert (document["version"], document["kept"][-1]["reason"]) == (1, "--keep-fp32")
    plan.write_text(json.dumps(document | {"kept": []}), encoding="utf-16")
    assert onnxfit.fix(CANCELLING, "trt-8.2", tmp_path / "out.onnx", plan=plan).half.status == "mismatch"
    assert not (tmp_path / "out.onnx").exists()
    for change, said in (
        ({"kept": [{"tensor": "zz"}]}, "another model"),
        ({"version": 2}, "newer onnxfit"),
        ({"kept": 3}, "not a precision plan"),
    ):
        plan.write_text(json.dumps(document | change))
        with pytest.raises(onnxfit.UsageError, match=said):
            onnxfit.fix(CANCELLING, "trt-8.2", plan=plan)


def test_pins_by_operator_type_and_a_mistyped_one():
    proto = model("float[2,16] x", "h = MatMul(x, w) y = Softmax(h)", w=SMALL)
    assert halved(proto, keep_fp32=["Soft*"])[1] == {"y": "--keep-fp32"}
    with pytest.raises(onnxfit.UsageError, match="'Softmax'"):
        onnxfit.fix(proto, "trt-8.2", fp16=True, keep_fp32=["Softmx"])


def test_what_follows_a_selection_stays_float32():
    body = "h = MatMul(x, w) v, i = TopK(h, k) g = GatherElements<axis=1>(h, i) y = Exp(g)"
    result = onnxfit.fix(model("float[2,16] x", body, w=SMALL, k=[3]), "trt-10.3", fp16=True)
    assert result.ok and {"v", "y"} <= {node.tensor for node in result.half.kept} and result.half.weight_share == 1


def test_the_switch_is_never_ignored():
    assert not onnxfit.fix(model("int64[2] x", "y = Neg(x)"), "trt-10.3", fp16=True).ok
    assert not onnxfit.fix(model("float[1,16] x", "y = Relu(x)"), "trt-5.1", fp16=True).ok
    assert "generated inputs" in onnxfit.fix(model("float[1,16] x", "y = Relu(x)"), "trt-8.2", fp16=True).half.samples


def test_a_model_that_onnx_runtime_cannot_run_gets_a_message():
    constants = {"w": weights(1, 2, 3), "r": weights(1, 2, 2)}
    proto = model("float[2,4,3] x", "y = RNN<hidden_size=2, layout=1>(x, w, r)", 14, **constants)
    with pytest.raises(onnxfit.UsageError, match=r"cannot run this model.*layout"):
        onnxfit.fix(proto, "trt-rtx", fp16=True)
