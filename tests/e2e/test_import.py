"""`penstock import`: its results, against transformers' and as the gguf package reads them."""

import json
import re

import gguf
import numpy as np
import pytest
from import_cases import (
    CASES,
    LLAMA3,
    MIXTURES,
    N_VOCAB,
    PROMPT,
    SHORT,
    TOLERANCES,
    Tensor,
    fuse_experts,
    random_values,
)
from import_tokenizers import TEMPLATE, TEXTS, added_token, sentencepiece_scores
from support import ROOT, relative_l2

IDS = json.loads((ROOT / "tests/import/ids.json").read_text())
LOGITS = np.load(ROOT / "tests/import/logits.npz")


@pytest.fixture
def convert(penstock, tmp_path):
    """Gives the bytes of a checkpoint's import, and leaves them in out.gguf."""

    def call(checkpoint):
        parent = tmp_path / str(len(list(tmp_path.iterdir())))
        out = tmp_path / "out.gguf"
        done = penstock("import", checkpoint.write(parent / "tiny"), "-o", out)
        assert done.returncode == 0, done.stderr
        assert done.stdout == f"{out}\n"
        call.stderr = done.stderr
        return out.read_bytes()

    return call


@pytest.fixture
def read(convert, tmp_path):
    """Gives the keys and the tensors of a checkpoint's import."""

    def call(checkpoint):
        convert(checkpoint)
        reader = gguf.GGUFReader(tmp_path / "out.gguf")
        keys = {k.removeprefix("tokenizer.ggml."): v.contents() for k, v in reader.fields.items()}
        return keys, {tensor.name: tensor for tensor in reader.tensors}

    return call


@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(penstock, tmp_path, name):
    folder = CASES[name].build().write(tmp_path / name)
    error = relative_l2(penstock.generate(folder, PROMPT).logits, LOGITS[name])
    assert error < TOLERANCES[CASES[name].dtype]


@pytest.mark.parametrize("name", ["llama3", "mixtral", "qwen3-moe-unscaled", "granitemoe"])
def test_logits_match_on_the_gpu(emulated, tmp_path, name):
    folder = CASES[name].build().write(tmp_path / "tiny")
    error = relative_l2(emulated.generate(folder, PROMPT).logits, LOGITS[name])
    assert error < TOLERANCES[CASES[name].dtype]


@pytest.mark.sanitized
@pytest.mark.parametrize(("kind", "case"), {c.tokenizer: c for c in CASES.values()}.items())
def test_ids_match_transformers(penstock, tmp_path, kind, case):
    folder = case.build().write(tmp_path / "tiny")
    for text, expected in zip(TEXTS, IDS[kind], strict=True):
        (tmp_path / "text").write_bytes(text.encode())
        done = penstock("tokenize", "-m", folder, "-f", tmp_path / "text")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == expected


