"""The tensors of a Spec: their names, shapes, types and scales."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby

from .spec import ARCHITECTURES, Spec
from .values import MIXES, block_size


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # row length last
    type: str
    mean: float
    std: float
    # Equal slices that are drawn apart: each one's name, and its factor on mean and std.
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
CLAMPED_GAIN = 3  # of an expert's gate and up, so that a few values in a hundred pass 7
SINK_MEAN = 3  # a sink takes a visible share from a hundred keys
DECAY_OCTAVES = 9
SELECTION_BIAS_STD = 0.15  # about the gap between the highest sigmoid scores

ALWAYS_F32 = ("position_embd.weight", "ffn_gate_inp.weight", "ssm_conv1d.weight", ".bias")

Shape = tuple[str, tuple[int, ...], float, float]  # name, shape, mean, standard deviation


def norm_shapes(spec: Spec, name: str, width: int, gain: float = 1) -> Iterator[Shape]:
    yield f"{name}.weight", (width,), gain, gain * NORM_GAIN_SPREAD
    if ARCHITECTURES[spec.arch].layer_norm:
        yield f"{name}.bias", (width,), 0, gain * BIAS_STD


def linear(spec: Spec, name: str, *shape: int, gain: float = 1, bias: float = 1) -> Iterator[Shape]:
    yield f"{name}.weight", shape, 0, gain / math.sqrt(shape[-1])
    if name in ARCHITECTURES[spec.arch].biases + spec.biases:
        yield f"{name}.bias", shape[:-1], 0, bias * BIAS_STD


def damping(spec: Spec) -> float:
    """Random attention averages, so each layer amplifies what all tokens share. At full gain a deep
    model's tokens end up pointing one way, and would all pick the same experts."""
    return math.sqrt(spec.n_layers) if spec.n_experts else 1


def stated_scale(spec: Spec, key: str, otherwise: float = 1) -> float:
    """A factor that the architecture applies, and that the weights make up for. A Spec's own keys
    do not count: changing one gives the same weights in a model that is wrong."""
    scale = ARCHITECTURES[spec.arch].metadata.get(key, otherwise)
    assert isinstance(scale, int | float)
    return scale


def branch_gain(spec: Spec) -> float:
    return BRANCH_GAIN / stated_scale(spec, ".residual_scale")


def embedding_std(spec: Spec) -> float:
    usual = math.sqrt(spec.width) if ARCHITECTURES[spec.arch].scaled_embeddings else 1
    return EMBEDDING_STD / stated_scale(spec, ".embedding_scale", usual)


def query_key_gain(spec: Spec) -> float:
    usual = 1 / math.sqrt(spec.head)
    return QUERY_KEY_GAIN * math.sqrt(usual / stated_scale(spec, ".attention.scale", usual))


def attention_shapes(spec: Spec) -> Iterator[Shape]:
    arch, width = ARCHITECTURES[spec.arch], spec.width
    n_q, n_kv = spec.n_heads * spec.head, spec.kv_heads * spec.head
    if arch.fused_qkv:
        yield from linear(spec, "attn_qkv", n_q + 2 * n_kv, width, gain=QUERY_KEY_GAIN)
    else:
        n_gates = n_q if arch.hybrid else 0  # each head's follow its query
        yield from linear(spec, "attn_q", n_q + n_gates, width, gain=query_key_gain(spec))
        yield from linear(spec, "attn_k", n_kv, width, gain=query_key_gain(spec))
        yield from linear(spec, "attn_v", n_kv, width)
    if arch.head_norms or spec.head_norms:
        yield from norm_shapes(spec, "attn_q_norm", spec.head, QUERY_KEY_GAIN)
        yield from norm_shapes(spec, "attn_k_norm", spec.head, QUERY_KEY_GAIN)
    if arch.joint_norms:
        yield from norm_shapes(spec, "attn_q_norm", n_q, QUERY_KEY_GAIN)
        yield from norm_shapes(spec, "attn_k_norm", n_kv, QUERY_KEY_GAIN)
    if arch.sinks:
        yield "attn_sinks.weight", (spec.n_heads,), SINK_MEAN, 1
    gain, bias = branch_gain(spec) / damping(spec), 1 / damping(spec)
    yield from linear(spec, "attn_output", width, n_q, gain=gain, bias=bias)


