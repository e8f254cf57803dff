"""bench --peer, against scripts that answer as llama.cpp's and ik_llama.cpp's llama-bench do."""

import json
import shutil
import sys

import pytest
from browser import render

from bench.common import MIB
from bench.models import Spec

SPEC = Spec(type="F16", n_layers=4)

pytestmark = pytest.mark.sanitized

PEER = """
import json, os, sys
if sys.argv[1:] == ["--help"]:
    print("  -n, --n-gen <n>\\n  " + ("-gp <pp,tg>" if IS_IK else "-d, --n-depth <n>"))
    sys.exit()
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
status = open(f"/proc/{os.getppid()}/status").read().split("RssAnon:")[1]
with open(sys.argv[0] + ".log", "a") as log:
    seen = {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "parent_kib": int(status.split()[0])}
    print(json.dumps(flags | seen), file=log)
if ("-d" if IS_IK else "-gp") in flags:
    sys.exit("error: unknown argument")
n_prompt, n_gen = map(int, flags.get("-gp", f"{flags['-p']},{flags['-n']}").split(","))
row = {"build_commit": "abc", "n_prompt": n_prompt, "n_gen": n_gen, "gpu_info": "Card"}
row |= {"avg_ts": 100.0 + n_gen, "stddev_ts": 1.5}
row |= {"cuda": True} if IS_IK else {"backends": "CUDA"}
print("[", "==== a remark {in the way" * IS_IK, json.dumps(row, indent=2), "]", sep="\\n")
"""


@pytest.fixture
def compare(penstock, make_model, tmp_path):
    """Returns the finished bench, the peer's rows, and how the peer was called."""

    def call(*flags, is_ik=False, shell=None, program=penstock, model=None, form="json"):
        peer = tmp_path / "llama bench; $x"
        python = f"#!{sys.executable} -S\nIS_IK = {is_ik}{PEER}"
        peer.write_text(f"#!/bin/sh\n{shell}\n" if shell else python)
        peer.chmod(0o755)
        log = peer.with_name(peer.name + ".log")
        log.write_text("")
        done = program(
            *("bench", "-m", model or make_model(SPEC), "--device", program.device, "-r", 1),
            *("-p", 4, "-n", 2, "--peer", peer, "-o", form, *flags),
            env={"CUDA_VISIBLE_DEVICES": "0", "ASAN_OPTIONS": "quarantine_size_mb=0:exitcode=99"},
        )
        rows = json.loads(done.stdout) if form == "json" else []
        calls = [json.loads(line) for line in log.read_text().splitlines()]
        return done, [row for row in rows if row["mode"] == "peer"], calls

    return call


def test_the_peer_runs_each_test_once_and_its_conditions_are_stated(compare, make_model, tmp_path):
    page = tmp_path / "page.html"
    flags = ("-t", 1, "-ub", 3, "--ram-budget", "3M,1G", "-np", "1,2", "--html", page)
    done, rows, calls = compare(*flags)
    assert done.returncode == 0, done.stderr
    assert [(row["test"], row["avg_ts"], row["predicted_ts"]) for row in rows] == [
        ("pp4", 100, None),
        ("tg2", 102, None),
    ]
    assert list(rows[0]) == list(json.loads(done.stdout)[0])
    same = {"-m": str(make_model(SPEC)), "-t": "1", "-ub": "3", "-r": "1", "-ngl": "0", "gpus": ""}
    assert [call.items() >= same.items() for call in calls] == [True, True]
    assert "RAM budget" in rows[0]["note"] and rows[0]["ram_budget"] is None
    shown = render(page)
    for text in (done.stderr, compare(*flags, form="md")[0].stdout, shown.text):
        assert "cannot be held to a RAM budget" in text and "no -np" in text
    lacking = [
        chart.find("title")[0].text for chart in shown.find("svg") if "peer" not in chart.text
    ]
    assert lacking == ["tg2, -np 2, -t 1, -ub 3"] and len(shown.find("svg")) == 7


