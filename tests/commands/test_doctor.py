import base64
import hashlib
import json
from pathlib import Path

from onnxfit.runtimes import environment, installs

NATIVE = "onnxruntime/capi/onnxruntime_pybind11_state.so"


def fake_install(site, name, content):
    (site / NATIVE).parent.mkdir(parents=True, exist_ok=True)
    (site / NATIVE).write_bytes(content)
    (info := site / f"{name.replace('-', '_')}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "RECORD").write_text(
        f"{NATIVE},sha256={base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip('=')},1\n"
    )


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


def test_two_distributions_in_one_folder(command, tmp_path, monkeypatch):
    fake_install(tmp_path / "site", "onnxruntime-gpu", b"gpu")
    fake_install(tmp_path / "site", "onnxruntime", b"cpu")
    monkeypatch.syspath_prepend(tmp_path / "site")
    status, said = command("doctor")
    assert (
        status == 1
        and "the files of onnxruntime won" in said
        and "pip uninstall -y onnxruntime onnxruntime-gpu" in said
    )


def test_a_runtime_that_aborts_on_import(command, tmp_path, monkeypatch):
    (fake := tmp_path / "fake_probe.py").write_text("import os; os.abort()")
    monkeypatch.setattr(installs, "_PROBE", fake)
    status, said = command("doctor")
    assert status == 1 and "is broken" in said


def test_a_jetson_is_recognised(command, tmp_path, monkeypatch):
    (release := tmp_path / "nv_tegra_release").write_text("# R32 (release), REVISION: 7.1, GCID: 1, BOARD: t210ref\n")
    monkeypatch.setattr(environment, "TEGRA_RELEASE", release)
    facts = command("doctor --json")[1]["facts"]
    assert facts["L4T"] == "32.7.1" and facts["JetPack"].endswith("--target jetpack-4.6.1")
