"""The first start on a card: which fast paths it keeps, what it says, and what it caches."""

import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, relative_l2

from bench.models import Spec

SPEC = Spec(type="Q4_K", n_layers=2)
PROMPT = SPEC.prompt(70)
LEFT_OUT = "fast paths left out on this GPU: "
CHECKER = BUILD / "tests/kernels/check-emulated"
SLOW_MMA = {"PENSTOCK_EMU_MMA_RATE": "1e11"}


class Card:
    """A copy of penstock-emulated with no verdict yet, whose checker is a script of the test's."""

    def __init__(self, emulated, model, folder):
        for part in ("kernels", "emulator"):
            (folder / part).mkdir()
        self.module = folder / "emulator/libpenstock-emulated.so"
        self.module.symlink_to(BUILD / "tests/emulator" / self.module.name)
        self.program = replace(emulated, path=Path(shutil.copy(emulated.path, folder)))
        self.model, self.log = model, folder / "log"
        self.checker = folder / "kernels/check-emulated"
        self.cache = emulated.home / ".cache/penstock/verdicts"
        self.script()

    def script(self, *lines):
        """The lines run before the real checker does."""
        start = ("#!/bin/sh", f'echo "$$ $*" >>{self.log}')
        self.checker.write_text("\n".join((*start, *lines, f'exec {CHECKER} "$@"\n')))
        self.checker.chmod(0o755)
        self.log.write_text("")

    def replay(self, judged="right attend-tensor", timed=""):
        """A checker that answers at once."""
        self.script(
            f'case "$*" in *--judge) echo "{judged}";; *) echo "{timed}";; esac',
            "echo done plain",
            "exit",
        )

    def run(self, **env):
        self.log.write_text("")
        return self.program.generate(self.model, PROMPT, env={"PENSTOCK_VERDICTS": None} | env)

    def start(self, **env):
        words = self.program.command(*self.program.greedy_run(self.model, PROMPT, (), 1))
        env = self.program.environment({"PENSTOCK_VERDICTS": None} | env)
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(words, env=env, text=True, start_new_session=True, **pipes)

    @property
    def errands(self):
        return [line.split()[-1] for line in self.log.read_text().splitlines()]

    @property
    def files(self):
        return sorted(self.cache.glob("*"))

    @property
    def findings(self):
        (file,) = self.files
        return {name: row["finding"] for name, row in json.loads(file.read_text())["paths"].items()}


@pytest.fixture
def card(emulated, make_model, tmp_path):
    return Card(emulated, make_model(SPEC), tmp_path)


def notices(run, words="left out"):
    return [line for line in run.stderr.splitlines() if words in line]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.sanitized
def test_a_sound_card_takes_its_paths_and_is_checked_once(card):
    first = card.run()
    assert card.errands == ["--judge", "--time"]
    # By the emulator's clock, half a chunk of the delta rule does not pay for its two launches.
    (line,) = notices(first)
    assert line.startswith(f"{LEFT_OUT}delta-chunks (slower at 17-32 rows);")
    unjudged = {name for name, finding in card.findings.items() if finding != "right"}
    assert unjudged == {"plain", "dp4a"}

    for env in ({}, {"PENSTOCK_PATHS_ON": "all"}):
        run = card.run(**env)
        assert np.array_equal(run.logits, first.logits)
        assert card.errands == [] and not notices(run)


@pytest.mark.parametrize(
    ("fault", "finding", "words"),
    [
        ("mma", "wrong", "wrong results"),
        ("mma-hang", "hung", "it hung"),
        ("mma-fault", "crashed", "it crashed"),
    ],
)
def test_a_broken_mma_is_left_out(card, penstock, fault, finding, words):
    env = {"PENSTOCK_EMU_BREAK": fault, "PENSTOCK_CHECK_SECONDS": 3}
    plain = card.run(PENSTOCK_PATHS_ON="all", PENSTOCK_PATHS_OFF="mma,routing")
    assert relative_l2(plain.logits, penstock.generate(card.model, PROMPT).logits) < 0.05
    for errands in (["--judge", "--judge", "--time"], []):
        run = card.run(**env)
        assert card.errands == errands
        assert np.array_equal(run.logits, plain.logits)
        (line,) = notices(run)
        assert line.startswith(f"{LEFT_OUT}mma ({words})")
    found = card.findings
    assert (found["mma"], found["routing"]) == (finding, "unjudged")
    assert found["attend-tensor"] == found["delta-chunks"] == "right"


