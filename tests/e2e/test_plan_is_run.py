"""What `plan` prints is what `run` does: seeded cases of models, budgets, modes and drafts."""

import json
import random
from dataclasses import replace

import pytest
from architecture_cases import DEEPSEEK, GEMMA4_MOE, QWEN4
from hybrid_cases import GPT_OSS, QWEN35, QWEN35_MOE

from bench.models import Spec

DENSE = Spec(type="Q8_0", n_layers=6)
SPECS = [DENSE, GPT_OSS, QWEN35, replace(QWEN35, mtp=True), replace(QWEN35_MOE, mtp=True)]
SPECS += [replace(QWEN4, mtp=True), GEMMA4_MOE, replace(DEEPSEEK, mtp=True), QWEN4]
N_PROMPT = 40


@pytest.mark.parametrize("seed", range(72))
def test_the_memory_is_the_same(penstock, emulated, make_model, seed):
    choose = random.Random(seed).choice
    spec, has_gpu = SPECS[seed % len(SPECS)], seed % 4 > 0
    program, mode = (
        (emulated, choose(["auto", "stream", "offload"])) if has_gpu else (penstock, "auto")
    )
    drafts = [
        ("--no-draft",),
        ("--draft-nodes", 5) if spec.mtp else ("--no-draft",),
        ("-md", make_model(spec, mtp=False), "--draft-nodes", choose([3, 40])),
    ]
    flags = ("-c", choose([64, 500]), "-ub", choose([16, 512]), *choose(drafts))
    flags += ("--vram-budget",) if has_gpu else ("--ram-budget",)
    model, prompt = make_model(spec), spec.prompt(N_PROMPT)
    least = program.least_budget(model, prompt, "--mode", mode, *flags, n=4)
    flags += (least + choose([0, 300, 2000, 100_000]) * 1024,)

    ran = program.generate(model, prompt, "--mode", mode, *flags, n=4).stats["plan"]
    done = program(
        "plan", "-m", model, "-p", N_PROMPT, "-n", 4, "--device", program.device, *flags, "--json"
    )
    assert done.returncode == 0, done.stderr
    planned = json.loads(done.stdout)["strategies"][mode]["memory_bytes"]
    assert sum(planned["vram"].values()) == ran["vram_bytes"]
    assert sum(planned["ram"].values()) == ran["ram_bytes"]


def test_learned_positions_end_the_context(penstock, make_model):
    words = ("-m", make_model(Spec("gpt2", context=64)), "-p", 4, "-n", 4, "-c", 2048, "--json")
    assert json.loads(penstock("plan", *words).stdout)["workload"]["context"] == 64