def delta_shapes(spec: Spec) -> Iterator[Shape]:
    width, n_heads = spec.width, spec.n_value_heads
    n_values = n_heads * spec.delta_head
    n_channels = 2 * spec.n_key_heads * spec.delta_head + n_values  # queries, keys, then values
    yield from linear(spec, "attn_qkv", n_channels, width)
    yield from linear(spec, "attn_gate", n_values, width)
    yield from linear(spec, "ssm_conv1d", n_channels, spec.n_taps)
    yield "ssm_dt.bias", (n_heads,), 0, 0.5
    yield "ssm_a", (n_heads,), -1, 0.2  # times decay_gains
    yield from linear(spec, "ssm_alpha", n_heads, width)
    yield from linear(spec, "ssm_beta", n_heads, width)
    yield from norm_shapes(spec, "ssm_norm", spec.delta_head)
    yield from linear(spec, "ssm_out", width, n_values, gain=BRANCH_GAIN / damping(spec))


def dense_shapes(spec: Spec, ffn_width: int, suffix: str = "") -> Iterator[Shape]:
    if ARCHITECTURES[spec.arch].gated:
        yield from linear(spec, f"ffn_gate{suffix}", ffn_width, spec.width)
    yield from linear(spec, f"ffn_up{suffix}", ffn_width, spec.width)
    yield from linear(spec, f"ffn_down{suffix}", spec.width, ffn_width, gain=branch_gain(spec) / 2)


def expert_shapes(spec: Spec) -> Iterator[Shape]:
    arch = ARCHITECTURES[spec.arch]
    n, width, ffn_width = spec.n_experts, spec.width, spec.ffn_width
    gain = CLAMPED_GAIN if arch.clamped else 1
    down_gain = branch_gain(spec) / 2 / gain**2 / stated_scale(spec, ".expert_weights_scale")
    first = "ffn_gate_up_exps" if spec.fused_gate_up else "ffn_gate_exps"
    n_rows = 2 * ffn_width if spec.fused_gate_up else ffn_width
    yield from linear(spec, "ffn_gate_inp", n, width, gain=ROUTER_GAIN)
    if arch.selection_bias:
        yield "exp_probs_b.bias", (n,), 0, SELECTION_BIAS_STD
    yield from linear(spec, first, n, n_rows, width, gain=gain, bias=gain)
    yield from linear(spec, "ffn_down_exps", n, width, ffn_width, gain=down_gain)
    if not spec.fused_gate_up:
        yield from linear(spec, "ffn_up_exps", n, ffn_width, width, gain=gain, bias=gain)
    if arch.shared_expert:
        yield from linear(spec, "ffn_gate_inp_shexp", width)
        yield from dense_shapes(spec, spec.shared_width, "_shexp")
    if arch.plain_shared_experts:
        yield from dense_shapes(spec, spec.n_shared * ffn_width, "_shexp")


def post_norm_shapes(spec: Spec, name: str) -> Iterator[Shape]:
    """Such a norm alone sets its branch's size. Together they add the same at any depth."""
    if ARCHITECTURES[spec.arch].post_norms:
        yield from norm_shapes(spec, name, spec.width, BRANCH_GAIN / math.sqrt(spec.n_layers))


def layer_shapes(spec: Spec, layer: int) -> Iterator[Shape]:
    yield from norm_shapes(spec, "attn_norm", spec.width)
    if spec.second_norm:
        yield from norm_shapes(spec, "attn_norm_2", spec.width)
    yield from delta_shapes(spec) if spec.is_delta(layer) else attention_shapes(spec)
    yield from post_norm_shapes(spec, "post_attention_norm")
    if ffn_norm := ARCHITECTURES[spec.arch].ffn_norm:
        yield from norm_shapes(spec, ffn_norm, spec.width)
    if spec.has_experts(layer):
        yield from expert_shapes(spec)
    else:
        yield from dense_shapes(spec, spec.dense_width if spec.n_experts else spec.ffn_width)
    yield from post_norm_shapes(spec, "post_ffw_norm")


def final_gain(spec: Spec) -> float:
    output_std = embedding_std(spec) if spec.tied else EMBEDDING_STD
    return LOGIT_STD * stated_scale(spec, ".logit_scale") / (output_std * math.sqrt(spec.width))


def mtp_shapes(spec: Spec) -> Iterator[Shape]:
    yield from layer_shapes(spec, spec.n_layers)
    yield from linear(spec, "nextn.eh_proj", spec.width, 2 * spec.width, gain=EMBEDDING_STD)
    yield from norm_shapes(spec, "nextn.enorm", spec.width)
    yield from norm_shapes(spec, "nextn.hnorm", spec.width)
    yield from norm_shapes(spec, "nextn.shared_head_norm", spec.width, final_gain(spec))
    if spec.mtp_vocabulary:
        for name in ("embed_tokens", "shared_head_head"):
            yield f"nextn.{name}.weight", (spec.n_vocab, spec.width), 0, EMBEDDING_STD


