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
