import json

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings

from onnxfit.cli.main import run

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=6, help="how many random variants each rule is tried on")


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
