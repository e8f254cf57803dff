"""`penstock import` names what is wrong with a checkpoint, and writes nothing."""

import os

import pytest
from import_cases import CASES, YARN, Tensor, fuse_experts, write_safetensors

pytestmark = pytest.mark.sanitized

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
NORM = "model.layers.1.input_layernorm.weight"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture
def refusal(penstock, tmp_path):
    def call(folder):
        (tmp_path / "out").mkdir()
        done = penstock("import", folder, "-o", tmp_path / "out" / "model.gguf")
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert not list((tmp_path / "out").iterdir())
        return done.stderr.replace(str(tmp_path), "")  # which holds the test's name

    return call


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("llama2", {"model_type": "mamba"}, "architecture mamba"),
        ("llama2", {"architectures": ["LlamaForTokenClassification"]}, "does not generate text"),
        ("llama2", {"quantization_config": {"quant_method": "awq"}}, "quantised checkpoint (awq)"),
        ("llama2", {"hidden_act": "relu"}, "hidden_act to relu"),
        ("llama2", {"rope_scaling": {"type": "longrope"}}, "rope_type to longrope"),
        ("llama2", {"rope_scaling": {"type": "linear"}}, "factor in /tiny/config.json is missing"),
        ("llama2", {"rope_scaling": YARN | {"beta_fast": 8}}, "beta_fast"),
        ("llama2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama2", {"rms_norm_eps": float("nan")}, "must be a finite number"),
        ("llama2", {"num_attention_heads": 0}, "must be a whole number above 0"),
        ("llama2", {"num_hidden_layers": 10**9}, "over the limit of 4096"),
        ("llama2", {"num_key_value_heads": 3}, "3 KV heads do not divide"),
        ("llama2", {"intermediate_size": 32}, "is [96, 64], but config.json implies [32, 64]"),
        ("llama2", {"num_hidden_layers": 1}, f"unexpected tensor {NORM}"),
        ("smollm2", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("falcon-7b", {"alibi": True}, "alibi to true"),
        ("falcon-7b", {"parallel_attn": False}, "parallel_attn to false"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("qwen3-moe", {"model_type": "qwen2_moe"}, "architecture qwen2_moe"),
        ("qwen3-moe", {"mlp_only_layers": [0]}, "layers without experts (mlp_only_layers)"),
        (
            "qwen3-moe",
            {"mlp_only_layers": 1},
            "mlp_only_layers in /tiny/config.json must be a list",
        ),
        ("qwen3-moe", {"decoder_sparse_step": 2}, "layers without experts (decoder_sparse_step)"),
        (
            "qwen3-moe",
            {"moe_intermediate_size": None},
            "moe_intermediate_size in /tiny/config.json",
        ),
        ("qwen3-moe", {"moe_intermediate_size": 8}, "is [32, 64], but config.json implies [8, 64]"),
        ("mixtral", {"num_experts_per_tok": 5}, "is 5, but a layer has only 4 experts"),
        ("mixtral", {"num_local_experts": 3}, "is [4, 64], but config.json implies [3, 64]"),
        ("mixtral", {"num_local_experts": 10**6}, "over the limit of 2048"),
        ("granite", {"logits_scaling": 0}, "logits_scaling"),
        ("granite", {"residual_multiplier": "0.22"}, "residual_multiplier"),
        ("granitemoe", {"model_type": "granitemoehybrid"}, "architecture granitemoehybrid"),
        ("granitemoe", {"intermediate_size": 16}, "is [6, 64, 64], but config.json implies [6, 32"),
    ],
)
def test_config(refusal, tmp_path, name, settings, words):
    checkpoint = CASES[name].build()
    checkpoint.config.update(settings)
    assert words in refusal(checkpoint.write(tmp_path / "tiny"))


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        (NORM, None, f"{NORM} is missing"),
        (NORM, Tensor("F8_E4M3", (64,), bytes(64)), "type F8_E4M3"),
        (NORM, Tensor("F32", (64,), bytes(128)), "do not fit its shape"),
        (NORM, Tensor("F32", (64, 1, 1, 1), None), "is of rank 4"),
        (NORM, Tensor("F32", (-1,), b""), "damaged entry"),
        ("model.layers.0.mlp.up_proj.qweight", Tensor("I32", (1,), bytes(4)), "is quantised"),
        ("model.layers.0.mlp.up_proj.lora_A.weight", Tensor("F32", (1,), None), "LoRA adapter"),
    ],
)
def test_tensor(refusal, tmp_path, name, tensor, words):
    checkpoint = CASES["llama2"].build()
    checkpoint.tensors = {k: v for k, v in (checkpoint.tensors | {name: tensor}).items() if v}
    assert words in refusal(checkpoint.write(tmp_path / "tiny"))


