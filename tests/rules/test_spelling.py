"""The last pass."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.numpy_helper import to_array
from support import assert_same, errors, fitted, model, nodes, ops, refusal, untouched, weights

import onnxfit


def attributes(proto, op_type):
    node = next(node for node in nodes(proto) if node.op_type == op_type)
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


@pytest.mark.parametrize(
    ("inputs", "body", "op_type", "written"),
    [
        ("int32[3,3] x", "y = Trilu(x)", "Trilu", {"upper": 1}),
        ("float[1,1,4,4] x, float[1,1,2,2] w", "y = Conv(x, w)", "Conv", {"kernel_shape": [2, 2]}),
        (
            "float[2,2,3] x",
            "q = QuantizeLinear(k, s, z) d = DequantizeLinear(q, s, z) y = Mul(x, d)",
            "QuantizeLinear",
            {"axis": 1},
        ),
        ("float[1,1,6,6] x", "y = RoiAlign(x, r, b)", "RoiAlign", {"sampling_ratio": 0}),
    ],
)
def test_a_default_that_a_parser_misreads_is_written(inputs, body, op_type, written):
    proto = model(
        inputs, body, 16, k=weights(2, 2, 3), s=[0.5, 0.02], z=np.zeros(2, np.int8), r=[[0.0, 0, 4, 4]], b=[0]
    )
    assert [finding.rule for finding in errors(proto, "trt-8.5")][:1] == ["explicit-defaults"]
    assert attributes(fitted(proto, "trt-8.5"), op_type) == written


def test_scatter_nd_loses_an_idle_reduction():
    proto = model("float[4] x, int64[1,1] i, float[1] u", 'y = ScatterND<reduction="none">(x, i, u)', 16)
    assert attributes(fitted(proto, "trt-10.3", feeds={"i": np.array([[2]])}), "ScatterND") == {}


def test_simplify_spells_nothing():
    proto = model("int32[3,3] x", "y = Trilu(x)", 16)
    assert attributes(onnxfit.simplify(proto).model, "Trilu") == {}


def test_blanks_are_dropped_or_filled():
    body = 'a = Conv(x, w, "") b = Slice(a, one, three, "", one) c = Reshape(b, rows) "", y = RNN<hidden_size=2>(c, v, r, "", "", h)'
    constants = {"w": weights(1, 1, 1, 1), "v": weights(1, 2, 3), "r": weights(1, 2, 2), "h": weights(1, 3, 2)}
    proto = model("float[3,1,3,3] x", body, one=[1], three=[3], rows=[2, 3, 3], **constants)
    assert {finding.rule for finding in errors(proto, "trt-8.2")} == {"no-blanks", "explicit-inputs", "blank-outputs"}
    by_type = {node.op_type: node for node in nodes(fitted(proto, "trt-8.2"))}
    assert len(by_type["Conv"].input) == 2 and all(by_type["Slice"].input) and all(by_type["RNN"].output)


def test_halves_are_stored_raw():
    proto = model("float16[3] x", "y = Add(x, w)", infer=False, outputs="float16[3] y")
    proto.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT16, [3], [1.5, 2, 3]))
    assert [(f.rule, f.silent) for f in errors(proto, "trt-8.2")] == [("raw-data", True)]
    assert errors(proto, "trt-8.5") == []
    assert fitted(proto, "trt-8.2").graph.initializer[0].raw_data == np.float16([1.5, 2, 3]).tobytes()


def test_a_bool_constant_becomes_a_comparison_that_stays_unfolded():
    proto = model("float[3] x", "y = Where(m, x, z)", m=[True, False, True], z=0.0)
    result = fitted(proto, "trt-7.1", "bool-constant")
    assert ops(result) == {"Greater": 1, "Where": 1} == ops(fitted(result, "trt-7.1"))
    untouched(proto, "trt-8.2")


def test_a_constant_output_comes_from_an_identity():
    proto = model("float[2,3] x", "y = Shape(x) z = Relu(x)", outputs="y, z")
    assert ops(fitted(proto, "trt-7.1", "constant-output")) == {"Identity": 1, "Relu": 1}
    assert ops(fitted(proto, "trt-8.5")) == {"Constant": 1, "Relu": 1}


def test_an_empty_constant_is_cut_from_a_full_one():
    proto = model("float[2,3] x", "y = Gather(x, none) z = Relu(x)", outputs="y, z", none=np.zeros(0, np.int64))
    assert ops(fitted(proto, "trt-8.2", "empty-constant")) == {"Gather": 1, "Slice": 1, "Relu": 1}
    to_scalar = model("float[1,1] x", "y = Reshape(x, none)", none=np.zeros(0, np.int64))
    assert ops(fitted(to_scalar, "trt-8.2", "empty-shape")) == {"Squeeze": 1}
    untouched(to_scalar, "trt-8.5")


def test_an_identity_keeps_the_name_of_an_input():
    step = "(int64 i, bool go, float[3] s) => (bool on, float[3] t) { m = ReduceMax<keepdims=0>(s) on = Less(m, top) t = Add(s, one) }"
    body, constants = f"y = Loop<body = b {step}>(n, COND, x)", {"n": 4, "top": 2.0, "one": 1.0}

    def loop(before, condition):
        return model("float[3] x, bool c", before + body.replace("COND", condition), outputs="float[3] y", **constants)

    result = fitted(loop("", "c"), "trt-10.3", "identity-first")
    assert [(node.op_type, node.input[0]) for node in result.graph.node if "c" in node.input] == [("Identity", "c")]
    assert "identity-first" not in onnxfit.fix(loop("d = Not(c) ", "d"), "trt-10.3").rewrites


def test_an_input_that_is_an_output_is_refused():
    proto = model("float[3] x", "y = Relu(x)", outputs="y, float[3] x")
    assert "--outputs" in refusal(proto, "trt-8.2").flags
    assert onnxfit.fix(proto, "onnxruntime").ok


@pytest.mark.parametrize(("first", "names"), [("p, q = Split(x)", ["a.1", "a_1"]), ("p = Tanh(x)", ["a", "a_1"])])
def test_only_a_node_of_several_layers_is_renamed(first, names):
    proto = model("float[4] x", f"[a] {first} [a_1] y = Neg(p)", 11)
    assert [node.name for node in nodes(fitted(proto, "trt-7.1"))] == names
    assert [f.rule for f in errors(proto, "trt-7.1")] == ["layer-names"][: names != ["a", "a_1"]]


def input_axes(proto):
    return [entry.dim_param or entry.dim_value for entry in proto.graph.input[0].type.tensor_type.shape.dim]


def test_an_old_parser_gets_a_name_for_each_dynamic_axis():
    proto = model("float[?,x_0,?,2] x", "y = Relu(x)", 11)
    assert {f.limit for f in errors(proto, "trt-8.0")} == {"unnamed-axis"}
    assert input_axes(fitted(proto, "trt-8.0")) == ["x_0_", "x_0", "x_2", 2]
    assert fitted(proto, "trt-8.2").graph.input == proto.graph.input
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = ""
    assert input_axes(fitted(proto, "trt-8.2")) == [0, "x_0", "x_2", 2]


BRANCHES = """y, z = If(c) <
    then_branch = t () => (float[3] a, float[3] b) { b = Tanh(x) a = Neg(b) },
    else_branch = e () => (float[3] d, float[3] f) { d = Relu(x) f = Exp(x) }>"""


@pytest.mark.parametrize("target", ["trt-8.2", "trt-8.5"])
def test_each_branch_ends_with_its_results_in_order(target):
    proto = model("float[3] x, bool c", BRANCHES, outputs="y, z")
    assert [(f.rule, f.silent) for f in errors(proto, target)][-1] == ("branch-results", True)
    result = fitted(proto, target)
    for branch in (attribute.g for attribute in result.graph.node[0].attribute):
        assert [(node.op_type, node.output[0]) for node in branch.node[-2:]] == [
            ("Identity", v.name) for v in branch.output
        ]
    for condition in (True, False):
        assert_same(proto, result, {"c": np.array(condition)})
    untouched(proto, "trt-10.3")


def test_on_8_6_each_result_gets_an_if():
    proto = model("float[3] x, bool c", BRANCHES, outputs="y, z")
    result = fitted(proto, "trt-8.6", "one-result")
    assert [len(node.output) for node in result.graph.node] == [1, 1] and ops(result)["Exp"] == 1
    for condition in (True, False):
        assert_same(proto, result, {"c": np.array(condition)})


BOUNDS = [-(2**63), -9, -5, -2, -1, 0, 1, 3, 5, 9]


@pytest.mark.parametrize("length", ["5", "N"])
@pytest.mark.parametrize("step", [1, 2, -1, -2])
def test_slices_keep_their_elements_at_every_length(length, step, random):
    start, end = (int(random.choice(BOUNDS)) for _ in range(2))
    proto = model(f"float[2,{length}] x", "y = Slice(x, a, b, one, s)", a=[start], b=[end], one=[1], s=[step])
    result = onnxfit.fix(proto, "trt-7.1", verify=False).model
    assert errors(result, "trt-7.1") == []
    for size in range(1, 8):
        assert_same(proto, result, N=size)


def test_a_slice_whose_bounds_can_cross_is_cut_in_two():
    def sliced(length):
        return model(f"float[{length}] x", "y = Slice(x, one, back)", one=[1], back=[-1])

    assert ops(fitted(sliced("N"), "trt-8.2", "slice-bounds")) == {"Slice": 2}
    untouched(sliced("5"), "trt-8.2")
    untouched(sliced("N"), "trt-8.4")


def test_a_fixed_length_between_computed_bounds_is_stated():
    body = "s = Shape(x) a = Div(s, two) b = Add(a, {}) p = Slice(w, a, b) y = Relu(p)"
    longer = "g = Concat<axis=0>(x, x, last) " + body.format("one").replace("(w,", "(g,")
    fixed = model("float[N] x", longer, one=[1], two=[2], last=[0.5])
    assert ops(fitted(fixed, "trt-8.5", "stated-lengths"))["Reshape"] == 1
    varying = model("float[N] x", "g = Concat<axis=0>(x, x, x) " + body.format("s").replace("(w,", "(g,"), two=[2])
    assert "Reshape" not in ops(fitted(varying, "trt-8.5"))


@pytest.mark.parametrize(
    ("reader", "reshapes"),
    [("Relu(p)", [[1, 3]]), ("Reshape(p, copied)", [[1, 3], [0, 3, 1]]), ("Reshape(p, stated)", [[1, 3, 1]])],
)
def test_a_fixed_length_that_is_cut_from_a_dynamic_axis_is_stated(reader, reshapes):
    body = f"g = Concat<axis=0>(x, row) p = Slice(g, zero, one) y = {reader}"
    given = {"row": weights(1, 3), "zero": [0], "one": [1], "copied": [0, 3, 1], "stated": [1, 3, 1]}
    result = fitted(model("float[N,3] x", body, **given), "trt-8.5")
    stored = {tensor.name: to_array(tensor).tolist() for tensor in result.graph.initializer}
    assert [stored[node.input[1]] for node in result.graph.node if node.op_type == "Reshape"] == reshapes


def test_a_cut_that_may_be_empty_is_not_stated():
    untouched(model("float[N,3] x", "p = Slice(x, zero, one) y = Relu(p)", zero=[0], one=[1]), "trt-8.5")


def test_the_weights_of_two_unrolled_layers_get_names_that_cannot_collide():
    activations = 'activations=["Affine", "Tanh", "Tanh", "Affine", "Tanh", "Tanh"]'
    factors = "activation_alpha=[0.3, 0.3], activation_beta=[0.4, 0.4]"
    body = f'"", y = LSTM<hidden_size=2, direction="bidirectional", {activations}, {factors}>(x, w, r, b)'
    r = np.arange(32, dtype=np.float32).reshape(2, 8, 2) / 32
    result = fitted(model("float[3,1,2] x, float[2,8,2] w", body, 11, r=r, b=weights(2, 16)), "trt-7.1")
    names = {node.input[1] for node in nodes(result) if node.op_type == "Gemm"}
    assert len(names) == 2 and not any(b.startswith(a + "_") for a in names for b in names)


@pytest.mark.parametrize("shape", [(4, 8), (2, 2, 2, 2, 2)])
def test_a_constant_that_the_parser_cannot_transpose(shape):
    perm = list(range(len(shape)))[::-1]
    body = f"t = Transpose<perm={perm}>(c) y = Add(x, t)"
    for dtype, name in ((np.int32, "int32"), (np.float32, "float")):
        proto = model(f"{name}[1] x", body, c=np.arange(32, dtype=dtype).reshape(shape))
        assert bool(errors(proto, "trt-8.2")) == (dtype is np.int32 or len(shape) > 4)
        assert not errors(proto, "trt-8.4")
        assert not errors(fitted(proto, "trt-8.2"), "trt-8.2")


@pytest.mark.parametrize(("last", "first"), [("a", "a_1.1"), ("b", "a_1")])
def test_a_quantiser_cannot_bear_the_name_of_a_numbered_layer(last, first):
    body = f"[a_1] q = QuantizeLinear<axis=0>(x, s, z) [d] d = DequantizeLinear<axis=0>(q, s, z) [{last}] y = Shrink(d)"
    proto = model("float[3] x", body, s=0.5, z=np.int8(0))
    assert [node.name for node in nodes(fitted(proto, "trt-8.5"))] == [first, "d", last]
    assert ("quantiser-names" in [f.rule for f in errors(proto, "trt-8.5")]) == (last == "a")


@pytest.mark.parametrize(("target", "reshapes"), [("trt-8.2", 1), ("trt-10.3", 0)])
def test_a_reversed_sequence_keeps_its_fixed_length(target, reshapes):
    body = "r = ReverseSequence<batch_axis=0, time_axis=1>(x, n) y = Conv(r, w)"
    result = fitted(model("float[2,3,4,4] x", body, n=[3, 2], w=weights(2, 3, 1, 1)), target)
    assert ops(result)["Reshape"] == reshapes


@pytest.mark.parametrize(("target", "is_kept"), [("trt-8.0", False), ("trt-8.5", False), ("trt-8.6", True)])
def test_lengths_of_sequences_do_not_become_a_shape(target, is_kept):
    body = "c = Cast<to=7>(mask) n = ReduceSum<keepdims=0>(c, one) y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)"
    proto = model("float[2,5,3] x, int32[2,5] mask", body, one=[1])
    result = fitted(proto, target, feeds={"mask": np.int32([[1, 1, 1, 0, 0], [1, 0, 0, 0, 0]])})
    assert ("ReverseSequence" in ops(result)) == is_kept


def test_names_that_differ_only_after_a_nul_character_are_told_apart():
    proto = model("float[4] x", "a = Relu(x) b = Sin(a) y = Abs(b)")
    first, second, last = proto.graph.node
    first.name, second.name = "n\0a", "n\0b"
    first.output[0] = second.input[0] = "t\0a"
    second.output[0] = last.input[0] = "t\0b"
    result = fitted(proto, "trt-8.2", "names-with-nul")
    assert [(node.name, node.output[0]) for node in result.graph.node[:2]] == [("n_a", "t_a"), ("n_b", "t_b")]
    assert fitted(proto, "onnxruntime").graph.node[0].name == "n\0a"
    proto.graph.input[0].name = first.input[0] = "x\0y"
    assert "name-with-nul" in refusal(proto, "trt-8.2").causes
    assert onnxfit.fix(onnxfit.edit(proto, rename={"x\0y": "x"}).model, "trt-8.2").ok
