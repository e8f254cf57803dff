"""Fixtures for tests of the built programs, which are in $PENSTOCK_BUILD (default: build/).

    from support import POLICIES, need, relative_l2

    from bench.models import Spec  # bench/models/spec.py lists the fields

    @pytest.mark.sanitized  # run again under ASan and UBSan
    def test_example(penstock, emulated, make_model):
        spec = Spec(arch="qwen2", type="Q4_K", n_layers=4)
        model = make_model(spec)  # or make_model(type="Q8_0"); shared, so copy before damaging

        done = penstock("tokenize", "-m", model, "-p", "hi", env={"NAME": "value"})
        assert done.returncode == 0  # a CompletedProcess; text=False gives bytes

        cpu = penstock.generate(model, spec.prompt(40), "--ram-budget", "8M", n=3)
        gpu = emulated.generate(model, spec.prompt(40), env={"PENSTOCK_EMU_ORDER": POLICIES[0]})
        assert relative_l2(gpu.logits, cpu.logits) < 0.05  # also .stats, .tokens, .stderr

Each test has its own HOME (`penstock.home`), and is offline unless its `env` names an HF_ENDPOINT.
The GPU's verdict is shared by all tests, unless `env` unsets PENSTOCK_VERDICTS.
For Popen there are `penstock.command(...)` and `penstock.environment(env)`.
"""

import os
from dataclasses import replace

import pytest
from batch_jobs import SPEC, Job
from support import BUILD, Program, need

from bench.models import Spec, cached_model


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def penstock(home):
    """The real program. `generate` runs it on the CPU."""
    path = BUILD / "penstock"
    assert path.exists(), f"{path} is missing: run ./dev build"
    return Program(path, "cpu", home)


@pytest.fixture(scope="session", autouse=True)
def verdicts(tmp_path_factory):
    """Each kind of card is checked once a session, not once for each HOME or each worker."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PENSTOCK_VERDICTS", str(shared / "verdicts"))
        yield


@pytest.fixture(scope="session")
def emulated_path(verdicts, tmp_path_factory):
    """Its first start is over, so that no test's faults or limits fall on that."""
    path = BUILD / "tests" / "penstock-emulated"
    need(path.exists(), "the emulated GPU was not built: it needs the CUDA toolkit")
    done = Program(path, "cuda", tmp_path_factory.mktemp("first"))("plan", "--params", 1)
    assert done.returncode == 0 and "could not be checked" not in done.stderr, done.stderr
    return path


@pytest.fixture
def emulated(emulated_path, home):
    """The same command line on the emulated GPU."""
    return Program(emulated_path, "cuda", home)


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Gives the path of a Spec's file, or of its first shard, written once a session."""
    cache = tmp_path_factory.mktemp("models")

    def make(spec=None, **fields):
        return cached_model(replace(spec or Spec(), **fields), cache)

    return make


@pytest.fixture
def job(penstock, make_model, tmp_path):
    """A batch job on the CPU, with no files yet."""
    return Job(penstock, make_model(SPEC), tmp_path / "in.jsonl", tmp_path / "out.jsonl")
