"""Each process that imports ONNX Runtime has its telemetry switched off by then."""

import os
import subprocess
import sys

import onnx
import pytest
from support import model

WATCHER = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        with open(os.environ["IMPORT_LOG"], "a") as log:
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), file=log)

sys.addaudithook(watch)
"""
FIX = "-m onnxfit fix m.onnx -t trt-8.2 -o out.onnx"


@pytest.mark.parametrize(
    ("line", "given", "seen"),
    [(FIX, None, "1"), ("-m onnxfit doctor", None, "1"), ("-c __import__('onnxfit').doctor()", None, "1"), (FIX, "yes", "yes")],
)  # fmt: skip
def test_it_is_off_unless_the_user_has_set_it(tmp_path, line, given, seen):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    onnx.save(model("float[N] x", "y = Relu(x)"), tmp_path / "m.onnx")
    variables = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    variables |= {"IMPORT_LOG": str(tmp_path / "log"), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    variables |= {"ORT_DISABLE_TELEMETRY": given} if given else {}
    subprocess.run([sys.executable, *line.split()], cwd=tmp_path, env=variables, check=True, capture_output=True)
    assert set((tmp_path / "log").read_text().split()) == {seen}
