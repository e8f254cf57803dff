"""`penstock probe`, and what later commands make of its cache."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import BUILD, POLICIES, ROOT, awkward, need
from test_faults import fake_host, refusal

from bench.models import RECENT_TYPES, TYPES, Spec

MIB = 1 << 20
TIMED_TYPES = {*TYPES, *RECENT_TYPES} - {"MXFP4"}
SMALL = Spec(type="Q8_0", n_layers=4, width=64, ffn_width=128, n_vocab=336)


def cache_of(program):
    return program.home / ".cache/penstock/profile.json"


def write_cache(program, text):
    cache_of(program).parent.mkdir(parents=True, exist_ok=True)
    cache_of(program).write_text(text)


def probe(program, *flags, **options):
    done = program("probe", "--device", program.device, "--json", *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_cpu_and_disk_are_measured_and_then_used(penstock, make_model):
    found = probe(penstock, "-t", 1)
    assert (found["simulated"], found["gpu"], found["topology"]["threads"]) == (False, None, 1)
    assert set(found["cpu"]["types"]) == TIMED_TYPES
    assert all(rate > 0 for rates in found["cpu"]["types"].values() for rate in rates.values())
    assert min(found["dram_rate"], found["cpu"]["attention_rate"], found["disk"]["disk_rate"]) > 0
    assert list(cache_of(penstock).parent.iterdir()) == [cache_of(penstock)]
    stored = json.loads(cache_of(penstock).read_text())
    assert (stored["machines"][0]["cpu"], stored["disks"]) == (found["cpu"], [found["disk"]])

    def predicted(threads):
        stats = penstock.generate(make_model(SMALL), "abc", "-t", threads).stats
        assert stats["rates"]["disk"] == found["disk"]["disk_rate"]
        return stats["prefill"]["predicted_seconds"]

    assert predicted(1) == predicted(1)
    assert predicted(2) != predicted(2)  # timed at each load


@pytest.mark.sanitized
@pytest.mark.parametrize(("policy", "link_rate"), list(zip(POLICIES, (3e9, 12e9), strict=True)))
def test_the_link_is_timed_by_its_copies(emulated, make_model, policy, link_rate):
    settings = {"ORDER": policy, "LINK_RATE": link_rate, "KERNEL_SECONDS": 1e-5}
    found = probe(emulated, env={f"PENSTOCK_EMU_{name}": settings[name] for name in settings})
    gpu = found["gpu"]
    assert found["simulated"] and found["warnings"] == {}
    assert [gpu["link_rate"], gpu["staging_rate"]] == pytest.approx([link_rate] * 2, rel=1e-4)
    assert gpu["unit_seconds"] == pytest.approx(5e-5, rel=1e-4)  # its sample is five kernels
    assert gpu["handover_seconds"] == pytest.approx(1e-5, rel=1e-2)  # and this, one
    assert gpu["shared_rate"] > 0 and set(gpu["types"]) == TIMED_TYPES
    run = emulated.generate(make_model(SMALL), "abc", "-ngl", 0)
    assert run.stats["rates"]["link"] == gpu["link_rate"]


@pytest.mark.sanitized
def test_simulated_figures_are_labelled_and_kept_from_the_real_program(
    emulated, penstock, make_model
):
    done = emulated("probe")
    assert done.returncode == 0 and done.stdout.startswith("simulated: "), done.stderr
    assert "25.0 GB/s pinned" in done.stdout and str(cache_of(penstock)) in done.stdout
    first, second = (penstock.generate(make_model(SMALL), "abc").stats for _ in range(2))
    assert first["rates"] == {"link": 0, "disk": 0}
    assert first["prefill"]["predicted_seconds"] != second["prefill"]["predicted_seconds"]


@pytest.mark.sanitized
@pytest.mark.parametrize(("limit", "words"), [("3M", "pageable rate"), ("1K", "not timed")])
def test_a_pinning_limit_is_warned_of(emulated, limit, words):
    env = {"PENSTOCK_EMU_PIN_LIMIT": limit}
    found = probe(emulated, env=env)
    assert words in found["warnings"]["pinning"]
    assert found["topology"]["pinned_bytes"] == (3 * MIB if limit == "3M" else 0)
    assert (found["gpu"]["link_rate"] > 0) == (limit == "3M")
    assert f"warning: {found['warnings']['pinning']}\n" in emulated("probe", env=env).stdout


def test_a_gpu_on_a_forbidden_node_is_warned_of(emulated, tmp_path):
    machine = (ROOT / "tests/prefetch/two_nodes.xml").read_text()
    env = {"HWLOC_XMLFILE": tmp_path / "machine.xml"}
    env["HWLOC_XMLFILE"].write_text(machine)
    found = probe(emulated, env=env)
    assert (found["topology"]["numa_nodes"], found["topology"]["gpu_numa_node"]) == (2, 0)
    assert "numa_binding" not in found["warnings"]
    env["HWLOC_XMLFILE"].write_text(
        machine.replace('allowed_cpuset="0xff"', 'allowed_cpuset="0xf0"')
    )
    assert "another NUMA node" in probe(emulated, env=env)["warnings"]["numa_binding"]


@pytest.mark.sanitized
def test_the_disk_is_timed_on_a_large_file_or_else_a_temporary_one(emulated, tmp_path):
    def is_temporary(path):
        before = sorted(tmp_path.rglob("*"))
        done = emulated("probe", "-m", path)
        assert done.returncode == 0 and sorted(tmp_path.rglob("*")) == before, done.stderr
        return "on a temporary file" in done.stdout

    small, large = tmp_path / "small.gguf", tmp_path / "below/large.gguf"
    small.write_bytes(b"GGUF")
    with (tmp_path / "holes").open("wb") as file:
        file.truncate(64 * MIB)
    assert is_temporary(tmp_path) and is_temporary(small) and is_temporary(tmp_path / "holes")
    large.parent.mkdir()
    large.write_bytes(data := os.urandom(9 * MIB + 1))
    assert not is_temporary(large) and not is_temporary(tmp_path)
    assert large.read_bytes() == data


def test_each_disk_is_kept(emulated, tmp_path):
    need(Path("/dev/shm").stat().st_dev != tmp_path.stat().st_dev, "there is no second file system")
    disks = [probe(emulated, "-m", path)["disk"] for path in (tmp_path, "/dev/shm", tmp_path)]
    assert json.loads(cache_of(emulated).read_text())["disks"] == [disks[2], disks[1]]


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ({"direct": "open"}, "page cache"),
        ({"direct": "read"}, "page cache"),
        ({"uring": 1}, "io_uring"),
    ],
)
def test_an_awkward_disk_is_timed_as_it_would_be_read(emulated, host, words):
    done = emulated("probe", env=awkward(**host))
    assert done.returncode == 0 and words in done.stdout + done.stderr, done.stderr


@pytest.mark.sanitized
def test_refusals(penstock, emulated, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in refusal(penstock("probe", "-m", tmp_path / "absent"))
    assert "neither a file nor a folder" in refusal(penstock("probe", "-m", tmp_path / "pipe"), 2)
    assert "PENSTOCK_CACHE" in refusal(
        penstock("probe", env={"PENSTOCK_CACHE": tmp_path / "pipe/a"})
    )
    assert "--device cpu" in refusal(emulated("probe", env={"PENSTOCK_EMU_VRAM": "256K"}))
    assert not cache_of(penstock).exists()


def test_it_keeps_within_a_containers_ram(emulated, tmp_path):
    found = probe(emulated, env=fake_host(tmp_path, 50 * MIB, 0, 0))
    assert 0 < found["topology"]["pinned_bytes"] < 9 * MIB and found["warnings"] == {}
    assert "cgroup" in refusal(emulated("probe", env=fake_host(tmp_path, 34 * MIB, 0, 0)))


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("text", "words"), [('{"version": 1, "d', "damaged"), ('{"version": 9}', "newer")]
)
def test_an_unusable_cache_gets_a_notice(emulated, make_model, text, words):
    write_cache(emulated, text)
    assert words in emulated.generate(make_model(SMALL), "abc").stderr
    done = emulated("probe")
    assert done.returncode == 0 and words in done.stderr
    assert (cache_of(emulated).read_text() == text) == (words == "newer")
    assert ("kept in" in done.stdout) == (words == "damaged")


def test_the_manuals_example_cache_is_used(emulated, make_model):
    example = re.search(
        r"```json\n(.*?)```", (ROOT / "docs/guide/probe.md").read_text(), re.DOTALL
    )[1]
    write_cache(emulated, example)
    run = emulated.generate(make_model(SMALL), "abc", "-ngl", 0)
    assert run.stats["rates"] == {"link": 12e9, "disk": 3e9}


@pytest.mark.sanitized
def test_any_cuda_call_may_fail(emulated):
    """The emulator aborts if anything is left behind. A refused pin is only a limit."""
    nth, n_refused = 1, 0
    while True:
        done = emulated("probe", "--device", "cuda", env={"PENSTOCK_EMU_FAIL": nth})
        if "fired" not in done.stderr:
            break
        if done.returncode:
            n_refused += bool(refusal(done))
        else:
            assert "warning: this host pins" in done.stdout, nth
        nth += 1 + nth // 4
    assert n_refused > 10


def test_ctrl_c_leaves_nothing_behind(penstock):
    command = penstock.command("probe", "--device", "cpu")
    with subprocess.Popen(command, env=penstock.environment(), stderr=subprocess.PIPE) as child:
        while not cache_of(penstock).parent.exists() and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    assert list(cache_of(penstock).parent.iterdir()) == []


def test_the_benchmark_of_predictions_covers_every_case(emulated, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "bench.predict", "--device", "simulated-cuda", "--rounds", "1"],
        cwd=ROOT,
        env=emulated.environment({"PENSTOCK_BUILD": BUILD, "PENSTOCK_DEV_CACHE": tmp_path}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    verdicts = re.findall(r"^not judged: Q4_K_M (\w+) .* \(simulated\)$", done.stdout, re.MULTILINE)
    assert set(verdicts) == {"resident", "stream", "offload", "auto", "disk"}
    assert done.stdout.count("of the better fixed mode") == 2
    assert not cache_of(emulated).exists()
