import numpy as np
import pytest
from support import assert_same, constant, dims, errors, findings, fitted, model, ops, refusal, run, untouched, weights

import onnxfit

AWKWARD = np.float32(
    [0, -0.0, 0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999997, 8388609, -3, 1e-9, np.inf, -np.inf, np.nan, 3]
)


@pytest.mark.parametrize(
    "call",
    [
        "Round(x)",
        "Sign(x)",
        "IsNaN(x)",
        "IsInf(x)",
        "IsInf<detect_negative=0>(x)",
        "IsInf<detect_positive=0>(x)",
        "GreaterOrEqual(x, c)",
        "LessOrEqual(x, c)",
        "Cast<to=9>(x)",
        "Clip(x, low, c)",
    ],
)
def test_exact_on_awkward_numbers(call):
    proto = model("float[16] x, float low" if "low" in call else "float[16] x", f"y = {call}", 16, c=1.5)
    fitted(proto, "trt-7.1", feeds={"x": AWKWARD}, tolerance=0)
    assert errors(proto, "trt-7.1")
    untouched(proto, "trt-10.3")


@pytest.mark.parametrize(
    ("call", "target"),
    [
        ("HardSwish(x)", "trt-8.2"),
        ("Celu<alpha=2.0>(x)", "trt-7.1"),
        ("Shrink<bias=0.1>(x)", "trt-8.2"),
        ("Sin(x)", "trt-6.0"),
        ("Sinh(x)", "trt-6.0"),
        ("PRelu(x, s)", "trt-5.1"),
        ("Mish(x)", "trt-8.6"),
        ('Gelu<approximate="tanh">(x)', "trt-8.6"),
        ("LpNormalization<p=1>(x)", "trt-7.1"),
        ("MeanVarianceNormalization<axes=[1,2]>(x)", "trt-8.2"),
        ("GlobalLpPool(x)", "trt-6.0"),
        ("Hardmax<axis=1>(x)", "trt-8.2"),
        ("Tile(x, n)", "trt-5.1"),
        ("CenterCropPad(x, box)", "trt-8.2"),
    ],
)
def test_missing_operators(call, target):
    proto = model("float[2,3,4] x", f"y = {call}", 20, s=weights(3, 1), n=[1, 2, 3], box=[2, 5, 2])
    assert call.split("(")[0].split("<")[0] not in ops(fitted(proto, target))


def test_logarithms_near_zero():
    for call, exact in (("Log1p", np.log1p), ("Expm1", np.expm1)):
        x = np.float32([1e-8, -1e-5, 0.019, 0.021, 0.5, 9])
        result = onnxfit.fix(model("float[6] x", f"y = {call}(x)", 29), "trt-8.2").model
        np.testing.assert_allclose(run(result, {"x": x})[0], exact(x), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "fmod"), [("int32", 0), ("int64", 1), ("float", 1), ("float", 0), ("uint8", 0)])
def test_mod(dtype, fmod):
    proto = model(f"{dtype}[4,6] a, {dtype}[6] b", f"y = Mod<fmod={fmod}>(a, b)", 28)
    divisors = np.array([3, 2, 5, 7, 1, 4]) * (1 if dtype == "uint8" else np.array([1, -1] * 3))
    fitted(proto, "trt-7.1", "modulo", feeds={"b": divisors})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "int64"])
@pytest.mark.parametrize(
    "call",
    [
        "BitwiseAnd(a, b)",
        "BitwiseOr(a, b)",
        "BitwiseXor(a, b)",
        "BitwiseNot(a)",
        'BitShift<direction="LEFT">(a, n)',
        'BitShift<direction="RIGHT">(a, n)',
    ],
)
def test_bit_operations_over_the_whole_range(dtype, call):
    if "Shift" in call and dtype.endswith("16"):
        dtype = dtype.replace("16", "8")  # ONNX Runtime, the judge here, has no 16-bit shifts.
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    feeds = {
        name: np.append(random.integers(info.min, info.max, 30), [info.min, info.max]).astype(dtype) for name in "ab"
    }
    feeds["n"] = random.integers(0, info.bits + 2, 32).astype(dtype)
    fitted(model(f"{dtype}[32] a, {dtype}[32] b, {dtype}[32] n", f"y = {call}", 28), "trt-10.3", feeds=feeds)