def test_keys_types_and_order(read):
    checkpoint = CASES["llama3"].build()
    keys, tensors = read(checkpoint)
    assert (keys["penstock.import.version"], keys["general.name"]) == (2, "tiny")
    assert (keys["pre"], keys["tokenizer.chat_template"]) == ("llama-bpe", TEMPLATE)
    assert keys["general.file_type"] == gguf.LlamaFileType.MOSTLY_BF16
    first = keys["tokens"].index("<|begin|>")
    assert (keys["bos_token_id"], keys["eos_token_id"]) == (first, first + 1)
    assert keys["token_type"] == [1] * first + [3, 3, 3, 3, 4] + [5] * (N_VOCAB - first - 5)

    parts = "attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_up ffn_down"
    layers = [f"blk.{layer}.{part}" for layer in (0, 1) for part in parts.split()]
    names = ["rope_freqs", "token_embd", *layers, "output_norm", "output"]
    by_offset = sorted(tensors.values(), key=lambda tensor: tensor.data_offset)
    assert [tensor.name for tensor in by_offset] == [f"{name}.weight" for name in names]
    for tensor in by_offset:
        assert tensor.tensor_type.name == ("F32" if len(tensor.shape) == 1 else "BF16")
    assert tensors["output.weight"].data.tobytes() == checkpoint.tensors["lm_head.weight"].data


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "settings", "arch", "n_used", "renormalised"),
    [
        ("mixtral", {}, "llama", 2, True),
        ("qwen3-moe", {}, "qwen3moe", 3, True),
        ("qwen3-moe-unscaled", {}, "qwen3moe", 3, False),
        # An expert's bytes are no multiple of the file's alignment.
        ("qwen3-moe", {"hidden_size": 36, "moe_intermediate_size": 5}, "qwen3moe", 3, True),
    ],
)
def test_experts_are_stacked(read, convert, name, settings, arch, n_used, renormalised):
    case = CASES[name]
    checkpoint = case.build(**settings)
    block, sources, count_key, width_key = MIXTURES[case.model_type]
    n, ffn, width = (checkpoint.config[key] for key in (count_key, width_key, "hidden_size"))
    keys, tensors = read(checkpoint)
    assert keys["general.architecture"] == arch
    assert (keys[f"{arch}.expert_count"], keys[f"{arch}.expert_used_count"]) == (n, n_used)
    assert keys[f"{arch}.{'expert_' * (arch == 'qwen3moe')}feed_forward_length"] == ffn
    assert keys[f"{arch}.expert_weights_norm"] is renormalised
    assert ("llama.cpp ignores it" in convert.stderr) != renormalised

    at = f"model.layers.1.{block}."
    router = np.frombuffer(checkpoint.tensors[at + "gate.weight"].data, np.uint8)
    router = gguf.dequantize(router, gguf.GGMLQuantizationType[case.dtype])
    assert tensors["blk.1.ffn_gate_inp.weight"].data.tobytes() == router.tobytes()
    for part, source in zip(("gate", "up", "down"), sources, strict=True):
        stack = tensors[f"blk.1.ffn_{part}_exps.weight"]
        assert list(stack.shape) == ([ffn, width, n] if part == "down" else [width, ffn, n])
        experts = (checkpoint.tensors[f"{at}experts.{e}.{source}.weight"] for e in range(n))
        assert stack.data.tobytes() == b"".join(expert.data for expert in experts)


@pytest.mark.sanitized
def test_granites_factors_and_experts(read):
    keys, tensors = read(CASES["granitemoe"].build())
    expected = {"embedding_scale": 3, "residual_scale": 0.4, "logit_scale": 6}
    expected |= {"attention.scale": 0.125, "feed_forward_length": 32, "expert_count": 6}
    assert {key: keys[f"granitemoe.{key}"] for key in expected} == pytest.approx(expected)

    at = "model.layers.1.block_sparse_moe."
    gate, up = np.split(random_values(at + "input_linear.weight", (6, 64, 64)), 2, axis=1)
    down = random_values(at + "output_linear.weight", (6, 64, 32))
    router = random_values(at + "router.layer.weight", (6, 64))
    parts = {"gate_exps": gate, "up_exps": up, "down_exps": down, "gate_inp": router}
    for part, values in parts.items():
        assert np.array_equal(tensors[f"blk.1.ffn_{part}.weight"].data, values)


@pytest.mark.sanitized
@pytest.mark.parametrize(("width", "ffn"), [(3, 600_011), (300, 4001)])
def test_transposes_larger_than_a_buffer(read, width, ffn):
    _, tensors = read(CASES["gpt2"].build(n_embd=width, n_head=1, n_layer=1, n_inner=ffn))
    for name, source, shape in (("up", "c_fc", (width, ffn)), ("down", "c_proj", (ffn, width))):
        expected = random_values(f"transformer.h.0.mlp.{source}.weight", shape).T
        assert np.array_equal(tensors[f"blk.0.ffn_{name}.weight"].data, expected)


@pytest.mark.sanitized
def test_permutes_heads_across_buffers(read):
    sizes = {"hidden_size": 1000, "head_dim": 150, "num_hidden_layers": 1}
    _, tensors = read(CASES["mistral-nemo"].build(**sizes))
    halves = random_values("model.layers.0.self_attn.q_proj.weight", (600, 1000))
    pairs = halves.reshape(4, 2, 75, 1000).swapaxes(1, 2).reshape(600, 1000)
    assert np.array_equal(tensors["blk.0.attn_q.weight"].data, pairs)


