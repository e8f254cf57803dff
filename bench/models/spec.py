"""What a generated model is: its shape, its tensors and its metadata."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby

from .values import MIXES, block_size, random_bytes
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
    sparse: bool = False  # always a mixture, with a key of its own for an expert's width


ARCHITECTURES = {
    "llama": Architecture("spm"),
    "falcon": Architecture("bpe", layer_norm=True, fused_qkv=True, gated=False, ffn_norm=False),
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
}


@dataclass(frozen=True)
class Spec:
    """The defaults give a llama of 1.3 M weights, whose rows suit every type."""

    arch: str = "llama"
    type: str = "F16"  # of the matrices: one of TYPES, "Q4_K_M", or of MIXES for its types in turn
    n_layers: int = 2
    width: int = 256
    ffn_width: int = 512  # in a mixture, one expert's
    n_experts: int = 0  # in each layer; a llama that has some is a Mixtral
    n_used: int = 0  # by each token
    stacked: bool = True  # False: the same weights as a tensor for each expert, as in old files
    skew: float = 0  # see router_gains; 0 favours no expert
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
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # row length last
    type: str
    mean: float
    std: float
    # Equal slices that are drawn apart: each one's name, and its factor on std.
    parts: tuple[tuple[str, float], ...] = ()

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
ROUTER_GAIN = 1.5  # the picked experts get clearly unequal weights

Shape = tuple[str, tuple[int, ...], float, float]  # name, shape, mean, standard deviation


def norm_shapes(spec: Spec, name: str, width: int, gain: float = 1) -> Iterator[Shape]:
    yield f"{name}.weight", (width,), gain, gain * NORM_GAIN_SPREAD
    if ARCHITECTURES[spec.arch].layer_norm:
        yield f"{name}.bias", (width,), 0, gain * BIAS_STD


def expert_shapes(spec: Spec) -> Iterator[Shape]:
    n, width, ffn_width = spec.n_experts, spec.width, spec.ffn_width
    yield "ffn_gate_inp.weight", (n, width), 0, ROUTER_GAIN / math.sqrt(width)
    yield "ffn_gate_exps.weight", (n, ffn_width, width), 0, 1 / math.sqrt(width)
    yield "ffn_down_exps.weight", (n, width, ffn_width), 0, BRANCH_GAIN / 2 / math.sqrt(ffn_width)
    yield "ffn_up_exps.weight", (n, ffn_width, width), 0, 1 / math.sqrt(width)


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
    # Random attention averages, so each layer amplifies what all tokens share. At full gain a deep
    # model's tokens end up pointing one way, and would all pick the same experts.
    damping = math.sqrt(spec.n_layers) if spec.n_experts else 1
    yield from linear("attn_output", spec.width, n_q, BRANCH_GAIN / damping)
    if arch.ffn_norm:
        yield from norm_shapes(spec, "ffn_norm", spec.width)
    if spec.n_experts:
        yield from expert_shapes(spec)
        return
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
    if name.endswith(("attn_v.weight", "ffn_down.weight", "ffn_down_exps.weight")):
        layer, edge = int(name.split(".")[1]), n_layers // 8
        wide = layer < edge or layer >= 7 * n_layers // 8 or (layer - edge) % 3 == 2
    else:
        wide = name == "output.weight"
    return "Q6_K" if wide else "Q4_K"


def router_gains(spec: Spec, name: str) -> list[float]:
    """A factor for each row of the router `name`: 1 / (1 + skew * rank / n_experts), where every
    router shuffles the ranks its own way. A row that swings further is among the highest more
    often, whatever the input."""
    experts = range(spec.n_experts)
    order = sorted(
        experts, key=lambda e: hashlib.sha256(f"{spec.seed} {name} {e}".encode()).digest()
    )
    return [1 / (1 + spec.skew * order.index(e) / spec.n_experts) for e in experts]


def list_parts(spec: Spec, name: str) -> tuple[tuple[str, float], ...]:
    if name.endswith("_exps.weight"):
        return tuple((name.replace("_exps", f".{e}"), 1) for e in range(spec.n_experts))
    if name.endswith("ffn_gate_inp.weight"):
        return tuple((f"{name} {e}", gain) for e, gain in enumerate(router_gains(spec, name)))
    return ()


def unstack(tensors: list[Tensor]) -> Iterator[Tensor]:
    """Old files hold the first expert's three matrices, then the second's, and so on."""
    for is_stack, run in groupby(tensors, lambda tensor: len(tensor.shape) == 3):
        if not is_stack:
            yield from run
            continue
        stacks = list(run)
        for e in range(stacks[0].shape[0]):
            for stack in stacks:
                yield replace(stack, name=stack.parts[e][0], shape=stack.shape[1:], parts=())


def customise(spec: Spec, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        name, type_name, n = tensor.name, tensor.type, tensor.shape[-1]
        for pattern, override in spec.types.items():
            if fnmatchcase(name, pattern):
                type_name = override
        if n % block_size(type_name)[0]:
            raise ValueError(f"{name}: rows of {n} are not whole {type_name} blocks")
        if name not in spec.without:
            yield replace(tensor, type=type_name)


def list_tensors(spec: Spec) -> list[Tensor]:
    """Unstacked experts follow `types` and `without` by their stack's name, then by their own."""
    if ARCHITECTURES[spec.arch].sparse and not spec.n_experts:
        raise ValueError(f"{spec.arch} needs n_experts and n_used")
    tensors = []
    n_matrices = 0
    for name, shape, mean, std in model_shapes(spec):
        type_name = "F32"
        if len(shape) > 1 and not name.endswith(("position_embd.weight", "ffn_gate_inp.weight")):
            mixes = {
                **{mix: each[(n_matrices + spec.seed) % len(each)] for mix, each in MIXES.items()},
                "Q4_K_M": q4_k_m_type(name, spec.n_layers),
            }
            type_name = mixes.get(spec.type, spec.type)
            n_matrices += 1
        tensors.append(Tensor(name, shape, type_name, mean, std, list_parts(spec, name)))
    tensors = list(customise(spec, tensors))
    return tensors if spec.stacked else list(customise(spec, unstack(tensors)))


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
    if spec.n_experts:
        keys |= {".expert_count": spec.n_experts, ".expert_used_count": spec.n_used}
    if arch.sparse:
        keys[".expert_feed_forward_length"] = spec.ffn_width
        keys[".feed_forward_length"] = spec.ffn_width * spec.n_used  # as in Qwen's files
    for key, value in VOCABULARIES[spec.vocabulary_name].metadata(spec.n_vocab).items():
        keys[f"tokenizer.ggml.{key}"] = value
    return {
        spec.arch + key if key.startswith(".") else key: value
        for key, value in (keys | spec.metadata).items()
        if value is not None
    }
