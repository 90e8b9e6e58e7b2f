"""A frame without detections is ordinary, and a name that two axes share proves nothing."""

import numpy as np
import pytest
from support import assert_same, constant, fitted, model, ops, simplified, weights

import onnxfit

NUMBERS = {"zero": 0, "one": 1, "at0": [0], "at1": [1], "at2": [2], "rest": [-1], "end": [2**31 - 1]}
GUARD = """
    s = Shape(x) n = Gather(s, zero) none = Equal(n, zero)
    y = If(none) <then_branch = t () => (float[3] a) {{ a = Identity(zeros) }},
                  else_branch = e () => (float[3] b) {{ b = {} }}>"""


def guarded(picked, before=""):
    return model("float[N,3] x", before + GUARD.format(picked), 13, "float[3] y", zeros=[0.0, 0, 0], **NUMBERS)


def needs(proto, target):
    result = onnxfit.fix(proto, target, verify=False)
    return [(one.need, one.tensor, one.axis, one.rule) for one in result.assumptions]


def test_a_guard_against_an_empty_axis_stays():
    proto = guarded("ReduceMax<axes=[0], keepdims=0>(x)")
    result = simplified(proto)
    assert ops(result)["If"] == 1
    assert_same(proto, result, N=0)


def test_a_guard_goes_where_another_node_fails_on_the_empty_axis():
    body = "first = Gather(x, zero) " + GUARD.format("Add(first, first)").replace("Identity(zeros)", "Neg(first)")
    assert "If" not in ops(simplified(model("float[N,3] x", body, 13, "float[3] y", **NUMBERS), "decided-if"))


def test_a_node_in_a_branch_proves_nothing_about_the_inputs():
    assert ops(simplified(guarded("Gather(x, zero)")))["If"] == 1


@pytest.mark.parametrize("picked", ["Gather(x, zero)", "ReduceMax<axes=[0], keepdims=0>(x)"])
def test_a_branch_that_runs_in_any_case_survives_what_it_guarded_against(picked):
    result = fitted(guarded(picked), "trt-7.1", "branches")
    for count in (0, 1, 4):
        assert_same(guarded(picked), result, N=count)
    assert needs(guarded(picked), "trt-7.1") == []


def test_a_branch_that_can_fail_otherwise_is_an_assumption():
    assert needs(guarded("Gather(x, one)"), "trt-7.1") == [("either-branch", "y", None, "branches")]


def total_or_zero(work):
    body = f"""
        s = Shape(x) n = Gather(s, zero) enough = Greater(n, one)
        y = If(enough) <then_branch = t () => (float a) {{ {work} a = ReduceSum<keepdims=0>(r) }},
                        else_branch = e () => (float b) {{ b = Identity(none) }}>"""
    inputs = "float[N,3] x, float[M,3] u, int64[M,3] places, bool[1] flag"
    constants = {"none": 0.0, "mirror": [1, 0, 0, 0], "crop": [-2, 0, 0, 0]}
    return model(inputs, body, 13, "float y", **constants, **NUMBERS)


@pytest.mark.parametrize("work", ["r, i = TopK<axis=0>(x, at2)", "r = GatherElements<axis=1>(x, places)"])
def test_a_branch_that_runs_in_any_case_gets_as_many_rows_as_it_picks(work):
    proto = total_or_zero(work)
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert result.ok and "If" not in ops(result.model)
    for rows in (0, 1, 2, 5):
        assert_same(proto, result.model, {"places": np.array([[0, 2, -1], [1, 1, 0]])}, N=rows, M=2)


@pytest.mark.parametrize(
    ("work", "can_fail"),
    [
        ("r = Where(flag, x, u)", True),
        ("r = Where(flag, x, x)", False),
        ('r = Einsum<equation="ni,ni->n">(x, u)', True),
        ('r = Pad<mode="reflect">(x, mirror)', True),
        ("r = Pad(x, mirror)", False),
        ("r = Pad(x, crop)", True),
        ("less = Sub(s, at2) r = ConstantOfShape(less)", True),
        ("f = Expand(x, s) r = Softmax(f)", False),
        ("p = Unsqueeze(x, at0) q = Unsqueeze(p, at0) r = SpaceToDepth<blocksize=3>(q)", True),
    ],
)
def test_a_branch_is_an_assumption_unless_it_is_proved_to_run_on_any_lengths(work, can_fail):
    assert ("either-branch" in [need for need, *_ in needs(total_or_zero(work), "trt-rtx")]) == can_fail


