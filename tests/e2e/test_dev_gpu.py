"""./dev gpu: its table of steps at real shapes, and rehearsals on the emulator."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import numpy as np
import pytest
from commands import call, script
from gpu import kernel_families
from support import ROOT, Program

from bench import common
from bench.gpu import results
from bench.gpu.__main__ import CLOSING_SECONDS, DISK_BYTES, SECONDS
from bench.gpu.runner import MODELS_SHARE, Limits, Runner
from bench.gpu.steps import SANITIZED_KERNELS, TARGETS, Setting, first_steps, other_steps
from bench.gpu.store import Store

ON_A_CARD = Setting("cuda", "12G", Path("peer"), "compute-sanitizer", Path("scratch"), Path("out"))
# Answers as a CUDA build of llama-bench would for the tiny shapes.
PEER_ROWS = [
    {"n_prompt": n_prompt, "n_gen": n_gen, "avg_ts": 100, "backends": "CUDA"}
    for n_prompt, n_gen in ((2, 0), (9, 0), (0, 1))
]


@pytest.fixture(scope="module")
def steps():
    return first_steps(ON_A_CARD)


@pytest.mark.quick
def test_the_most_telling_questions_come_first(steps):
    required = [step for step in steps if not step.is_optional]
    n_checks = sum(step.is_check for step in required)
    assert [step.name for step in required[n_checks - 1 :]] == [
        *("selftest", "rates by rows, dense", "rates by rows, MoE", "rates by rows, Qwen4"),
        *("link", "long prompt", "streamed rows", "double buffering"),
        "launching, waking and pinning",
    ]
    assert all(step.is_timed for step in required[n_checks - 1 :])
    assert {target.step for target in TARGETS} <= {step.name for step in required}


@pytest.mark.quick
def test_every_required_step_can_take_its_whole_limit_within_the_deadline(steps):
    shared = steps[: [step.is_timed for step in steps].index(True)]
    assert sum(step.n_cores for step in shared if step.name != "machine") <= 16
    alone = [step.seconds for step in steps if step.is_timed and not step.is_optional]
    assert max(step.seconds for step in shared) + sum(alone) <= SECONDS - CLOSING_SECONDS
    assert SECONDS == 9 * 60


@pytest.mark.quick
def test_the_real_shapes_keep_to_the_disk_and_to_eight_files(steps, tmp_path):
    every = steps + other_steps(ON_A_CARD)
    assert len({step.name for step in every}) == len(every)
    assert {name for step in every for name in (step.file, step.stdout_file) if name} <= {
        *results.FILES
    }
    assert len(results.FILES) <= 8

    store = Store(tmp_path, MODELS_SHARE * DISK_BYTES, every)
    assert all(store.fits(models) for models in store.needs.values())
    held, n_written = set(), 0
    for i, step in enumerate(steps):
        wanted = set(store.to_hold(steps[i:]))
        assert wanted >= set(store.needs[step.name])
        assert sum(model.n_bytes for model in wanted) < 25e9
        held, n_written = wanted, n_written + sum(model.n_bytes for model in wanted - held)
    assert 24e9 < n_written < 36e9


def test_each_selection_for_a_card_finds_cases(steps, home):
    names = Program(common.CHECK_KERNELS, "", home)("--list").stdout
    assert all(cases in names for _, cases in SANITIZED_KERNELS)
    counts = {}
    for step in (step for step in steps if "pytest" in step.command):
        done = call(*step.command, "--collect-only")
        assert done.returncode == 0, done.stdout
        counts[step.name] = done.stdout.count("<Function ")
    # Each case starts several processes on the card, and they must all end within the limit.
    assert len(counts) > 5 and all(1 <= n <= 6 for n in counts.values()), counts


def test_a_fault_or_a_hang_in_one_family_of_kernels_hides_no_other(tmp_path, home, monkeypatch):
    body = """case "$*" in
        --list*) echo a/1 a/2 b/1 c/1 d/1 ;;
        *" a/" | *" d/") ;;
        *" c/") exec sleep 3600 ;;
        *) echo not ok 1 - b/1; exit 1 ;;
        esac"""
    monkeypatch.setattr(kernel_families, "FAMILY_SECONDS", 3)
    checker = Program(script(tmp_path / "checker", body), "", home)
    assert kernel_families.failing_families(checker, (), "") == ["b/", "c/"]
    assert kernel_families.failing_families(checker, (), "a/") == []


@pytest.mark.parametrize("words", ["", "--all", "test"])
def test_it_fails_without_a_gpu(tmp_path, words):
    script(tmp_path / "nvidia-smi", "echo No devices were found; exit 6")
    done = call(ROOT / "dev", "gpu", *words.split(), PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert done.returncode == 1
    assert "no NVIDIA GPU" in done.stderr


def test_a_signal_ends_it_with_its_results_written_and_its_models_gone(emulated, tmp_path):
    command = [sys.executable, "-m", "bench.gpu", "--device", "simulated-cuda", "--peer", ""]
    command += ["--out", tmp_path / "out", "--scratch", tmp_path / "scratch"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as runner:
        next(line for line in runner.stdout if line.startswith("machine"))
        runner.send_signal(signal.SIGTERM)
        assert "not run: the link: the step: not run (interrupted)" in runner.stdout.read()
    assert runner.returncode == 1
    assert "not run (interrupted)" in (tmp_path / "out" / results.SUMMARY).read_text()
    assert not any((tmp_path / "scratch").iterdir())


def test_a_packed_build_finds_cublas_in_a_wheel(tmp_path, monkeypatch):
    packed, wheel = tmp_path / common.PACKED_LIBRARIES, tmp_path / "site/nvidia/cu13/lib"
    for folder in (packed, wheel):
        folder.mkdir(parents=True)
    monkeypatch.setattr(common, "BUILD", tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site")
    ours, peers = (common.library_path(x)["LD_LIBRARY_PATH"].split(":") for x in (True, False))
    assert ours == [str(packed), *peers] and str(wheel) in peers


def bare_python(folder):
    """The PATH of a Python that has only numpy."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "numpy").symlink_to(Path(np.__file__).parent)
    (packages / "numpy.libs").symlink_to(Path(np.__file__).parent.with_name("numpy.libs"))
    return f"{folder / 'bin'}:{os.environ['PATH']}"


