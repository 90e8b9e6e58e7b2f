import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser
from support import (
    assert_same,
    constant,
    dims,
    errors,
    findings,
    fitted,
    model,
    ops,
    refusal,
    run,
    simplified,
    untouched,
    weights,
)

import onnxfit

HALF = np.float16


@pytest.mark.parametrize("shape", [(2, 4, 7), (1, 4, 5, 7), (2, 4, 3, 5, 6), ("N", 4, "H", 7)])
@pytest.mark.parametrize("target", ["trt-7.1", "trt-rtx", "onnxruntime"])
def test_prelu_slope_is_lined_up_with_the_channels(shape, target):
    broken = model(f"float{dims(shape)} x", "y = PRelu(x, s)", 11, s=weights(4))
    right = model(f"float{dims(shape)} x", "y = PRelu(x, s)", 11, s=weights(4).reshape(4, *[1] * (len(shape) - 2)))
    assert constant(fitted(broken, target, "prelu-slope", reference=right), "PRelu", 1).ndim == len(shape) - 1


@pytest.mark.parametrize("shape", [(2, 4), (1, 5, 7, 4)])
def test_prelu_slope_that_matches_only_the_last_axis_is_left(shape):
    proto = model(f"float{dims(shape)} x", "y = PRelu(x, s)", s=weights(4))
    assert constant(fitted(proto, "trt-8.2"), "PRelu", 1).shape == (4,)
    assert findings(proto, "trt-8.2") == []


def test_prelu_slopes_that_no_width_suits_are_lined_up_with_the_channels():
    body = "a = PRelu(x, s) b = Conv(a, w) y = PRelu(b, t)"
    s, t, w = weights(4), weights(6), weights(6, 4, 3, 3)
    right = model("float[N,4,H,W] x", body, s=s.reshape(4, 1, 1), t=t.reshape(6, 1, 1), w=w)
    broken = model("float[N,4,H,W] x", body, s=s, t=t, w=w)
    fitted(broken, "trt-8.2", "prelu-slope", reference=right)


def test_prelu_slope_on_a_dynamic_last_axis_ran_and_is_left():
    proto = model("float[N,8,D] x", "a = PRelu(x, s) y = MatMul(a, w)", s=weights(8), w=weights(8, 3))
    result = onnxfit.fix(proto, "trt-8.2")
    assert result.verification.status == "verified"
    assert_same(proto, result.model, D=8)


@pytest.mark.parametrize("width", [4, "W"])
def test_ambiguous_prelu_slope_is_a_warning_until_applied(width):
    proto = model(f"float[1,4,5,{width}] x", "[stem] y = PRelu(x, s)", s=weights(4))
    (warning,) = [finding for finding in findings(proto, "trt-8.2") if finding.op_type == "PRelu"]
    assert (warning.severity, warning.node) == ("warning", "stem") and "--apply" in warning.advice
    assert constant(fitted(proto, "trt-8.2", feeds={"x": weights(1, 4, 5, 4)}), "PRelu", 1).shape == (4,)
    right = model("float[1,4,5,4] x", "y = PRelu(x, s)", s=weights(4).reshape(4, 1, 1))
    fitted(proto, "trt-8.2", "prelu-slope-ambiguous", reference=right, apply=["prelu-slope-ambiguous"])


@pytest.mark.parametrize(
    "call", ["Concat<axis=0>(a, b)", "Add(a, b)", "Mul(b, a)", "Max(a, b, a)", "MatMul(a, b)", "Where(c, a, b)"]
)
@pytest.mark.parametrize("declared", ["float16", "float"])
def test_half_beside_float_gets_one_type_and_the_output_keeps_its_own(call, declared):
    inputs, outputs = "float16[3,3] a, float[3,3] b, bool[3,3] c", f"{declared}[?,3] y"
    broken = model(inputs, f"y = {call}", outputs=outputs, infer=False)
    right = model(inputs.replace("float16", "float"), f"y = {call}")
    result = fitted(broken, "trt-rtx", "mixed-types", reference=right, tolerance=2e-2)
    assert result.graph.output == broken.graph.output and result.graph.input == broken.graph.input


