"""The steps of `./dev gpu`. Their files are not named test_*, so plain pytest leaves them out."""

from dataclasses import replace

import pytest
from full_passes import Subject
from hybrids import SMALL, WIDE
from mixture_cases import MANY_EXPERTS
from support import Program

from bench.common import CACHE, CHECK_KERNELS, DEVICES, SHAPES
from bench.models import cached_model


def pytest_addoption(parser):
    parser.addoption("--simulated", action="store_true", help="use the emulator and tiny shapes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("card_only") and item.config.getoption("--simulated", False):
        pytest.skip("too long for a rehearsal")


@pytest.fixture(scope="session")
def device(request):
    return DEVICES["simulated-cuda" if request.config.getoption("--simulated", False) else "cuda"]


@pytest.fixture
def gpu(device, home):
    return Program(device.program, device.name, home)


@pytest.fixture
def check_kernels(home):
    return Program(CHECK_KERNELS, "", home, timeout=240)


@pytest.fixture(scope="session")
def wide_spec(device):
    return replace(SHAPES["tiny" if device.simulated else "70b"], n_layers=4)


@pytest.fixture(scope="session")
def wide_model(wide_spec):
    return cached_model(wide_spec, CACHE / "models")


@pytest.fixture(scope="session")
def small_mixture():
    return replace(MANY_EXPERTS, width=64, head_size=32, n_experts=16, n_used=3, skew=0)


@pytest.fixture(scope="session")
def wide_mixture(device, small_mixture):
    """Its Spec and its file."""
    spec = small_mixture if device.simulated else replace(SHAPES["30b-a3b"], n_layers=3)
    return spec, cached_model(spec, CACHE / "models")


@pytest.fixture(params=WIDE)
def hybrid(request, gpu, penstock, device):
    spec = (SMALL if device.simulated else WIDE)[request.param]
    return Subject(gpu, penstock, spec, cached_model(spec, CACHE / "models"), tile=32)
