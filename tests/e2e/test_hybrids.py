"""Recurrent states and windows give the same answers wherever they live, and however reused."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hybrid_cases import TINY
from hybrid_jobs import TOLERANCE, alone, answer, assert_alike, draw
from serve_cases import COMPLETIONS, greedy
from server import serving
from support import POLICIES, relative_l2

KINDS = ["qwen35", "gpt-oss"]


@pytest.mark.parametrize("name", TINY)
def test_decoding_agrees_with_one_pass(penstock, make_model, name):
    """Far enough for a window's ring to wrap."""
    spec, n_prompt, n = TINY[name], 5, 150
    model = make_model(spec)
    ids = penstock("tokenize", "-m", model, "-p", spec.prompt(n_prompt)).stdout
    prompt, tokens = json.loads(ids), penstock.generate(model, spec.prompt(n_prompt), n=n).tokens
    (decoded,) = alone(penstock, model, [prompt], n=n).logprobs
    scored = answer(penstock, model, [prompt + tokens], n=0, echo=True)
    assert scored.stats["prefill"]["passes"] == 1
    gaps = np.subtract(scored.logprobs[0]["token_logprobs"][n_prompt:], decoded["token_logprobs"])
    assert np.abs(gaps).max() < TOLERANCE


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "mode", "order"),
    [
        ("qwen35", "stream", POLICIES[0]),
        ("qwen35moe", "auto", POLICIES[1]),
        ("gpt-oss", "stream", POLICIES[1]),
    ],
)
def test_the_least_vram(penstock, emulated, make_model, name, mode, order):
    model, prompt = make_model(TINY[name]), TINY[name].prompt(62)
    flags = ("--mode", mode, "-ub", 16, "--vram-budget")
    least = emulated.least_budget(model, prompt, *flags, n=5)
    run = emulated.generate(model, prompt, *flags, least, n=5, env={"PENSTOCK_EMU_ORDER": order})
    expected = penstock.generate(model, prompt, n=5)
    assert run.stats["plan"]["kv"]["ram"] > 0 and run.stats["plan"]["vram_bytes"] <= least
    assert run.tokens == expected.tokens and relative_l2(run.logits, expected.logits) < 0.005


@pytest.mark.parametrize("name", KINDS)
def test_only_the_layers_that_attend_to_all_grow_with_the_context(penstock, make_model, name):
    spec = replace(TINY[name], context=8192)
    small, large = (
        penstock.generate(make_model(spec), "abc", "-c", context, n=2).stats["plan"]["kv"]["ram"]
        for context in (4096, 8192)
    )
    assert large - small == spec.n_layers // 2 * 4096 * 2 * spec.kv_heads * spec.head * 2


@pytest.mark.sanitized
@pytest.mark.parametrize("name", KINDS)
def test_a_batch_reuses_a_prefix(penstock, make_model, name):
    model, prompts = make_model(TINY[name]), [draw(70) + draw(10, seed) for seed in range(5)]
    flags = ("-ctk", "q8_0", "-ub", 24)
    expected = alone(penstock, model, prompts, *flags, n=4)
    assert expected.stats["prefill"]["tokens"] == 5 * 80
    # One at a time, it is the second that shows where a checkpoint is wanted.
    for n_parallel, n_whole in [(5, 1), (2, 1), (1, 2)]:
        run = answer(penstock, model, prompts, *flags, "-np", n_parallel, "--no-draft", n=4)
        assert run.stats["prefill"]["tokens"] == n_whole * 64 + 5 * 16
        assert_alike(run.logprobs, expected.logprobs)


@pytest.mark.parametrize("name", KINDS)
def test_the_server_keeps_a_chat_through_a_side_request(penstock, make_model, name):
    model, first = make_model(TINY[name]), draw(110)
    prompts = [first, draw(110, seed=1), first[:104] + draw(40), first[:104] + draw(40) + draw(9)]
    with serving(penstock, model, "-np", 1, "-t", 1) as server:
        replies = [server.ask(COMPLETIONS, greedy(p, 30, logprobs=0)) for p in prompts]
    cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
    assert cached == [0, 0, 96, 128]
    logprobs = [reply["choices"][0]["logprobs"] for reply in replies]
    assert_alike(logprobs, alone(penstock, model, prompts, n=30).logprobs)


@pytest.mark.parametrize("name", KINDS)
def test_chat_goes_on_from_checkpoints(penstock, make_model, home, name):
    """The template drops replies, as those of reasoning models drop most of each."""
    model, turns = make_model(TINY[name]), "".join(f"{letter * 100}\n" for letter in "WXYZ")
    template = home / "template"
    template.write_text("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}:")

    def chat(*flags):
        settings = ("-n", 40, "--temp", 0, "--device", "cpu", "-t", 1, "--stats", home / "stats")
        done = penstock(
            "chat", "-m", model, "--chat-template-file", template, *settings, *flags, input=turns
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, json.loads((home / "stats").read_text())["prefill"]["tokens"]

    (text, n_computed), (expected, n_without) = chat(), chat("--ctx-checkpoints", 0)
    assert text == expected and n_without == 101 + 201 + 301 + 401
    assert n_without - n_computed == 64 + 192 + 288
