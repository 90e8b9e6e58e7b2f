import numpy as np
import pytest
from support import assert_same, errors, findings, fitted, model, ops, refusal, simplified, untouched, weights

import onnxfit

SQUEEZE = """s = Shape(x) n = Gather(s, axis) c = Equal(n, one)
    [squeeze_if] h = If(c) <then_branch = a () => (p) { p = Squeeze(x, axis) }, else_branch = b () => (q) { q = Identity(x) }>"""
CHOICE = "y = If(c) <then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => (q) { q = Neg(x) }>"
LOOP = """y, z = Loop(n, yes, x) <body = b (int64 i, bool c, float[3] v) => (d, w, u) {
    d = Identity(c) f = Cast<to=1>(i) w = Add(v, f) u = Sin(w) }>"""


def test_an_if_that_follows_from_shapes_is_inlined():
    proto = model("float[N,1,4] x", SQUEEZE + "y = Relu(h)", outputs="float[N,4] y", infer=False, axis=[1], one=[1])
    assert ops(fitted(proto, "trt-7.1", "decided-if")) == {"Squeeze": 1, "Relu": 1}


def test_a_rank_that_depends_on_the_batch_is_refused_until_pinned():
    proto = model("float[N,4] x", SQUEEZE + "y = Relu(h)", outputs="float[?,?] y", infer=False, axis=[0], one=[1])
    why = refusal(proto, "trt-rtx")
    assert [finding.node for finding in why.findings] == ["squeeze_if"] and "--input-shape" in why.flags
    assert "If" not in ops(fitted(proto, "trt-rtx", input_shapes={"x": [3, 4]}))


def test_a_branch_that_a_later_node_cannot_take_is_dropped():
    proto = model(
        "float[2,4,T] x",
        SQUEEZE + "y = Gemm(h, w)",
        outputs="float[2,3] y",
        infer=False,
        axis=[2],
        one=[1],
        w=weights(4, 3),
    )
    assert ops(simplified(proto, "doomed-branch", feeds={"x": weights(2, 4, 1)})) == {"Squeeze": 1, "Gemm": 1}


def test_a_run_time_condition_becomes_a_where_on_7_only():
    proto = model("float[N,3] x, bool c", CHOICE)
    assert "If" not in ops(fitted(proto, "trt-7.1", "branches"))
    assert ops(fitted(proto, "trt-8.2"))["If"] == 1
    untouched(proto, "trt-10.3")


def test_a_negated_condition_swaps_the_branches():
    assert "Not" not in ops(simplified(model("float[3] x, bool k", "c = Not(k) " + CHOICE), "negated-if"))


def test_a_scalar_input_can_be_pinned():
    proto = model("float[3] x, int64 sr", "c = Equal(sr, fast) " + CHOICE, fast=16000)
    result = onnxfit.fix(proto, "trt-7.1", set_inputs={"sr": "16000"})
    assert result.verification.status == "verified"
    assert (ops(result.model), [binding.name for binding in result.after.inputs]) == ({"Relu": 1}, ["x"])
    with pytest.raises(onnxfit.UsageError, match="does not suit"):
        onnxfit.fix(proto, "trt-7.1", set_inputs={"sr": "1.5"})


def test_a_loop_is_unrolled_within_the_limit():
    outputs = "float[3] y, float[?,3] z"
    assert "Loop" not in ops(
        fitted(model("float[3] x", LOOP, outputs=outputs, n=4, yes=True), "trt-8.2", "unroll-loop")
    )
    long = model("float[3] x", LOOP, outputs=outputs, n=3000, yes=True)
    assert "Loop" in ops(fitted(long, "trt-8.2"))
    assert "operator" in refusal(long, "trt-6.0").causes


def test_rules_work_inside_a_loop():
    proto = model("float[3] x, int64 n", LOOP.replace("Sin", "HardSwish"), 14, "float[3] y, float[?,3] z", yes=True)
    assert ops(fitted(proto, "trt-8.2", "hard-swish", feeds={"n": np.array(3)}))["Loop"] == 1


def test_a_shape_that_changes_with_the_iteration_is_refused():
    body = LOOP.replace("u = Sin(w)", "e = Unsqueeze(i, zero) k = Slice(x, zero, e) u = ReduceSum(k)")
    assert (
        "loop-shapes"
        in refusal(
            model("float[3] x, int64 n", body, outputs="float[3] y, float[?,1] z", yes=True, zero=[0]), "trt-rtx"
        ).causes
    )


