"""The mixtures of experts and the prompts whose logits are in tests/fixtures/mixtures.npz.

After a change here or in bench/models, run tests/fixtures/record_mixtures.py again.
"""

from dataclasses import replace

from bench.models import TYPES, Spec

N_PROMPTS = 5

# Rows of 256 suit every type.
MIXTRAL = Spec(ffn_width=256, n_experts=8, n_used=2)
QWEN3_MOE = Spec(arch="qwen3moe", ffn_width=256, n_experts=12, n_used=3, head_size=96)
# Routed as Qwen3-30B-A3B is, to experts so narrow that they suit only blocks of 32.
MANY_EXPERTS = replace(QWEN3_MOE, type="Q8_0", ffn_width=32, n_experts=128, n_used=8, skew=9)

STACKS = [f"blk.{i}.ffn_{part}_exps.weight" for i in (0, 1) for part in ("gate", "up", "down")]

SHAPE_CASES = {
    "mixtral": MIXTRAL,
    "mixtral-q4_k_m": replace(MIXTRAL, type="Q4_K_M"),
    "mixtral-top-1": replace(MIXTRAL, type="F32", ffn_width=96, n_experts=3, n_used=1),
    "mixtral-old": replace(MIXTRAL, type="Q4_0", stacked=False, n_shards=3),
    "qwen3moe": replace(QWEN3_MOE, ffn_width=96),
    "qwen3moe-many": MANY_EXPERTS,
}
# Between them, a stack of experts in every type.
TYPE_CASES = {
    f"from-{TYPES[first]}": replace(
        QWEN3_MOE,
        type="Q8_0",
        n_experts=4,
        n_used=2,
        types=dict(zip(STACKS, TYPES[first:], strict=False)),
    )
    for first in range(0, len(TYPES), len(STACKS))
}
CASES = SHAPE_CASES | TYPE_CASES


def prompts(spec, n_tokens):
    """N_PROMPTS unrelated texts, each of exactly n_tokens."""
    return [spec.prompt((i + 1) * n_tokens)[i * n_tokens :] for i in range(N_PROMPTS)]
