"""The models of architecture_cases.py give the same answers wherever their weights live."""

from dataclasses import replace

import pytest
from architecture_cases import CASES
from hybrid_jobs import alone, answer, assert_alike, draw
from support import POLICIES, relative_l2

from bench.models import ARCHITECTURES

NAMES = ["granitemoe", "gemma3", "glm4moe-groups", "minimax-m2", "mistral3", "qwen2moe"]
NAMES += ["qwen4exp", "gemma4-moe", "deepseek2", "qwen3next", "muse-glimmer"]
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
