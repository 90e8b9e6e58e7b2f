import numpy as np
import pytest
from hypothesis import HealthCheck, settings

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
