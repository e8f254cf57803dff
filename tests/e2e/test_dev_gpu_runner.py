"""The runner of ./dev gpu, on steps that misbehave."""

import os
import random
from dataclasses import replace

import pytest

from bench.gpu.job import KEPT_BYTES, live_groups
from bench.gpu.results import CHECKS, SUMMARY, Results, Target
from bench.gpu.runner import CONTEXT_BYTES, MODELS_SHARE, Limits, Runner
from bench.gpu.step import Outcome, Step
from bench.models import Spec

pytestmark = pytest.mark.quick

FOR_EVER = 3600
ROOMY = Limits(FOR_EVER, 1e9)
# Prints its session, and leaves two processes there: one in a group of its own, and one deaf.
STRAYS = "echo $$; set -m; sleep 3600 & set +m; trap '' TERM INT; sleep 3600 &"


def step(name, script, seconds=FOR_EVER, **fields):
    return Step(name, seconds, ("bash", "-c", script), CHECKS, **fields)


@pytest.fixture
def run(tmp_path):
    def run(steps, limits=ROOMY):
        (tmp_path / "scratch").mkdir()
        results = Results(tmp_path / "out", "title", steps, [])
        Runner(steps, limits, tmp_path / "scratch", results).run()
        return results

    return run


def words(results):
    return [results.outcome(step.name).word for step in results.steps]


def test_a_step_that_fails_crashes_or_hangs_costs_only_itself(run, tmp_path):
    summary = tmp_path / "out" / SUMMARY
    results = run(
        [
            step("fails", "echo why; exit 7"),
            step("crashes", "echo before; kill -SEGV $$"),
            step("hangs", f"{STRAYS} wait", seconds=1),
            step("leaves", STRAYS),
            Step("absent", FOR_EVER, ("/no/such/program",), CHECKS),
            step("reads", f"cat {summary}"),
        ]
    )
    assert words(results) == ["failed", "crashed", "stopped", "passed", "failed", "passed"]
    for name in ("hangs", "leaves"):
        assert not live_groups(int(results.outcome(name).output))
    assert "crashed (Segmentation fault)" in results.outcome("reads").output  # written as it went
    log = (tmp_path / "out" / CHECKS).read_text()
    assert "\nwhy\n" in log and "\nbefore\n" in log and "No such file" in log


def test_the_deadline_stops_what_runs_and_starts_nothing(run, tmp_path):
    steps = [step("a", "sleep 3600", is_check=True), step("b", f"touch {tmp_path}/b")]
    results = run(steps, replace(ROOMY, seconds=1))
    assert [str(outcome) for outcome in results.outcomes.values()] == [
        "not run (the time was up)",
        "stopped (the time was up)",
    ]
    assert results.status() == 1 and not (tmp_path / "b").exists()


def test_a_step_that_fills_the_disk_is_stopped_and_its_files_go(run, tmp_path):
    fills = step("fills", "head -c 3M /dev/urandom | tee $TMPDIR/file; sleep 3600")
    results = run([fills, step("next", "sleep 1.2")], replace(ROOMY, disk_bytes=4e6))
    assert str(results.outcome("fills")) == "stopped (over the bound on disk)"
    assert len(results.outcome("fills").output) < 2 * KEPT_BYTES + 100
    assert results.outcome("next").word == "passed" and not any((tmp_path / "scratch").iterdir())


