"""The models and prompts whose logits are recorded in tests/fixtures.

After a change here or in bench/models, run the recording scripts in that folder again.
"""

import hashlib
from dataclasses import replace

from bench.models import MIXES, TYPES, Spec

FEW_ROWS = 5
PAST_A_PAGE = 35  # a page of KV has 32 slots
MANY_ROWS = 75  # more than one group of rows, and into a third page
LENGTHS = (FEW_ROWS, PAST_A_PAGE, MANY_ROWS)

LLAMA = Spec()
YARN = {
    ".rope.scaling.type": "yarn",
    ".rope.scaling.factor": 4.0,
    ".rope.scaling.original_context_length": 512,
}
# One KV head for an odd number of query heads, in rows that are not a multiple of 256.
FALCON_7B = Spec(arch="falcon", width=320, ffn_width=640, n_heads=5, n_kv_heads=1, tied=True)

ARCHITECTURE_CASES = {
    "llama": LLAMA,
    "llama-tied": Spec(tied=True, n_kv_heads=4, metadata={".attention.head_count_kv": None}),
    "llama-bpe": Spec(vocabulary="bpe", metadata={".rope.freq_base": 500000.0}),
    "llama-epsilon": Spec(metadata={".attention.layer_norm_rms_epsilon": 0.1}),
    "llama-rope-freqs": Spec(rope_freqs=True),
    "llama-linear": Spec(metadata={".rope.scaling.type": "linear", ".rope.scaling.factor": 4.0}),
    "llama-linear-old": Spec(metadata={".rope.scale_linear": 2.0}),
    "llama-yarn": Spec(context=2048, metadata=YARN),
    "llama-biases": Spec(biases=("attn_q", "attn_k", "attn_v", "attn_output")),
    "llama-wide-heads": Spec(head_size=128, n_kv_heads=1),
    "llama-v2-shards": Spec(version=2, alignment=64, n_shards=3, seed=1),
    "falcon-7b": FALCON_7B,
    "falcon-7b-q5": replace(FALCON_7B, type="Q5_0"),
    "falcon-40b": Spec(arch="falcon", second_norm=True, n_heads=8),
    "qwen2": Spec(arch="qwen2", metadata={".rope.freq_base": 1000000.0}),
    "qwen2-yarn": Spec(arch="qwen2", context=2048, metadata=YARN),
    "qwen3": Spec(arch="qwen3", head_size=96, tied=True),
    "gpt2": Spec(arch="gpt2", tied=True),
}
TYPE_CASES = {name: Spec(type=name) for name in (*TYPES, *MIXES) if name != LLAMA.type}
CASES = ARCHITECTURE_CASES | TYPE_CASES

# Trained models, in order of preference, with the names of their fixtures.
TRAINED = {"HuggingFaceTB/SmolLM2-135M-Instruct": "smollm2", "openai-community/gpt2": "gpt2"}
TRAINED_PROMPTS = {
    "short": "one, two, three,",
    "long": "Water falls through long steel pipes onto the turbines below. The generators turn it "
    "into power, and then it all begins again: Water falls through long steel",
}


def tolerance(spec):
    """Relative L2. Activations are rounded as the weights' type suggests, but not in the oracle."""
    return {"F32": 0.005, "F16": 0.005, "BF16": 0.02}.get(spec.type, 0.05)


def model_hash(path):
    """Covers every shard beside `path`."""
    shards = sorted(path.parent.glob("*.gguf"))
    return hashlib.sha256(b"".join(shard.read_bytes() for shard in shards)).hexdigest()