@pytest.mark.parametrize(("scored", "can_fail"), [("boxes", False), ("other", True)])
def test_a_guarded_nms_can_fail_only_if_its_scores_may_be_fewer_or_more_than_its_boxes(scored, can_fail):
    body = """
        n = Size(boxes) none = Equal(n, zero) t = Transpose<perm=[0,2,1]>({}) scores = ReduceMax<axes=[1]>(t)
        y = If(none) <then_branch = t () => (int64[0,3] a) {{ a = Identity(nothing) }},
                      else_branch = e () => (int64[?,3] b) {{ b = NonMaxSuppression(boxes, scores, at2) }}>"""
    body = body.format(scored)
    nothing = np.zeros((0, 3), np.int64)
    proto = model("float[1,N,4] boxes, float[1,M,4] other", body, 13, "int64[?,3] y", nothing=nothing, **NUMBERS)
    assert (("either-branch", "y", None, "empty-branch") in needs(proto, "trt-10.3")) == can_fail


@pytest.mark.parametrize("safe", ["Max(n, one)", "Clip(n, one)"])
def test_a_count_stays_at_least_one(safe):
    body = f"s = Shape(x) n = Gather(s, zero) m = {safe} d = Cast<to=1>(m) t = ReduceSum(x, at0) y = Div(t, d)"
    proto = model("float[N,4] x", body, **NUMBERS)
    assert_same(proto, fitted(proto, "trt-8.2"), N=0)


def test_a_length_over_itself_is_not_one_in_floats():
    proto = model("float[N] x", "s = Shape(x) f = Cast<to=1>(s) y = Div(f, f)")
    assert_same(proto, simplified(proto), N=0)


FLATTENED = "n = Shape<end=1>(x) h = Shape<start=1, end=2>(x) w = Shape<start=2>(x) a = Mul(h, w) "
FLATTENED += "t = Concat<axis=0>(n, a) y = Reshape(x, t)"


def test_a_computed_shape_stays_where_the_rest_cannot_be_worked_out():
    proto = model("float[N,H,W] x", FLATTENED, 17)
    assert_same(proto, simplified(proto), N=0)


def test_a_computed_shape_goes_where_the_original_has_a_minus_one():
    proto = model("float[N,H,W] x", FLATTENED.replace("(n, a)", "(n, rest)"), 17, **NUMBERS)
    assert constant(simplified(proto, "constant-reshape"), "Reshape", 1).tolist() == [0, -1]


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-10.3"])
@pytest.mark.parametrize("sizes", [(0, 5), (3, 0), (0, 0), (1, 1)])
def test_allowzero_keeps_its_meaning(target, sizes):
    body = (
        "n = Shape<end=1>(x) t = Shape<start=1, end=2>(x) s = Concat<axis=0>(t, n, at2) y = Reshape<allowzero=1>(x, s)"
    )
    proto = model("float[N,T,2] x", body, 18, **NUMBERS)
    assert_same(proto, fitted(proto, target), N=sizes[0], T=sizes[1])
    assert needs(proto, target) == []


def test_allowzero_costs_nothing_where_one_length_is_in_doubt():
    body = "n = Shape<end=1>(x) s = Concat<axis=0>(at2, n) y = Reshape<allowzero=1>(x, s)"
    result = fitted(model("float[N,2] x", body, 18, **NUMBERS), "trt-8.2")
    assert ops(result) == {"Reshape": 1} and constant(result, "Reshape", 1).tolist() == [2, -1]


def test_a_reshape_that_may_be_empty_ends_with_its_fixed_lengths():
    body = (
        "n = Shape<end=1>(x) t = Shape<start=1, end=2>(x) s = Concat<axis=0>(t, at2, n) y = Reshape<allowzero=1>(x, s)"
    )
    result = fitted(model("float[N,T,2] x", body, 18, **NUMBERS), "trt-7.1")
    del result.graph.node[:-1]
    assert constant(result, "Reshape", 1).tolist() == [0, 2, 0]


LOWERED = {
    "ScatterND": ("float[6,2] t, int64[N,1] i, float[N,2] u", "y = ScatterND(t, i, u)", 11),
    "ScatterElements": ("float[6] t, int64[N] i, float[N] u", "y = ScatterElements(t, i, u)", 11),
    "GatherND": ("float[4,N] x, int64[2,1] i", "y = GatherND(x, i)", 11),
    "CumSum": ("float[2,N] x", "y = CumSum<exclusive=1>(x, one)", 11),
    "Einsum": ("float[N,2,M] a, float[M,3] b", 'y = Einsum<equation="ijk,kl->lij">(a, b)', 12),
    "GridSample": ("float[N,1,3,3] x, float[N,2,2,2] g", "y = GridSample(x, g)", 16),
    "Softmax": ("float[2,M,N] x", "y = Softmax<axis=1>(x)", 11),
    "Flatten": ("float[N,M] x", "y = Flatten<axis=0>(x)", 11),
    "backward Slice": ("float[N] x", "s = Slice(x, rest, low, at0, rest) y = Shape(s)", 11),
}


