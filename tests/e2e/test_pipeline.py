"""Streaming itself: the same bits from every home, every wait needed, and transfer hidden."""

import json
import random
from dataclasses import replace

import pytest
from support import POLICIES

from bench.models import Spec

SPEC = Spec(type="mixed", n_layers=6)
SMALL = Spec(type="Q8_0", n_layers=4, width=64, ffn_width=128)
N_TOKENS = 3


def assert_same_bits(run, expected):
    assert run.logits.tobytes() == expected.logits.tobytes()
    assert run.tokens == expected.tokens


def assert_moves_the_plan(run):
    for phase in ("prefill", "decode"):
        for key in ("link_bytes", "disk_bytes"):
            assert run.stats[phase][key] == run.stats[phase]["passes"] * run.stats["plan"][key]


@pytest.mark.sanitized
@pytest.mark.parametrize("n_shards", [1, 3])
def test_cpu_homes_and_ring_depth_change_no_bit(penstock, make_model, n_shards):
    prompt = SPEC.prompt(9)
    expected = penstock.generate(make_model(SPEC), prompt, n=N_TOKENS)
    assert expected.stats["plan"]["disk_bytes"] == 0
    model, seen = make_model(SPEC, n_shards=n_shards), set()
    for depth, extra, threads in [(1, 0, 1), (2, 0, 2), (2, 1 << 20, 3), (3, 0, 2)]:
        flags = ("--ring-depth", depth, "-t", threads, "--ram-budget")
        budget = penstock.least_budget(model, prompt, *flags, n=N_TOKENS) + extra
        run = penstock.generate(model, prompt, *flags, budget, n=N_TOKENS)
        assert_same_bits(run, expected)
        assert_moves_the_plan(run)
        assert run.stats["plan"]["ram_bytes"] <= budget
        seen.add(run.stats["plan"]["disk_bytes"])
    assert len(seen) > 1 and 0 not in seen


@pytest.mark.sanitized
@pytest.mark.parametrize("order", [*POLICIES, "seed:1"])
def test_gpu_homes_and_ring_depth_change_no_bit(emulated, make_model, order):
    prompt, env = SMALL.prompt(5), {"PENSTOCK_EMU_ORDER": order}
    expected = emulated.generate(make_model(SMALL), prompt, "-ngl", 99, n=N_TOKENS)
    assert expected.stats["plan"]["link_bytes"] == 0
    model = make_model(SMALL, n_shards=3)
    least = emulated.least_budget(model, prompt, "-ngl", 1, "--ram-budget", n=N_TOKENS)
    placements = {
        ("-ngl", 0): (0, 4, 0),
        ("-ngl", 0, "--ring-depth", 1): (0, 4, 0),
        ("-ngl", 2, "--ring-depth", 3): (2, 2, 0),
        ("-ngl", 4): (4, 0, 0),
        ("-ngl", 1, "--ram-budget", least): (1, 0, 3),
        ("-ngl", 1, "--ram-budget", least + (100 << 10)): (1, 1, 2),
    }
    for flags, layers in placements.items():
        run = emulated.generate(model, prompt, *flags, n=N_TOKENS, env=env)
        assert tuple(run.stats["plan"]["layers"].values()) == layers
        assert_same_bits(run, expected)
        assert_moves_the_plan(run)