def test_scan_is_unrolled():
    body = """y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1],
        body = b (float[2] v, float[2] e) => (float[2] w, float[2] u) { w = Add(v, e) u = Tanh(w) }>(s, x)"""
    fitted(model("float[2] s, float[2,4] x", body, outputs="y, z"), "trt-8.2", "unroll-scan")


def test_sequences_of_fixed_length():
    body = """parts = SplitToSequence<axis=1, keepdims=0>(x) a = SequenceAt(parts, last) less = SequenceErase(parts, zero)
        more = SequenceInsert(less, a, zero) y = ConcatFromSequence<axis=-1, new_axis=1>(more) z = SequenceLength(more)"""
    fitted(model("float[N,3,4] x", body, outputs="y, z", last=-1, zero=0), "trt-7.1", "sequence")
    assert "unknown-shape" in refusal(model("float[2,T,4] x", body, last=-1, zero=0), "trt-8.2").causes


def test_batch_first_recurrence():
    given = {"w": weights(1, 6, 3), "r": weights(1, 6, 2, seed=1)}
    proto = model("float[4,5,3] x", "y, z = GRU<hidden_size=2, layout=1>(x, w, r)", 14, "y, z", **given)
    body = "t = Transpose<perm=[1,0,2]>(x) a, b = GRU<hidden_size=2>(t, w, r) y = Transpose<perm=[2,0,1,3]>(a) z = Transpose<perm=[1,0,2]>(b)"
    fitted(proto, "trt-8.6", "batch-first-recurrence", reference=model("float[4,5,3] x", body, 14, "y, z", **given))


def test_dropout():
    fitted(model("float[N,3] x", "y, z = Dropout(x)", 11, "y, z"), "trt-7.1", "dropout")
    assert "dropout-training" in refusal(model("float[3] x", "y = Dropout(x, p, on)", p=0.5, on=True), "trt-8.2").causes


def plugin_model(call):
    body = f"h = HardSwish(x) [vendor] p = {call}<bins=2>(h) y = HardSwish(p)"
    proto = model("float[1,4] x", body, 14, "float[1,2] y", infer=False)
    declared = proto.graph.value_info.add()
    declared.CopyFrom(proto.graph.output[0])
    declared.name = "p"
    return proto


def test_an_unknown_operator_is_refused_and_a_declared_plugin_passes_through():
    proto = plugin_model("org.example.Pool")
    assert [(f.node, f.op_type) for f in refusal(proto, "trt-8.2").findings] == [
        ("vendor", "Pool")
    ] and "--plugin Pool" in refusal(proto, "trt-8.2").said
    assert "7.1" in refusal(proto, "trt-7.0", plugins=["Pool"]).said
    result = onnxfit.fix(proto, "trt-8.2", plugins=["Pool"])
    assert ops(result.model) == {"HardSigmoid": 2, "Mul": 2, "Pool": 1}
    assert result.verification.status == "verified" and "plugins were not run" in result.verification.notes[0]


def test_what_follows_a_plugin_of_unknown_shape_is_said_to_be_unchecked():
    proto = plugin_model("org.example.Pool")
    del proto.graph.value_info[:]
    result = onnxfit.fix(proto, "trt-8.4", plugins=["Pool"])
    assert any("not checked" in note and note.endswith(": y") for note in result.verification.notes)


def test_a_bundled_plugin_needs_no_declaration():
    proto = plugin_model("EfficientNMS_TRT")
    assert [node.domain for node in onnxfit.fix(proto, "trt-8.4").model.graph.node] == ["", "trt.plugins", ""]
    assert refusal(proto, "trt-rtx").findings[0].op_type == "EfficientNMS_TRT"


def test_a_data_dependent_length_names_the_cut_and_the_first_release():
    body = "a = Conv(x, w) b = Sigmoid(a) c = Greater(b, half) i = NonZero(c) t = Transpose(i) y = GatherND(b, t)"
    proto = model("float[1,2,4,4] x", body, w=weights(2, 2, 1, 1), half=0.5)
    assert refusal(proto, "trt-8.2").findings[0].accepted_by[0] == "trt-8.5"
    assert onnxfit.fix(proto, "trt-8.2").cut_at == ["b"]
    assert ops(onnxfit.fix(proto, "trt-8.2", outputs=["b"]).model) == {"Conv": 1, "Sigmoid": 1}


