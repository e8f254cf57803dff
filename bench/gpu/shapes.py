"""The models on which tests/e2e/gpu compares a card with the CPU, and one that is only timed."""

from dataclasses import replace

from ..common import SHAPES
from ..models import Spec

ON_A_CARD = {
    "dense": replace(SHAPES["70b"], n_layers=4),
    "moe": replace(SHAPES["30b-a3b"], n_layers=3),
    # One period of each one's layers, with a draft layer where it may have one.
    "27b": replace(SHAPES["27b"], n_layers=4, n_vocab=32000, mtp=True),
    "35b-a3b": replace(SHAPES["35b-a3b"], n_layers=4, n_vocab=32000, mtp=True),
    "oss-20b": replace(SHAPES["oss-20b"], n_layers=2, n_vocab=32000),
    # One layer of each kind, a small table, and an indexer that must choose in a short prompt.
    "qwen4-35b": replace(
        SHAPES["qwen4-35b"],
        n_layers=2,
        attention_interval=2,
        ngram_layer=0,
        ngram_rows=50_000,
        n_picked=128,
        n_vocab=32000,
        mtp=True,
    ),
}
HYBRIDS = ("27b", "35b-a3b", "oss-20b", "qwen4-35b")

NARROW = Spec(width=64, ffn_width=64, n_heads=2, n_kv_heads=1, head_size=32)
NARROW_DELTA = replace(NARROW, n_key_heads=1, n_value_heads=2, delta_head=32, mtp=True)
# For the emulator, and for compute-sanitizer.
SMALL = {
    "dense": replace(SHAPES["tiny"], n_layers=4),
    "moe": Spec(
        arch="qwen3moe", type="Q8_0", width=64, ffn_width=32, head_size=32, n_experts=16, n_used=3
    ),
    "27b": replace(NARROW_DELTA, arch="qwen35"),
    "35b-a3b": replace(NARROW_DELTA, arch="qwen35moe", n_experts=8, n_used=3, shared_width=96),
    "oss-20b": replace(NARROW, arch="gpt-oss", n_experts=6, n_used=2, window=4),
    "qwen4-35b": replace(
        NARROW_DELTA, arch="qwen4exp", n_experts=8, n_used=3, merged=True, index_ratio=2, n_picked=2
    ),
}


def checked_shapes(simulated: bool) -> dict[str, Spec]:
    return SMALL if simulated else ON_A_CARD


def timed_qwen4(simulated: bool) -> Spec:
    """On a card, one period of its layers, with all their experts and the real indexer."""
    if simulated:
        return replace(SMALL["qwen4-35b"], mtp=False)
    return replace(SHAPES["qwen4-35b"], n_layers=4, ngram_rows=50_000, n_vocab=32000)
