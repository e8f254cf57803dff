"""The scripts around the product: counting tests, and the benchmarks."""

import json
import os
import re
import sys

import numpy as np
import pytest
import quick
from browser import render
from commands import call, script
from support import BUILD, ROOT, need, relative_l2

from scripts import check
from scripts.check import changed_sources, tap_outcomes, verdict, with_status


@pytest.mark.parametrize(
    ("output", "result", "expected"),
    [
        ("1..2\nok 1 - a\nok 2 - b\n# ok - one\n1..1\nok 1 - c\n", "OK", "passed passed passed"),
        ("1..2\nok 1 - a\nnot ok 2 # SKIP b\n", "OK", "passed skipped"),
        ("1..2\nnot ok 1 - a\n# why\nok 2 - b\n# not ok - one\n", "FAIL", "failed passed"),
        ("1..2\nok 1 - a\n", "OK", "passed failed"),  # left early
        ("1..1\nok 1 - a\n", "FAIL", "passed failed"),  # a leak found at exit
        ("", "TIMEOUT", "failed"),
        ("no TAP here\n", "OK", "passed"),
    ],
)
def test_cases_are_counted_and_no_failure_is_lost(output, result, expected):
    assert [run.kind for run in tap_outcomes("test", "program", output, result)] == expected.split()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (("ok 1 - a", "ok 1 - a"), "1 passed, 0 failed, 0 skipped"),
        (("ok 1 - a", "ok 1 - b"), "2 passed, 0 failed, 0 skipped"),
        (("ok 1 - a", "not ok 1 - a", "ok 1 - a"), "0 passed, 1 failed, 0 skipped"),
        (("not ok 1 # SKIP a", "not ok 1 - a"), "0 passed, 1 failed, 0 skipped"),
        (("not ok 1 # SKIP a", "ok 1 - a"), "1 passed, 0 failed, 0 skipped"),
        (("not ok 1 # SKIP a", "not ok 1 # SKIP a"), "0 passed, 0 failed, 1 skipped"),
    ],
)
def test_the_runs_of_a_case_count_once(lines, expected):
    runs = (tap_outcomes(f"order-{i}", "program", line, "OK") for i, line in enumerate(lines))
    assert check.summary(sum(runs, [])) == expected


def test_end_to_end_cases_differ_by_more_than_order_or_instruction_set(tmp_path):
    names = ["a[q4-copy-first]", "a[q4-compute-first]", "a[q8-copy-first]", "b[avx2]", "b[avx512]"]
    names += ["c[avx2x]", "c[avx512x]"]
    cases = "".join(f'<testcase classname="file" name="{name}"/>' for name in names)
    failure = '<testcase classname="file" name="b[portable]"><failure/></testcase>'
    (tmp_path / "report.xml").write_text(f"<testsuite>{cases}{failure}</testsuite>")
    runs = check.junit_outcomes(tmp_path / "report.xml")
    assert check.summary(runs) == "4 passed, 1 failed, 0 skipped"


def test_the_summary_counts_cases_across_stages_and_names_the_failed_run(monkeypatch, capsys):
    plain = tap_outcomes("avx2", "kernels", "ok 1 - a\nok 2 - b", "OK")
    plain += tap_outcomes("other", "other", "ok 1 - a", "OK")
    sanitized = tap_outcomes("avx512", "kernels", "ok 1 - a\nnot ok 2 - b", "FAIL")
    monkeypatch.setitem(check.STAGES, "test", {"plain": lambda: plain, "ASan": lambda: sanitized})
    assert check.main("test") == 1
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "  FAILED avx512: b",
        "",
        "3 distinct cases in 5 runs",
        "2 passed, 1 failed, 0 skipped",
    ]


@pytest.mark.parametrize(("outcomes", "status"), [([verdict(True, "a")], 3), ([], 0)])
def test_a_broken_runner_is_a_failure(outcomes, status):
    assert with_status(outcomes, status, "runner")[-1][0] == "failed"


def test_every_row_of_the_quick_list_selects_a_test():
    done = call(sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "quick")
    selected = re.findall(r"^tests/e2e/test_(\w+)\.py::(.*)", done.stdout, re.MULTILINE)
    for file, patterns in quick.QUICK.items():
        for pattern in patterns:
            assert any(f == file and quick.matches(name, [pattern]) for f, name in selected), file
    assert not {"fault_sweep", "trained"} & {file for file, _ in selected}


