"""Loops and branches whose shapes change."""

import numpy as np
import pytest
from support import assert_same, fitted, model, ops, refusal, run, weights

import onnxfit

NUMBERS = {"endless": 2**63 - 1, "yes": True, "zero": 0, "one": 1, "two": 2, "four": 4, "first": [0], "half": 0.5}


def growing(condition, trips="endless"):
    body = f"""n, y = Loop({trips}, yes, zero, x) <body = step (int64 i, bool go, int64 count, float[?,2] rows)
        => (bool again, int64 next, float[?,2] more) {{
        row = ReduceMean<axes=[0]>(rows) more = Concat<axis=0>(rows, row) next = Add(count, one) {condition} }}>"""
    return model("float[2,2] x", body, outputs="float[?,2] y", **NUMBERS)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("condition", "trips"),
    [
        ("again = Less(next, four)", "endless"),
        ("again = Less(i, two)", '""'),
        ("s = Shape(more) length = Gather(s, zero) again = Less(length, four)", "endless"),
    ],
)
def test_a_while_loop_with_a_counter_is_unrolled(condition, trips):
    assert "Loop" not in ops(fitted(growing(condition, trips), "trt-8.2", by="unroll-while"))


def test_a_growing_loop_that_the_data_ends_is_refused():
    original = growing("top = ReduceMax<keepdims=0>(more) again = Less(top, half)")
    assert "loop-growth" in refusal(original, "trt-8.2").causes


@pytest.mark.parametrize(("length", "by"), [("3", "unroll-loop"), ("n", "appending-loop")])
def test_a_loop_that_builds_a_sequence(length, by):
    body = """s = Shape(x) trips = Gather(s, zero) empty = SequenceEmpty() start = Gather(x, zero)
        list, last = Loop(trips, yes, empty, start) <body = step (int64 i, bool go, seq(float[2]) old, float[2] h)
        => (bool again, seq(float[2]) new, float[2] next) {
        row = Gather(x, i) next = Add(h, row) new = SequenceInsert(old, next) again = Identity(go) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(list)"""
    fitted(model(f"float[{length},2] x", body, outputs="float[2,?] y", **NUMBERS), "trt-8.2", by=by)


def test_a_loop_that_appends_to_a_tensor():
    body = """s = Shape(x) trips = Gather(s, zero) y = Loop(trips, yes, start) <body = step (int64 i, bool go,
        float[2,?] old) => (bool again, float[2,?] new) { part = Gather(x, i) new = Concat<axis=-1>(old, part)
        again = Identity(go) }>"""
    original = model("float[n,2,3] x, float[2,m] start", body, outputs="float[2,?] y", **NUMBERS)
    assert_same(original, fitted(original, "trt-8.5", by="appending-loop"), n=0)


def test_a_map_over_a_fixed_sequence():
    body = """parts = SplitToSequence(x) new = SequenceMap(parts, half) <body = each (float[1,2] a, float k)
        => (float[1,2] b) { b = Mul(a, k) }> y = ConcatFromSequence<axis=1>(new)"""
    fitted(model("float[3,2] x", body, 17, "float[1,6] y", **NUMBERS), "trt-8.5", by="sequence-map")


def sliding(end):
    body = f"""s = Shape(x) length = Gather(s, zero) trips = Div(length, two) start = ReduceMax<axes=[0]>(x)
        y = Loop(trips, yes, start) <body = step (int64 i, bool go, float[1,3] h) => (bool again, float[1,3] next) {{
        a = Mul(i, two) {end} from = Unsqueeze(a, first) to = Unsqueeze(b, first) rows = Slice(x, from, to)
        total = ReduceSum(rows, first) next = Mul(h, total) again = Identity(go) }}>"""
    return model("float[n,3] x", body, outputs="float[1,3] y", **NUMBERS)


def test_a_window_that_moves_with_the_counter():
    original = sliding("j = Add(i, one) b = Mul(j, two)")
    assert_same(original, fitted(original, "trt-8.2", by="loop-window"), n=7)
    assert "loop-shapes" in refusal(sliding("b = Mul(i, four)"), "trt-8.2").causes


def test_the_scan_of_opset_8():
    body = """y, z = Scan("", h, x) <num_scan_inputs=1, directions=[1], body = step (float[2] old, float[2] row)
        => (float[2] new, float[2] kept) { new = Sub(row, old) kept = Identity(new) }>"""
    fitted(model("float[2,2] h, float[2,3,2] x", body, 8, "float[2,2] y, float[2,3,2] z"), "trt-8.2", by="batched-scan")


BY_DATA = "top = ReduceMean<keepdims=0>(x) c = Greater(top, half)"
BY_SHAPE = "s = Shape(x) length = Gather(s, zero) c = Greater(length, two)"


