"""The shapes of published models."""

from dataclasses import replace

from .spec import Spec


def llama3(n_layers: int, width: int, ffn_width: int, n_heads: int) -> Spec:
    return Spec(
        type="Q4_K_M",
        n_layers=n_layers,
        width=width,
        ffn_width=ffn_width,
        n_heads=n_heads,
        n_kv_heads=8,
        n_vocab=128256,
        context=8192,
        metadata={".rope.freq_base": 500000.0},
    )


QWEN35_27B = Spec(
    arch="qwen35",
    type="Q4_K_M",
    n_layers=64,
    width=5120,
    ffn_width=17408,
    n_heads=24,
    n_kv_heads=4,
    head_size=256,
    attention_interval=4,
    n_key_heads=16,
    n_value_heads=48,
    delta_head=128,
    n_vocab=248320,
    context=262144,
)

# dataclasses.replace(REAL_SHAPES["70b"], n_layers=4) keeps the widths in a smaller file.
REAL_SHAPES = {
    "8b": llama3(32, 4096, 14336, 32),
    "70b": llama3(80, 8192, 28672, 64),
    "8x7b": replace(
        llama3(32, 4096, 14336, 32),
        n_experts=8,
        n_used=2,
        n_vocab=32000,
        context=32768,
        metadata={".rope.freq_base": 1000000.0},
    ),
    "30b-a3b": Spec(
        arch="qwen3moe",
        type="Q4_K_M",
        n_layers=48,
        width=2048,
        ffn_width=768,
        n_experts=128,
        n_used=8,
        # Caches of 19% and 38% of the trained model's experts are reported to serve 74% and 89% of
        # its picks (github.com/kekzl/imp, issue 1374), so a quarter serves about 80%. This skew
        # gives that quarter 80% when each logit is its row's gain times a unit Gaussian and the
        # highest 8 are picked. tests/e2e/test_generator.py repeats the simulation.
        skew=9,
        n_heads=32,
        n_kv_heads=4,
        head_size=128,
        n_vocab=151936,
        context=40960,
        metadata={".rope.freq_base": 1000000.0},
    ),
    "27b": QWEN35_27B,
    "35b-a3b": replace(
        QWEN35_27B,
        arch="qwen35moe",
        n_layers=40,
        width=2048,
        ffn_width=512,
        n_experts=256,
        n_used=8,
        shared_width=512,
        skew=9,  # assumed to be as in 30b-a3b
        n_heads=16,
        n_kv_heads=2,
        n_value_heads=32,
    ),
    "oss-20b": Spec(
        arch="gpt-oss",
        type="Q8_0",
        types={"*_exps.weight": "MXFP4"},
        n_layers=24,
        width=2880,
        ffn_width=2880,
        n_experts=32,
        n_used=4,
        n_heads=64,
        n_kv_heads=8,
        head_size=64,
        window=128,
        n_vocab=201088,
        context=131072,
    ),
}