def test_a_mask_of_low_bits_is_one_remainder():
    assert ops(fitted(model("int32[8] x", "y = BitwiseAnd(x, m)", 18, m=np.int32(15)), "trt-rtx")) == {"Mod": 1}


@pytest.mark.parametrize("op", ["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize(("mask", "is_split"), [(-8, False), (0, False), (-1, False), ([[1], [-2], [0], [0x6C]], False), (0x55, True)])  # fmt: skip
def test_a_constant_mask_takes_a_remainder_for_each_end_of_a_run(op, dtype, mask, is_split):
    info = np.iinfo(dtype)
    x = np.append(np.random.default_rng(0).integers(info.min, info.max, 29), [info.min, info.max, 0]).astype(dtype)
    proto = model(f"{dtype}[32] x", f"y = {op}(x, m)", 18, m=np.array(mask).astype(dtype))
    assert ("ReduceSum" in ops(fitted(proto, "trt-10.3", feeds={"x": x}))) == is_split


@pytest.mark.parametrize("target", ["trt-7.1", "trt-8.5", "trt-rtx"])
def test_a_length_is_rounded_up_by_a_mask(target):
    body = "s = Shape(x) t = Add(s, seven) n = BitwiseAnd(t, mask) y = ConstantOfShape(n)"
    proto = model("float[N] x", body, 18, outputs="float[?] y", seven=7, mask=-8)
    result = fitted(proto, target, "bitwise")
    for length in (1, 8, 9):
        assert_same(proto, result, N=length)


def test_integer_powers_are_exact():
    proto = model("int32[3] x", "y = Pow(x, e)", e=np.int32([0, 5, 9]))
    assert "Cast" not in ops(fitted(proto, "trt-8.2", "integer-power", feeds={"x": np.int32([7, 73, -9])}))


@pytest.mark.parametrize(("dtype", "power", "bounds"), [("int32", 6, [35]), ("int64", 5, [1552]), ("int32", 2, [])])
def test_an_integer_power_is_verified_where_it_does_not_overflow(dtype, power, bounds):
    result = onnxfit.fix(model(f"{dtype}[9] x", "y = Pow(x, e)", e=np.array(power, dtype)), "trt-8.2")
    assert result.verification.status == "verified"
    assert [one.bound for one in result.assumptions if one.need == "within"] == bounds


@pytest.mark.parametrize("op", ["CumSum", "CumProd"])
def test_running_totals(random, op):
    shape = ["N", *random.integers(1, 9, random.integers(1, 3))]
    axis = int(random.integers(0 if op == "CumSum" else 1, len(shape)))
    body = f"y = {op}<exclusive={random.integers(2)}, reverse={random.integers(2)}>(x, axis)"
    fitted(
        model(f"{random.choice(['float', 'int32'])}{dims(shape)} x", body, 26, axis=axis), "trt-7.1", "running-total"
    )


def test_trilu_and_eye(random):
    shape = random.choice(["[4,5]", "[2,R,C]", "[N,3,3]"])
    proto = model(
        f"{random.choice(['float', 'bool', 'int64'])}{shape} x",
        f"y = Trilu<upper={random.integers(2)}>(x, k)",
        14,
        k=int(random.integers(-2, 3)),
    )
    assert_same(proto, fitted(proto, "trt-7.1", "trilu"), R=4, C=6)
    fitted(model("float[R,4] x", f"y = EyeLike<k={random.integers(-2, 3)}>(x)"), "trt-7.1", "generated-tensor")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", "2,3 3,4"),
        ("bhqd,bhkd->bhqk", "N,2,T,4 N,2,T,4"),
        ("...ij,...jk", "2,1,3,4 1,5,4,2"),
        ("ii->i", "3,3"),
        ("ii", "3,3"),
        ("i,j->ji", "2 3"),
        ("ab,bc,cd->da", "2,3 3,4 4,5"),
        ("Ba,aC->BC", "2,3 3,4"),
        ("ij,ij->", "2,3 2,3"),
        ("ij,ij->i", "2,1 2,3"),
        ("abc->ca", "2,3,4"),
        ("bii,bi->b", "2,3,3 2,3"),
    ],
)
def test_einsum(equation, shapes):
    names = "abc"[: len(shapes.split())]
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in zip(names, shapes.split()))
    proto = model(inputs, f'y = Einsum<equation="{equation}">({", ".join(names)})')
    fitted(proto, "trt-7.1", "einsum")
    assert ("Einsum" in ops(fitted(proto, "trt-8.2"))) == (
        equation in ("ij,jk->ik", "bhqd,bhkd->bhqk", "i,j->ji", "ij,ij->", "abc->ca")
    )


