"""What `penstock plan` learns of a model: from files, folders and a mock hub, by headers alone."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from import_cases import CASES, Checkpoint, Tensor
from mock_hub import REPO, MockHub
from plan_headers import Header, attention, ffn
from support import BUILD, Program

pytestmark = pytest.mark.sanitized

KIB = 1024
DENSE = attention(256, 64) | ffn(256, 512)
MIXTURE = {".expert_count": 8, ".expert_used_count": 2}
TOKENS = [f"token {i:06}" for i in range(30_000)]


@pytest.fixture
def show(home):
    """Gives the outlines; with `fails`, expects those words in a refusal instead."""
    program = Program(BUILD / "tests/forecast/show-outlines", "cpu", home)

    def run(*args, env=None, fails=None, status=1, says=""):
        done = program(*args, env=env)
        assert done.returncode == (status if fails else 0), done.stderr
        assert (fails or says) in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


@pytest.fixture
def outline(show, tmp_path):
    return lambda header, *flags: show(header.write_sparse(tmp_path / "m.gguf"), *flags)[0]


def unit_bytes(model, of="bytes", **wanted):
    return sum(unit[of] for unit in model["units"] if wanted.items() <= unit.items())


def unnamed(model):
    return model | {"name": None, "path": None, "quant": None}


def test_a_model_is_named_or_sized_but_not_both(show, make_model):
    show(fails="no model is named", status=2)
    show(make_model(), "--params", 8, fails="give either", status=2)
    show("-m", REPO, "-hf", REPO, fails="two models are named", status=2)
    show(make_model(), "-hff", "x.gguf", fails="local path", status=2)
    show("--size", 40000, fails="--size 40G", status=2)
    show("--size", 0, "--params", 8, fails="--size is 0", status=2)
    (model,) = show("--size", "101.4GB", "--layers", 80)
    assert (model["name"], model["bytes"], model["layers"]) == (None, 101_400_000_000, 80)


def test_any_shard_stands_for_the_model(show, make_model):
    first = make_model(n_shards=3)
    (whole,), (split,) = show(make_model()), show(str(first).replace("00001-of", "00002-of"))
    assert unnamed(split) == unnamed(whole)
    assert not whole["why_not"]


def test_deepseek_v3_from_a_sparse_file(show, tmp_path):
    latent = {
        "attn_q_a": (7168, 1536),
        "attn_q_b": (1536, 24576),
        "attn_kv_a_mqa": (7168, 576),
        "attn_k_b": (128, 512, 128),
        "attn_v_b": (512, 128, 128),
        "attn_output": (16384, 7168),
    }
    routed = latent | ffn(7168, 2048, "_exps", 256) | ffn(7168, 2048, "_shexp")
    routed |= {"ffn_gate_inp": (7168, 256)}
    keys = {".expert_count": 256, ".expert_used_count": 8, ".attention.kv_lora_rank": 512}
    keys |= {".attention.head_count": 128}
    layers = [latent | ffn(7168, 18432)] * 3 + [routed] * 58
    header = Header("deepseek2", layers, keys, 7168, 129280, "IQ1_S_R4")
    path = header.write_sparse(tmp_path / "m-IQ1_S_R4.gguf")
    assert path.stat().st_size > 100e9

    def bytes_read():  # includes the children that have ended
        return int(Path("/proc/self/io").read_text().split()[1])

    before = bytes_read()
    (model,) = show(path)
    assert 0 < bytes_read() - before < 4096 * KIB
    assert (round(model["params"] / 1e9), int(model["active"] / 1e9)) == (671, 37)
    assert model["bytes"] == sum(map(header.tensor_bytes, header.shapes().values()))
    assert unit_bytes(model) + unit_bytes(model, "expert_bytes") + model["table"] == model["bytes"]
    assert unit_bytes(model, "expert_bytes") == 58 * sum(
        map(header.tensor_bytes, ffn(7168, 2048, "", 256).values())
    )
    assert unit_bytes(model, "expert_bytes", layer=2) == 0
    assert model["kv"] == 61 * 576 * 2 * 32
    assert model["quant"] == "IQ1_S_R4"
    assert model["why_not"].startswith("it lacks the key deepseek2.context_length")


def test_experts_stacked_or_one_by_one(outline):
    single = attention(256, 64)
    for expert in range(8):
        single |= ffn(256, 512, f".{expert}")
    stacked = attention(256, 64) | ffn(256, 512, "_exps", 8)
    old, new = (outline(Header("llama", [layer] * 2, MIXTURE)) for layer in (single, stacked))
    assert old == new
    assert (new["experts"], new["used"]) == (8, 2)
    assert new["params"] - new["active"] == 2 * 6 * 3 * 256 * 512
    assert outline(Header("x", [stacked]))["used"] == 8  # the file does not say


def test_a_type_with_no_decoder_is_planned_and_named(outline):
    keys = {".context_length": 64, ".attention.head_count": 4, ".feed_forward_length": 512}
    keys |= {".attention.layer_norm_rms_epsilon": 1}
    model = outline(Header("llama", [DENSE], keys, type="IQ4_XS_R8"))
    assert "has the type IQ4_XS_R8" in model["why_not"]
    assert model["bytes"] * 8 / model["params"] == 4.25


RECURRENT = {"attn_qkv": (256, 1024), "ssm_out": (512, 256)} | ffn(256, 512)
WINDOW = {".attention.sliding_window": 96}  # and a tile of 32 rows
KV_CASES = {  # values stored for a context of 1,024
    "plain": ("x", [DENSE] * 3, {}, 3 * 128 * 1024),
    "heads by layer": ("x", [DENSE, attention(256, 32), ffn(256, 512)], {}, (128 + 64) * 1024),
    "fused": ("x", [{"attn_qkv": (256, 320), "attn_output": (256, 256)}], {}, 64 * 1024),
    "hybrid": (
        "x",
        [RECURRENT, DENSE],
        {".ssm.inner_size": 512, ".ssm.state_size": 16},
        128 * 1024 + 2 * 512 * 16,
    ),
    "customary windows": ("gemma3n", [DENSE] * 5, WINDOW, 128 * (1024 + 4 * 128)),
    "listed windows": (
        "x",
        [DENSE] * 3,
        WINDOW | {".attention.sliding_window_pattern": [True, False, False]},
        128 * (2 * 1024 + 128),
    ),
    "a window that no layer uses": ("phi3", [DENSE], WINDOW, 128 * 1024),
    "shared": ("x", [DENSE] * 4, {".attention.shared_kv_layers": 3}, 128 * 1024),
    "further tokens": ("x", [DENSE] * 3, {".nextn_predict_layers": 1}, 2 * 128 * 1024),
}


@pytest.mark.parametrize("case", KV_CASES)
def test_kv_follows_each_layer(outline, case):
    arch, layers, keys, n_values = KV_CASES[case]
    model = outline(Header(arch, layers, keys), "-d", 1024)
    assert model["kv"] == 2 * n_values
    assert model["layers"] == len(layers) - keys.get(".nextn_predict_layers", 0)


def test_a_tied_table_is_also_the_output(outline):
    tied, untied = (outline(Header("x", [DENSE], tied=tied)) for tied in (True, False))
    assert tied["units"] == untied["units"]
    assert tied["bytes"] == untied["bytes"] - tied["table"]


def test_an_architectures_name_stays_plain_text(outline):
    model = outline(Header("é\x7f\u202e", [DENSE]))
    assert model["arch"] == "é????"
    assert "'é????'" in model["why_not"]


def test_odd_metadata_gives_an_outline_or_a_message(show, tmp_path):
    rng = random.Random(0)
    names = "embedding_length expert_count expert_used_count nextn_predict_layers context_length"
    names += " attention.head_count attention.head_count_kv attention.sliding_window ssm.inner_size"
    names += " attention.sliding_window_pattern attention.shared_kv_layers ssm.state_size"
    layers = [DENSE, RECURRENT, attention(256, 64) | ffn(256, 256, "_exps", 4)]
    for _ in range(25):
        values = [0, 1, 3, 2**24, 2**32 - 1, "text", [1, 2], True]
        keys = {"." + name: rng.choice(values) for name in names.split()}
        (model,) = show(Header("x", layers, keys).write_sparse(tmp_path / "m.gguf"))
        assert 0 < model["active"] <= model["params"]
    for n_layers in (0, 5000, "text"):
        path = Header("clip", layers, {".block_count": n_layers}).write_sparse(tmp_path / "m.gguf")
        show(path, fails="not a language model")
    show(Header("x", [{}]).write_sparse(tmp_path / "m.gguf"), fails="no layers of weights")


@pytest.mark.parametrize("case", ["llama3", "smollm2", "falcon-7b", "falcon-40b", "qwen3", "gpt2"])
def test_a_folder_is_outlined_as_its_import_would_be(show, penstock, tmp_path, case):
    folder = CASES[case].build(hollow=True).write(tmp_path / "model")
    (model,) = show(folder)
    assert not any(penstock.home.iterdir())
    assert penstock("import", folder, "-o", tmp_path / "m.gguf").returncode == 0
    (imported,) = show(tmp_path / "m.gguf")
    for key in ("why_not", "layers", "width", "vocab", "table", "kv"):
        assert model[key] == imported[key]
    for lane in (0, 1):  # an import widens the norms to F32
        assert unit_bytes(model, lane=lane) == pytest.approx(unit_bytes(imported, lane=lane), 0.02)


@pytest.mark.parametrize(
    ("case", "settings", "context"),
    [
        ("mistral", {"max_position_embeddings": 512}, 128),  # its window
        ("qwen2-yarn", {"max_position_embeddings": 32}, 8 * 32),
        ("llama2", {"max_position_embeddings": None}, 2048),
    ],
)
def test_a_folder_has_the_context_of_its_import(penstock, tmp_path, case, settings, context):
    folder = CASES[case].build(hollow=True, **settings).write(tmp_path / "model")
    assert penstock("import", folder, "-o", tmp_path / "m.gguf").returncode == 0
    for model in (folder, tmp_path / "m.gguf"):
        done = penstock("plan", model, "-c", 0, "-p", 8, "-n", 8, "--gpu", 4070, "--json")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["workload"]["context"] == context


def mixture_checkpoint():
    config = {"model_type": "qwen2_moe", "num_hidden_layers": 2, "hidden_size": 256}
    config |= {"num_attention_heads": 4, "num_experts": 4, "num_experts_per_tok": 1}
    shapes = {"model.embed_tokens": (4096, 256), "lm_head": (4096, 256), "visual.0.x": (64, 64)}
    for layer in ("model.layers.0", "model.layers.1"):
        for name, n_out in {"q": 256, "k": 64, "v": 64, "o": 256}.items():
            shapes[f"{layer}.self_attn.{name}_proj"] = (n_out, 256)
        shapes[f"{layer}.mlp.shared_expert.up_proj"] = (128, 256)
        shapes |= {f"{layer}.mlp.experts.{i}.up_proj": (512, 256) for i in range(4)}
    tensors = {name + ".weight": Tensor("BF16", shape, None) for name, shape in shapes.items()}
    return Checkpoint({"config.json": config}, tensors, n_shards=2)


def test_a_checkpoint_that_penstock_cannot_import(show, tmp_path):
    checkpoint = mixture_checkpoint()
    (model,) = show(checkpoint.write(tmp_path / "plain"))
    assert model["why_not"].startswith("it has the architecture qwen2_moe")
    assert unit_bytes(model, "expert_bytes") == 2 * 4 * 512 * 256 * 2
    assert unit_bytes(model, lane=0, layer=1) == 128 * 256 * 2
    assert model["kv"] == 2 * 128 * 2 * 32

    checkpoint.config.update(num_key_value_heads=1, quantization_config={"bits": 4})
    for name in [name for name in checkpoint.tensors if "_proj" in name]:
        n_out, n_in = checkpoint.tensors.pop(name).shape
        stem = name.removesuffix("weight")
        checkpoint.tensors[stem + "qweight"] = Tensor(
            "I32", (n_in // 8, n_out), bytes(n_in * n_out // 2)
        )
        checkpoint.tensors[stem + "scales"] = Tensor("F16", (2, n_out), None)
    (packed,) = show(checkpoint.write(tmp_path / "packed"))
    assert [packed[key] for key in ("params", "active", "kv")] == [
        model[key] for key in ("params", "active", "kv")
    ]


def quant(type_, tokens=TOKENS):
    keys = {"general.name": type_, "tokenizer.ggml.tokens": tokens}
    keys |= {"tokenizer.ggml.token_type": [1] * len(tokens), "tokenizer.ggml.merges": tokens}
    return Header(
        "x", [attention(1024, 256) | ffn(1024, 4096)] * 2, keys | {"last": 1}, 1024, type=type_
    )


@pytest.fixture(scope="module")
def quants():
    return {f"m-{type_}.gguf": quant(type_).file() for type_ in ("Q8_0", "IQ4_XS", "Q4_K")}


@pytest.fixture
def hub(quants):
    with MockHub({"README.md": b"hi", "mmproj-F16.gguf": b"no", **quants}) as server:
        yield server


@pytest.fixture
def env(hub):
    return {"HF_ENDPOINT": hub.url, "no_proxy": "*"}


@pytest.fixture
def peek(show, env):
    return lambda *args, **expected: show(*args, env=env, **expected)


def ranges(hub, name):
    asked = [text.removeprefix("bytes=") for file, text in hub.downloads if file == name]
    return [tuple(map(int, text.split("-"))) for text in asked]


def test_a_named_quant_by_growing_ranges(peek, outline, hub, home):
    (model,) = peek(REPO + ":q8_0")
    assert unnamed(model) == unnamed(outline(quant("Q8_0")))
    assert (model["name"], model["quant"], model["path"]) == (REPO + ":Q8_0", "Q8_0", None)
    assert [(last + 1 - first) // KIB for first, last in ranges(hub, "m-Q8_0.gguf")] == [
        128,
        512,
        2048,
    ]
    assert len(hub.downloads) == 3
    assert not any(home.iterdir())
    assert peek("-hf", REPO, "-hff", "m-Q8_0.gguf") == [model]
    assert peek(f"https://huggingface.co/{REPO}/resolve/main/m-Q8_0.gguf?download=true") == [model]
    peek(REPO + ":Q2_K", fails="it has IQ4_XS, Q4_K, Q8_0")


def test_every_quant_smallest_first_with_one_vocabulary(peek, outline, hub):
    hub.keeps_alive = True
    models = peek(REPO)
    assert [model["quant"] for model in models] == ["IQ4_XS", "Q4_K", "Q8_0"]
    for model in models:
        assert unnamed(model) == unnamed(outline(quant(model["quant"])))
    assert hub.n_connections == 1
    for name in ("m-Q4_K.gguf", "m-Q8_0.gguf"):
        assert [last + 1 - first for first, last in ranges(hub, name)] == [128 * KIB] * 2


def test_vocabularies_of_one_count_may_differ(peek, outline, hub):
    for tokens in ([token + "!" for token in TOKENS], [token[2:] for token in TOKENS]):
        hub.files["m-Q4_K.gguf"] = quant("Q4_K", tokens).file()
        assert unnamed(peek(REPO)[1]) == unnamed(outline(quant("Q4_K")))


def test_every_name_leads_back_to_its_model(peek, show, hub, make_model):
    first = make_model(n_shards=3)
    shards = [Path(str(first).replace("00001-of", f"0000{i}-of")) for i in (1, 2, 3)]
    hub.files |= {f"F16/m{path.name[-20:]}": path.read_bytes() for path in shards}
    hub.files["é #%41-Q8_0.gguf"] = Header("x", [DENSE]).file()
    hub.files["m-Q2_K.gguf"] = Header("x", [DENSE], type="unknown").file()
    models = peek(REPO, says=f"left out: {REPO}/m-Q2_K.gguf: tensor token_embd.weight has the unk")
    assert len(models) == 5
    for model in models:
        assert peek(model["name"]) == [model]
    assert unnamed(peek(REPO + ":F16")[0]) == unnamed(show(first)[0])
    del hub.files["F16/m-00002-of-00003.gguf"]
    peek(REPO + ":F16", fails="lacks F16/m-00002-of-00003.gguf")
    hub.files = {"m-Q2_K.gguf": hub.files["m-Q2_K.gguf"]}
    peek(REPO, fails="unknown type id 999")


def test_a_server_that_ignores_ranges_is_cut_off(peek, hub):
    """The file claims 64 GiB, so only a transfer that is stopped can end in time."""
    header, _ = quant("Q8_0").encode()
    expected, sent = peek(REPO + ":Q8_0"), []

    def send_all(handler):
        handler.reply(200, header, {"Content-Length": 64 << 30})
        try:
            while len(sent) < 1000:
                sent.append(handler.wfile.write(bytes(256 * KIB)))
        except OSError:
            pass

    hub.lies, hub.faults = {"size": 64 << 30}, [send_all] * 3
    assert peek(REPO + ":Q8_0") == expected
    assert not hub.faults
    assert len(sent) < 1000


def test_faults_of_the_hub(peek, show, hub, env):
    expected = peek(REPO + ":Q8_0")
    hub.faults = [lambda handler: handler.send_file(cut=30_000), lambda handler: handler.reply(503)]
    assert peek(REPO + ":Q8_0", says="trying again") == expected
    hub.faults = [lambda handler: handler.reply(401, headers={"X-Error-Code": "GatedRepo"})]
    peek(REPO, fails="is gated")
    hub.faults = [lambda handler: handler.reply(200, b"<html>")]
    peek(REPO + ":Q8_0", fails="a login page may be in the way")
    hub.tokens.clear()
    show(REPO + ":Q8_0", env=env | {"HF_TOKEN": "hf_x"})
    assert set(hub.tokens) == {"Bearer hf_x"}


def test_the_cache_answers_first(peek, show, penstock, hub, env):
    peek(REPO, "--offline", fails="leave out --offline")
    show(REPO + ":Q8_0", fails="leave out HF_HUB_OFFLINE")
    assert not hub.tokens
    (remote,) = peek(REPO + ":Q8_0")
    path = penstock("pull", REPO, "-hff", "m-Q8_0.gguf", env=env).stdout.strip()
    hub.tokens.clear()
    hub.downloads.clear()
    cached = [remote | {"path": path}]
    assert peek(REPO + ":Q8_0") == peek(REPO, "--offline") == cached
    assert not hub.tokens

    hub.commit = "b" * 40
    assert len(peek(REPO)) == 3
    assert not ranges(hub, "m-Q8_0.gguf")
    hub.answer = lambda handler: None  # closes the connection
    assert peek(REPO, says="using only what is in the cache") == cached


@pytest.mark.parametrize("n_shards", [1, 2])
def test_a_repository_of_safetensors(peek, show, hub, home, tmp_path, n_shards):
    folder = replace(mixture_checkpoint(), n_shards=n_shards).write(tmp_path / "model")
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    (model,) = peek(REPO)
    assert model == show(folder)[0] | {"name": REPO, "path": None}
    for name in hub.files:
        assert ranges(hub, name) == [(0, min(len(hub.files[name]), 128 * KIB) - 1)]
    assert not any(home.iterdir())
    hub.files["config.json"] = b"{"
    peek(REPO, fails=f"{REPO}/config.json is not valid JSON")


def test_plan_itself_takes_every_source(penstock, env, tmp_path):
    def plan(*args):
        done = penstock("plan", *args, "--gpu", 4070, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    local = quant("Q8_0").write_sparse(tmp_path / "m.gguf")
    near, far = (json.loads(plan(name, "--json"))["strategies"] for name in (local, REPO + ":Q8_0"))
    assert near["llama.cpp"]["tg_tok_s"] == far["llama.cpp"]["tg_tok_s"] > 0
    table = plan(REPO)
    assert table.index("IQ4_XS") < table.index("Q8_0")
    assert "qwen2_moe" in plan(mixture_checkpoint().write(tmp_path / "model"))
