"""Full passes: each weight crosses once, and no home of KV or tiles changes an answer."""

import json
import random
from dataclasses import replace

import pytest
from support import POLICIES, relative_l2

from bench.models import Spec

SMALL = Spec(type="Q8_0", n_layers=6, width=64, ffn_width=256, n_heads=2, n_kv_heads=1)
TILE = ("-ub", 16)
Q8_KV = ("-ctk", "q8_0", "-ctv", "q8_0")


def draw_prompts(count, length, shared=0):
    draw = random.Random(length).randrange
    prefix = [draw(SMALL.n_vocab) for _ in range(shared)]
    return [
        [*prefix, i, *(draw(SMALL.n_vocab) for _ in range(length - shared - 1))]
        for i in range(count)
    ]


def answer(program, model, prompts, *flags, env=None, **body):
    """A greedy batch: each prompt's log-probabilities and then its output's, and the stats."""
    body = {"temperature": 0, "ignore_eos": True, "echo": True, "logprobs": 1} | body
    lines = [
        {
            "custom_id": str(i),
            "method": "POST",
            "url": "/v1/completions",
            "body": body | {"prompt": p},
        }
        for i, p in enumerate(prompts)
    ]
    source, out, stats = (program.home / name for name in ("in", "out", "stats"))
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))
    out.unlink(missing_ok=True)
    flags = ("--device", program.device, "--mode", "stream", "--no-draft", "--stats", stats, *flags)
    done = program("batch", "-m", model, "-i", source, "-o", out, *flags, env=env)
    assert done.returncode == 0, done.stderr
    records = sorted(
        map(json.loads, out.read_text().splitlines()), key=lambda r: int(r["custom_id"])
    )
    choices = [record["response"]["body"]["choices"][0] for record in records]
    return [c["logprobs"]["token_logprobs"][1:] for c in choices], json.loads(stats.read_text())


@pytest.mark.parametrize(("count", "length"), [(12, 20), (1, 240)])
@pytest.mark.parametrize("max_tokens", [1, 2])
def test_each_weight_crosses_the_link_once(emulated, make_model, home, count, length, max_tokens):
    model, report = make_model(SMALL), home / "report"
    emulated.assume_rates(1e9, 1e9)  # so that nothing is uploaded to time it
    each = emulated.generate(model, "a", "-ngl", 0).stats["prefill"]["link_bytes"]
    assert each > 0.9 * model.stat().st_size
    _, stats = answer(
        emulated,
        model,
        draw_prompts(count, length),
        *("-ngl", 0, "-np", count, *TILE),
        env={"PENSTOCK_EMU_REPORT": report},
        max_tokens=max_tokens,
    )
    prefill = stats["prefill"]
    assert (prefill["tokens"], prefill["passes"], prefill["link_bytes"]) == (240, 1, each)
    assert stats["decode"]["link_bytes"] == each * (max_tokens - 1)
    assert (stats["plan"]["kv"]["vram"] > 0) == (max_tokens > 1)
    # By the emulator's own count, with the start of a pass that never comes.
    assert 0 <= json.loads(report.read_text())["uploaded_bytes"] / each - max_tokens < 0.6


@pytest.mark.parametrize(("count", "length"), [(48, 10), (1, 480)])
def test_each_weight_is_read_from_disk_once(penstock, make_model, count, length):
    model = make_model(type="F32", n_layers=16)
    budget = model.stat().st_size // 3
    _, stats = answer(
        penstock, model, draw_prompts(count, length), "--ram-budget", budget, *TILE, max_tokens=1
    )
    prefill = stats["prefill"]
    assert (prefill["tokens"], prefill["passes"]) == (480, 1)
    assert prefill["disk_bytes"] == stats["plan"]["disk_bytes"] > 2 * budget


@pytest.mark.parametrize(("kind", "limit"), [("F16", 0.005), ("Q4_K", 0.05)])
def test_company_and_prefixes_leave_an_answer_alone(penstock, make_model, kind, limit):
    model, prompts = make_model(type=kind, n_layers=3), draw_prompts(6, 90, shared=70)
    alone = [answer(penstock, model, [prompt], max_tokens=1)[0][0] for prompt in prompts]
    for flags, max_tokens in [((), 0), (("-np", 2), 1), (("-np", 6, *TILE), 3)]:
        together, stats = answer(penstock, model, prompts, *flags, max_tokens=max_tokens)
        assert stats["prefill"]["tokens"] == 64 + 6 * 26
        for ours, expected in zip(together, alone, strict=True):
            assert relative_l2(ours[:89], expected[:89]) < limit / 5  # they are about -6, not 1


