import numpy as np
import pytest
from onnx import TensorProto
from support import errors, fitted, model, ops, refusal, untouched, weights

import onnxfit


@pytest.mark.parametrize(
    "call", ["Concat<axis=0>(a, b)", "Slice(a, zero, two)", "Tile(a, two)", "Gather(a, two)", "Equal(a, b)"]
)
def test_bool_data_on_old_releases(call):
    proto = model("bool[4] a, bool[4] b", f"y = {call}", zero=[0], two=[2])
    assert errors(proto, "trt-7.1")
    fitted(proto, "trt-7.1", "operand-type")
    untouched(proto, "trt-rtx" if call.startswith("Equal") else "trt-8.5")


@pytest.mark.parametrize(
    "call", ["MatMul(a, a)", "ArgMax(a)", "Abs(a)", "Neg(a)", "Relu(a)", "Max(a, a)", "Clip(a, one)", "ReduceL2(a)"]
)
def test_integer_arithmetic(call):
    fitted(model("int32[3,3] a", f"y = {call}", 14, one=np.int32(1)), "trt-7.1")


IMAGE = model("uint8[N,4,5,3] x", "t = Transpose<perm=[0,3,1,2]>(x) y = Cast<to=1>(t)")


def test_a_uint8_input_is_cast_first_from_8_5():
    result = fitted(IMAGE, "trt-8.5")
    assert [node.op_type for node in result.graph.node] == ["Cast", "Transpose"]
    assert result.graph.input == IMAGE.graph.input


def test_a_uint8_input_becomes_float_before_8_5_and_that_is_reported():
    assert ops(fitted(IMAGE, "trt-8.2")) == {"Transpose": 1}
    result = onnxfit.fix(IMAGE, "trt-8.2")
    assert result.after.inputs[0].type == "float32" and "input 'x' is now FLOAT and not UINT8" in result.remarks


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16"])
@pytest.mark.parametrize("target", ["trt-7.1", "trt-10.3"])
def test_small_integers_still_wrap_around(dtype, target):
    info = np.iinfo(dtype)
    proto = model(f"{dtype}[3] x", "s = Add(x, x) y = Div(s, two)", 14, two=np.array(2, dtype))
    fitted(proto, target, feeds={"x": np.array([info.max, info.min, 100], dtype)})


def test_double_becomes_float_on_7_and_stays_from_8():
    proto = model("double[2,3] x", "y = MatMul(x, w)", w=weights(3, 2, dtype=np.float64))
    result = fitted(proto, "trt-7.1")
    assert ops(result) == {"MatMul": 1} and result.graph.initializer[0].data_type == TensorProto.FLOAT
    untouched(proto, "trt-8.2")


def test_types_that_onnx_runtime_has_no_kernel_for():
    proto = model(
        "int64[6] x, bool[6] k", "y = Relu(x) p = Equal(x, zero) z = Where(p, no, k)", 14, "y, z", zero=0, no=False
    )
    right = model(
        "int64[6] x, bool[6] k", "y = Max(x, zero) p = Equal(x, zero) n = Not(p) z = And(n, k)", 14, "y, z", zero=0
    )
    assert len(errors(proto, "onnxruntime")) == 2
    fitted(proto, "onnxruntime", "operand-type", reference=right)


def test_types_with_no_carrier_are_refused():
    assert "binding-type" in refusal(model("string[2] x", "y = Identity(x)"), "trt-10.3").causes


@pytest.mark.parametrize(("zero", "axis"), [(np.uint8(60), ""), (np.int8(-7), ""), (np.uint8([1, 2, 3]), "<axis=1>")])
def test_asymmetric_quantisation_keeps_its_rounding(zero, axis):
    scale = np.full(zero.shape, 0.02, np.float32)
    proto = model(
        "float[2,3,4] x", f"q = QuantizeLinear{axis}(x, s, z) y = DequantizeLinear{axis}(q, s, z)", s=scale, z=zero
    )
    assert "QuantizeLinear" not in ops(fitted(proto, "trt-8.2", "quantisation", tolerance=0))
    assert any("speed of INT8 is lost" in remark for remark in onnxfit.fix(proto, "trt-8.2").remarks)