def test_a_byte_input_is_converted_before_a_branch():
    body = """y = If(c) <then_branch = t () => (float[3] a) { p = Cast<to=1>(x) a = Neg(p) },
        else_branch = e () => (float[3] b) { q = Cast<to=1>(x) b = Sqrt(q) }>"""
    proto = model("uint8[3] x, bool c", body)
    result = fitted(proto, "trt-8.5", "branch-bytes")
    assert [node.op_type for node in result.graph.node] == ["Cast", "If"] and ops(result)["Cast"] == 1
    untouched(model("int32[3] x, bool c", body), "trt-10.3")


def test_nms_is_misread_before_8_5():
    proto = model("float[1,5,4] b, float[1,1,5] s", "y = NonMaxSuppression(b, s, n)", n=[2**63 - 1])
    assert errors(proto, "trt-8.2")[0].silent
    fitted(proto, "trt-8.5")


def test_a_branch_that_gives_nothing_becomes_a_slice_of_the_other():
    def guarded(rows):
        body = """n = Size(x) c = Less(n, six) y = If(c) <
            then_branch = t () => (float[?,3] a) { a = Identity(spare) }, else_branch = e () => (float[?,3] b) { b = Neg(x) }>"""
        return model("float[N,3] x", body, outputs="float[?,3] y", six=6, spare=np.zeros((rows, 3), np.float32))

    result = fitted(guarded(0), "trt-8.6", "empty-branch")
    assert "If" not in ops(result)
    for rows in (1, 2, 5):
        assert_same(guarded(0), result, N=rows)
    assert "If" in ops(fitted(guarded(1), "trt-8.6"))


@pytest.mark.parametrize("keep", [0, 1])
@pytest.mark.parametrize(
    "reader",
    [
        "SequenceAt(s, last)",
        "SequenceLength(s)",
        "ConcatFromSequence<axis=-1>(s)",
        "ConcatFromSequence<axis=1, new_axis=1>(s)",
    ],
)
def test_a_dynamic_axis_that_is_unbound_is_read_from_the_tensor(reader, keep):
    proto = model("float[2,N,4] x", f"s = SplitToSequence<axis=1, keepdims={keep}>(x) y = {reader}", last=-1)
    assert "SplitToSequence" not in ops(fitted(proto, "trt-8.2", "sequence"))


def test_a_recurrent_layer_among_dynamic_shapes_is_warned_of_on_rtx():
    def rules(length):
        proto = model(f"float[{length},1,8] x", "y = RNN<hidden_size=8>(x, w, w)", w=weights(1, 8, 8))
        return [finding.rule for finding in findings(proto, "trt-rtx") if finding.severity == "warning"]

    assert rules("T") == ["dynamic-loop"] and rules(3) == []


def test_rtx_gets_no_if_among_dynamic_shapes():
    def chosen(length):
        body = f"""y = If(c) <then_branch = t () => (float[{length}] a) {{ a = Neg(x) }},
                              else_branch = e () => (float[{length}] b) {{ b = Tanh(x) }}>"""
        return model(f"float[{length}] x, bool c", body)

    assert ops(fitted(chosen("N"), "trt-rtx", "dynamic-branches")) == {"Neg": 1, "Tanh": 1, "Where": 1}
    untouched(chosen(3), "trt-rtx")


@pytest.mark.parametrize("index", [4, -5])
def test_a_branch_that_runs_in_any_case_gathers_within_its_own_data(index):
    then, otherwise = "p = Gather(long, i)", "q = Gather(short, i)"
    body = f"y = If(c) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>"
    proto = model("float[5] long, float[2] short, int64[1] i, bool c", body)
    result = onnxfit.fix(proto, "trt-7.1", verify=False).model
    assert "If" not in ops(result)
    assert_same(proto, result, {"i": np.array([index]), "c": np.array(True)})
    assert_same(proto, result, {"i": np.array([-2]), "c": np.array(False)})


@pytest.mark.parametrize(("columns", "condition", "agrees"), [(3, "Not(d)", True), (2, "Not(d)", False), (3, "Equal(n, six)", False)])  # fmt: skip
def test_branches_agree_where_a_product_in_one_fixes_the_length_that_the_other_passes_on(columns, condition, agrees):
    branches = "then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }"
    body = f"n = Size(x) c = {condition} y = If(c) <{branches}>"
    proto = model("float[2,N] x, bool d", body, outputs="float[2,?] y", w=weights(3, columns), six=6)
    result = onnxfit.fix(proto, "trt-rtx", verify=False)
    assert ("dynamic-branches" in result.rewrites) == agrees
    for taken in (True, False) if agrees else ():
        assert "either-branch" in {one.need for one in result.assumptions}
        assert_same(proto, result.model, {"d": np.array(taken)}, N=3)


