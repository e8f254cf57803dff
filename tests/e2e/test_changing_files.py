"""Whatever happens to a file under a run, no wrong answer is given or stored, and none is lost in
silence. A gate before each small read puts the event at a chosen point of the run."""

import json
import mmap
import os
import random
import shutil
import subprocess
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
from batch_jobs import SPEC, requests
from expert_caches import stored
from import_cases import CASES
from serve_cases import Gate
from server import PATIENCE, start
from stored_cases import REQUESTS
from support import FIXTURES

from bench.models import Spec


def overwrite(path, other):
    with path.open("r+b") as file:
        file.write(other)


def overwrite_and_keep_the_date(path, other):
    """As `cp -p` does with a file of the same date and another mode."""
    before = path.stat()
    overwrite(path, other)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    path.chmod(0o640)


def overwrite_through_a_mapping(path, other):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = other


def move_another_in(path, other):
    path.with_name("new").write_bytes(other)
    path.with_name("new").rename(path)


def move_away_and_back(path, _):
    path.rename(path.with_name("away")).rename(path)


HARMFUL = {
    "cp": lambda path, other: path.write_bytes(other),
    "overwritten": overwrite,
    "cp -p": overwrite_and_keep_the_date,
    "mapped": overwrite_through_a_mapping,
    "truncated": lambda path, other: os.truncate(path, len(other) - 1),
    "touched": lambda path, _: path.touch(),  # which cannot be told from a write through a mapping
}
HARMLESS = {
    "replaced": move_another_in,
    "renamed": lambda path, _: path.rename(path.with_name("away")),
    "renamed back": move_away_and_back,
    "deleted": lambda path, _: path.unlink(),
    "chmod": lambda path, _: path.chmod(0o400),
    "the same chmod": lambda path, _: path.chmod(path.stat().st_mode),
    "linked": lambda path, _: os.link(path, path.with_name("link")),
}
EVENTS = HARMFUL | HARMLESS
LINES = requests(8, temperature=0)
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate"))


@dataclass
class Model:
    path: Path
    shard: Path  # the last
    other: bytes  # that shard of another model with the same shape

    def suffer(self, event):
        EVENTS[event](self.shard, self.other)


@pytest.fixture
def copy_model(make_model, tmp_path_factory):
    def copy(spec=SPEC):
        folder, first = tmp_path_factory.mktemp("model"), make_model(spec)
        names = sorted(path.name for path in first.parent.glob("*.gguf"))
        for name in names:
            shutil.copy(first.with_name(name), folder)
            os.utime(folder / name, (0, 0))
        other = make_model(spec, seed=1).with_name(names[-1]).read_bytes()
        assert len(other) == (folder / names[-1]).stat().st_size
        return Model(folder / first.name, folder / names[-1], other)

    return copy


def interrupt(program, gate, arguments, when, event, **options):
    """Runs it, with `event` after so many small reads, or as soon as `when()` holds."""
    gate.shut()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    command, env = program.command(*arguments), program.environment(gate.env)
    ticket, n_reads, deadline = gate.folder / "ticket", 0, time.monotonic() + PATIENCE
    with subprocess.Popen(command, env=env, errors="replace", **pipes | options) as process:
        try:
            while not (when() if callable(when) else n_reads == when):
                ticket.touch()
                n_reads += 1
                while ticket.exists():
                    assert process.poll() is None, process.stderr.read()
                    assert time.monotonic() < deadline
                    time.sleep(0.0005)
            event()
            gate.open()
            stdout, stderr = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def has_records(job, count):
    return lambda: job.output.exists() and job.output.read_bytes().count(b"\n") >= count


def assert_stopped_by(path, done):
    assert done.returncode == 1, done.stderr
    assert f"{path} was " in done.stderr.splitlines()[-1]


@pytest.mark.sanitized
@pytest.mark.parametrize("event", EVENTS)
def test_a_model_under_a_batch(job, gate, copy_model, event):
    expected = job.answer(LINES)
    assert replace(job, model=copy_model(replace(SPEC, seed=1)).path).answer(LINES) != expected
    # Before the weights load, at any point, and after some answers.
    for when in (1, random.Random(event).randrange(2, 90), has_records(job, 2)):
        job.output.unlink(missing_ok=True)
        model = copy_model()
        arguments = job.arguments("-np", 1, "-m", model.path)
        done = interrupt(job.program, gate, arguments, when, partial(model.suffer, event))
        if event in HARMFUL:
            assert_stopped_by(model.path, done)
            assert not job.output.exists() or job.texts().items() < expected.items()
            job.run()
        else:
            assert done.returncode == 0, done.stderr
        assert job.texts() == expected