def branching(condition, other, after):
    body = f"""{condition} r = If(c) <then_branch = a () => (float[?,?] p) {{ p = Neg(x) }},
        else_branch = b () => (q) {{ q = {other} }}> {after}"""
    return model("float[n,4] x", body, outputs="float[?,?] y", infer=False, **NUMBERS)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-rtx"])
def test_branches_whose_shapes_a_later_node_evens_out(target):
    after = "t = Tanh(r) u = Exp(x) v = Mul(t, u) y = Relu(v)"
    original = branching(BY_DATA, "ReduceMean<axes=[1]>(x)", after)
    result = fitted(original, target, by="dynamic-unlike-branches" if "rtx" in target else "longer-branches")
    for shift in (-9, 9):
        assert_same(original, result, {"x": weights(3, 4) + np.float32(shift)})


@pytest.mark.sampled(2)
@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.2", "trt-rtx"])
def test_branches_whose_shapes_follow_from_a_shape(target):
    original = branching(BY_SHAPE, "Concat<axis=1>(x, x)", "y = Relu(r)")
    result = fitted(original, target, by="dynamic-unlike-branches" if "rtx" in target else "unlike-branches")
    for length in (0, 2, 3):
        assert_same(original, result, n=length)


def test_branches_whose_shapes_follow_from_the_data_are_refused():
    assert "branch-shapes" in refusal(branching(BY_DATA, "Concat<axis=1>(x, x)", "y = Relu(r)"), "trt-8.2").causes


def test_a_short_recurrence_in_a_branch_is_unrolled():
    body = f"""{BY_DATA} y = If(c) <then_branch = a () => (float[1,?,2] p) {{ all, p = GRU<hidden_size=2>(x, w, r) }},
        else_branch = b () => (float[1,3,2] q) {{ q = Identity(idle) }}>"""
    constants = {"w": weights(1, 6, 4), "r": weights(1, 6, 2), "idle": weights(1, 3, 2)}
    original = model("float[2,n,4] x", body, outputs="float[1,?,2] y", **NUMBERS, **constants)
    assert not {"GRU", "Scan"} & ops(fitted(original, "trt-rtx", by="recurrence-in-branch")).keys()


def for_two_sample_rates():
    branch = """{0} () => (float[1,?,2] {0}_h) {{ {0}_x = Reshape({1}, steps)
        {0}_y, {0}_h = RNN<hidden_size=2>({0}_x, w, r, "", "", h) }}"""
    body = f"""half = MaxPool<kernel_shape=[2], strides=[2]>(x) c = Greater(rate, one)
        y = If(c) <then_branch = {branch.format("a", "half")}, else_branch = {branch.format("b", "x")}>"""
    constants = {"w": weights(1, 2, 4), "r": weights(1, 2, 2), "steps": [1, -1, 4], "one": 1}
    return model("float[n,1,m] x, float[1,n,2] h, int64 rate", body, outputs="float[1,n,2] y", **constants)


def test_a_recurrence_that_runs_in_any_case_gets_as_many_samples_as_its_state_has():
    original = for_two_sample_rates()
    result = onnxfit.fix(original, "trt-7.1", verify=False).model
    assert "If" not in ops(result) and ops(result)["RNN"] == 2
    for rate, length in ((2, 8), (1, 4)):  # The other branch makes more samples, and then fewer.
        assert_same(original, result, {"x": weights(4, 1, length), "h": weights(1, 4, 2), "rate": np.int64(rate)})
    assert ops(onnxfit.fix(original, "trt-8.2", verify=False).model)["Slice"] == 0


def test_a_recurrence_in_a_branch_takes_the_longer_input_of_the_other():
    """TensorRT checks the shapes of both branches."""
    original = for_two_sample_rates()
    feeds = {"x": weights(3, 1, 8), "h": weights(1, 3, 2), "rate": np.int64(2)}
    result = onnxfit.fix(original, "trt-rtx", verify=False).model
    assert_same(original, result, feeds)
    assert run(result, feeds | {"rate": np.int64(1)})[0].shape == (1, 3, 2)


def test_unlike_branches_can_share_an_axis_of_length_0():
    then, otherwise = "p = Slice(x, zero, zero, one)", "d = Concat<axis=0>(x, x) q = Slice(d, zero, zero, one)"
    body = f"n = Size(x) c = Less(n, six) y = If(c) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>"
    proto = model("float[N,2] x", body, 14, outputs="float[?,0] y", zero=[0], one=[1], six=6)
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert result.ok and not result.failed_rules and "If" not in ops(result.model)
    for rows in (2, 4):
        assert_same(proto, result.model, N=rows)
