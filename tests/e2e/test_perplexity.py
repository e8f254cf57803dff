"""`penstock perplexity`, against llama-perplexity's recorded figures and against `run`'s logits."""

import json

import numpy as np
import pytest
from gguf import GGUFReader
from oracle_cases import CASES, TRAINED
from perplexity_cases import MODEL_CASES, ODD_PART, Q8_KV, TEXT, TEXT_CASES, read_figures
from support import FIXTURES, POLICIES
from test_trained import BUDGET, trained  # noqa: F401 (a fixture)

TOLERANCE = 0.005
RECORDED = json.loads((FIXTURES / "perplexity.json").read_text())
LLAMA = CASES["llama"]


def call(program, model, text, *flags, **options):
    (program.home / "text").write_bytes(text)
    where = ("--device", program.device, "--mode", "stream")
    return program(
        "perplexity", "-m", model, "-f", program.home / "text", *where, *flags, **options
    )


def score(program, model, text, *flags, **options):
    """The figures on standard output, with `stats` and `stderr`."""
    done = call(program, model, text, *flags, "--stats", program.home / "stats", **options)
    assert done.returncode == 0, done.stderr
    stats = json.loads((program.home / "stats").read_text())
    return read_figures(done.stdout) | {"stats": stats, "stderr": done.stderr}


def check(figures, name):
    for key, expected in RECORDED[name].items():
        assert figures[key] == pytest.approx(expected, rel=TOLERANCE), key


@pytest.mark.sanitized
@pytest.mark.parametrize("name", MODEL_CASES | TEXT_CASES)
def test_cpu(penstock, make_model, name):
    case = (MODEL_CASES | TEXT_CASES)[name]
    figures = score(penstock, make_model(CASES[case.model]), case.text, *case.flags)
    check(figures, name)
    assert ("byte order mark" in figures["stderr"]) == (name == "BOM")
    assert ("CRLF" in figures["stderr"]) == (name == "CRLF")
    assert "UTF-8" not in figures["stderr"]


@pytest.mark.parametrize("name", MODEL_CASES)
def test_emulated_gpu(emulated, make_model, name):
    case, policy = MODEL_CASES[name], POLICIES[list(MODEL_CASES).index(name) % 2]
    model, env = make_model(CASES[case.model]), {"PENSTOCK_EMU_ORDER": policy}
    figures = score(emulated, model, case.text, *case.flags, "-ngl", 0, env=env)
    check(figures, name)
    prefill = figures["stats"]["prefill"]
    assert prefill["passes"] == 1 and 0 < prefill["link_bytes"] < model.stat().st_size


@pytest.mark.parametrize("program", ["penstock", "emulated"])
@pytest.mark.parametrize("flag", ["-ctk", "-ctv"])
def test_each_kv_type_takes_effect(request, make_model, program, flag):
    """Its effect is inside the tolerance, so the comparisons above cannot show this."""
    common = (request.getfixturevalue(program), make_model(LLAMA), ODD_PART, "-c", 16)
    plain, quantised = (score(*common, "--chunks", 2, flag, type_) for type_ in ("f16", "q8_0"))
    assert plain["perplexity"] != quantised["perplexity"]


@pytest.mark.xdist_group("trained")
@pytest.mark.parametrize(("suffix", "flags"), [("", ()), (", Q8_0 KV", Q8_KV)], ids=["f16", "q8_0"])
def test_the_trained_model(penstock, trained, suffix, flags):  # noqa: F811
    figures = score(penstock, trained.repo, TEXT, *flags, "--ram-budget", BUDGET, env=trained.env)
    assert figures["stats"]["prefill"]["disk_bytes"] > 0
    check(figures, f"trained {TRAINED[trained.repo]}{suffix}")