def test_a_constant_that_half_cannot_hold_widens_the_data_instead():
    broken = model("float16[4] x", "s = Mul(x, big) y = Div(s, big)", outputs="float16[4] y", infer=False, big=1e6)
    result = fitted(broken, "onnxruntime", reference=model("float16[4] x", "y = Identity(x)"), tolerance=1e-2)
    assert all(tensor.data_type == TensorProto.FLOAT for tensor in result.graph.initializer)


def test_double_constants_follow_float_data():
    broken = model("float[4] x", "y = Sub(x, c)", outputs="float[4] y", infer=False, c=np.float64(0.5))
    assert ops(fitted(broken, "trt-7.1", reference=model("float[4] x", "y = Sub(x, c)", c=0.5))) == {"Sub": 1}


def test_int32_constants_beside_a_shape_are_widened():
    body = "s = Shape(x) n = Gather(s, first) t = Concat<axis=0>(n, rest) y = Reshape(x, t)"
    broken = model("float[N,4,3] x", body, outputs="float[N,12] y", infer=False, first=[0], rest=np.int32([-1]))
    assert ops(fitted(broken, "trt-rtx", "mixed-types", reference=model("float[N,4,3] x", "y = Flatten(x)"))) == {
        "Reshape": 1
    }


def test_half_scales_and_half_range_bounds_are_cast():
    resize = model(
        "float16[1,1,2,2] x", "y = Resize(x, , s)", outputs="float16[1,1,4,4] y", infer=False, s=HALF([1, 1, 2, 2])
    )
    right = model("float16[1,1,2,2] x", "y = Resize(x, , s)", s=[1.0, 1, 2, 2])
    assert constant(fitted(resize, "trt-8.2", "wrong-operand-type", reference=right), "Resize", 2).dtype == np.float32
    body = "s = Shape(x) n = Gather(s, i) h = Cast<to=10>(n) r = Range(a, h, b) y = Add(x, r)"
    ranged = model("float16[N] x", body, outputs="float16[N] y", infer=False, i=0, a=HALF(0), b=HALF(1))
    right = model("float[N] x", body.replace("to=10", "to=1"), i=0, a=0.0, b=1.0)
    fitted(ranged, "trt-8.2", "wrong-operand-type", reference=right, tolerance=1e-2)


def test_unsorted_nodes_with_one_name():
    broken = model("float[3] x", "[n] y = Tanh(h) [n] h = Neg(x)", outputs="float[3] y", infer=False)
    result = fitted(broken, "onnxruntime", "unsorted-nodes", reference=model("float[3] x", "h = Neg(x) y = Tanh(h)"))
    assert [(node.op_type, node.name) for node in result.graph.node] == [("Neg", "n"), ("Tanh", "n.1")]


def test_a_tensor_written_twice_is_read_in_program_order():
    broken = model(
        "float[3] x", "h = Neg(x) g = Sigmoid(h) h = Abs(h) y = Mul(h, g)", outputs="float[3] y", infer=False
    )
    right = model("float[3] x", "h = Neg(x) g = Sigmoid(h) k = Abs(h) y = Mul(k, g)")
    assert ops(fitted(broken, "onnxruntime", "duplicate-names", reference=right)) == ops(right)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, ghost)", "'ghost'"),
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Relu<knob=1>(x)", "`knob`"),
        ("y = Add(x)", "1 inputs"),
        ("y = Add(x, two)", "[3] and [2]"),
    ],
)
def test_what_cannot_be_repaired_is_refused(body, cause):
    assert (
        cause in refusal(model("float[3] x", body, outputs="float[3] y", infer=False, two=[1.0, 2]), "onnxruntime").said
    )


@pytest.mark.parametrize(
    ("call", "written_for", "stamped"),
    [
        ("Unsqueeze<axes=[1]>(x)", 11, 13),
        ("Unsqueeze(x, one)", 13, 11),
        ("ReduceMean<axes=[1]>(x)", 13, 18),
        ("Clip<min=0.0, max=1.0>(x)", 10, 13),
        ("HardSwish(x)", 14, 12),
        ("LayerNormalization(x, g)", 17, 13),
    ],
)
def test_a_node_spelled_for_another_opset(call, written_for, stamped):
    right = model("float[2,3] x", f"y = {call}", written_for, one=[1], g=weights(3))
    broken = onnx.ModelProto.FromString(right.SerializeToString())
    broken.opset_import[0].version = stamped
    assert simplified(broken, "foreign-spelling", reference=right).opset_import[0].version == stamped


