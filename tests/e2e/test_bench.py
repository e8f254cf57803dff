"""penstock bench: its lists, its formats and its report. test_peer.py has --peer."""

import csv
import io
import itertools
import json
import random
import re
import shutil
import signal
import subprocess

import pytest
from browser import render

from bench.models import Spec

SPEC = Spec(type="Q8_0", width=64, ffn_width=128, n_layers=4)
QUICK = ("-p", 4, "-n", 2, "-r", 1)

pytestmark = pytest.mark.sanitized


@pytest.fixture
def bench(penstock, make_model):
    def call(*flags, program=penstock, **options):
        model = make_model(SPEC)
        return program("bench", "-m", model, "--device", program.device, *flags, **options)

    return call


def rows_of(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def table_of(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    cells = [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]
    assert all(re.fullmatch(r"-+:?", cell) for cell in cells[1])
    return [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]


def test_bench_has_llama_benchs_keys(bench):
    rows = rows_of(bench("-p", "8,40", "-n", 3, "-r", 2, "-o", "json"))
    assert [(row["n_prompt"], row["n_gen"]) for row in rows] == [(8, 0), (40, 0), (0, 3)]
    for row in rows:
        rates = [(row["n_prompt"] + row["n_gen"]) * 1e9 / ns for ns in row["samples_ns"]]
        assert row["samples_ts"] == pytest.approx(rates, rel=1e-3) and len(rates) == 2
        assert row["avg_ts"] == pytest.approx(sum(rates) / 2, rel=1e-3)
        assert row["stddev_ts"] == pytest.approx(abs(rates[0] - rates[1]) / 2**0.5, rel=0.05, abs=1)
        assert (row["model_size"], row["n_gpu_layers"]) == (SPEC.n_bytes, 0)
        assert row["device"].startswith("CPU") and row["predicted_ts"] > 0


def test_the_formats_agree(bench):
    flags = (*QUICK, "-t", "1,2", "-d", "0,5")
    rows = rows_of(bench(*flags, "-o", "json"))
    tests = ["pp4", "tg2", "pp4 @ d5", "tg2 @ d5"]
    expected = [(threads, test) for threads in "12" for test in tests]
    lines = [json.loads(line) for line in bench(*flags, "-o", "jsonl").stdout.splitlines()]
    records = list(csv.DictReader(io.StringIO(bench(*flags, "-o", "csv").stdout)))
    for results in (rows, lines, records):
        assert [(str(row["n_threads"]), row["test"]) for row in results] == expected
        assert all(f"{row['n_threads']} thread" in row["device"] for row in results)
    assert list(lines[0]) == list(rows[0])
    assert list(records[0]) == [key for key in rows[0] if not key.startswith("samples_")]

    table = table_of(bench(*flags).stdout)
    assert [(row["threads"], row["test"]) for row in table] == expected
    assert {"model", "size", "params", "backend", "ngl", "t/s", "predicted"} < set(table[0])
    assert "np" not in table[0] and table[0]["vram/ram/disk"] == "0/4/0"


def test_the_manual_has_every_key(bench, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/guide/bench.md").read_text()
    row = rows_of(bench(*QUICK, "-o", "json"))[0]
    assert [key for key in row if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    "words", [["1,2,4"], ["1", "-p", "2,0,4"], [" 1, 2 ,4"], ["1-4*2"], ["1-2,4"], ["1,2-5+2"]]
)
def test_spellings_of_a_list(bench, words):
    rows = rows_of(bench("-n", 0, "-r", 1, "-o", "json", "-p", *words))
    assert [row["n_prompt"] for row in rows] == [1, 2, 4]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *(
            (f"-p {text}", f"not '{text}'")
            for text in ("1,", ",1", "1,024", "4-1", "0-4*2", "1-33")
        ),
        ("--mode stream,fast", "auto|stream|offload"),
        ("--ram-budget 1G,2Q", "such as 512M"),
        ("-t 1,0", "from 1"),
        ("-t 1,99999", "-t takes at most"),
        ("-p 0 -n 0", "nothing to time"),
        ("-n 0 -np 2", "-np applies to generation"),
        ("-np 5000", "at most 4096"),
        ("-p 8 -n 0 -d 0,510", "518 tokens"),
        ("-t 1-32 -ub 1-32 -d 1-32", "32768 loads"),
        ("-t 1,2 --stats stats.json", "one load"),
        ("--html=", "empty"),
    ],
)
def test_wrong_usage(bench, flags, words, tmp_path):
    done = bench(*flags.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize("seed", range(4))
def test_every_combination_is_run_once(bench, seed):
    pick = random.Random(seed)
    lists = {
        flag: pick.sample(values, pick.randint(1, 2))
        for flag, values in {
            "-ub": (1, 3, 64),
            "-d": (0, 7, 33),
            "-np": (1, 2, 5),
            "-p": (1, 9),
            "-n": (1, 3),
        }.items()
    }
    flags = [word for flag, values in lists.items() for word in (flag, ",".join(map(str, values)))]
    rows = rows_of(bench(*flags, "-r", 2, "-o", "json"))
    tests = [(1, p, 0) for p in lists["-p"]]
    tests += [(np, 0, n) for np in lists["-np"] for n in lists["-n"]]
    expected = [(ub, d, *t) for ub, d, t in itertools.product(lists["-ub"], lists["-d"], tests)]
    keys = ("asked_ubatch", "n_depth", "n_parallel", "n_prompt", "n_gen")
    assert sorted(tuple(row[key] for key in keys) for row in rows) == sorted(expected)
    for row in rows:
        assert row["passes"] == 2 * max(row["n_gen"], 1)  # however many sequences
        n_tokens = row["n_prompt"] + row["n_gen"] * row["n_parallel"]
        assert row["samples_ts"][0] * row["samples_ns"][0] == pytest.approx(
            n_tokens * 1e9, rel=1e-3
        )


def test_each_mode_moves_its_own_bytes(bench, emulated):
    flags = ("--mode", "stream,offload", "-ngl", "1,all", "-np", "1,3", "-p", 0, "-n", 2, "-r", 2)
    rows = rows_of(bench(*flags, "-o", "json", program=emulated))
    assert [(row["n_gpu_layers"], row["mode"], row["n_parallel"]) for row in rows] == list(
        itertools.product((1, 5), ("stream", "offload"), (1, 3))
    )
    stream, wide, offload = rows[:3]
    assert stream["link_bytes"] == wide["link_bytes"] == offload["cpu_bytes"] > 0
    assert stream["cpu_bytes"] == offload["link_bytes"] == offload["link_utilisation"] == 0
    assert (stream["vram_layers"], stream["ram_layers"], stream["disk_layers"]) == (1, 3, 0)
    assert 0.15 < stream["resident_share"] == offload["resident_share"] < 0.25
    assert all(row["resident_share"] == 1 and not row["link_bytes"] for row in rows[4:])
    assert all(row["simulated"] and "simulated" in row["backends"] for row in rows)


def test_link_utilisation_is_of_the_links_rate(bench, emulated):
    flags = ("--mode", "stream", "-ngl", 0, "-p", 0, "-n", 4, "-r", 2, "-o", "json")
    (row,) = rows_of(bench(*flags, program=emulated, env={"PENSTOCK_EMU_LINK_RATE": 1e9}))
    assert row["link_utilisation"] == pytest.approx(row["link_bytes"] / row["seconds"] / 1e9, 0.02)


def test_autos_change_of_guests_is_not_timed(bench, emulated):
    flags = ("-p", 300, "-n", 3, "-r", 1, "-o", "json", "--vram-budget")
    refusal = bench(*flags, 1, "--mode", "stream", program=emulated).stderr
    least = re.search(r"least that works is --vram-budget (\w+)", refusal)[1]
    emulated.assume_rates(link_rate=1e9, cpu_rate=1e11)
    prompt, generation = rows_of(bench(*flags, least, program=emulated))
    assert generation["resident_share"] > prompt["resident_share"]  # so it has guests
    assert prompt["link_bytes"] > 0 and generation["link_bytes"] == 0


def test_what_does_not_fit_costs_only_its_own_rows(bench):
    flags = (*QUICK, "--ram-budget", "1G,1K,2G")
    done = bench(*flags, "-o", "json")
    rows = rows_of(done, status=1)
    assert [row["avg_ts"] is None for row in rows] == [False, False, True, True, False, False]
    assert "least that works" in rows[2]["error"] and rows[2]["ram_budget"] == 1024
    assert "2 of 6 tests failed" in done.stderr
    assert "least that works" in table_of(bench(*flags).stdout)[3]["t/s"]


def test_a_fault_of_the_gpu_costs_only_its_load(bench, emulated, tmp_path):
    flags = (*QUICK, "--mode", "stream", "-ngl", "0,1", "-o", "json")
    counts = tmp_path / "counts.json"
    rows_of(bench(*flags, program=emulated, env={"PENSTOCK_EMU_REPORT": counts}))
    n_calls = json.loads(counts.read_text())["fallible_calls"]
    outcomes = set()
    for share in (0.1, 0.2, 0.3, 0.4):  # the first load streams more, so makes over half of them
        done = bench(*flags, program=emulated, env={"PENSTOCK_EMU_FAIL": int(share * n_calls)})
        failed = [row["error"] is not None for row in json.loads(done.stdout)]
        assert failed[2:] == [False, False] and done.returncode == failed[1]
        outcomes.add(done.returncode)
    assert 1 in outcomes  # not always: a refusal to pin is survived


@pytest.mark.parametrize("form", ["json", "jsonl", "csv", "md"])
def test_rows_survive_an_interruption(penstock, make_model, tmp_path, form):
    """The peer runs after the first depth's rows, and says when."""
    peer, page = tmp_path / "peer", tmp_path / "page.html"
    peer.write_text("#!/bin/sh\nkill -INT $PPID\nexec sleep 600\n")
    peer.chmod(0o755)
    flags = (*QUICK, "-d", "0,1", "--peer", peer, "-o", form, "--html", page)
    done = penstock("bench", "-m", make_model(SPEC), "--device", "cpu", *flags)
    read = {
        "json": json.loads,
        "jsonl": lambda text: list(map(json.loads, text.splitlines())),
        "csv": lambda text: list(csv.DictReader(io.StringIO(text))),
        "md": table_of,
    }
    assert done.returncode == 130
    assert [row["test"] for row in read[form](done.stdout)] == ["pp4", "tg2"]
    assert "tg2" in page.read_text()


def test_an_interrupted_test_leaves_no_row(penstock, make_model):
    flags = ("--device", "cpu", "-p", 1, "-n", "500,500,500", "-r", 1000, "-o", "jsonl")
    command = penstock.command("bench", "-m", make_model(SPEC), *flags, "-t", 1)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=penstock.environment()) as child:
        first = json.loads(child.stdout.readline())
        child.send_signal(signal.SIGINT)
        assert (first["test"], child.stdout.read(), child.wait()) == ("pp1", b"", 130)


@pytest.mark.parametrize("lead", "=+@")
def test_a_file_name_stays_text_in_csv(penstock, make_model, tmp_path, lead):
    name = lead + 'a,"b"\n\x1b.gguf'
    shutil.copy(make_model(SPEC), tmp_path / name)
    done = penstock("bench", "-m", name, "--device", "cpu", *QUICK, "-o", "csv", cwd=tmp_path)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [row["model_filename"] for row in rows] == ["'" + name.replace("\x1b", "\ufffd")] * 2
    assert "\x1b" not in done.stderr


def test_the_report_has_each_point_over_its_curve(emulated, make_model, tmp_path):
    model, path = tmp_path / "<img src=x>&.gguf", tmp_path / "report.html"
    shutil.copy(make_model(SPEC), model)
    lists = ("--mode", "stream,offload", "-ngl", "0,2", "-np", "1,2", "-p", "4,8", "-n", 1)
    done = emulated("bench", "-m", model, *lists, "-r", 1, "-o", "json", "--html", path)
    rows, page = rows_of(done), render(path)
    assert page.find("h1")[0].text == f"Benchmark of {model.name} (simulated)"
    table = page.find("table")[0].rows()
    assert [(row["mode"], row["test"]) for row in table] == [(r["mode"], r["test"]) for r in rows]

    charts = {chart.find("title")[0].text: chart for chart in page.find("svg")}
    assert len(charts) == 2 + 2 + 4  # rows and sequences for each -ngl; share for each test
    for title, xs, chosen in (
        (
            "0% resident, -ngl 0",
            [1, 4, 8],
            lambda r: (r["n_gpu_layers"], r["n_parallel"]) == (0, 1),
        ),
        ("tg1, -ngl 2", [1, 2], lambda r: r["n_gpu_layers"] == 2 and r["n_gen"]),
    ):
        points = [mark.text for mark in charts[title].find("path", "mark") if mark.text]
        found = [re.fullmatch(r"stream: (\S+) at (\d+)", point) for point in points[: len(xs)]]
        rates = sorted(row["avg_ts"] for row in rows if row["mode"] == "stream" and chosen(row))
        assert [int(point[2]) for point in found] == xs and len(points) == 2 * len(xs)
        assert sorted(float(point[1]) for point in found) == pytest.approx(rates, rel=0.006)
        curves = [line.attributes["d"] for line in charts[title].find("path", "line")]
        assert [curve.count("L") >= len(xs) - 1 for curve in curves] == [True, True]


def test_a_report_that_cannot_be_written_is_refused_first(bench, make_model, tmp_path):
    for path, words in ((tmp_path / "no" / "x", "cannot write"), (make_model(SPEC), "is a model")):
        done = bench(*QUICK, "--html", path)
        assert done.returncode and not done.stdout and words in done.stderr
