"""The names and shapes of a Spec's tensors, block by block, and the size of their values."""

import math
from collections.abc import Iterable, Iterator

from .architectures import ARCHITECTURES
from .spec import Spec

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
SELECTION_BIAS_STD = 0.15  # about the gap between the highest sigmoid scores
MIXER_GAIN = 2  # makes up for gates that are half open
LAYER_SCALE_MEAN = 0.85
SCALE_MEAN = 1 / 8  # of a matrix's .scale: far from 1, so that a lost one shows

TABLE_PADDING = 128  # the converter's table of n-grams has a multiple of so many rows

# The matrices that may have a .scale.
SCALED = {
    *(f"attn_{part}" for part in ("q", "k", "v", "output", "qkv", "gate")),
    *(f"ffn_{part}{of}" for part in ("gate", "up", "down") for of in ("", "_shexp", "_exps")),
    *("ffn_gate_up_exps", "ssm_out", "ssm_alpha", "ssm_beta", "output"),
}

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


def query_key_gain(spec: Spec, head: int) -> float:
    usual = 1 / math.sqrt(head)
    scale = 1 if ARCHITECTURES[spec.arch].unscaled_scores else usual
    return QUERY_KEY_GAIN * math.sqrt(usual / stated_scale(spec, ".attention.scale", scale))


def output_shapes(spec: Spec, n_values: int) -> Iterator[Shape]:
    gain, bias = branch_gain(spec) / damping(spec), 1 / damping(spec)
    yield from linear(spec, "attn_output", spec.width, n_values, gain=gain, bias=bias)


def indexer_shapes(spec: Spec) -> Iterator[Shape]:
    yield from linear(spec, "indexer.q_proj", spec.n_index_heads * spec.index_head, spec.width)
    yield from linear(spec, "indexer.k_proj", spec.index_head, spec.width)
    yield from norm_shapes(spec, "indexer.q_norm", spec.index_head)
    yield from norm_shapes(spec, "indexer.k_norm", spec.index_head)


def latent_shapes(spec: Spec) -> Iterator[Shape]:
    """The queries and keys have no gain, because YaRN's multiplier gives the scores enough."""
    n_heads, n_unturned = spec.n_heads, spec.head - spec.rope_head
    if spec.query_rank:
        yield from linear(spec, "attn_q_a", spec.query_rank, spec.width)
        yield from norm_shapes(spec, "attn_q_a_norm", spec.query_rank)
        yield from linear(spec, "attn_q_b", n_heads * spec.head, spec.query_rank)
    else:
        yield from linear(spec, "attn_q", n_heads * spec.head, spec.width)
    yield from linear(spec, "attn_kv_a_mqa", spec.latent + spec.rope_head, spec.width)
    yield from norm_shapes(spec, "attn_kv_a_norm", spec.latent)
    yield "attn_k_b.weight", (n_heads, spec.latent, n_unturned), 0, 1 / math.sqrt(spec.latent)
    yield from linear(spec, "attn_v_b", n_heads, spec.value_head, spec.latent)
    yield from output_shapes(spec, n_heads * spec.value_head)


def attention_shapes(spec: Spec, layer: int) -> Iterator[Shape]:
    arch, width = ARCHITECTURES[spec.arch], spec.width
    has_global_heads = arch.global_heads and spec.is_global(layer)
    head = spec.global_head if has_global_heads else spec.head
    kv_heads = spec.n_global_kv_heads if has_global_heads else spec.kv_heads
    n_q, n_kv, gain = spec.n_heads * head, kv_heads * head, query_key_gain(spec, head)
    if arch.fused_qkv:
        yield from linear(spec, "attn_qkv", n_q + 2 * n_kv, width, gain=QUERY_KEY_GAIN)
    else:
        n_gates = n_q if arch.hybrid else 0  # each head's follow its query
        yield from linear(spec, "attn_q", n_q + n_gates, width, gain=gain)
        yield from linear(spec, "attn_k", n_kv, width, gain=gain)
        if not has_global_heads:
            yield from linear(spec, "attn_v", n_kv, width)
    if arch.attention_gate:
        yield from linear(spec, "attn_gate", n_q, width)
    if arch.plain_head_norms:
        yield "attn_q_norm.weight", (head,), gain * gain, 0
        yield "attn_k_norm.weight", (head,), 1, 0
    if arch.head_norms or spec.head_norms:
        yield from norm_shapes(spec, "attn_q_norm", head, gain)
        yield from norm_shapes(spec, "attn_k_norm", head, gain)
    if arch.joint_norms:
        yield from norm_shapes(spec, "attn_q_norm", n_q, QUERY_KEY_GAIN)
        yield from norm_shapes(spec, "attn_k_norm", n_kv, QUERY_KEY_GAIN)
    if arch.sinks:
        yield "attn_sinks.weight", (spec.n_heads,), SINK_MEAN, 1
    if arch.indexer:
        yield from indexer_shapes(spec)
    yield from output_shapes(spec, n_q)


