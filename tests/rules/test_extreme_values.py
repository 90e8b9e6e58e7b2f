"""Infinity and NaN stay where they were, integers keep all their digits, and no cost grows unseen."""

import numpy as np
import pytest
from support import assert_same, fitted, model, ops, run, simplified, untouched, weights

import onnxfit

FLOAT_LIMIT = 2**24


def marked(data, place, value):
    data[place] = value
    return data


def assumed(proto, target):
    return [(one.need, one.tensor, one.bound) for one in onnxfit.fix(proto, target, verify=False).assumptions]


def warned(proto, target):
    result = onnxfit.fix(proto, target, verify=False)
    assert result.ok
    return [(f.rule, f.op_type) for f in result.findings if f.severity == "warning" and not f.fixed]


@pytest.mark.parametrize("length", [6, "T"])
@pytest.mark.parametrize("flags", ["", "<exclusive=1>", "<reverse=1>", "<exclusive=1, reverse=1>"])
def test_a_running_sum_keeps_an_infinity_to_the_totals_that_hold_it(length, flags):
    proto = model(f"float[2,{length}] x", f"y = CumSum{flags}(x, axis)", 11, axis=1)
    assert_same(proto, fitted(proto, "trt-7.1", "running-total"), {"x": marked(weights(2, 6), (0, 3), -np.inf)})


def test_a_parsers_own_running_sum_is_kept_only_where_its_first_element_is_safe():
    def summed(x, length):
        return model(f"float[{length}] x", f"z = {x} y = CumSum(z, axis)", axis=0)

    assert "CumSum" not in ops(fitted(summed("Neg(x)", 4), "trt-8.5", "running-total"))
    assert "CumSum" not in ops(fitted(summed("Sigmoid(x)", "T"), "trt-10.3", "running-total"))
    untouched(summed("Sigmoid(x)", 4), "trt-8.5")
    untouched(summed("Neg(x)", "T"), "trt-rtx")


def test_the_size_of_a_large_integer_does_not_go_through_float():
    assert "Abs" not in ops(fitted(model("int32[3] x", "y = Abs(x)"), "trt-8.2", "integer-arithmetic"))
    untouched(model("float[3] x", "y = Abs(x)"), "trt-8.2")


def test_a_running_sum_over_a_long_axis_needs_no_square():
    proto = model("int32[T] x", "y = CumSum(x, axis)", 14, axis=0)
    result = fitted(proto, "trt-7.1", "running-total")
    assert ops(result)["Scan"] == 1 and "MatMul" not in ops(result)
    assert_same(proto, result, {"x": np.full(48_000, 40_001)})


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_sample_outside_the_picture_is_zero_beside_an_infinite_border(mode):
    proto = model("float[1,1,4,4] x, float[1,1,3,2] g", f'y = GridSample<mode="{mode}">(x, g)', 16)
    feeds = {"x": marked(weights(1, 1, 4, 4), (0, 0, 0), np.inf), "g": [[[[-0.3, -1.6], [0.7, -2.3], [0.2, 0.6]]]]}
    (result,) = run(fitted(proto, "trt-8.2", "grid-sample"), feeds)
    np.testing.assert_allclose(result, run(proto, feeds)[0], atol=1e-5)
    assert np.isfinite(result).all()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_bad_pixel_spoils_only_what_an_antialiased_resize_makes_of_it(mode, value):
    proto = model("float[1,1,32,32] x", f'y = Resize<mode="{mode}", antialias=1>(x, , s)', 18, s=[1, 1, 0.25, 0.25])
    feeds = {"x": marked(weights(1, 1, 32, 32), (0, 0, 13, 14), value)}
    (right,), (got,) = run(proto, feeds), run(fitted(proto, "trt-10.3", "resize"), feeds)
    assert (np.isfinite(got) == np.isfinite(right)).all() and 0 < (~np.isfinite(got)).sum() <= 16