@pytest.mark.parametrize("name", LOWERED)
def test_a_lowering_takes_an_empty_axis(name):
    proto = model(*LOWERED[name], **NUMBERS, low=[-(2**31)])
    indices = {"i": np.zeros((2, 1))} if name == "GatherND" else {}
    assert_same(proto, onnxfit.fix(proto, "trt-7.1", verify=False).model, indices, N=0)
    assert needs(proto, "trt-7.1") == []


def test_a_lowering_that_needs_a_filled_axis_says_so():
    assert needs(model("float[N,T] x", "y = Hardmax(x)"), "trt-rtx") == [("not-empty", "x", 1, "hardmax")]
    assert needs(model("float[N,5] x", "y = Hardmax(x)"), "trt-rtx") == []


def test_a_release_without_empty_tensors_says_so():
    proto = model("float[N,3] x", "y = Relu(x)")
    assert needs(proto, "trt-7.0") == [("not-empty", "x", 0, "")] and needs(proto, "trt-7.1") == []


@pytest.mark.parametrize(("w", "t"), [(1, 5), (5, 1), (5, 5), (1, 0)])
def test_an_einsum_broadcasts_a_length_of_one(w, t):
    proto = model("float[2,W] a, float[2,T,4] b", 'y = Einsum<equation="bt,btd->bd">(a, b)')
    assert_same(proto, fitted(proto, "trt-7.1", "einsum"), W=w, T=t)


TWO = "float[T,2] a, float[T,2] b"
UNEQUAL = {"a": weights(3, 2), "b": weights(12, 2)}


def test_two_axes_of_one_name_are_measured_apart():
    proto = model(TWO, "p = Shape(a) q = Shape(b) y = Sub(p, q)")
    assert_same(proto, simplified(proto), UNEQUAL)


def test_an_expand_to_an_axis_of_the_same_name_stays():
    proto = model(TWO, "s = Shape(b) y = Expand(a, s)")
    assert_same(proto, simplified(proto), UNEQUAL | {"a": weights(1, 2)})


@pytest.mark.parametrize("demand", ["Concat<axis=1>(a, b)", "Gemm<transA=1>(a, b)"])
def test_axes_are_equal_where_a_node_demands_it(demand):
    proto = model("float[T,2] a, float[U,2] b", f"z = {demand} p = Shape(a) q = Shape(b) y = Sub(p, q)", outputs="y, z")
    assert "Shape" not in ops(simplified(proto))


def test_an_engine_that_ties_axes_of_one_name_is_said_to():
    loose, tied = model(TWO, "y = Add(a, b)"), model(TWO, "y = Concat<axis=1>(a, b)")
    assert needs(loose, "trt-8.2") == [("equal-lengths", "b", 0, "")]
    assert needs(loose, "trt-8.0") == needs(tied, "trt-8.2") == []


def test_assumptions_are_in_the_json_and_take_one_line(command):
    proto = model("float[N,T] x, float[N,T] z", "s = Add(x, z) y = Hardmax(s)")
    _, document = command("fix m.onnx -t trt-rtx -o out.onnx --json", m=proto)
    assert {(one["need"], one["tensor"], one["axis"]) for one in document["assumptions"]} >= {("equal-lengths", "z", 0)}
    _, text = command("fix m.onnx -t trt-rtx -o out.onnx")
    assert sum(line.startswith("assumes") for line in text.splitlines()) == 1


@pytest.mark.parametrize("sizes", [{"C": 0}, {"W": 0}, {}])
def test_a_wide_lrn_takes_an_empty_axis(sizes):
    proto = model("float[1,C,2,W] x", "y = LRN<size=17, alpha=0.5>(x)")
    assert_same(proto, fitted(proto, "trt-10.3", "lrn"), **sizes)
    assert needs(proto, "trt-10.3") == []


def test_an_axis_that_is_empty_for_a_filled_input_is_named_itself():
    proto = model("float[N,T] x", "t = Slice(x, at1, end, at1) y = Hardmax(t)", at1=[1], end=[2**31 - 1])
    assert ("not-empty", "t", 1, "hardmax") in needs(proto, "trt-rtx")


def test_a_pool_that_pads_to_the_same_length_takes_an_empty_axis_in_an_empty_batch():
    proto = model("float[N,1,M] x", 'p = AveragePool<kernel_shape=[2], auto_pad="SAME_UPPER">(x) y = Softmax(p)', 11)
    assert_same(proto, fitted(proto, "trt-8.5", opset=14), N=0, M=0)


