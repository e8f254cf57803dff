"""What a generated model is: its architecture and its shape."""

from dataclasses import dataclass, field, replace

from .values import random_bytes
from .vocabulary import UNMERGED, VOCABULARIES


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
    scaled_embeddings: bool = False  # by the root of the width
    rope_divisor: int = 1  # RoPE turns a head's size over this
    positions: bool = False  # learned, in place of rope
    biases: tuple[str, ...] = ()
    sparse: bool = False  # always a mixture
    hybrid: bool = False  # most layers are gated delta nets, and the others gate their attention
    shared_expert: bool = False  # with a gate, and a width of its own
    plain_shared_experts: bool = False  # without a gate, and counted in experts' widths
    selection_bias: bool = False  # added to the router's scores to pick experts, but not to weigh
    leading_dense: bool = False  # a mixture whose first layers have no experts
    mtp: bool = False  # it may have such a layer
    sinks: bool = False
    window: bool = False  # on some layers
    clamped: bool = False  # an expert's gate and up stop at 7
    size_keys: tuple[str, ...] = ()  # optional ones that its converter writes
    metadata: dict[str, object] = field(default_factory=dict)  # as in the published models


QKV = ("attn_q", "attn_k", "attn_v")
HEAD_KEYS = (".attention.key_length", ".attention.value_length")
LLAMA_KEYS = (".vocab_size", ".rope.dimension_count")
EXPERT_KEYS = (".expert_feed_forward_length",)
SIGMOID = 2  # as an expert_gating_func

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
    mtp=True,
    metadata={".rope.freq_base": 1e7, ".attention.layer_norm_rms_epsilon": 1e-6},
)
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
    "qwen35moe": replace(QWEN35, sparse=True, shared_expert=True, size_keys=EXPERT_KEYS),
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
}


@dataclass(frozen=True)
class Spec:
    """The defaults give a llama of 1.3 M weights, whose rows suit every type."""

    arch: str = "llama"
    type: str = "F16"  # of the matrices: one of TYPES, "Q4_K_M", or of MIXES for its types in turn
    n_layers: int = 2  # not counting an MTP layer
    width: int = 256
    ffn_width: int = 512  # in a mixture, one expert's
    n_experts: int = 0  # in each layer; a llama that has some is a Mixtral
    n_used: int = 0  # by each token
    stacked: bool = True  # False: the same weights as a tensor for each expert, as in old files
    fused_gate_up: bool = False  # the same weights as one stack, each expert's gate first
    shared_width: int = 256  # of a gated shared expert
    n_shared: int = 1  # glm4moe's shared experts, which are stored as one
    n_dense: int = 1  # glm4moe's leading layers without experts
    dense_width: int = 512  # of their FFN; qwen2moe states one too, and has no use for it
    skew: float = 0  # see router_gains; 0 favours no expert
    n_heads: int = 4
    n_kv_heads: int = 2  # gpt2 always has n_heads
    head_size: int | None = None  # when it is not width / n_heads
    head_norms: bool = False  # where they are optional, as in glm4moe
    window: int = 24  # gpt-oss's and gemma3's
    # From here to n_taps, for qwen35 and qwen35moe.
    attention_interval: int = 2  # the last layer of every so many attends
    n_key_heads: int = 2  # of a delta net
    n_value_heads: int = 4
    delta_head: int = 64
    n_taps: int = 4
    mtp: bool = False  # one more layer, which guesses the token after next; the rest is unchanged
    mtp_vocabulary: bool = False  # that layer has its own embeddings and output matrix
    n_vocab: int = 331
    context: int = 512
    vocabulary: str | None = None  # "spm" or "bpe", when it is not the architecture's usual one
    tied: bool = False  # no output.weight
    rope_freqs: bool = False
    second_norm: bool = False  # Falcon-40B's attn_norm_2
    biases: tuple[str, ...] = ()  # beyond the architecture's own, such as "attn_output"
    types: dict[str, str] = field(default_factory=dict)  # by pattern: {"blk.0.*_q.weight": "F32"}
    # Keys to add or replace; None removes one. A leading "." stands for the architecture's name.
    metadata: dict[str, object] = field(default_factory=dict)
    without: tuple[str, ...] = ()  # tensors to leave out, by name
    seed: int = 0
    version: int = 3
    alignment: int = 32
    n_shards: int = 1
    sparse_file: bool = False  # only vectors are written: matrices are holes, which read as zeros

    @property
    def kv_heads(self) -> int:
        return self.n_heads if ARCHITECTURES[self.arch].positions else self.n_kv_heads

    @property
    def head(self) -> int:
        return self.head_size or self.width // self.n_heads

    @property
    def rope_size(self) -> int:
        return self.head // ARCHITECTURES[self.arch].rope_divisor

    @property
    def vocabulary_name(self) -> str:
        return self.vocabulary or ARCHITECTURES[self.arch].vocabulary

    @property
    def n_bytes(self) -> int:
        from .tensors import list_tensors  # which imports this module

        return sum(tensor.n_bytes for tensor in list_tensors(self))

    def is_delta(self, layer: int) -> bool:
        attends = (layer + 1) % self.attention_interval == 0 or layer >= self.n_layers
        return ARCHITECTURES[self.arch].hybrid and not attends

    def has_experts(self, layer: int) -> bool:
        is_leading = ARCHITECTURES[self.arch].leading_dense and layer < self.n_dense
        return self.n_experts > 0 and not is_leading

    def prompt(self, n_tokens: int) -> str:
        """Text that makes exactly n_tokens, BOS included."""
        n_letters = n_tokens - VOCABULARIES[self.vocabulary_name].n_added
        if n_letters < 1:
            raise ValueError(f"no text makes only {n_tokens} tokens in this vocabulary")
        picks = b"".join(chunk.tobytes() for chunk in random_bytes("prompt", n_letters, 1))
        return "".join(UNMERGED[pick % len(UNMERGED)] for pick in picks)
