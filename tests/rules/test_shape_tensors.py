"""Shapes on the releases that compute them only in vectors of integers."""

from itertools import product

import numpy as np
import pytest
from support import assert_same, constant, errors, fitted, model, nodes, ops, refusal, simplified, untouched

import onnxfit

HEAD = "s = Shape(x) n = Gather(s, one) f = Cast<to=1>(n) "
TAIL = " end = Cast<to=7>(g) y = Slice(x, zero, end, one)"
CONSTANTS = {"zero": [0], "one": [1], "half": 0.5, "three": 3.0, "most": 0.75, "tenth": 0.1, "two": 2.0, "odd": 0.61803}
CONSTANTS["margins"] = [1, 2]


def cut_by(arithmetic):
    return model("float[2,N] x", HEAD + arithmetic + TAIL, **CONSTANTS)


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2"])
@pytest.mark.parametrize(
    "arithmetic",
    [
        "g = Mul(f, most)",
        "h = Mul(f, half) g = Ceil(h)",
        "h = Mul(f, half) g = Round(h)",
        "h = Div(f, three) k = Ceil(h) g = Mul(k, two)",
        "h = Sub(three, f) k = Div(h, two) m = Floor(k) g = Add(m, f)",
        "h = Div(f, three) k = Add(h, half) g = Floor(k)",
        "h = Mul(f, half) g = Max(h, three)",
        "h = Add(f, three) k = Mul(f, f) g = Div(k, h)",
        "h = Mul(f, half) c = Greater(h, three) g = Where(c, h, two)",
        "g = Mul(f, odd)",
        "h = Div(f, three) g = Mul(h, three)",
        "g = ThresholdedRelu<alpha=3.0>(f)",
        "g = Shrink<lambd=2.5, bias=1.5>(f)",
        "h = Sub(f, three) k = LeakyRelu<alpha=0.5>(h) m = Sign(k) g = Sum(k, m, three)",
        "h = Pow(f, two) k = Pad(h, margins, three) g = ReduceMean(k)",
    ],
)
def test_float_arithmetic_on_a_length_becomes_integer_arithmetic(arithmetic, target):
    proto = cut_by(arithmetic)
    assert "integer-shapes" in {finding.rule for finding in errors(proto, target)}
    result = fitted(proto, target, "integer-shapes")
    assert not any(node.op_type == "Cast" and node.attribute[0].i == 1 for node in nodes(result))
    for length in [*range(1, 20), 640, 1001]:
        assert_same(proto, result, N=length)


@pytest.mark.parametrize("root", ["g = Sqrt(f)", "h = Pow(f, half) g = Ceil(h)"])
def test_the_root_of_a_length_is_found_in_integers(root):
    proto = model("int32[1] n", f"f = Cast<to=1>(n) {root} end = Cast<to=7>(g) y = ConstantOfShape(end)", **CONSTANTS)
    result = fitted(proto, "trt-8.2", "integer-shapes", feeds={"n": np.int32([5])})
    assert not {"Sqrt", "Pow"} & set(ops(result))
    for count in {max(side**2 + step, 0) for side in (0, 1, 2, 3, 37, 64, 4095) for step in (-1, 0, 1)} | {2**24 - 1}:
        assert_same(proto, result, {"n": [count]})


def test_a_pad_of_a_shape_becomes_a_concat_for_tensorrt_rtx():
    body = "s = Shape(x) t = Pad(s, sides, two) y = {}(t)"
    sized, plain = (model("float[N,M] x", body.format(op), sides=[1, 0], two=2) for op in ("ConstantOfShape", "Neg"))
    assert "Pad" not in ops(fitted(sized, "trt-rtx"))
    assert "Pad" in ops(fitted(plain, "trt-rtx"))


def test_floats_stay_where_the_release_takes_them_or_they_size_nothing():
    untouched(cut_by("g = Mul(f, most)"), "trt-8.4")
    untouched(model("float[2,N] x", HEAD + "g = Sqrt(f) y = Div(x, g)", **CONSTANTS), "trt-7.1")


