"""A result that cannot load or run is never written."""

import numpy as np
import pytest
from support import agrees_with_the_standard, model, ops, weights

import onnxfit

TARGETS = ["onnxruntime", "trt-8.2"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("call", "wrong", "right"),
    [
        ("Reshape(x, c)", [-1, -1], [-1, 2]),
        ("Reshape(x, c)", [-1, 1, 1, 0], [-1, 1, 0]),
        ("Gather<axis=1>(x, c)", [0, 4], [-4, 3]),
        ("GatherND(x, c)", [[0, 9]], [[0, 3]]),
        ("Squeeze(x, c)", [1], [0]),
        ("Expand(x, c)", [5, 6], [1, 6]),
        ("Tile(x, c)", [2, 2], [2, 2, 2]),
        ("Conv(x, c)", weights(1, 4, 7), weights(1, 4, 6)),
    ],
)
def test_a_fault_that_the_constants_prove_is_refused_without_a_run(target, call, wrong, right):
    def fixed(operand):
        proto = model(
            "float[N,4,6] x", f"r = {call} y = ReduceSum<keepdims=0>(r)", outputs="float y", infer=False, c=operand
        )
        return onnxfit.fix(proto, target, verify=False)

    result = fixed(wrong)
    assert not result.ok and "never-runs" in {finding.rule for finding in result.findings}
    assert fixed(right).ok


@pytest.mark.parametrize("verify", [True, False])
def test_a_pinned_shape_that_an_index_does_not_fit(verify):
    proto = model("float[N,3] x", "y = Gather(x, row)", row=9)
    assert not onnxfit.fix(proto, "trt-10.3", input_shapes={"x": "4x3"}, verify=verify).ok
    assert onnxfit.fix(proto, "trt-10.3", input_shapes={"x": "10x3"}, verify=verify).ok


def test_a_fault_in_a_branch_that_may_not_be_taken_is_left():
    body = """y = If(c) <then_branch = t () => (float a) { a = Gather(x, far) },
                         else_branch = e () => (float b) { b = Gather(x, near) }>"""
    assert onnxfit.fix(model("float[4] x, bool c", body, far=9, near=1), "onnxruntime").ok


@pytest.mark.parametrize("command", ["onnxruntime", "trt-10.3", "simplify"])
def test_a_node_that_always_fails_is_found_by_running_it(command, tmp_path):
    body = 'a = Relu(x) b = Sin(z) y = Einsum<equation="ij,jk->ik">(a, b) w = Cos(d)'
    proto = model("float[2,3] x, float[4,5] z, float[N] d", body, outputs="float[2,5] y, float[N] w", infer=False)
    output = tmp_path / "out.onnx"
    result = onnxfit.simplify(proto, output) if command == "simplify" else onnxfit.fix(proto, command, output)
    assert not result.ok and not output.exists()


def test_a_result_that_onnx_runtime_does_not_load_is_refused_for_that_target():
    proto = model("float[1,1,4,4] x", "y = MaxPool<kernel_shape=[2,2], pads=[2,2,2,2]>(x)")
    result = onnxfit.fix(proto, "onnxruntime")
    assert (result.ok, result.verification.status) == (False, "mismatch")


@pytest.mark.parametrize(("shape", "size"), [("1,6,2,2", 4), ("2,6,3", 3)])
def test_lrn_that_onnx_runtime_refuses_is_rewritten(shape, size):
    proto = model(f"float[{shape}] x", f"y = LRN<size={size}, alpha=0.5>(x)")
    assert "LRN" not in ops(agrees_with_the_standard(proto, "onnxruntime"))
    assert onnxfit.fix(proto, "onnxruntime").ok
    assert "LRN" in ops(onnxfit.fix(model("float[1,6,2,2] x", "y = LRN<size=3>(x)"), "onnxruntime").model)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_batch_first_recurrence_is_rewritten_for_onnx_runtime(op, gates):
    w, r = weights(1, gates * 3, 4) * np.float32(0.3), weights(1, gates * 3, 3) * np.float32(0.3)
    proto = model("float[2,5,4] x", f"y = {op}<hidden_size=3, layout=1>(x, w, r)", 14, w=w, r=r)
    agrees_with_the_standard(proto, "onnxruntime")
    assert onnxfit.fix(proto, "onnxruntime").verification.status == "verified"