def test_an_integer_where_a_float_attribute_belongs():
    broken = model("float[3] x", "y = LeakyRelu<alpha=2>(x)", outputs="float[3] y", infer=False)
    simplified(broken, "attribute-type", reference=model("float[3] x", "y = LeakyRelu<alpha=2.0>(x)"))


def test_broadcasting_from_before_opset_7():
    old = model(
        "float[2,3,4] x", "y = Add<broadcast=1, axis=1>(x, b)", 6, outputs="float[2,3,4] y", infer=False, b=weights(3)
    )
    fitted(old, "trt-8.2", "ancient-opset", reference=model("float[2,3,4] x", "y = Add(x, b)", b=weights(3, 1)))


def test_batch_norm_with_spatial_zero():
    given = {"g": weights(3), "b": weights(3, seed=1), "m": weights(3, seed=2), "v": np.float32([1, 2, 3])}
    broken = model("float[1,3,4,5] x", "y = BatchNormalization<spatial=0>(x, g, b, m, v)", 8, **given)
    right = model("float[1,3,4,5] x", "y = BatchNormalization(x, g, b, m, v)", 8, **given)
    fitted(broken, "trt-7.1", "batch-norm-spatial", reference=right)


def test_stale_declarations_and_a_new_ir_version():
    right = model("float[N,3] x", "h = Relu(x) y = Neg(h)")
    broken = model("float[N,3] x", "h = Relu(x) y = Neg(h)", outputs="float[N,7] y", infer=False)
    broken.graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT16, [9]))
    broken.ir_version = 99
    result = fitted(broken, "onnxruntime", "stale-value-info", reference=right)
    assert (result.ir_version, list(result.graph.value_info), result.graph.output) == (7, [], right.graph.output)


@pytest.mark.parametrize("traced", [1, 2])
def test_a_frozen_batch_is_freed_all_the_way(traced):
    body = "a = Reshape(x, s) t = Transpose<perm=[0,2,1]>(a) y = Reshape(t, u)"
    last = [1, -1] if traced == 1 else [2, 12]
    broken = model("float[N,12] x", body, outputs="float[N,12] y", infer=False, s=[traced, 3, 4], u=last)
    fitted(broken, "trt-8.2", "frozen-batch", reference=model("float[N,12] x", body, s=[-1, 3, 4], u=[-1, 12]))


@pytest.mark.parametrize("traced", [1, 24])
def test_a_freed_batch_is_compared_with_the_original_at_the_traced_size(traced):
    body = "a = Reshape(x, s) y = Gemm(a, w)"
    shape = [1, -1] if traced == 1 else [traced, 6]
    result = onnxfit.simplify(
        model("float[N,2,3] x", body, outputs="float[N,5] y", infer=False, s=shape, w=weights(6, 5))
    )
    by_batch = {sample.shapes["x"][0]: sample.compared_with for sample in result.verification.samples}
    assert result.verification.status == "verified" and by_batch.pop(traced) == "the original" and by_batch


def test_a_batch_that_is_joined_on_purpose_stays_joined():
    body = "f = Reshape(x, each) j = Reshape(f, both) y = ReduceMax<axes=[1], keepdims=0>(j)"
    proto = model(
        "float[N,2,3] x", body, outputs="float[N,6] f, float[1,6] y", infer=False, each=[2, 6], both=[1, -1, 6]
    )
    assert_same(proto, onnxfit.fix(proto, "trt-8.2").model, N=2)


def test_a_reshape_that_runs_at_any_batch_is_freed_only_on_request():
    body, declared = "c = Reshape(x, s) y = Softmax<axis=1>(c)", "float[N,M,4] y"
    proto = model("float[N,4] x", body, outputs=declared, infer=False, s=[1, -1, 4])
    assert "frozen-batch-ambiguous" in {finding.rule for finding in findings(proto, "trt-8.2")}
    assert_same(proto, onnxfit.fix(proto, "trt-8.2").model, N=5)
    right = model("float[N,4] x", body, s=[0, -1, 4])
    fitted(proto, "trt-8.2", "frozen-batch-ambiguous", reference=right, apply=["frozen-batch-ambiguous"])


