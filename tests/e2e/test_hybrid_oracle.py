"""Logits of random qwen35, qwen35moe and gpt-oss models against llama.cpp's and transformers'.

As in test_mixture_oracle.py, a mixture is judged by the median error of several prompts.
"""

from dataclasses import replace
from itertools import starmap

import numpy as np
import pytest
from hybrid_cases import CASES, FAR, FAR_CASE, LENGTHS, WHOLE_RAMP, prompts
from oracle_cases import model_hash, tolerance
from support import FIXTURES, POLICIES, relative_l2
from test_mixture_oracle import check_median

pytestmark = pytest.mark.sanitized

RECORDED = np.load(FIXTURES / "hybrids.npz")
FEW, PAST_A_WINDOW, PAST_A_CHUNK, MANY = LENGTHS
PASSES = {
    "few": (FEW, ()),
    "single": (PAST_A_WINDOW, ("-ub", 1)),
    "split": (PAST_A_CHUNK, ("-ub", 23)),  # the last pass has one row
    "many": (MANY, ()),
}
# The emulator is slow, so each model takes only some of the passes there.
EMULATED = {
    "qwen35": ("few", "many"),
    "qwen35-q4_k_m": ("split",),
    "qwen35-wide-heads": ("few", "split"),
    "qwen35moe": ("few",),
    "qwen35moe-fused": ("few",),
    "gpt-oss": ("few",),
    "gpt-oss-mxfp4": ("split",),
    "qwen35-f32": ("single",),
    "qwen35moe-f32": ("split",),
    "gpt-oss-f32": ("many",),
}


def check_logits(program, model, spec, n, oracles, holds, *flags, **options):
    """`oracles` is [oracles][prompts][n_vocab]. A prompt's error is from the furthest of them."""

    def error_of(prompt, *expected):
        logits = program.generate(model, prompt, *flags, **options).logits
        return max(relative_l2(logits, each) for each in expected)

    errors = starmap(error_of, zip(prompts(spec, n), *oracles, strict=True))
    if spec.n_experts:
        check_median(errors, holds)
    else:
        (error,) = errors
        assert holds(error), f"the error is {error}"


def check(program, model, name, n, *args, **options):
    check_logits(program, model, CASES[name], n, [RECORDED[f"{name} {n}"]], *args, **options)


def is_close(name):
    return lambda error: error < tolerance(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_recorded_one(make_model, name):
    assert model_hash(make_model(CASES[name])) == RECORDED[f"{name} sha256"]


@pytest.mark.parametrize(("name", "rows"), [(name, rows) for name in CASES for rows in PASSES])
def test_cpu(penstock, make_model, name, rows):
    n, flags = PASSES[rows]
    check(penstock, make_model(CASES[name]), name, n, is_close(name), *flags)


@pytest.mark.parametrize(
    ("name", "rows"), [(name, rows) for name in EMULATED for rows in EMULATED[name]]
)
def test_emulated_gpu(emulated, make_model, name, rows):
    n, flags = PASSES[rows]
    env = {"PENSTOCK_EMU_ORDER": POLICIES[(list(CASES).index(name) + list(PASSES).index(rows)) % 2]}
    check(emulated, make_model(CASES[name]), name, n, is_close(name), "-ngl", 0, *flags, env=env)


def test_gpt_oss_has_the_published_ramp(penstock, make_model):
    """llama.cpp, which rounds its ends, is 1.4% to 3.4% from these logits."""
    check(penstock, make_model(CASES[FAR_CASE]), FAR_CASE, FAR, is_close(FAR_CASE))


def test_an_mtp_layer_changes_no_logit(penstock, make_model):
    prompt = CASES["qwen35"].prompt(PAST_A_WINDOW)
    runs = [penstock.generate(make_model(CASES[name]), prompt) for name in ("qwen35", "qwen35-mtp")]
    assert np.array_equal(runs[0].logits, runs[1].logits)


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("qwen35", {".rope.dimension_count": 32, ".rope.dimension_sections": [6, 5, 5, 0]}),
        ("qwen35moe", {".expert_used_count": 2}),
        ("gpt-oss", {".attention.sliding_window": 25, **WHOLE_RAMP}),
        ("gpt-oss", {".rope.scaling.factor": 16.0, **WHOLE_RAMP}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_slightly_wrong_model_misses(penstock, make_model, name, metadata):
    spec = replace(CASES[name], metadata=metadata)
    check(penstock, make_model(spec), name, PAST_A_CHUNK, lambda error: error > 2 * tolerance(spec))
