"""`penstock selftest`, on the emulated GPU."""

import json
import os
import shutil

import pytest
from support import BUILD


@pytest.fixture
def selftest(emulated, tmp_path):
    """It has a cache of its own, and must leave nothing in its temporary folder."""

    def run(*words, **env):
        done = emulated(
            "selftest", *words, env={"PENSTOCK_VERDICTS": None, "TMPDIR": tmp_path} | env
        )
        assert not list(tmp_path.iterdir())
        return done

    return run


def test_a_sound_card_passes_whatever_was_cached(selftest, emulated, tmp_path):
    cache = emulated.home / ".cache/penstock/verdicts"
    shutil.copytree(os.environ["PENSTOCK_VERDICTS"], cache, ignore=shutil.ignore_patterns(".*"))
    for file in cache.iterdir():
        file.write_text(file.read_text().replace('"right"', '"wrong"'))
    assert "mma (wrong" in emulated("plan", "--params", 1, env={"PENSTOCK_VERDICTS": None}).stderr

    done = selftest()
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines[0].startswith("simulated") and lines[-1] == "passed"
    assert ["mma", "right", "5+"] in [line.split() for line in lines]
    assert "VRAM (4 layers): same bits; RAM (4 layers): same bits; disk (4 layers)" in done.stdout
    for private in (emulated.home, tmp_path, BUILD):
        assert str(private) not in done.stdout
    assert not emulated("plan", "--params", 1, env={"PENSTOCK_VERDICTS": None}).stderr


def test_a_card_with_a_broken_path_fails_though_it_runs_without_it(selftest, make_model):
    model = make_model(type="Q8_0", n_layers=3)
    done = selftest("--json", "-m", model, PENSTOCK_EMU_BREAK="mma")
    assert done.returncode == 1 and "a fast path failed" in done.stderr
    assert str(model.parent) not in done.stdout
    report = json.loads(done.stdout)
    assert not report["passed"] and report["simulated"] and report["link"]["rate"] > 0
    assert (report["paths"]["mma"]["finding"], report["paths"]["mma"]["taken"]) == ("wrong", [])
    sound = report["paths"]["attend-rows"]
    assert sound["taken"] == sound["offered"] != []
    assert len(report["times"]["attention"]["seconds"]["attend-rows"]) == len(report["rows"])
    assert report["kernels"]["passed"] == report["kernels"]["cases"] > 700
    run = report["model"]
    assert run["homes"] == dict.fromkeys(("vram", "ram", "disk"), {"layers": 3, "same_bits": True})
    assert 0 < run["distance_from_cpu"] < 0.05
    assert [row["rows"] for row in run["passes"]] == [1, 4, 32, 33, 128]
    assert all(row["seconds"] > 0 for row in run["passes"])

    # Without mma the 33rd row brings in cuBLAS, and a run's cost model knows it.
    predicted = {row["rows"]: row["predicted_seconds"] for row in run["passes"]}
    assert predicted[33] > 1.2 * predicted[32]


def test_weights_used_before_they_arrive_show_as_other_bits(selftest):
    done = selftest(
        PENSTOCK_EMU_DROP_WAIT="compute",
        PENSTOCK_EMU_RACES="off",
        PENSTOCK_EMU_ORDER="compute-first",
    )
    assert done.returncode == 1 and "OTHER bits" in done.stdout
    assert done.stdout.endswith("FAILED: the same prompt gave different bits\n")


def test_without_a_gpu_it_says_so(selftest):
    done = selftest(CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "selftest needs a GPU, but CUDA_VISIBLE_DEVICES" in done.stderr
