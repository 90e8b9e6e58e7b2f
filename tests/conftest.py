import gc
import importlib
import json
import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from onnxfit.cli.main import run

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
pytest.register_assert_rewrite("support")
FAKES = Path(__file__).with_name("fakes")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=3, help="how many random variants each rule is tried on")
    parser.addoption("--every-case", action="store_true", help="also the cases that the mark `sampled` leaves out")


def pytest_collection_modifyitems(config, items):
    seen, kept = Counter(), []
    for item in items:
        mark, test = item.get_closest_marker("sampled"), item.nodeid.partition("[")[0]
        if not mark or config.getoption("every_case") or seen[test] % mark.args[0] == 0:
            kept.append(item)
        seen[test] += 1
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_collection_finish():
    gc.freeze()  # Every full collection would otherwise walk all of PyTorch.


def pytest_generate_tests(metafunc):
    if "random" in metafunc.fixturenames:
        metafunc.parametrize("random", range(metafunc.config.getoption("seeds")), indirect=True)


@pytest.fixture
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command in a scratch folder. Models among the keywords are saved there as NAME.onnx."""
    monkeypatch.chdir(tmp_path)

    def call(line, **models):
        for name, proto in models.items():
            onnx.save(proto, f"{name}.onnx")
        arguments = line.split() if isinstance(line, str) else line
        status, (out, err) = run(arguments), capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out + err

    return call


@pytest.fixture
def fake_tensorrt(monkeypatch):
    """Installs the FAKE TensorRT of some version and a FAKE GPU, here and in child processes."""

    def install(version):
        monkeypatch.setenv("FAKE_TENSORRT", version)
        monkeypatch.setenv("PYTHONPATH", str(FAKES / "library"), prepend=os.pathsep)
        monkeypatch.syspath_prepend(FAKES / "library")
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", importlib.import_module("fakes.fake_cuda"))
        sys.modules.pop("tensorrt", None)
        return importlib.import_module("tensorrt")

    yield install
    sys.modules.pop("tensorrt", None)


@pytest.fixture
def detector():
    return importlib.import_module("tiny_detectors").build


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for index, size in enumerate([(96, 54), (70, 70)]):
        blotches = np.random.default_rng(index).integers(0, 256, (9, 12, 3), np.uint8)
        Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC).save(folder / f"{index}.png")
    return folder
