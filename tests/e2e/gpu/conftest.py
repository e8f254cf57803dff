"""The steps of `./dev gpu`. Their files are not named test_*, so plain pytest leaves them out."""

import pytest
from full_passes import Subject
from support import Program

from bench.common import CACHE, CHECK_KERNELS, DEVICES
from bench.gpu.shapes import HYBRIDS, checked_shapes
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
    return checked_shapes(device.simulated)["dense"]


@pytest.fixture(scope="session")
def wide_model(wide_spec):
    return cached_model(wide_spec, CACHE / "models")


@pytest.fixture(scope="session")
def wide_mixture(device):
    """Its Spec and its file."""
    spec = checked_shapes(device.simulated)["moe"]
    return spec, cached_model(spec, CACHE / "models")


@pytest.fixture(params=HYBRIDS)
def hybrid(request, gpu, penstock, device):
    spec = checked_shapes(device.simulated)[request.param]
    return Subject(gpu, penstock, spec, cached_model(spec, CACHE / "models"), tile=32)
