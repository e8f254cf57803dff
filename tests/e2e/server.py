"""A server for a test, or for a module of them. bench/server.py has what it can be asked.

with serving(penstock, model, "-c", 256) as server:  # or `emulated`
    answer = server.ask("/v1/completions", {"prompt": "hi"})

@pytest.fixture(scope="module")
def server(make_model, tmp_path_factory):
    with serving(shared_program(tmp_path_factory), make_model()) as server:
        yield server
"""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import BUILD, Program

from bench.server import PATIENCE, Server


def shared_program(tmp_path_factory):
    """The `penstock` fixture, for fixtures that outlast a test."""
    return Program(BUILD / "penstock", "cpu", tmp_path_factory.mktemp("home"))


def start(program, model, *flags, env=None):
    """For a `with` block. It may still be loading."""
    device = () if "--device" in flags else ("--device", program.device)
    command = program.command("serve", "-m", model, *device, *flags)
    return Server(
        command, program.environment(env), Path(tempfile.mkdtemp(dir=program.home), "log")
    )


@contextmanager
def serving(program, model, *flags, env=None):
    """Ready when the block begins. Afterwards it must stop cleanly, so leaks fail under LSan."""
    with start(program, model, *flags, env=env) as server:
        server.said("ready:")
        yield server
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0, server.log
