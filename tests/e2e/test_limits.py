"""Past a limit, refusal is quick and small; below it, cost is linear.

The kernel's caps do the judging. Each is far above what its case takes, and far below what it would
take to obey the input, or to go over it once for each of its bytes. ASan cannot run under them.
"""

import json
import re
import resource
import struct
import subprocess

import pytest
from batch_jobs import request
from import_cases import CASES

from bench.common import MIB
from bench.limits import KINDS, repeated, vocabularies, write_batch

MAX_NESTING, MAX_CONTAINERS, MAX_LINE = 64, 1 << 19, 16 * MIB
MAX_STRINGS, MAX_NUMBERS = 1 << 20, 1 << 22
STRING, ARRAY, U64 = 8, 9, 10


def capped(mib=64, seconds=2):
    def apply():
        resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

    return {"preexec_fn": apply}


def write_sparse(path, start):
    """Long enough for whatever its start claims."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(1 << 36)
    return path


def gguf(n_tensors=0, n_keys=1):
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys)


def key(kind):
    return struct.pack("<Q1sI", 1, b"k", kind)


@pytest.mark.parametrize(
    ("start", "limit"),
    [
        (lambda n: gguf(n_tensors=n), 1 << 18),
        (lambda n: gguf(n_keys=n), 1 << 16),
        (lambda n: gguf() + struct.pack("<Q", n), 1 << 10),
        (lambda n: gguf() + key(STRING) + struct.pack("<Q", n), 64 * MIB),
        (lambda n: gguf() + key(ARRAY) + struct.pack("<IQ", U64, n), 1 << 22),
    ],
    ids=["tensors", "keys", "name", "string", "array"],
)
def test_counts_in_a_gguf_header(penstock, tmp_path, start, limit):
    for n in (limit + 1, 1 << 32):
        model = write_sparse(tmp_path / "model.gguf", start(n))
        done = penstock("tokenize", "-m", model, "-p", "a", **capped(mib=16))
        assert done.returncode == 1 and f"over the limit of {limit}" in done.stderr, done.stderr


def test_a_gguf_header_of_many_large_strings(penstock, tmp_path):
    model = write_sparse(tmp_path / "model.gguf", gguf() + key(ARRAY) + struct.pack("<IQ", 8, 900))
    with model.open("r+b") as file:
        file.seek(49)
        for _ in range(8):
            file.write(struct.pack("<Q", 64 * MIB))
            file.seek(64 * MIB, 1)
    done = penstock("tokenize", "-m", model, "-p", "a", **capped(mib=288, seconds=5))
    assert done.returncode == 1 and re.search(r"256(\.0)? MiB", done.stderr), done.stderr


def many_objects(n=2 * MAX_CONTAINERS):
    return "[" + "{}," * (n - 2) + "{}]"


def framed(header):
    return struct.pack("<Q", len(header)) + header.encode()


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("model.safetensors", lambda: struct.pack("<Q", 1 << 32) + b"{", "limit of 16 MiB"),
        ("model.safetensors", lambda: framed(many_objects()), f"limit of {MAX_CONTAINERS}"),
        ("model.safetensors", lambda: framed("[" * MIB), f"limit of {MAX_NESTING}"),
        ("config.json", lambda: b"{", "64.0 MiB"),
        ("tokenizer.json", lambda: b"{", "64.0 MiB"),
    ],
)
def test_a_checkpoint(penstock, tmp_path, name, start, words):
    folder = CASES["gpt2"].build(hollow=True).write(tmp_path / "checkpoint")
    write_sparse(folder / name, start())
    done = penstock("import", folder, "-o", tmp_path / "out.gguf", **capped())
    message = done.stderr.replace(str(folder), "")
    assert done.returncode == 1 and name in message and words in message, done.stderr


@pytest.mark.parametrize("command", ["tokenize", "run", "perplexity"])
def test_an_endless_text(penstock, make_model, command):
    device = () if command == "tokenize" else ("--device", "cpu")
    done = penstock(command, "-m", make_model(), *device, "-f", "/dev/zero", **capped(mib=192))
    assert done.returncode > 0 and re.search(r"64(\.0)? MiB", done.stderr), done.stderr


def nested(custom_id, depth):
    """A good request. Its field `user` is ignored."""
    return request(custom_id, user="?").replace('"?"', "[" * (depth - 2) + "]" * (depth - 2))


def chat(custom_id, *all_arguments):
    calls = [{"function": {"name": "f", "arguments": text}} for text in all_arguments]
    body = {"messages": [{"role": "assistant", "tool_calls": calls}], "max_tokens": 1}
    return json.dumps({"custom_id": custom_id, "url": "/v1/chat/completions", "body": body})


def template_flags(job, source):
    path = job.input.with_suffix(".jinja")
    path.write_text(source)
    return "--chat-template-file", path, "-c", 64


def test_lines_of_a_batch(job):
    """What starts with "?" is not JSON, and so costs nothing once it has passed the limits."""
    lines = [
        nested("deep", MAX_NESTING),
        nested("deeper", MAX_NESTING + 1),
        "?" + many_objects(MAX_CONTAINERS),
        many_objects(MAX_CONTAINERS + 1),
        chat("in strings", *["?" + many_objects(MAX_CONTAINERS // 2 + 1)] * 2),
    ]
    job.write(lines)
    with job.input.open("ab") as file:
        file.truncate(file.tell() + 4 * MAX_LINE)
    flags = template_flags(job, "{% for m in messages %}{{ m.content }}.{% endfor %}")
    job.run(*flags, status=1, **capped(seconds=4))
    assert job.bodies().keys() == {"deep"}
    limits = {line: e["message"].partition("limit of ")[2] for line, e in job.errors().items()}
    assert limits == {2: "64", 3: "", 4: "524288", 5: "524288", 6: "16 MiB"}


@pytest.mark.parametrize(
    ("odd", "plain", "limit"), [(r'"[1\"\\"', '""', MAX_STRINGS), ("-1.5e+3", "0", MAX_NUMBERS)]
)
def test_strings_and_numbers_in_a_line(job, odd, plain, limit):
    def values(n):
        return f"[{odd}{f',{plain}' * (n - 1)}]"

    halves = ["?" + values(limit // 2 + 1)] * 2
    job.write(["?" + values(limit), values(limit + 1), chat("in strings", *halves)])
    job.run(*template_flags(job, "{{ messages[0].content }}."), status=1, **capped(seconds=4))
    limits = {line: e["message"].partition("limit of ")[2] for line, e in job.errors().items()}
    assert limits == {1: "", 2: str(limit), 3: str(limit)}


@pytest.mark.parametrize("name", vocabularies())
def test_long_words(penstock, make_model, tmp_path, name):
    text = tmp_path / "text"
    text.write_bytes(b".".join(repeated(kind, MIB // 12) for kind in KINDS))
    model = make_model(vocabularies()[name])
    done = penstock("tokenize", "-m", model, "-f", text, stdout=subprocess.DEVNULL, **capped())
    assert done.returncode == 0, done.stderr


def test_a_template_that_repeats_bos(job):
    source = "{{ bos_token * 1000000 if messages[0].tool_calls }}{{ messages[-1].content }}ABC"
    job.write([chat("chat", "{}")]).run(*template_flags(job, source), **capped(mib=128))
    assert job.bodies()["chat"]["usage"]["prompt_tokens"] == len(["<s>", "▁", "A", "B", "C"])


def test_a_long_batch(job):
    """A shard indexes every line, and answers few."""
    n_lines, n_shards = 100_000, 1000
    write_batch(job.input, n_lines)
    job.run("--shard", f"0/{n_shards}", **capped(seconds=3))
    assert len(job.bodies()) == pytest.approx(n_lines / n_shards, rel=1 / 32)


def test_ids_are_printed_in_little_memory(penstock, make_model, tmp_path):
    spec, text = vocabularies()["gpt-2"], tmp_path / "text"
    text.write_bytes(b"A7" * (MIB // 2))
    done = penstock("tokenize", "-m", make_model(spec), "-f", text, **capped(mib=32))
    assert json.loads(done.stdout) == [1 + ord("A"), 1 + ord("7")] * (MIB // 2)
