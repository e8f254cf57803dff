"""What a generated model is: its shape, its tensors and its metadata."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from .values import TYPES, block_size, random_bytes
from .vocabulary import UNMERGED, VOCABULARIES


@dataclass(frozen=True)
class Architecture:
    vocabulary: str
    layer_norm: bool = False  # with a bias; otherwise RMSNorm
    fused_qkv: bool = False
    gated: bool = True
    ffn_norm: bool = True
    head_norms: bool = False
    positions: bool = False  # learned, in place of rope
    biases: tuple[str, ...] = ()


ARCHITECTURES = {
    "llama": Architecture("spm"),
    "falcon": Architecture("bpe", layer_norm=True, fused_qkv=True, gated=False, ffn_norm=False),
    "qwen2": Architecture("bpe", biases=("attn_q", "attn_k", "attn_v")),
    "qwen3": Architecture("bpe", head_norms=True),
    "gpt2": Architecture(
        "bpe",
        layer_norm=True,
        fused_qkv=True,
        gated=False,
        positions=True,
        biases=("attn_qkv", "attn_output", "ffn_up", "ffn_down"),
    ),
}


@dataclass(frozen=True)
class Spec:
    """The defaults give a llama of 1.3 M weights, whose rows suit every type."""

    arch: str = "llama"
    type: str = "F16"  # of the matrices: one of TYPES, "Q4_K_M", or "mixed" for all in turn
    n_layers: int = 2
    width: int = 256
    ffn_width: int = 512
    n_heads: int = 4
    n_kv_heads: int = 2  # gpt2 always has n_heads
    head_size: int | None = None  # when it is not width / n_heads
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

    @property
    def kv_heads(self) -> int:
        return self.n_heads if ARCHITECTURES[self.arch].positions else self.n_kv_heads

    @property
    def head(self) -> int:
        return self.head_size or self.width // self.n_heads

    @property
    def vocabulary_name(self) -> str:
        return self.vocabulary or ARCHITECTURES[self.arch].vocabulary

    @property
    def n_bytes(self) -> int:
        return sum(tensor.n_bytes for tensor in list_tensors(self))

    def prompt(self, n_tokens: int) -> str:
        """Text that makes exactly n_tokens, BOS included."""
        n_letters = n_tokens - VOCABULARIES[self.vocabulary_name].n_added
        if n_letters < 1:
            raise ValueError(f"no text makes only {n_tokens} tokens in this vocabulary")
        picks = b"".join(chunk.tobytes() for chunk in random_bytes("prompt", n_letters, 1))
        return "".join(UNMERGED[pick % len(UNMERGED)] for pick in picks)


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


# dataclasses.replace(REAL_SHAPES["70b"], n_layers=4) keeps the widths in a smaller file.
REAL_SHAPES = {"8b": llama3(32, 4096, 14336, 32), "70b": llama3(80, 8192, 28672, 64)}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # row length last
    type: str
    mean: float
    std: float

    @property
    def n_bytes(self) -> int:
        n_values, n_bytes = block_size(self.type)
        return math.prod(self.shape) // n_values * n_bytes


# Scales, for inputs of unit size. Scores spread enough for attention to be selective, and every
# branch adds about as much to the residual stream as the embedding does, so each part shows in the
# logits. Larger values would make the model amplify rounding errors.
EMBEDDING_STD = 0.5
QUERY_KEY_GAIN = 1.1
BRANCH_GAIN = 0.8
BIAS_STD = 0.25
NORM_GAIN_SPREAD = 0.25
LOGIT_STD = 2.0

Shape = tuple[str, tuple[int, ...], float, float]  # name, shape, mean, standard deviation


def norm_shapes(spec: Spec, name: str, width: int, gain: float = 1) -> Iterator[Shape]:
    yield f"{name}.weight", (width,), gain, gain * NORM_GAIN_SPREAD
    if ARCHITECTURES[spec.arch].layer_norm:
        yield f"{name}.bias", (width,), 0, gain * BIAS_STD


def layer_shapes(spec: Spec) -> Iterator[Shape]:
    arch = ARCHITECTURES[spec.arch]
    n_q, n_kv = spec.n_heads * spec.head, spec.kv_heads * spec.head

    def linear(name: str, n_out: int, n_in: int, gain: float = 1) -> Iterator[Shape]:
        yield f"{name}.weight", (n_out, n_in), 0, gain / math.sqrt(n_in)
        if name in arch.biases + spec.biases:
            yield f"{name}.bias", (n_out,), 0, BIAS_STD

    yield from norm_shapes(spec, "attn_norm", spec.width)
    if spec.second_norm:
        yield from norm_shapes(spec, "attn_norm_2", spec.width)
    if arch.fused_qkv:
        yield from linear("attn_qkv", n_q + 2 * n_kv, spec.width, QUERY_KEY_GAIN)
    else:
        yield from linear("attn_q", n_q, spec.width, QUERY_KEY_GAIN)
        yield from linear("attn_k", n_kv, spec.width, QUERY_KEY_GAIN)
        yield from linear("attn_v", n_kv, spec.width)
    if arch.head_norms:
        yield from norm_shapes(spec, "attn_q_norm", spec.head, QUERY_KEY_GAIN)
        yield from norm_shapes(spec, "attn_k_norm", spec.head, QUERY_KEY_GAIN)
    yield from linear("attn_output", spec.width, n_q, BRANCH_GAIN)
    if arch.ffn_norm:
        yield from norm_shapes(spec, "ffn_norm", spec.width)
    if arch.gated:
        yield from linear("ffn_gate", spec.ffn_width, spec.width)
    yield from linear("ffn_up", spec.ffn_width, spec.width)
    yield from linear("ffn_down", spec.width, spec.ffn_width, BRANCH_GAIN / 2)


def model_shapes(spec: Spec) -> Iterator[Shape]:
    yield "token_embd.weight", (spec.n_vocab, spec.width), 0, EMBEDDING_STD
    if ARCHITECTURES[spec.arch].positions:
        yield "position_embd.weight", (spec.context, spec.width), 0, EMBEDDING_STD / 2
    if spec.rope_freqs:
        yield "rope_freqs.weight", (spec.head // 2,), 3, 1
    for layer in range(spec.n_layers):
        for name, shape, mean, std in layer_shapes(spec):
            yield f"blk.{layer}.{name}", shape, mean, std
    final_gain = LOGIT_STD / (EMBEDDING_STD * math.sqrt(spec.width))
    yield from norm_shapes(spec, "output_norm", spec.width, final_gain)
    if not spec.tied:
        yield "output.weight", (spec.n_vocab, spec.width), 0, EMBEDDING_STD


def q4_k_m_type(name: str, n_layers: int) -> str:
    """Six bits for the output, and for values and ffn_down at both ends and in every third
    layer between."""
    if name.endswith(("attn_v.weight", "ffn_down.weight")):
        layer, edge = int(name.split(".")[1]), n_layers // 8
        wide = layer < edge or layer >= 7 * n_layers // 8 or (layer - edge) % 3 == 2
    else:
        wide = name == "output.weight"
    return "Q6_K" if wide else "Q4_K"


def list_tensors(spec: Spec) -> list[Tensor]:
    tensors = []
    n_matrices = 0
    for name, shape, mean, std in model_shapes(spec):
        type_name = "F32"
        if len(shape) == 2 and name != "position_embd.weight":
            mixes = {
                "mixed": TYPES[(n_matrices + spec.seed) % len(TYPES)],
                "Q4_K_M": q4_k_m_type(name, spec.n_layers),
            }
            type_name = mixes.get(spec.type, spec.type)
            n_matrices += 1
        for pattern, override in spec.types.items():
            if fnmatchcase(name, pattern):
                type_name = override
        if shape[-1] % block_size(type_name)[0]:
            raise ValueError(f"{name}: rows of {shape[-1]} are not whole {type_name} blocks")
        if name not in spec.without:
            tensors.append(Tensor(name, shape, type_name, mean, std))
    return tensors


def list_metadata(spec: Spec) -> dict[str, object]:
    arch = ARCHITECTURES[spec.arch]
    keys: dict[str, object] = {
        "general.architecture": spec.arch,
        "general.name": f"random {spec.arch} {spec.type}",
        ".context_length": spec.context,
        ".embedding_length": spec.width,
        ".block_count": spec.n_layers,
        ".feed_forward_length": spec.ffn_width,
        ".attention.head_count": spec.n_heads,
        ".attention.head_count_kv": spec.kv_heads,
        ".attention.key_length": spec.head_size,
        ".attention.value_length": spec.head_size,
        f".attention.layer_norm_{'' if arch.layer_norm else 'rms_'}epsilon": 1e-5,
    }
    for key, value in VOCABULARIES[spec.vocabulary_name].metadata(spec.n_vocab).items():
        keys[f"tokenizer.ggml.{key}"] = value
    return {
        spec.arch + key if key.startswith(".") else key: value
        for key, value in (keys | spec.metadata).items()
        if value is not None
    }