def test_steps_that_share_the_card_run_together_on_cores_of_their_own(run, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("one core runs one step at a time")
    script = "touch {0}/{1}; until [ -e {0}/{2} ]; do sleep 0.01; done; grep Cpus_a /proc/$$/status"
    steps = [step(a, script.format(tmp_path, a, b), 60, n_cores=1) for a, b in ("ab", "ba")]
    results = run(steps)
    assert words(results) == ["passed", "passed"]
    assert results.outcome("a").output != results.outcome("b").output


@pytest.mark.parametrize("seed", range(3))
def test_order_solitude_and_room_hold_for_any_table(run, tmp_path, seed):
    """Each step notes its start and its end, and the models that are on disk."""
    draw, log = random.Random(seed), tmp_path / "log"
    specs = [Spec(n_layers=1, seed=i) for i in range(4)]
    script = "echo +{0} $(ls $PENSTOCK_DEV_CACHE/models 2>&-) >>{1}; sleep 0.1; echo -{0} >>{1}"
    steps = [
        step(
            str(i),
            script.format(i, log),
            n_cores=draw.choice([None, 1, 1, 999]),
            models=tuple(draw.sample(specs, draw.randrange(3))),
        )
        for i in range(7)
    ]
    n_at_once = 1 if seed == 0 else 2
    room = 2.9 * specs[0].n_bytes / MODELS_SHARE
    results = run(steps, Limits(FOR_EVER, room, (n_at_once + 0.5) * CONTEXT_BYTES))
    assert set(words(results)) == {"passed"}

    running, ended = set(), set()
    for event, *models in map(str.split, log.read_text().splitlines()):
        i = int(event[1:])
        running ^= {i}
        if event[0] == "-":
            ended.add(i)
            continue
        whole = [name for name in models if name.startswith("llama")]
        assert len(steps[i].models) <= len(whole) <= len(models) <= 2
        assert len(running) <= n_at_once
        assert ended >= {j for j in range(i) if steps[j].is_timed}
        if steps[i].is_timed:
            assert (running, ended, models) == ({i}, set(range(i)), whole)
    assert not list((tmp_path / "scratch").glob("models/*"))


def test_a_step_without_its_model_or_its_tool_is_not_run(run):
    results = run(
        [
            step("large", "true", models=(Spec(n_layers=1000),)),
            step("impossible", "true", models=(Spec(n_vocab=5),)),
            step("lacks", "true", lack="no tool"),
            step("refuses", "echo Device not supported; exit 9", refusal="not supported"),
            step("fine", "true"),
        ]
    )
    assert words(results) == ["not run"] * 4 + ["passed"]
    assert "no room" in results.outcome("large").reason
    assert "needs n_vocab of at least" in results.outcome("impossible").reason


@pytest.mark.parametrize(
    ("is_check", "is_optional", "statuses"),
    [
        (True, False, "01111"),
        (True, True, "01100"),
        (False, False, "03333"),
        (False, True, "03300"),
    ],
)
def test_the_status(tmp_path, is_check, is_optional, statuses):
    only = step("only", "", is_check=is_check, is_optional=is_optional)
    results = Results(tmp_path, "title", [only], [])
    endings = ("passed", "failed", "crashed", "stopped", "not run")
    for word, status in zip(endings, statuses, strict=True):
        results.add(only, Outcome(word))
        assert results.status() == int(status)


def test_the_summary_judges_each_target_by_its_own_line(tmp_path):
    outputs = {
        "a": Outcome("passed", output="missed: other\nmet: speed of 101%\n"),
        "b": Outcome("stopped", output="met: other\nmissed: speed of 80%\n"),
        "c": Outcome("passed", output="skipped: speed, for want of a peer\n"),
        "d": Outcome("crashed", "Aborted", output="met: other\n"),
    }
    (tmp_path / "trace.json").write_text("of an earlier run")
    steps = [step(name, "") for name in outputs]
    results = Results(tmp_path, "title", steps, [Target(n.upper(), n, "speed") for n in outputs])
    for each in steps:
        results.add(each, outputs[each.name])
    assert (
        "\nmet: A: speed of 101%\nmissed: B: speed of 80%\n"
        "not run: C: skipped: speed, for want of a peer\nnot run: D: the step: crashed (Aborted)\n"
    ) in (tmp_path / SUMMARY).read_text()
    assert not (tmp_path / "trace.json").exists()
