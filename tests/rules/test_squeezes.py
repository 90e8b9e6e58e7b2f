"""A Squeeze that names no axes, on a dynamic shape."""

import numpy as np
import pytest
from support import assert_same, constant, fitted, model, ops, refusal, run, weights

import onnxfit

TARGETS = ["trt-7.1", "trt-8.2", "trt-10.3", "trt-rtx"]


def pooled(reader, shape="N,4,1,1", outputs="float[?,?] y"):
    return model(f"float[{shape}] x", f"s = Squeeze(x) {reader}", outputs=outputs, w=weights(4, 2))


@pytest.mark.parametrize("target", TARGETS)
def test_a_batch_that_a_later_node_needs_is_kept(target):
    proto = pooled("r = Relu(s) y = Gemm(r, w)")
    result = fitted(proto, target, "squeeze-axes")
    assert_same(proto, result, N=5)
    assert ops(result)["Squeeze"] == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("proto", [pooled("y = MatMul(s, w)"), pooled("y = Softmax(s)"), pooled("y = Gemm(s, w)", "N,M,4,1")])  # fmt: skip
def test_a_rank_that_varies_from_run_to_run_is_refused(proto, target):
    why = refusal(proto, target)
    assert "squeeze-axes" in why.causes and {"--apply", "--input-shape"} <= why.flags


def test_on_request_the_dynamic_axes_stay():
    proto = pooled("y = Softmax(s)")
    result = onnxfit.fix(proto, "trt-rtx", apply=["squeeze-ambiguous"])
    assert result.ok and constant(result.model, "Squeeze", 1).tolist() == [2, 3]
    assert_same(proto, result.model, N=3)
    one = {"x": weights(1, 4, 1, 1)}
    np.testing.assert_allclose(run(result.model, one)[0], run(proto, one)[0][None], rtol=1e-6)


def test_a_runtime_that_takes_any_rank_keeps_the_node():
    result = onnxfit.fix(pooled("y = Softmax(s)"), "onnxruntime", apply=["squeeze-ambiguous"])
    assert result.ok and not result.rewrites
