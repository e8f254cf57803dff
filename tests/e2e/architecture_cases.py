"""The models of tests/fixtures/architectures.npz, which has both oracles' logits for each.

After a change here or in bench/models, run tests/fixtures/record_architectures.py again.
"""

from dataclasses import replace

from bench.models import SHORT_ORIGINAL, Spec

# The second is past every window and original context, and a page of KV. A GPU routes the third.
LENGTHS = (5, 35, 70)

NARROW = {"width": 128, "n_heads": 4, "n_kv_heads": 2, "ffn_width": 96}
QUANTISED = {"type": "Q4_K_M", "width": 256, "ffn_width": 256}

GRANITE = Spec(arch="granite", **NARROW)
GRANITE_MOE = replace(GRANITE, arch="granitemoe", ffn_width=32, n_experts=8, n_used=3)
# Layers with a window lie on both sides of the one without.
GEMMA3 = Spec(arch="gemma3", n_layers=7, head_size=64, **NARROW)
GLM4_MOE = replace(GRANITE_MOE, arch="glm4moe", n_layers=3, head_size=64, dense_width=160)
GROUPS = {".expert_group_count": 4, ".expert_group_used_count": 2}
MINIMAX_M2 = replace(GRANITE_MOE, arch="minimax-m2", head_size=64)
MISTRAL3 = Spec(arch="mistral3", head_size=64, metadata=SHORT_ORIGINAL, **NARROW)
QWEN2_MOE = replace(GRANITE_MOE, arch="qwen2moe", shared_width=96)

CASES = {
    "granite": GRANITE,
    "granite-q8_0": replace(GRANITE, type="Q8_0", tied=True),
    "granitemoe": GRANITE_MOE,
    "granitemoe-q4_k_m": replace(GRANITE_MOE, tied=True, **QUANTISED),
    "gemma3": GEMMA3,
    "gemma3-q4_k_m": replace(GEMMA3, n_layers=6, head_size=256, n_heads=2, tied=True, **QUANTISED),
    # The 27B is known by its depth. Here as there, width / n_heads is not a head's size.
    "gemma3-62-layers": replace(
        GEMMA3, type="F32", n_layers=62, width=48, ffn_width=32, n_heads=2, head_size=32
    ),
    # As the 1B, it has no scaling. The converter now states the windows' base.
    "gemma3-unscaled": replace(
        GEMMA3,
        type="F32",
        n_layers=6,
        n_kv_heads=1,
        tied=True,
        metadata={
            ".rope.scaling.type": None,
            ".rope.scaling.factor": None,
            ".rope.freq_base_swa": 2000.0,
        },
    ),
    "glm4moe": GLM4_MOE,
    "glm4moe-groups": replace(
        GLM4_MOE,
        type="F32",
        n_layers=4,
        n_dense=2,
        n_experts=20,
        n_used=4,
        n_shared=2,
        head_norms=True,
        metadata=GROUPS | {".expert_weights_norm": False},
    ),
    "glm4moe-q4_k_m": replace(
        GLM4_MOE, dense_width=512, head_norms=True, mtp=True, mtp_vocabulary=True, **QUANTISED
    ),
    "minimax-m2": MINIMAX_M2,
    "minimax-m2-q4_k_m": replace(MINIMAX_M2, head_size=128, n_heads=6, **QUANTISED),
    "mistral3": MISTRAL3,
    "mistral3-q4_k_m": replace(MISTRAL3, head_size=128, tied=True, **QUANTISED),
    "mistral3-multiplier": replace(
        MISTRAL3, type="F32", metadata=SHORT_ORIGINAL | {".rope.scaling.yarn_log_multiplier": 0.5}
    ),
    # As Mistral Medium 3.5, it has YaRN's usual amplitude and a ramp that starts later.
    "mistral3-ramp": replace(
        MISTRAL3,
        type="F32",
        metadata={
            ".rope.scaling.original_context_length": 64,
            ".rope.scaling.yarn_beta_fast": 4.0,
            ".rope.scaling.yarn_log_multiplier": 0.0,
            ".attention.temperature_scale": None,
        },
    ),
    "qwen2moe": QWEN2_MOE,
    "qwen2moe-q4_k_m": replace(QWEN2_MOE, shared_width=512, **QUANTISED),
}