def test_a_reshape_that_means_to_merge_the_batch_is_left():
    proto = model("float[N,4] x", "y = Reshape(x, s)", outputs="float[1,?] y", s=[1, -1])
    assert constant(simplified(proto), "Reshape", 1).tolist() == [1, -1]


def test_axes_that_share_a_placeholder_are_renamed():
    proto = model("float[1,H,W] x", "y = Relu(x)")
    for value in (*proto.graph.input, *proto.graph.output):
        for entry in value.type.tensor_type.shape.dim[1:]:
            entry.dim_param = "?"
    names = [
        entry.dim_param
        for entry in fitted(proto, "trt-rtx", "shared-axis-name").graph.input[0].type.tensor_type.shape.dim
    ]
    assert names[1] != names[2]


def test_axes_that_share_a_name_are_renamed_only_on_evidence():
    proto = model("float[S] a, float[S] b", "y = Concat<axis=0>(a, b)")
    assert fitted(proto, "trt-8.2").graph.input == proto.graph.input
    result = onnxfit.fix(proto, "trt-8.2", inputs={"a": np.ones(2), "b": np.ones(5)})
    assert [binding.shape for binding in result.after.inputs] == [["S"], ["b_0"]]


def test_initializers_leave_the_inputs():
    proto = model("float[3] x, float[3] w", "y = Mul(x, w)", 9, w=weights(3))
    proto.ir_version = 3
    assert [value.name for value in simplified(proto, "initializer-inputs").graph.input] == ["x"]


def test_local_functions_are_inlined_and_are_an_error_only_before_10():
    proto = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13, "local": 1]> main (float[3] x) => (float[3] y) { y = local.Leak<a=0.5>(x) }
        <domain: "local", opset_import: ["": 13]> Leak<a>(p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }""")
    assert [error.rule for error in errors(proto, "trt-8.6")] == ["local-functions"]
    assert errors(proto, "trt-10.3") == []
    assert ops(fitted(proto, "trt-8.6")) == {"LeakyRelu": 1}


def test_sparse_weights_become_dense():
    proto = model("float[2,3] x", "y = Add(x, w)", outputs="float[2,3] y", infer=False)
    values, places = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.int64([1, 5]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    result = fitted(proto, "trt-8.2", "sparse-weights")
    assert run(result, {"x": np.zeros((2, 3))})[0].tolist() == [[0, 5, 0], [0, 0, 7]]


def test_a_valid_model_has_no_findings_and_keeps_its_metadata():
    proto = model("float[N,3] x", "y = Relu(x)")
    helper.set_model_props(proto, {"names": "{0: 'cat'}"})
    proto.doc_string = "kept"
    untouched(proto, "trt-8.2")
    result = onnxfit.fix(proto, "trt-8.2").model
    assert (result.metadata_props, result.doc_string, result.graph.input) == (
        proto.metadata_props,
        "kept",
        proto.graph.input,
    )
    assert_same(proto, result, N=5)


@pytest.mark.parametrize(
    ("impossible", "possible"),
    [
        ("Transpose<perm=[1,0]>(x)", "Transpose<perm=[1,0,2]>(x)"),
        ("MatMul(z, x)", "MatMul(x, z)"),
        ("Add(x, z)", "Add(x, x)"),
        ("Concat<axis=0>(x, z)", "Concat<axis=0>(x, x)"),
    ],
)
def test_shapes_that_cannot_work_together(impossible, possible):
    proto = model("float[2,3,4] x, float[2,4,5] z", f"y = {possible}")
    assert onnxfit.fix(proto, "trt-8.2").ok
    proto.graph.node[0].CopyFrom(onnx.parser.parse_node(f"y = {impossible}"))
    result = onnxfit.fix(proto, "trt-8.2")
    assert not result.ok and "impossible-shapes" in [finding.rule for finding in result.findings]