def test_symmetric_pairs_survive():
    body = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) k = DequantizeLinear(w, s, z) c = Conv(d, k) y = Mul(c, two)"
    untouched(
        model("float[1,2,4,4] x", body, s=0.1, z=np.int8(0), w=np.ones((3, 2, 1, 1), np.int8), two=2.0), "trt-10.3"
    )


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z, wz) f = Cast<to=1>(m) y = Mul(f, s)",
        "q, s, z = DynamicQuantizeLinear(x) m = ConvInteger(q, k, z, wz) f = Cast<to=1>(m) y = Mul(f, s)",
        "q = QuantizeLinear(x, t, wz) m = QLinearMatMul(q, t, wz, w, t, wz, big, wz) y = DequantizeLinear(m, big, wz)",
        "q = QuantizeLinear(x, t, wz) m = QLinearConv(q, t, wz, k, t, wz, big, wz, b) y = DequantizeLinear(m, big, wz)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, t, wz)",
    ],
)
def test_integer_layers(body):
    random = np.random.default_rng(0)
    given = {
        "w": random.integers(0, 255, (4, 4), np.uint8),
        "k": random.integers(0, 255, (2, 2, 1, 1), np.uint8),
        "b": np.int32([5, -9]),
    }
    proto = model("float[1,2,4,4] x", body, outputs="float[1,2,4,4] y", wz=np.uint8(120), t=0.0313, big=0.217, **given)
    fitted(proto, "trt-8.2", tolerance=1e-3)


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "BiasGelu(x, b)",
        "FastGelu(x, b)",
        "QuickGelu(x)",
        "SkipLayerNormalization<epsilon=1e-5>(x, x, g, b, g)",
        "SkipSimplifiedLayerNormalization(x, x, g)",
        "FusedMatMul<alpha=0.5, transB=1>(x, square)",
        "Attention<num_heads=2>(x, w, wb)",
        "Attention<num_heads=2>(x, w, wb, mask)",
        "Attention<num_heads=2>(x, w, wb, lengths)",
        "Attention<num_heads=4, unidirectional=1>(x, w, wb)",
        "MultiHeadAttention<num_heads=2>(x, x, x, wb, mask)",
        'FusedConv<activation="LeakyRelu", activation_params=[0.2]>(x, k)',
    ],
)
def test_onnx_runtime_fusions(call):
    given = {
        "b": weights(8),
        "g": weights(8, seed=1),
        "square": weights(8, 8),
        "w": weights(8, 24) / 3,
        "wb": weights(24),
        "k": weights(3, 3, 1),
    }
    proto = model(
        "float[2,3,8] x",
        f"y = com.microsoft.{call}",
        outputs="float[2,3,8] y",
        mask=np.int32([[1, 1, 0], [1, 0, 0]]),
        lengths=np.int32([3, 2]),
        **given,
    )
    result = fitted(proto, "trt-8.2", tolerance=1e-3)
    assert [entry.domain for entry in result.opset_import] == [""]
    untouched(proto, "onnxruntime")


def test_fused_embedding():
    body = "y, n = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, words, g, g)"
    proto = model(
        "int32[N,T] ids, int32[N,T] kinds",
        body,
        outputs="float[N,T,4] y",
        words=weights(10, 4),
        places=weights(64, 4),
        g=weights(4),
    )
    fitted(proto, "trt-8.2", "fused-embedding", feeds={"ids": np.int32([[1, 9, 3]]), "kinds": np.int32([[0, 1, 0]])})


def test_computed_steps_become_int64_from_tensorrt_10():
    body = "s = Shape(z) step = Cast<to=6>(s) y = Slice(x, first, last, first, step)"
    proto = model("float[9] x, float[N] z", body, first=np.int32([0]), last=np.int32([9]))
    assert "Cast" not in ops(fitted(proto, "trt-10.3", "operand-type"))
    untouched(proto, "trt-8.6")


def test_on_8_0_bool_becomes_an_integer_by_way_of_float():
    proto = model("bool[4] a", "y = Cast<to=7>(a)")
    result = fitted(proto, "trt-8.0", "cast-limits")
    assert [node.attribute[0].i for node in result.graph.node] == [TensorProto.FLOAT, TensorProto.INT64]
    untouched(proto, "trt-8.2")
    untouched(model("bool[4] a", "y = Cast<to=1>(a)"), "trt-8.0")


def test_a_pair_becomes_float_arithmetic_for_tensorrt_7_whose_trtexec_cannot_build_it():
    body = "a = Neg(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) y = Abs(d)"
    proto = model("float[2,3] x", body, s=0.25, z=np.int8(0))
    assert {finding.limit for finding in errors(proto, "trt-7.1")} == {"explicit-precision"}
    assert not {"QuantizeLinear", "DequantizeLinear"} & set(ops(fitted(proto, "trt-7.1", "quantisation")))
    untouched(proto, "trt-8.2")