def test_quick_tidies_what_changed_since_the_last_commit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = """git init -q; touch same.c edited.c deleted.c; echo ignored.c >.gitignore; git add .
        git -c user.name=a -c user.email=a@b commit -qm first; rm deleted.c; echo >edited.c
        touch staged.c new.c ignored.c new.h; git add staged.c"""
    assert call("sh", "-ec", steps, cwd=tmp_path).returncode == 0
    assert sorted(changed_sources("*.c")) == ["edited.c", "new.c", "staged.c"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_comparisons_refuse_what_is_not_finite(value):
    with pytest.raises(AssertionError):
        relative_l2([1, value], [1, 2])


@pytest.mark.parametrize("words", ["", "nonsense", "test now", "gpu bench", "bench nonsense"])
def test_wrong_usage(tmp_path, words):
    done = call(ROOT / "dev", *words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "usage:" in done.stderr


@pytest.fixture
def benchmark_script(tmp_path):
    """Runs one on the tiny shape. Its cache is in the build, since /tmp may not be on a disk."""

    def run(name, *options):
        options += ("--shape", "tiny", "--rounds", 1)
        cache = BUILD / "bench-cache"
        return call(sys.executable, "-m", f"bench.{name}", *options, PENSTOCK_DEV_CACHE=cache)

    return run


@pytest.mark.parametrize(
    ("name", "options", "n_verdicts"),
    [("disk", ("--layers", 24), 3), ("overlap", (), 3), ("experts", (), 2)],
)
def test_disk_benchmarks_reach_their_verdicts(benchmark_script, name, options, n_verdicts):
    probe = call(
        *("fio", "--name=probe", "--filename=penstock", "--readonly", "--size=4k"),
        *("--direct=1", "--ioengine=io_uring"),
        cwd=BUILD,
    )
    need(probe.returncode == 0, f"fio cannot use io_uring and O_DIRECT here: {probe.stderr}")
    done = benchmark_script(name, *options)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^(met|missed):", done.stdout, re.MULTILINE)) == n_verdicts


def test_the_batch_benchmark_reaches_its_verdicts(benchmark_script):
    done = benchmark_script("batch", "--layers", 24, "--types", "F16", "--sequences", 4)
    need("the reads reach a disk" not in done.stderr, f"{BUILD} is not on a disk with O_DIRECT")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^(met|missed):", done.stdout, re.MULTILINE)) == 6


def test_the_serve_benchmark_reaches_its_verdict(benchmark_script):
    done = benchmark_script("serve", "--layers", 24, "--type", "F16")
    need("the reads reach a disk" not in done.stderr, f"{BUILD} is not on a disk with O_DIRECT")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^(met|missed):", done.stdout, re.MULTILINE)) == 1


def test_the_prefill_benchmark_takes_the_peer_at_its_best(emulated, benchmark_script, tmp_path):
    peer = script(
        tmp_path / "peer",
        """case "$*" in
        *"-ub 512 "*) rate=300 ;;
        *"-ub 520 "*) echo out of memory >&2; exit 1 ;;
        *) rate=100 ;;
        esac
        echo "[{\\"backends\\": \\"CUDA\\", \\"avg_ts\\": $rate}]"
        """,
    )
    options = ("--device", "simulated-cuda", "--prompt", 520, "--peer", peer)
    done = benchmark_script("prefill", *options)
    assert done.returncode == 0, done.stderr
    assert "out of memory" in done.stdout and "tuned: -ub 512 -b 520" in done.stdout
    ours = float(re.search(r"^prompt +(\S+) tok/s", done.stdout, re.MULTILINE)[1])
    ratios = re.findall(r"([\d.]+) times the (?:tuned )?peer", done.stdout)
    assert list(map(float, ratios)) == pytest.approx([ours / 100, ours / 300], rel=0.01)


def test_the_resident_benchmark_takes_the_peer_at_its_best(emulated, benchmark_script, tmp_path):
    def answer(*rates):
        tests = zip((2, 9, 0), (0, 0, 1), rates, strict=True)
        rows = [{"n_prompt": p, "n_gen": n, "avg_ts": x, "backends": "CUDA"} for p, n, x in tests]
        return f"echo '{json.dumps(rows)}'"

    body = f'case "$*" in *"-fa 1"*) {answer(0.2, 100, 20)};; *) {answer(0.1, 200, 30)};; esac'
    peer = script(tmp_path / "peer", body)
    done = benchmark_script("resident", "--device", "simulated-cuda", "--peer", peer)
    assert done.returncode == 0, done.stderr
    ours = map(float, re.findall(r" penstock +(\S+) tok/s", done.stdout))
    expected = [100 * rate / best for rate, best in zip(ours, (0.2, 200, 30), strict=True)]
    shares = map(int, re.findall(r"times plain, (\d+)% of the peer", done.stdout))
    assert list(shares) == pytest.approx(expected, rel=0.01, abs=1)
    worst = re.search(r"prompts at worst (\S+)% of the peer, at pp9; target 100%", done.stdout)
    assert float(worst[1]) == pytest.approx(expected[1], rel=0.01, abs=0.1)


def test_a_poor_peer_loses_none_of_penstocks_rates(emulated, benchmark_script, tmp_path):
    peer = script(tmp_path / "peer", "exit 3")
    done = benchmark_script("resident", "--device", "simulated-cuda", "--peer", peer)
    assert done.returncode == 1 and "status 3" in done.stderr
    assert re.findall(r"^(\w+), in tok/s: pp2 ", done.stdout, re.MULTILINE) == ["penstock", "plain"]


@pytest.mark.parametrize(
    ("body", "words"),
    [("""echo '[{"backends": "CPU"}]'""", "does not use CUDA"), ("exit 3", "status 3")],
)
def test_the_prefill_benchmark_refuses_a_poor_peer(benchmark_script, tmp_path, body, words):
    peer = script(tmp_path / "peer", body)
    done = benchmark_script("prefill", "--device", "simulated-cuda", "--peer", peer)
    assert done.returncode == 1 and words in done.stderr


def test_the_sweep_covers_every_share_and_reports_a_broken_peer(benchmark_script, tmp_path):
    peer, path = script(tmp_path / "peer", "echo no model >&2; exit 3"), tmp_path / "sweep.html"
    done = benchmark_script("sweep", "--peer", peer, "--html", path)
    assert done.returncode == 1 and "failed with status 3" in done.stdout
    shares = [int(share) for share in re.findall(r"tg1 +(\d+)% resident", done.stdout)]
    assert shares == sorted(set(shares)) and (len(shares), shares[0], shares[-1]) == (5, 0, 100)
    assert len(render(path).find("svg")) == 5 + 2  # by share, and by test


def test_a_peer_without_avx_is_refused(benchmark_script, tmp_path):
    if os.uname().machine != "x86_64":
        pytest.skip("AVX is asked only of x86-64")
    done = benchmark_script("cpu", "--peer", script(tmp_path / "llama-bench", "exit 1"))
    assert done.returncode == 2
    assert "no AVX2" in done.stderr


def test_the_cpu_is_judged_against_the_faster_peer(benchmark_script, tmp_path):
    def answer(*rates):
        tests = [{"n_prompt": 2, "n_gen": 0}, {"n_prompt": 0, "n_gen": 16}]
        rows = [
            test | {"samples_ts": [1e-3, rate, rate], "build_commit": "none"}
            for test, rate in zip(tests, rates, strict=True)
        ]
        return f"echo '{json.dumps(rows)}'"

    body = f'case "$*" in *-mmp*) {answer(1e-3, 1e-3)};; *) {answer(1e-3, 1e12)};; esac'
    (tmp_path / "libggml-cpu.so").symlink_to(BUILD / "penstock")  # which has AVX2 kernels
    done = benchmark_script("cpu", "--peer", script(tmp_path / "llama-bench", body), "--prompt", 2)
    assert done.returncode == 0, done.stderr
    assert "met: pp2 " in done.stdout and "missed: tg16 at 0.0%" in done.stdout


def test_an_architecture_is_judged_against_the_faster_peer(benchmark_script, tmp_path):
    def peer(name, fast_test):
        rows = [
            {"n_prompt": p, "n_gen": n, "samples_ts": [1e12 if fast_test == (p, n) else 1e-3]}
            for p, n in ((4, 0), (32, 0), (256, 0), (0, 16))
        ]
        return "--peer", script(tmp_path / name, f"echo '{json.dumps(rows)}'")

    done = benchmark_script("architectures", *peer("a", (4, 0)), *peer("b", (0, 16)), "--depth", 40)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"missed: tiny d40 (\w+)", done.stdout) == ["pp4", "tg16"]
    assert re.findall(r"met: tiny d40 (\w+)", done.stdout) == ["pp256", "pp32"]
