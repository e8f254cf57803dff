"""The qwen35, qwen35moe and gpt-oss models, and the prompts, of tests/fixtures/hybrids.npz.

After a change here or in bench/models, run tests/fixtures/record_hybrids.py again.
"""

from dataclasses import replace

import mixture_cases

from bench.models import WHOLE_RAMP, Spec

# The second is past the window and a page of KV; the others are past one and two chunks of 64.
LENGTHS = (5, 33, 70, 150)
# Only after so many tokens does rounding YaRN's ramp move the logits well past the tolerance.
FAR_CASE, FAR = "gpt-oss-f32", 1000

QWEN35 = Spec(arch="qwen35", ffn_width=256)
QWEN35_MOE = replace(QWEN35, arch="qwen35moe", ffn_width=64, n_experts=8, n_used=3, shared_width=96)
GPT_OSS = Spec(arch="gpt-oss", ffn_width=96, n_experts=6, n_used=2, head_size=64)

LLAMA_CPP_CASES = {
    "qwen35": QWEN35,
    "qwen35-mtp": replace(QWEN35, mtp=True, mtp_vocabulary=True),
    "qwen35-q4_k_m": replace(
        QWEN35,
        type="Q4_K_M",
        types={"*.ssm_alpha.weight": "Q8_0", "*.ssm_out.weight": "Q5_K"},
        n_layers=4,
        attention_interval=4,
        tied=True,
    ),
    # The published sizes of heads, with three value heads to a key head as in the 27B.
    "qwen35-wide-heads": replace(
        QWEN35, n_heads=2, n_kv_heads=1, head_size=256, delta_head=128, n_value_heads=6
    ),
    "qwen35moe": QWEN35_MOE,
    "qwen35moe-fused": replace(
        QWEN35_MOE,
        type="Q4_K_M",
        types={"*_shexp.weight": "Q8_0", "*_inp_shexp.weight": "F32"},
        ffn_width=256,
        fused_gate_up=True,
        mtp=True,
    ),
    "gpt-oss": replace(GPT_OSS, metadata=WHOLE_RAMP),
    # As in the published models, rows are not a multiple of 256, nor as long as all the heads.
    "gpt-oss-mxfp4": replace(
        GPT_OSS,
        type="Q8_0",
        types={"*_exps.weight": "MXFP4"},
        n_layers=3,
        width=160,
        metadata=WHOLE_RAMP,
    ),
}
TRANSFORMERS_CASES = {
    "qwen35-f32": replace(
        QWEN35, type="F32", n_layers=3, width=128, head_size=64, delta_head=48, n_taps=3
    ),
    "qwen35moe-f32": replace(
        QWEN35_MOE, type="F32", width=128, delta_head=16, n_key_heads=3, n_value_heads=6, n_taps=2
    ),
    # The ramp is the published one, from 8.09 to 17.40.
    "gpt-oss-f32": replace(GPT_OSS, type="F32", width=128, window=40, context=1024),
}
CASES = LLAMA_CPP_CASES | TRANSFORMERS_CASES

# These are not recorded: their runs are compared with each other.
DENSE = replace(
    QWEN35, type="F32", n_layers=4, width=64, ffn_width=128, n_heads=2, n_kv_heads=1, delta_head=16
)
TINY = {
    "qwen35": DENSE,
    "qwen35moe": replace(
        DENSE, arch="qwen35moe", ffn_width=32, n_experts=4, n_used=2, shared_width=32
    ),
    "gpt-oss": replace(DENSE, arch="gpt-oss", ffn_width=32, n_experts=4, n_used=2),
}


def prompts(spec, n_tokens):
    """Several for a mixture, whose median error is what counts; otherwise one."""
    return mixture_cases.prompts(spec, n_tokens)[: None if spec.n_experts else 1]
