"""What a generated model is: its architecture and its shape."""

import math
from dataclasses import dataclass, field
from itertools import count, islice

from .architectures import ARCHITECTURES
from .values import random_bytes
from .vocabulary import UNMERGED, VOCABULARIES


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
    merged: bool = False  # the same weights as one matrix, where two read one input: see MERGERS
    shared_width: int = 256  # of a gated shared expert
    n_shared: int = 1  # shared experts without a gate, which are stored as one
    n_dense: int = 1  # leading layers without experts, where the architecture has those
    dense_width: int = 512  # of a mixture's dense FFN; some state one, and have no use for it
    selection_bias: bool = True  # False leaves out the architecture's, as DeepSeek-V2 does
    skew: float = 0  # see router_gains; 0 favours no expert
    n_heads: int = 4
    n_kv_heads: int = 2  # gpt2 always has n_heads
    head_size: int | None = None  # when it is not width / n_heads
    head_norms: bool = False  # where they are optional, as in glm4moe
    window: int = 24
    # The last layer of every so many attends to all: in a hybrid, and where windows are listed.
    attention_interval: int = 2
    global_head: int = 128  # in gemma4's layers without a window
    n_global_kv_heads: int = 1
    # From here to value_head, for latent attention.
    query_rank: int = 256  # 0 gives the queries one matrix
    latent: int = 64
    rope_head: int = 32  # the end of a head, which is all that RoPE turns
    value_head: int = 64
    # From here to n_taps, for hybrids.
    n_key_heads: int = 2  # of a delta net
    n_value_heads: int = 4
    delta_head: int = 64
    n_taps: int = 4
    # From here to ngram_eos, for qwen4exp.
    n_streams: int = 4
    stream_rank: int = 32  # of the gates that mix them
    n_index_heads: int = 4
    index_head: int = 32
    index_ratio: int = 4  # so many positions share a key, and are picked together
    n_picked: int = 16  # positions, beside those of an unfinished group
    ngram_rows: int = 200  # each head's share of the table is a prime from here on; 0 for no table
    ngram_size: int = 3  # of the longest; the shortest has two tokens
    heads_per_ngram: int = 2
    ngram_layer: int = 0  # which must be a delta net
    ngram_eos: int = 1 + ord("E")  # no n-gram reaches back over it; this one is in most prompts
    mtp: bool = False  # one more layer, which guesses the token after next; the rest is unchanged
    mtp_vocabulary: bool = False  # that layer has its own embeddings and output matrix
    n_vocab: int = 331
    context: int = 512
    vocabulary: str | None = None  # "spm" or "bpe", when it is not the architecture's usual one
    tied: bool = False  # no output.weight
    rope_freqs: bool = False
    second_norm: bool = False  # Falcon-40B's attn_norm_2
    biases: tuple[str, ...] = ()  # beyond the architecture's own, such as "attn_output"
    scales: bool = False  # most matrices have a .scale on their products, as in NVFP4 and FP8 files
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
        arch = ARCHITECTURES[self.arch]
        return self.rope_head if arch.latent else self.head // arch.rope_divisor

    @property
    def has_table(self) -> bool:
        return ARCHITECTURES[self.arch].ngrams and self.ngram_rows > 0

    @property
    def n_ngram_heads(self) -> int:
        return (self.ngram_size - 1) * self.heads_per_ngram

    @property
    def ngram_head_rows(self) -> list[int]:
        primes = (
            n for n in count(self.ngram_rows) if all(n % d for d in range(2, math.isqrt(n) + 1))
        )
        return list(islice(primes, self.n_ngram_heads))

    @property
    def vocabulary_name(self) -> str:
        return self.vocabulary or ARCHITECTURES[self.arch].vocabulary

    @property
    def n_bytes(self) -> int:
        from .tensors import list_tensors  # which imports this module

        return sum(tensor.n_bytes for tensor in list_tensors(self))

    def is_global(self, layer: int) -> bool:
        return (layer + 1) % self.attention_interval == 0 or layer >= self.n_layers

    def is_delta(self, layer: int) -> bool:
        return ARCHITECTURES[self.arch].hybrid and not self.is_global(layer)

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