def test_dft(random):
    inverse, parts, size = int(random.integers(2)), int(random.integers(1, 3)), int(random.integers(3, 12))
    one_sided = int(random.integers(2)) if inverse == parts - 1 else 0
    body = f"y = DFT<inverse={inverse}, onesided={one_sided}>(x, {'n' if random.random() < 0.5 else ''}, axis)"
    fitted(
        model(f"float[N,{size},3,{parts}] x", body, 20, n=int(random.integers(4, 14)), axis=1),
        "trt-7.1",
        "dft",
        tolerance=1e-3,
    )


@pytest.mark.parametrize("one_sided", [0, 1])
def test_stft(one_sided):
    proto = model("float[N,T,1] x", f"y = STFT<onesided={one_sided}>(x, step, w)", 17, step=3, w=weights(8))
    fitted(proto, "trt-8.2", "stft", feeds={"x": weights(2, 30, 1)}, tolerance=1e-3)


def test_stft_gets_the_axis_that_pytorch_leaves_out():
    flat, proper = (
        model(f"float[2,30{end}] x", "y = STFT(x, step, w)", 17, step=3, w=weights(8)) for end in ("", ",1")
    )
    assert ops(fitted(flat, "onnxruntime", "stft-signal"))["STFT"] == 1
    fitted(flat, "trt-8.2", "stft", tolerance=1e-3)
    untouched(proper, "onnxruntime")


def test_normalisations(random):
    shape = ["N", 4, *random.integers(2, 5, random.integers(1, 4))]
    axis = int(random.integers(1, len(shape)))
    channel = {"g": weights(4), "b": weights(4, seed=1), "m": weights(4, seed=2), "v": np.float32([1, 2, 3, 4])}
    layer = model(
        f"float{dims(shape)} x",
        f"y, mean, inverse = LayerNormalization<axis={axis}>(x, g)",
        17,
        "y, mean, inverse",
        g=weights(*shape[axis:]),
    )
    fitted(layer, "trt-rtx", "layer-norm")
    fitted(
        model(
            f"float{dims(shape)} x",
            "y = GroupNormalization<num_groups=2>(x, g, b)",
            21,
            f"float{dims(shape)} y",
            **channel,
        ),
        "trt-8.6",
        "group-norm",
    )
    fitted(model(f"float{dims(shape)} x", "y = InstanceNormalization(x, g, b)", **channel), "trt-7.1", "instance-norm")
    training = model(
        f"float{dims(shape)} x",
        "y, a, c = BatchNormalization<training_mode=1>(x, g, b, m, v)",
        15,
        "y, a, c",
        **channel,
    )
    fitted(training, "trt-8.2", "batch-norm-training")