def delta_shapes(spec: Spec) -> Iterator[Shape]:
    width, n_heads = spec.width, spec.n_value_heads
    n_values = n_heads * spec.delta_head
    n_channels = 2 * spec.n_key_heads * spec.delta_head + n_values  # queries, keys, then values
    yield from linear(spec, "attn_qkv", n_channels, width)
    yield from linear(spec, "attn_gate", n_values, width)
    yield from linear(spec, "ssm_conv1d", n_channels, spec.n_taps)
    yield "ssm_dt.bias", (n_heads,), 0, 0.5
    yield "ssm_a", (n_heads,), -1, 0.2  # times decay_gains
    if ARCHITECTURES[spec.arch].joint_beta_alpha:
        yield from linear(spec, "ssm_ba", 2 * n_heads, width)
    else:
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
    if arch.selection_bias and spec.selection_bias:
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
    if arch.parallel_ffn:
        root = math.sqrt(width)  # which the router's input is divided by
        yield "ffn_gate_inp.scale", (width,), root, root * NORM_GAIN_SPREAD
        yield "ffn_down_exps.scale", (n,), 1, NORM_GAIN_SPREAD
        yield from dense_shapes(spec, spec.dense_width)
        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            yield from norm_shapes(spec, name, width)


def ngram_shapes(spec: Spec) -> Iterator[Shape]:
    n_channels = spec.n_streams * spec.width
    yield from linear(spec, "ple_key", n_channels, spec.width)
    yield from linear(spec, "ple_value", spec.width, spec.width, gain=BRANCH_GAIN)
    for name in ("key", "query", "conv"):
        yield from norm_shapes(spec, f"ple_norm_{name}", n_channels)
    yield from linear(spec, "ple_conv1d", n_channels, spec.n_taps, gain=BRANCH_GAIN / 2)


def input_shapes(
    spec: Spec, norm: str, mixer: str, gain: float = 1, injects: bool = False
) -> Iterator[Shape]:
    """What makes a block's input, of size `gain`: a norm, or a mixer of the residual streams.
    A mixer that `injects` also says how much of the block's output each stream gets."""
    if not ARCHITECTURES[spec.arch].streams:
        yield from norm_shapes(spec, norm, spec.width, gain)
        return
    n_channels = spec.n_streams * spec.width
    down_gain = spec.n_streams / (MIXER_GAIN * gain)  # the products are divided by n_streams
    yield from norm_shapes(spec, f"{mixer}_norm", n_channels, MIXER_GAIN * gain)
    yield from linear(spec, f"{mixer}_down", spec.stream_rank, n_channels, gain=down_gain)
    if injects:
        yield from linear(spec, f"{mixer}_inject", spec.n_streams, n_channels, gain=down_gain)
    yield from linear(spec, f"{mixer}_up", n_channels, spec.stream_rank)


def post_norm_shapes(spec: Spec, name: str) -> Iterator[Shape]:
    """Such a norm alone sets its branch's size. Together they add the same at any depth."""
    if ARCHITECTURES[spec.arch].post_norms:
        yield from norm_shapes(spec, name, spec.width, BRANCH_GAIN / math.sqrt(spec.n_layers))


