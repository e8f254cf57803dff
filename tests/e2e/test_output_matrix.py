"""An output matrix that stays in one place is one matmul, with the bits that its slices give."""

import json
from dataclasses import replace

import pytest
from counts import Counter
from support import POLICIES
from test_passes import answer, draw_prompts

from bench.models import REAL_SHAPES, Spec

# Its output matrix has eight slices, which end within pages of the file.
SLICED = Spec(type="Q8_0", width=96, ffn_width=96, n_heads=3, n_kv_heads=1, n_vocab=1999)
FILES = {
    "norm first": SLICED,
    "norm last": replace(SLICED, tied=True),
    "floats": replace(SLICED, type="F16", n_shards=2),
}
ONE_SLICE = {"n_vocab": 331}


def n_matmuls(counts):
    """Launches that read weights."""
    return sum(one["launches"] for one in counts["launchers"].values() if one["weight_bytes"])


@pytest.mark.parametrize("model", ["30b-a3b", "35b-a3b"])
def test_a_real_vocabulary_costs_no_more_launches_than_a_small_one(emulated, make_model, model):
    counter, spec = Counter(emulated, make_model), replace(REAL_SHAPES[model], n_layers=4)
    real, small = (counter.passes(one, 1, n=2) for one in (spec, replace(spec, **ONE_SLICE)))
    assert [one["launches"] for one in real] == [one["launches"] for one in small]


def test_runs_of_resident_slices_are_joined_among_streamed_ones(emulated, make_model):
    """The last of them lend their room to the prompt, and move back in with the first token."""
    counter = Counter(emulated, make_model)
    spec = replace(REAL_SHAPES["8b"], n_layers=16, ffn_width=1024)
    _, first, second = counter.passes(spec, 1500, "-ub", 64, "--vram-budget", "900M", n=3)
    assert "borrows" in counter.run.stderr
    apart = counter.passes(spec, 5, "-ngl", 0, n=2)[-1]
    assert n_matmuls(first) == n_matmuls(second) < n_matmuls(apart) - 2


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("order", POLICIES)
def test_joined_and_streamed_slices_give_the_same_logits(emulated, make_model, home, name, order):
    model, prompt, report = make_model(FILES[name]), SLICED.prompt(3), home / "report"
    env = {"PENSTOCK_EMU_ORDER": order, "PENSTOCK_EMU_REPORT": report}

    def run(*flags):
        done = emulated.generate(model, prompt, *flags, n=3, env=env)
        last_pass = json.loads(report.read_text())["passes"][-1]
        return (done.logits.tobytes(), done.tokens), n_matmuls(last_pass)

    (resident, n_joined), (streamed, n_apart) = run("-ngl", 99), run("-ngl", 0)
    assert resident == streamed and n_apart - n_joined == 7


@pytest.mark.sanitized
@pytest.mark.parametrize("order", POLICIES)
def test_any_share_of_resident_slices_gives_the_same_logits(emulated, make_model, order):
    model, prompt = make_model(FILES["norm last"]), SLICED.prompt(40)
    flags, env = ("-ub", 4), {"PENSTOCK_EMU_ORDER": order}
    expected = emulated.generate(model, prompt, *flags, "-ngl", 99, n=3)
    least = emulated.least_budget(model, prompt, *flags, "--vram-budget", n=3)
    lent = False
    for tenths in range(3, 11):
        budget = least + model.stat().st_size * tenths // 10
        run = emulated.generate(model, prompt, *flags, "--vram-budget", budget, n=3, env=env)
        assert (run.logits.tobytes(), run.tokens) == (expected.logits.tobytes(), expected.tokens)
        lent |= "borrows" in run.stderr
    assert lent


@pytest.mark.parametrize("name", FILES)
def test_the_cpu_joins_slices_in_ram(penstock, make_model, home, name):
    model, prompt, trace = make_model(FILES[name]), SLICED.prompt(3), home / "trace"

    def run(*flags):
        done = penstock.generate(model, prompt, "--trace", trace, *flags, n=2)
        events = json.loads(trace.read_text())["traceEvents"]
        names = [event["name"] for event in events if event["name"].startswith("output")]
        return done.logits.tobytes(), done.tokens, names

    *resident, names = run()
    *from_disk, _ = run("--ram-budget", penstock.least_budget(model, prompt, "--ram-budget", n=2))
    assert resident == from_disk
    # Each is read once, and the first stands for all of them in the two passes.
    assert (names.count("output 0"), names.count("output 5")) == (3, 1)


def test_offloaded_slices_give_the_same_logits_from_ram_and_from_disk(emulated, make_model):
    model, prompt = make_model(FILES["norm last"]), SLICED.prompt(3)
    flags = ("--mode", "offload", "-ngl", 0)
    in_ram = emulated.generate(model, prompt, *flags, n=3)
    least = emulated.least_budget(model, prompt, *flags, "--ram-budget", n=3)
    for spare in (0, model.stat().st_size // 2):
        run = emulated.generate(model, prompt, *flags, "--ram-budget", least + spare, n=3)
        assert (run.logits.tobytes(), run.tokens) == (in_ram.logits.tobytes(), in_ram.tokens)


@pytest.mark.parametrize("name", ["norm last", "floats"])
@pytest.mark.parametrize("n_prompts", [1, 34])
def test_scores_keep_their_bits_in_every_home(emulated, make_model, name, n_prompts):
    model, prompts = make_model(FILES[name]), draw_prompts(n_prompts, 3)
    resident, streamed = (
        answer(emulated, model, prompts, "-ngl", ngl, "-np", n_prompts, max_tokens=2)[0]
        for ngl in (99, 0)
    )
    assert resident == streamed


def test_cublas_takes_the_same_shapes_in_every_home(emulated, make_model, home):
    model, report = make_model(FILES["floats"]), home / "report"

    def count(ngl):
        flags, env = ("-ngl", ngl, "-np", 34), {"PENSTOCK_EMU_REPORT": report}
        answer(emulated, model, draw_prompts(34, 1), *flags, env=env, max_tokens=2, logprobs=0)
        last_pass = json.loads(report.read_text())["passes"][-1]
        assert last_pass["rows"] == 34 and last_pass["dequantised_bytes"]
        return {name: one["launches"] for name, one in last_pass["launchers"].items()}

    assert count(99) == count(0)


@pytest.mark.parametrize("draft", ["own layer", "large tree"])
def test_drafts_and_deferred_logits_join_slices(emulated, make_model, home, draft):
    """Only a tree of over 31 tokens defers its logits, which are then made between passes."""
    spec = replace(SLICED, arch="qwen35", width=64, ffn_width=256, n_heads=2, mtp=True)
    report = home / "report"

    def run(one):
        model, env = make_model(one), {"PENSTOCK_EMU_REPORT": report}
        flags = (
            ("--draft-nodes", 2) if draft == "own layer" else ("-md", model, "--draft-nodes", 32)
        )
        done = emulated.generate(model, one.prompt(80), *flags, "-ngl", 0, n=4, env=env)
        assert done.stats["decode"]["drafted"] >= flags[-1]
        counts = json.loads(report.read_text())
        in_passes = [n_matmuls(one) for one in counts["passes"] if one["rows"] <= 2]
        between = n_matmuls(counts) - sum(map(n_matmuls, counts["passes"]))
        return max(in_passes), between

    emulated.assume_rates(1e9, 1e9)  # so that nothing is multiplied to time it
    (large, between), (small, _) = (run(replace(spec, n_vocab=n)) for n in (8000, 331))
    assert large == small
    assert 1 <= between <= 4 if draft == "large tree" else between == 0