@pytest.mark.parametrize(
    ("is_ik", "tests", "flag"),
    [(False, ["pp4 @ d8", "tg2 @ d8"], ("-d", "8")), (True, ["tg2 @ d8"], ("-gp", "8,2"))],
)
def test_depth_in_each_dialect(compare, is_ik, tests, flag):
    done, rows, calls = compare("-d", 8, is_ik=is_ik)
    assert done.returncode == 0, done.stderr
    assert [row["test"] for row in rows] == tests and flag in calls[-1].items()
    assert (rows[-1]["n_prompt"], rows[-1]["n_depth"]) == (0, 8)
    assert ("cannot time a prompt at a depth" in done.stderr) == is_ik


@pytest.mark.parametrize("is_ik", [False, True])
def test_the_peer_gets_the_layers_that_fit(compare, emulated, is_ik):
    budgets = [3 * MIB, 4 * MIB, 1024 * MIB]
    flags = ("--vram-budget", ",".join(map(str, budgets)), "--mode", "offload")
    done, rows, calls = compare(*flags, program=emulated, is_ik=is_ik)
    assert done.returncode == 0, done.stderr
    assert [int(call["-ngl"]) for call in calls] == [row["n_gpu_layers"] for row in rows]
    layer = SPEC.n_bytes / SPEC.n_layers
    for row in rows[:-2]:  # it fits, and a few layers more would not
        assert row["vram_budget"] - 3 * layer < row["vram_layers"] * layer < row["vram_budget"]
        assert row["resident_share"] < 1 and "VRAM budget" in row["note"]
    assert (calls[-1]["-ngl"], calls[-1]["gpus"], rows[-1]["resident_share"]) == ("5", "0", 1)
    assert (rows[0]["backends"], rows[0]["device"], rows[0]["simulated"]) == ("CUDA", "Card", False)
    assert compare("-ngl", 1, program=emulated)[2][0]["-ngl"] == "1"


def test_penstock_holds_no_weights_meanwhile(compare, make_model):
    large = Spec(type="F32", n_layers=2, ffn_width=16384)
    small_kib = compare()[2][0]["parent_kib"]
    assert (
        compare(model=make_model(large))[2][0]["parent_kib"] - small_kib
    ) << 10 < large.n_bytes / 2


@pytest.mark.parametrize(
    ("shell", "words"),
    [
        ("echo loading >&2; echo no such type >&2; exit 3", "status 3; its last line was: no such"),
        ("kill -KILL $$", "was killed"),
        ("true", "gave no result"),
        (r"printf 'a\0b\377\033[2J'", "b\ufffd\ufffd[2J"),
        ("""echo '[{"n_prompt": 4, "n_gen": 0, "avg_ts": "fast"}, {"n_gen":'""", "gave no result"),
        ("""echo '[{"n_prompt": 9, "n_gen": 0, "avg_ts": 1, "stddev_ts": 0}]'""", "gave no result"),
        ("exec yes", "stopped after printing"),
    ],
)
def test_a_broken_peer_loses_no_row(compare, shell, words):
    done, rows, _ = compare("-t", "1,2", shell=shell)
    assert done.returncode == 1 and "4 of 8 tests failed" in done.stderr
    assert [words in row["error"] and row["avg_ts"] is None for row in rows] == [True] * 4


def test_the_peers_words_stay_text_in_markdown(compare):
    done, _, _ = compare(shell="echo '_a_ | <b> Q4_K [c](d)' >&2; exit 1", form="md")
    assert r"\_a\_ \| \<b\> Q4_K \[c\](d) |" in done.stdout


def test_a_path_that_the_peer_would_split_is_not_passed(compare, make_model, tmp_path):
    done, rows, calls = compare(model=shutil.copy(make_model(SPEC), tmp_path / "a,b.gguf"))
    assert (done.returncode, calls) == (1, []) and "comma" in rows[0]["error"]


@pytest.mark.parametrize("name", ["missing", ".", "text"])
def test_what_cannot_be_run_is_refused_first(penstock, make_model, tmp_path, name):
    (tmp_path / "text").touch()
    done = penstock("bench", "-m", make_model(SPEC), "--peer", tmp_path / name)
    assert (done.returncode, done.stdout) == (2, "") and "path of a llama-bench" in done.stderr