def layer_shapes(spec: Spec, layer: int) -> Iterator[Shape]:
    arch = ARCHITECTURES[spec.arch]
    if spec.has_table and layer == spec.ngram_layer:
        yield from ngram_shapes(spec)
    yield from input_shapes(spec, "attn_norm", "hc_attn", injects=True)
    if spec.second_norm:
        yield from norm_shapes(spec, "attn_norm_2", spec.width)
    if spec.is_delta(layer):
        yield from delta_shapes(spec)
    else:
        yield from latent_shapes(spec) if arch.latent else attention_shapes(spec, layer)
    yield from post_norm_shapes(spec, "post_attention_norm")
    if arch.ffn_norm:
        yield from input_shapes(spec, arch.ffn_norm, "hc_ffn", injects=True)
    if spec.has_experts(layer):
        yield from expert_shapes(spec)
    else:
        yield from dense_shapes(spec, spec.dense_width if spec.n_experts else spec.ffn_width)
    yield from post_norm_shapes(spec, "post_ffw_norm")
    if arch.layer_scales:
        yield "layer_output_scale.weight", (1,), LAYER_SCALE_MEAN, LAYER_SCALE_MEAN / 8


def final_gain(spec: Spec) -> float:
    output_std = embedding_std(spec) if spec.tied else EMBEDDING_STD
    scale = stated_scale(spec, ".logit_scale")
    divisor = 1 / scale if ARCHITECTURES[spec.arch].logit_multiplier else scale
    return LOGIT_STD * divisor / (output_std * math.sqrt(spec.width))


def mtp_shapes(spec: Spec) -> Iterator[Shape]:
    n_streams = spec.n_streams if ARCHITECTURES[spec.arch].streams else 1
    yield from layer_shapes(spec, spec.n_layers)
    yield from linear(spec, "nextn.eh_proj", spec.width, 2 * spec.width, gain=EMBEDDING_STD)
    yield from norm_shapes(spec, "nextn.enorm", spec.width)
    yield from norm_shapes(spec, "nextn.hnorm", n_streams * spec.width)
    yield from input_shapes(spec, "nextn.shared_head_norm", "nextn.hc_head", final_gain(spec))
    if spec.mtp_vocabulary and not ARCHITECTURES[spec.arch].streams:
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
    if ARCHITECTURES[spec.arch].global_heads:
        yield "rope_freqs.weight", (spec.global_head // 2,), 1, 0  # times QUARTER_TURNED
    if spec.has_table:
        n_rows = math.ceil(sum(spec.ngram_head_rows) / TABLE_PADDING) * TABLE_PADDING
        yield "per_layer_token_embd.weight", (n_rows, spec.width // spec.n_ngram_heads), 0, 1
    for layer in range(spec.n_layers):
        yield from in_block(layer, layer_shapes(spec, layer))
    yield from input_shapes(spec, "output_norm", "output_hc", final_gain(spec))
    if not spec.tied:
        yield "output.weight", (spec.n_vocab, spec.width), 0, EMBEDDING_STD
    if spec.mtp:  # last, so that a mix gives the other matrices the same types
        yield from in_block(spec.n_layers, mtp_shapes(spec))


def with_scales(shapes: list[Shape]) -> Iterator[Shape]:
    """A stack has a scale for each expert. Gemma 4's ffn_down_exps keeps the one that it has."""
    names = {name for name, *_ in shapes}
    for name, shape, mean, std in shapes:
        stem = name.removesuffix(".weight")
        if stem.rpartition(".")[2] not in SCALED or f"{stem}.scale" in names:
            yield name, shape, mean, std
            continue
        yield name, shape, mean, std / SCALE_MEAN
        # llama.cpp refuses an input's scale on a stack of gates and ups.
        for kind in ("scale",) if "gate_up" in stem else ("scale", "input_scale"):
            yield f"{stem}.{kind}", shape[:-2] or (1,), SCALE_MEAN, SCALE_MEAN * NORM_GAIN_SPREAD
