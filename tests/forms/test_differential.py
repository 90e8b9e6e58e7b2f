"""A quick run of benchmarks/differential.py."""

from importlib.util import find_spec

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
