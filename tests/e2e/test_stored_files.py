"""What release 0.1.0 left on disk still opens, whole. record_stored.py made the samples."""

import json
import shutil

import numpy as np
import pytest
from batch_jobs import Job, request
from gguf import GGUFReader
from import_cases import TOLERANCES
from stored_cases import CHAT, PROMPT, REQUESTS, answers, cache_name_1, write_checkpoint
from support import FIXTURES, relative_l2

STORED = FIXTURES / "stored"
MODEL = STORED / "imported.gguf"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def cache(home):
    (home / ".cache/penstock").mkdir(parents=True)
    return home / ".cache/penstock"


def assert_as_before(run):
    assert relative_l2(run.logits, np.fromfile(STORED / "logits.f32", "<f4")) < TOLERANCES["F32"]
    assert run.tokens == EXPECTED["tokens"]


@pytest.mark.sanitized
@pytest.mark.parametrize("source", ["file", "folder"])
def test_a_partial_output_resumes(penstock, tmp_path, source):
    model = MODEL if source == "file" else write_checkpoint(tmp_path)
    job = Job(penstock, model, tmp_path / "in.jsonl", tmp_path / "out.jsonl").write(REQUESTS)
    shutil.copy(STORED / "partial.jsonl", job.output)
    kept = job.output.read_bytes().splitlines()[1:3]
    said = job.run(status=1).stderr
    assert "was torn" in said and "2 answered earlier, 1 bad, 2 to do" in said
    assert answers(job) == EXPECTED["texts"] and list(job.errors()) == [2]
    assert set(kept) < set(job.output.read_bytes().splitlines())
    assert "4 answered earlier, 1 bad, 0 to do" in job.run(status=1).stderr


@pytest.mark.parametrize("kept", [slice(None), slice(1)], ids=["all", "an error that is mended"])
def test_an_output_keeps_the_defaults_that_it_began_with(penstock, tmp_path, kept):
    model = write_checkpoint(tmp_path)
    (model / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    messages = [*CHAT["messages"], {"role": "assistant", "content": "the water"}]

    def lines(name, **fields):
        chat = {"prompt": None, "url": "/v1/chat/completions", "messages": messages}
        continues = {"continue_final_message": False} if fields else {}
        return [
            request(f"{name} text", max_tokens=8, **fields),
            request(f"{name} chat", max_tokens=8, top_k=1, **chat, **continues),
        ]

    def results(job, name):
        bodies, said = job.bodies(), answers(job)
        ids = f"{name} text", f"{name} chat"
        return [(said[i], bodies[i]["usage"]["prompt_tokens"]) for i in ids]

    fresh = Job(penstock, model, tmp_path / "in.jsonl", tmp_path / "fresh.jsonl")
    assert "0.1.0" not in fresh.write(lines("new") + lines("old", top_k=0)).run().stderr
    old = results(fresh, "old")
    assert all(a != b for a, b in zip(results(fresh, "new"), old, strict=True))

    job = Job(penstock, model, fresh.input, tmp_path / "out.jsonl")
    job.output.write_bytes(b"".join((STORED / "partial.jsonl").read_bytes().splitlines(True)[kept]))
    given = [REQUESTS[0], request("bad"), *REQUESTS[2:]]
    for name in ("second", "third"):
        given += lines(name)
        assert "keeps that release's defaults" in job.write(given).run().stderr
        assert results(job, name) == old
    job.output.write_bytes(job.output.read_bytes()[:-9])
    assert "was torn" in job.run().stderr and results(job, "third") == old


def test_an_imported_model_runs(penstock):
    assert_as_before(penstock.generate(MODEL, PROMPT, n=8))


def test_a_cached_import_is_found_and_kept_unless_it_is_outdated(penstock, cache, tmp_path):
    folder = write_checkpoint(tmp_path)
    old = cache / cache_name_1(folder)
    inode = shutil.copy(MODEL, old).stat().st_ino
    assert_as_before(penstock.generate(folder, PROMPT, n=8))
    assert list(cache.glob("*.gguf")) == [old]

    assert penstock("import", folder, "-o", tmp_path / "new.gguf").returncode == 0
    version = GGUFReader(tmp_path / "new.gguf").fields["penstock.import.version"].contents()
    assert old.read_bytes() == (tmp_path / "new.gguf").read_bytes()
    assert (old.stat().st_ino == inode) == (version == 1)


def test_expert_counts_are_taken_up(penstock, cache):
    def counts_after_a_run():
        is_warm = penstock.generate(MODEL, "a").stats["experts"]["started_warm"]
        (path,) = (cache / "experts").iterdir()
        counts = np.array(json.loads(path.read_text())["counts"])
        shutil.rmtree(cache / "experts")
        return is_warm, counts

    (sample,) = (STORED / "experts").iterdir()
    shutil.copytree(STORED / "experts", cache / "experts")
    (is_warm, warm), (is_cold_warm, cold) = counts_after_a_run(), counts_after_a_run()
    assert is_warm and not is_cold_warm
    kept = (warm - cold) / json.loads(sample.read_text())["counts"]
    assert 0.9 < kept[0] <= 1 and kept == pytest.approx(kept[0], rel=0.005)  # all decay alike


def test_a_profile_is_used(emulated, cache, make_model):
    def run():
        slow_link = {"PENSTOCK_EMU_LINK_RATE": 1e9}  # which it would find if it timed the link
        done = emulated.generate(make_model(), "abc", "-ngl", 0, "--mode", "auto", env=slow_link)
        assert "profile.json" not in done.stderr
        return done.stats

    shutil.copy(STORED / "profile.json", cache)
    profile = json.loads((STORED / "profile.json").read_text())
    (machine,), (disk,) = profile["machines"], profile["disks"]
    assert run()["rates"]["link"] == machine["gpu"]["link_rate"]

    # Without the names of the machine that it was made on, all of it applies to this one.
    del machine["cpu"]["name"], machine["cpu"]["model"], disk["mount"], disk["id"]
    (cache / "profile.json").write_text(json.dumps(profile))
    first, second = run(), run()
    assert first["rates"]["disk"] == disk["disk_rate"]
    assert first["prefill"]["predicted_seconds"] == second["prefill"]["predicted_seconds"]