def in_block(layer: int, shapes: Iterable[Shape]) -> Iterator[Shape]:
    for name, shape, mean, std in shapes:
        yield f"blk.{layer}.{name}", shape, mean, std


def model_shapes(spec: Spec) -> Iterator[Shape]:
    yield "token_embd.weight", (spec.n_vocab, spec.width), 0, embedding_std(spec)
    if ARCHITECTURES[spec.arch].positions:
        yield "position_embd.weight", (spec.context, spec.width), 0, EMBEDDING_STD / 2
    if spec.rope_freqs:
        yield "rope_freqs.weight", (spec.head // 2,), 3, 1
    for layer in range(spec.n_layers):
        yield from in_block(layer, layer_shapes(spec, layer))
    yield from norm_shapes(spec, "output_norm", spec.width, final_gain(spec))
    if not spec.tied:
        yield "output.weight", (spec.n_vocab, spec.width), 0, EMBEDDING_STD
    if spec.mtp:  # last, so that a mix gives the other matrices the same types
        yield from in_block(spec.n_layers, mtp_shapes(spec))


def q4_k_m_type(spec: Spec, name: str) -> str:
    """Six bits for the output, and for values and ffn_down at both ends and in every third
    layer between."""
    n_layers = spec.n_layers
    values = ("attn_v.", "attn_qkv.") if ARCHITECTURES[spec.arch].hybrid else ("attn_v.",)
    if any(role in name for role in (*values, "ffn_down")):
        layer, edge = int(name.split(".")[1]), n_layers // 8
        wide = layer < edge or layer >= 7 * n_layers // 8 or (layer - edge) % 3 == 2
    else:
        wide = name == "output.weight"
    return "Q6_K" if wide else "Q4_K"


def ranks(spec: Spec, name: str, n: int) -> list[int]:
    """The numbers below n, which every name shuffles its own way."""
    order = sorted(
        range(n), key=lambda i: hashlib.sha256(f"{spec.seed} {name} {i}".encode()).digest()
    )
    return [order.index(i) for i in range(n)]


def router_gains(spec: Spec, name: str) -> list[float]:
    """A factor for each row of the router `name`: 1 / (1 + skew * rank / n_experts), where every
    router shuffles the ranks its own way. A row that swings further is among the highest more
    often, whatever the input."""
    return [1 / (1 + spec.skew * r / spec.n_experts) for r in ranks(spec, name, spec.n_experts)]


def decay_gains(spec: Spec, name: str) -> list[float]:
    """A factor for each head's rate of decay: the fastest state halves in about one token, and the
    slowest in about five hundred."""
    n = spec.n_value_heads
    return [math.ldexp(1, -(DECAY_OCTAVES * r // max(n - 1, 1))) for r in ranks(spec, name, n)]


def list_parts(spec: Spec, name: str) -> tuple[tuple[str, float], ...]:
    if name.endswith(("_exps.weight", "_exps.bias")):
        halves = [name.replace("gate_up", half) for half in ("gate", "up")]
        stacks = halves if "gate_up" in name else [name]
        experts = range(spec.n_experts)
        return tuple((stack.replace("_exps", f".{e}"), 1) for e in experts for stack in stacks)
    if name.endswith("ssm_a"):
        return tuple((f"{name} {h}", gain) for h, gain in enumerate(decay_gains(spec, name)))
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
    if spec.mtp and not ARCHITECTURES[spec.arch].mtp:
        raise ValueError(f"{spec.arch} has no MTP layer")
    tensors = []
    n_matrices = 0
    for name, shape, mean, std in model_shapes(spec):
        type_name = "F32"
        if len(shape) > 1 and not name.endswith(ALWAYS_F32):
            mixes = {
                **{mix: each[(n_matrices + spec.seed) % len(each)] for mix, each in MIXES.items()},
                "Q4_K_M": q4_k_m_type(spec, name),
            }
            type_name = mixes.get(spec.type, spec.type)
            n_matrices += 1
        tensors.append(Tensor(name, shape, type_name, mean, std, list_parts(spec, name)))
    tensors = list(customise(spec, tensors))
    return tensors if spec.stacked else list(customise(spec, unstack(tensors)))
