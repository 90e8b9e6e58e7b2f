import numpy as np
import pytest
from support import assert_same, constant, dims, fitted, model, ops, simplified, untouched, weights

GIVEN = {
    "zero": 0.0,
    "one": 1.0,
    "two": 2.0,
    "half": 0.5,
    "tiny": 1e-10,
    "i0": [0],
    "i1": [1],
    "i2": [2],
    "i4": [4],
    "end": [2**31 - 1],
    "s0": 0,
    "s1": 1,
    "rest": [-1],
}


@pytest.mark.parametrize(
    "body",
    [
        "h = Identity(x)", "h = Dropout(x)", "h = Add(zero, x)", "h = Div(x, one)", "h = Pow(x, one)", "h = Cast<to=1>(x)",
        "s = Shape(x) h = Reshape(x, s)", "s = Shape(x) h = Expand(x, s)", "h = Slice(x, i0, end)", "h = Concat<axis=0>(x)",
        "s = Shape(x) n = Gather(s, i0) h = Slice(x, i0, n)", "h = Pad(x, none)", "h = Where(yes, x, zero)", "a = Neg(x) h = Neg(a)",
        "a = Transpose(x) h = Transpose(a)", "a = Unsqueeze(x, i1) h = Squeeze(a, i1)", "a = Cast<to=11>(x) h = Cast<to=1>(a)",
        "a, b = Split<axis=1>(x) h = Concat<axis=1>(a, b)", "c = Concat<axis=1>(x, x) h = Slice(c, i4, end, i1)",
        "s = Shape(x) z = ConstantOfShape(s) h = Add(x, z)", "a = Unsqueeze(x, i1) r = ReduceSum(a, i1) h = Squeeze(r, i1)",
    ],
)  # fmt: skip
def test_what_does_nothing_goes(body):
    assert ops(simplified(model("float[N,4] x", f"{body} y = Tanh(h)", none=[0] * 4, yes=True, **GIVEN))) == {"Tanh": 1}


@pytest.mark.parametrize(
    "body",
    [
        "a = Abs(x) h = Add(a, tiny) y = Log(h)", "y = Mul(x, nearly)", "y = Sub(zero, x)", "y = Add(x, wide)", "y = Slice(x, i0, i4)",
        "a = Cast<to=10>(x) y = Cast<to=1>(a)", "a = Cast<to=6>(x) y = Cast<to=1>(a)", "a = Add(x, magic) y = Sub(a, magic)",
        "a = Sub(one, x) y = Add(a, tiny)", "a = Div(x, three) b = Mul(a, seven) y = Floor(b)", "a, b = Split<axis=1>(x) y = Concat<axis=1>(b, a)",
        "a = RandomUniformLike<seed=1.0>(x) b = RandomUniformLike<seed=1.0>(x) y = Add(a, b)", "y = Slice(x, rest, far, i0, rest)",
        "a = Add(x, three) c = Clip(a, zero, seven) y = Div(c, magic)",
    ],
)  # fmt: skip
def test_near_misses_stay(body):
    untouched(
        model(
            "float[N,4] x",
            body,
            nearly=1.0000001,
            wide=np.zeros((2, 1, 1), "f"),
            magic=12582912.0,
            three=3.0,
            seven=7.0,
            far=[-(2**31)],
            **GIVEN,
        )
    )


def test_reshape_targets_become_constants_and_the_axes_stay_dynamic():
    body = """s = Shape(x) b = Gather(s, s0) t = Gather(s, s1) ub = Unsqueeze(b, i0) ut = Unsqueeze(t, i0)
        heads = Concat<axis=0>(ub, ut, i2, i4) h = Reshape(x, heads) p = Transpose<perm=[0,2,1,3]>(h)
        m = Mul(ub, i2) merged = Concat<axis=0>(m, ut, i4) y = Reshape(p, merged)"""
    proto = model("float[B,T,8] x", body, **GIVEN)
    result = simplified(proto, "constant-reshape")
    assert constant(result, "Reshape", 1).tolist() == [0, 0, 2, 4]
    assert ops(result)["Unsqueeze"] == 0
    assert_same(proto, result, B=2, T=7)


def test_a_cache_may_be_empty_so_its_reshape_gets_no_minus_one():
    body = "s = Shape(past) t = Gather(s, i0) w = Gather(s, i1) m = Mul(w, i4) c = Concat<axis=0>(t, m) y = Reshape<allowzero=1>(past, c)"
    proto = model("float[T,W,4] past", body, 14, **GIVEN)
    assert_same(proto, simplified(proto), T=0)


