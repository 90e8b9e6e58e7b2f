import base64
import hashlib
import json
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import onnx
import pytest
from support import model

import onnxfit
from onnxfit.interpreters import Interpreter
from onnxfit.runtimes import environment, probing

NATIVE = "onnxruntime/capi/onnxruntime_pybind11_state.so"
RELU = model("float[2] x", "y = Relu(x)")
# A FAKE onnxruntime-gpu, whose CUDA provider starts if STARTS is true at that moment.
FAKE_GPU_RUNTIME = """
__version__, preloaded = "1.22.0", False
def get_available_providers(): return ["CUDAExecutionProvider", "CPUExecutionProvider"]
def preload_dlls():
    global preloaded
    preloaded = True
class InferenceSession:
    def __init__(self, model, providers): self.providers = providers if STARTS else ["CPUExecutionProvider"]
    def get_providers(self): return self.providers
"""


def fake_install(site, name, content, url=None):
    (site / NATIVE).parent.mkdir(parents=True, exist_ok=True)
    (site / NATIVE).write_bytes(content)
    (info := site / f"{name.replace('-', '_')}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "RECORD").write_text(
        f"{NATIVE},sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},1\n"
    )
    if url:
        (info / "direct_url.json").write_text(json.dumps({"url": url}))


@pytest.fixture
def other(tmp_path):
    """The site-packages of the empty environment `tmp_path / "other env"`."""
    venv.create(tmp_path / "other env", symlinks=os.name == "posix")
    return next((tmp_path / "other env").rglob("site-packages"))


def pip_calls(problem):
    return [shlex.split(line)[3:] for line in problem.commands]


def test_a_sound_machine_and_how_another_differs(command):
    status, document = command("doctor --json")
    assert (status, document["facts"]["CPUExecutionProvider"]) == (0, "starts")
    Path("other.json").write_text(
        json.dumps(document | {"facts": document["facts"] | {"numpy": "1.19"}}), encoding="utf-16"
    )
    assert command("doctor --compare other.json --json")[1]["differences"] == {
        "numpy": [document["facts"]["numpy"], "1.19"]
    }
    assert command("doctor --compare absent.json")[0] == 2


@pytest.mark.parametrize(
    ("own", "url", "comes_back"),
    [
        ("onnxruntime-gpu", None, "onnxruntime-gpu==1.0"),
        ("onnxruntime-openvino", None, "onnxruntime-openvino==1.0"),
        ("onnxruntime-gpu", "file:///wheels/for a board.whl", "file:///wheels/for a board.whl"),
    ],
)
def test_two_distributions_in_one_folder(tmp_path, monkeypatch, own, url, comes_back):
    fake_install(tmp_path / "site", own, b"gpu", url)
    fake_install(tmp_path / "site", "onnxruntime", b"cpu")
    monkeypatch.syspath_prepend(tmp_path / "site")
    result = onnxfit.doctor()
    assert not result.ok and result.facts["onnxruntime"] == "1.0" != result.facts[own]
    assert pip_calls(*result.problems) == [["uninstall", "-y", "onnxruntime", own], ["install", comes_back]]


def test_the_plain_runtime_hides_one_further_along_the_path(tmp_path, monkeypatch):
    fake_install(tmp_path / "system", "onnxruntime-gpu", b"gpu")
    monkeypatch.syspath_prepend(tmp_path / "system")
    assert onnxfit.doctor().ok  # The other way round does no harm.
    fake_install(tmp_path / "user", "onnxruntime", b"cpu")
    monkeypatch.syspath_prepend(tmp_path / "user")
    assert pip_calls(*onnxfit.doctor().problems) == [["uninstall", "-y", "onnxruntime"]]