@pytest.mark.parametrize("arithmetic", ["h = Sqrt(f) g = Mul(h, two)", "g = Log(f)"])
def test_what_integers_cannot_repeat_is_refused(arithmetic):
    assert "--input-shape" in refusal(cut_by(arithmetic), "trt-8.2").flags
    assert ops(fitted(cut_by(arithmetic), "trt-8.2", input_shapes={"x": "2x9"}, feeds=None, reference=model("float[2,9] x", HEAD + arithmetic + TAIL, **CONSTANTS))).keys() <= {"Slice", "Identity"}  # fmt: skip


@pytest.mark.parametrize(
    ("steps", "gone"),
    [
        ("d = Sub(n, five) end = Abs(d)", "Abs"),
        ("d = Sub(n, five) end = Neg(d)", "Neg"),
        ("c = Less(n, five) d = Not(c) e = Cast<to=7>(d) end = Add(e, one)", "Not"),
        ("end = ReduceMean(s)", "ReduceMean"),
    ],
)
def test_a_layer_that_cannot_give_a_shape_becomes_one_that_can(steps, gone):
    proto = model(
        "float[2,N] x", f"s = Shape(x) n = Gather(s, one) {steps} y = Slice(x, zero, end, one)", five=[5], **CONSTANTS
    )
    result = fitted(proto, "trt-8.2")
    assert gone not in ops(result)
    for length in range(1, 9):
        assert_same(proto, result, N=length)


def test_padding_that_pytorch_arranges_in_a_matrix_is_gathered_from_a_vector():
    body = """
        s = Shape(x) n = Gather(s, one) rest = Mod(n, four) extra = Add(rest, more) listed = Concat<axis=0>(one, extra, zero, zero)
        pairs = Reshape(listed, matrix) flipped = Slice(pairs, back, least, zero, back)
        sides = Transpose(flipped) pads = Reshape(sides, back) y = Pad(x, pads)
    """
    proto = model("float[2,N] x, int64[1] more", body, four=[4], matrix=[-1, 2], back=[-1], least=[-99], **CONSTANTS)
    feeds = {"more": np.array([1])}
    result = fitted(proto, "trt-8.2", "flat-shapes", feeds=feeds)
    assert "Transpose" not in ops(result)
    for target in ("trt-8.2", "trt-7.1"):
        for length in (4, 7):
            assert_same(proto, fitted(proto, target, feeds=feeds), feeds, N=length)
    assert "Transpose" in ops(fitted(proto, "trt-8.6", feeds=feeds))


def test_a_float_input_cannot_decide_a_shape_on_8_6():
    proto = model("float[2,9] x, float[1] f", f"g = Mul(f, f) {TAIL}", **CONSTANTS)
    assert "--set-input" in refusal(proto, "trt-8.6").flags
    untouched(model("float[2,9] x, int64[1] end", "y = Slice(x, zero, end, one)", **CONSTANTS), "trt-8.6")


def test_a_reciprocal_in_a_shape_becomes_a_division():
    proto = cut_by("h = Reciprocal(f) k = Mul(h, two) g = Add(k, two)")
    assert "Reciprocal" not in ops(fitted(proto, "trt-8.5", "shape-reciprocal"))
    untouched(proto, "trt-8.6")


def test_a_size_from_the_data_is_the_only_finding():
    body = "r = Sigmoid(x) t = ReduceSum<keepdims=0>(r) g = Unsqueeze(t, zero)" + TAIL
    assert [(f.rule, f.op_type) for f in errors(model("float[2,99] x", body, **CONSTANTS), "trt-8.2")] == [("data-dependent-shape", "Slice")]  # fmt: skip


def test_a_chain_of_floats_is_one_finding():
    (finding,) = errors(cut_by("h = Log(f) g = Floor(h)"), "trt-8.2")
    assert (finding.op_type, finding.fixed) == ("Cast", False)


