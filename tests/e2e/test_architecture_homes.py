"""The models of architecture_cases.py give the same answers wherever their weights live."""

from dataclasses import replace

import pytest
from architecture_cases import CASES
from hybrid_jobs import alone, answer, assert_alike, draw
from serve_cases import COMPLETIONS, greedy
from server import serving
from support import POLICIES, relative_l2

from bench.models import ARCHITECTURES

# These keep more than the same keys and values in every layer.
UNUSUAL_CACHES = ["qwen4exp", "gemma4-moe", "deepseek2", "qwen3next", "muse-glimmer"]
NAMES = ["granitemoe", "gemma3", "glm4moe-groups", "minimax-m2", "mistral3", "qwen2moe"]
NAMES += UNUSUAL_CACHES
MODES = ["stream", "offload", "auto"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", NAMES)
def test_the_least_vram(penstock, emulated, make_model, name, mode):
    model, prompt = make_model(CASES[name]), CASES[name].prompt(26)
    flags = ("--mode", mode, "-ub", 16, "--vram-budget")
    least = emulated.least_budget(model, prompt, *flags, n=3)
    env = {"PENSTOCK_EMU_ORDER": POLICIES[(NAMES.index(name) + MODES.index(mode)) % 2]}
    run = emulated.generate(model, prompt, *flags, least, n=3, env=env)
    expected = penstock.generate(model, prompt, n=3)
    assert run.tokens == expected.tokens and relative_l2(run.logits, expected.logits) < 0.005


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_with_trees_in_vram(penstock, emulated, make_model, name):
    """A node's position is its depth, not its row. The longer text passes 32 as it is guessed."""
    model, prompts = make_model(CASES[name]), [draw(3), draw(29)]
    flags = ("-np", 2, "-md", model, "--draft-nodes", 8, "-ngl", 99)
    run = answer(emulated, model, prompts, *flags, n=6)
    assert_alike(run.logprobs, alone(penstock, model, prompts, n=6).logprobs)
    assert run.stats["decode"]["drafted"] > 0


@pytest.mark.parametrize("name", UNUSUAL_CACHES)
def test_the_server_goes_on_from_a_prefix(penstock, make_model, name):
    """The side request replaces the states. The n-grams at the cut reach back into the prefix."""
    model, first = make_model(CASES[name]), draw(110)
    prompts = [first, draw(110, seed=1), first[:98] + draw(40)]
    with serving(penstock, model, "-np", 1, "-t", 1) as server:
        replies = [server.ask(COMPLETIONS, greedy(p, 12, logprobs=0)) for p in prompts]
    assert replies[2]["usage"]["prompt_tokens_details"]["cached_tokens"] >= 96
    logprobs = [reply["choices"][0]["logprobs"] for reply in replies]
    assert_alike(logprobs, alone(penstock, model, prompts, n=12).logprobs)


@pytest.mark.parametrize("name", ["qwen4exp", "gemma4-moe", "deepseek2-glm"])
def test_a_quantised_cache_on_the_gpu(penstock, emulated, make_model, name):
    model, prompt = make_model(CASES[name]), CASES[name].prompt(26)
    flags = ("-ctk", "q8_0", "-ctv", "q8_0", "-ub", 25)
    gpu, cpu = (program.generate(model, prompt, *flags).logits for program in (emulated, penstock))
    assert relative_l2(gpu, cpu) < 0.005
    assert 0 < relative_l2(cpu, penstock.generate(model, prompt).logits) < 0.05


@pytest.mark.sanitized
def test_a_table_larger_than_the_budget_changes_no_bit(penstock, make_model):
    spec = replace(CASES["qwen4exp"], n_layers=3, ngram_rows=200_000)
    model, prompt = make_model(spec), spec.prompt(40)
    least = penstock.least_budget(model, prompt, "--ram-budget", n=20)
    assert 3 * least < model.stat().st_size
    tight, roomy = (
        penstock.generate(model, prompt, "--ram-budget", n, n=20) for n in (least, "1G")
    )
    assert (tight.logits.tobytes(), tight.tokens) == (roomy.logits.tobytes(), roomy.tokens)


@pytest.mark.parametrize("name", NAMES)
def test_a_quantised_copy_of_a_split_file(penstock, make_model, home, name):
    """Every token uses all experts and positions, so that rounding cannot change which."""
    spec = CASES[name.removesuffix("-groups")]
    spec = replace(spec, n_used=spec.n_experts, mtp=ARCHITECTURES[spec.arch].mtp, n_picked=64)
    if spec.arch == "deepseek2":
        spec = replace(spec, metadata={})  # groups would leave too few to pick
    source, copy = make_model(spec, n_shards=3), home / "copy.gguf"
    done = penstock("import", source, "--quant", "q8_0", "-o", copy)
    assert done.returncode == 0, done.stderr
    whole, quantised = (penstock.generate(model, spec.prompt(40)) for model in (source, copy))
    assert 0 < relative_l2(quantised.logits, whole.logits) < 0.05
