"""What `meson install` and the Debian package hold, made from the build as it is."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from scripted import RANDOM
from support import BUILD, ROOT, Program, need

from bench.models import Spec

pytestmark = pytest.mark.xdist_group("install")

SPEC = Spec(type="Q8_0", width=64, ffn_width=128)
MODULE = "libpenstock-cuda.so"


def output(*command, **env):
    done = subprocess.run(
        list(map(str, command)), env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A prefix that is not the one that the build was configured for."""
    folder = tmp_path_factory.mktemp("installed")
    output("meson", "install", "-C", BUILD, "--no-rebuild", DESTDIR=str(folder / "staged"))
    (program,) = folder.glob("staged/**/bin/penstock")
    return program.parents[1].rename(folder / "a prefix")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    need(shutil.which("dpkg-shlibdeps"), "dpkg-dev is not installed")
    folder = tmp_path_factory.mktemp("package")
    path = output(ROOT / "packaging/deb.sh", BUILD, folder, DPKG_DEB_COMPRESSOR_TYPE="none")
    return Path(path.strip())


@pytest.fixture(scope="module")
def unpacked(package):
    output("dpkg-deb", "--extract", package, package.parent / "root")
    return package.parent / "root/usr"


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_only_the_product_is_installed(prefix):
    files = (path.relative_to(prefix) for path in prefix.rglob("*") if path.is_file())
    names = [
        path.name.removesuffix(".gz") for path in files if not path.is_relative_to("share/doc")
    ]
    for_cuda = [MODULE, "penstock-check"] * (BUILD / "kernels/cuda" / MODULE).exists()
    version = output(prefix / "bin/penstock", "--version").split()[1]
    for_library = ["penstock.h", "penstock.pc", "libpenstock.so", "libpenstock.so.0"]
    for_library += [f"libpenstock.so.{version}"]
    assert sorted(names) == sorted([*for_cuda, *for_library, "penstock", "penstock", "penstock.1"])
    assert (prefix / "share/doc/penstock/docs/guide/reference.md").exists()


def test_it_runs_a_model(prefix, penstock, make_model):
    job = (make_model(SPEC), SPEC.prompt(8))
    run = Program(prefix / "bin/penstock", "cpu", penstock.home).generate(*job, n=4)
    assert run.tokens == penstock.generate(*job, n=4).tokens


