"""GGUFs as llama.cpp's converter and Ollama write them: their tensors' layouts, and their keys."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from architecture_cases import CASES
from counts import Counter
from hybrid_cases import TINY
from oracle_cases import YARN, tolerance
from plan_headers import write_hollow
from rewrite import F32, decode, rewrite
from support import relative_l2

from bench.models import GLM_FLASH, REAL_SHAPES, Spec
from bench.models.architectures import ARCHITECTURES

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


# The layers that show each kind of block; then, of the whole model, the billions of weights that a
# token uses and the bytes of KV that it adds.
HEADERS = {
    "granite-1b-a400m": (2, 0.429, 24 * 2048),
    "gemma-3-27b": (6, 27.01, 10 * 8192),
    "glm-4.5-air": (2, 13.42, 46 * 4096),
    "minimax-m2": (1, 11.03, 62 * 4096),
    "devstral-24b": (1, 23.57, 40 * 4096),
    "57b-a14b": (1, 14.25, 28 * 2048),
    "qwen4-35b": (4, 3.930, 10 * (2048 + 256 * 2)),  # with the indexer's key
    "flash-next": (4, 7.307, 12 * (2048 + 128 * 2)),
    "gemma-4-26b": (6, 3.823, 5 * 4096),
    "gemma-4-31b": (6, 30.70, 10 * 8192),
    "glm-4.7-flash": (2, 3.897, 47 * 576 * 2),
    "deepseek-v3": (4, 37.55, 61 * 576 * 2),
    "kimi-k2": (2, 32.86, 61 * 576 * 2),
    "qwen3-coder-next": (4, 3.875, 12 * 2048),
    "muse-glimmer": (4, 27.85, 13 * 1024),
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_published_header_runs_with_fewer_layers(emulated, make_model, name):
    """The emulator's dry mode checks each launch, and computes nothing."""
    spec = replace(REAL_SHAPES[name], n_layers=HEADERS[name][0])
    assert len(Counter(emulated, make_model).passes(spec, 70, n=2)) == 2


@pytest.mark.parametrize("name", HEADERS)
def test_a_published_header_is_planned(penstock, home, name):
    _, billions, token_bytes = HEADERS[name]
    model = write_hollow(REAL_SHAPES[name], home / "m.gguf")
    short, long = (plan(penstock, model, "--no-draft", "-c", n) for n in (8192, 16384))
    assert short["runnable"]
    assert short["model"]["active_params"] == pytest.approx(billions * 1e9, 0.003)
    kv = [
        sum(tier["kv"] for tier in each["strategies"]["offload"]["memory_bytes"].values())
        for each in (short, long)
    ]
    assert kv[1] - kv[0] == pytest.approx(8192 * token_bytes, 0.001)


# With three heads, alpha's rows start at an odd multiple of a row's bytes.
@pytest.mark.sanitized
@pytest.mark.parametrize("kind", ["F32", "Q8_0", "Q6_K"])
def test_merged_delta_net_inputs(penstock, emulated, make_model, kind):
    spec = replace(QWEN35, type=kind, width=256, ffn_width=256, n_layers=2, mtp=True)
    spec = replace(spec, n_key_heads=1, n_value_heads=3, types={"*ssm_out*": "F32"})
    apart, merged = make_model(spec), make_model(spec, merged=True)
    assert bits(penstock, merged) == bits(penstock, apart)
    assert bits(emulated, merged, "-ngl", 0) == bits(emulated, apart, "-ngl", 0)
    assert outline(penstock, merged) == outline(penstock, apart)


@pytest.mark.parametrize("kind", ["F32", "Q8_0"])
def test_qwen4s_merged_inputs(penstock, emulated, make_model, kind):
    spec = replace(CASES["qwen4exp"], type=kind, n_layers=2, ngram_layer=0, mtp=True)
    apart, merged = make_model(spec), make_model(spec, merged=True)
    assert bits(penstock, merged) == bits(penstock, apart)
    assert bits(emulated, merged, "-ngl", 0) == bits(emulated, apart, "-ngl", 0)
    assert outline(penstock, merged) == outline(penstock, apart)


