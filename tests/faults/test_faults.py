"""The real command in real processes, while things go wrong. Nothing may be lost, and nothing left behind."""

import os
import signal
import subprocess
import sys
import time

import onnx
import pytest
from support import assert_same, model, weights

import onnxfit

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the faults are made with POSIX signals and limits")
NET = model("float[1,300] x", "m = MatMul(x, w) y = HardSwish(m)", 14, w=weights(300, 300))
LINES = [
    "fix m.onnx -t trt-8.2 -o out/old",
    "edit m.onnx --external-data -o out/old",
    "bundle m.onnx -t trt-8.2 -o out",
]

# Python runs this on start-up. It does something once the weights are being written, or a runtime starts.
HOOK = """
import os, sys, time
if "-c" in sys.orig_argv:
    import onnxruntime
    from onnxfit.graph.weight_store import WeightStore
    chunks = WeightStore.chunks
    def stalled(store, span):
        yield from chunks(store, span)
        open("pid.part", "w").write(str(os.getpid())); os.replace("pid.part", "pid")
        time.sleep(60)
    {}
"""


@pytest.fixture
def start(tmp_path):
    for name in ("out", "temp", "hook"):
        (tmp_path / name).mkdir()
    onnx.save(NET, tmp_path / "m.onnx")
    for name in ("old", "model.onnx"):
        (tmp_path / "out" / name).write_bytes(b"old")

    def begin(line, hook=None, **options):
        (tmp_path / "hook/sitecustomize.py").write_text(HOOK.format(hook) if hook else "")
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(tmp_path / "hook"), os.environ.get("PYTHONPATH")])),
            "TMPDIR": str(tmp_path / "temp"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        return subprocess.Popen(
            [sys.executable, "-m", "onnxfit", *line.split()],
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    return begin


def assert_nothing_happened(folder, litter=False):
    kept = {
        path.name: path.is_file() and path.read_bytes()
        for path in (folder / "out").iterdir()
        if not (litter and path.name.startswith(".onnxfit-"))
    }
    assert kept == {"old": b"old", "model.onnx": b"old"} and onnx.load(folder / "m.onnx") == NET
    assert litter or not list((folder / "temp").glob("*onnxfit*"))


def worker_once_writing(folder, process):
    while not (folder / "pid").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    return int((folder / "pid").read_text())


@pytest.mark.parametrize("line", LINES)
@pytest.mark.sampled(2)
def test_a_full_disk(start, tmp_path, line):
    import resource

    process = start(line, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    said = process.communicate()[0]
    assert process.returncode == 2 and said.startswith("error: cannot write") and said.count("\n") == 1
    assert_nothing_happened(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("line", LINES)
@pytest.mark.sampled(2)
def test_ctrl_c(start, tmp_path, line, number):
    process = start(line, "WeightStore.chunks = stalled", start_new_session=True)
    worker_once_writing(tmp_path, process)
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate()[0] and process.returncode == 130
    assert_nothing_happened(tmp_path)


@pytest.mark.parametrize("victim", ["worker", "supervisor", "both"])
def test_a_kill_during_writing(start, tmp_path, victim):
    process = start(LINES[0], "WeightStore.chunks = stalled", start_new_session=True)
    worker = worker_once_writing(tmp_path, process)
    os.kill({"worker": worker, "supervisor": process.pid, "both": -process.pid}[victim], signal.SIGKILL)
    said = process.communicate()[0]
    assert victim != "worker" or (process.returncode == 2 and "was killed" in said)
    assert_nothing_happened(tmp_path, litter=victim != "worker")
    assert victim == "both" or len(list((tmp_path / "out").iterdir())) == 2


@pytest.mark.parametrize("crash, name", [("os.abort()", "SIGABRT"), ("__import__('ctypes').string_at(0)", "SIGSEGV")])
def test_a_native_library_that_aborts(start, tmp_path, crash, name):
    process = start(f"{LINES[0]} --json", f"onnxruntime.InferenceSession = lambda *a, **k: {crash}")
    said = process.communicate()[0]
    assert process.returncode == 2 and f"aborted the process ({name})" in said and '"ok": false' in said
    assert_nothing_happened(tmp_path)


@pytest.mark.parametrize("fault", [None, "WeightStore.chunks = stalled"])
@pytest.mark.parametrize(
    "line", ["fix m.onnx -t trt-8.2 -o m.onnx", "edit m.onnx --external-data --outputs y -o m.onnx"]
)
def test_the_output_is_the_input_and_that_has_a_data_file(start, tmp_path, line, fault):
    onnx.save(onnx.load(tmp_path / "m.onnx"), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    process = start(line, fault, start_new_session=True)
    if fault:
        worker_once_writing(tmp_path, process)
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert (
        process.returncode == (-signal.SIGKILL if fault else 0)
        and (tmp_path / "m.onnx.data").read_bytes() == weights(300, 300).tobytes()
    )
    assert_same(NET, onnx.load(tmp_path / "m.onnx"))


@pytest.mark.parametrize("step", ["repairing", "writing", "verifying"])
@pytest.mark.parametrize("rows", [2, 300])
def test_a_source_that_is_replaced_at_any_step(tmp_path, step, rows):
    first, second = (
        model(f"float[1,{rows}] x", "y = MatMul(x, w)", w=weights(rows, rows, seed=seed)) for seed in (0, 1)
    )
    onnx.save(first, path := tmp_path / "m.onnx"), onnx.save(second, tmp_path / "new")
    with pytest.raises(onnxfit.ModelFileError, match="changed while"):
        onnxfit.fix(path, "trt-8.2", path, progress=lambda now: now == step and (tmp_path / "new").replace(path))
    assert onnx.load(path) == second and [entry.name for entry in tmp_path.iterdir()] == ["m.onnx"]
