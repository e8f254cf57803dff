"""Logits of the models in architecture_cases.py, against llama.cpp's and transformers' at once."""

from dataclasses import replace

import numpy as np
import pytest
from architecture_cases import CASES, LENGTHS
from oracle_cases import model_hash, tolerance
from rewrite import rewrite
from support import FIXTURES, POLICIES
from test_hybrid_oracle import check_logits

RECORDED = np.load(FIXTURES / "architectures.npz")
FEW, PAST_A_WINDOW, MANY = LENGTHS
PASSES = {
    "few": (FEW, ()),
    "single": (PAST_A_WINDOW, ("-ub", 1)),
    "split": (PAST_A_WINDOW, ("-ub", 17)),  # the last pass has one row
    "many": (MANY, ()),
}
# The emulator is slow, so each model takes only some of the passes there.
EMULATED = {
    "granite": ("split",),
    "granite-q8_0": ("few",),
    "granitemoe": ("few", "many"),
    "granitemoe-q4_k_m": ("few",),
    "gemma3": ("split", "many"),
    "gemma3-q4_k_m": ("split",),
    "gemma3-62-layers": ("few",),
    "gemma3-unscaled": ("split",),
    "glm4moe": ("few", "many"),
    "glm4moe-groups": ("few", "many"),
    "glm4moe-q4_k_m": ("few",),
    "minimax-m2": ("split", "many"),
    "minimax-m2-q4_k_m": ("few",),
    "mistral3": ("single", "many"),
    "mistral3-q4_k_m": ("split",),
    "mistral3-multiplier": ("few",),
    "mistral3-ramp": ("split",),
    "qwen2moe": ("few", "many"),
    "qwen2moe-q4_k_m": ("few",),
    "qwen4exp": ("split", "many"),
    "qwen4exp-merged": ("single",),
    "qwen4exp-q4_k_m": ("split",),
    "qwen4exp-no-table": ("split",),
    "gemma4": ("split",),
    "gemma4-moe": ("few", "many"),
    "gemma4-wide-heads": ("split",),
    "gemma4-q4_k_m": ("split",),
    "gemma4-moe-q4_k_m": ("few",),
    "deepseek2": ("split", "many"),
    "deepseek2-q4_k_m": ("few",),
    "deepseek2-glm": ("split",),
    "deepseek2-lite": ("few",),
    "deepseek2-lite-q8_0": ("few",),
    "qwen3next": ("split",),
    "qwen3next-q4_k_m": ("few",),
    "muse-glimmer": ("split",),
    "muse-glimmer-q4_k_m": ("few",),
}
SANITIZED = ("granitemoe", "gemma3-unscaled", "glm4moe-groups", "minimax-m2", "mistral3")
SANITIZED += ("qwen4exp-merged", "gemma4-moe", "deepseek2", "qwen3next", "muse-glimmer")


def case(name, rows):
    return pytest.param(name, rows, marks=pytest.mark.sanitized if name in SANITIZED else ())


def check_close(program, model, name, n, *flags, **options):
    spec, oracles = CASES[name], RECORDED[f"{name} {n}"]
    limit = tolerance(spec)
    check_logits(program, model, spec, n, oracles, lambda error: error < limit, *flags, **options)


def check_far(program, model, name):
    spec, oracles = CASES[name], RECORDED[f"{name} {MANY}"]
    check_logits(program, model, spec, MANY, oracles, lambda error: error > 2 * tolerance(spec))


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_recorded_one(make_model, name):
    assert model_hash(make_model(CASES[name])) == RECORDED[f"{name} sha256"]


@pytest.mark.parametrize(("name", "rows"), [case(name, rows) for name in CASES for rows in PASSES])
def test_cpu(penstock, make_model, name, rows):
    n, flags = PASSES[rows]
    check_close(penstock, make_model(CASES[name]), name, n, *flags)


@pytest.mark.parametrize(
    ("name", "rows"), [case(name, rows) for name in CASES for rows in EMULATED[name]]
)
def test_emulated_gpu(emulated, make_model, name, rows):
    n, flags = PASSES[rows]
    env = {"PENSTOCK_EMU_ORDER": POLICIES[(list(CASES).index(name) + list(PASSES).index(rows)) % 2]}
    check_close(emulated, make_model(CASES[name]), name, n, "-ngl", 0, *flags, env=env)