# Tensors that are floats in some published files, and quantised or F32 in others.
QWEN4_TYPES = [
    {"*_inject.weight": "F32", "*.ple_conv1d.*": "F32", "*.indexer.?_proj.*": "BF16"},
    dict.fromkeys(
        ("*hc_*down.*", "*hc_*up.*", "*_inject.*", "*.ssm_alpha.*", "*.ssm_beta.*"), "BF16"
    )
    | dict.fromkeys(("*.ple_key.*", "*.ple_value.*", "*.ffn_gate_inp.*"), "BF16"),
    {"per_layer_token_embd.*": "IQ4_NL", "*.ffn_gate_inp_shexp.*": "F16"},
]


@pytest.mark.parametrize("types", QWEN4_TYPES, ids=lambda types: next(iter(types)))
def test_qwen4s_mixes_of_types(penstock, emulated, make_model, home, types):
    """The table's rows come from a later shard. Every expert is used, so that none can flip."""
    spec = replace(CASES["qwen4exp"], type="Q8_0", n_layers=2, ngram_layer=0, n_used=8, types=types)
    decoded = rewrite(make_model(spec), home / "decoded.gguf", decode)
    expected = penstock.generate(decoded, "HELLO THERE").logits
    for program in (penstock, emulated):
        logits = program.generate(make_model(spec, n_shards=40), "HELLO THERE").logits
        assert relative_l2(logits, expected) < tolerance(spec)


@pytest.mark.parametrize(
    "spec",
    [QWEN35, TINY["qwen35moe"], MIXTURE, CASES["glm4moe"], CASES["deepseek2"]],
    ids=lambda spec: spec.arch,
)
@pytest.mark.parametrize("is_counted", [True, False])
def test_a_draft_layer_that_was_left_out(penstock, make_model, spec, is_counted):
    keys = {".nextn_predict_layers": 1, ".block_count": spec.n_layers + is_counted}
    model, plain = make_model(with_keys(spec, keys)), make_model(spec)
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
    (CASES["granite"], "granite.rope.scaling.finetuned", False),
    (CASES["granitemoe"], "granitemoe.expert_gating_func", 2),
    (CASES["gemma3"], "gemma3.final_logit_softcapping", 30.0),
    (CASES["glm4moe"], "glm4moe.expert_gating_func", 1),
    (CASES["minimax-m2"], "minimax-m2.residual_scale", 0.22),
    (CASES["qwen2moe"], "qwen2moe.expert_group_count", 2),
    (CASES["qwen4exp"], "qwen4exp.ssm.output_gate", "silu"),
    (CASES["qwen4exp"], "qwen4exp.ple.layers", [0, 2]),
    (CASES["qwen4exp"], "qwen4exp.attention.compress_ratios", [0, 4, 0, 2]),
    # As in Gemma 4 E2B and E4B.
    (CASES["gemma4"], "gemma4.attention.shared_kv_layers", 2),
    (CASES["gemma4"], "gemma4.embedding_length_per_layer_input", 256),
    (CASES["deepseek2"], "deepseek2.attention.indexer.top_k", 2048),
]


@pytest.mark.parametrize(("spec", "key", "value"), REFUSED_KEYS, ids=[r[1] for r in REFUSED_KEYS])
def test_a_key_that_is_not_obeyed_is_refused(penstock, make_model, spec, key, value):
    model = make_model(with_keys(spec, {key: value}))
    assert key in refusal(penstock, model)
    assert key in str(plan(penstock, model)["notes"])


@pytest.mark.parametrize("name", ["blk.0.attn_norm.scale", "output.zero", "cls.output.weight"])
def test_a_tensor_that_is_not_used_is_refused(penstock, make_model, home, name):
    added = {name: (np.ones(1, "f4"), F32)}
    model = rewrite(make_model(LLAMA), home / "more.gguf", lambda tensors: tensors.update(added))
    assert f"has the tensor {name}," in refusal(penstock, model)


