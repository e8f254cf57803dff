"""Machines that are worse than their data sheets. Real models run in the emulator's dry mode."""

import re
from dataclasses import replace

import pytest
from counts import GIB, Counter
from support import relative_l2

from bench.models import REAL_SHAPES, Spec

MIB = 1 << 20
SMALL = Spec(type="Q8_0")
SHORT_8B = replace(REAL_SHAPES["8b"], n_layers=8, n_vocab=32000)
SHORT_MOE = replace(REAL_SHAPES["30b-a3b"], n_layers=4, n_vocab=32000)


def emu(**settings):
    return {f"PENSTOCK_EMU_{name.upper()}": value for name, value in settings.items()}


@pytest.fixture
def counter(emulated, make_model):
    return Counter(emulated, make_model)


def test_a_full_card_has_room_for_what_cublas_takes_later(counter):
    """Experts fill VRAM to the last few megabytes, and the F16 weights go to cuBLAS."""
    model = replace(SHORT_MOE, type="F16")
    report = counter.report(model, 64, vram="3G", env=emu(lazy="on"))
    assert report.passes[0].of("cublas")["launches"] > 0
    assert report["peak_device_bytes"] > 3 * GIB - 700 * MIB


def test_a_quantised_model_leaves_cublas_no_room(counter):
    report = counter.report("30b-a3b", 64, vram="8G", env=emu(lazy="on"))
    assert not report.of("cublas") and report["peak_device_bytes"] > 8 * GIB - 300 * MIB


def test_a_full_card_has_room_for_the_page_tables_of_pinned_ram(counter):
    model = replace(REAL_SHAPES["30b-a3b"], types={"*_exps.weight": "F32"})
    report = counter.report(model, 3, vram="1G", env=emu(lazy="on"))
    assert report["peak_pinned_bytes"] > 100 * GIB and report["refused_pins"] == 0


@pytest.mark.parametrize("display", ["x11", "wayland", None])
def test_a_desktop_has_room_to_grow(counter, display):
    report = counter.report("30b-a3b", 2, vram="8G", env=emu(lazy="on", display=display))
    left = 8 * GIB - report["peak_device_bytes"]
    assert GIB <= left < 1.1 * GIB if display else left < 0.3 * GIB


def test_the_host_keeps_2_gib_of_its_ram(counter):
    report = counter.report("30b-a3b", 2, vram="4G", ram=12 * GIB)
    assert 9.5 * GIB < report["peak_pinned_bytes"] <= 10 * GIB


@pytest.mark.parametrize("flags", [(), ("--preload",)])
@pytest.mark.parametrize("model", [SHORT_8B, SHORT_MOE], ids=["dense", "moe"])
def test_pinning_stops_at_the_first_refusal(counter, model, flags):
    env = emu(wsl="on", pin_limit="500M")
    report = counter.report(model, 8, *flags, n=2, vram="1G", env=env)
    assert report["refused_pins"] == 1 and report["spilled_bytes"] == 0
    assert report["peak_pinned_bytes"] > 350 * MIB
    assert "pass through a small pinned buffer" in counter.run.stderr
    assert "activations" not in "".join(re.findall(r".*pinned buffer", counter.run.stderr))


def test_a_second_load_pins_its_buffers_after_a_refusal(emulated, make_model):
    flags = ("-p", 0, "-n", 2, "-r", 1, "-ngl", "0,1", "--mode", "stream", "-o", "json")
    model = make_model(SMALL, n_layers=6)
    done = emulated("bench", "-m", model, *flags, env=emu(pin_limit="2M"))
    assert done.returncode == 0 and done.stderr.count("of weights are pinned") == 2, done.stderr


def test_a_kv_cache_of_over_2_gb_is_pinned(counter):
    model = replace(SHORT_8B, context=1 << 17)
    report = counter.report(model, 8, "-c", 1 << 17, n=2, vram="2G")
    assert report["peak_pinned_bytes"] > 3 * GIB and report["refused_pins"] == 0
    assert counter.run.stats["decode"]["kv_bytes"] > 0


def predictions(counter, model, vram, **settings):
    counter.report(model, 256, "--preload", n=2, vram=vram, env=emu(**settings))
    return [counter.run.stats[phase]["predicted_seconds"] for phase in ("prefill", "decode")]


@pytest.mark.parametrize(
    ("model", "vram"),
    [(SHORT_8B, "8G"), (SHORT_8B, "1G"), (SHORT_MOE, "1G")],
    ids=["resident", "streamed", "moe"],
)
def test_rates_are_not_timed_at_idle_clocks(counter, model, vram):
    warm = predictions(counter, model, vram)
    assert predictions(counter, model, vram, idle_seconds=0.09) == pytest.approx(warm, rel=0.01)


def test_one_stalled_kernel_does_not_spoil_the_rates(counter):
    model = replace(SHORT_8B, n_layers=1, n_vocab=512)
    report = counter.report(model, 256, "--preload", n=2)
    n_before = report["launches"] - sum(one["launches"] for one in report.passes)
    steady = predictions(counter, model, "8G")
    for launch in range(1, n_before + 1, n_before // 12):
        assert predictions(counter, model, "8G", stall=launch) == pytest.approx(steady, rel=0.01)


@pytest.mark.parametrize(
    ("name", "has_tensor_cores"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", False),
        ("Quadro T1000", False),
        ("NVIDIA GeForce RTX 2060", True),
        ("Tesla T4", True),
    ],
)
def test_turing_cards_use_tensor_cores_only_if_they_have_them(counter, name, has_tensor_cores):
    (prompt,) = counter.passes(SHORT_8B, 64, env=emu(arch=75, name=name))
    assert bool(prompt.of("attention_tensor", "fused_mma")["launches"]) == has_tensor_cores


def test_short_waits_do_not_sleep(counter):
    def token(**settings):
        return counter.passes(SHORT_MOE, 2, n=2, env=emu(**settings))[1]

    quick, slow = token(wake_seconds=0), token(wake_seconds=1e-3)
    assert slow["host_waits"] > 0 and slow["host_sleeps"] == 0
    assert slow["virtual_seconds"] == pytest.approx(quick["virtual_seconds"])


def test_a_long_wait_sleeps(counter):
    token = counter.passes(SHORT_8B, 3, n=2, vram="1G")[1]
    assert token["virtual_seconds"] > 0.01
    assert (token["host_waits"], token["host_sleeps"]) == (1, 1)


def test_broken_tensor_cores_are_left_out_of_attention(emulated, make_model):
    model, prompt = make_model(SMALL), SMALL.prompt(40)
    sound = emulated.generate(model, prompt)
    broken = emulated.generate(model, prompt, env={"PENSTOCK_EMU_BREAK": "wmma"})
    assert "left out" in broken.stderr and "left out" not in sound.stderr
    assert relative_l2(broken.logits, sound.logits) < 0.05
