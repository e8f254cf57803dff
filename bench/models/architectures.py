"""The blocks that each architecture has, and the keys of its published models."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Architecture:
    vocabulary: str
    layer_norm: bool = False  # with a bias; otherwise RMSNorm
    fused_qkv: bool = False
    gated: bool = True
    ffn_norm: str | None = "ffn_norm"  # its name
    head_norms: bool = False
    joint_norms: bool = False  # one norm across all the query heads, and one across the keys
    post_norms: bool = False  # on the output of attention, and on the FFN's
    plain_head_norms: bool = False  # they have no weights, and the converter writes constants
    unscaled_scores: bool = False  # not divided by the root of a head's size
    attention_gate: bool = False  # from a matrix of its own
    global_heads: bool = False  # a layer without a window has other heads, and its keys as values
    layer_scales: bool = False  # a factor on the whole residual stream, after each layer
    parallel_ffn: bool = False  # a dense one beside the experts, each between norms of its own
    latent: bool = False  # keys and values come from one short vector for each position (MLA)
    streams: bool = False  # several residual streams, whose mixers replace the layers' norms
    indexer: bool = False  # picks the positions to attend to
    ngrams: bool = False  # a table of hashed n-grams feeds one layer
    logit_multiplier: bool = False  # logit_scale multiplies; otherwise it divides
    scaled_embeddings: bool = False  # by the root of the width
    rope_divisor: int = 1  # RoPE turns a head's size over this
    positions: bool = False  # learned, in place of rope
    biases: tuple[str, ...] = ()
    sparse: bool = False  # always a mixture
    hybrid: bool = False  # most layers are gated delta nets, and the others gate their attention
    joint_beta_alpha: bool = False  # ssm_ba: for each key head, its betas and then its alphas
    sections: bool = False  # RoPE's pairs are shared among the axes of an image
    shared_expert: bool = False  # with a gate, and a width of its own
    plain_shared_experts: bool = False  # without a gate, and counted in experts' widths
    selection_bias: bool = False  # added to the router's scores to pick experts, but not to weigh
    leading_dense: bool = False  # a mixture whose first layers have no experts
    mtp: bool = False  # it may have such a layer
    sinks: bool = False
    window: bool = False  # on some layers
    lists_windows: bool = False  # a key says which
    clamped: bool = False  # an expert's gate and up stop at 7
    size_keys: tuple[str, ...] = ()  # optional ones that its converter writes
    metadata: dict[str, object] = field(default_factory=dict)  # as in the published models


QKV = ("attn_q", "attn_k", "attn_v")
HEAD_KEYS = (".attention.key_length", ".attention.value_length")
LLAMA_KEYS = (".vocab_size", ".rope.dimension_count")
EXPERT_KEYS = (".expert_feed_forward_length",)
SOFTMAX, SIGMOID = 1, 2  # as an expert_gating_func

GRANITE = Architecture(
    "bpe",
    size_keys=LLAMA_KEYS,
    metadata={
        ".rope.freq_base": 1.5e6,
        ".attention.layer_norm_rms_epsilon": 1e-6,
        ".attention.scale": 1 / 64,
        ".embedding_scale": 12.0,
        ".residual_scale": 0.22,
        ".logit_scale": 6.0,  # a divisor
    },
)
QWEN35 = Architecture(
    "bpe",
    ffn_norm="post_attention_norm",
    head_norms=True,
    rope_divisor=4,
    hybrid=True,
    sections=True,
    mtp=True,
    metadata={".rope.freq_base": 1e7, ".attention.layer_norm_rms_epsilon": 1e-6},
)
QWEN35_MOE = replace(QWEN35, sparse=True, shared_expert=True, size_keys=EXPERT_KEYS)
ARCHITECTURES = {
    "llama": Architecture("spm"),
    "falcon": Architecture("bpe", layer_norm=True, fused_qkv=True, gated=False, ffn_norm=None),
    "qwen2": Architecture("bpe", biases=QKV),
    "qwen3": Architecture("bpe", head_norms=True),
    "qwen3moe": Architecture("bpe", head_norms=True, sparse=True, size_keys=EXPERT_KEYS),
    "gpt2": Architecture(
        "bpe",
        layer_norm=True,
        fused_qkv=True,
        gated=False,
        positions=True,
        biases=("attn_qkv", "attn_output", "ffn_up", "ffn_down"),
    ),
    "qwen35": QWEN35,
    "qwen35moe": QWEN35_MOE,
    "gpt-oss": Architecture(
        "bpe",
        ffn_norm="post_attention_norm",
        biases=(
            *("attn_q", "attn_k", "attn_v", "attn_output"),
            *("ffn_gate_inp", "ffn_gate_exps", "ffn_down_exps", "ffn_up_exps"),
        ),
        sparse=True,
        sinks=True,
        window=True,
        clamped=True,
        size_keys=EXPERT_KEYS,
        metadata={
            ".rope.freq_base": 150000.0,
            ".rope.scaling.type": "yarn",
            ".rope.scaling.factor": 32.0,
            ".rope.scaling.original_context_length": 4096,
        },
    ),
    "granite": GRANITE,
    "granitemoe": replace(GRANITE, sparse=True),
    "gemma3": Architecture(
        "spm",
        head_norms=True,
        post_norms=True,
        scaled_embeddings=True,
        window=True,
        size_keys=HEAD_KEYS,
        # These are for every sixth layer. No key gives that period, nor the other layers' RoPE.
        metadata={
            ".rope.freq_base": 1e6,
            ".rope.scaling.type": "linear",
            ".rope.scaling.factor": 8.0,
            ".attention.layer_norm_rms_epsilon": 1e-6,
        },
    ),
    "glm4moe": Architecture(
        "bpe",
        ffn_norm="post_attention_norm",
        rope_divisor=2,
        biases=QKV,
        sparse=True,
        plain_shared_experts=True,
        selection_bias=True,
        leading_dense=True,
        mtp=True,
        size_keys=(*HEAD_KEYS, *EXPERT_KEYS, ".rope.dimension_count"),
        metadata={
            ".rope.freq_base": 1e6,
            ".expert_group_count": 1,
            ".expert_group_used_count": 1,
            ".expert_gating_func": SIGMOID,
            ".expert_weights_scale": 2.5,
            ".expert_weights_norm": True,
        },
    ),
    "minimax-m2": Architecture(
        "bpe",
        joint_norms=True,
        rope_divisor=2,
        sparse=True,
        selection_bias=True,
        size_keys=(*HEAD_KEYS, *EXPERT_KEYS, ".rope.dimension_count"),
        metadata={
            ".rope.freq_base": 5e6,
            ".attention.layer_norm_rms_epsilon": 1e-6,
            ".expert_gating_func": SIGMOID,
        },
    ),
    "mistral3": Architecture(
        "bpe",
        size_keys=(*HEAD_KEYS, *LLAMA_KEYS),
        metadata={
            ".rope.freq_base": 1e6,
            ".rope.scaling.type": "yarn",
            ".rope.scaling.factor": 16.0,
            ".rope.scaling.original_context_length": 16384,
            ".rope.scaling.yarn_beta_fast": 32.0,
            ".rope.scaling.yarn_beta_slow": 1.0,
            ".rope.scaling.yarn_log_multiplier": 1.0,
            ".attention.temperature_scale": 0.1,
        },
    ),
    "qwen2moe": Architecture(
        "bpe",
        biases=QKV,
        sparse=True,
        shared_expert=True,
        size_keys=EXPERT_KEYS,
        metadata={".rope.freq_base": 1e6, ".attention.layer_norm_rms_epsilon": 1e-6},
    ),
    "qwen4exp": replace(
        QWEN35_MOE, streams=True, indexer=True, ngrams=True, size_keys=(*HEAD_KEYS, *EXPERT_KEYS)
    ),
    "gemma4": Architecture(
        "spm",
        head_norms=True,
        post_norms=True,
        unscaled_scores=True,
        global_heads=True,
        layer_scales=True,
        parallel_ffn=True,
        scaled_embeddings=True,
        window=True,
        lists_windows=True,
        metadata={
            ".rope.freq_base": 1e6,
            ".rope.freq_base_swa": 1e4,
            ".attention.layer_norm_rms_epsilon": 1e-6,
            ".final_logit_softcapping": 30.0,
            ".attention.shared_kv_layers": 0,
            ".embedding_length_per_layer_input": 0,
        },
    ),
    # The keys are DeepSeek-V3's.
    "deepseek2": Architecture(
        "bpe",
        latent=True,
        sparse=True,
        plain_shared_experts=True,
        selection_bias=True,
        leading_dense=True,
        mtp=True,
        size_keys=(*EXPERT_KEYS, *LLAMA_KEYS),
        metadata={
            ".rope.freq_base": 1e4,
            ".rope.scaling.type": "yarn",
            ".rope.scaling.factor": 40.0,
            ".rope.scaling.original_context_length": 4096,
            ".rope.scaling.yarn_beta_fast": 32.0,
            ".rope.scaling.yarn_beta_slow": 1.0,
            ".rope.scaling.yarn_log_multiplier": 0.1,  # a tenth of what a mistral3 would state
            ".attention.layer_norm_rms_epsilon": 1e-6,
            ".expert_group_count": 1,
            ".expert_group_used_count": 1,
            ".expert_gating_func": SIGMOID,
            ".expert_weights_scale": 2.5,
            ".expert_weights_norm": True,
        },
    ),
    "qwen3next": replace(
        QWEN35_MOE,
        joint_beta_alpha=True,
        sections=False,
        size_keys=(*HEAD_KEYS, *EXPERT_KEYS),
        metadata={".rope.freq_base": 5e6, ".attention.layer_norm_rms_epsilon": 1e-6},
    ),
    "muse-glimmer": Architecture(
        "bpe",
        plain_head_norms=True,
        post_norms=True,
        attention_gate=True,
        logit_multiplier=True,
        window=True,
        lists_windows=True,
        size_keys=HEAD_KEYS,
        metadata={
            ".rope.freq_base": 5e5,
            ".final_logit_softcapping": 20.0,
            ".logit_scale": 0.19611613513818404,
        },
    ),
}

# Keys that turn a deepseek2 into another model of that architecture.
GLM_FLASH: dict[str, object] = {
    **{key: None for key in ARCHITECTURES["deepseek2"].metadata if "rope.scaling" in key},
    ".rope.freq_base": 1e6,
    ".attention.layer_norm_rms_epsilon": 1e-5,
    ".expert_weights_scale": 1.8,
}
V2_LITE: dict[str, object] = {
    ".rope.scaling.yarn_log_multiplier": 0.0707,
    ".expert_gating_func": SOFTMAX,
    ".expert_weights_scale": 1.0,
    ".expert_weights_norm": None,
}
