"""The models of tests/fixtures/architectures.npz, which has both oracles' logits for each.

After a change here or in bench/models, run tests/fixtures/record_architectures.py again.
"""

from dataclasses import replace

from bench.models import GLM_FLASH, GROUPS, LOW_CAP, SHORT_ORIGINAL, V2_LITE, Spec

# The second is past every window, original context and indexer's limit, and a page of KV.
# A GPU routes the third.
LENGTHS = (5, 35, 70)

NARROW = {"width": 128, "n_heads": 4, "n_kv_heads": 2, "ffn_width": 96}
QUANTISED = {"type": "Q4_K_M", "width": 256, "ffn_width": 256}

GRANITE = Spec(arch="granite", **NARROW)
GRANITE_MOE = replace(GRANITE, arch="granitemoe", ffn_width=32, n_experts=8, n_used=3)
# Layers with a window lie on both sides of the one without.
GEMMA3 = Spec(arch="gemma3", n_layers=7, head_size=64, **NARROW)
GLM4_MOE = replace(GRANITE_MOE, arch="glm4moe", n_layers=3, head_size=64, dense_width=160)
MINIMAX_M2 = replace(GRANITE_MOE, arch="minimax-m2", head_size=64)
MISTRAL3 = Spec(arch="mistral3", head_size=64, metadata=SHORT_ORIGINAL, **NARROW)
QWEN2_MOE = replace(GRANITE_MOE, arch="qwen2moe", shared_width=96)
QWEN3_NEXT = replace(QWEN2_MOE, arch="qwen3next", head_size=64, delta_head=32, n_value_heads=6)
# The table feeds the third layer, where the streams differ, and both even layers have an indexer.
QWEN4 = replace(QWEN3_NEXT, arch="qwen4exp", n_layers=4, ngram_layer=2, n_value_heads=4)
GEMMA4 = Spec(arch="gemma4", n_layers=4, tied=True, metadata=LOW_CAP, **NARROW)
GEMMA4_MOE = replace(GEMMA4, ffn_width=32, n_experts=8, n_used=3, dense_width=96)
# No two of its sizes are the same.
DEEPSEEK = replace(
    GLM4_MOE, arch="deepseek2", query_rank=160, latent=96, head_size=80, rope_head=16, value_head=48
)
PUBLISHED_LATENT = {"n_heads": 2, "query_rank": 256, "latent": 512, "rope_head": 64}
V2 = replace(DEEPSEEK, query_rank=0, n_shared=2, selection_bias=False, metadata=V2_LITE)
MUSE = replace(GEMMA4, arch="muse-glimmer", n_layers=5, attention_interval=4, tied=False)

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
    "qwen4exp": QWEN4,
    "qwen4exp-merged": replace(
        QWEN4,
        type="F32",
        merged=True,
        mtp=True,
        n_layers=3,
        attention_interval=3,
        ngram_layer=1,
        n_streams=3,
        stream_rank=40,
        n_index_heads=6,
        index_head=64,
        index_ratio=2,
        n_picked=12,
        width=96,
        ngram_size=4,
        heads_per_ngram=1,
        n_taps=3,
    ),
    # The published sizes of heads and of the mixers' rank, and the published order of layers.
    "qwen4exp-q4_k_m": replace(
        QWEN4,
        merged=True,
        attention_interval=4,
        ngram_layer=1,
        n_heads=2,
        n_kv_heads=1,
        head_size=256,
        index_head=128,
        delta_head=128,
        n_key_heads=1,
        n_value_heads=2,
        stream_rank=320,
        shared_width=256,
        **QUANTISED,
    ),
    "qwen4exp-no-table": replace(QWEN4, type="F32", n_layers=2, ngram_rows=0, index_ratio=8),
    "gemma4": GEMMA4,
    "gemma4-moe": replace(GEMMA4_MOE, n_layers=3, attention_interval=3, fused_gate_up=True),
    # The published sizes of heads.
    "gemma4-wide-heads": replace(
        GEMMA4, type="F32", n_layers=2, head_size=256, global_head=512, n_global_kv_heads=2
    ),
    "gemma4-q4_k_m": replace(GEMMA4, n_layers=2, head_size=256, global_head=512, **QUANTISED),
    "gemma4-moe-q4_k_m": replace(
        GEMMA4_MOE, n_layers=2, dense_width=512, fused_gate_up=True, **QUANTISED
    ),
    "deepseek2": replace(DEEPSEEK, n_experts=16, metadata=GROUPS),
    "deepseek2-q4_k_m": replace(
        DEEPSEEK, head_size=192, value_head=128, dense_width=256, **PUBLISHED_LATENT, **QUANTISED
    ),
    "deepseek2-glm": replace(
        DEEPSEEK,
        type="F32",
        n_layers=2,
        head_size=256,
        value_head=256,
        mtp=True,
        mtp_vocabulary=True,
        metadata=GLM_FLASH,
        **PUBLISHED_LATENT,
    ),
    # llama.cpp knows V2-Lite by its depth. Any other file must state the queries' rank, even as 0.
    "deepseek2-lite": replace(V2, type="F32", n_layers=27, n_dense=24, width=64, dense_width=32),
    "deepseek2-lite-q8_0": replace(
        V2, type="Q8_0", metadata=V2_LITE | {".attention.q_lora_rank": 0}
    ),
    "qwen3next": QWEN3_NEXT,
    "qwen3next-q4_k_m": replace(
        QWEN3_NEXT, delta_head=128, n_value_heads=4, shared_width=256, mtp=True, **QUANTISED
    ),
    "muse-glimmer": MUSE,
    "muse-glimmer-q4_k_m": replace(MUSE, n_layers=4, head_size=128, **QUANTISED),
}
