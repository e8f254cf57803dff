"""GGUFs as llama.cpp's converter and Ollama write them: their tensors' layouts, and their keys."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hybrid_cases import TINY
from oracle_cases import YARN
from rewrite import F32, merge_delta_inputs, rewrite
from support import relative_l2

from bench.models import Spec

QWEN35, GPT_OSS = TINY["qwen35"], TINY["gpt-oss"]
LLAMA = Spec(type="F32", width=64, ffn_width=128, n_heads=2, n_kv_heads=1)
MIXTURE = replace(LLAMA, arch="qwen3moe", ffn_width=32, n_experts=4, n_used=2)
LONG = replace(LLAMA, context=2048, metadata=YARN)
PROMPT = QWEN35.prompt(40)


def bits(program, model, *flags):
    run = program.generate(model, PROMPT, *flags, n=3)
    return run.logits.tobytes(), run.tokens


def with_keys(spec, keys):
    return replace(spec, metadata=spec.metadata | keys)


def plan(penstock, model, *flags):
    done = penstock("plan", "-m", model, "--gpu", "4090", "--ram", 32, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def outline(penstock, model):
    """Without what comes from the file's name."""
    answer = plan(penstock, model, "-c", 0, "-p", 8, "-n", 8)
    assert answer["runnable"]
    return answer["model"] | answer["workload"] | {"name": None, "quant": None}


def refusal(penstock, model):
    done = penstock("run", "-m", model, "-p", "a", "--device", "cpu")
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


# With three heads, alpha's rows start at an odd multiple of a row's bytes.
@pytest.mark.sanitized
@pytest.mark.parametrize("kind", ["F32", "Q8_0", "Q6_K"])
def test_merged_delta_net_inputs(penstock, emulated, make_model, home, kind):
    spec = replace(QWEN35, type=kind, width=256, ffn_width=256, n_layers=2, mtp=True)
    apart = make_model(spec, n_key_heads=1, n_value_heads=3, types={"*ssm_out*": "F32"})
    merged = rewrite(apart, home / "merged.gguf", merge_delta_inputs)
    assert bits(penstock, merged) == bits(penstock, apart)
    assert bits(emulated, merged, "-ngl", 0) == bits(emulated, apart, "-ngl", 0)
    assert outline(penstock, merged) == outline(penstock, apart)


@pytest.mark.parametrize("spec", [QWEN35, TINY["qwen35moe"], MIXTURE], ids=lambda spec: spec.arch)
@pytest.mark.parametrize("is_counted", [True, False])
def test_a_draft_layer_that_was_left_out(penstock, make_model, spec, is_counted):
    keys = {".nextn_predict_layers": 1, ".block_count": spec.n_layers + is_counted}
    model, plain = make_model(spec, metadata=keys), make_model(spec)
    assert bits(penstock, model) == bits(penstock, plain)
    assert outline(penstock, model) == outline(penstock, plain)
    said = [penstock("run", "-m", m, "-p", "a", "-n", 8, "--temp", 0) for m in (model, plain)]
    assert (said[0].returncode, said[0].stdout) == (0, said[1].stdout)


def test_half_a_draft_layer_is_refused(penstock, make_model):
    model = make_model(QWEN35, mtp=True, without=("blk.4.nextn.eh_proj.weight",))
    assert "lacks the tensor blk.4.nextn.eh_proj" in refusal(penstock, model)


OLLAMA_KEYS = {
    ".attention.head_count_kv": [0, 1, 0, 1],
    ".rope.dimension_sections": [2, 1, 1],
    ".mrope_sections": [2, 1, 1],
    ".rope.mrope_section": [2, 1, 1],
    ".rope.mrope_interleaved": True,
    ".ssm.v_head_reordered": True,
    ".image_token_id": 300,
    ".vision_start_token_id": 301,
    ".vision.block_count": 1,
    "tokenizer.ggml.add_padding_token": False,
    "tokenizer.ggml.eos_token_ids": [0],
}


def as_ollama(tensors):
    for name in [name for name in tensors if name.endswith("ssm_dt.bias")]:
        tensors[name.removesuffix(".bias")] = tensors.pop(name)
    tensors["v.patch_embed.weight"] = np.ones((4, 2, 3, 5), "f4"), F32
    tensors["v.blk.0.attn_q.weight"] = np.ones((8, 8), "f4"), F32
    tensors["mtp.fc.weight"] = np.ones((64, 128), "f4"), F32


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_ollamas_qwen35(penstock, make_model, home, name):
    usual = make_model(TINY[name])
    model = rewrite(make_model(TINY[name], metadata=OLLAMA_KEYS), home / "blob", as_ollama)
    assert bits(penstock, model) == bits(penstock, usual)
    assert outline(penstock, model) == outline(penstock, usual)
    copies = [home / "a.gguf", home / "b.gguf"]
    for source, copy in zip((model, usual), copies, strict=True):
        assert penstock("import", source, "--quant", "q8_0", "-o", copy).returncode == 0
    assert bits(penstock, copies[0]) == bits(penstock, copies[1])


