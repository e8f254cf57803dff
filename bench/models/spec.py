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
    positions: bool = False  # learned, in place of rope
    biases: tuple[str, ...] = ()
    sparse: bool = False  # always a mixture, with a key of its own for an expert's width
    hybrid: bool = False  # most layers are gated delta nets, and the others gate their attention
    shared_expert: bool = False
    sinks: bool = False
    window: bool = False  # on even layers
    clamped: bool = False  # an expert's gate and up stop at 7
    metadata: dict[str, object] = field(default_factory=dict)  # as in the published models


QWEN35 = Architecture(
    "bpe",
    ffn_norm="post_attention_norm",
    head_norms=True,
    hybrid=True,
    metadata={".rope.freq_base": 1e7, ".attention.layer_norm_rms_epsilon": 1e-6},
)
ARCHITECTURES = {
    "llama": Architecture("spm"),
    "falcon": Architecture("bpe", layer_norm=True, fused_qkv=True, gated=False, ffn_norm=None),
    "qwen2": Architecture("bpe", biases=("attn_q", "attn_k", "attn_v")),
    "qwen3": Architecture("bpe", head_norms=True),
    "qwen3moe": Architecture("bpe", head_norms=True, sparse=True),
    "gpt2": Architecture(
        "bpe",
        layer_norm=True,
        fused_qkv=True,
        gated=False,
        positions=True,
        biases=("attn_qkv", "attn_output", "ffn_up", "ffn_down"),
    ),
    "qwen35": QWEN35,
    "qwen35moe": replace(QWEN35, sparse=True, shared_expert=True),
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
        metadata={
            ".rope.freq_base": 150000.0,
            ".rope.scaling.type": "yarn",
            ".rope.scaling.factor": 32.0,
            ".rope.scaling.original_context_length": 4096,
        },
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
    shared_width: int = 256  # of qwen35moe's shared expert
    skew: float = 0  # see router_gains; 0 favours no expert
    n_heads: int = 4
    n_kv_heads: int = 2  # gpt2 always has n_heads
    head_size: int | None = None  # when it is not width / n_heads
    window: int = 24  # gpt-oss's
    # From here to mtp_vocabulary, for qwen35 and qwen35moe.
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
        return self.head // 4 if ARCHITECTURES[self.arch].hybrid else self.head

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

    def prompt(self, n_tokens: int) -> str:
        """Text that makes exactly n_tokens, BOS included."""
        n_letters = n_tokens - VOCABULARIES[self.vocabulary_name].n_added
        if n_letters < 1:
            raise ValueError(f"no text makes only {n_tokens} tokens in this vocabulary")
        picks = b"".join(chunk.tobytes() for chunk in random_bytes("prompt", n_letters, 1))
        return "".join(UNMERGED[pick % len(UNMERGED)] for pick in picks)
