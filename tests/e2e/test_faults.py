"""Bad models, awkward hosts and failing devices: a clear message, or the same output."""

import contextlib
import ctypes
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from support import awkward, need

from bench.models import Spec

SMALL = Spec(type="Q8_0", n_layers=4, width=64, ffn_width=128, n_vocab=336)  # ends unpadded
GIB = 1 << 30
NOBODY = 65534


def refusal(done, status=1):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    last = done.stderr.splitlines()[-1]
    assert last.startswith("penstock: ")
    return last


def with_type(data, tensor, type_id):
    """Changes the type of a matrix: after its name come a rank and two dimensions."""
    at = data.index(tensor.encode()) + len(tensor) + 4 + 16
    return data[:at] + type_id.to_bytes(4, "little") + data[at + 4 :]


DAMAGE = {
    "one byte short": (lambda data: data[:-1], r"truncated.*\d+.*\d+"),
    "cut in the header": (lambda data: data[:20], "truncated"),
    "empty": (lambda data: b"", "empty"),
    "html": (lambda data: b"<!DOCTYPE html><title>Sign in</title>", "HTML page"),
    "lfs": (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "LFS"),
    "ggjt": (lambda data: b"tjgg" + data[4:], "legacy GGJT"),
    "ggcc": (lambda data: b"ccgg" + data[4:], "legacy GGCC"),
    "powerinfer": (lambda data: b"PWRI" + data[4:], "PowerInfer"),
    "architecture": (lambda data: data.replace(b"llama", b"mamba"), "'mamba'.*runs llama"),
    "escapes": (lambda data: data.replace(b"llama", b"\x1b[2J\n", 1), r"'\?\[2J\?'"),
    "type by name": (lambda data: with_type(data, "blk.1.ffn_up.weight", 31), "Q4_0_4X4"),
    "unknown type": (lambda data: with_type(data, "blk.1.ffn_up.weight", 999), "999"),
}


@pytest.mark.sanitized
@pytest.mark.parametrize("name", DAMAGE)
def test_damaged_files_are_named(penstock, make_model, tmp_path, name):
    damage, words = DAMAGE[name]
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(make_model(SMALL).read_bytes()))
    message = refusal(penstock("run", "-m", path, "-p", "hi"))
    assert str(path) in message and re.search(words, message), message


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"without": ("blk.2.ffn_down.weight",)}, "lacks the tensor blk.2.ffn_down"),
        ({"metadata": {".block_count": 3}}, "blk.3"),
        ({"metadata": {".block_count": 2**31}}, "block_count"),
        ({"metadata": {".feed_forward_length": 256}}, "has the shape"),
        ({"metadata": {".attention.head_count": 0}}, "head"),
        ({"metadata": {".attention.head_count_kv": 3}}, "head"),
        ({"metadata": {".embedding_length": None}}, "embedding_length"),
    ],
    ids=lambda value: "model" if isinstance(value, dict) else value,
)
def test_inconsistent_models_are_refused(penstock, make_model, change, words):
    assert words in refusal(penstock("run", "-m", make_model(SMALL, **change), "-p", "hi"))


def test_shards(penstock, make_model, tmp_path):
    folder = shutil.copytree(make_model(SMALL, n_shards=3).parent, tmp_path / "shards")
    shards = sorted(folder.iterdir())
    expected = penstock.generate(make_model(SMALL), "abc").logits.tobytes()
    assert all(penstock.generate(shard, "abc").logits.tobytes() == expected for shard in shards)

    joined = tmp_path / "joined.gguf"
    joined.write_bytes(b"".join(shard.read_bytes() for shard in shards))
    assert "cat" in refusal(penstock("run", "-m", joined, "-p", "hi"))
    shards[1].unlink()
    assert shards[1].name in refusal(penstock("run", "-m", shards[2], "-p", "hi"))


def test_a_prompt_longer_than_the_context(penstock, make_model):
    message = refusal(penstock("run", "-m", make_model(SMALL), "-p", SMALL.prompt(33), "-c", 32))
    assert "33 tokens" in message and "32" in message and "-c" in message


@pytest.mark.parametrize(
    ("program", "flags"),
    [
        ("penstock", ("--ram-budget",)),
        ("emulated", ("--ram-budget",)),
        ("emulated", ("--mode", "offload", "-ngl", 1, "--ram-budget")),
        ("emulated", ("--mode", "offload", "-ngl", 4, "--ram-budget")),
        ("emulated", ("--mode", "auto", "--vram-budget")),
        ("emulated", ("--vram-budget",)),
        ("emulated", ("-ngl", 3, "--vram-budget")),
    ],
)
def test_the_least_budget_works_and_less_does_not(request, make_model, program, flags):
    program, model = request.getfixturevalue(program), make_model(SMALL)
    least = program.least_budget(model, "abc", *flags)
    program.generate(model, "abc", *flags, least)
    assert program.least_budget(model, "abc", *flags, too_little=least - 1024) == least


