"""A Qwen3.5 or a GLM whose MTP layer guesses right, but only when it is wired right.

Every token has three octal digits. The next token is spelt by the first digit of the last token,
the second of the one before, and the third of the one before that. The model finds them with the
convolution of one delta head, or with three attention heads. Its MTP layer needs a different part
of itself for each:

    first    the token's embedding, then the FFN (in a mixture, the shared expert)
    second   the hidden state, then the FFN (in a mixture, the routed experts)
    third    the hidden state of the row before, by attention to the layer's own KV

Without any one of them, a guess in eight is right. The norms around the MTP layer have random
signs, which the matrices beside them undo, so none can be left out or stand in for another.

The rest of the model stays random, on other axes of the residual stream. `noise` lets it reach the
logits, so that the text departs from the rule as all the states and the KV decide: at 1, for about
a token in seven.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gguf import GGUFReader
from numpy.typing import NDArray

from .architectures import ARCHITECTURES
from .files import write_model
from .spec import Spec
from .tensors import ranks

BASE, N_DIGITS = 8, 3
N_SPELT = BASE**N_DIGITS  # the vocabulary's last tokens, which are all that the rule gives

DENSE = Spec(arch="qwen35", ffn_width=256, n_vocab=288 + N_SPELT, mtp=True)
SPARSE = replace(DENSE, arch="qwen35moe", ffn_width=64, n_experts=8, n_used=2)
GUESSABLE = {
    "qwen35": DENSE,
    "qwen35moe": SPARSE,
    "glm4moe": replace(SPARSE, arch="glm4moe", head_norms=True),
}

# Axes of the residual stream, [digit][value]: a token's digits, the next token's, and in the MTP
# layer those of the token before. ONE is the same for every token, and the random part follows it.
OWN, NEXT, BEFORE = np.arange(3 * N_DIGITS * BASE).reshape(3, N_DIGITS, BASE)
ONE = 3 * N_DIGITS * BASE
N_RESERVED = ONE + 1
AMPLITUDE = 4  # on a digit's axis, so that the digits weigh about as much as the random part

Weights = dict[str, NDArray[np.floating]]


def digits(spec: Spec) -> NDArray[np.int64]:
    """[n_vocab][N_DIGITS]. They are shuffled, so the text takes very long to repeat."""
    numbers = np.array(ranks(spec, "digits", N_SPELT))[np.arange(-spec.n_vocab, 0) % N_SPELT]
    return np.stack([numbers // BASE**i % BASE for i in range(N_DIGITS)], axis=1)


def continuation(spec: Spec, ids: Sequence[int], n: int) -> list[int]:
    """The n tokens that the rule puts after three or more ids."""
    table, text = digits(spec), list(ids)
    for _ in range(n):
        number = sum(int(table[text[-1 - i], i]) * BASE**i for i in range(N_DIGITS))
        text.append(spec.n_vocab - N_SPELT + number)
    return text[len(ids) :]


def signs(spec: Spec, name: str) -> NDArray[np.int64]:
    return np.array([rank % 2 * 2 - 1 for rank in ranks(spec, name, spec.width)])


def block(weights: Weights, layer: int) -> Weights:
    prefix = f"blk.{layer}."
    return {
        name.removeprefix(prefix).removesuffix(".weight"): values
        for name, values in weights.items()
        if name.startswith(prefix)
    }


def plant_vocabulary(spec: Spec, weights: Weights, noise: float) -> None:
    embeddings, output = weights["token_embd.weight"], weights["output.weight"]
    embeddings[:, :N_RESERVED] = 0
    embeddings[:, ONE] = AMPLITUDE
    output[:, :N_RESERVED] = 0
    output *= noise / 2
    numbers = np.arange(N_SPELT)
    for i, values in enumerate(digits(spec).T):
        embeddings[np.arange(spec.n_vocab), OWN[i, values]] = AMPLITUDE
        output[numbers - N_SPELT, NEXT[i, numbers // BASE**i % BASE]] = 2
    weights["output_norm.weight"][:] = signs(spec, "output_norm")
    output *= weights["output_norm.weight"]


def plant_delay(spec: Spec, layer: Weights) -> None:
    """The first delta head gives digit i of the token i back. Its query and key are constant, and
    it forgets at once, so that its output is its value."""
    size, n_keys = spec.delta_head, spec.n_key_heads * spec.delta_head
    qkv, taps = layer["attn_qkv"], layer["ssm_conv1d"]
    for first in (0, n_keys, 2 * n_keys):
        qkv[first : first + size] = taps[first : first + size] = 0
    qkv[[0, n_keys], ONE] = taps[[0, n_keys], -1] = 1
    layer["attn_norm"][:N_RESERVED] = layer["ssm_norm"][:] = 1
    layer["attn_gate"][:size] = np.arange(spec.width) == ONE
    layer["ssm_a"][0] = -30
    layer["ssm_alpha"][0] = layer["ssm_beta"][0] = layer["ssm_out"][:, :size] = 0
    for i in range(N_DIGITS):
        channels = i * BASE + np.arange(BASE)
        qkv[2 * n_keys + channels, OWN[i]] = taps[2 * n_keys + channels, -1 - i] = 1
        layer["ssm_out"][NEXT[i], channels] = 1 / 7  # the norm gives about 4.6, and the gate 6


def plant_turn(spec: Spec, head: NDArray[np.floating], n_positions: int) -> None:
    """The head's query or key is a constant, as RoPE would turn it at that position. A query meets
    the key that is turned on by as much as it lies back. Four frequencies tell that row from the
    others in the context."""
    half, base = spec.rope_size // 2, ARCHITECTURES[spec.arch].metadata[".rope.freq_base"]
    assert isinstance(base, float)
    pairs = np.arange(4) * (half // 8)
    angles = n_positions * base ** (-pairs / half)
    head[pairs, ONE], head[pairs + half, ONE] = np.cos(angles), np.sin(angles)


def plant_attending_delay(spec: Spec, layer: Weights) -> None:
    """Head i gives digit i of the token i back."""
    for name, values in layer.items():
        if name.startswith("attn_"):
            values[:] = 0
    layer["attn_norm"][:] = 1
    layer["attn_q_norm"][:] = layer["attn_k_norm"][:] = 5
    for i in range(N_DIGITS):
        first, first_kv = i * spec.head, i * spec.kv_heads // spec.n_heads * spec.head
        plant_turn(spec, layer["attn_q"][first:], -i)
        plant_turn(spec, layer["attn_k"][first_kv:], 0)
        channels = i * BASE + np.arange(BASE)
        layer["attn_v"][first_kv + channels, OWN[i]] = 1
        layer["attn_output"][NEXT[i], first + channels] = 2 / 3  # the norm gives about 6


def plant_look_back(spec: Spec, layer: Weights) -> None:
    """The first head attends to the row before."""
    plant_turn(spec, layer["attn_q"], 0)
    plant_turn(spec, layer["attn_k"], 1)
    layer["attn_q_norm"][:] = layer["attn_k_norm"][:] = 5
    if ARCHITECTURES[spec.arch].hybrid:
        layer["attn_q"][spec.head : 2 * spec.head, ONE] = 1  # opens the gate
    layer["attn_v"][np.arange(BASE), BEFORE[2]] = layer["attn_output"][NEXT[2], np.arange(BASE)] = 1


def plant_copy(spec: Spec, layer: Weights, digit: int, source: NDArray[np.int64], of: str) -> None:
    """The FFN whose names end in `of` copies the axes `source` to a digit of the next token."""
    if of == "_exps" and spec.fused_gate_up:
        gate, up = np.split(layer["ffn_gate_up_exps"], 2, axis=1)
    else:
        gate, up = layer[f"ffn_gate{of}"], layer[f"ffn_up{of}"]
    units = digit * BASE + np.arange(BASE)
    gate[..., units, ONE] = up[..., units, source] = 1
    layer[f"ffn_down{of}"][..., NEXT[digit], units] = 1 / 6


def plant_mtp(spec: Spec, weights: Weights) -> None:
    layer = block(weights, spec.n_layers)
    for values in layer.values():
        values[:] = 0
    plant_look_back(spec, layer)
    plant_copy(spec, layer, 0, OWN[0], "_shexp" if spec.n_experts else "")
    plant_copy(spec, layer, 1, BEFORE[1], "_exps" if spec.n_experts else "")
    if spec.n_experts:
        layer["ffn_gate_inp"][:, ONE] = np.arange(spec.n_experts) / spec.n_experts  # no ties
    if ARCHITECTURES[spec.arch].shared_expert:
        layer["ffn_gate_inp_shexp"][ONE] = 1

    token, hidden = np.split(layer["nextn.eh_proj"], 2, axis=1)
    token[OWN, OWN] = token[ONE, ONE] = hidden[BEFORE, OWN] = 1
    layer["nextn.enorm"][:], layer["nextn.hnorm"][:] = signs(spec, "enorm"), signs(spec, "hnorm")
    token *= layer["nextn.enorm"]
    hidden *= layer["nextn.hnorm"] * weights["output_norm.weight"]

    # The layer's residual stream has signs of its own, which its last norm turns into the model's.
    stream = signs(spec, "stream")
    for name, values in layer.items():
        if name.startswith(("nextn.eh_proj", "attn_output", "ffn_down")):
            values *= stream[:, None]
    layer["attn_norm"][:] = layer["post_attention_norm"][:] = stream
    layer["nextn.shared_head_norm"][:] = stream * weights["output_norm.weight"]

    if spec.mtp_vocabulary:
        flips = signs(spec, "vocabulary")
        layer["nextn.embed_tokens"][:] = weights["token_embd.weight"] * flips
        token *= flips
        flips[OWN] = 1  # a deeper guess reads these as it reads the model's
        layer["nextn.shared_head_head"][:] = weights["output.weight"] * flips
        layer["nextn.shared_head_norm"] *= flips


def write_guessable(spec: Spec, path: Path, noise: float = 0) -> Path:
    """`spec` is one of GUESSABLE. It may differ in its layers, seed, fused_gate_up and
    mtp_vocabulary, and be F32."""
    write_model(spec, path)
    weights: Weights = {tensor.name: tensor.data for tensor in GGUFReader(path, "r+").tensors}
    for i in range(spec.n_layers):
        for name, values in block(weights, i).items():
            if name.startswith(("attn_output", "ssm_out", "ffn_down")):
                values[..., :N_RESERVED, :] = 0
    plant_vocabulary(spec, weights, noise)
    (plant_delay if spec.is_delta(0) else plant_attending_delay)(spec, block(weights, 0))
    plant_mtp(spec, weights)
    return path