def rename(mapping, **names):
    for old, new in names.items():
        mapping[new] = mapping.pop(old)


def sharded_and_unaligned(c):
    c.n_shards, c.misalign = 3, 1


def saved_on_windows(c):
    c.files["chat_template.jinja"] = c.files["tokenizer_config.json"].pop("chat_template").encode()
    for name, content in c.files.items():
        text = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
        c.files[name] = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")


def with_non_finite_numbers(c):
    c.config["limits"] = [float("inf"), float("-inf"), float("nan"), 'a " NaN']
    c.files["tokenizer_config.json"]["model_max_length"] = float("inf")


def with_named_templates(c):
    templates = [{"name": "default", "template": TEMPLATE}, {"name": "tools", "template": "no"}]
    c.files["tokenizer_config.json"]["chat_template"] = templates


def with_special_tokens_map(c):
    settings = c.files["tokenizer_config.json"]
    roles = {key: {"content": settings.pop(key)} for key in ("bos_token", "eos_token")}
    c.files["special_tokens_map.json"] = roles


def with_rope_parameters(c):
    c.config["rope_parameters"] = c.config.pop("rope_scaling") | {"rope_theta": 500}
    del c.config["rope_theta"]


def by_class_name(c):
    del c.config["model_type"]
    c.config["architectures"] = ["LlamaForCausalLM"]


def as_refined_web_7b(c):
    rename(c.config, num_hidden_layers="n_layer", num_attention_heads="n_head")
    del c.config["new_decoder_architecture"]
    c.config["model_type"] = "RefinedWebModel"


def as_refined_web_40b(c):
    as_refined_web_7b(c)
    rename(c.config, num_kv_heads="n_head_kv")
    c.config["model_type"] = "RefinedWeb"


def bare_with_masks(c):
    c.tensors = {name.removeprefix("transformer."): tensor for name, tensor in c.tensors.items()}
    c.tensors["h.0.attn.bias"] = Tensor("BOOL", (1, 1, 3, 3), bytes(9))
    c.tensors["h.0.attn.masked_bias"] = Tensor("F32", (), bytes(4))


def with_only_the_tied_head(c):
    c.tensors["lm_head.weight"] = c.tensors.pop("model.embed_tokens.weight")


def with_keys_reversed(c):
    tokenizer = c.files["tokenizer.json"]
    tokenizer["model"] = dict(reversed(tokenizer["model"].items()))
    c.files["tokenizer.json"] = dict(reversed(tokenizer.items()))


def with_a_stale_tokenizer_model(c):
    proto = CASES["llama2"].build().files["tokenizer.model"]
    c.files["tokenizer.model"] = proto.replace(b"ter", b"TER")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "respell"),
    [
        ("llama3", sharded_and_unaligned),
        ("llama3", saved_on_windows),
        ("llama3", with_non_finite_numbers),
        ("llama3", with_named_templates),
        ("llama3", with_special_tokens_map),
        ("llama3", with_rope_parameters),
        ("llama3", by_class_name),
        ("falcon-7b", as_refined_web_7b),
        ("falcon-40b", as_refined_web_40b),
        ("gpt2", bare_with_masks),
        ("smollm2", with_only_the_tied_head),
        ("mistral", with_keys_reversed),
        ("mistral", with_a_stale_tokenizer_model),
        ("mixtral", sharded_and_unaligned),
        ("mixtral", fuse_experts),
        ("qwen3-moe", fuse_experts),
        ("granitemoe", fuse_experts),
    ],
)
def test_other_spellings_give_the_same_file(convert, name, respell):
    other = CASES[name].build()
    respell(other)
    assert convert(other) == convert(CASES[name].build())


@pytest.mark.parametrize("name", ["llama2", "llama-linear"])
def test_scores_come_from_tokenizer_model(read, name):
    keys, _ = read(CASES[name].build())
    scores = sentencepiece_scores()
    assert keys["scores"][259 : 259 + len(scores)] == list(scores.values())
    assert keys["token_type"][:261] == [2, 3, 3] + [6] * 256 + [1, 1]


