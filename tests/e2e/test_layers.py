"""Models whose layers differ. Each is judged by one with like layers that computes the same."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hybrid_cases import TINY
from rewrite import F32, rewrite
from support import POLICIES, relative_l2

from bench.models import Spec

DENSE = Spec(type="F32", n_layers=4, width=64, ffn_width=96, n_kv_heads=1, head_size=32)
MOE = replace(DENSE, arch="qwen3moe", ffn_width=32, n_experts=4, n_used=2)
WINDOWS, STATES = (replace(TINY[name], type="F32", n_layers=6) for name in ("gpt-oss", "qwen35"))
OUTPUTS = re.compile(r"\.(attn_output|ssm_out|ffn_down\w*)\.")


class Maker:
    def __init__(self, make_model, folder):
        self.make_model, self.folder, self.count = make_model, folder, 0

    def arrays(self, spec):
        found = {}
        rewrite(self.make_model(spec), self.folder / "unused.gguf", found.update)
        return {name: np.array(rows) for name, (rows, _) in found.items()}

    def model(self, spec, arrays, keys=None):
        """The spec's keys and those others, with these tensors."""

        def change(tensors):
            tensors.clear()
            tensors.update({name: (np.ascontiguousarray(a), F32) for name, a in arrays.items()})

        self.count += 1
        source = self.make_model(spec, metadata=spec.metadata | (keys or {}))
        return rewrite(source, self.folder / f"{self.count}.gguf", change)


def layer_of(name):
    return int(name.split(".")[1]) if name.startswith("blk.") else None


def muted(arrays, layers):
    """Those layers add nothing to the residual stream."""
    return {
        name: 0 * a if layer_of(name) in layers and OUTPUTS.search(name) else a
        for name, a in arrays.items()
    }


def heads(make):
    """Layer 1 has half the heads and a third of the FFN, and layers 0 and 3 one KV head of two."""
    spec = replace(DENSE, n_kv_heads=2)
    like = make.arrays(spec)
    unlike = dict(like)
    for name in (f"blk.{layer}.attn_{part}.weight" for layer in (0, 1, 3) for part in "kv"):
        unlike[name] = like[name][:32]
        like[name] = np.concatenate([unlike[name]] * 2)
    for name, n in (("attn_q", 64), ("ffn_gate", 32), ("ffn_up", 32)):
        unlike[f"blk.1.{name}.weight"] = like[f"blk.1.{name}.weight"][:n]
    for name, n in (("attn_output", 64), ("ffn_down", 32)):
        unlike[f"blk.1.{name}.weight"] = like[f"blk.1.{name}.weight"][:, :n].copy()
        like[f"blk.1.{name}.weight"][:, n:] = 0
    keys = {
        ".attention.head_count": [4, 2, 4, 4],
        ".attention.head_count_kv": [1, 1, 2, 1],
        ".feed_forward_length": [96, 32, 96, 96],
    }
    return make.model(spec, unlike, keys), make.model(spec, like)


def leading_dense(make):
    """Experts that are all the same, with weights that add up to 1, are a dense FFN. The dense one
    is wider, by rows that the down matrix ignores."""
    like = make.arrays(MOE)
    unlike = {name: a for name, a in like.items() if not re.match(r"blk.0.*(_exps|_inp)", name)}
    for part, padding in (("gate", (64, 0)), ("up", (64, 0)), ("down", (0, 64))):
        stack = like[f"blk.0.ffn_{part}_exps.weight"]
        stack[:] = stack[0]
        widths = [(0, n) for n in padding]
        unlike[f"blk.0.ffn_{part}.weight"] = np.pad(
            stack[0], widths, constant_values=part != "down"
        )
    keys = {".leading_dense_block_count": 1, ".feed_forward_length": 96}
    return make.model(MOE, unlike, keys), make.model(MOE, like)


def pattern(spec, key):
    """Full, local, local, full: what is left of three periods without layers 0 and 3."""

    def models(make):
        like, kept = muted(make.arrays(spec), {0, 3}), [1, 2, 4, 5]
        unlike = {name: a for name, a in like.items() if layer_of(name) is None}
        for new, old in enumerate(kept):
            own = {name: a for name, a in like.items() if layer_of(name) == old}
            unlike |= {name.replace(f"blk.{old}.", f"blk.{new}."): a for name, a in own.items()}
        keys = {".block_count": 4, key: [False, True, True, False]}
        return make.model(spec, unlike, keys), make.model(spec, like)

    return models