@pytest.mark.parametrize("length", [7, 8])
def test_the_figures_follow_from_the_logits_of_run(penstock, make_model, length):
    spec = CASES["qwen2"]  # a token for each letter, and no BOS
    model, text = make_model(spec), spec.prompt(2 * length + 3)
    ids = json.loads(penstock("tokenize", "-m", model, "-p", text).stdout)
    losses = []
    for start in (0, length):
        for at in range(start + length // 2 + 1, start + length):
            logits = penstock.generate(model, text[start:at]).logits.astype(np.float64)
            losses.append(np.logaddexp.reduce(logits) - logits[ids[at]])
    expected = np.exp(np.mean(losses))

    figures = score(penstock, model, text.encode(), "-c", length)
    stats = figures["stats"]
    assert stats["perplexity"] == pytest.approx(expected, rel=1e-3)
    error = np.std(losses, ddof=1) / np.sqrt(len(losses))
    assert stats["uncertainty"] == pytest.approx(expected * error, rel=1e-3)
    assert (stats["chunks"], stats["chunk_tokens"], stats["scored_tokens"]) == (2, length, 6)
    for key in ("perplexity", "uncertainty"):
        assert figures[key] == pytest.approx(stats[key], abs=1e-4)


@pytest.mark.parametrize("flags", [("-np", 1), ("-np", 3), ("-ub", 24)])
def test_how_chunks_share_passes_changes_nothing(penstock, make_model, flags):
    case = TEXT_CASES["all of it, with BOS"]
    usual = score(penstock, make_model(LLAMA), case.text, *case.flags)
    other = score(penstock, make_model(LLAMA), case.text, *case.flags, *flags)
    assert other["running"] == pytest.approx(usual["running"], rel=1e-4)


def test_standard_input(penstock, make_model):
    name = "all of it, with BOS"
    arguments = ("perplexity", "-m", make_model(LLAMA), "--device", "cpu", "-c", 64, "-f", "-")
    check(read_figures(penstock(*arguments, input=ODD_PART, text=False).stdout.decode()), name)


def test_no_end_token_is_added(penstock, make_model):
    case = TEXT_CASES["a final newline is dropped"]  # one token short of another chunk
    model = make_model(LLAMA, metadata={"tokenizer.ggml.add_eos_token": True})
    check(score(penstock, model, case.text, *case.flags), "a final newline is dropped")


@pytest.mark.sanitized
def test_another_encoding_is_pointed_out(penstock, make_model):
    figures = score(penstock, make_model(LLAMA), "the café is open".encode("latin-1"), "-c", 8)
    assert "not UTF-8 at byte 8" in figures["stderr"]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("text", "flags", "status", "words"),
    [
        (b"", (), 1, "too short: a chunk takes 512 tokens, and it has 1;"),
        (LLAMA.prompt(15).encode(), ("-c", 16), 1, "it has 15; give a longer text, or lower -c"),
        (ODD_PART.decode().encode("utf-16"), ("-c", 16), 1, "UTF-16"),
        (ODD_PART, ("-c", 4), 2, "-c takes 5 or more"),
        (ODD_PART, ("--chunks", 0), 2, "--chunks takes 1 or more"),
        (ODD_PART, ("-f", "no such file"), 1, "no such file"),
    ],
    ids=["empty", "short", "UTF-16", "-c", "--chunks", "missing"],
)
def test_refusals(penstock, make_model, text, flags, status, words):
    done = call(penstock, make_model(LLAMA), text, *flags)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr.splitlines()[-1]


def test_the_text_must_be_named(penstock, make_model):
    done = penstock("perplexity", "-m", make_model(LLAMA))
    assert done.returncode == 2 and "-f FILE" in done.stderr and "-p" not in done.stderr


@pytest.mark.sanitized
@pytest.mark.parametrize(("gain", "words"), [(np.nan, "chunk 1: "), (1e4, "overflows")])
def test_a_damaged_model_gives_no_estimate(penstock, make_model, tmp_path, gain, words):
    model = tmp_path / "damaged.gguf"
    model.write_bytes(make_model(LLAMA).read_bytes())
    reader = GGUFReader(model, "r+")
    next(t for t in reader.tensors if t.name == "output_norm.weight").data[:] = gain
    reader.data.flush()
    done = call(penstock, model, ODD_PART, "-c", 16, "--chunks", 1)
    assert done.returncode == 1 and "Final" not in done.stdout
    assert words in done.stderr.splitlines()[-1]