def test_factors_cancel_so_that_32_bits_are_enough():
    body = HEAD + "h = Mul(f, to) g = Div(h, rate)" + TAIL
    result = fitted(model("float[2,N] x", body, to=8000.0, rate=16000.0, **CONSTANTS), "trt-8.2", "integer-shapes")
    assert "Mul" not in ops(result) and constant(result, "Div", 1) == 2


@pytest.mark.parametrize(("length", "is_dynamic"), [("N", True), (5, False)])
def test_one_element_of_a_dynamic_axis_is_dynamic_to_a_parser(length, is_dynamic):
    body = "s = Slice(x, zero, one, zero) t = Tanh(s) y = GatherElements<axis=1>(t, i)"
    proto = model(f"float[{length},3] x", body, zero=[0], one=[1], i=[[2, 0]])
    assert ("GatherElements" in ops(fitted(proto, "trt-8.0"))) != is_dynamic


def test_a_bool_input_cannot_decide_a_shape():
    body = "n = Where({}, one, two) y = Tile(x, n)"
    assert "--set-input" in refusal(model("float[3] x, bool[1] c", body.format("c"), one=[1], two=[2]), "trt-8.5").flags
    compared = model("float[3] x, int32[1] k", "c = Less(k, z) " + body.format("c"), one=[1], two=[2], z=np.int32(1))
    assert "Tile" in ops(fitted(compared, "trt-8.5"))


def test_the_least_end_of_a_backward_slice_is_known_only_as_a_constant():
    given = {"starts": [1, 4], "axes": [0, 1], "steps": [1, -1]}
    cut = " y = Slice(x, starts, ends, axes, steps)"
    body = "s = Shape(x) n = Gather(s, zero) ends = Concat<axis=0>(n, least)" + cut
    result = fitted(model("float[N,5] x", body, 11, zero=[0], least=[-(2**31)], **given), "trt-7.1", "slice-bounds")
    assert ops(result)["Slice"] > 1
    assert ops(fitted(model("float[N,5] x", cut, 11, ends=[2**31 - 1, -(2**31)], **given), "trt-7.1"))["Slice"] == 1


def test_a_product_of_lengths_and_a_matrix_becomes_a_sum():
    proto = model("float[N,M] x", "s = Shape(x) t = MatMul(s, m) y = ConstantOfShape(t)", m=[[1, 0, 2], [1, 1, 0]])
    assert "MatMul" not in ops(fitted(proto, "trt-8.2", "shape-product"))
    assert "shape-product" not in onnxfit.fix(model("int32[2] x", "y = MatMul(x, x)"), "trt-8.2").rewrites


def test_a_scatter_stays_out_of_a_shape_on_8_5():
    def scattered(reader):
        body = f"s = Shape(x) t = ScatterElements(s, zero, three) y = {reader}"
        return model("float[M,N] x, float[1] z", body, zero=[0], three=[3])

    assert errors(scattered("Expand(z, t)"), "trt-8.5")
    assert "ScatterElements" not in ops(fitted(scattered("Expand(z, t)"), "trt-8.5"))
    assert errors(scattered("Identity(t)"), "trt-8.5") == []


def test_a_float_s_truth_in_a_shape_is_taken_from_integers_for_tensorrt_rtx():
    body = "s = Shape(x) f = Cast<to=1>(s) b = Cast<to=9>(f) n = Cast<to=7>(b) y = ConstantOfShape(n)"
    result = fitted(model("float[3,N] x", body), "trt-rtx", "integer-shapes")
    assert [node.attribute[0].i for node in result.graph.node if node.op_type == "Cast"].count(1) == 0