@pytest.mark.parametrize("event", ["cp", "cp -p", "replaced"])
def test_a_model_under_a_server(penstock, copy_model, event):
    model = copy_model()
    body = {"prompt": "a prompt that is long enough to be cached " * 3, "temperature": 0}
    with start(penstock, model.path) as server:
        server.said("ready:")
        before = server.ask("/v1/completions", body)["choices"]
        model.suffer(event)
        reply = server.request("/v1/completions", body)
        if event in HARMLESS:
            assert reply.json["choices"] == before
        else:
            assert reply.status >= 500 and model.path.name in reply.json["error"]["message"]
            assert server.process.wait(PATIENCE) == 1
            assert f"{model.path} was changed while in use" in server.log.splitlines()[-1]


MIXTURE = Spec(arch="qwen3moe", width=64, ffn_width=64, n_experts=8, n_used=2)
RUN = ("run", "-p", "abc", "-n", 40, "--temp", 0, "--ignore-eos", "--no-draft")
# Each has the model, the command, and the small reads that pass before the event.
COMMANDS = {
    "run": (SPEC, RUN, 20),
    "run, while it loads": (SPEC, RUN, 1),
    "the last shard": (replace(SPEC, n_shards=3), RUN, 20),
    "a mixture": (MIXTURE, RUN, 50),
    "perplexity": (
        SPEC,
        ("perplexity", "-f", FIXTURES / "perplexity.txt", "-c", 32, "--chunks", 4),
        20,
    ),
    "bench": (SPEC, ("bench", "-p", 16, "-n", 16, "-r", 2), 20),
}


