"""Where a run's threads and memory go, when hwloc is told that CPUs 0 and 1 are two nodes."""

import fcntl
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest
from mixture_cases import MIXTRAL
from support import need

TWO_NODES = {"HWLOC_SYNTHETIC": "numa:2 core:1 pu:1", "HWLOC_THISSYSTEM": "1"}
LOADED = re.compile("bounds the rate|mode: ")
REFUSED = "cannot spread memory"  # as in Docker


def look_at_a_run(program, model, *flags):
    """Once it has loaded: the nodes of its bound threads, its interleaved bytes, and its words."""
    need({0, 1} <= os.sched_getaffinity(0), "this process may not use CPUs 0 and 1")
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))  # so that it cannot finish
    command = program.command(*program.greedy_run(model, "abc", ("-t", 4, *flags), 4))
    options = {"env": program.environment(TWO_NODES), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, stdout=writer, **options) as child:
        watchdog = threading.Timer(program.timeout, child.kill)
        watchdog.start()
        try:
            said = ""
            while not LOADED.search(said):
                line = child.stderr.readline()
                assert line, said
                said += line
            proc = Path(f"/proc/{child.pid}")
            cpus = [os.sched_getaffinity(int(task.name)) for task in (proc / "task").iterdir()]
            # A kernel without NUMA has no such file, and refuses.
            maps = (proc / "numa_maps").read_text() if (proc / "numa_maps").exists() else ""
        finally:
            watchdog.cancel()
            child.kill()
            os.close(reader)
            os.close(writer)
    counts = re.findall(r"interleave\S* anon=(\d+)", maps)
    bound = sorted(min(each) for each in cpus if len(each) == 1)
    return bound, sum(map(int, counts)) * os.sysconf("SC_PAGE_SIZE"), said


def test_a_mixture_is_spread(penstock, make_model):
    bound, interleaved, said = look_at_a_run(penstock, make_model(MIXTRAL))
    assert bound == [0, 1, 1]
    assert interleaved > 0.9 * MIXTRAL.n_bytes or REFUSED in said


def test_a_dense_model_is_not(penstock, make_model):
    assert look_at_a_run(penstock, make_model())[:2] == ([], 0)


@pytest.mark.parametrize("mode", ["stream", "offload"])
def test_beside_a_gpu_memory_is_spread_only_for_the_cpu(emulated, make_model, mode):
    _, interleaved, said = look_at_a_run(emulated, make_model(MIXTRAL), "--mode", mode, "-ngl", 0)
    assert (interleaved > 0 or REFUSED in said) == (mode == "offload")
