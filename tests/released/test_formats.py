"""The files that a release stored are read today, and today's files hold all that those did."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from released.board import board_report
from released.outline import lost, outline, stored

needs_a_shell = pytest.mark.skipif(os.name != "posix", reason="the fake trtexec is a shell script")


@pytest.fixture
def rewritten(command, fake_tensorrt, release):
    """Removes a stored file or folder from the copy, and has today's command write it again."""

    def write(call, path):
        fake_tensorrt("10.3.0")
        if Path(path).is_dir():
            shutil.rmtree(path)
        else:
            Path(path).unlink()
        status, said = command(stored(release / "calls.json")[call]["line"])
        assert status == 0, said

    return write


def assert_holds_all(released, document):
    assert lost(outline(released), document) == []
    for key in ("format", "version", "schema_version"):
        assert document.get(key) == released.get(key)


def detector_record(path):
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["onnxfit.detector"])


def test_a_plan_is_replayed(command, release):
    assert command("fix net.onnx -t trt-10.3 --fp16 --plan plan.json -o half.onnx")[0] == 0
    graph = onnx.shape_inference.infer_shapes(onnx.load("half.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.value_info, *graph.output]}
    computed = {node.op_type: types[node.input[0]] for node in graph.node if node.op_type != "Cast"}
    assert (computed["MatMul"], computed["Tanh"]) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)


def test_detector_metadata_is_obeyed(rewritten, release):
    """The record's mean, deviation and BGR are not the defaults, so a reader that ignores it finds other boxes."""
    rewritten("detections", "detected")
    released, today = (stored(folder / "detected/detections.json") for folder in (release, Path()))
    assert_holds_all(released, today)
    (right,), (got,) = released["pictures"], today["pictures"]
    assert [box["name"] for box in got["detections"]] == [box["name"] for box in right["detections"]] != []
    for a, b in zip(right["detections"], got["detections"]):
        np.testing.assert_allclose([*b["xyxy"], b["conf"]], [*a["xyxy"], a["conf"]], atol=0.02)


def test_detector_metadata_is_written(rewritten, release):
    rewritten("adapted", "adapted")
    assert detector_record(release / "adapted/model.onnx").items() <= detector_record("adapted/model.onnx").items()


def test_an_engine_record_is_read(command, release):
    status, document = command("inspect net.engine --json")
    facts = {key: value for key, value in stored("net.engine.json").items() if key not in ("format", "version")}
    assert status == 0 and {key: document["engine"][key] for key in facts} == facts


@pytest.mark.parametrize(
    "call, written, file",
    [
        ("plan", "plan.json", "plan.json"),
        ("engine", "net.engine.json", "net.engine.json"),
        ("bundle", "bundle", "bundle/bundle.json"),
    ],
)
def test_what_is_written_today_holds_all_that_was_released(rewritten, release, call, written, file):
    rewritten(call, written)
    assert_holds_all(stored(release / file), stored(file))


@needs_a_shell
@pytest.mark.parametrize("fault, report", [("", "passed-report.json"), ("parser", "failed-report.json")])
def test_the_script_of_today_checks_a_released_bundle(rewritten, release, fault, report):
    shutil.copytree("bundle", "released")
    rewritten("bundle", "bundle")
    shutil.copy("bundle/board.py", "released")
    today = board_report("released", fault)
    assert_holds_all(stored(report), today)
    assert (today["ok"], today["samples"]) == (stored(report)["ok"], stored(report)["samples"])


def test_a_board_report_is_explained_for_its_target(command, release):
    status, failed = command("explain failed-report.json --json")
    assert status == 0 and ["--target trt-8.2" in entry["command"] for entry in failed["entries"]] == [True]
    status, passed = command("explain passed-report.json --json")
    assert status == 0 and [entry["command"] for entry in passed["entries"]] == [""]