WRONG_KEYS = [
    ("granite", ".attention.scale", 1 / 60),
    ("granite", ".embedding_scale", 11.0),
    ("granitemoe", ".residual_scale", 0.24),
    ("granitemoe", ".logit_scale", 6.2),
    ("gemma3", ".attention.sliding_window", 25),
    ("gemma3", ".attention.sliding_window_pattern", 7),
    ("gemma3", ".rope.freq_base_swa", 12000.0),
    ("gemma3", ".rope.scaling.factor", 4.0),
    ("glm4moe", ".expert_weights_norm", False),
    ("glm4moe", ".expert_weights_scale", 2.0),
    ("glm4moe", ".rope.dimension_count", 64),
    ("glm4moe-groups", ".expert_group_used_count", 3),
    ("minimax-m2", ".rope.dimension_count", 64),
    ("mistral3", ".attention.temperature_scale", 0.08),
    ("mistral3", ".rope.scaling.yarn_log_multiplier", 0.9),
    ("mistral3-ramp", ".rope.scaling.yarn_beta_fast", 32.0),
    ("qwen2moe", ".expert_used_count", 2),
    ("qwen4exp", ".attention.indexer.top_k", 2048),  # which is dense attention
    ("qwen4exp", ".attention.indexer.top_k", 20),
    ("qwen4exp", ".attention.compress_ratios", [0, 2, 0, 2]),
    ("qwen4exp", ".ple.eos_token_id", 0),
    ("qwen4exp", ".ple.head_offsets", np.zeros(4, np.uint64)),
    ("qwen4exp-merged", ".attention.indexer.top_k", 2048),
    ("qwen4exp-no-table", ".attention.indexer.top_k", 2048),
    ("gemma4", ".attention.sliding_window", 25),
    ("gemma4", ".rope.freq_base", 5e5),
    ("gemma4", ".rope.freq_base_swa", 12000.0),
    ("gemma4", ".final_logit_softcapping", 6.0),
    ("gemma4-moe", ".expert_used_count", 2),
    ("deepseek2", ".rope.scaling.yarn_log_multiplier", 0.09),
    ("deepseek2", ".rope.scaling.original_context_length", 512),
    ("deepseek2", ".expert_group_used_count", 3),
    ("deepseek2-glm", ".expert_weights_scale", 2.5),
    ("deepseek2-lite", ".expert_weights_norm", True),
    ("qwen3next", ".rope.dimension_count", 32),
    ("muse-glimmer", ".attention.sliding_window", 25),
    ("muse-glimmer", ".attention.sliding_window_pattern", 5),
    ("muse-glimmer", ".final_logit_softcapping", 6.0),
    ("muse-glimmer", ".logit_scale", 0.205),
]


@pytest.mark.parametrize(("name", "key", "value"), WRONG_KEYS)
def test_a_slightly_wrong_key_misses(penstock, make_model, name, key, value):
    spec = CASES[name]
    check_far(penstock, make_model(spec, metadata=spec.metadata | {key: value}), name)


UNEVEN_TENSORS = [
    ("gemma3", "post_attention_norm"),
    ("gemma3", "post_ffw_norm"),
    ("gemma3-62-layers", "attn_q_norm"),
    ("glm4moe", "exp_probs_b"),
    ("glm4moe-groups", "attn_k_norm"),
    ("minimax-m2", "exp_probs_b"),
    ("minimax-m2", "attn_q_norm"),
    ("minimax-m2", "attn_k_norm"),
    ("qwen2moe", "ffn_gate_inp_shexp"),
    *(("qwen4exp", role) for role in ("hc_attn_norm", "hc_ffn_norm", "output_hc_norm")),
    *(("qwen4exp", role) for role in ("hc_attn_inject", "hc_ffn_up", "output_hc_down")),
    *(("qwen4exp", role) for role in ("indexer.q_norm", "indexer.k_norm")),
    *(("qwen4exp", role) for role in ("per_layer_token_embd", "ple_conv1d")),
    *(("qwen4exp", role) for role in ("ple_norm_key", "ple_norm_query", "ple_norm_conv")),
    *(("gemma4", role) for role in ("rope_freqs", "attn_k_norm")),
    *(("gemma4-moe", role) for role in ("ffn_gate_inp.scale", "ffn_down_exps.scale")),
    *(("gemma4-moe", role) for role in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")),
    *(("deepseek2", role) for role in ("attn_q_a_norm", "attn_kv_a_norm", "exp_probs_b")),
    ("qwen3next", "ssm_ba"),
    ("muse-glimmer", "attn_gate"),
]


@pytest.mark.parametrize(("name", "role"), UNEVEN_TENSORS)
def test_a_levelled_tensor_misses(penstock, make_model, home, name, role):
    def level(tensors):
        for key, (values, stored) in tensors.items():
            if f".{role}." in f".{key}.":
                tensors[key] = np.full_like(values, values.mean()), stored

    check_far(penstock, rewrite(make_model(CASES[name]), home / "level.gguf", level), name)


def test_gemma4_without_its_layers_scales_misses(penstock, make_model):
    spec = CASES["gemma4"]
    scales = tuple(f"blk.{layer}.layer_output_scale.weight" for layer in range(spec.n_layers))
    check_far(penstock, make_model(spec, without=scales), "gemma4")


@pytest.mark.parametrize("name", ["glm4moe", "qwen4exp", "deepseek2", "qwen3next"])
def test_an_mtp_layer_changes_no_logit(penstock, make_model, name):
    spec = replace(CASES[name], mtp=True, mtp_vocabulary=True)
    prompt = spec.prompt(PAST_A_WINDOW)
    runs = [penstock.generate(make_model(spec, mtp=mtp), prompt) for mtp in (True, False)]
    assert np.array_equal(runs[0].logits, runs[1].logits)