def test_a_resize_that_lands_on_an_infinite_pixel_gives_it():
    body = 'y = Resize<mode="cubic", coordinate_transformation_mode="asymmetric">(x, , s)'
    result = fitted(model("float[1,1,1,8] x", body, s=[1, 1, 1, 0.5]), "trt-7.1", "resize")
    (got,) = run(result, {"x": [[[[1, 2, -np.inf, 4, 5, np.inf, 7, 8]]]]})
    assert got.ravel().tolist() == [1, -np.inf, 5, 7]


def test_an_infinite_pixel_at_the_border_stays_infinite_in_a_cubic_resize():
    proto = model("float[1,1,1,4] x", 'y = Resize<mode="cubic">(x, , s)', s=[1.0, 1, 1, 2])
    (got,) = run(fitted(proto, "trt-7.1", "resize"), {"x": [[[[-np.inf, 2, 3, 4]]]]})
    assert got.ravel()[:5].tolist() == [-np.inf] * 3 + [np.inf] * 2 and np.isfinite(got.ravel()[5:]).all()


def test_a_clip_keeps_the_bound_that_it_leaves_out():
    proto = model("float[3] x, float low", "y = Clip(x, low)")
    assert_same(proto, fitted(proto, "trt-7.1", "clip"), {"x": [np.inf, -np.inf, 1]})
    assert ops(simplified(model("float[3] x", "r = Relu(x) y = Clip(r, low)", low=0.0)))["Clip"] == 1
    assert ops(simplified(model("float[3] x", "r = Sigmoid(x) y = Clip(r, low)", low=0.0))) == {"Sigmoid": 1}


def test_the_maximum_of_nothing_is_not_within_the_bounds_of_the_data():
    body = "s = Sigmoid(x) m = ReduceMax<axes=[0]>(s) y = Relu(m)"
    assert ops(simplified(model("float[N] x", body)))["Relu"] == 1
    assert "Relu" not in ops(simplified(model("float[3] x", body)))


def test_a_remainder_by_a_computed_infinity_is_the_dividend():
    proto = model("float[2] a, float[2] b", "y = Mod<fmod=1>(a, b)")
    result = fitted(proto, "trt-8.5", "modulo-by-infinity")
    assert ops(result) == {"Clip": 1, "Mod": 1}
    assert_same(proto, result, {"a": [3.5, -2], "b": [np.inf, -np.inf]})
    untouched(model("float[2] a, float[2] b", "s = Sigmoid(b) y = Mod<fmod=1>(a, s)"), "trt-8.5")


@pytest.mark.parametrize("target", ["trt-8.2", "trt-8.5"])
@pytest.mark.parametrize("inputs", ["float[4] a", "float[4] a, float[4] b"])
def test_a_floored_remainder_by_an_infinity_of_the_other_sign_is_that_infinity(inputs, target):
    feeds = {"a": [-3, 3, -1, 1], "b": np.float32([np.inf, np.inf, -np.inf, -np.inf])}
    proto = model(inputs, "y = Mod<fmod=0>(a, b)", 28, **({} if "b" in inputs else {"b": feeds["b"]}))
    (remainders,) = run(onnxfit.fix(proto, target, verify=False).model, feeds)
    assert remainders.tolist() == [np.inf, 3, -1, -np.inf]


def test_zeros_between_the_taps_of_a_kernel_assume_finite_data():
    proto = model("float[1,1,4,4] x", "y = ConvTranspose<dilations=[2,2], strides=[2,2]>(x, w)", w=weights(1, 1, 2, 2))
    assert assumed(proto, "trt-rtx") == [("finite", "x", None)] and assumed(proto, "trt-8.5") == []