@pytest.mark.sanitized
@pytest.mark.parametrize("arch", ["llama", "falcon"])
@pytest.mark.parametrize("order", POLICIES)
def test_a_large_pass_borrows_vram_and_gives_it_back(emulated, make_model, arch, order):
    spec = replace(SMALL, arch=arch, n_layers=8)
    model, prompt, env = make_model(spec), spec.prompt(90), {"PENSTOCK_EMU_ORDER": order}
    expected = emulated.generate(model, prompt, *TILE, "-ngl", 99, n=4)
    budget = emulated.least_budget(model, prompt, *TILE, "--vram-budget", n=4) + (300 << 10)
    run = emulated.generate(model, prompt, *TILE, "--vram-budget", budget, n=4, env=env)
    assert (run.logits.tobytes(), run.tokens) == (expected.logits.tobytes(), expected.tokens)

    prefill, decode, plan = (run.stats[key] for key in ("prefill", "decode", "plan"))
    lent = prefill["link_bytes"] - plan["link_bytes"]
    assert prefill["passes"] == 1 and lent > 0 and prefill["activation_bytes"] == 0
    assert decode["link_bytes"] == 3 * plan["link_bytes"] + lent
    assert plan["vram_bytes"] <= budget and "borrows" in run.stderr


def tight(emulated, model, prompt, spare, *flags, n):
    """Flags that leave only `spare` bytes of VRAM. Unless they say so, no weight is in it."""
    flags = ("-ngl", 0, *flags, "--vram-budget")
    return (*flags, emulated.least_budget(model, prompt, *flags, n=n) + spare)


def test_tiles_in_ram_overlap_both_ways(emulated, make_model):
    """On the virtual clock, a tile's way up, and its way down, each take most of a unit's time."""
    model, prompt = make_model(SMALL, ffn_width=64, n_layers=3), SMALL.prompt(320)
    tile_bytes = 16 * SMALL.width * 4
    env = {"PENSTOCK_EMU_KERNEL_SECONDS": 1e-3, "PENSTOCK_EMU_LINK_RATE": tile_bytes / 3.5e-3}

    def run(*flags):
        return emulated.generate(model, prompt, "--preload", *flags, env=env)

    near = run(*TILE)
    far = run(*tight(emulated, model, prompt, 3 * tile_bytes, *TILE, "-ngl", 99, n=1))
    single = run(*tight(emulated, model, prompt, 0, *TILE, "-ngl", 99, n=1))
    assert near.stats["prefill"]["activation_bytes"] == 0
    assert far.stats["prefill"]["activation_bytes"] > 2 * 6 * 17 * tile_bytes
    assert near.logits.tobytes() == far.logits.tobytes() == single.logits.tobytes()
    seconds = [r.stats["prefill"]["device_seconds"] for r in (near, far, single)]
    assert seconds[1] < 1.05 * seconds[0] and seconds[2] > 1.8 * seconds[0], seconds


@pytest.mark.sanitized
@pytest.mark.parametrize("types", [(), Q8_KV, ("-ctv", "q8_0")])
def test_kv_in_ram_rides_with_its_layer(emulated, make_model, types):
    model, prompts = make_model(SMALL, n_layers=4), draw_prompts(3, 45, shared=35)
    flags = ("-ngl", 0, "-np", 3, *types)
    expected, stats = answer(emulated, model, prompts, *flags, max_tokens=3)
    kv_bytes = stats["plan"]["kv"]["vram"]
    assert stats["plan"]["kv"]["ram"] == stats["decode"]["kv_bytes"] == 0

    budget = stats["plan"]["vram_bytes"] - kv_bytes // 4
    for order in POLICIES:
        env = {"PENSTOCK_EMU_ORDER": order}
        got, stats = answer(
            emulated, model, prompts, *flags, "--vram-budget", budget, env=env, max_tokens=3
        )
        assert got == expected
        assert stats["plan"]["kv"]["ram"] > 0 and stats["decode"]["kv_bytes"] > 0


@pytest.mark.parametrize("mode", ["auto", "offload"])
@pytest.mark.parametrize("layers", [0, 99])
def test_kv_in_ram_is_attended_on_the_cpu_where_that_is_quicker(emulated, make_model, mode, layers):
    spec = replace(SMALL, type="F16", n_layers=4)
    model, prompt = make_model(spec), spec.prompt(40)
    expected = emulated.generate(model, prompt, "-ngl", 99, n=4)
    flags = ("--mode", mode, "-ngl", layers, "-c", 512, "--vram-budget")
    flags += (emulated.least_budget(model, prompt, *flags, n=4),)
    for link_rate, cpu_rate in [(1e6, 1e12), (1e12, 1e6)]:
        emulated.assume_rates(link_rate, cpu_rate)
        run = emulated.generate(model, prompt, *flags, n=4)
        assert run.stats["plan"]["kv"]["ram"] > 0
        assert (run.stats["decode"]["kv_bytes"] > 0) == (link_rate > cpu_rate)
        assert relative_l2(run.logits, expected.logits) < 0.005 and run.tokens == expected.tokens


