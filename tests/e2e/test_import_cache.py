"""Where `penstock import` writes, what it leaves behind, and the memory that it takes."""

import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from import_cases import CASES


@pytest.fixture
def folder(tmp_path):
    return CASES["llama3"].build().write(tmp_path / "my modèle")


def imported(penstock, *args, **options):
    done = penstock("import", *args, **options)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.removesuffix("\n"))


def start(penstock, *args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(penstock.command("import", *args), env=penstock.environment(), **pipes)


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def test_cache_location(penstock, folder, tmp_path):
    env = {"PENSTOCK_CACHE": tmp_path / "a/b", "XDG_CACHE_HOME": tmp_path / "c"}
    assert imported(penstock, folder, env=env).parent == tmp_path / "a/b"
    env["PENSTOCK_CACHE"] = ""
    assert imported(penstock, folder, env=env).parent == tmp_path / "c/penstock"
    path = imported(penstock, ".", cwd=folder, env={"PENSTOCK_CACHE": None})
    assert path.parent == penstock.home / ".cache/penstock"
    assert path.name.startswith("my modèle-")


def test_a_hub_snapshot_is_named_after_its_repository(penstock, tmp_path):
    folder = CASES["gpt2"].build().write(tmp_path / "models--owner--repo/snapshots/0123")
    assert imported(penstock, folder).name.startswith("owner--repo-")


@pytest.mark.sanitized
def test_imports_again_only_after_a_change(penstock, folder):
    path = imported(penstock, folder)
    whole, inode = path.read_bytes(), path.stat().st_ino
    (folder / "notes.json").write_text("{}")
    assert imported(penstock, f"{folder}/") == path and path.stat().st_ino == inode

    path.write_bytes(whole[:-100])
    assert imported(penstock, folder).read_bytes() == whole

    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert imported(penstock, folder).read_bytes() != whole


@pytest.mark.parametrize("is_of_a_checkpoint", [True, False])
def test_an_import_of_version_1(penstock, folder, make_model, is_of_a_checkpoint):
    """It lacks a checkpoint's sampling settings, but nothing of a GGUF's."""
    source = (folder,) if is_of_a_checkpoint else (make_model(), "--quant", "q8_0")
    path = imported(penstock, *source)
    key, new = b"penstock.import.version\4\0\0\0", path.read_bytes()
    old = new.replace(key + b"\2", key + b"\1")
    assert old != new
    path.write_bytes(old)
    assert imported(penstock, *source) == path
    assert path.read_bytes() == (new if is_of_a_checkpoint else old)


@pytest.mark.sanitized
def test_waits_for_another_import_and_uses_its_result(penstock, folder):
    path = imported(penstock, folder)
    partial = path.rename(f"{path}.penstock-partial")
    inode = partial.stat().st_ino
    with partial.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        stopped, patient = start(penstock, folder), start(penstock, folder)
        for process in (stopped, patient):
            assert any("waiting for another import" in line for line in process.stderr)
        stopped.send_signal(signal.SIGINT)
        stopped.communicate(timeout=60)
        assert stopped.returncode == 130
        partial.rename(path)
    assert patient.communicate(timeout=60)[0] == f"{path}\n"
    assert list(path.parent.iterdir()) == [path] and path.stat().st_ino == inode


def test_many_at_once(penstock, folder, tmp_path):
    processes = [start(penstock, folder) for _ in range(6)]
    (printed,) = {process.communicate(timeout=60)[0] for process in processes}
    path = Path(printed.strip())
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == imported(penstock, folder, "-o", tmp_path / "a.gguf").read_bytes()


def test_what_a_killed_import_left_is_replaced(penstock, folder, tmp_path):
    partial = tmp_path / "a.gguf.penstock-partial"
    partial.write_bytes(b"x" * 1_000_000)
    path = imported(penstock, folder, "-o", tmp_path / "a.gguf")
    assert path.read_bytes() == imported(penstock, folder).read_bytes()
    assert not partial.exists()


@pytest.mark.sanitized
def test_a_failed_write_keeps_the_older_file(penstock, folder, tmp_path):
    out = tmp_path / "a.gguf"
    out.write_text("older")
    done = penstock("import", folder, "-o", out, preexec_fn=limit_file_size)
    assert done.returncode == 1 and f"cannot write {out}: File too large" in done.stderr
    assert out.read_text() == "older" and set(tmp_path.iterdir()) == {folder, out}


def test_checks_free_space_first(penstock, tmp_path):
    ffn = shutil.disk_usage(tmp_path).free // (4096 * 4 * 5)  # six such matrices will not fit
    checkpoint = CASES["qwen3"].build(hollow=True, hidden_size=4096, intermediate_size=ffn)
    folder = checkpoint.write(tmp_path / "huge")
    done = penstock("import", folder, "-o", tmp_path / "a.gguf", preexec_fn=limit_file_size)
    shutil.rmtree(folder)
    assert done.returncode == 1 and "free some space" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "link", "fifo", "."])
def test_never_replaces_an_input_or_a_special_file(penstock, folder, name):
    (folder / "link").symlink_to("tokenizer.json")
    os.mkfifo(folder / "fifo")
    before = {path: path.lstat().st_ino for path in folder.iterdir()}
    assert penstock("import", folder, "-o", folder / name).returncode == 2
    assert {path: path.lstat().st_ino for path in folder.iterdir()} == before


def with_large_matrices():
    return CASES["gpt2"].build(hollow=True, n_layer=1, n_embd=1024, n_inner=16384)  # of 64 MiB


def with_a_large_vocabulary():
    """As many tokens and merges as Llama 3 has."""
    checkpoint = CASES["gpt2"].build(hollow=True, n_embd=16, vocab_size=128_256)
    model = checkpoint.files["tokenizer.json"]["model"]
    model["vocab"] |= {f"Ġtoken{index}": index for index in range(448, 128_256)}
    model["merges"] = [["Ġtoken", str(index)] for index in range(280_000)]
    return checkpoint


@pytest.mark.parametrize("is_requantised", [False, True])
@pytest.mark.parametrize("build", [with_large_matrices, with_a_large_vocabulary])
def test_peak_memory(penstock, tmp_path, build, is_requantised):
    # A child's peak starts at its parent's, so the parent is a fresh, small Python.
    meter = (
        "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1],"
        " sys.argv[1:]), 0); print(status, usage.ru_maxrss)"
    )
    source = [build().write(tmp_path / "big")]
    if is_requantised:
        source = [imported(penstock, *source), "--quant", "q4_0"]
    command = penstock.command("import", *source, "-o", tmp_path / "a")
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", meter, *command], env=penstock.environment()
    )
    status, peak_kib = map(int, printed.split()[-2:])
    assert status == 0
    assert peak_kib < 48 * 1024  # all that a budget may be exceeded by