def test_half_layer_norm_keeps_its_statistics_in_float():
    proto = model("float16[2,8] x", "y = LayerNormalization(x, g)", 17, g=weights(8, dtype=np.float16))
    assert ops(fitted(proto, "trt-8.2", feeds={"x": weights(2, 8) * 500}, tolerance=1e-2))["Cast"] == 2


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        ("float[N,2,T,4] q, float[N,2,T,4] k, float[N,2,T,4] v", "y = Attention<is_causal=1>(q, k, v)", 23),
        ("float[N,5] x", "y = SoftmaxCrossEntropyLoss(x, t)", 13),
    ],
)
def test_function_bodies(inputs, body, opset):
    proto = model(inputs.replace("N", "3"), body, opset, t=[0, 4, 2])
    fitted(proto, "trt-7.1", "function-body")


def test_a_full_sort_of_which_only_the_head_is_used():
    body = "v, i = TopK(x, k) y = Slice(i, zero, n, one) z = Gather<axis=1>(v, one)"
    head = model("float[1,5000] x", body, outputs="y, z", k=[5000], zero=[0], n=[20], one=[1])
    assert constant(fitted(head, "trt-rtx", "top-k-size"), "TopK", 1).tolist() == [20]
    longer = model("float[1,5000] x", body, k=[5000], zero=[0], n=[4000], one=[1])
    assert ops(fitted(longer, "trt-rtx", "top-k-size"))["TopK"] == 2


def test_a_vector_times_a_stack():
    fitted(model("float[3] a, float[4,3,2] b", "y = MatMul(a, b)"), "trt-rtx", "vector-product")
    untouched(model("float[3] a, float[3,2] b", "y = MatMul(a, b)"), "trt-rtx")


def test_a_float_range_of_dynamic_length():
    body = "s = Shape(x) n = Gather(s, i) f = Cast<to=1>(n) y = Range(a, f, step)"
    for step in (1.0, 0.25):
        fitted(model("float[N] x", body, i=0, a=0.0, step=step), "trt-8.2", "float-range")


def test_shapes_that_depend_on_the_data():
    proto = model("float[8,9] x", "s = ReduceMax<keepdims=0>(x) n = Cast<to=7>(s) y = Range(a, n, b)", a=0, b=1)
    assert "data-shapes" in refusal(proto, "trt-8.2").causes
    assert [finding.severity for finding in findings(proto, "trt-10.3") if finding.node] == ["warning"]


def test_small_shape_matters():
    fitted(model("float[1,3,1] x", "y = Squeeze(x)", 11), "trt-7.1", "squeeze-axes")
    fitted(model("bool[4] a, bool[4] b", "y = Xor(a, b)"), "trt-8.2", "comparison")
    rounded = model("float[N] x", "s = Shape(x) f = Cast<to=1>(s) q = Exp(f) n = Cast<to=7>(q) y = ConstantOfShape(n)")
    assert "float-shape" in refusal(rounded, "trt-8.2").causes
    assert refusal(rounded, "trt-8.2").findings[0].accepted_by[0] == "trt-8.4", "5.1 has no shape arithmetic at all"


@pytest.mark.parametrize(("count", "most"), [("Shape(n)", 9), ("Min(s, four)", 4)])
def test_a_computed_k_ranks_the_most_that_it_can_be(count, most):
    body = f"s = Shape(n) k = {count} y, i = TopK<largest=0>(x, k)"
    proto = model("float[2,9] x, float[N] n", body, outputs="float[2,?] y, int64[2,?] i", four=[4])
    result = fitted(proto, "trt-8.2", "top-k-computed")
    assert constant(result, "TopK", 1).tolist() == [most] and ops(result)["Slice"] == 2
    assert_same(proto, result, N=7)
    assert "Slice" not in ops(fitted(proto, "trt-10.3"))


