"""Loops and recurrent layers that stay what they are, in the forms that parsers read."""

import numpy as np
import pytest
from support import assert_same, errors, fitted, model, nodes, ops, refusal, simplified, untouched, weights

import onnxfit

STEP = "<body = b (int64 i, bool go, float[{0}] s) => (bool on, float[{0}] t{1}) {{ {2} }}>"
CONSTANTS = {"yes": True, "limit": 4.0, "one": 1.0}


def loop(arguments, steps, state="2", collects=False):
    body = STEP.format(state, ", float[2] u" if collects else "", steps)
    outputs = f"float[{state}] y" + (", float[?,2] z" if collects else "")
    return model("float[2] x, float[N] like", f"n = Size(like) {'y, z' if collects else 'y'} = Loop({arguments}, x) {body}", outputs=outputs, **CONSTANTS)  # fmt: skip


def body_of(proto):
    return next(node for node in nodes(proto) if node.op_type == "Loop").attribute[0].g


def is_read(body, position):
    return any(body.input[position].name in node.input for node in nodes(body))


COUNTING = "f = Cast<to=1>(i) t = Add(s, f) "
UNTIL_LARGE = "top = ReduceMax<keepdims=0>(t) on = Less(top, limit)"


@pytest.mark.parametrize(
    ("target", "arguments", "ending"),
    [
        ("trt-7.1", "n, yes", "on = Identity(go)"),
        ("trt-8.5", "n, yes", UNTIL_LARGE),
        ("trt-10.3", '"", yes', UNTIL_LARGE),
    ],
)
def test_a_counter_is_carried(target, arguments, ending):
    proto = loop(arguments, COUNTING + ending)
    result = fitted(proto, target, "loop-counter")
    assert len(body_of(result).input) == 4 and not is_read(body_of(result), 0)
    assert_same(proto, result, N=7)


def test_a_counter_that_the_parser_binds_stays():
    assert is_read(body_of(fitted(loop("n, yes", COUNTING + UNTIL_LARGE), "trt-8.6")), 0)


def test_a_loop_without_a_condition_is_given_one():
    proto = loop('n, ""', "t = Add(s, one) on = Identity(go)")
    result = fitted(proto, "trt-8.2", "loop-without-condition")
    assert all(next(node for node in nodes(result) if node.op_type == "Loop").input)


def test_on_7_a_flag_holds_the_state_once_the_condition_fails():
    proto = loop("n, yes", "t = Add(s, one) " + UNTIL_LARGE)
    result = fitted(proto, "trt-7.1", "loop-condition")
    for trips in (1, 3, 12):
        assert_same(proto, result, N=trips)
    assert "Where" not in ops(fitted(proto, "trt-8.2"))
    assert "loop-condition" in refusal(loop('"", yes', "t = Add(s, one) " + UNTIL_LARGE), "trt-7.1").causes


@pytest.mark.parametrize("target", ["trt-8.5", "trt-rtx"])
def test_loops_with_no_equivalent_are_refused(target):
    early = loop("n, yes", "t = Add(s, one) u = Neg(t) " + UNTIL_LARGE, collects=True)
    doubling = loop("n, yes", "t = Concat<axis=0>(s, s) on = Identity(go)", state="?")
    for proto in (early, doubling):
        assert [(f.rule, f.fixed) for f in errors(proto, target)] == [("loop-shapes", False)]
    assert errors(loop("n, yes", "t = Add(s, one) u = Neg(t) on = Identity(go)", collects=True), target) == []


def test_a_scan_gets_a_state_and_axes_from_the_front():
    scan = "y = Scan(x) <num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[-2], body = b (float[2] s) => (float[2] t) { t = Neg(s) }>"
    result = fitted(model("float[2,N] x", scan), "trt-8.2")
    (node,) = (node for node in nodes(result) if node.op_type == "Scan")
    assert len(node.input) == 2 and {a.name: list(a.ints) for a in node.attribute if a.ints} == {"scan_input_axes": [1], "scan_output_axes": [0]}  # fmt: skip


def recurrent(op, attributes, directions=1, length="N"):
    width = {"RNN": 2, "GRU": 6, "LSTM": 8}[op]
    peepholes = ", h, p" if op == "LSTM" else ""
    constants = {
        "w": weights(directions, width, 3), "r": weights(directions, width, 2, seed=1), "b": weights(directions, 2 * width, seed=2),
        "h": weights(directions, 2, 2, seed=3), "p": weights(directions, 6, seed=4), "lengths": np.int32([3, 2]),
    }  # fmt: skip
    body = f"y, z = {op}<hidden_size=2, {attributes}>(x, w, r, b, lengths, h{peepholes})"
    return model(f"float[{length},2,3] x", body, outputs="y, z", **constants)