def test_the_indices_of_a_top_k_cannot_decide_a_shape():
    ranked = "s = Shape(x) v, i = TopK(s, one) end = Gather(s, i) "
    constants = {"zero": [0], "one": [1], "odd": [0.5, 2.0]}
    sized = model("float[M,N] x", ranked + "y = Slice(x, zero, end, zero)", **constants)
    assert ("TopK", "shape-operator") in [(found.op_type, found.limit) for found in errors(sized, "trt-8.2")]
    assert not onnxfit.fix(sized, "trt-8.2").ok
    untouched(model("float[2] x", "v, i = TopK(x, one) y = Add(v, odd)", **constants), "trt-8.2")


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("data", [np.float32([[2, -np.inf], [2, 0], [5, -0.0]]), np.int64([[-(2**63)], [7], [7]])])
def test_a_top_k_of_a_constant_is_folded(data, largest):
    body = f"v, i = TopK<axis=0, largest={largest}>(data, two) y = Gather(x, i)"
    assert "TopK" not in ops(simplified(model("float[N] x", body, outputs="y, v", data=data, two=[2])))


def test_a_top_k_is_not_folded_where_the_order_is_open():
    assert "TopK" in ops(simplified(model("float[2] x", "v, i = TopK<sorted=0>(c, two) y = Add(x, v)", c=[1.0, 3, 2], two=[2])))  # fmt: skip


@pytest.mark.parametrize("choice", ["ArgMax", "ArgMin<select_last_index=1>"])
def test_the_longest_axis_is_found_by_comparing(choice):
    proto = model("float[L,M,N] x", f"s = Shape(x) i = {choice}(s) n = Add(i, one) y = ConstantOfShape(n)", one=[1])
    result = fitted(proto, "trt-8.2", "shape-arg-extreme")
    for sizes in ({"L": 2, "M": 4}, {"L": 1, "M": 1}, {}):
        assert_same(proto, result, **sizes)
    assert "shape-arg-extreme" not in onnxfit.fix(model("int32[3] x", f"y = {choice}(x)"), "trt-8.2").rewrites


@pytest.mark.parametrize(("start", "end"), [(0, 1), (-1, -9), (1, -1), (2**62, 1)])
def test_a_computed_step_may_cross_the_bounds(start, end):
    body = "s = Shape(m) step = Sub(s, three) y = Slice(x, start, end, zero, step)"
    proto = model("float[N] x, float[M] m", body, 11, start=[start], end=[end], three=[3], zero=[0])
    result = fitted(proto, "trt-8.2", "slice-bounds", feeds={"m": np.ones(4 if start in (0, 1) else 2, np.float32)})
    assert "Slice" not in ops(result)
    for length, other in product((0, 1, 5), (1, 2, 4, 5)):
        assert_same(proto, result, N=length, M=other)


def test_a_computed_step_stays_where_it_goes_forward_from_the_start():
    body = "step = Shape(m) y = Slice(x, zero, end, zero, step)"
    untouched(model("float[N] x, float[M] m", body, 11, end=[9], zero=[0]), "trt-8.2")


@pytest.mark.parametrize("target", ["trt-8.6", "trt-10.3"])
def test_a_long_slice_of_a_shape_becomes_a_gather(target):
    def summed(end):
        body = "s = Shape(x) t = Mul(s, factors) c = Slice(t, one, end) n = ReduceMax(c) y = ConstantOfShape(n)"
        return model("float[N] x", body, factors=np.arange(40), one=[1], end=[end])

    assert "Slice" not in ops(fitted(summed(18), target, "long-shape-slice", skip=["slice-early"]))
    assert "Slice" in ops(fitted(summed(17), target, skip=["slice-early"]))