@pytest.mark.parametrize(
    ("is_fused", "name", "tensor", "words"),
    [
        (False, "experts.11.up_proj.weight", None, "experts.11.up_proj.weight is missing"),
        (False, "gate.weight", None, "layers.1.mlp.gate.weight is missing"),
        (False, "experts.12.up_proj.weight", Tensor("BF16", (32, 64), None), "unexpected tensor"),
        (False, "shared_expert_gate.weight", Tensor("BF16", (1, 64), None), "unexpected tensor"),
        (False, "experts.5.up_proj.weight", Tensor("F16", (32, 64), None), "expert 5 of blk.1"),
        (True, "experts.down_proj", None, "layers.1.mlp.experts.down_proj is missing"),
        (True, "experts.down_proj", Tensor("BF16", (12, 32, 64), None), "implies [12, 64, 32]"),
        (True, "experts.down_proj", Tensor("BF16", (12, 64, 32), bytes(4096)), "do not fit"),
    ],
)
def test_experts(refusal, tmp_path, is_fused, name, tensor, words):
    checkpoint = CASES["qwen3-moe"].build()
    if is_fused:
        fuse_experts(checkpoint)
    changed = checkpoint.tensors | {f"model.layers.1.mlp.{name}": tensor}
    checkpoint.tensors = {k: v for k, v in changed.items() if v}
    assert words in refusal(checkpoint.write(tmp_path / "tiny"))


@pytest.mark.parametrize(
    ("name", "changes", "model_changes", "words"),
    [
        ("gpt2", {"pre_tokenizer": {"type": "Whitespace"}}, {}, "Its steps: Whitespace"),
        ("gpt2", {"normalizer": {"type": "Lowercase"}}, {}, "Its steps: Lowercase ByteLevel"),
        ("gpt2", {}, {"vocab": [["a", -1.0]]}, "not a BPE tokenizer"),
        ("gpt2", {}, {"vocab": {"a": 448}}, "id 448, but the embedding has 448 rows"),
        ("gpt2", {}, {"merges": ["a b", "c"]}, "merge 2"),
        ("mistral", {}, {"byte_fallback": False}, "without byte_fallback"),
    ],
)
def test_tokenizer(refusal, tmp_path, name, changes, model_changes, words):
    checkpoint = CASES[name].build()
    checkpoint.files["tokenizer.json"] |= changes
    checkpoint.files["tokenizer.json"]["model"] |= model_changes
    assert words in refusal(checkpoint.write(tmp_path / "tiny"))


def cut(n):
    return lambda path: path.write_bytes(path.read_bytes()[:n])


def fill(content):
    return lambda path: path.write_bytes(content)


def move(name):
    return lambda path: path.rename(path.with_name(name))


def duplicate_a_tensor(path):
    write_safetensors(path, CASES["llama-linear"].build().tensors)


@pytest.mark.parametrize(
    ("n_shards", "file", "damage", "words"),
    [
        (1, WEIGHTS, cut(-1), f"{WEIGHTS} is truncated"),
        (1, WEIGHTS, cut(20), "it has 20 bytes"),
        (1, WEIGHTS, cut(0), "it has 0 bytes"),
        (1, WEIGHTS, fill(LFS), "Git LFS pointer"),
        (1, WEIGHTS, fill(b"<!DOCTYPE html><title>"), "HTML page"),
        (1, WEIGHTS, fill(b"PK\3\4" * 9), "not a safetensors file"),
        (1, WEIGHTS, fill(b"\1\0\0\0\0\0\0\0{"), "damaged header"),
        (1, WEIGHTS, move("pytorch_model.bin"), "only pickled weights"),
        (1, WEIGHTS, move("model.gguf"), "needs no import"),
        (1, WEIGHTS, os.remove, "download the weights"),
        (1, WEIGHTS, move("adapter_config.json"), "is a LoRA adapter"),
        (2, SHARD, os.remove, f"{SHARD} is missing"),
        (2, SHARD, duplicate_a_tensor, "is in both"),
        (2, INDEX, os.remove, "download the index"),
        (2, INDEX, fill(b'{"weight_map": {"a": "../b.safetensors"}}'), "file of that folder"),
        (1, "config.json", os.remove, "has no config.json"),
        (1, "config.json", fill(b'{\n"a": 1,\n}'), "not valid JSON (line 3"),
        (1, "config.json", fill("{}".encode("utf-16")), "save it as UTF-8"),
        (1, "config.json", lambda path: os.truncate(path, 65 << 20), "the limit"),
        (1, "tokenizer.model", os.remove, "neither tokenizer.json nor tokenizer.model"),
        (1, "tokenizer.model", cut(-3), "tokenizer.model is truncated"),
        (1, "tokenizer.model", fill(LFS), "Git LFS pointer"),
    ],
)
def test_file(refusal, tmp_path, n_shards, file, damage, words):
    checkpoint = CASES["llama-linear"].build()
    checkpoint.n_shards = n_shards
    folder = checkpoint.write(tmp_path / "tiny")
    damage(folder / file)
    assert words in refusal(folder)
