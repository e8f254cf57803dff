"""`batch` loses nothing and repeats nothing: over kills, full disks, edits and shards."""

import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
from dataclasses import replace

import pytest
from batch_jobs import SPEC, request, requests
from support import FIXTURES, need

# This keeps a run busy for seconds while a test does something to it, unless the context is SHORT.
SLOW = {"n": 128, "max_tokens": 500}
SHORT = ("-c", 8)


@pytest.mark.sanitized
def test_bad_lines_and_a_kill(job):
    lines = [
        request("first"),
        "",
        '{"custom_id":',
        "[]",
        request("url", url="/v1/nope"),
        request("stream", stream=True),
        request("first", "again"),
        request("last", **SLOW),
    ]
    job.input.write_bytes("\r\n".join(lines).encode())
    with job.start("-np", 1) as process:
        job.wait_for(process, 6)
    assert process.returncode == -signal.SIGKILL
    assert list(job.bodies()) == ["first"]
    before = job.output.read_bytes()

    assert "5 of 7 requests failed" in job.run(*SHORT, status=1).stderr
    after = job.output.read_bytes()
    assert after.startswith(before) and list(job.bodies()) == ["first", "last"]
    found = {line: error["param"] for line, error in job.errors().items()}
    assert found == {3: None, 4: None, 5: "url", 6: "stream", 7: "custom_id"}
    assert [record["custom_id"] for record in job.records()].count("first") == 1

    done = job.run(status=1)
    assert "5 of 7 requests failed" in done.stderr and "device:" not in done.stderr
    assert job.output.read_bytes() == after


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_signals_again_and_again(job, number):
    lines = requests(120, max_tokens=100)
    expected = job.answer(lines)
    job.output.unlink()
    job.write([*lines, request("never", **SLOW)])
    before = b""
    for _ in range(3):
        with job.start("-np", 3) as process:
            job.wait_for(process, min(before.count(b"\n") + 4, len(lines)))
            process.send_signal(number)
            assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
        after = job.output.read_bytes()
        assert after.startswith(before)
        before = after[: after.rindex(b"\n") + 1]
    stats = job.output.with_name("stats")
    job.write(lines).run("--stats", stats)
    assert job.texts() == expected and job.output.read_bytes().startswith(before)
    n_earlier = before.count(b"\n")
    counts = {"total": 120, "earlier": n_earlier, "answered": 120 - n_earlier, "failed": 0}
    assert json.loads(stats.read_text())["requests"] == counts


@pytest.mark.sanitized
def test_torn_outputs(job):
    """tests/batch/test_jobs.c cuts at every byte; this cuts around each line's ends."""
    expected = job.answer([request("é"), "[]", request("b")], status=1)
    whole = job.output.read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for cut in [1, *(end + step for end in ends for step in (-1, 0, 1, 2, 60))]:
        job.output.write_bytes(whole[:cut])
        job.run(status=1)
        assert job.texts() == expected and list(job.errors()) == [2]


def test_a_job_moves_between_the_gpu_and_the_cpu(job, emulated):
    expected = job.answer(requests(4))
    os.truncate(job.output, job.output.stat().st_size * 3 // 8)
    assert "1 answered earlier" in replace(job, program=emulated).run().stderr
    assert job.texts() == expected


def room_for(n_bytes):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, n_bytes))}


@pytest.mark.sanitized
def test_a_full_disk(job):
    lines = ["[]", "{}", *requests(12)]
    expected = job.answer(lines, status=1)
    job.output.unlink()
    counts = []
    for n_bytes in (0, 400, 2000, 4000):
        assert "make room" in job.run(status=1, **room_for(n_bytes)).stderr
        counts.append(len(job.records()))
    assert counts[0] == 0 and counts == sorted(set(counts))

    before = job.output.read_bytes()
    job.write([request("mended"), *lines[1:]])
    assert "make room" in job.run(status=1, **room_for(1000)).stderr
    assert job.output.read_bytes() == before
    assert sorted(job.output.parent.iterdir()) == [job.input, job.output]

    job.write(lines).run(status=1)
    assert job.texts() == expected and list(job.errors()) == [1, 2]
    assert "No space left" in job.run("-o", "/dev/full", status=1).stderr


def test_a_descriptor_is_only_added_to(job):
    job.output.write_text("before\n")
    with job.output.open("a") as log:
        job.write(requests(1)).run("-o", "/dev/stdout", stdout=log)
    before, record = job.output.read_text().splitlines()
    assert before == "before" and json.loads(record)["custom_id"] == "0"