@pytest.fixture
def rehearse(emulated, tmp_path, monkeypatch):
    """Runs ./dev gpu --simulated from a pack, on a machine with nothing else."""
    pack = tmp_path / "pack" / "pack.tar.gz"
    done = call(sys.executable, "-m", "scripts.pack", pack)
    assert done.returncode == 0, done.stderr
    assert pack.stat().st_size < 32 << 20  # so that 64 MiB hold the checkout and a peer too
    monkeypatch.delenv("PENSTOCK_PEER", raising=False)
    env = {"PATH": bare_python(tmp_path / "bare"), "PENSTOCK_PACK": pack, "OUT": tmp_path / "out"}
    env |= {"PENSTOCK_BUILD": tmp_path / "no build here", "PENSTOCK_DEV_CACHE": tmp_path / "cache"}
    return lambda *words: call(ROOT / "dev", "gpu", "--simulated", *words, cwd=tmp_path, **env)


def test_all_steps_run_from_the_pack(rehearse, tmp_path):
    done = rehearse("--all")
    assert done.returncode == 0, done.stdout + done.stderr
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert files.keys() == set(results.FILES)
    assert not any((tmp_path / "cache").iterdir())

    assert re.findall(r"^(met|missed|not \w+):", files[results.SUMMARY], re.MULTILINE) == [
        *("not run", "not run", "not judged", "not judged")
    ]
    checks, timings = files[results.CHECKS], files[results.RATES] + files[results.OVERLAP]
    assert len(re.findall(r"=+ \d+ passed", checks)) == checks.count(" -m pytest ") > 5
    assert re.findall(r"^(met|missed|not judged):", timings, re.MULTILINE) == ["not judged"] * 12
    assert "skipped: both resident targets" in timings
    assert "skipped: both targets against llama.cpp" in timings
    for output in re.split(r"^=== ", timings, flags=re.MULTILINE)[1:]:
        # `penstock bench` labels its table, and our scripts label every line.
        for part in [output] if "emulated bench -m" in output else output.splitlines():
            assert "(simulated)" in part or not re.search(r"(GB|tok)/s", part)
    assert re.search(r"huge pages: uploads +2\d\S* GB/s", timings)  # the emulator's link has 25
    assert json.loads(files[results.SELFTEST]) and json.loads(files[results.TRACE])
    assert "points simulated" in files[results.SWEEP] and "measured" not in files[results.SWEEP]


def test_a_peer_beside_the_pack_is_used_and_the_deadline_counts_from_the_start(rehearse, tmp_path):
    with tarfile.open(tmp_path / "pack" / "peer.tar.xz", "w:xz") as archive:
        archive.add(script(tmp_path / "peer", ""), "llama/bin/llama-bench")
    done = rehearse("--seconds", 1, "--out", "here")
    assert done.returncode == 1, done.stderr
    summary = (tmp_path / "here" / results.SUMMARY).read_text()
    assert "/llama/bin/llama-bench\n" in summary and "warming the peer" in summary
    assert summary.count("the step: not run (the time was up)") == len(TARGETS)


def test_the_targets_against_a_peer_are_found_in_its_steps(emulated, tmp_path):
    peer = script(tmp_path / "peer", f"echo '{json.dumps(PEER_ROWS)}'")
    steps = first_steps(Setting("simulated-cuda", "1G", peer, None, tmp_path, tmp_path))
    steps = [step for step in steps if "bench.resident" in step.command]
    found = results.Results(tmp_path / "out", "", steps, TARGETS[:2])
    Runner(steps, Limits(600, 1e9), tmp_path, found).run()
    assert [outcome.word for outcome in found.outcomes.values()] == ["passed"] * 4
    assert len(re.findall(r"not judged: \w+ prompts level .*% of the peer", found.summary())) == 2