@pytest.mark.parametrize("line", ["fix m.onnx -t trt-8.2 -o out.onnx --json", "explain targets --json", "doctor"])
def test_any_command_gives_the_cure_once(tmp_path, line):
    fake_install(tmp_path / "site", "onnxruntime-gpu", b"gpu")
    fake_install(tmp_path / "site", "onnxruntime", b"cpu")
    onnx.save(RELU, tmp_path / "m.onnx")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    done = subprocess.run(
        [sys.executable, "-m", "onnxfit", *line.split()], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert (done.stdout + done.stderr).count("pip uninstall -y onnxruntime onnxruntime-gpu") == 1
    assert line == "doctor" or (done.returncode == 0 and json.loads(done.stdout)["ok"])


def test_a_runtime_that_aborts_on_import(tmp_path, monkeypatch):
    (fake := tmp_path / "fake_probe.py").write_text("import os; os.abort()")
    monkeypatch.setattr(probing, "_PROBE", fake)
    result = onnxfit.doctor()
    assert (result.ok, result.facts["import onnxruntime"]) == (False, "fails")
    assert [call[0] for call in pip_calls(*result.problems)] == ["uninstall", "install"]


def test_another_environment(command, tmp_path, other):
    Path("onnxruntime.py").write_text("__version__ = 'from the current folder'")
    status, document = command(["doctor", "--python", "other env", "--json"])
    assert (status, document["facts"]["import onnxruntime"], "numpy" in document["facts"]) == (1, "fails", False)
    ((python, *words),) = map(shlex.split, document["problems"][0]["commands"])
    assert Path(python).parents[1] == tmp_path / "other env" and words == ["-m", "pip", "install", "onnxruntime"]
    fake_install(other, "onnxruntime-gpu", b"gpu")
    (other / "onnxruntime/__init__.py").write_text(FAKE_GPU_RUNTIME.replace("STARTS", "True"))
    result = onnxfit.doctor(python=python)
    assert result.ok and (result.facts["onnxruntime-gpu"], result.facts["import onnxruntime"]) == ("1.0", "1.22.0")


@pytest.mark.parametrize("given", ["absent", ".", "text.txt", "true"])
def test_what_is_no_interpreter(command, given):
    Path("text.txt").write_text("no program")
    assert command(f"doctor --python {given}")[0] == 2


@pytest.mark.parametrize(
    ("starts", "ok", "needs_the_call"), [("True", True, False), ("preloaded", True, True), ("False", False, False)]
)
def test_cuda_is_probed_with_the_libraries_that_doctor_advises(
    tmp_path, monkeypatch, other, starts, ok, needs_the_call
):
    monkeypatch.setattr(environment, "_gpu", lambda: {"GPU": "a fake"})
    fake_install(other, "onnxruntime-gpu", b"gpu")
    (other / "onnxruntime/__init__.py").write_text(FAKE_GPU_RUNTIME.replace("STARTS", starts))
    result = onnxfit.doctor(python=tmp_path / "other env")
    assert (result.ok, "preload_dlls" in result.facts) == (ok, needs_the_call)
    assert ok or pip_calls(*result.problems) == [["install", "onnxruntime-gpu[cuda,cudnn]>=1.21"]]


def test_run_loads_those_libraries_too(command, monkeypatch):
    import onnxruntime

    calls = []
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append(1), raising=False)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    assert (command("run m.onnx", m=RELU)[0], calls) == (0, [])
    command("run m.onnx --provider cuda")
    assert calls == [1]


def test_an_environment_of_uv_has_no_pip(tmp_path):
    (tmp_path / "pyvenv.cfg").write_text("home = /usr/bin\nuv = 0.9.0\n")
    interpreter = Interpreter(executable="python", version="3.12.0", prefix=str(tmp_path), path=[])
    assert shlex.split(interpreter.install("a>=1")) == ["uv", "pip", "install", "--python", "python", "a>=1"]


def test_a_jetson_is_recognised(command, tmp_path, monkeypatch):
    (release := tmp_path / "nv_tegra_release").write_text("# R32 (release), REVISION: 7.1, GCID: 1, BOARD: t210ref\n")
    monkeypatch.setattr(environment, "TEGRA_RELEASE", release)
    facts = command("doctor --json")[1]["facts"]
    assert facts["L4T"] == "32.7.1" and facts["JetPack"].endswith("--target jetpack-4.6.1")