LARGE = FLOAT_LIMIT * 4 + np.array([[0, 1, 2, 1], [3, 3, 1, 2]])
EXACT = {
    "Relu": "y = Relu(x)",
    "PRelu": "n = Neg(x) y = PRelu(n, three)",
    "ArgMax": "y = ArgMax<axis=1>(x)",
    "ArgMin": "y = ArgMin<axis=1, keepdims=0, select_last_index=1>(x)",
    "TopK": "v, i = TopK(x, k) j = Cast<to=6>(i) y = Concat<axis=0>(v, j)",
    "smallest": "y, i = TopK<largest=0>(x, k)",
    "ReduceL1": "y = ReduceL1<axes=[0]>(x)",
    "MatMul": "y = MatMul(x, column)",
    "CumSum": "y = CumSum(x, axis)",
}


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-8.6", "trt-10.3"])
@pytest.mark.parametrize("name", EXACT)
def test_integers_keep_their_digits(name, target):
    numbers = {"k": [2], "axis": 1, "three": np.int32([3]), "column": np.int32([[1], [0], [2], [1]])}
    proto = model("int32[2,4] x", EXACT[name], 16, **numbers)
    result = onnxfit.fix(proto, target, verify=False)
    right = -3 * LARGE if name == "PRelu" else run(proto, {"x": LARGE})[0]
    assert run(result.model, {"x": LARGE})[0].tolist() == right.tolist()
    assert result.assumptions == []


def test_small_integers_are_ranked_as_floats():
    proto = model("int32[2,4] x", "c = Clip(x, low, high) y = ArgMax(c)", low=np.int32(0), high=np.int32(99))
    assert "Equal" not in ops(fitted(proto, "trt-8.2", "operand-type"))
    assert assumed(proto, "trt-8.2") == []


def test_what_still_goes_through_float_is_an_assumption():
    ranked = model("int32[N] x", "y, i = TopK(x, k)", k=[1])
    assert assumed(ranked, "trt-8.2") == assumed(ranked, "trt-8.6") == [("within", "x", FLOAT_LIMIT)]
    assert assumed(ranked, "trt-10.3") == []
    product = model("int32[200,200] x", "y = MatMul(x, x)")
    assert assumed(product, "trt-rtx") == [("within", "y", FLOAT_LIMIT), ("within", "x", 290)]


def scatter_add(nodes, edges):
    inputs = f"float[{nodes},8] x, int64[{edges},1] i, float[{edges},8] u"
    return model(inputs, 'y = ScatterND<reduction="add">(x, i, u)', 16)


@pytest.mark.parametrize(("nodes", "edges"), [("N", "E"), (1000, "E"), (1000, 4000)])
def test_a_scatter_that_needs_nodes_times_edges_is_warned_of(nodes, edges):
    assert warned(scatter_add(nodes, edges), "trt-8.2") == [("scatter", "ScatterND")]


@pytest.mark.parametrize(("nodes", "edges"), [(6, "E"), ("N", 3), (100, 200)])
def test_a_narrow_or_small_scatter_is_not(nodes, edges):
    assert warned(scatter_add(nodes, edges), "trt-8.2") == []


def test_a_long_fourier_transform_by_a_table_is_warned_of():
    long, short = (model(f"float[1,{length},1] x", "y = DFT<axis=1>(x)", 17) for length in (1024, 64))
    assert warned(long, "trt-8.5") == [("dft", "DFT")] and warned(short, "trt-8.5") == []


def test_a_resize_that_keeps_a_dynamic_length_keeps_an_infinity_in_its_place():
    body = 'y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , , sizes)'
    proto = model("float[1,1,1,W] x", body, sizes=[1, 1, 1, 4])
    assert_same(proto, fitted(proto, "trt-7.1", "resize"), {"x": [[[[1, 2, -np.inf, 4]]]]})