def test_with_every_weight_resident_both_ways_for_kv_are_timed(emulated, make_model):
    model, flags = make_model(SMALL), ("--mode", "auto", "-ngl", 99, "-c", 512, "--vram-budget")
    flags += (emulated.least_budget(model, "abc", *flags, n=3),)
    stats = emulated.generate(model, "abc", *flags, n=3, env={"PENSTOCK_EMU_LINK_RATE": 10}).stats
    assert stats["rates"]["link"] == pytest.approx(10, rel=0.01)
    assert stats["plan"]["kv"]["ram"] > 0 and stats["decode"]["kv_bytes"] == 0


def test_quantised_kv_is_smaller_and_close(penstock, make_model):
    model, prompt = make_model(), Spec().prompt(100)
    plain, small = (penstock.generate(model, prompt, *types, n=2) for types in ((), Q8_KV))
    assert small.stats["plan"]["kv"]["ram"] * 64 == plain.stats["plan"]["kv"]["ram"] * 34
    assert 0 < relative_l2(small.logits, plain.logits) < 0.02
    refused = penstock("run", "-m", make_model(width=64), "-p", "a", "-ctv", "q8_0")
    assert refused.returncode == 1 and "this model's have 16" in refused.stderr


def test_what_cannot_be_pinned_still_travels(emulated, make_model):
    model, prompt = make_model(SMALL, n_layers=3), SMALL.prompt(100)
    flags = tight(emulated, model, prompt, 24 << 10, *TILE, "-c", 4096, n=3)
    expected = emulated.generate(model, prompt, *flags, n=3)
    run = emulated.generate(model, prompt, *flags, n=3, env={"PENSTOCK_EMU_PIN_LIMIT": "400K"})
    assert "activations and KV pass through" in run.stderr
    assert run.stats["prefill"]["activation_bytes"] > 0 and run.stats["decode"]["kv_bytes"] > 0
    assert (run.logits.tobytes(), run.tokens) == (expected.logits.tobytes(), expected.tokens)


@pytest.mark.sanitized
def test_any_call_of_a_ferry_may_fail(emulated, make_model, home):
    """The emulator aborts if anything is left behind."""
    spec = replace(SMALL, n_layers=2, ffn_width=64)
    model, prompt, report = make_model(spec), spec.prompt(5), home / "report"
    emulated.assume_rates(1e9, 1e9)
    for n, key in [(1, "activation_bytes"), (2, "kv_bytes")]:
        flags = tight(emulated, model, prompt, 0, "-ub", 4, "-c", 512, n=n)
        run = emulated.generate(model, prompt, *flags, n=n, env={"PENSTOCK_EMU_REPORT": report})
        assert run.stats["prefill"][key] > 0
        for nth in range(1, json.loads(report.read_text())["fallible_calls"], 13):
            done = emulated(
                *emulated.greedy_run(model, prompt, flags, n), env={"PENSTOCK_EMU_FAIL": nth}
            )
            assert done.returncode == 1 or (done.returncode, done.stdout) == (0, run.stdout), (
                done.stderr
            )


def test_a_cold_prompt_of_the_whole_context_keeps_to_the_plan(emulated, make_model, home):
    spec = replace(SMALL, n_layers=2, ffn_width=64)
    model, prompt, report = make_model(spec), spec.prompt(511), home / "report"
    flags = ("-c", 512, "-ub", 128, "--vram-budget")
    budget = emulated.least_budget(model, prompt, *flags)
    run = emulated.generate(model, prompt, *flags, budget, env={"PENSTOCK_EMU_REPORT": report})
    assert run.stats["prefill"]["tokens"] == 511 and len(run.tokens) == 1
    assert json.loads(report.read_text())["peak_device_bytes"] <= budget


def test_the_plan_puts_more_sequences_in_flight_where_weights_stream(penstock, make_model):
    model, prompts = make_model(type="F32", n_layers=16), draw_prompts(40, 4)
    budget = ("--ram-budget", model.stat().st_size // 2)
    _, stats = answer(penstock, model, prompts, *budget, max_tokens=5)
    assert stats["plan"]["sequences"] == 40 and stats["decode"]["passes"] == 4
    _, stats = answer(penstock, model, prompts, *budget, "-np", 8, max_tokens=5)
    assert stats["plan"]["sequences"] == 8 and stats["decode"]["passes"] == 5 * 4
    ends_at_once = {"ignore_eos": False, "logit_bias": {"2": 100}}
    _, stats = answer(penstock, model, prompts, *budget, "-np", 40, max_tokens=60, **ends_at_once)
    assert 1 < stats["plan"]["sequences"] < 40 and stats["plan"]["ram_bytes"] <= budget[1]