FEEDS = {"x": weights(4, 2, 3)}


def test_coupled_gates_become_negated_weights():
    assert ops(fitted(recurrent("LSTM", "input_forget=1"), "trt-8.2", "coupled-gates", feeds=FEEDS)) == {"LSTM": 1}
    untouched(recurrent("LSTM", "input_forget=0", length=4), "trt-8.2")


def test_unlike_directions_become_two_layers():
    unlike = recurrent("GRU", 'direction="bidirectional", activations=["Sigmoid","Tanh","Sigmoid","Relu"]', 2)
    assert ops(fitted(unlike, "trt-8.2", "recurrence", feeds=FEEDS)) == {"GRU": 2, "Concat": 2}
    untouched(
        recurrent("GRU", 'direction="bidirectional", activations=["Sigmoid","Relu","Sigmoid","Relu"]', 2, 4), "trt-8.2"
    )


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LSTM", "clip=0.7"),
        (
            "LSTM",
            'input_forget=1, activations=["HardSigmoid","Softplus","Tanh"], activation_alpha=[0.3], activation_beta=[0.4]',
        ),
        ("GRU", 'activations=["Sigmoid","Affine"], activation_alpha=[0.5], activation_beta=[0.1]'),
        ("GRU", 'linear_before_reset=1, activations=["Sigmoid","LeakyRelu"], activation_alpha=[0.3]'),
        ("RNN", 'activations=["ScaledTanh"], activation_alpha=[1.5], activation_beta=[0.5]'),
    ],
)
def test_other_options_are_spelled_out_as_a_scan(op, attributes, direction):
    result = fitted(recurrent(op, f'direction="{direction}", {attributes}'), "trt-8.2", "recurrence", feeds=FEEDS)
    assert op not in ops(result) and ops(result)["Scan"] == 1


def test_an_idle_trip_reads_nothing_out_of_range():
    steps = "v = Gather(table, i) t = Add(s, v) on = Less(i, last)"
    proto = model("float[2] x, float[N] like", f"n = Size(like) y = Loop(n, yes, x) {STEP.format(2, '', steps)}", outputs="float[2] y", table=weights(4), last=3, yes=True)  # fmt: skip
    assert_same(proto, fitted(proto, "trt-7.1", "loop-condition"), N=9)


def test_a_condition_that_only_the_body_has_still_ends_the_loop():
    proto = loop('n, ""', "t = Add(s, one) " + UNTIL_LARGE)
    for target in ("trt-7.1", "trt-8.2"):
        assert_same(proto, fitted(proto, target, "loop-without-condition"), N=12)


def test_growth_is_seen_behind_other_nodes():
    proto = loop("n, yes", "c = Concat<axis=0>(s, s) t = Relu(c) on = Identity(go)", state="?")
    assert [f.rule for f in errors(proto, "trt-10.3")] == ["loop-shapes"]


def test_an_axis_keeps_its_length_although_another_may_not():
    def looped(second):
        steps = f"on = Identity(go) t = Identity(s) u = {second}"
        body = (
            f"b (int64 i, bool go, float[?,?] s, float[?,?] r) => (bool on, float[?,?] t, float[?,?] u) {{ {steps} }}"
        )
        loop = f"a, b = Loop(n, yes, x, w) <body = {body}> sizes = Shape(b) y = Gather(sizes, first)"
        return model("float[3,N] x, float[3,M] w, int64 n", loop, outputs="int64 y", yes=True, first=0)

    assert "Loop" not in ops(simplified(looped("Neg(s)"), feeds={"n": np.array(2)}))
    assert "Loop" in ops(simplified(looped("Concat<axis=0>(r, r)"), feeds={"n": np.array(2)}))


def test_a_loop_of_no_trips_keeps_the_shape_that_its_body_declares():
    body = "b (int64 i, bool go) => (bool on, float[3] u) { on = Identity(go) u = Neg(x) }"
    proto = model("float[M] x, float[N] like", f"n = Size(like) y = Loop<body = {body}>(n, yes)", outputs="float[?,3] y", yes=True)  # fmt: skip
    result = onnxfit.fix(proto, "trt-7.1", verify=False)
    assert "loop-counter" in result.rewrites
    for trips in (0, 2):
        assert_same(proto, result.model, N=trips)