def test_a_half_clip_that_lacks_a_bound_states_that_it_keeps_an_infinity():
    def needs(bounds):
        proto = model("float16[3] x", f"y = Clip(x{bounds})", low=np.float16(-1), high=np.float16(1))
        result = onnxfit.fix(proto, "trt-8.2")
        assert result.ok and "clip" in result.rewrites
        return [one.need for one in result.assumptions]

    assert needs("") == needs(", , high") == needs(", low") == ["finite"] and needs(", low, high") == []


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-10.3", "trt-rtx"])
def test_a_squeeze_without_axes_knows_which_dynamic_ones_can_be_1(target):
    body = "r = Slice(x, zero, one) p = Pad(r, margins) y = Squeeze(p)"
    proto = model("float[N,1,M] x", body, outputs="float[?] y", zero=[0], one=[1], margins=[0, 0, 1, 0, 0, 1])
    result = fitted(proto, target, "squeeze-axes")
    for rows, columns in [(1, 1), (4, 0), (3, 5)]:
        assert_same(proto, result, N=rows, M=columns)
    assert "not-empty" in {one.need for one in onnxfit.fix(proto, target).assumptions}
    either = model("float[N,1,3] x", "y = Squeeze(x)", outputs="float[?,3] y")
    assert "squeeze-axes" not in onnxfit.fix(either, target).rewrites


def test_a_product_of_integers_is_exact_or_bounds_its_terms():
    cancelling = {"a": [[2**24 - 1, 4, -(2**24) + 2]] * 2, "b": [[3], [1], [3]]}
    small = model("int32[2,K] a, int32[K,1] b", "y = MatMul(a, b)")
    assert_same(small, fitted(small, "trt-8.2", "integer-product"), cancelling)

    def bounds(second):
        large = model(
            "int32[2000,4] a, int32[4,2000] b", f"y = MatMul(a, {second})", w=np.full((4, 2000), -8, np.int32)
        )
        return {one.tensor: one.bound for one in onnxfit.fix(large, "trt-8.2", verify=False).assumptions if one.tensor != "y"}  # fmt: skip

    assert bounds("b") == {"a": 2048, "b": 2048} and bounds("w") == {"a": 2**19}


@pytest.mark.parametrize(("first", "is_idle"), [("Neg(x)", False), ("Clip(x, low, high)", True)])
def test_a_clip_without_bounds_may_bring_an_infinite_half_within_range(first, is_idle):
    proto = model("float16[4] x", f"a = {first} y = Clip(a)", low=np.float16(-9), high=np.float16(9))
    assert (len(onnxfit.simplify(proto).model.graph.node) == 1) == is_idle


@pytest.mark.parametrize("divisor", [None, 2 * np.pi, 0.1, -360.0, 0.25])
def test_a_float_remainder_loses_no_digit_to_a_large_quotient(divisor):
    random, count = np.random.default_rng(0), 20_000
    b = np.float32(divisor or random.choice([-1, 1], count) * 2 ** random.uniform(-20, 20, count))
    a = np.float32(random.choice([-1, 1], count) * b * 2 ** random.uniform(-2, 23.99, count))
    inputs, constants = ("float[N] a", {"b": b}) if divisor else ("float[N] a, float[N] b", {})
    result = onnxfit.fix(model(inputs, "y = Mod<fmod=1>(a, b)", **constants), "trt-8.2")
    assert result.ok and "Mod" not in ops(result.model)
    np.testing.assert_array_equal(run(result.model, {"a": a, "b": b})[0], np.fmod(a, b))


@pytest.mark.parametrize(
    ("body", "needs"),
    [
        ("y = Mod<fmod=1>(a, three)", [("within", "a", 3 * 2**24)]),
        ("y = Mod<fmod=1>(a, b)", [("within", "y/Floor", 2**24)]),
        ("y = Mod<fmod=1>(a, two)", []),
        ("t = Clip(a, two, three) y = Mod<fmod=1>(t, three)", []),
    ],
)
def test_a_float_remainder_states_its_largest_quotient(body, needs):
    assert assumed(model("float[4] a, float[4] b", body, two=2.0, three=3.0), "trt-8.2") == needs
