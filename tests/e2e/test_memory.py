"""The RAM that a plan reports is taken at load, and keeps within the process's limits."""

import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from server import serving
from support import awkward

from bench.common import MIB
from bench.models import Spec

CONTEXT = 1 << 17
KV_BYTES = 128 * MIB
LONG = Spec(context=CONTEXT)
PROGRAM_BYTES = 48 * MIB  # what docs/guide/memory.md allows outside the budget


def resident_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) << 10


def ram_in_row(log, row):
    number, unit = re.search(rf"^  {row} +(?:-|\S+ \S+) +(\S+) (\S+)", log, re.MULTILINE).groups()
    return float(number) * 1024 ** ["B", "KiB", "MiB", "GiB"].index(unit)


@pytest.mark.parametrize(
    ("spec", "env"),
    [
        (LONG, None),
        (LONG, awkward(populate="old")),
        (Spec(arch="qwen3moe", n_experts=8, n_used=2, context=CONTEXT), None),
    ],
    ids=["dense", "old kernel", "mixture"],
)
def test_a_server_that_is_ready_has_its_ram(penstock, make_model, spec, env):
    # The table has three digits. A share of all RAM for requests would round the rest away.
    flags = ("-c", CONTEXT, "-np", 1, "--request-memory", "16M")
    with serving(penstock, make_model(spec), *flags, env=env) as server:
        resident, log = resident_bytes(server.process), server.log
    assert ram_in_row(log, "KV") >= KV_BYTES
    total = ram_in_row(log, "total")
    # The workspace has room for requests, which take it only while they last.
    assert total - ram_in_row(log, "workspace") <= resident <= total + PROGRAM_BYTES


def test_a_run_takes_its_ram_as_it_starts(penstock, make_model):
    """Its output is not read, so it stops long before it would have written all of its KV."""
    arguments = penstock.greedy_run(make_model(LONG), "abc", ("-c", CONTEXT), CONTEXT - 10)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "pipesize": 4096}
    with subprocess.Popen(penstock.command(*arguments), env=penstock.environment(), **pipes) as run:
        try:
            for _ in range(600):
                if resident_bytes(run) >= KV_BYTES:
                    break
                with pytest.raises(subprocess.TimeoutExpired):
                    run.wait(0.05)
            assert resident_bytes(run) >= KV_BYTES
        finally:
            run.kill()


@pytest.mark.sanitized
@pytest.mark.parametrize("env", [None, awkward(populate="old")], ids=["new", "old kernel"])
def test_taking_ram_during_a_pass_changes_no_bit(penstock, make_model, env):
    model, prompt, flags = make_model(LONG), LONG.prompt(200), ("-c", CONTEXT)
    before = penstock.generate(model, prompt, *flags, "--preload", n=8)
    during = penstock.generate(model, prompt, *flags, n=8, env=env)
    assert np.array_equal(during.logits, before.logits) and during.tokens == before.tokens


@pytest.mark.sanitized
@pytest.mark.parametrize("context", [64, CONTEXT])
def test_ram_that_cannot_be_had_ends_the_load(penstock, make_model, context):
    arguments = penstock.greedy_run(make_model(LONG), "abc", ("-c", context, "--preload"), 2)
    done = penstock(*arguments, env=awkward(populate="full"))
    assert done.returncode == 1 and not done.stdout
    assert "cannot take" in done.stderr and "--ram-budget" in done.stderr


@pytest.mark.parametrize(
    ("limit", "mib", "origin"),
    [(resource.RLIMIT_DATA, 96, "ulimit -d"), (resource.RLIMIT_AS, 160, "ulimit -v")],
)
def test_a_model_larger_than_a_ulimit_is_read_from_disk(penstock, make_model, limit, mib, origin):
    model = make_model(n_layers=140)
    assert model.stat().st_size > 156 * MIB
    free = penstock.generate(model, "abc", "-t", 2, n=3)
    capped = penstock.generate(
        model, "abc", "-t", 2, n=3, preexec_fn=lambda: resource.setrlimit(limit, (mib * MIB,) * 2)
    )
    assert origin in capped.stderr and capped.stats["plan"]["disk_bytes"] > 0
    assert np.array_equal(capped.logits, free.logits) and capped.tokens == free.tokens