def test_so_does_a_split_of_a_shape_into_long_parts():
    body = "s = Shape(x) t = Mul(s, factors) a, b = Split(t) c = Sub(b, a) n = ReduceMax(c) y = ConstantOfShape(n)"
    long, short = (model("float[N] x", body, factors=np.arange(count) ** 2 // 9) for count in (34, 32))
    assert "Split" not in ops(fitted(long, "trt-10.3", "long-shape-slice"))
    assert "Split" in ops(fitted(short, "trt-10.3"))


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.6"])
@pytest.mark.parametrize("choice", ["c = Less(s, most) t = Where(c, s, most)", "t = Min(s, most)"])
def test_a_fixed_length_that_comes_out_of_a_choice_is_stated(target, choice):
    def convolved(lengths):
        body = f"s = Shape(x) {lengths} e = Expand(z, t) r = Relu(e) y = Conv(r, w)"
        return model("float[N,3,M] x, float[1] z", body, most=[9], more=[1, 0, 1], w=np.ones((2, 3, 1), "f"))

    result = fitted(convolved(choice), target, "plain-lengths")
    assert constant(result, "Concat", 1).tolist() == [3]
    assert_same(convolved(choice), result, N=12, M=2)
    assert "Concat" not in ops(fitted(convolved("t = Add(s, more)"), target))


@pytest.mark.parametrize(("target", "is_cured"), [("trt-8.5", True), ("trt-10.3", False)])
def test_a_length_that_passes_through_half_precision_stays_an_integer(target, is_cured):
    proto = model("float[2,N] x", "s = Shape(x) n = Gather(s, one) g = Cast<to=10>(n)" + TAIL.replace("x, zero", "w, zero"), w=np.ones((2, 9), np.float32), **CONSTANTS)  # fmt: skip
    result = onnxfit.fix(proto, target)
    assert result.ok and ("integer-shapes" in result.rewrites) == is_cured
    assert ("Cast" not in ops(result.model)) == is_cured
    assert_same(proto, result.model, N=5)


@pytest.mark.parametrize(("step", "is_whole"), [("Add(f, two)", True), ("Mul(f, most)", False)])
def test_so_does_a_whole_number_that_is_a_float_first(step, is_whole):
    body = f"s = Shape(x) n = Gather(s, one) f = Cast<to=1>(n) h = {step} g = Cast<to=10>(h)"
    proto = model("float[2,N] x", body + TAIL.replace("x, zero", "w, zero"), w=np.ones((2, 9), np.float32), **CONSTANTS)
    result = onnxfit.fix(proto, "trt-8.5")
    assert result.ok == is_whole
    if is_whole:
        assert ("at-most", 2048) in {(one.need, one.bound) for one in result.assumptions}
        assert_same(proto, result.model, N=5)


def test_a_fixed_length_that_a_comparison_gives_is_stated():
    body = "s = Shape(x) c = Greater(s, zero) t = Cast<to=7>(c) e = Expand(z, t) y = Conv(e, w)"
    proto = model("float[N,3,M] x, float[1] z", body, zero=0, w=np.ones((2, 1, 1), "f"))
    result = fitted(proto, "trt-8.5", "plain-lengths")
    assert constant(result, "Concat", 1).tolist() == [1]
    assert_same(proto, result, N=1, M=4)


@pytest.mark.parametrize(("channels", "is_stated"), [("C", True), ("1", False)])
def test_a_fixed_length_that_comes_of_a_broadcast_with_a_dynamic_one_is_stated(channels, is_stated):
    proto = model(f"float[N,{channels},4] x", "e = Expand(x, s) y = Conv(e, w)", s=[1, 3, 4], w=np.ones((2, 3, 1), "f"))
    result = fitted(proto, "trt-8.5", feeds={"x": np.ones((2, 1, 4), "f")})
    assert ("Reshape" in ops(result)) == is_stated
    assert not is_stated or constant(result, "Reshape", 1).tolist() == [0, 3, 4]


@pytest.mark.parametrize(("axis", "stays"), [(0, False), (1, True)])
def test_a_hardmax_on_tensorrt_10_stays_only_on_the_last_four_axes(axis, stays):
    proto = model("float[2,3,1,2,2] x", f"y = Hardmax<axis={axis}>(x)")
    assert ("Hardmax" in ops(fitted(proto, "trt-10.3"))) == stays