@pytest.mark.parametrize(("start", "named"), [(3, {"x", "t"}), (0, {"x"})])
def test_a_cut_axis_is_named_where_a_rewrite_needs_a_multiple_of_it(start, named):
    proto = model("float[4,2,N] x", "t = Slice(x, start, end, axis) y = Hardmax(t)", 11, start=[start], end=[2**31], axis=[2])  # fmt: skip
    assert needs(proto, "trt-rtx") == [("not-empty", name, 2, "hardmax") for name in sorted(named, reverse=True)]


def test_a_product_of_cut_axes_is_named_by_the_tensor_that_merges_them():
    proto = model("float[4,N,M] x", "t = Slice(x, start, end, axes) y = Hardmax(t)", 11, start=[3, 3], end=[2**31] * 2, axes=[1, 2])  # fmt: skip
    assert ("not-empty", "y/Flatten", 1, "hardmax") in needs(proto, "trt-rtx")


@pytest.mark.parametrize(("shift", "is_kept"), [(-1, True), (0, False)])
def test_a_computed_length_of_a_reshape_may_be_the_minus_one_that_takes_an_empty_input(shift, is_kept):
    body = "a = Shape(u) n = Add(a, shift) s = Concat<axis=0>(at1, n) r = Reshape(x, s) t = Sum(r, v) b = Shape(x) y = Max(b, at1)"  # fmt: skip
    proto = model("float[N] x, float[M] u, float v", body, outputs="y, float[1,?] t", at1=[1], shift=[shift])
    result = onnxfit.simplify(proto, verify=False).model
    assert ("Max" in ops(result)) == is_kept
    assert_same(proto, result, **({"N": 0, "M": 0} if is_kept else {"N": 2, "M": 2}))


@pytest.mark.parametrize(
    ("length", "is_named"),
    [("Sub(eight, n)", True), ("Mod(n, four)", True), ("Sub(n, m)", True), ("Max(n, four)", False), ("Min(n, four)", False)],
)  # fmt: skip
def test_an_axis_that_is_empty_only_for_longer_inputs_is_named_too(length, is_named):
    body = f"n = Shape(x) m = Shape(u) k = {length} s = Concat<axis=0>(at2, k) t = Expand(v, s) y = Hardmax(t)"
    proto = model("float[N] x, float[M] u, float[1] v", body, outputs="float[2,?] y", eight=[8], four=[4], at2=[2])
    named = {tensor for need, tensor, _, rule in needs(proto, "trt-rtx") if (need, rule) == ("not-empty", "hardmax")}
    assert ("t" in named) == is_named


@pytest.mark.parametrize("loss", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_there_are_as_many_losses_as_labels(loss):
    proto = model(
        "float[N,3] x, int64[N] t", f'e = {loss}<reduction="none">(x, t) y = Shape(e) z = Neg(x)', outputs="y, z"
    )
    result = onnxfit.simplify(proto, verify=False).model
    (measured,) = (node for node in result.graph.node if node.op_type == "Shape")
    assert measured.input == ["t"]
    assert_same(proto, result, {"x": weights(4, 3), "t": np.array([2, 0])})


def test_a_dilated_window_that_straddles_the_data_has_the_mean_zero():
    proto = model("float[1,2,N] x", "y = AveragePool<kernel_shape=[2], dilations=[2], pads=[1,1]>(x)", 19)
    result = fitted(proto, "trt-10.3", "pool")
    for length in (1, 2, 5):
        assert_same(proto, result, N=length)


@pytest.mark.parametrize("mode", ["reflect", "edge"])
@pytest.mark.parametrize(("shape", "axes"), [("N,1,3,W", [0]), ("2,1,H,W", [2]), ("2,1,3,W", []), ("N,1,3,4", [])])
def test_a_mirrored_axis_may_be_too_short_in_an_empty_batch(mode, shape, axes):
    proto = model(f"float[{shape}] x", f'y = Pad<mode="{mode}">(x, pads)', pads=[0, 0, 0, 1, 0, 0, 0, 0])
    assert sorted(needs(proto, "trt-7.1")) == [("not-empty", "x", axis, "pad") for axis in axes]


@pytest.mark.parametrize(("parts", "is_named"), [("x, u", True), ("x, u, v", False)])
def test_an_axis_that_only_two_empty_inputs_empty_is_named_too(parts, is_named):
    proto = model("float[2,N] x, float[2,M] u, float[2,1] v", f"t = Concat<axis=1>({parts}) y = Hardmax(t)")
    assert (("not-empty", "t", 1, "hardmax") in needs(proto, "trt-rtx")) == is_named