def test_equal_shape_expressions_are_computed_once():
    body = """a = Relu(x) s = Shape(x) t = Shape(a) n = Gather(s, s0) m = Gather(t, s0) twice = Add(n, n) double = Mul(m, k)
        y = Range(s0, twice, s1) z = Range(s0, double, k)"""
    assert ops(simplified(model("float[N,3] x", body, outputs="y, z", k=2, **GIVEN), "equal-shapes")) == {
        "Shape": 1,
        "Gather": 1,
        "Add": 1,
        "Range": 2,
    }


def test_computed_expand_and_resize_operands():
    expand = model("float[N,1] x", "s = Shape(x) n = Gather(s, i0) t = Concat<axis=0>(n, i4) y = Expand(x, t)", **GIVEN)
    assert ops(simplified(expand, "constant-expand")) == {"Expand": 1}
    resize = model("float[N,2,H,W] x", "s = Shape(x) t = Mul(s, k) y = Resize(x, , , t)", k=[1, 1, 2, 3])
    assert ops(simplified(resize, "constant-resize")) == {"Resize": 1}


@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
def test_batch_norm_and_constants_go_into_convolutions(random, layer):
    rank, group = int(random.integers(1, 4)), int(random.choice([1, 2]))
    kernel = (6, 4 // group) if layer == "Conv" else (4, 6 // group)
    channel = (6, *[1] * rank)
    given = {
        "w": weights(*kernel, *[2] * rank),
        "b": weights(6),
        "g": weights(6, seed=1),
        "v": np.float32(random.random(6) + 0.1),
        "s": weights(*channel, seed=2),
    }
    body = f"c = {layer}<group={group}>(x, w{', b' if random.integers(2) else ''}) n = BatchNormalization(c, g, b, g, v) m = Mul(s, n) y = Sub(s, m)"
    assert ops(simplified(model(f"float{dims(['N', 4, *[4] * rank])} x", body, **given), "scale-into-layer")) == {
        layer: 1
    }


@pytest.mark.parametrize(
    ("shape", "body", "left"),
    [
        ("[N,4]", "m = MatMul(x, w) a = Add(m, b) y = Mul(a, b)", {"Gemm": 1}),
        (
            "[N,4]",
            "t = Transpose(x) m = Gemm<transA=1, transB=1, alpha=2.0, beta=0.5>(t, w, b) y = BatchNormalization(m, b, b, b, v)",
            {"Gemm": 1},
        ),
        (
            "[N,3,4]",
            "m = MatMul(x, w) a = Add(m, b) t = Transpose<perm=[0,2,1]>(a) y = Div(t, two)",
            {"MatMul": 1, "Add": 1, "Transpose": 1},
        ),
        ("[N,4]", "a = Mul(x, two) c = Add(a, one) d = Div(c, half) y = Sub(d, half)", {"Mul": 1, "Add": 1}),
        ("[1,4,5,5]", "r = Relu(x) m = Mul(r, two) a = Add(m, half) y = Conv(a, k)", {"Relu": 1, "Conv": 1}),
        ("[1,4,5,5]", "p = Pad(x, pads) y = Conv<pads=[1,0,0,0]>(p, k)", {"Conv": 1}),
        ("[1,4,5,5]", "p = Pad(x, pads) y = AveragePool<kernel_shape=[3,3]>(p)", {"AveragePool": 1}),
        ("[1,4,5,5]", "r = Relu(x) p = Pad(r, pads) y = MaxPool<kernel_shape=[3,3]>(p)", {"Relu": 1, "MaxPool": 1}),
        (
            "[N,6]",
            "a = Slice(x, i0, i2, i1) b2 = Slice(x, i2, i4, i1) c = Slice(x, i4, end, i1) y = Sum(a, b2, c)",
            {"Split": 1, "Sum": 1},
        ),
        ("[N,6]", "a = Slice(x, i1, end, i1) c = Slice(a, i1, i4, i1) y = Slice(c, i1, end, i0)", {"Slice": 1}),
        ("[N,6]", "a = Concat<axis=1>(x, x) y = Concat<axis=-1>(a, x)", {"Concat": 1}),
        ("[N,6]", "a = Gather<axis=1>(x, s1) y = Unsqueeze(a, i1)", {"Gather": 1}),
        (
            "[N,2,3]",
            "a = Transpose<perm=[1,0,2]>(x) r = Relu(a) m = Mul(r, two) y = Transpose<perm=[2,1,0]>(m)",
            {"Relu": 1, "Mul": 1, "Transpose": 1},
        ),
        ("[N,2,3]", "a = Flatten(x) r = Relu(a) y = Reshape(r, back)", {"Relu": 1}),
        ("[N,2,3,4]", "a = Reshape(x, merged) t = Transpose<perm=[0,2,1]>(a) y = Reshape(t, parted)", {"Transpose": 1}),
        ("[N,4]", "a = Exp(x) c = Exp(x) y = Div(a, c)", {"Exp": 1, "Div": 1}),
    ],
)
def test_fusions(shape, body, left):
    given = {
        "w": weights(4, 4),
        "b": weights(4, seed=1),
        "v": np.ones(4, "f"),
        "k": weights(2, 4, 2, 2),
        "pads": [0, 0, 1, 2, 0, 0, 0, 1],
    }
    assert (
        ops(
            simplified(
                model(
                    f"float{shape} x", body, back=[-1, 2, 3], merged=[-1, 3, 4], parted=[-1, 2, 4, 3], **given, **GIVEN
                )
            )
        )
        == left
    )


@pytest.mark.parametrize(
    "body",
    [
        "p = Pad(x, pads) y = MaxPool<kernel_shape=[3,3]>(p)",
        'p = Pad<mode="edge">(x, pads) y = Conv(p, k)',
        "a = Add(x, half) y = Conv<pads=[1,1,1,1]>(a, k)",
        "c = Conv(x, k) y = Mul(c, columns)",
        "c = Conv(x, k) m = Mul(c, two) y = Add(m, c)",
        "c = Conv(x, k) m = Mul(c, two) r = Relu(x) d = Conv(r, k) y = Add(m, d)",
    ],
)
def test_fusions_that_would_be_wrong_or_untie_weights(body):
    untouched(
        model(
            "float[1,4,5,5] x", body, k=weights(8, 4, 2, 2), columns=weights(4), pads=[0, 0, 1, 1, 0, 0, 1, 1], **GIVEN
        )
    )


def test_a_fused_weight_that_half_cannot_hold():
    given = {"k": np.full((1, 1, 1, 1), 300, np.float16), "s": np.float16(300)}
    proto = model("float16[1,1,2,2] x", "c = Conv(x, k) y = Mul(c, s)", **given)
    assert ops(simplified(proto, feeds={"x": np.full((1, 1, 2, 2), 0.01)})) == ops(proto)


@pytest.mark.parametrize(
    "tail", ["m = Mul(x, c) y = Div(m, six)", "d = Div(c, six) y = Mul(d, x)", "m = Mul(x, sixth) y = Mul(c, m)"]
)
@pytest.mark.parametrize(("opset", "left"), [(11, {"HardSigmoid": 1, "Mul": 1}), (14, {"HardSwish": 1})])
def test_hard_swish(tail, opset, left):
    proto = model(
        "float[N,4] x",
        f"a = Add(x, three) c = Clip(a, zero, six) {tail}",
        opset,
        three=3.0,
        six=6.0,
        sixth=1 / 6,
        **GIVEN,
    )
    assert ops(simplified(proto, "fuse-hard-sigmoid")) == left
    assert ops(fitted(proto, "trt-8.2")) == {"HardSigmoid": 1, "Mul": 1}


ERF = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
TANH = "p = Pow(x, three) q = Mul(p, k) s = Add(x, q) u = Mul(s, c) t = Tanh(u) a = Add(t, one) m = Mul(x, half) y = Mul(m, a)"
NORM = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e)
    n = Div(d, s) t = Mul(n, g) y = Add(t, g)"""
SPELLED = {"root": 2**0.5, "three": 3.0, "k": 0.044715, "c": (2 / np.pi) ** 0.5, "eps": 1e-5, "g": weights(4), **GIVEN}


@pytest.mark.parametrize(
    ("body", "opset", "fused"), [(ERF, 20, "Gelu"), (TANH, 20, "Gelu"), (NORM, 17, "LayerNormalization")]
)
def test_spelled_out_functions_fuse_where_the_opset_or_the_target_has_them(body, opset, fused):
    assert ops(simplified(model("float[N,4] x", body, opset, **SPELLED))) == {fused: 1}
    old = model("float[N,4] x", body, 13, **SPELLED)
    untouched(old)
    untouched(old, "trt-8.5")
    assert ops(fitted(old, "trt-10.3")) == {fused: 1}


def test_functions_that_only_look_alike():
    untouched(model("float[N,4] x", ERF, 20, **SPELLED | {"root": 1.4}))
    untouched(model("float[N,4] x", NORM.replace("[-1]>(p)", "[0]>(p)"), 17, **SPELLED))


def test_folding_never_grows_the_file():
    tiled = model("float[64,64] x", "t = Tile(w, n) y = Add(x, t)", w=weights(8, 8), n=[8, 8])
    tied = model("int64[3] i", "e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)", w=weights(64, 16))
    untouched(tiled)
    untouched(tied)
    own = model("float[3,16] x", "t = Transpose(w) y = MatMul(x, t)", w=weights(64, 16))
    assert ops(simplified(own, "fold-constants")) == {"MatMul": 1}


def test_a_grid_is_folded_when_the_model_is_large_enough_to_carry_it():
    proto = model(
        "float[16,256] x",
        "t = Tile(g, n) m = MatMul(x, w) r = Relu(m) y = Add(r, t)",
        w=weights(256, 256),
        g=weights(2),
        n=[128],
    )
    assert "Tile" not in ops(simplified(proto, "fold-larger-constants", tolerance=1e-3))


def test_duplicate_and_dead_weights():
    same = weights(64, 64)
    other = same.copy()
    other[0, 0] += 1
    proto = model(
        "float[2,64] x",
        "a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w) dead = Neg(d)",
        u=same,
        v=same,
        w=other,
        d=weights(9),
    )
    assert [tensor.name for tensor in simplified(proto, "duplicate-weights").graph.initializer] == ["u", "w"]


def test_inside_branches_and_with_outputs_that_are_inputs_or_constants():
    body = """e = Exp(x) y = If(c) <then_branch = a () => (p) { k = Exp(x) m = Mul(k, one) p = Identity(m) },
        else_branch = b () => (q) { n = Neg(two) q = Add(e, n) }> z = Identity(x) u = Add(one, two) v = Identity(y)"""
    proto = model("float[3] x, bool c", body, outputs="y, z, u, v", **GIVEN)
    result = simplified(proto)
    assert ops(result) == {"Exp": 1, "If": 1, "Identity": 3, "Add": 1, "Constant": 1}
    assert result.graph.output == proto.graph.output


def test_a_sequence_that_is_only_taken_apart():
    body = "s = SplitToSequence<axis=1>(x, parts) a = SequenceAt(s, zero) b = SequenceAt(s, last) y = Add(a, b)"
    given = {"parts": [2, 2], "zero": 0, "last": -1}
    assert ops(simplified(model("float[N,4] x", body, **given), "fixed-sequence")) == {"Split": 1, "Add": 1}
    untouched(model("float[N,4] x", f"{body} z = ConcatFromSequence<axis=0>(s)", outputs="y, z", **given))


@pytest.mark.parametrize(("length", "shape", "is_constant"), [(1, [1, -1], True), (2, [2, 1], False)])
def test_one_element_has_one_shape_of_each_rank(length, shape, is_constant):
    proto = model(f"float[{length}] x, int64[2] s", "y = Reshape(x, s)", outputs="float[?,?] y")
    assert ("s" not in simplified(proto, feeds={"s": np.array(shape)}).graph.node[0].input) == is_constant


@pytest.mark.parametrize(("upper", "k", "is_idle"), [(1, -2, True), (1, -1, False), (0, 3, True), (0, 2, False)])
def test_a_triangle_that_covers_the_matrix_goes(upper, k, is_idle):
    result = simplified(model("float[N,3,4] x", f"t = Trilu<upper={upper}>(x, k) y = Neg(t)", 14, k=k))
    assert ops(result)["Trilu"] == (not is_idle)


@pytest.mark.parametrize("factor", [[[1.0]], [[2.0]]])
def test_a_chain_that_only_negates_keeps_the_axes_of_its_constants(factor):
    original = model("float x", "a = Mul(x, c) b = Add(a, d) y = Neg(b)", c=factor, d=0.5)
    result = simplified(original, "arithmetic-chain")
    assert ("Mul" in ops(result)) == (factor != [[1.0]])
    assert_same(original, result)


@pytest.mark.parametrize(("other", "left"), [("e", {"Expand": 1, "Equal": 1}), ("u", {"Equal": 1})])
def test_an_expanded_tensor_that_is_compared_with_itself_stays_one_tensor(other, left):
    original = model("float[1,3] x, float[2,3] u", f"e = Expand(x, shape) y = Equal(e, {other})", shape=[2, 3])
    result = simplified(original)
    assert ops(result) == left
    assert list(result.graph.node[-1].input) == (["e", "e"] if other == "e" else ["x", "u"])
