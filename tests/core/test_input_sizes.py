"""The search for sizes at which a model runs."""

import pytest
from support import model, weights

import onnxfit
from onnxfit import limits
from onnxfit.files.read import open_model
from onnxfit.verify.memory import peak_bytes
from onnxfit.verify.sizes import SizeSearch, by_symbol
from onnxfit.verify.stand_ins import infer_all

ATTENTION = "k = Transpose<perm=[0,2,1]>(x) s = MatMul(x, k) p = Softmax(s) a = MatMul(p, x)"


def graph_of(proto):
    return infer_all(open_model(proto).load()).graph


@pytest.mark.parametrize(
    ("last", "operand"),
    [
        ("y = Add(a, c)", weights(77, 4)),
        ("y = Reshape(a, c)", [0, 7, 44]),
        ("y = Reshape(a, c)", [0, 77, -1]),
        ("y = MatMul(c, a)", weights(2, 77)),
        ("y = Concat<axis=2>(a, c)", weights(1, 77, 1)),
    ],
)
def test_a_length_that_the_graph_demands_is_found(last, operand):
    verification = onnxfit.simplify(model("float[B,T,4] x", f"{ATTENTION} {last}", c=operand)).verification
    assert (verification.status, verification.samples[0].shapes["x"]) == ("verified", [1, 77, 4])


def test_the_side_of_an_image_is_found_behind_its_patches():
    body = "p = Conv<strides=[14,14]>(x, w) y = Add(p, table)"
    proto = model("float[N,1,H,W] x", body, w=weights(1, 1, 14, 14), table=weights(37, 11))
    verification = onnxfit.simplify(proto).verification
    assert (verification.status, verification.samples[0].shapes["x"]) == ("verified", [1, 1, 518, 154])


def test_the_peak_counts_only_tensors_that_are_alive_together():
    graph = graph_of(model("float[B,T,4] x", ATTENTION, outputs="a"))
    sizes = dict(zip(graph.inputs[0].dims, (1, 1000)))
    assert peak_bytes(graph, by_symbol(sizes)) == 4 * (1000 * 4 + 2 * 1000 * 1000)


@pytest.mark.parametrize(("body", "reaches"), [(ATTENTION, 1024), ("a = Relu(x)", 16000)])
def test_no_size_is_tried_that_needs_more_than_the_limit(body, reaches):
    graph = graph_of(model("float[B,T,4] x", body, outputs="a"))
    tried = list(SizeSearch(graph).first())
    assert max(peak_bytes(graph, by_symbol(sizes)) for sizes in tried) <= limits.MOST_SEARCH_BYTES
    assert max(max(sizes.values()) for sizes in tried) == reaches


def test_a_model_that_is_too_large_at_any_size_is_not_run():
    body = "e = Expand(x, s) y = ReduceSum(e)"
    result = onnxfit.simplify(model("float[N,1,1] x", body, s=[1, 100_000, 100_000]))
    assert (result.ok, result.verification.status) == (True, "unverified")