def test_ollamas_gpt_oss(penstock, make_model):
    model = make_model(
        GPT_OSS, metadata={"general.architecture": "gptoss", "gptoss.block_count": 4}
    )
    for said in (refusal(penstock, model), str(plan(penstock, model)["notes"])):
        assert "Ollama's own layout" in said and "ggml-org/gpt-oss-20b-GGUF" in said


REFUSED_KEYS = [
    (LLAMA, "prism.hadamard.version", 1),
    (LLAMA, "llama.attention.causal", False),
    (LLAMA, "llama.final_logit_softcapping", 30.0),
    (LLAMA, "llama.attention.rope_pattern", [True, False]),
    (LLAMA, "llama.hidden_activation", "relu2"),
    (LLAMA, "llama.new_next_year", 1),
    (LLAMA, "tokenizer.ggml.normalizer.lowercase", True),
    (MIXTURE, "qwen3moe.expert_gating_func", 2),
    (QWEN35, "qwen35.attention.recurrent_layers", [True, False]),
    (QWEN35, "qwen35.ssm.v_head_reordered", False),
    (QWEN35, "qwen35.rope.freq_base_swa", 10000.0),
]


@pytest.mark.parametrize(("spec", "key", "value"), REFUSED_KEYS, ids=[r[1] for r in REFUSED_KEYS])
def test_a_key_that_is_not_obeyed_is_refused(penstock, make_model, spec, key, value):
    model = make_model(with_keys(spec, {key: value}))
    assert key in refusal(penstock, model)
    assert key in str(plan(penstock, model)["notes"])


@pytest.mark.parametrize("name", ["blk.0.attn_q.scale", "output.input_scale", "cls.output.weight"])
def test_a_tensor_that_is_not_used_is_refused(penstock, make_model, home, name):
    added = {name: (np.ones(1, "f4"), F32)}
    model = rewrite(make_model(LLAMA), home / "more.gguf", lambda tensors: tensors.update(added))
    assert f"has the tensor {name}," in refusal(penstock, model)


USUAL_AMPLITUDE = 1 + 0.1 * math.log(4)
# Two ways of saying one thing, and whether it differs from saying nothing.
SAME = {
    "harmless": (
        MIXTURE,
        {
            ".attention.causal": True,
            ".attention.scale": 32**-0.5,
            ".expert_group_count": 1,
            ".expert_shared_feed_forward_length": 0,
            ".pooling_type": 3,
            ".vocab_size": 331,
            "general.name": "hadamard",
            "quantize.imatrix.file": "imatrix.dat",
            "someone.convert_type": "hf",
        },
        {},
    ),
    "recurrent layers": (
        QWEN35,
        {".attention.recurrent_layers": [True, False] * 2, ".full_attention_interval": 4},
        {},
    ),
    "windows": (
        GPT_OSS,
        {".attention.sliding_window_pattern": [True, True, True, False]},
        {".attention.sliding_window_pattern": 4},
    ),
    "norm_top_k_prob": (MIXTURE, {".norm_top_k_prob": False}, {".expert_weights_norm": False}),
    "attention_factor": (
        LONG,
        {".rope.scaling.yarn_attn_factor": 1.5},
        {".rope.scaling.attn_factor": 1.5 / USUAL_AMPLITUDE},
    ),
    "attn_factor": (
        LONG,
        {".rope.scaling.yarn_attn_factor": 0.8},
        {".rope.scaling.attn_factor": 0.8},
    ),
    "gpt-oss's ramp": (GPT_OSS, {".rope.scaling.yarn_truncate": False}, {}),
}


@pytest.mark.parametrize("name", SAME)
def test_keys_that_are_obeyed(penstock, make_model, name):
    spec, keys, others = SAME[name]
    given, expected, plain = (
        penstock.generate(make_model(with_keys(spec, each)), PROMPT).logits
        for each in (keys, others, {})
    )
    assert relative_l2(given, expected) < 1e-3
    assert not others or relative_l2(given, plain) > 1e-2


def test_yarn_truncate_chooses_the_ramp(penstock, make_model):
    def run(keys):
        return bits(penstock, make_model(with_keys(LONG, keys)))

    key = ".rope.scaling.yarn_truncate"
    assert run({key: True}) == run({}) != run({key: False})


def test_a_llamas_window_ends_its_context(penstock, make_model):
    windowed = make_model(LLAMA, metadata={".attention.sliding_window": 64})
    assert outline(penstock, windowed) == outline(penstock, make_model(LLAMA, context=64))
    assert outline(penstock, windowed) != outline(penstock, make_model(LLAMA))