@pytest.mark.sanitized
def test_capped_pinning_keeps_the_tokens(emulated, make_model):
    model = make_model(SMALL, n_layers=12)
    expected = emulated.generate(model, "abc", "-ngl", 0, n=4)
    assert "pinning" not in expected.stderr
    run = emulated.generate(model, "abc", "-ngl", 0, n=4, env={"PENSTOCK_EMU_PIN_LIMIT": "160K"})
    assert run.tokens == expected.tokens and run.logits.tobytes() == expected.logits.tobytes()
    assert re.search(r"host pinning failed.* [\d.]+ KiB of weights are pinned", run.stderr)
    assert re.search(r"staging-bound rate: [\d.]+ tok/s", run.stderr)
    assert "GPU has no room" not in run.stderr


@pytest.mark.sanitized
@pytest.mark.parametrize("mode", ["stream", "offload"])
def test_activations_larger_than_the_cap_on_pinning(emulated, make_model, mode):
    flags = (make_model(SMALL), SMALL.prompt(150), "-ngl", 1, "--mode", mode)
    expected = emulated.generate(*flags, n=2)
    run = emulated.generate(*flags, n=2, env={"PENSTOCK_EMU_PIN_LIMIT": "24K"})
    assert "activations pass through a small pinned buffer" in run.stderr
    assert run.tokens == expected.tokens and run.logits.tobytes() == expected.logits.tobytes()


def test_no_pinning_at_all_is_not_blamed_on_the_gpu(emulated, make_model):
    env = {"PENSTOCK_EMU_PIN_LIMIT": "1K"}
    message = refusal(emulated("run", "-m", make_model(SMALL), "-p", "hi", env=env))
    assert "host pinning" in message and "locked memory" in message


def fake_host(root, limit, used, cache):
    files = {
        "proc/meminfo": f"MemTotal: 131000000 kB\nMemAvailable: {120 * GIB // 1024} kB\n",
        "proc/self/cgroup": "0::/\n",
        "sys/fs/cgroup/memory.max": f"{limit}\n",
        "sys/fs/cgroup/memory.current": f"{used}\n",
        "sys/fs/cgroup/memory.stat": f"anon {used - cache}\nfile {cache}\nshmem 0\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return awkward(root=root)


@pytest.mark.parametrize(
    ("limit", "about", "origin"), [(8 * GIB, 7.5, "cgroup"), ("max", 0.92 * 120, "this machine")]
)
def test_the_ram_budget_in_a_container(penstock, make_model, tmp_path, limit, about, origin):
    env = fake_host(tmp_path, limit, 15 * GIB // 2, 7 * GIB)
    run = penstock.generate(make_model(SMALL), "abc", env=env)
    budget, why = re.search(r"RAM budget: ([\d.]+) GiB \((.*)\)", run.stderr).groups()
    assert 0.95 * about < float(budget) <= about and origin in why


def test_what_a_container_cannot_hold_goes_to_disk(penstock, make_model, tmp_path):
    env = fake_host(tmp_path, 40 << 20, 0, 0)
    run = penstock.generate(make_model(n_layers=12), "abc", "--ram-budget", "1G", env=env)
    assert run.stats["plan"]["disk_bytes"] > 0 and "cgroup" in run.stderr


@pytest.mark.parametrize("program", ["penstock", "emulated"])
@pytest.mark.parametrize("flags", [("-ngl", 99), ("--device", "cuda")])
def test_a_gpu_that_was_asked_for_is_never_left_out(request, make_model, program, flags):
    program, env = request.getfixturevalue(program), {"CUDA_VISIBLE_DEVICES": ""}
    message = refusal(program("run", "-m", make_model(SMALL), "-p", "hi", *flags, env=env))
    assert "CUDA" in message and "--device cpu" in message


def test_looking_for_a_gpu_in_vain_keeps_to_the_ram_budget(penstock, make_model):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has an NVIDIA driver")
    with start_endless_run(replace(penstock, device="auto"), make_model(SMALL)) as child:
        status = Path(f"/proc/{child.pid}/status").read_text()
        child.kill()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 48 << 10


def test_auto_says_why_it_chose_the_cpu(emulated, make_model):
    env = {"CUDA_VISIBLE_DEVICES": ""}
    run = emulated.generate(make_model(SMALL), "abc", "--device", "auto", env=env)
    assert "using the CPU, because CUDA_VISIBLE_DEVICES" in run.stderr
    assert run.stats["device"].startswith("CPU") and not run.stats["simulated"]


@pytest.mark.parametrize("direct", ["works", "open", "read"])
@pytest.mark.parametrize("uring", ["0", "1"])
def test_reads_fall_back(penstock, make_model, direct, uring):
    model = make_model(SMALL, n_shards=2)
    assert model.stat().st_size % 4096
    flags = ("--ram-budget", penstock.least_budget(model, "abc", "--ram-budget", n=3))
    expected = penstock.generate(model, "abc", *flags, n=3)
    need(not re.search("direct I/O|io_uring", expected.stderr), "this host refuses them anyway")
    run = penstock.generate(model, "abc", *flags, n=3, env=awkward(direct=direct, uring=uring))
    assert run.stats["decode"]["disk_bytes"] > 0
    assert run.logits.tobytes() == expected.logits.tobytes() and run.tokens == expected.tokens
    assert run.stderr.count("refuses direct I/O") == (direct != "works")
    assert run.stderr.count("io_uring is not available") == int(uring)


@pytest.mark.parametrize("memlock", [8 << 20, 0])
@pytest.mark.parametrize("uring", ["0", "1"])
def test_an_ordinary_user_with_little_locked_memory(penstock, make_model, uring, memlock):
    """Root is held to no such limit, so it plays nobody, on copies that nobody can reach."""
    model = make_model(n_layers=12)
    assert model.stat().st_size > 12 << 20
    flags = ("abc", "--ram-budget", "11M")
    expected = penstock.generate(model, *flags, n=2)
    options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (memlock,) * 2)}
    if os.geteuid() == 0:
        options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    with tempfile.TemporaryDirectory() as name:
        home, env = Path(name), awkward(uring=uring)
        home.chmod(0o777)
        env["LD_PRELOAD"] = shutil.copy(env["LD_PRELOAD"], home)
        user = replace(penstock, path=Path(shutil.copy(penstock.path, home)), home=home)
        run = user.generate(shutil.copy(model, home), *flags, n=2, env=env, cwd=home, **options)
    assert run.stats["decode"]["disk_bytes"] > 0
    assert run.logits.tobytes() == expected.logits.tobytes() and run.tokens == expected.tokens
    assert uring == "0" or "io_uring is not available" in run.stderr