def test_deepseeks_old_layout_is_refused(penstock, make_model, home):
    spec = CASES["deepseek2"]
    keys = {".attention.key_length_mla": None, ".attention.value_length_mla": None}
    keys |= {".attention.key_length": spec.head, ".attention.value_length": spec.value_head}
    keys |= {".attention.head_count_kv": spec.n_heads}

    def join(tensors):
        for name in [name for name in tensors if "attn_k_b" in name]:
            (k, stored), (v, _) = tensors.pop(name), tensors.pop(name.replace("k_b", "v_b"))
            rows = np.concatenate([k.swapaxes(1, 2), v], axis=1).reshape(-1, spec.latent)
            tensors[name.replace("k_b", "kv_b")] = rows, stored

    model = rewrite(make_model(with_keys(spec, keys)), home / "old.gguf", join)
    for said in (refusal(penstock, model), str(plan(penstock, model)["notes"])):
        assert "attn_kv_b" in said


def test_qwen3_nexts_old_layout_is_refused(penstock, make_model, home):
    def join(tensors):
        qkv, stored = tensors.pop("blk.0.attn_qkv.weight")
        gate, _ = tensors.pop("blk.0.attn_gate.weight")
        tensors["blk.0.ssm_in.weight"] = np.concatenate([qkv, gate]), stored

    model = rewrite(make_model(CASES["qwen3next"]), home / "old.gguf", join)
    for said in (refusal(penstock, model), str(plan(penstock, model)["notes"])):
        assert "ssm_in" in said


def u64(*values):
    return np.array(values, np.uint64)


BROKEN = [
    ("granite", {"metadata": {".logit_scale": None}}, "granite.logit_scale"),
    ("granitemoe", {"metadata": {".residual_scale": -1.0}}, "granitemoe.residual_scale"),
    ("granite", {"metadata": {".residual_scale": 1e-25}}, "from 0.0001 to 10000"),
    ("gemma3", {"without": ("blk.6.post_ffw_norm.weight",)}, "blk.6.post_ffw_norm.weight"),
    ("glm4moe", {"without": ("blk.2.exp_probs_b.bias",)}, "blk.2.exp_probs_b.bias"),
    ("glm4moe", {"n_dense": 3}, "no layer has any"),
    ("glm4moe", {"metadata": {".expert_shared_count": 2}}, "_shexp.weight"),
    ("glm4moe", {"metadata": {".expert_group_count": 3}}, "8 experts in 3 groups"),
    ("glm4moe", {"metadata": {".expert_group_count": 4}}, "group"),  # 3 picks from a group of 2
    ("minimax-m2", {"without": ("blk.0.attn_q_norm.weight",)}, "blk.0.attn_q_norm"),
    ("mistral3", {"metadata": {".rope.scaling.original_context_length": 0}}, "original_context"),
    ("qwen2moe", {"without": ("blk.1.ffn_gate_inp_shexp.weight",)}, "blk.1.ffn_gate_inp_shexp"),
    ("qwen4exp", {"without": ("per_layer_token_embd.weight",)}, "per_layer_token_embd"),
    ("qwen4exp", {"without": ("blk.1.hc_ffn_inject.weight",)}, "blk.1.hc_ffn_inject"),
    ("qwen4exp", {"without": ("blk.3.indexer.k_norm.weight",)}, "blk.3.indexer.k_norm"),
    ("qwen4exp", {"metadata": {".hyper_connection.count": 0}}, "hyper_connection.count"),
    ("qwen4exp", {"metadata": {".ple.layers": [4]}}, "ple.layers"),
    ("qwen4exp", {"metadata": {".ple.layer_multipliers": u64(3, 5)}}, "ple.layer_multipliers"),
    ("qwen4exp", {"metadata": {".ple.head_vocab_sizes": u64(7, 0, 7, 7)}}, "ple.head_vocab_sizes"),
    ("qwen4exp", {"metadata": {".ple.head_offsets": u64(0, 0, 0, 800)}}, "ple.head_offsets"),
    ("qwen4exp", {"metadata": {".ple.head_offsets": u64(0, 0, 0, 2**64 - 1)}}, "head_offsets"),
    ("qwen4exp", {"index_ratio": 3, "n_picked": 12}, "compress_ratios"),
    ("qwen4exp", {"n_picked": 18}, "top_k"),
    ("qwen4exp", {"index_head": 48}, "indexer"),
    ("gemma4", {"metadata": {".attention.head_count_kv": [2, 1, 2]}}, "head_count_kv"),
    ("gemma4", {"metadata": {".final_logit_softcapping": -1.0}}, "final_logit_softcapping"),
    ("gemma4-moe", {"without": ("blk.1.ffn_gate_inp.scale",)}, "blk.1.ffn_gate_inp.scale"),
    ("deepseek2", {"without": ("blk.1.attn_v_b.weight",)}, "blk.1.attn_v_b"),
    ("deepseek2", {"latent": 80}, "kv_lora_rank"),
    ("muse-glimmer", {"without": ("blk.2.attn_gate.weight",)}, "blk.2.attn_gate"),
]