def test_every_end_token_is_kept(read):
    checkpoint = CASES["qwen2"].build()
    _, end, stop, halt, _ = (t["id"] for t in checkpoint.files["tokenizer.json"]["added_tokens"])
    checkpoint.files["generation_config.json"] = {"eos_token_id": [halt, end, stop]}
    checkpoint.config["pad_token_id"] = -1
    keys, _ = read(checkpoint)
    assert [keys[f"{role}_token_id"] for role in ("eos", "eot", "eom")] == [end, stop, halt]
    assert keys["eos_token_ids"] == [end, stop, halt]
    assert "padding_token_id" not in keys


def test_a_fourth_end_token_ends_a_generation(penstock, tmp_path):
    checkpoint = CASES["qwen2"].build()
    first = penstock.generate(checkpoint.write(tmp_path / "a"), PROMPT).tokens[0]
    others = [t["id"] for t in checkpoint.files["tokenizer.json"]["added_tokens"][1:4]]
    counts, stats = [], tmp_path / "stats"
    for name, ends in (("three", others), ("four", [first, *others])):
        checkpoint.files["generation_config.json"] = {"eos_token_id": ends}
        folder = checkpoint.write(tmp_path / name)
        done = penstock("run", "-m", folder, "-p", PROMPT, "-n", 3, "--temp", 0, "--stats", stats)
        assert done.returncode == 0, done.stderr
        counts.append(len(json.loads(stats.read_text())["tokens"]))
    assert counts[0] == 3 and counts[1] <= 1


def test_sampling_settings_are_carried_over(read):
    def sampling(settings):
        checkpoint = CASES["qwen2"].build()
        checkpoint.files["generation_config.json"] = settings
        keys, prefix = read(checkpoint)[0], "general.sampling."
        return {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}

    given = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1.05}
    wanted = {"temp": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0, "penalty_repeat": 1.05}
    assert sampling(given | {"do_sample": True}) == pytest.approx(wanted)
    assert sampling({"temperature": None, "top_k": -1}) == {"top_k": 0}
    assert sampling({}) == {}


@pytest.mark.parametrize(("key", "value"), [("temperature", "hot"), ("top_k", 0.5), ("top_p", 2)])
def test_a_senseless_sampling_setting_is_refused(penstock, tmp_path, key, value):
    checkpoint = CASES["qwen2"].build()
    checkpoint.files["generation_config.json"] = {key: value}
    done = penstock("import", checkpoint.write(tmp_path / "tiny"))
    assert done.returncode == 1
    assert re.search(f"{key} in .*generation_config.json must be a", done.stderr)


@pytest.mark.parametrize(("name", "wanted"), [("llama3", False), ("qwen2", True)])
def test_add_bos_token_overrides_the_post_processor(read, name, wanted):
    checkpoint = CASES[name].build()
    checkpoint.files["tokenizer_config.json"]["add_bos_token"] = wanted
    assert read(checkpoint)[0]["add_bos_token"] == wanted


def test_an_added_token_without_a_row_is_left_out(read, convert):
    checkpoint = CASES["llama3"].build()
    checkpoint.files["tokenizer.json"]["added_tokens"].append(added_token(N_VOCAB, "<pad>"))
    assert len(read(checkpoint)[0]["tokens"]) == N_VOCAB
    assert re.search("added tokens left out.*: 1", convert.stderr)


@pytest.mark.parametrize(
    ("name", "settings", "context"),
    [
        ("mistral", {}, 128),
        ("qwen2", {}, 256),
        ("qwen2", {"use_sliding_window": True}, 8),
        ("qwen2-yarn", {"max_position_embeddings": 32}, 256),
        ("llama3", {"rope_scaling": LLAMA3 | SHORT | {"factor": 32}}, 256),
    ],
)
def test_context_length(read, name, settings, context):
    keys, _ = read(CASES[name].build(**settings))
    assert keys[keys["general.architecture"] + ".context_length"] == context