def start_endless_run(program, model):
    """Returns once text is coming, with every weight on the disk."""
    flags = ("-c", 50000, "--device", program.device, "--ram-budget")
    flags = (("-ngl", 0) if program.device == "cuda" else ()) + flags
    flags += (program.least_budget(model, "abc", *flags, n=-1),)
    child = subprocess.Popen(
        program.command("run", "-m", model, "-p", "abc", "--ignore-eos", "--mode=stream", *flags),
        env=program.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert child.stdout.read(1), child.stderr.read()
    return child


@pytest.mark.sanitized
@pytest.mark.parametrize("program", ["penstock", "emulated"])
def test_a_file_shortened_in_mid_run(request, make_model, tmp_path, program):
    model = shutil.copy(make_model(SMALL), tmp_path)
    with start_endless_run(request.getfixturevalue(program), model) as child:
        with (tmp_path / model).open("r+b") as file:
            file.truncate(SMALL.n_bytes // 2)
        _, stderr = child.communicate(timeout=60)
    assert child.returncode == 1
    assert f"{model} was truncated while in use" in stderr.decode()


@pytest.mark.sanitized
@pytest.mark.parametrize("program", ["penstock", "emulated"])
def test_ctrl_c(request, make_model, program):
    with start_endless_run(request.getfixturevalue(program), make_model(SMALL)) as child:
        child.send_signal(signal.SIGINT)
        _, stderr = child.communicate(timeout=60)
    assert child.returncode == 130
    assert "prefill: " in stderr.decode() and stderr.endswith(b"interrupted\n")


def test_any_cuda_call_may_fail(emulated, make_model):
    """A message and nothing left behind, which the emulator checks; or else the right text."""
    model = make_model(SMALL, n_layers=2)
    command = ("run", "-m", model, "-p", "a", "-n", 2, "--temp", 0, "--device", "cuda", "-ngl", 1)
    expected = emulated(*command, "--mode", "stream")
    assert expected.returncode == 0
    nth, n_refused = 1, 0
    while True:
        done = emulated(*command, "--mode", "stream", env={"PENSTOCK_EMU_FAIL": nth})
        if "fired" not in done.stderr:
            break
        if done.returncode:
            assert done.returncode == 1 and "penstock: " in done.stderr, (nth, done.stderr)
            assert expected.stdout.startswith(done.stdout)
            n_refused += 1
        else:
            assert done.stdout == expected.stdout, nth
        nth += 1 + nth // 100
    assert n_refused > 100
