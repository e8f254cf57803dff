"""`plan` for models with recurrent states, windows or a draft layer of their own."""

import json
import re
from dataclasses import replace

import pytest
from hybrid_cases import GPT_OSS, QWEN35, QWEN35_MOE
from import_cases import Checkpoint, Tensor
from mock_hub import REPO, MockHub
from plan_headers import write_hollow

from bench.models import REAL_SHAPES

pytestmark = pytest.mark.sanitized

MIB = 1 << 20
OUTPUT_BYTES = 995 * MIB  # the 27B's, which its draft layer borrows
CARD = ("--gpu", 4070, "--ram", 64)


def screen(program, *words):
    done = program("plan", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def plan(program, *words):
    return json.loads(screen(program, *words, "--json"))


def memory(result, use, strategy="stream"):
    return sum(tier[use] for tier in result["strategies"][strategy]["memory_bytes"].values())


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    spec = replace(REAL_SHAPES["27b"], mtp=True)
    return write_hollow(spec, tmp_path_factory.mktemp("hollow") / "27b.gguf")


@pytest.mark.parametrize(
    ("shape", "active", "kept", "sequence_bytes", "token_bytes"),
    [
        ("27b", 26.9, "recurrent states of 48", 48 * 4 * (48 * 128**2 + 3 * 10240), 16 * 4096),
        ("35b-a3b", 3.45, "recurrent states of 30", 30 * 4 * (32 * 128**2 + 3 * 8192), 10 * 2048),
        ("oss-20b", 4.19, "windows of 12", 12 * (128 + 32) * 2048, 12 * 2048),
    ],
)
def test_published_shapes(penstock, tmp_path, shape, active, kept, sequence_bytes, token_bytes):
    """Only the layers that attend to everything grow with the context."""
    spec = replace(REAL_SHAPES[shape], mtp=shape != "oss-20b")
    words = (write_hollow(spec, tmp_path / "m.gguf"), "--gpu", "H100", "--no-draft")
    for n, context in [(1, 1024), (3, 8192)]:
        result = plan(penstock, *words, "-np", n, "-c", context)
        expected = n * (sequence_bytes + context * token_bytes)
        assert memory(result, "kv") == pytest.approx(expected, abs=64 << 10)
    assert result["runnable"] and result["draft"] is None
    assert result["model"]["active_params"] == pytest.approx(active * 1e9, 0.003)
    line = rf"^KV: ([\d.]+) MiB of it is the {kept} layers, for 3 sequences$"
    shown = re.search(line, screen(penstock, *words, "-np", 3), re.MULTILINE)
    assert float(shown[1]) == pytest.approx(3 * sequence_bytes / MIB, 0.01)


def test_a_draft_layer_is_counted_unless_it_is_turned_off(penstock, dense):
    drafted, plain = (plan(penstock, dense, *CARD, *more) for more in ((), ("--no-draft",)))
    assert drafted["draft"]["own"] and plain["draft"] is None
    layer_bytes = drafted["draft"]["model"]["bytes"]
    for name, strategy in drafted["strategies"].items():
        without = plain["strategies"][name]["tg_tok_s"]
        assert strategy["tg_tok_s"] > strategy["speculation"]["tg_tok_s_without"] == without
        assert layer_bytes < memory(drafted, "draft", name) < layer_bytes + OUTPUT_BYTES / 2
        assert "-md" not in strategy["command"]
    assert "--spec-type draft-mtp" in drafted["strategies"]["llama.cpp"]["command"]
    assert "--no-draft" in plain["strategies"]["auto"]["command"]

    text = screen(penstock, dense, *CARD)
    assert "own draft layer" in text and "assumed, not measured" in text
    assert max(len(line) for line in text.splitlines() if str(dense) not in line) <= 100
    assert plan(penstock, dense, *CARD, "-n", 1)["draft"] is None
    assert not plan(penstock, dense, *CARD, "--draft-params", 1)["draft"]["own"]
    done = penstock("plan", dense, *CARD, "--no-draft", "--draft-yield", 3)
    assert done.returncode == 2 and "needs a draft" in done.stderr


def test_a_draft_layer_with_no_room_is_left_out(penstock, dense):
    result = plan(penstock, dense, *CARD, "--vram-budget", "1G")
    auto = result["strategies"]["auto"]
    assert auto["speculation"]["nodes"] is None and memory(result, "draft", "auto") == 0
    assert auto["tg_tok_s"] == auto["speculation"]["tg_tok_s_without"]
    assert any("draft layer is left out" in note for note in result["notes"])


def table(text):
    """The rows of memory but for the workspace, which in a run holds the tokenizer too."""
    return re.findall(
        r"^(?:  (?:weights|experts|rings|KV|activations) |KV: ).*", text, re.MULTILINE
    )


@pytest.mark.parametrize(
    ("spec", "flags"),
    [
        (replace(QWEN35, mtp=True), ("--no-draft",)),
        (replace(QWEN35, mtp=True), ("--draft-nodes", 40)),
        (replace(QWEN35_MOE, mtp=True), ("--draft-nodes", 3)),
        (GPT_OSS, ("--no-draft",)),
    ],
    ids=["states", "a tree", "a mixture", "windows"],
)
def test_memory_is_what_run_takes(penstock, make_model, spec, flags):
    words = ("-m", make_model(spec), "--device", "cpu", "-c", 300, "-n", 4, *flags)
    done = penstock("run", *words, "-p", spec.prompt(20))
    assert done.returncode == 0, done.stderr
    assert table(screen(penstock, *words, "-p", 20)) == table(done.stderr)
    assert " of it is the " in table(done.stderr)[-1]


def test_it_streams_the_bytes_that_run_does_beside_a_draft_layer(emulated, make_model):
    model, flags = make_model(QWEN35, mtp=True), ("-ngl", 0, "--draft-nodes", 2)
    decode = emulated.generate(model, QWEN35.prompt(3), *flags, n=2).stats["decode"]
    result = plan(emulated, "-m", model, "-p", 3, "-n", 2, *flags)
    assert result["pcie_ceiling"]["bytes_per_token"] == decode["link_bytes"] > 0


@pytest.mark.parametrize("kind", ["qwen3_5", "qwen3_5_moe", "gpt_oss"])
def test_a_checkpoint_is_sent_to_its_gguf(penstock, tmp_path, kind):
    inner = {"num_hidden_layers": 1, "hidden_size": 256}
    config = {"model_type": kind} | (inner if kind == "gpt_oss" else {"text_config": inner})
    names = ("model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight")
    tensors = {name: Tensor("BF16", (512, 256), None) for name in names}
    folder = Checkpoint({"config.json": config, "tokenizer.json": {}}, tensors).write(
        tmp_path / "model"
    )
    advice = f"architecture {kind}, which penstock runs from a GGUF but cannot import"

    text = " ".join(screen(penstock, folder, *CARD).split())
    assert advice in text and "penstock run -m MODEL.gguf" in text and "use llama.cpp" not in text
    assert not plan(penstock, folder, *CARD)["runnable"]
    with MockHub({path.name: path.read_bytes() for path in folder.iterdir()}) as hub:
        env = {"HF_ENDPOINT": hub.url, "no_proxy": "*"}
        for words in (("import", folder), ("import", REPO), ("run", "-m", REPO, "-p", "a")):
            done = penstock(*words, env=env)
            assert done.returncode == 1 and advice in done.stderr
        assert {name for name, _ in hub.downloads} == {"config.json"}
