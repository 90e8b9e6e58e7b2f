"""Q/DQ models from other tools: the layers that would run in float, and the repairs that are exact."""

import numpy as np
import pytest
from quantising import array, pair_before, scale_before
from support import findings, fitted, model, ops, untouched, weights

KERNEL = weights(4, 4, 3, 3)
STEPS = np.abs(KERNEL).max((1, 2, 3)) / np.float32(127)
CODES = np.rint(KERNEL / STEPS.reshape(-1, 1, 1, 1))
GIVEN = {
    "w": KERNEL,
    "on_grid": CODES * STEPS.reshape(-1, 1, 1, 1),
    "codes": CODES.astype(np.int8),
    "unsigned": (CODES + 128).astype(np.uint8),
    "s": 0.05,
    "z": np.int8(0),
    "mid": np.uint8(128),
    "low": np.uint8(100),
    "steps": STEPS,
    "equal": np.full(4, 0.05, "f"),
    "zs": np.zeros(4, np.int8),
    "mids": np.full(4, 128, np.uint8),
}


def pair(source, result, parameters="s, z", axis=""):
    return f"q{result} = QuantizeLinear{axis}({source}, {parameters}) {result} = DequantizeLinear{axis}(q{result}, {parameters})"


INPUT, WEIGHTS = pair("x", "a"), pair("w", "k", "steps, zs", "<axis=0>")


def conv(*parts):
    return model("float[1,4,6,6] x", f"{' '.join(parts)} y = Conv(a, k)", **GIVEN)


def in_float(proto, target="trt-8.5"):
    return [
        (found.op_type, found.severity, found.fixed)
        for found in findings(proto, target)
        if found.rule == "silent-float"
    ]


@pytest.mark.parametrize(
    "parts",
    [
        (INPUT, "k = Identity(w)"),
        ("a = Tanh(x)", WEIGHTS),
        (pair("x", "d"), "a = Tanh(d)", WEIGHTS),
        (pair("x", "a", "steps, zs", "<axis=1>"), WEIGHTS),
        (INPUT, pair("w", "k", "steps, zs", "<axis=1>")),
    ],
)
def test_a_layer_that_would_run_in_float_is_named(parts):
    assert in_float(conv(*parts), "trt-10.3") == [("Conv", "warning", False)]
    assert in_float(fitted(conv(*parts), "trt-10.3"), "trt-10.3") == [("Conv", "warning", False)]
    assert not in_float(conv(*parts), "onnxruntime")


@pytest.mark.parametrize(
    "parts",
    [
        (INPUT, "k = Identity(on_grid)"),
        (pair("x", "d"), "a = Relu(d)", WEIGHTS),
        (pair("x", "d"), "r = Relu(d) a = Concat<axis=2>(d, r)", WEIGHTS),
        (INPUT, pair("w", "k", "equal, zs", "<axis=1>")),
    ],
)
def test_a_repair_changes_no_number(parts):
    assert in_float(conv(*parts)) == [("Conv", "warning", True)]
    proto = fitted(conv(*parts), "trt-8.5", by="silent-float", tolerance=0)
    assert not in_float(proto) and scale_before(proto, "y", 0).size == 1 and pair_before(proto, "y", 1)


@pytest.mark.parametrize(
    "parts",
    [
        (INPUT, WEIGHTS),
        ("a = Tanh(x) k = Identity(w)",),
        (pair("x", "d"), "a = MaxPool<kernel_shape=[2,2]>(d)", WEIGHTS),
        (INPUT, pair("w", "t", "steps, zs", "<axis=1>"), "k = Transpose<perm=[1,0,2,3]>(t)"),
    ],
)
def test_a_layer_that_runs_as_it_was_meant_to_is_not_named(parts):
    assert not in_float(conv(*parts))


@pytest.mark.parametrize(("target", "by"), [("trt-8.0", "equal-scales"), ("trt-10.3", "silent-float")])
def test_equal_scales_of_an_activation_become_one(target, by):
    proto = fitted(conv(pair("x", "a", "equal, zs", "<axis=1>"), WEIGHTS), target, by=by, tolerance=0)
    assert not in_float(proto, target) and scale_before(proto, "y", 0).size == 1 and pair_before(proto, "y", 1)


def test_tensorrt_8_takes_a_scale_for_each_channel_only_on_weights():
    original = conv(pair("x", "a", "steps, zs", "<axis=1>"), WEIGHTS)
    outside = [one for one in findings(original, "trt-8.5") if one.limit == "quantised-activation"]
    assert sorted(one.op_type for one in outside) == ["DequantizeLinear", "QuantizeLinear"]
    proto = fitted(original, "trt-8.5", by="quantisation")
    assert ops(proto)["QuantizeLinear"] == 1 and pair_before(proto, "y", 1)
    untouched(original, "trt-10.3")


def test_stored_int8_weights_are_widened_only_for_tensorrt_8():
    original = conv(INPUT, "k = DequantizeLinear<axis=0>(codes, steps, zs)")
    proto = fitted(original, "trt-8.5", by="stored-weights", tolerance=0)
    np.testing.assert_array_equal(array(proto, pair_before(proto, "y", 1).input[0]), GIVEN["on_grid"])
    untouched(original, "trt-rtx")


@pytest.mark.parametrize("target", ["trt-8.5", "trt-rtx"])
def test_uint8_around_128_stays_in_8_bits(target):
    unsigned = "k = DequantizeLinear<axis=0>(unsigned, steps, mids)"
    proto = fitted(conv(pair("x", "a", "s, mid"), unsigned), target, by="centred-uint8", tolerance=0)
    assert ops(proto)["DequantizeLinear"] == 2 and not in_float(proto, target)
    assert in_float(fitted(conv(pair("x", "a", "s, low"), unsigned), target), target)
