"""The parts of the benchmarks that could bend a figure unnoticed. CI also runs each benchmark at a tiny size."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import model, weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def test_only_the_named_blocks_of_a_page_change(script, tmp_path):
    page, text = (
        tmp_path / "page.md",
        "a\n<!-- benchmark one -->\n{}<!-- end -->\nb\n<!-- benchmark two -->\nold\n<!-- end -->\n",
    )
    page.write_text(text.format("old\n"))
    for _ in range(2):
        script("pages").write_blocks([page], {"one": "| \\1 |\n"})
        assert page.read_text() == text.format("\n| \\1 |\n\n")
    with pytest.raises(LookupError, match="three"):
        script("pages").write_blocks([page], {"one": "newer\n", "three": ""})
    assert "newer" not in page.read_text()


def test_a_table_is_read_back_from_among_other_lines(script):
    table = script("measure").markdown(["Release", "fix: right"], [["rtx", 3], ["7.1", ""]])
    assert script("measure").rows_of(f"== refused\n\n{table}\n") == [
        {"Release": "rtx", "fix: right": "3"},
        {"Release": "7.1", "fix: right": ""},
    ]


def test_the_work_of_a_grandchild_counts(script):
    """onnxfit runs a command in a second process."""
    work = "import time\nwhile time.process_time() < 0.3: pass"
    cost = script("measure").measure(
        [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {work!r}])"]
    )
    assert cost.status == 0 and cost.seconds >= 0.29


def test_an_endless_tool_is_stopped_and_a_failing_one_is_not(script):
    assert script("measure").measure([sys.executable, "-c", "while True: pass"], most_seconds=1).was_stopped
    failed = script("measure").measure([sys.executable, "-c", "raise SystemExit(3)"])
    assert failed.status == 3 and not failed.was_stopped


def test_results_are_judged_by_their_numbers(script, tmp_path, capsys, monkeypatch):
    bodies = {"original": "a = Identity(x) y = Relu(a)", "right": "y = Relu(x)", "wrong": "y = Abs(x)"}
    for name, body in bodies.items():
        onnx.save(model("float[8] x", body), tmp_path / f"{name}.onnx")
    np.savez(tmp_path / "original.npz", x=weights(8))
    monkeypatch.setattr(script("assess"), "TIMED_SECONDS", 0)
    script("assess").main(
        tmp_path / "original.onnx", [tmp_path / f"{name}.onnx" for name in ("right", "wrong", "broken")]
    )
    original, *results = json.loads(capsys.readouterr().out).values()
    assert original["nodes"] == 2
    assert [(entry["verdict"], entry.get("nodes")) for entry in results] == [
        ("right", 1),
        ("wrong", 1),
        ("broken", None),
    ]


def test_a_failed_result_counts_as_the_original(script):
    simplifiers = script("simplifiers")
    verdicts = {"a": ("right", 7), "b": ("wrong", 1), "c": ("broken", 0)}
    results = {tool: simplifiers.Assessment(*verdict) for tool, verdict in verdicts.items()}
    trials = [simplifiers.Trial("net", simplifiers.Assessment("right", 10), results, {})]
    assert [simplifiers.total_nodes(trials, tools) for tools in (["a"], ["b"], ["c"], ["a", "b", "c"])] == [
        7,
        10,
        10,
        7,
    ]