@pytest.mark.sanitized
def test_mending_and_adding_lines(job, tmp_path):
    kept = tmp_path / "elsewhere.jsonl"
    kept.touch(0o640)
    job.output.symlink_to(kept)
    good = requests(4)
    job.write([good[0], good[1][:-1], request(2, n=0), "junk"]).run(status=1)
    first = job.bodies()["0"]

    job.write([good[3], good[0], good[1], "", "junk", request(2, n=0)]).run(status=1)
    assert sorted(job.bodies()) == ["0", "1", "3"] and sorted(job.errors()) == [5, 6]

    job.write(json.dumps(json.loads(line), sort_keys=True, separators=",:") for line in good)
    assert "3 answered earlier, 0 bad, 1 to do" in job.run().stderr
    assert len(job.records()) == 4 and job.bodies()["0"] == first
    assert job.output.is_symlink() and kept.stat().st_mode & 0o777 == 0o640
    assert job.texts() == job.answer(good)


@pytest.mark.sanitized
def test_another_jobs_output_is_refused_and_unharmed(job, make_model):
    lines = requests(4)
    job.write(lines).run("--shard", "0/2")
    before = job.output.read_bytes()[:-1]
    job.output.write_bytes(before)
    for changed, flags, words in [
        (lines, ("-m", make_model(SPEC, seed=1)), "another model"),
        (lines, ("--shard", "1/2"), "--shard 0/2, and this is 1/2"),
        (lines, ("--shard", "0/3"), "--shard 0/2, and this is 0/3"),
        (requests(4, max_tokens=5), (), "another request"),
        ([request("other")], (), "which is not in"),
        ([request("new"), *lines], (), "moved to another shard"),
    ]:
        assert words in job.write(changed).run("--shard", "0/2", *flags, status=1).stderr
        assert job.output.read_bytes() == before

    split = make_model(SPEC, n_shards=3)
    assert "0 to do" in job.write(lines).run("--shard", "0/2", "-m", split).stderr

    job.output.write_bytes(job.input.read_bytes())
    assert "not a result of penstock's" in job.run(status=1).stderr
    assert job.output.read_bytes() == job.input.read_bytes()


def test_an_output_of_version_1_is_resumed(job):
    """Never record the fixture again: it stands for the outputs that users have."""
    stored = (FIXTURES / "batch_v1.jsonl").read_bytes()
    job.output.write_bytes(stored)
    job.write([request(0, temperature=0.7), "[]", *requests(8)[2:]])
    assert "2 answered earlier, 0 bad, 2 to do" in job.run("--shard", "0/2").stderr
    assert sorted(job.bodies()) == ["0", "3", "4", "7"]
    assert job.output.read_bytes().startswith(stored)


def test_two_processes_on_one_output(job):
    job.write([request("quick"), request("slow", **SLOW)])
    with job.start("-np", 1) as process:
        job.wait_for(process, 1)
        process.send_signal(signal.SIGSTOP)
        assert "another process is writing" in job.run(status=1).stderr
    job.run(*SHORT)
    assert list(job.bodies()) == ["quick", "slow"]


@pytest.mark.parametrize("edit", ["rewritten", "extended"])
def test_an_input_that_changes_under_a_run(job, edit):
    large = request("large", n=16, max_tokens=100, logprobs=20)  # its answer overfills a pipe
    lines = [large, request("far", user="x" * 2**20), request("last")]  # past what is read ahead
    edited = [*lines[:2], request("new")] if edit == "rewritten" else [*lines, request("new")]
    with job.write(lines).start("-np", 1, "-o", "-", stdout=subprocess.PIPE) as process:
        start = process.stdout.read(1)
        job.write(edited)
        job.output.write_bytes(start + process.stdout.read())
        assert b"run the same command" in process.stderr.read()
        assert process.wait() == (edit == "rewritten")
    assert "new" not in job.bodies()
    job.run()
    assert len(job.bodies()) == len(edited) and not job.errors()


def test_gnu_parallel_runs_shards_whose_outputs_concatenate(job, tmp_path):
    need(shutil.which("parallel"), "GNU parallel is not installed")
    lines = [*requests(250), "", "junk", request(0, "again"), request(1, "again")]
    expected = job.answer(lines, status=1)
    errors = job.errors()
    assert sorted(errors) == [252, 253, 254]
    parts = [tmp_path / f"out-{i}.jsonl" for i in range(3)]

    def run_shards():
        command = shlex.join(job.program.command(*job.arguments()))
        command += f" -o {shlex.quote(str(tmp_path))}/out-{{}}.jsonl --shard {{}}/3"
        done = subprocess.run(
            ["parallel", command, ":::", "0", "1", "2"],
            env=job.program.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=job.program.timeout,
        )
        assert done.returncode in (1, 2, 3), done.stderr  # the count of shards with a bad line
        job.output.write_bytes(b"".join(part.read_bytes() for part in parts))
        assert job.errors() == errors
        return job.texts()

    assert run_shards() == expected
    sizes = [part.read_bytes().count(b"\n") for part in parts]
    assert max(sizes) - min(sizes) <= 2

    os.truncate(parts[1], 9000)
    job.write([*lines, *requests(260)[250:]])
    texts = run_shards()
    assert len(texts) == 260 and texts.items() > expected.items()
