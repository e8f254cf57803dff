"""Logits of random models against llama.cpp's, on the CPU and on the emulated GPU.

A quantised model's were recorded with its weights decoded to F32.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
from oracle_cases import CASES, FEW_ROWS, LENGTHS, MANY_ROWS, PAST_A_PAGE, model_hash, tolerance
from support import FIXTURES, POLICIES, relative_l2

pytestmark = pytest.mark.sanitized

# Prompt lengths and flags that reach each family of kernels.
PASSES = {"few": (FEW_ROWS, ()), "many": (MANY_ROWS, ()), "single": (PAST_A_PAGE, ("-ub", 1))}


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(FIXTURES / "llama_cpp.npz"))


@pytest.mark.parametrize("name", CASES)
def test_the_model_and_its_ids_are_the_recorded_ones(penstock, make_model, recorded, name):
    model = make_model(CASES[name])
    assert (
        model_hash(model) == json.loads((FIXTURES / "llama_cpp.json").read_text())["sha256"][name]
    )
    for n in LENGTHS:
        done = penstock("tokenize", "-m", model, "-p", CASES[name].prompt(n))
        assert json.loads(done.stdout) == recorded[f"{name} {n} ids"].tolist()


@pytest.mark.parametrize("rows", PASSES)
@pytest.mark.parametrize("name", CASES)
def test_cpu(penstock, make_model, recorded, name, rows):
    spec, (n, flags) = CASES[name], PASSES[rows]
    run = penstock.generate(make_model(spec), spec.prompt(n), *flags)
    assert relative_l2(run.logits, recorded[f"{name} {n} logits"]) < tolerance(spec)


@pytest.mark.parametrize("n", [FEW_ROWS, MANY_ROWS])
def test_rounding_costs_no_more_than_in_llama_cpp(penstock, make_model, recorded, n):
    """In sum, since for types of 32-value blocks both round alike, and chance decides."""
    ours = theirs = 0
    for name in (name for name in CASES if recorded[f"{name} {n} error"] > 0):
        run = penstock.generate(make_model(CASES[name]), CASES[name].prompt(n))
        ours += relative_l2(run.logits, recorded[f"{name} {n} logits"])
        theirs += recorded[f"{name} {n} error"]
    assert 0 < ours <= theirs


@pytest.mark.parametrize("rows", PASSES)
@pytest.mark.parametrize("name", CASES)
def test_emulated_gpu(emulated, make_model, recorded, name, rows):
    spec, (n, flags) = CASES[name], PASSES[rows]
    policy = POLICIES[(list(CASES).index(name) + list(PASSES).index(rows)) % 2]
    run = emulated.generate(
        make_model(spec), spec.prompt(n), "-ngl", 0, *flags, env={"PENSTOCK_EMU_ORDER": policy}
    )
    assert run.stats["prefill"]["link_bytes"] > 0
    assert relative_l2(run.logits, recorded[f"{name} {n} logits"]) < tolerance(spec)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama", {"metadata": {".rope.freq_base": 11000.0}}),
        ("llama-epsilon", {"metadata": {}}),
        ("llama-rope-freqs", {"rope_freqs": False}),
        ("llama-linear", {"metadata": {}}),
        ("llama-linear-old", {"metadata": {}}),
        ("llama-yarn", {"metadata": {}}),
        ("llama-biases", {"biases": ("attn_q", "attn_v", "attn_output")}),
        ("falcon-40b", {"second_norm": False}),
        ("Q4_K", {"metadata": {".rope.freq_base": 100000.0}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "changed",
)
def test_a_slightly_wrong_model_misses(penstock, make_model, recorded, name, change):
    """The same weights with one thing altered, as if the program had overlooked it."""
    spec = replace(CASES[name], **change)
    run = penstock.generate(make_model(spec), spec.prompt(MANY_ROWS))
    assert relative_l2(run.logits, recorded[f"{name} {MANY_ROWS} logits"]) > 2 * tolerance(spec)
