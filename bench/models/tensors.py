"""The tensors of a Spec: their types, and how the file lays them out."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby

from .architectures import ARCHITECTURES
from .shapes import model_shapes, with_scales
from .spec import Spec
from .values import MIXES, block_size

DECAY_OCTAVES = 9
QUARTER_TURNED = (1, 1e30, 1e30, 1e30)  # divisors that stop all but the first quarter of the pairs

ALWAYS_F32 = ("position_embd.weight", "ffn_gate_inp.weight", "ssm_conv1d.weight", ".bias")
# llama.cpp's quantiser leaves these as the checkpoint has them.
UNQUANTISED = ("indexer.q_proj.weight", "indexer.k_proj.weight")
# These have short rows at any width. Where blocks do not fit them, it takes another type.
NARROW = ("*hc_*up.*", "per_layer_token_embd.*", "*.ple_conv1d.*", "*.attn_[kv]_b.*")
FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
# Its converter writes the rows of these pairs as one matrix.
MERGERS = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
}


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # row length last
    type: str
    mean: float
    std: float
    # Equal slices that are drawn apart: each one's name, and its factor on mean and std.
    parts: tuple[tuple[str, float], ...] = ()
    members: tuple["Tensor", ...] = ()  # of a merged matrix, whose type they take

    @property
    def n_bytes(self) -> int:
        n_values, n_bytes = block_size(self.type)
        return math.prod(self.shape) // n_values * n_bytes


def q4_k_m_type(spec: Spec, name: str) -> str:
    """Six bits for the output, and for values and ffn_down at both ends and in every third
    layer between."""
    n_layers = spec.n_layers
    values = ("attn_v.", "attn_qkv.") if ARCHITECTURES[spec.arch].hybrid else ("attn_v.",)
    if name.endswith(UNQUANTISED):
        return "BF16"
    if any(role in name for role in (*values, "ffn_down")):
        layer, edge = int(name.split(".")[1]), n_layers // 8
        wide = layer < edge or layer >= 7 * n_layers // 8 or (layer - edge) % 3 == 2
    else:
        wide = name == "output.weight"
    return "Q6_K" if wide else "Q4_K"


def fitting_type(name: str, row_length: int, wanted: str) -> str:
    if not any(fnmatchcase(name, pattern) for pattern in NARROW):
        return wanted
    types = wanted, FALLBACKS.get(wanted, "IQ4_NL" if wanted.startswith("IQ") else "Q4_0"), "F16"
    return next(each for each in types if row_length % block_size(each)[0] == 0)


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
    if name == "rope_freqs.weight" and ARCHITECTURES[spec.arch].global_heads:
        return tuple((name, divisor) for divisor in QUARTER_TURNED)
    return ()


def merge(tensors: list[Tensor]) -> list[Tensor]:
    by_name = {tensor.name: tensor for tensor in tensors}
    for whole, (first, second) in MERGERS.items():
        for name in [name for name in by_name if f".{first}." in name]:
            a, b = by_name[name], by_name.pop(name.replace(first, second))
            shape = a.shape[0] + b.shape[0], a.shape[1]
            by_name[name] = replace(a, name=name.replace(first, whole), shape=shape, members=(a, b))
    return list(by_name.values())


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
    """Unstacked experts follow `types` and `without` by their stack's name, then by their own.
    Merged matrices do so by their first member's name, then by their own."""
    if ARCHITECTURES[spec.arch].sparse and not spec.n_experts:
        raise ValueError(f"{spec.arch} needs n_experts and n_used")
    if spec.mtp and not ARCHITECTURES[spec.arch].mtp:
        raise ValueError(f"{spec.arch} has no MTP layer")
    tensors = []
    n_matrices = 0
    shapes = list(model_shapes(spec))
    for name, shape, mean, std in with_scales(shapes) if spec.scales else shapes:
        type_name = "F32"
        if len(shape) > 1 and not name.endswith(ALWAYS_F32):
            mixes = {
                **{mix: each[(n_matrices + spec.seed) % len(each)] for mix, each in MIXES.items()},
                "Q4_K_M": q4_k_m_type(spec, name),
            }
            type_name = fitting_type(name, shape[-1], mixes.get(spec.type, spec.type))
            n_matrices += 1
        tensors.append(Tensor(name, shape, type_name, mean, std, list_parts(spec, name)))
    tensors = list(customise(spec, tensors))
    if spec.merged:
        tensors = list(customise(spec, merge(tensors)))
    return tensors if spec.stacked else list(customise(spec, unstack(tensors)))