@pytest.mark.parametrize(("rows", "fits"), [(3, True), (4, False)])
def test_branches_that_need_different_lengths_of_one_axis_are_not_both_run(rows, fits):
    body = "y = If(c) <then_branch = a () => (p) { p = MatMul(v, x) }, else_branch = b () => (q) { q = MatMul(w, x) }>"
    proto = model("float[N,2] x, bool c", body, v=weights(2, 3), w=weights(2, rows, seed=1))
    assert onnxfit.fix(proto, "trt-7.1", verify=False).ok == fits
    assert fits or "constant-condition" in refusal(proto, "trt-7.1").causes


@pytest.mark.parametrize(("longer", "fits"), [("Concat<axis=0>(x, x)", False), ("Abs(x)", True)])
def test_nor_are_branches_that_need_one_length_to_be_both_another_and_its_double(longer, fits):
    then, otherwise = f"d = {longer} p = Concat<axis=1>(z, d)", "q = Concat<axis=1>(z, x)"
    body = f"y = If(c) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>"
    for target in ("trt-7.1", "trt-rtx"):
        assert onnxfit.fix(model("float[N,2] x, float[M,1] z, bool c", body), target, verify=False).ok == fits


def joined_later(longer, joining):
    branches = f"then_branch = a () => (p) {{ p = {longer} }}, else_branch = b () => (q) {{ q = Neg(x) }}"
    return model("float[N,2] x, float[4,2] z, bool c", f"h = If(c) <{branches}> y = {joining}", outputs="float[4,?] y")


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.0", "trt-8.2", "trt-10.3", "trt-rtx"])
@pytest.mark.parametrize("joining", ["Concat<axis=1>(z, h)", "Mul(z, h)"])
def test_no_target_takes_branches_that_each_need_another_length(target, joining):
    assert refusal(joined_later("Concat<axis=0>(x, x)", joining), target, verify=False).findings[0].op_type == "If"
    fitted(joined_later("Abs(x)", joining), target, feeds={"x": weights(4, 2)})


@pytest.mark.parametrize(("step", "is_kept"), [("Gather(x, i)", False), ("ReduceSum(x)", True)])
def test_8_0_runs_both_branches_so_one_that_may_fail_is_guarded(step, is_kept):
    body = f"y = If(c) <then_branch = a () => (p) {{ p = {step} }}, else_branch = b () => (q) {{ q = ReduceMax(x) }}>"
    proto = model("float[5] x, int64[1] i, bool c", body)
    result = onnxfit.fix(proto, "trt-8.0", verify=False).model
    assert ("If" in ops(result)) == is_kept
    assert_same(proto, result, {"i": np.array([99]), "c": np.array(False)})
    assert_same(proto, result, {"i": np.array([3]), "c": np.array(True)})


@pytest.mark.parametrize(("longer", "differs"), [("Concat<axis=0>(x, z)", True), ("Slice(x, zero, five)", False)])
def test_branches_that_agree_only_on_an_empty_axis_differ(longer, differs):
    body = f"y = If(c) <then_branch = a () => (p) {{ p = {longer} }}, else_branch = b () => (q) {{ q = Neg(x) }}>"
    body = f"n = Size(z) c = Greater(n, five) {body}"
    proto = model("float[N] x, float[M] z", body, outputs="float[?] y", zero=[0], five=[5])
    result = onnxfit.fix(proto, "trt-10.3").model
    assert ("If" not in ops(result)) == differs
    for length in (0, 3, 7):
        assert_same(proto, result, N=8, M=length)


def test_a_condition_on_another_length_does_not_keep_branches_apart():
    branches = "then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Neg(x) }"
    body = f"n = Size(z) c = Equal(n, six) y = If(c) <{branches}>"
    proto = model("float[2,N] x, float[M] z", body, outputs="float[2,?] y", w=weights(3, 3), six=6)
    result = onnxfit.fix(proto, "trt-rtx", verify=False).model
    assert "If" not in ops(result)
    for length in (5, 6):
        assert_same(proto, result, N=3, M=length)