def build_example(prefix, folder, compiler="cc", without=None):
    """As docs/guide/library.md says to. Returns the program, and the folder of the library."""
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/guide/library.md").read_text(), re.S)
    assert source.count("\n") < 60
    (folder / "ask.c").write_text(source.replace(without, "") if without else source)
    (description,) = prefix.rglob("penstock.pc")
    where = {"PKG_CONFIG_PATH": str(description.parent)}
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", "penstock", **where))
    if "libasan" in output("objdump", "-p", prefix / "bin/penstock"):
        flags += ["-fsanitize=address,undefined"]
    output(compiler, "-Wall", "-Wextra", "-Werror", folder / "ask.c", "-o", folder / "ask", *flags)
    return folder / "ask", description.parents[1]


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_the_guides_example_answers_as_chat_does(prefix, penstock, make_model, tmp_path, compiler):
    ask, libraries = build_example(prefix, tmp_path, compiler)
    program, env = Program(ask, "cpu", penstock.home), {"LD_LIBRARY_PATH": libraries}
    done = program(make_model(RANDOM), "why", env=env)
    flags = ("--device", "cpu", "--ram-budget", "64M", "-c", 256, "-n", 48, "--temp", 0)
    chat = penstock("chat", "-m", make_model(RANDOM), "-p", "why", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == chat.stdout.strip() != ""
    done = program(tmp_path / "ask.c", "why", env=env)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


def test_the_library_finds_its_parts_wherever_it_is(installed, emulated, make_model, tmp_path):
    """In a copy, the emulator stands in for the module and for the driver."""
    copy = shutil.copytree(installed, tmp_path / "copy", symlinks=True, copy_function=os.link)
    ask, libraries = build_example(copy, tmp_path, without="params.device = PENSTOCK_DEVICE_CPU;")
    (module,) = copy.rglob(MODULE)
    module.unlink()
    program = Program(ask, "cuda", emulated.home)
    env = {"LD_LIBRARY_PATH": libraries, "PENSTOCK_VERDICTS": None, "PENSTOCK_EMU_VRAM": "32M"}
    done = program(make_model(RANDOM), "why", env=env)
    assert done.returncode == 0 and f"no CUDA module for the penstock in {libraries}" in done.stderr

    for path in (module, libraries / "libcuda.so.1"):
        path.symlink_to(BUILD / "tests/emulator/libpenstock-emulated.so")
    done = program(make_model(RANDOM), "why", env=env)
    assert done.returncode == 0 and done.stdout.strip()
    assert "could not be checked: the GPU has no room" in done.stderr


def test_it_finds_its_module_through_a_link(prefix, emulated, make_model, tmp_path):
    """In a copy, the emulator stands in for the module and for the driver."""
    copy = shutil.copytree(prefix, tmp_path / "copy", copy_function=os.link)
    (module,) = copy.rglob(MODULE)
    module.unlink()
    (tmp_path / "link").symlink_to(copy / "bin/penstock")
    program = Program(tmp_path / "link", "cuda", emulated.home)
    done = program("run", "-m", make_model(SPEC), "-p", "a", "--device", "cuda")
    assert done.returncode == 1 and "no CUDA module" in done.stderr

    for path in (module, tmp_path / "libcuda.so.1"):
        path.symlink_to(BUILD / "tests/emulator/libpenstock-emulated.so")
    # With no room for the timings' real sizes, the installed checker gets that far and no further.
    env = {"LD_LIBRARY_PATH": tmp_path, "PENSTOCK_VERDICTS": None, "PENSTOCK_EMU_VRAM": "32M"}
    run = program.generate(make_model(SPEC), "a", env=env)
    assert run.stats["plan"]["vram_bytes"] > 0
    assert "could not be checked: the GPU has no room" in run.stderr


def test_the_package_needs_its_libraries_and_no_cuda(package):
    depends = output("dpkg-deb", "--field", package, "Depends")
    for name in ("libc6", "liburing", "libhwloc", "libjansson", "libcurl", "libmicrohttpd"):
        assert name in depends
    assert not re.search("cuda|cublas|nvidia", depends)


def test_the_manual_page_has_the_help(installed, penstock):
    need(shutil.which("man"), "man is not installed")
    done = subprocess.run(
        ["man", "--warnings=w", "-l", installed / "share/man/man1/penstock.1"],
        env={"PATH": os.environ["PATH"], "MANWIDTH": "80", "LC_ALL": "C.UTF-8"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    page = "".join(done.stdout.split())
    for command in ("serve", "plan"):
        rows = penstock(command, "--help").stdout.split("\n\n")[1]
        assert f"penstock{command}{''.join(rows.split())}" in page


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["p"], "perplexity plan probe pull"),
        (["--v"], "--version"),
        (["help", "ch"], "chat"),
        (["run", "--vram"], "--vram-budget"),
        (["plan", "--vram"], "--vram --vram-budget"),
        (["chat", "-rea", "o"], "on off"),
        (["bench", "--mode", ""], "auto stream offload"),
        (["run", "--mode", "=", "s"], "stream"),
        (["run", "-m", ""], ""),  # so bash offers files
        (["run", "-n", "-"], ""),
        (["run", "--mode", "$(echo s)"], ""),
    ],
)
def test_completion(installed, words, offered):
    script = f"""
        source "$1"
        COMP_WORDS=(penstock {shlex.join(words)}) COMP_CWORD={len(words)}
        [[ $(complete -p penstock) =~ -o\\ default\\ -F\\ ([a-z_]+) ]] || exit
        "${{BASH_REMATCH[1]}}" penstock "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[*]}}"
    """
    path = installed / "share/bash-completion/completions/penstock"
    assert output("bash", "-c", script, "bash", path) == f"{offered}\n"