def test_unchecked_a_broken_mma_spoils_the_logits(card):
    right = card.run(PENSTOCK_PATHS_ON="all")
    wrong = card.run(PENSTOCK_PATHS_ON="all", PENSTOCK_EMU_BREAK="mma")
    assert not np.allclose(wrong.logits, right.logits, atol=0.01)


def test_dp4a_stands_in_for_a_broken_mma(card):
    right = card.run(PENSTOCK_EMU_ARCH=75, PENSTOCK_PATHS_ON="all")
    run = card.run(PENSTOCK_EMU_ARCH=75, PENSTOCK_EMU_BREAK="mma")
    assert "mma (wrong results)" in run.stderr
    assert card.findings["dp4a"] == card.findings["routing"] == "right"
    assert relative_l2(run.logits, right.logits) < 0.05


def test_broken_half_precision_cores_are_left_out_of_attention(card):
    plain = card.run(PENSTOCK_PATHS_ON="all", PENSTOCK_PATHS_OFF="attend-wide,attend-tensor")
    run = card.run(PENSTOCK_EMU_BREAK="wmma")
    (line,) = notices(run)
    assert "attend-wide (wrong results), attend-tensor (wrong results)" in line
    assert "attend-large (wrong results), attend-sparse (wrong results)" in line
    assert card.findings["mma"] == card.findings["attend-rows"] == "right"
    assert np.array_equal(run.logits, plain.logits)


def test_a_slower_path_is_left_out_and_said_to_be_once(card):
    plain = card.run(PENSTOCK_PATHS_ON="all", PENSTOCK_PATHS_OFF="mma,routing")
    assert not np.array_equal(plain.logits, card.run(PENSTOCK_PATHS_ON="all").logits)
    first, second = card.run(**SLOW_MMA), card.run(**SLOW_MMA)
    assert notices(first)[0].startswith(f"{LEFT_OUT}mma (slower at 5+ rows)")
    assert not notices(second)
    assert card.findings["mma"] == "right"
    assert np.array_equal(first.logits, plain.logits)
    assert np.array_equal(second.logits, plain.logits)


def test_a_crash_while_timing_blames_that_path_and_the_rest_are_timed(card):
    card.script(
        'case "$*" in',
        "*--judge) echo right attend-rows; echo right delta-chunks;;",
        "*attend-rows*) echo wait attend-rows; kill -SEGV $$;;",
        "esac; echo done plain; exit",
    )
    assert "attend-rows (it crashed)" in card.run().stderr
    assert card.errands == ["--judge", "--time", "--time"]
    assert (card.findings["attend-rows"], card.findings["delta-chunks"]) == ("crashed", "right")


def test_a_wrong_twin_is_warned_of_at_every_start(card):
    """Nor may it condemn the path that was right, when the two meet again at real sizes."""
    card.replay("doubt mma y0 is 1, not 2\nright mma", "wrong mma its bits differ")
    for errands in (["--judge"], []):
        assert notices(card.run(), "a plain kernel was wrong")
        assert card.errands == errands and card.findings["mma"] == "right"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "penstock-check is missing"),
        ("echo no driver here >&2; exit 1", "no driver here"),
        ("echo right mma; echo busy attend-rows; kill -KILL $$", "signal (Killed)"),
        ("echo right mma; echo busy plain; kill -SEGV $$", "signal (Segmentation fault)"),
        ("echo wait plain; exec sleep 60", "no answer came in 0.1 s"),
        ("exec yes", "printed without end"),
        ("echo wrong dp4a it has none; exit", "it has none"),
    ],
)
def test_without_a_verdict_it_takes_the_twins_and_caches_nothing(card, script, cause):
    card.script(script) if script else card.checker.unlink()
    run = card.run(PENSTOCK_CHECK_SECONDS=0.1 if "sleep" in str(script) else None)
    (line,) = notices(run)
    assert line.startswith("all fast paths are left out") and cause in line
    assert not card.files
    plain = card.run(PENSTOCK_PATHS_OFF="all")
    assert card.errands == [] and not notices(plain)
    assert np.array_equal(run.logits, plain.logits)
    assert not np.array_equal(run.logits, card.run(PENSTOCK_PATHS_ON="all").logits)


