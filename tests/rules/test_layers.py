"""Layers in the forms that some release's parser refuses or misreads. Each case has a near miss that stays."""

import numpy as np
import onnx
import pytest
from support import (
    agrees_with_the_standard,
    assert_same,
    constant,
    errors,
    findings,
    fitted,
    model,
    ops,
    simplified,
    untouched,
    weights,
)

import onnxfit

HALF = np.float16
CONSTANTS = {
    "w1": weights(2, 2, 3), "w2": weights(2, 2, 3, 3), "w3": weights(2, 2, 2, 2, 2), "b": weights(2), "m": weights(3, 4),
    "row": weights(1, 4), "one": [1.0], "four": weights(4), "low": 2.0, "high": 1.0, "g": weights(2), "v": np.float32([1, 2]),
    "none": np.zeros(0, np.int64), "last": [-1], "first": [0], "k": [2], "axis": [1], "ones": np.ones(5, np.float32),
    "to_one": [1, 1, 3, 1], "to_two": [1, 1, 3, 2], "third": [1.0, 1, 0.6, 0.6], "halved": [1.0, 1, 0.5, 0.5],
}  # fmt: skip
LINEAR = 'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , , {})'
# Rule, target, inputs, body, the operators that result, and the near miss: a target, or else inputs and a body.
CASES = [
    ("vector-product", "7.1", "float[3] x", "y = MatMul(x, m)", "MatMul Squeeze Unsqueeze", "8.2"),
    ("vector-product", "8.2", "float[3] x, float[2,3,4] s", "y = MatMul(x, s)", "MatMul Squeeze Unsqueeze", ("float[3] x", "y = MatMul(x, m)")),
    ("gemm", "8.2", "float[3,2] x", "y = Gemm<transA=1>(x, m, four)", "Gemm Transpose", "8.5"),
    ("gemm", "7.1", "float[2,1] x", "y = Gemm(x, row, four)", "Add MatMul", ("float[2,3] x", "y = Gemm(x, m, four)")),
    ("fixed-depth", "8.2", "float[2,K] x", "y = Gemm(x, m, four)", "Gemm Reshape", ("float[N,3] x", "y = Gemm(x, m, four)")),
    ("fixed-depth", "7.1", "float[2,K] x", "y = MatMul(x, m)", "MatMul Reshape", ("float[N,3] x", "y = MatMul(x, m)")),
    ("flatten", "8.2", "float[2,3] x", "y = Flatten<axis=0>(x)", "Reshape", ("float[2,3,4] x", "y = Flatten<axis=0>(x)")),
    ("clip", "8.5", "float[4] x", "y = Clip(x, low, high)", "Max Min", ("float[4] x", "y = Clip(x, high, low)")),
    ("celu", "8.2", "float[4] x", "y = Celu<alpha=2.0>(x)", "Div Elu Mul", "8.5"),
    ("sign", "8.5", "int32[9] x", "y = Sign(x)", "Greater Less Where", ("float[4] x", "y = Sign(x)")),
    ("integer-arithmetic", "7.1", "int32[9] x", "y = Abs(x)", "Less Sub Where", "10.3"),
    ("global-lp-pool", "8.2", "float[1,2,3,3] x", "y = GlobalLpPool<p=3>(x)", "Abs Pow ReduceSum", ("float[1,2,3,3] x", "y = GlobalLpPool<p=2>(x)")),
    ("lrn", "8.2", "float[1,20,2,2] x", "y = LRN<size=17, alpha=0.5>(x)", "Conv Div Mul Pow Reshape", ("float[1,20,2,2] x", "y = LRN<size=15>(x)")),
    ("instance-norm", "7.1", "float[1,2,5] x", "y = InstanceNormalization(x, g, b)", None, "8.2"),
    ("batch-norm", "7.1", "float[N,2,M,2,2,2] x", "y = BatchNormalization(x, g, b, b, v)", "Add Mul", "8.2"),
    ("fixed-channels", "8.2", "float[1,C,4,4] x", "y = Conv(x, w2)", "Conv Reshape", ("float[N,2,4,4] x", "y = Conv(x, w2)")),
    ("deconvolution-padding", "8.2", "float[1,2,4] x", "y = ConvTranspose<strides=[2], pads=[1,1], output_padding=[1]>(x, w1, b)", "ConvTranspose", "8.5"),
    ("deconvolution-padding", "8.2", "float[1,2,4] x", "y = ConvTranspose<strides=[2], output_padding=[1]>(x, w1, b)", "Add Concat ConvTranspose", "8.5"),
    ("deconvolution-padding", "8.2", "float[1,2,2,2,2] x", "y = ConvTranspose<pads=[1,0,0,0,0,0]>(x, w3, b)", "Add ConvTranspose Slice", "8.5"),
    ("deconvolution-padding", "10.3", "float[1,2,3,3] x", "y = ConvTranspose<strides=[2,2], output_shape=[6,6]>(x, w2)", "ConvTranspose", ("float[1,2,3,3] x", "y = ConvTranspose<strides=[2,2], output_shape=[5,5]>(x, w2)")),
    ("last-window", "8.2", "float[1,1,N,N] x", "y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)", "MaxPool", ("float[1,1,N,N] x", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)")),
    ("large-window", "rtx", "float[1,1,400,251] x", "y = AveragePool<kernel_shape=[400,250]>(x)", "AveragePool ReduceMean", ("float[1,1,400,251] x", "y = AveragePool<kernel_shape=[399,250]>(x)")),
    ("ranking-axis", "8.2", "float[3,2,1,2,2] x", "y = ArgMax(x)", "ArgMax Transpose", ("float[3,2,1,2,2] x", "y = ArgMax<axis=1>(x)")),
    ("ranking-vector", "rtx", "float[5] x", "y = LogSoftmax(x)", "LogSoftmax Squeeze Unsqueeze", "10.3"),
    ("negative-index", "8.5", "float[N,3] x", "y = Gather(x, last)", None, ("float[4,3] x", "y = Gather(x, last)")),
    ("reduce-nothing", "8.2", "float[2,3] x", "y = ReduceSum(x, none)", "ReduceSum", "10.3"),
    ("resize-to-one", "7.1", "float[1,1,4,4] x", LINEAR.format("to_one"), "Resize Slice", ("float[1,1,4,4] x", LINEAR.format("to_two"))),
    ("resize-remainder", "8.2", "float[1,1,5,7] x", 'y = Resize<mode="linear">(x, , halved)', "Resize Slice", ("float[1,1,4,6] x", 'y = Resize<mode="linear">(x, , halved)')),
    ("resize", "8.2", "float[1,1,4,4] x", 'y = Resize<mode="linear">(x, , third)', None, ("float[1,1,5,5] x", 'y = Resize<mode="linear">(x, , third)')),
    ("range-start", "7.1", "int64 x", "y = Range(x, nine, step)", "Add Range Sub", "8.2"),
]  # fmt: skip


def built(inputs, body, opset=13):
    return model(inputs, body, opset, nine=np.int64(12), step=np.int64(2), **CONSTANTS)


@pytest.mark.parametrize(
    ("rule", "release", "inputs", "body", "left", "miss"), CASES, ids=[f"{c[0]} {c[1]}" for c in CASES]
)
def test_a_rule_and_its_near_miss(rule, release, inputs, body, left, miss):
    proto, target = built(inputs, body), f"trt-{release}"
    assert rule in {finding.rule for finding in errors(proto, target)}
    result = onnxfit.fix(proto, target)
    assert result.verification.status == "verified" and rule in result.rewrites and errors(result.model, target) == []
    assert left is None or set(ops(result.model)) == set(left.split())
    for size in (3, 4, 5):
        assert_same(proto, result.model, N=size, C=2)
    near, target = (proto, f"trt-{miss}") if isinstance(miss, str) else (built(*miss), target)
    assert errors(near, target) == []
    untouched(near, target)


@pytest.mark.parametrize("counts", [0, 1])
def test_an_average_keeps_its_divisors_when_a_window_is_dropped(counts):
    pool = f"y = AveragePool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad={counts}>(x)"
    proto = model("float[1,1,N,N] x", pool, 19)
    result = fitted(proto, "trt-8.6", "last-window")
    for size in range(3, 8):
        assert_same(proto, result, N=size)


def test_an_even_lrn_window_follows_the_standard():
    result = onnxfit.fix(model("float[6,6,1,1] x", "y = LRN<size=4, alpha=0.5>(x)"), "trt-8.2", verify=False).model
    assert "LRN" not in ops(result)
    agrees_with_the_standard(model("float[6,6,1,1] x", "y = LRN<size=4, alpha=0.5>(x)"), "trt-8.2")


def test_a_gemm_gets_a_bias_for_each_output():
    for bias in ("", ", one"):
        proto = built("float[2,3] x", f"y = Gemm(x, m{bias})")
        assert constant(fitted(proto, "trt-8.2", "gemm-bias"), "Gemm", 2).tolist() == [float(bool(bias))] * 4
        assert errors(proto, "trt-8.5") == []


def test_fusion_makes_no_gemm_that_is_misread():
    proto = built("float[3,2] x", "t = Transpose(x) p = MatMul(t, m) y = Add(p, four)")
    assert ops(fitted(proto, "trt-8.2")) == {"Transpose": 1, "Gemm": 1}
    assert ops(fitted(proto, "trt-8.5")) == {"Gemm": 1}


def test_layer_norm_gets_a_bias():
    proto = model("float[2,4] x", "y = LayerNormalization(x, s)", 17, s=weights(4))
    assert constant(fitted(proto, "trt-8.6", "layer-norm-bias"), "LayerNormalization", 2).tolist() == [0] * 4


def test_a_large_kernel_is_split():
    proto = model("float[1,1,401,251] x", "y = Conv<pads=[1,0,0,1]>(x, w, b)", w=weights(1, 1, 400, 250) / 300, b=[1.0])
    assert ops(fitted(proto, "trt-rtx", "large-kernel", tolerance=1e-3))["Conv"] == 2


def test_log_sum_exp_keeps_its_axes_on_10():
    proto = model("float[2,3] x", "y = ReduceLogSumExp<keepdims=0>(x, a)", 18, a=[1])
    result = fitted(proto, "trt-10.3", "log-sum-exp", feeds={"x": np.float32([[500, 501, -np.inf], [1, 2, 3]])})
    assert "ReduceLogSumExp" not in ops(result)


def test_log_sum_exp_of_every_axis_is_no_idle_node_on_10():
    def total(noop):
        body = f"t = Clip(x, low, high) y = ReduceLogSumExp<noop_with_empty_axes={noop}>(t, a)"
        return model("float[3] x", body, 18, a=[0], low=-8.0, high=8.0)

    assert "ReduceLogSumExp" not in ops(fitted(total(1), "trt-10.3", "log-sum-exp"))
    untouched(total(0), "trt-10.3")


@pytest.mark.parametrize("axes", ["<axes=[1]>", ""])
def test_log_sum_exp_takes_off_the_maximum_unless_its_data_is_small(axes):
    proto = model("float[2,3] x", f"y = ReduceLogSumExp{axes}(x)")
    result = fitted(proto, "trt-8.6", "log-sum-exp", feeds={"x": np.float32([[500, 501, -np.inf], [1, 2, 3]])})
    assert ops(result)["ReduceMax"] == 1 and not errors(proto, "trt-8.6")
    untouched(
        model("float[2,3] x", f"t = Clip(x, low, high) y = ReduceLogSumExp{axes}(t)", low=-8.0, high=8.0), "trt-8.6"
    )


def test_more_indices_than_data():
    def scatter(room):
        return model("int64[5] i", "y = ScatterElements(d, i, u)", d=weights(room), u=np.ones(5, np.float32))

    feeds = {"i": np.array([2, 0, -1, 2, 0])}
    assert ops(fitted(scatter(3), "trt-8.5", "many-indices", feeds=feeds))["Slice"] == 1
    assert ops(fitted(scatter(5), "trt-8.5", feeds=feeds)) == {"ScatterElements": 1}


def test_boxes_come_class_by_class():
    def nms(classes):
        return model(
            f"float[2,6,4] b, float[2,{classes},6] s", "y = NonMaxSuppression(b, s, most, iou)", most=[3], iou=[0.5]
        )

    result = fitted(nms(3), "trt-8.6", "suppression-order")
    assert constant(result, "Reshape", 1).tolist() == [6, 6, 4]
    untouched(nms(1), "trt-8.6")


def test_an_nms_without_a_threshold_keeps_negative_scores():
    def nms(more, boxes=4):
        body = f"y = NonMaxSuppression(b, s, most{more})"
        return model(f"float[1,{boxes},4] b, float[1,1,{boxes}] s", body, most=[3], half=[0.5])

    assert [(f.limit, f.silent) for f in errors(nms(""), "trt-8.5")] == [("suppression-threshold", True)]
    result = fitted(nms(""), "trt-8.5", "explicit-inputs", feeds={"s": np.float32([[[-1, 0, -3, -2]]])})
    assert constant(result, "NonMaxSuppression", 4).tolist() == [-np.inf]
    for boxes, warnings in ((5000, []), (5001, ["suppression-candidates"])):
        assert [f.limit for f in findings(nms(", half, half", boxes), "trt-8.5") if f.limit] == warnings


def test_one_hot_of_a_computed_depth():
    proto = model("int64[4] i, float[N] x", "d = Size(x) y = OneHot(i, d, v)", v=[0.0, 1.0])
    result = fitted(proto, "trt-8.5", "one-hot", feeds={"i": np.array([0, -1, 2, 7])})
    assert "OneHot" not in ops(result)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
def test_a_resize_between_two_dynamic_sizes(mode, coordinates):
    body = f's = Shape(like) y = Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">(x, , , s)'
    proto = model("float[1,2,A,B] x, float[1,2,C,D] like", body)
    result = (
        fitted(proto, "trt-7.0", "resize")
        if (mode, coordinates) != ("linear", "asymmetric")
        else fitted(proto, "trt-7.1")
    )
    assert "Resize" not in ops(result)
    for sizes in ((3, 4, 7, 5), (6, 5, 1, 3), (1, 2, 4, 9)):
        assert_same(proto, result, **dict(zip("ABCD", sizes)))


def test_relu6_in_half_keeps_its_relu_and_has_no_half_bounds():
    proto = model(
        "float[1,2,8,8] x",
        "c = Conv(x, w) r = Clip(c, zero, six) y = Conv(r, w)",
        w=weights(2, 2, 3, 3),
        zero=0.0,
        six=6.0,
    )
    old, new = (onnxfit.fix(proto, target, fp16=True) for target in ("jetson-nano", "trt-8.5"))
    assert old.half.status == "verified" and errors(old.model, "jetson-nano") == []
    assert ops(old.model) == {"Cast": 2, "Conv": 2, "Relu": 1, "Min": 1}
    assert constant(new.model, "Clip", 2).dtype == HALF
    assert_same(proto, old.model, tolerance=5e-2)


def test_instance_norm_stays_float32_and_an_older_plan_that_keeps_it_still_replays(tmp_path):
    proto = model(
        "float[1,2,8,8] x", "c = Conv(x, w) y = InstanceNormalization(c, g, g)", w=weights(2, 2, 3, 3), g=[1.0, 2]
    )
    plan = tmp_path / "plan.json"
    assert onnxfit.fix(proto, "trt-10.3", fp16=True, keep_fp32="InstanceNormalization", save_plan=plan).ok
    for options in ({"fp16": True}, {"plan": plan}):
        result = onnxfit.fix(proto, "trt-8.5", **options).model
        assert (constant(result, "Conv", 1).dtype, constant(result, "InstanceNormalization", 1).dtype) == (
            HALF,
            np.float32,
        )


def test_what_a_users_rule_emits_is_held_to_the_forms():
    @onnxfit.rule("my-celu", "Elu")
    def my_celu(node, target):
        return onnxfit.Finding("as Celu", lambda op: op.Celu(node.inputs[0])) if node.name == "mine" else None

    result = onnxfit.fix(model("float[4] x", "[mine] y = Elu(x)"), "trt-8.2", rules=[my_celu])
    assert {"my-celu", "celu"} <= set(result.rewrites) and "Celu" not in ops(result.model)


def test_withdrawn_operators_become_formulas():
    proto = model("float[4] x", "y = ScaledTanh<alpha=2.0, beta=0.5>(x)", 9, outputs="float[4] y", infer=False)
    result = onnxfit.fix(proto, "trt-8.2").model
    onnx.checker.check_model(result)
    assert ops(result) == {"Mul": 2, "Tanh": 1}
    assert_same(proto, result)


def test_a_batch_norm_gets_its_channels_stated():
    def normalised(channels):
        return model(f"float[N,{channels},4] x", "y = BatchNormalization(x, p, p, p, p)", p=[0.5, 1.0, 2.0])

    assert ops(fitted(normalised("C"), "trt-8.5", "fixed-channels"))["Reshape"] == 1
    assert "Reshape" not in ops(fitted(normalised(3), "trt-8.5"))


@pytest.mark.parametrize(
    ("before", "after", "is_fused"), [("Tanh", "Relu", True), ("Round", "Relu", False), ("Tanh", "Floor", False)]
)
def test_a_scale_stays_outside_a_conv_beside_rounding(before, after, is_fused):
    body = f"a = {before}(x) s = Mul(a, step) c = Conv(s, w) y = {after}(c)"
    proto = model("float[1,2,4,4] x", body, step=0.3, w=weights(3, 2, 1, 1))
    assert ("Mul" not in ops(simplified(proto))) == is_fused


@pytest.mark.parametrize(("kernel", "is_rewritten"), [(1, True), (3, False)])
def test_pads_that_would_leave_nothing_before_the_output_padding_come_off_last(kernel, is_rewritten):
    body = "y = ConvTranspose<strides=[1,3], pads=[0,1,0,1], output_padding=[0,2]>(x, w)"
    proto = model("float[1,2,3,N] x", body, w=weights(2, 2, 1, kernel))
    result = onnxfit.fix(proto, "trt-8.5")
    assert result.ok and ("deconvolution-padding" in result.rewrites) == is_rewritten
    for length in (1, 4):
        assert_same(proto, result.model, N=length)