@pytest.mark.sanitized
@pytest.mark.parametrize(("name", "fields", "cause"), BROKEN, ids=[row[2] for row in BROKEN])
def test_a_broken_file_is_refused(penstock, make_model, name, fields, cause):
    assert cause in refusal(penstock, make_model(CASES[name], **fields))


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
    "gemma3's windows": (
        CASES["gemma3"],
        {".rope.freq_base_swa": 10000.0, ".attention.sliding_window_pattern": 6},
        {},
    ),
    "gemma3 without a window": (
        CASES["gemma3"],
        {".attention.sliding_window": None},
        {".attention.sliding_window_pattern": 1},
    ),
    "gemma3 with a window of 0": (
        CASES["gemma3"],
        {".attention.sliding_window": 0},
        {".attention.sliding_window_pattern": 1},
    ),
    "no count of shared experts": (CASES["qwen2moe"], {".expert_shared_count": 0}, {}),
    "glm4moe's first files": (
        CASES["glm4moe"],
        dict.fromkeys((".expert_group_count", ".expert_group_used_count", ".expert_gating_func")),
        {},
    ),
    # As in GLM-4.5V. In text, the three positions are equal.
    "glm4moe's sections": (CASES["glm4moe"], {".rope.dimension_sections": [4, 6, 6, 0]}, {}),
    "qwen2moe's first files": (
        replace(CASES["qwen2moe"], dense_width=96),
        dict.fromkeys((".expert_feed_forward_length", ".expert_shared_feed_forward_length")),
        {},
    ),
    "qwen4exp's first files": (CASES["qwen4exp"], {".attention.recurrent_layers": None}, {}),
    "qwen4exp's images": (CASES["qwen4exp"], {".ple.image_token_id": 300}, {}),
    "deepseek2's first files": (
        replace(CASES["deepseek2"], metadata={}),
        dict.fromkeys((".expert_group_count", ".expert_group_used_count"))
        | dict.fromkeys((".rope.scaling.yarn_beta_fast", ".rope.scaling.yarn_beta_slow")),
        {},
    ),
    "V2-Lite's first files": (CASES["deepseek2-lite-q8_0"], {".expert_gating_func": None}, {}),
    # They state no gating function, and llama.cpp knows them by their depth and their vocabulary.
    "GLM-4.7-Flash's first files": (
        replace(CASES["deepseek2"], n_layers=47, n_vocab=154880, width=32, metadata=GLM_FLASH),
        {".expert_gating_func": None},
        {},
    ),
    "qwen3next's first files": (
        replace(CASES["qwen3next"], n_layers=4, attention_interval=4),
        {".full_attention_interval": None},
        {},
    ),
    "muse-glimmer's period": (CASES["muse-glimmer"], {".attention.sliding_window_pattern": 4}, {}),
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


def test_a_mistral3_without_yarn_is_a_llama(penstock, make_model):
    """Mistral Small 3.1 is converted so."""
    llama = replace(LLAMA, vocabulary="bpe", metadata={".rope.freq_base": 1e6})
    absent = {key: None for key in ARCHITECTURES["mistral3"].metadata if "scal" in key}
    model = make_model(llama, arch="mistral3", metadata=absent)
    assert bits(penstock, model) == bits(penstock, make_model(llama))


def test_a_llamas_window_ends_its_context(penstock, make_model):
    windowed = make_model(LLAMA, metadata={".attention.sliding_window": 64})
    assert outline(penstock, windowed) == outline(penstock, make_model(LLAMA, context=64))
    assert outline(penstock, windowed) != outline(penstock, make_model(LLAMA))