@pytest.mark.parametrize("event", ["overwritten", "replaced"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_model_under_other_commands(penstock, gate, copy_model, name, event):
    spec, words, when = COMMANDS[name]
    model = copy_model(spec)
    arguments = (*words, "-m", model.path, "--device", "cpu", "-t", 1)
    expected = penstock(*arguments, check=True).stdout
    counts = [path.read_bytes() for path in stored(penstock)]
    assert len(counts) == (name == "a mixture")
    done = interrupt(penstock, gate, arguments, when, partial(model.suffer, event))
    if event in HARMFUL:
        assert_stopped_by(model.shard, done)
        assert [path.read_bytes() for path in stored(penstock)] == counts
    else:
        assert done.returncode == 0, done.stderr
    if words == RUN:  # apart from a character that was cut short
        assert expected.startswith(done.stdout.rstrip("\n\ufffd"))
    if words[0] != "bench":
        assert (done.stdout == expected) == (event in HARMLESS)


@pytest.mark.parametrize("program", ["penstock", "emulated"])
@pytest.mark.parametrize("event", ["overwritten", "replaced"])
def test_a_model_that_streams_from_disk(request, gate, copy_model, program, event):
    program, model = request.getfixturevalue(program), copy_model(Spec(n_layers=4))
    flags = (*(("-ngl", 0) if program.device == "cuda" else ()), "--ram-budget")
    flags += (program.least_budget(model.path, "abc", *flags, n=20),)
    expected = program.generate(model.path, "abc", *flags, n=20).stdout
    arguments = program.greedy_run(model.path, "abc", flags, 20)
    done = interrupt(program, gate, arguments, 150, partial(model.suffer, event))
    if event in HARMFUL:
        assert_stopped_by(model.path, done)
        assert expected.startswith(done.stdout.rstrip("\n\ufffd"))
    else:
        assert (done.returncode, done.stdout) == (0, expected), done.stderr


def test_a_model_between_the_turns_of_a_chat(penstock, copy_model):
    model = copy_model(replace(SPEC, metadata={"tokenizer.chat_template": TEMPLATE}))
    command = penstock.command("chat", "-m", model.path, "--device", "cpu", "-n", 4, "--temp", 0)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=penstock.environment(), bufsize=0, **pipes) as chat:
        chat.stdin.write(b"one\n")
        assert chat.stdout.readline()
        model.suffer("overwritten")
        _, said = chat.communicate(b"two\n", timeout=PATIENCE)
    assert chat.returncode == 1 and f"{model.path} was changed" in said.decode()


def test_an_import_in_the_cache(penstock, gate, tmp_path):
    folder = CASES["llama3"].build().write(tmp_path / "checkpoint")
    cached = Path(penstock("import", folder, check=True).stdout.strip())
    spoil = partial(overwrite, cached, cached.read_bytes()[:-4000] + bytes(4000))
    done = interrupt(penstock, gate, penstock.greedy_run(folder, "abc", (), 40), 20, spoil)
    assert_stopped_by(cached, done)


def test_a_draft(penstock, gate, make_model, copy_model):
    draft = copy_model()
    arguments = penstock.greedy_run(
        make_model(SPEC), "abc", ("-md", draft.path, "--draft-nodes", 4), 40
    )
    done = interrupt(penstock, gate, arguments, 30, partial(draft.suffer, "overwritten"))
    assert_stopped_by(draft.path, done)


def drop_a_line(path):
    subprocess.run(["sed", "-i", "1d", path], check=True)


def append_a_copy(path):
    with path.open("ab") as file:
        file.write(path.read_bytes().splitlines(keepends=True)[0])


# Each has whether the same command can then go on.
OUTPUT_EVENTS = {
    "sed -i": (drop_a_line, True),
    "deleted": (Path.unlink, True),
    "renamed": (lambda path: path.rename(path.with_name("away")), True),
    "emptied": (lambda path: os.truncate(path, 0), True),
    "cut in a line": (lambda path: os.truncate(path, path.stat().st_size - 20), True),
    "appended to": (append_a_copy, False),
    "overwritten": (lambda path: overwrite(path, b"####"), False),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("event", OUTPUT_EVENTS)
def test_an_output(job, gate, event):
    edit, can_go_on = OUTPUT_EVENTS[event]
    expected = job.answer(LINES)
    job.output.unlink()
    arguments = job.arguments("-np", 1)
    done = interrupt(job.program, gate, arguments, has_records(job, 2), partial(edit, job.output))
    assert_stopped_by(job.output, done)
    if not can_go_on:
        assert "its line" in job.run(status=1).stderr
        drop_a_line(job.output)
    job.run()
    assert job.texts() == expected


@pytest.mark.parametrize("event", ["chmod", "linked", "renamed back", "touched"])
def test_what_does_an_output_no_harm(job, gate, event):
    expected = job.answer(LINES)
    job.output.unlink()
    happen = partial(EVENTS[event], job.output, None)
    done = interrupt(job.program, gate, job.arguments("-np", 1), has_records(job, 2), happen)
    assert done.returncode == 0 and job.texts() == expected, done.stderr


def test_a_file_behind_standard_output(job, gate):
    arguments = job.write(LINES).arguments("-np", 1, "-o", "-")
    with job.output.open("w") as file:
        edit = partial(drop_a_line, job.output)
        done = interrupt(job.program, gate, arguments, has_records(job, 2), edit, stdout=file)
    assert_stopped_by("standard output", done)


def test_a_trace(penstock, gate, make_model, tmp_path):
    trace = tmp_path / "trace.json"
    arguments = penstock.greedy_run(make_model(SPEC), "abc", ("--trace", trace), 20)
    assert_stopped_by(trace, interrupt(penstock, gate, arguments, 5, trace.unlink))


@pytest.mark.parametrize("event", ["cp", "overwritten", "truncated", "replaced", "deleted"])
def test_an_input(job, gate, event):
    """Each answer is to the request as it was checked, and a change is spoken of."""
    padding = {"temperature": 0, "user": "x" * 8192}  # past what is read ahead
    expected = job.answer(requests(8, **padding))
    job.output.unlink()
    other = job.input.read_bytes().replace(b"request", b"another")
    happen = partial(EVENTS[event], job.input, other[:-9000] if event == "truncated" else other)
    done = interrupt(job.program, gate, job.arguments("-np", 1), has_records(job, 2), happen)
    assert done.returncode == (event in HARMFUL) and f"{job.input} " in done.stderr
    assert job.texts().items() <= expected.items()
    assert (len(job.texts()) == 8) == (event in HARMLESS)


def test_a_request_that_is_edited_once_it_has_its_answer(job, gate):
    edited = job.write(LINES).input.read_bytes().replace(b"request 0", b"another 0")
    happen = partial(overwrite_and_keep_the_date, job.input, edited)
    done = interrupt(job.program, gate, job.arguments("-np", 1), has_records(job, 2), happen)
    assert f"{job.input} has changed since it was read" in done.stderr
    assert 'answers another request for "0"' in job.run(status=1).stderr


@pytest.mark.parametrize(
    ("metadata", "is_refused"),
    [
        ({".rope.freq_base": 5e5}, True),
        ({".attention.layer_norm_rms_epsilon": 1e-3}, True),
        ({"tokenizer.chat_template": TEMPLATE + "!"}, True),
        ({"tokenizer.ggml.add_bos_token": False}, True),
        ({"general.sampling.temp": 0.6}, True),
        ({"general.name": "Phi-3"}, True),  # its tokenizer drops spaces
        ({"general.name": "Dolphin 3", "general.license": "mit"}, False),
    ],
)
def test_resuming_with_other_metadata(job, make_model, metadata, is_refused):
    first = {"tokenizer.chat_template": TEMPLATE}
    job.write(LINES[:2]).run("-m", make_model(SPEC, metadata=first))
    before = job.output.read_bytes()
    other = make_model(SPEC, metadata=first | metadata)
    done = job.write(LINES).run("-m", other, status=int(is_refused))
    assert ("other metadata" in done.stderr) == is_refused
    assert (job.output.read_bytes() == before) == is_refused


def test_an_output_of_version_2_is_resumed(job):
    """Never record the fixture again: it stands for the outputs that users have."""
    shutil.copy(FIXTURES / "batch_v2.jsonl", job.output)
    said = job.write(REQUESTS).run("-m", FIXTURES / "stored/imported.gguf", status=1).stderr
    assert "2 answered earlier, 1 bad, 2 to do" in said


def begin_import(penstock, gate, source, event, *flags):
    """The event comes once some weights have been written."""

    def is_under_way():
        return any(path.stat().st_size > 40000 for path in penstock.home.rglob("*-partial"))

    return interrupt(penstock, gate, ("import", source, *flags), is_under_way, event)


@pytest.mark.sanitized
@pytest.mark.parametrize("event", ["overwritten", "cp -p", "replaced", "deleted", "chmod"])
@pytest.mark.parametrize("kind", ["checkpoint", "gguf"])
def test_the_source_of_an_import(penstock, gate, copy_model, tmp_path, kind, event):
    if kind == "gguf":
        source = weights = copy_model().path
    else:
        source = CASES["llama3"].build().write(tmp_path / "checkpoint")
        weights = source / "model.safetensors"
    penstock("import", source, "--quant", "q8_0", "-o", tmp_path / "expected", check=True)
    happen = partial(EVENTS[event], weights, weights.read_bytes()[:-4000] + bytes(4000))
    done = begin_import(penstock, gate, source, happen, "--quant", "q8_0")
    made = [path.read_bytes() for path in (penstock.home / ".cache/penstock").iterdir()]
    if event in HARMFUL:
        assert_stopped_by(weights, done)
    assert made == ([] if event in HARMFUL else [(tmp_path / "expected").read_bytes()])


def test_a_checkpoint_that_changes_before_its_weights_are_read(penstock, gate, tmp_path):
    checkpoint = CASES["llama3"].build()
    folder = checkpoint.write(tmp_path / "checkpoint")
    text = json.dumps(checkpoint.config | {"rope_theta": 600})
    edit = partial(move_another_in, folder / "config.json", text.encode())
    done = interrupt(penstock, gate, ("import", folder), 2, edit)
    assert done.returncode == 1 and f"in {folder} changed" in done.stderr
    assert not list(penstock.home.rglob("*.gguf*"))


@pytest.mark.parametrize("event", ["replaced", "deleted", "cp"])
def test_the_partial_file_of_an_import(penstock, gate, tmp_path, event):
    folder, out = CASES["llama3"].build().write(tmp_path / "checkpoint"), penstock.home / "out"
    growing = out.with_name("out.penstock-partial")
    done = begin_import(penstock, gate, folder, partial(EVENTS[event], growing, b"x"), "-o", out)
    assert_stopped_by(growing, done)
    assert not out.exists() and growing.exists() == (event == "replaced")