def window_sizes(live):
    """Layers with a window have wider heads and their own RoPE. One kind of layer is muted, and
    the other must then compute as in a model where all layers are like it."""

    def models(make):
        wide = 2 * WINDOWS.head
        local = replace(WINDOWS, head_size=wide)
        local = replace(local, metadata=local.metadata | {".rope.freq_base": 900.0})
        full = replace(WINDOWS, head_size=WINDOWS.head)
        arrays = {"local": make.arrays(local), "full": make.arrays(full)}
        silent = {1, 3, 5} if live == "local" else {0, 2, 4}
        unlike = {
            name: arrays["local" if layer_of(name) in (0, 2, 4) else "full"][name]
            if "attn" in name
            else a
            for name, a in arrays[live].items()
        }
        keys = {f".attention.{part}_length_swa": wide for part in ("key", "value")}
        keys[".rope.freq_base_swa"] = 900.0
        like = make.model(local if live == "local" else full, muted(arrays[live], silent))
        return make.model(full, muted(unlike, silent), keys), like

    return models


CASES = {
    "heads": heads,
    "leading-dense": leading_dense,
    "windows": pattern(WINDOWS, ".attention.sliding_window_pattern"),
    "states": pattern(STATES, ".attention.recurrent_layers"),
    "window-sizes": window_sizes("local"),
    "full-sizes": window_sizes("full"),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("name", CASES)
def test_layers_that_differ(penstock, emulated, make_model, home, name):
    model, like = CASES[name](Maker(make_model, home))
    prompt, n = DENSE.prompt(70), 6
    expected = penstock.generate(like, prompt, n=n)
    runs = [penstock.generate(model, prompt, n=n)]
    runs.append(penstock.generate(model, prompt, "-ub", 16, "--draft-nodes", 8, n=n))
    runs.append(emulated.generate(model, prompt, n=n))
    for mode, order in zip(("stream", "offload"), POLICIES, strict=True):
        flags = ("--mode", mode, "-ub", 16, "--vram-budget")
        least = emulated.least_budget(model, prompt, *flags, n=n)
        env = {"PENSTOCK_EMU_ORDER": order}
        runs.append(emulated.generate(model, prompt, *flags, least, n=n, env=env))
        assert runs[-1].stats["plan"]["kv"]["ram"] > 0
    for run in runs:
        assert run.tokens == expected.tokens and relative_l2(run.logits, expected.logits) < 0.005


def test_each_layer_has_a_kv_cache_of_its_own_size(penstock, make_model, home):
    model, _ = heads(Maker(make_model, home))
    run = penstock.generate(model, "abc", "-c", 512, n=2)
    assert run.stats["plan"]["kv"]["ram"] == (1 + 1 + 2 + 1) * 32 * 512 * 2 * 2


def test_rules_for_experts_leave_out_the_dense_layers(emulated, make_model, home):
    model, _ = leading_dense(Maker(make_model, home))
    run = emulated.generate(model, "a", "-ot", r"blk\.[123]\.ffn_.*_exps=CPU", n=2)
    assert "the experts of 3 of 3 layers" in run.stderr
    assert run.stats["plan"] == emulated.generate(model, "a", "-cmoe", n=2).stats["plan"]


def test_an_mtp_layer_has_its_own_element_of_an_array(penstock, make_model, home):
    make, spec = Maker(make_model, home), replace(STATES, mtp=True)
    narrow = make.arrays(replace(spec, ffn_width=spec.ffn_width // 2))
    arrays = make.arrays(spec) | {k: a for k, a in narrow.items() if k.startswith("blk.6.ffn")}
    widths = [spec.ffn_width] * 6 + [spec.ffn_width // 2]
    model = make.model(spec, arrays, {".feed_forward_length": widths})
    run = penstock.generate(model, "a", "--draft-nodes", 2, n=4)
    assert run.tokens == penstock.generate(make_model(spec), "a", n=4).tokens


@pytest.mark.parametrize(
    ("spec", "key", "value", "words"),
    [
        (DENSE, ".attention.head_count_kv", [1, 2, 1, 1], "blk.1.attn_k.weight has the shape"),
        (DENSE, ".attention.head_count_kv", [1, 0, 1, 1], "head_count_kv as 0"),
        (DENSE, ".attention.head_count_kv", [1, 2], "head_count_kv"),
        (DENSE, ".rope.freq_base_swa", 900.0, "freq_base_swa"),
        (MOE, ".leading_dense_block_count", 1, "lacks the tensor blk.0.ffn_gate.weight"),
        (MOE, ".leading_dense_block_count", 4, "no layer has any"),
        (STATES, ".attention.recurrent_layers", [True] * 6, "tensor blk.1."),
        (STATES, ".attention.recurrent_layers", [True, False], "has 6 layers"),
    ],
)
def test_keys_that_do_not_suit_the_tensors(penstock, make_model, spec, key, value, words):
    model = make_model(spec, metadata=spec.metadata | {key: value})
    done = penstock("run", "-m", model, "-p", "a", "--device", "cpu")
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr
