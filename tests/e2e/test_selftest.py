"""`penstock selftest`, on the emulated GPU."""

import json
import os
import re
import shutil

import pytest
from support import BUILD
from test_verdict import Card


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
    assert re.findall(r"model +random (\w+)", done.stdout) == ["llama", "qwen4exp"]
    homes = "; ".join(f"{home} (4 layers): same bits" for home in ("VRAM", "RAM", "disk"))
    assert done.stdout.count(homes) == 2 and done.stderr.count("left out") <= 1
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
    assert not run["generated"] and report["qwen4_model"] is None
    assert run["homes"] == dict.fromkeys(("vram", "ram", "disk"), {"layers": 3, "same_bits": True})
    assert 0 < run["distance_from_cpu"] < 0.05
    assert [row["rows"] for row in run["passes"]] == [1, 4, 32, 33, 128]
    assert all(row["seconds"] > 0 for row in run["passes"])

    # Without mma the 33rd row brings in cuBLAS, and a run's cost model knows it.
    predicted = {row["rows"]: row["predicted_seconds"] for row in run["passes"]}
    assert predicted[33] > 1.2 * predicted[32]


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_fault_that_only_qwen4_meets_shows_in_its_logits(emulated, tmp_path, is_broken):
    """The checker misses it, and the only path that it passes is one that a Llama never takes."""
    card = Card(emulated, None, tmp_path)
    card.replay(judged="right attend-sparse", timed="1..1\nok 1")
    env = {"PENSTOCK_VERDICTS": None, "PENSTOCK_EMU_BREAK": "wmma" if is_broken else None}
    done = card.program("selftest", "--json", env=env)
    report = json.loads(done.stdout)
    assert done.returncode == is_broken
    assert report["failure"] == ("its logits are not the CPU's" if is_broken else None)
    assert report["model"]["distance_from_cpu"] < 0.05
    run = report["qwen4_model"]
    assert run.keys() == report["model"].keys() and run["architecture"] == "qwen4exp"
    assert run["distance_from_cpu"] > 0.1 if is_broken else run["distance_from_cpu"] < 0.05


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
