"""A quick run of benchmarks/differential.py."""

from importlib.util import find_spec

import numpy as np
import pytest
from probes import differential, extremes
from probes.probe import Probe
from probes.running import run
from support import model, weights


@pytest.mark.parametrize("index", range(40))
def test_a_graph_keeps_its_outputs_at_the_edges(index):
    outcomes = differential.examine(f"graph-{index}", build=bool(find_spec("tensorrt_rtx")))
    assert [outcome for outcome in outcomes if outcome.result in differential.GRAVE] == []


def test_the_edges_tell_apart_what_ordinary_inputs_do_not():
    def mean(count):
        body = f"s = Shape(x) n = {count} d = Cast<to=1>(n) t = ReduceSum(x) y = Div(t, d)"
        return model("float[N] x", body, one=[1])

    safe, unsafe, feed = mean("Max(s, one)"), mean("Identity(s)"), {"x": weights(6)}
    probe = Probe("mean", "mean", safe, [(feed, run(safe, [feed])[0])])
    edges = extremes.edges_of(probe)
    assert {edge.kind for edge in edges} == {"empty", "one", "infinite", "nan"}
    assert probe.difference(unsafe) is None and differential.fault_at(edges, probe, safe) is None
    assert differential.fault_at(edges, probe, unsafe).startswith("empty")


@pytest.mark.parametrize(("inner", "is_open"), [("Exp(x)", True), ("Add(x, one)", False)])
def test_a_tie_is_undecided_only_behind_an_operator_that_may_round_otherwise(inner, is_open):
    def floored(less):
        return model("float[2] x", f"t = {inner} u = Sub(t, less) y = Floor(u)", one=1.0, less=less)

    feed = {"x": np.float32([0, 0.5])}
    probe = Probe("tie", "tie", floored(0.0), [(feed, run(floored(0.0), [feed])[0])])
    assert probe.difference(floored(1e-7)) and (probe.difference(floored(1e-7), any_rounding=True) is None) == is_open
    assert probe.difference(floored(0.7), any_rounding=True)


@pytest.mark.parametrize(("reduction", "is_compared"), [("mul", False), ("add", True)])
def test_a_scatter_that_overflows_has_no_one_answer(reduction, is_compared):
    proto = model("int32[6] x, int32[2] u", f'y = ScatterND<reduction="{reduction}">(x, i, u)', 16, i=[[0], [0]])
    feed = {"x": np.int32([1, 2, 3, 4, 5, 6]), "u": np.int32([20, 30])}
    edges = extremes.edges_of(Probe("scatter", "scatter", proto, [(feed, run(proto, [feed])[0])]))
    assert [edge.kind for edge in edges] == (["large"] if is_compared else [])