def carrying_two(passed_on, steps="t = Add(s, w)"):
    signature = "(int64 i, bool go, float[2] s, float[2] w) => (bool on, float[2] t, float[2] v, float[2] u)"
    body = f"b {signature} {{ on = Identity(go) {steps} v = {passed_on} u = Mul(t, w) }}"
    outputs = "float[2] y, float[2] last, float[?,2] all"
    return model("float[2] x, float[2] z, float[N] like", f"n = Size(like) y, kept, all = Loop<body = {body}>(n, yes, x, z) last = Neg(kept)", outputs=outputs, yes=True)  # fmt: skip


@pytest.mark.parametrize(("passed_on", "carried"), [("Identity(w)", 1), ("Identity(z)", 1), ("Identity(x)", 2), ("Identity(s)", 2), ("Neg(w)", 2)])  # fmt: skip
def test_a_value_that_is_only_passed_on_is_read_from_outside(passed_on, carried):
    proto = carrying_two(passed_on)
    result = simplified(proto, "invariant-state" if carried == 1 else None)
    assert len(body_of(result).input) == 2 + carried
    for trips in (0, 1, 4):
        assert_same(proto, result, N=trips)


def test_a_loop_that_changes_nothing_goes():
    assert ops(simplified(loop("n, yes", "t = Identity(s) on = Identity(go)"), "invariant-state")) == {"Identity": 1}


@pytest.mark.parametrize(("arguments", "carried"), [("n, yes", 0), ('n, ""', 1)])
def test_a_loop_without_a_condition_keeps_its_last_state(arguments, carried):
    proto = loop(arguments, "t = Identity(s) on = Identity(go) f = Cast<to=1>(i) u = Mul(s, f)", collects=True)
    assert len(body_of(simplified(proto)).input) == 2 + carried


def test_a_sequence_that_is_only_read_need_not_be_carried():
    signature = "(int64 i, bool go, seq(float[2]) a, float[2] s) => (bool on, seq(float[2]) same, float[2] t)"
    body = f"b {signature} {{ on = Identity(go) same = Identity(a) u = SequenceAt(a, first) t = Add(s, u) }}"
    steps = f"n = Size(like) both = SequenceConstruct(x, x) kept, y = Loop<body = {body}>(n, yes, both, x)"
    fitted(model("float[2] x, float[N] like", steps, 16, outputs="float[2] y", yes=True, first=0), "trt-8.2", "invariant-state")  # fmt: skip


def test_a_scan_drops_the_state_that_it_only_passes_on():
    body = "b (float[2] w, float[2] s, float[2] row) => (float[2] v, float[2] t, float[2] u) { v = Identity(w) t = Add(s, row) u = Mul(t, w) }"
    scan = f"kept, last, all = Scan<body = {body}, num_scan_inputs = 1, scan_output_axes = [1]>(z, z, x) y = Sub(kept, last)"
    proto = model("float[N,2] x, float[2] z", scan, outputs="float[2] y, float[2,?] all")
    result = fitted(proto, "trt-8.2", "invariant-state")
    assert len(next(node for node in nodes(result) if node.op_type == "Scan").input) == 2
    assert_same(proto, result, N=5)


def test_a_state_that_grows_by_a_length_of_unknown_sign_is_refused():
    body = "b (int64 i, bool go, float[?] s) => (bool on, float[?] t) { on = Identity(go) t = Concat<axis=0>(s, rest) }"
    steps = f"k = Shape(x) m = Sub(eight, k) rest = ConstantOfShape(m) y = Loop<body = {body}>(n, yes, x)"
    proto = model("float[N] x, int64 n", steps, outputs="float[?] y", yes=True, eight=[8])
    assert "loop-growth" in refusal(proto, "trt-10.3", verify=False).causes


def test_a_value_that_each_trip_overwrites_takes_nothing_of_the_shape_that_it_starts_with():
    steps = f"n = Size(like) y = Loop(n, yes, first) {STEP.format('?', '', 'on = Identity(go) t = Neg(x)')}"
    proto = model("float[M] x, float[K] first, float[N] like", steps, outputs="float[?] y", yes=True)
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert "loop-invariant" in result.rewrites
    for trips in (0, 2):
        assert_same(proto, result.model, N=trips, M=1, K=4)
