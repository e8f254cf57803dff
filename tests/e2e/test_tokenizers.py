"""Ids against those of the models' own tokenizers: tiktoken, tokenizers and mistral-common."""

import json

import numpy as np
import pytest
from gguf import GGUFReader, TokenType
from published_templates import GEMMA_4_VOCABULARY, fetch
from support import FIXTURES
from tokenizer_cases import (
    AROUND_ADDED,
    CHECKPOINTS,
    SCRIPTS,
    VOCABULARIES,
    as_gemma,
    write_vocabulary,
)


@pytest.fixture(scope="module")
def recorded():
    return {
        name: json.loads(text.item()) for name, text in np.load(FIXTURES / "tokenizers.npz").items()
    }


def tokenize(penstock, model, text):
    (penstock.home / "text").write_bytes(text.encode())
    done = penstock("tokenize", "-m", model, "-f", penstock.home / "text")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_gemma_4_gives_llama_cpps_published_ids(penstock):
    model, texts, lines = map(fetch, GEMMA_4_VOCABULARY)
    bos, mask = 2, 4  # the second keeps the texts apart
    text = texts.read_bytes().decode().replace("\n__ggml_vocab_test__\n", "<mask>") + "<mask>"
    wanted = [int(i) for line in lines.read_text().splitlines() for i in (*line.split(), mask)]
    assert len(wanted) > 400 and tokenize(penstock, model, text) == [bos, *wanted]


def test_gemma_4_goes_by_its_merges_and_always_gets_a_bos(penstock, home):
    tokens = ["<bos>", "<eos>", "a", "b", "▁", "ab", "▁a", "\n", "\n\n", "<0xC3>", "<0xA9>"]
    keys = {"model": "gemma4", "tokens": tokens, "bos_token_id": 0, "add_bos_token": False}
    keys |= {"scores": [float(token == "ab") for token in tokens]}
    model = write_vocabulary(home / "vocabulary.gguf", **keys, merges=["▁ a", "a b", "\n \n"])
    found = [tokens[i] for i in tokenize(penstock, model, "ab ab\n\né")]
    assert found == ["<bos>", "ab", "▁a", "b", "\n\n", "<0xC3>", "<0xA9>"]
    done = penstock("tokenize", "-m", write_vocabulary(home / "bare.gguf", **keys), "-p", "a")
    assert done.returncode == 1 and "no tokenizer.ggml.merges" in done.stderr


# gpt-oss and MiniMax have Llama 4's pattern, and GLM has Llama 3's, each with another vocabulary.
RENAMED = [("llama4", "gpt-4o"), ("llama4", "minimax-m2"), ("llama-bpe", "glm4")]


@pytest.mark.parametrize(
    ("name", "keys"),
    [(n, {}) for n in VOCABULARIES] + [(n, {"pre": pre}) for n, pre in RENAMED],
    ids=str,
)
def test_real_vocabularies(penstock, home, recorded, name, keys):
    record = recorded[name]
    model = write_vocabulary(home / "vocabulary.gguf", **record["keys"] | keys)
    found = {
        script: [record["real_ids"][i] for i in tokenize(penstock, model, text)]
        for script, text in SCRIPTS.items()
    }
    assert found == record["ids"]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("name", "normalises"), [("qwen2", False), ("llama-bpe", True), ("mistral", True)]
)
def test_the_key_for_nfc_is_obeyed(penstock, home, recorded, name, normalises):
    keys = recorded[name]["keys"] | {"normalizer.nfc": normalises}
    model = write_vocabulary(home / "vocabulary.gguf", **keys)
    apart, composed = (tokenize(penstock, model, text) for text in ("Cafe\u0301", "Caf\u00e9"))
    assert (apart == composed) == normalises


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("mistral", "metaspace.prepend_scheme", "last"),
        ("gpt-2", "metaspace.prepend_scheme", "first"),
        ("mistral", "remove_extra_whitespaces", True),
        ("gpt-2", "eos_token_ids", ["</s>"]),
    ],
)
def test_refused_keys(penstock, home, recorded, name, key, value):
    model = write_vocabulary(home / "vocabulary.gguf", **recorded[name]["keys"] | {key: value})
    done = penstock("tokenize", "-m", model, "-p", "a")
    assert done.returncode == 1 and f"tokenizer.ggml.{key}" in done.stderr


@pytest.mark.sanitized
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_spaces_around_added_tokens(penstock, home, recorded, name):
    folder = CHECKPOINTS[name]().write(home / "tiny")
    assert [tokenize(penstock, folder, text) for text in AROUND_ADDED] == recorded[name]


def test_a_run_of_spaces_is_imported_as_an_ordinary_token(penstock, home):
    done = penstock("import", as_gemma().write(home / "tiny"), "-o", home / "tiny.gguf")
    assert done.returncode == 0, done.stderr
    fields = GGUFReader(home / "tiny.gguf").fields
    tokens, types = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "token_type"))
    assert types[tokens.index("▁▁")] == TokenType.NORMAL