@pytest.mark.parametrize("largest", [0, 1])
def test_a_bounded_k_on_a_dynamic_axis_is_padded_for(largest):
    def ranked(count):
        body = f"s = Shape(x) k = {count} y, i = TopK<largest={largest}>(x, k)"
        return model("float[N] x", body, outputs="float[?] y, int64[?] i", four=[4])

    result = fitted(ranked("Min(s, four)"), "trt-8.2", "top-k-computed")
    assert constant(result, "TopK", 1).tolist() == [4]
    for length in (1, 3, 4, 11):
        assert_same(ranked("Min(s, four)"), result, N=length)
    assert_same(ranked("Min(s, four)"), result, {"x": [np.inf, 1, -np.inf]})
    assert {"constant-k", "unknown-shape"} <= refusal(ranked("Div(s, four)"), "trt-8.2").causes


def test_capital_labels_do_not_reach_tensorrt_rtx():
    def product(equation):
        return model("float[3] a, float[3] b", f'y = Einsum<equation="{equation}">(a, b)')

    assert "Einsum" not in ops(fitted(product("J,J"), "trt-rtx"))
    untouched(product("j,j"), "trt-rtx")


@pytest.mark.parametrize("target", ["trt-7.1", "trt-10.3"])
@pytest.mark.parametrize(("low", "high"), [(-np.inf, 1.0), (0.5, np.inf)])
def test_an_infinite_bound_is_no_parameter_of_an_activation(target, low, high):
    def clip(low, high):
        return model("float[4] x", "y = Clip(x, low, high)", 11, low=low, high=high)

    feeds = {"x": np.array([-np.inf, -3, 3, np.inf], np.float32)}
    assert [found.limit for found in errors(clip(low, high), target)] == ["infinite-bounds"]
    assert "Clip" not in ops(fitted(clip(low, high), target, by="clip", feeds=feeds))
    untouched(clip(-3e38, 1.0), target)


@pytest.mark.parametrize(("dtype", "least"), [(np.float16, -np.inf), (np.float32, np.finfo(np.float32).min)])
def test_a_bound_that_is_left_out_keeps_an_infinity_only_in_half(dtype, least):
    kind = "float16" if dtype == np.float16 else "float"
    proto = model(f"{kind}[2] x, {kind} high", 'y = Clip(x, "", high)', 11)
    result, feeds = onnxfit.fix(proto, "trt-7.1").model, {"x": np.array([-np.inf, 3]), "high": 1}
    assert "Clip" not in ops(result) and run(result, feeds)[0].tolist() == run(proto, feeds)[0].tolist() == [least, 1]


@pytest.mark.parametrize(
    ("dtype", "body", "target", "narrowed"),
    [
        ("int64", "y = BitwiseXor(a, b)", "trt-8.5", {"a", "b"}),
        ("int64", 'y = BitShift<direction="RIGHT">(a, b)', "trt-8.5", {"a"}),
        ("int64", 'y = BitShift<direction="LEFT">(a, b)', "trt-8.5", {"y"}),
        ("int64", "y = BitwiseXor(a, b)", "trt-10.3", set()),
        ("int32", "y = BitwiseXor(a, b)", "trt-8.5", set()),
        ("int64", "low = BitwiseAnd(b, byte) y = BitwiseAnd(a, low)", "trt-8.5", set()),
    ],
)
def test_bits_beyond_those_of_the_target_are_assumed_away(dtype, body, target, narrowed):
    result = onnxfit.fix(model(f"{dtype}[3] a, {dtype}[3] b", body, 28, byte=255), target, verify=False)
    assert result.ok
    assert {one.tensor for one in result.assumptions if one.bound == 2**31 - 1} == narrowed


@pytest.mark.parametrize(
    ("reduction", "target", "is_assumed"),
    [("max", "trt-8.5", True), ("min", "trt-7.1", True), ("add", "trt-8.5", False)],
)
def test_the_neutral_element_of_a_scatter_has_the_bits_of_the_target(reduction, target, is_assumed):
    body = f'y = ScatterND<reduction="{reduction}">(x, rows, u)'
    result = onnxfit.fix(model("int64[3,2] x, int64[2,2] u", body, 18, rows=[[2], [2]]), target, verify=False)
    assert result.ok
    assert any(one.bound == 2**31 - 1 for one in result.assumptions) == is_assumed
