"""Logits of random mixtures against llama.cpp's, on the CPU and on the emulated GPU.

Rounding can settle a near tie between two experts either way, and that prompt's logits then differ
by far more than rounding. So the median error of several prompts is what is judged.
"""

from dataclasses import replace

import numpy as np
import pytest
from mixture_cases import CASES, N_PROMPTS, prompts
from oracle_cases import FEW_ROWS, MANY_ROWS, model_hash, tolerance
from support import FIXTURES, POLICIES, relative_l2

pytestmark = pytest.mark.sanitized

RECORDED = np.load(FIXTURES / "mixtures.npz")
PASSES = {"few": (FEW_ROWS, ()), "many": (MANY_ROWS, ()), "single": (FEW_ROWS, ("-ub", 1))}


def errors(program, model, name, n, *flags, **options):
    """Yields each prompt's, running it only when asked."""
    for prompt, expected in zip(prompts(CASES[name], n), RECORDED[f"{name} {n}"], strict=True):
        yield relative_l2(program.generate(model, prompt, *flags, **options).logits, expected)


def check_median(values, holds):
    """`holds` is a bound. It is true of the median once it is true of most, so the rest can go."""
    seen = []
    for value in values:
        seen.append(value)
        if sum(map(holds, seen)) > N_PROMPTS // 2:
            return
    pytest.fail(f"the errors are {seen}")


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_recorded_one(make_model, name):
    assert model_hash(make_model(CASES[name])) == RECORDED[f"{name} sha256"]


@pytest.mark.parametrize("rows", PASSES)
@pytest.mark.parametrize("name", CASES)
def test_cpu(penstock, make_model, name, rows):
    spec, (n, flags) = CASES[name], PASSES[rows]
    found = errors(penstock, make_model(spec), name, n, *flags)
    check_median(found, lambda error: error < tolerance(spec))


@pytest.mark.parametrize("rows", PASSES)
@pytest.mark.parametrize("name", CASES)
def test_emulated_gpu(emulated, make_model, name, rows):
    spec, (n, flags) = CASES[name], PASSES[rows]
    env = {"PENSTOCK_EMU_ORDER": POLICIES[(list(CASES).index(name) + list(PASSES).index(rows)) % 2]}
    found = errors(emulated, make_model(spec), name, n, "-ngl", 0, *flags, env=env)
    check_median(found, lambda error: error < tolerance(spec))


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("mixtral", {".expert_used_count": 3}),
        ("mixtral", {".expert_weights_norm": False}),
        ("mixtral-q4_k_m", {".expert_used_count": 1}),
        ("qwen3moe", {".expert_used_count": 4}),
        ("qwen3moe-many", {".expert_weights_norm": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_slightly_wrong_routing_misses(penstock, make_model, name, metadata):
    spec = replace(CASES[name], metadata=metadata)
    found = errors(penstock, make_model(spec), name, MANY_ROWS)
    check_median(found, lambda error: error > 2 * tolerance(spec))