@pytest.mark.parametrize("flags", [(), ("--preload",)])
def test_the_first_pass_begins_while_homes_are_filling(penstock, make_model, home, flags):
    run = penstock.generate(make_model(SMALL, n_layers=12), "A", "--trace", home / "trace", *flags)
    events = json.loads((home / "trace").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    starts = {
        track: [e["ts"] for e in events if e["ph"] == "X" and e["tid"] == tracks[track]]
        for track in ("disk", "compute")
    }
    assert (min(starts["compute"]) < max(starts["disk"])) == (not flags)
    assert run.stats["prefill"]["disk_bytes"] == 0
    assert (run.stats["prefill"]["load_seconds"] > 0) == (not flags)


def test_a_gpus_work_during_the_load_counts_as_time(emulated, make_model):
    """The host's waits are then mostly for kernels, so leaving them out would inflate the rate."""
    model, flags = make_model(SMALL, n_layers=12), ("-ngl", 0, "--mode", "stream")
    prefill = emulated.generate(model, SMALL.prompt(20), *flags).stats["prefill"]
    assert prefill["seconds"] > prefill["load_seconds"] > 0


@pytest.mark.sanitized
@pytest.mark.parametrize("order", POLICIES)
@pytest.mark.parametrize("mode", ["stream", "offload", "auto"])
@pytest.mark.parametrize("extra_ram", [280 << 10, 1 << 30])
def test_loading_in_the_pass_changes_nothing(emulated, make_model, order, mode, extra_ram):
    """With units at home in every tier, and in `auto` with guests and the link at rest."""
    emulated.assume_rates(link_rate=1e6, cpu_rate=1e9)
    model, prompt, flags = make_model(SMALL, n_layers=12), SMALL.prompt(5), ("--mode", mode)
    for flag, extra in [("--vram-budget", 200 << 10), ("--ram-budget", extra_ram)]:
        flags += (flag, emulated.least_budget(model, prompt, *flags, flag, n=N_TOKENS) + extra)
    lazy, eager = (
        emulated.generate(
            model, prompt, *flags, *more, n=N_TOKENS, env={"PENSTOCK_EMU_ORDER": order}
        )
        for more in ((), ("--preload",))
    )
    layers = lazy.stats["plan"]["layers"]
    assert layers["vram"] and layers["ram"] and (layers["disk"] > 0) == (extra_ram < 1 << 20), (
        layers
    )
    assert_same_bits(lazy, eager)
    for phase in ("prefill", "decode"):
        for key in ("link_bytes", "disk_bytes", "cpu_bytes"):
            assert lazy.stats[phase][key] == eager.stats[phase][key]


@pytest.mark.parametrize("seed", range(6))
def test_random_placements(emulated, make_model, home, seed):
    """Any budgets that are accepted give the same bits, and are kept to."""
    draw = random.Random(seed)
    arch = draw.choice(["llama", "falcon", "qwen3", "gpt2"])
    spec = replace(SMALL, arch=arch, n_layers=draw.randint(5, 8), n_shards=draw.randint(1, 4))
    model, prompt, flags = make_model(spec), spec.prompt(draw.randint(3, 20)), ("-ub", 4)
    expected = emulated.generate(model, prompt, *flags, n=2)
    flags += ("--ring-depth", draw.randint(1, 3))
    for flag in ("--vram-budget", "--ram-budget"):
        least = emulated.least_budget(model, prompt, *flags, flag, n=2)
        flags += (flag, least + draw.randrange(spec.n_bytes // 2))
    env = {"PENSTOCK_EMU_ORDER": f"seed:{seed}", "PENSTOCK_EMU_REPORT": home / "report"}
    run = emulated.generate(model, prompt, *flags, n=2, env=env)
    assert_same_bits(run, expected)
    report, plan = json.loads((home / "report").read_text()), run.stats["plan"]
    assert report["peak_device_bytes"] <= plan["vram_bytes"] <= flags[-3]
    assert report["peak_pinned_bytes"] <= plan["ram_bytes"] <= flags[-1]


def test_the_copy_engine_carries_the_plans_bytes(emulated, make_model, home):
    """Counted by the emulator, so that penstock is not the judge of its own counters."""

    def uploaded(n):
        env = {"PENSTOCK_EMU_REPORT": home / "report"}
        run = emulated.generate(make_model(SMALL), "abc", "-ngl", 1, "-c", 64, n=n, env=env)
        return json.loads((home / "report").read_text()), run.stats["plan"]["link_bytes"]

    (short, per_pass), (long, _) = uploaded(2), uploaded(22)
    # What was prefetched for a pass that never came varies, by less than one pass.
    assert abs(long["uploaded_bytes"] - short["uploaded_bytes"] - 20 * per_pass) < per_pass
    assert long["device_allocations"] == short["device_allocations"] == 1


def test_a_prompt_of_many_tiles_crosses_once(emulated, make_model):
    run = emulated.generate(make_model(SMALL), SMALL.prompt(40), "-ngl", 0, "-ub", 4)
    assert run.stats["prefill"]["passes"] == 1
    assert run.stats["prefill"]["link_bytes"] == run.stats["plan"]["link_bytes"] > 0


@pytest.mark.parametrize(
    ("variable", "value", "meaning"),
    [
        ("PENSTOCK_EMU_DROP_WAIT", "copy", "the slot is free"),
        ("PENSTOCK_EMU_DROP_WAIT", "compute", "the slot is filled"),
        ("PENSTOCK_EMU_DROP_SYNC", "other", "the staging chunk has been sent"),
        ("PENSTOCK_EMU_DROP_SYNC", "main", "the logits are back"),
    ],
)
def test_every_kind_of_wait_is_needed(emulated, make_model, home, variable, value, meaning):
    """With the race detector off, so that the results alone must show it."""
    model, prompt = make_model(SMALL), SMALL.prompt(5)
    flags = ("-ngl", 0)
    if "staging" in meaning:
        flags += ("--ram-budget", emulated.least_budget(model, prompt, *flags, "--ram-budget"))
    expected = emulated.generate(model, prompt, *flags)
    outcomes = []
    for order in POLICIES:
        (home / "broken").unlink(missing_ok=True)
        done = emulated(
            *("run", "-m", model, "-p", prompt, "-n", 1, "--mode", "stream", *flags),
            *("--save-logits", home / "broken"),
            env={variable: value, "PENSTOCK_EMU_ORDER": order, "PENSTOCK_EMU_RACES": "off"},
        )
        outcomes.append(
            done.returncode == 0 and (home / "broken").read_bytes() == expected.logits.tobytes()
        )
    assert not all(outcomes), f"nothing needs the wait until {meaning}"


@pytest.mark.parametrize("stream", ["copy", "compute"])
def test_any_one_wait_of_a_pass_is_needed(emulated, make_model, stream):
    """Drops each wait in turn. Those of loading and of the last prefetch may guard nothing, and
    with more slots than one, a wait is now and then implied by the one before it."""
    spec = replace(SMALL, n_layers=3)
    command = ("run", "-m", make_model(spec), "-p", "a", "-n", 3, "--ignore-eos", "-ngl", 0)
    caught = ""
    while True:
        env = {"PENSTOCK_EMU_DROP_WAIT": f"{stream}:{len(caught) + 1}"}
        done = emulated(*command, "--mode", "stream", "--ring-depth", 1, env=env)
        if "fired" not in done.stderr:
            break
        caught += "x" if "emulator: race" in done.stderr else "."
    n_units = 2 * spec.n_layers + 1
    assert "x" * 2 * n_units in caught, caught


@pytest.mark.parametrize("resident", [0, 4])
def test_transfer_hides_behind_compute(emulated, make_model, resident):
    """On the virtual clock, with the link's rate chosen so that transfer equals compute."""
    model = make_model(SMALL, n_layers=16)

    def seconds_a_pass(*flags, link_rate):
        env = {"PENSTOCK_EMU_LINK_RATE": link_rate, "PENSTOCK_EMU_KERNEL_SECONDS": 1e-3}
        run = emulated.generate(model, "a", *flags, n=4, env=env)
        decode = run.stats["decode"]
        return decode["device_seconds"] / decode["passes"], run.stats["plan"]["link_bytes"]

    compute, _ = seconds_a_pass("-ngl", 99, link_rate=1e12)
    _, n_bytes = seconds_a_pass("-ngl", resident, link_rate=1e12)
    rate = n_bytes / compute
    overlapped, _ = seconds_a_pass("-ngl", resident, link_rate=rate)
    assert 0.99 * compute <= overlapped <= 1.15 * compute
    if not resident:  # a resident layer hides some of even a single slot's transfer
        control, _ = seconds_a_pass("-ngl", 0, "--ring-depth", 1, link_rate=rate)
        assert control >= 0.95 * 2 * compute


def spans_by_track(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return {
        name: [e for e in events if e["ph"] == "X" and e["tid"] == tid]
        for tid, name in names.items()
    }


@pytest.mark.sanitized
def test_the_trace_has_disk_link_and_compute(emulated, make_model, home):
    model, flags = make_model(SMALL), ("-ngl", 0, "--ram-budget")
    flags += (emulated.least_budget(model, "abc", *flags, n=3),)
    emulated.generate(model, "abc", *flags, "--trace", home / "trace", n=3)
    tracks = spans_by_track(home / "trace")
    units = [f"{block} {i}" for i in range(SMALL.n_layers) for block in ("attention", "FFN")]
    assert [span["name"] for span in tracks["compute"]] == 3 * [*units, "output 0"]
    for name in ("disk", "link", "compute"):
        assert {span["name"] for span in tracks[name]} >= set(units)
        for before, after in zip(tracks[name], tracks[name][1:], strict=False):
            assert before["dur"] >= 0 and before["ts"] + before["dur"] <= after["ts"] + 1e-3