def test_busy_vram_is_no_verdict(card):
    card.script(
        'case "$*" in *--judge) echo right mma; echo done mma; exit;; esac',
        "export PENSTOCK_EMU_VRAM=64M PENSTOCK_EMU_DRY=1",
        f'exec {BUILD}/kernels/check/penstock-check "$@"',
    )
    (line,) = notices(card.run())
    assert "could not be checked: the GPU has no room" in line
    assert not card.files


def test_another_driver_or_build_is_checked_anew(card):
    card.replay()
    card.run()
    (file,) = card.files
    card.run(PENSTOCK_EMU_ARCH=80)
    assert len(card.errands) == 2

    build = bytes.fromhex(json.loads(file.read_text())["gpu"]["build"])
    module = card.module.read_bytes()
    assert module.count(build) == 1
    card.module.unlink()
    card.module.write_bytes(module)  # a copy is the same build
    card.run()
    assert card.errands == []
    card.module.write_bytes(module.replace(build, build[::-1]))
    card.run()
    assert len(card.errands) == 2 and len(card.files) == 3


@pytest.mark.sanitized
def test_a_damaged_verdict_is_redone(card):
    card.replay()
    card.run()
    (file,) = card.files
    whole = file.read_text()
    for damaged in (
        whole[:-20],
        whole.replace('"version": 1', '"version": 2'),
        whole.replace("Emulated", "Another"),
        whole.replace('"right"', '"fine"'),
    ):
        assert damaged != whole
        file.write_text(damaged)
        card.run()
        assert len(card.errands) == 2 and file.read_text() == whole


def test_a_cache_that_cannot_be_written_costs_only_time(card):
    card.replay("right attend-tensor")
    (card.program.home / "file").touch()
    for env in ({"PENSTOCK_CACHE": card.program.home / "file"}, {"HOME": None}):
        run = card.run(**env)
        assert notices(run, "cannot be cached") and len(card.errands) == 2
        assert np.array_equal(run.logits, card.run(PENSTOCK_PATHS_ON="attend-tensor").logits)


def test_starts_at_once_share_one_check(card):
    card.script("sleep 0.3; echo done plain; exit")
    runs = [card.start() for _ in range(3)]
    for run in runs:
        errors = run.communicate(timeout=120)[1]
        assert run.returncode == 0, errors
    assert card.errands == ["--judge", "--time"] and len(card.files) == 1


@pytest.mark.parametrize("how", ["ctrl-c", "term", "kill"])
def test_a_check_that_is_broken_off_leaves_nothing(card, how):
    run = card.start(PENSTOCK_EMU_BREAK="mma-hang", PENSTOCK_CHECK_SECONDS=100)
    try:
        wait_until(card.log.read_text)
        child = int(card.log.read_text().split()[0])
        output = Path(f"/proc/{child}/fd/1")
        wait_until(lambda: "wait mma" in output.read_text())
        if how == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            run.send_signal(signal.SIGTERM if how == "term" else signal.SIGKILL)
        errors = run.communicate(timeout=60)[1]
    finally:
        run.kill()
    assert run.returncode == {"ctrl-c": 130, "term": 143, "kill": -9}[how], errors
    wait_until(lambda: not is_running(child))
    assert not card.files and "left out" not in errors


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("PENSTOCK_PATHS_OFF", "mma,nna", "has 'nna', which is no fast path"),
        ("PENSTOCK_PATHS_ON", "1", "some of mma,dp4a,"),
        ("PENSTOCK_CHECK_SECONDS", "soon", "not a number above 0"),
    ],
)
def test_bad_settings_are_refused(emulated, make_model, name, value, words):
    done = emulated("run", "-m", make_model(SPEC), "-p", "a", env={name: value})
    assert done.returncode == 2 and name in done.stderr and words in done.stderr


def test_a_plan_has_the_cards_steps(emulated):
    """Without the fused matmul, the 33rd row brings in cuBLAS and its f16 copy of the weights."""
    env = {"PENSTOCK_PATHS_OFF": "mma"}

    def planned(n_rows):
        words = ("plan", "--params", 1, "--vram", "12G", "-p", n_rows, "--json")
        answers = json.loads(emulated(*words, env=env).stdout)["strategies"]
        return np.array([answers[name]["first_token_s"] for name in ("stream", "llama.cpp")])

    ours, peers = planned(33) / planned(32)
    assert ours > 1.3 and peers < 1.1
    assert (planned(32) < 1.1 * planned(31)).all()


def test_the_cases_that_judge_a_path_cover_it(emulated):
    def names(*words):
        command = (BUILD / "kernels/check/penstock-check", "--list", *words)
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def types(text, family):
        lines = (line for line in text.splitlines() if line.startswith(family))
        return {line.split("/")[1].partition(":")[0] for line in lines}

    quantised = types(names(), "matmul/") - {"F32", "F16", "BF16", "F8_E4M3"}
    assert len(quantised) == 23
    for path in ("mma", "dp4a"):
        picked = names("--judge", "--paths", path)
        assert types(picked, "matmul/") >= quantised and types(picked, "grouped/") >= quantised
    traits = dict.fromkeys(("attend-wide", "attend-tensor", "attend-rows"), ("window",))
    traits["attend-large"] = ("window", "size=512", "size=576", "latent=512")
    traits["attend-sparse"] = ("size=256", "listed")
    for path, words in traits.items():
        picked = names("--judge", "--paths", path)
        assert {"f16", "q8_0"} <= types(picked, "attend/")
        assert all(word in picked for word in ("tree", *words)), path


@pytest.mark.parametrize(
    ("fault", "path", "operation", "line"),
    [
        ("wmma", "attend-tensor=8", "attention", "wrong attend-tensor attention, 32 heads"),
        ("mma", "mma", "large", "wrong mma a large matmul of Q4_0"),
    ],
)
def test_results_are_compared_at_real_sizes_too(emulated, fault, path, operation, line):
    """A first start on the emulator skips this arithmetic."""
    checker = replace(emulated, path=BUILD / "kernels/check/penstock-check")
    module = BUILD / "tests/emulator/libpenstock-emulated.so"
    words = ("--module", module, "--time", "--paths", path, operation)
    done = checker(*words, env={"PENSTOCK_EMU_BREAK": fault})
    assert done.stdout.splitlines()[-1].startswith(line)


@pytest.mark.parametrize(
    ("path", "operation"),
    [
        ("mma=8", "matmul"),
        ("attend-tensor,attend-rows", "attention"),
        ("attend-wide", "attention-wide"),
        ("attend-large=4", "attention-large"),
        ("attend-sparse=4", "attention-sparse"),
        ("delta-chunks", "delta"),
    ],
)
def test_right_results_are_accepted_at_real_sizes(emulated, path, operation):
    """The comparison comes before the timing, which would take long here."""
    checker = replace(emulated, path=BUILD / "kernels/check/penstock-check")
    module = BUILD / "tests/emulator/libpenstock-emulated.so"
    words = checker.command("--module", module, "--time", "--paths", path, operation)
    with subprocess.Popen(
        words, env=checker.environment(), stdout=subprocess.PIPE, text=True
    ) as child:
        lines = []
        while (line := child.stdout.readline()) and not line.startswith("time "):
            lines.append(line)
        child.kill()
    assert line, lines[-1:]
    assert {f"wait {name.split('=')[0]}\n" for name in path.split(",")} <= set(lines)
