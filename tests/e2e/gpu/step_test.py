"""`./dev gpu test`: what only a real card can confirm."""

import architecture_cases
import numpy as np
import pytest
from full_passes import CHECKS, Subject
from hybrids import speculation_follows_the_cpu
from kernel_families import failing_families
from mixtures import caches_change_no_bit, matches_the_cpu
from oracle_cases import CASES, FEW_ROWS, MANY_ROWS, tolerance
from support import FIXTURES, relative_l2
from test_architecture_oracle import check_close


def on_a_card(*values, id=None):
    return pytest.param(*values, marks=pytest.mark.card_only, id=id)


@pytest.mark.parametrize("paths", ["all", "none"])
@pytest.mark.parametrize("cases", ["awkward", "wide"])
def test_kernels_match_the_reference(check_kernels, device, cases, paths):
    options = ("--module", device.module, "--paths", paths, *["--wide"] * (cases == "wide"))
    assert not failing_families(check_kernels, options, "norm/" if device.simulated else "")


@pytest.mark.parametrize(
    "name",
    [name if name == "mixed" else on_a_card(name) for name in CASES],
)
def test_small_models_match_llama_cpp(gpu, make_model, name):
    spec, recorded = CASES[name], np.load(FIXTURES / "llama_cpp.npz")
    for n in (FEW_ROWS, MANY_ROWS):
        run = gpu.generate(make_model(spec), spec.prompt(n), "-ngl", 0)
        assert relative_l2(run.logits, recorded[f"{name} {n} logits"]) < tolerance(spec)


@pytest.mark.parametrize(
    "name",
    [name if name == "mistral3" else on_a_card(name) for name in architecture_cases.CASES],
)
def test_small_models_match_both_oracles(gpu, make_model, name):
    for n in architecture_cases.LENGTHS:
        check_close(gpu, make_model(architecture_cases.CASES[name]), name, n, "-ngl", 0)


@pytest.mark.parametrize(
    ("n_rows", "tile"),
    [(3, 1), (FEW_ROWS, 512), on_a_card(300, 128)],
)
def test_real_widths_match_the_cpu(gpu, penstock, device, wide_spec, wide_model, n_rows, tile):
    prompt = wide_spec.prompt(n_rows)
    run = gpu.generate(wide_model, prompt, "-c", 512, "-ngl", 1, "-ub", tile)
    assert run.stats["simulated"] == device.simulated
    expected = penstock.generate(wide_model, prompt, "-c", 512, timeout=240)
    assert relative_l2(run.logits, expected.logits) < tolerance(wide_spec)


@pytest.mark.parametrize("n_rows", [FEW_ROWS, on_a_card(300)])
def test_homes_and_ring_depth_change_no_bit(gpu, wide_spec, wide_model, n_rows):
    prompt, context = wide_spec.prompt(n_rows), ("-c", 512)

    def generate(*flags):
        return gpu.generate(wide_model, prompt, *context, *flags, n=4)

    tight = ("-ngl", 0, "--ram-budget")
    from_disk = generate(*tight, gpu.least_budget(wide_model, prompt, *context, *tight, n=4))
    assert from_disk.stats["decode"]["disk_bytes"] > 0
    runs = [from_disk, generate("-ngl", 1)]
    runs += [generate("-ngl", 0, "--ring-depth", depth) for depth in (1, 2, 4)]

    # A card too small to hold it all still gives another placement to compare with.
    fullest = generate()
    for run in runs:
        decode, plan = run.stats["decode"], run.stats["plan"]
        assert decode["link_bytes"] == decode["passes"] * plan["link_bytes"]
        assert plan["link_bytes"] > fullest.stats["plan"]["link_bytes"]
        assert np.isfinite(run.logits).all()
        assert run.logits.tobytes() == fullest.logits.tobytes()
        assert run.tokens == fullest.tokens


@pytest.mark.parametrize("mode", ["offload", "auto"])
def test_the_cpu_beside_the_gpu_matches_streaming(gpu, wide_spec, wide_model, mode):
    flags = (wide_spec.prompt(FEW_ROWS), "-c", 64, "-ngl", 1)
    run = gpu.generate(wide_model, *flags, "--mode", mode, n=3)
    assert mode == "auto" or run.stats["decode"]["cpu_bytes"] > 0
    assert relative_l2(run.logits, gpu.generate(wide_model, *flags).logits) < tolerance(wide_spec)


@pytest.mark.parametrize("check", CHECKS)
def test_full_passes_match_the_cpu(gpu, penstock, device, wide_spec, wide_model, check):
    check(Subject(gpu, penstock, wide_spec, wide_model, tile=4 if device.simulated else 32))


@pytest.mark.parametrize(
    ("n_rows", "flags"),
    [
        pytest.param(FEW_ROWS, (), id="resident-few"),
        on_a_card(300, (), id="resident"),
        on_a_card(300, ("-cmoe",), id="streamed"),
        on_a_card(40, ("-cmoe", "--mode", "auto")),
        on_a_card(40, ("-ncmoe", 2, "--mode", "offload")),
    ],
)
def test_a_mixture_matches_the_cpu(gpu, penstock, wide_mixture, n_rows, flags):
    matches_the_cpu(gpu, penstock, *wide_mixture, n_rows, *flags)


@pytest.mark.parametrize(("n_rows", "n"), [(FEW_ROWS, 4), on_a_card(300, 64)])
def test_caches_of_experts_change_no_bit(gpu, wide_mixture, n_rows, n):
    caches_change_no_bit(gpu, *wide_mixture, n_rows, n)


@pytest.mark.parametrize(
    ("n_rows", "flags"),
    [
        pytest.param(FEW_ROWS, ("-ngl", 1, "-ub", 4), id="few"),
        on_a_card(300, ("-ngl", 0), id="streamed"),
        on_a_card(161, ("-ngl", 1, "-ub", 80)),
        on_a_card(40, ("-ngl", 1, "--mode", "auto")),
        on_a_card(40, ("-ngl", 1, "--mode", "offload")),
    ],
)
def test_states_and_windows_match_the_cpu(hybrid, n_rows, flags):
    """On a card, the longer prompts pass gpt-oss's window and the limit of Qwen4's indexer.
    One ends in a tile of one row."""
    if hybrid.spec.n_experts:
        matches_the_cpu(hybrid.gpu, hybrid.cpu, hybrid.spec, hybrid.model, n_rows, *flags)
    else:
        hybrid.compare(hybrid.spec.prompt(n_rows), ("-c", 512), flags)


@pytest.mark.parametrize("mode", ["stream", *(on_a_card(m) for m in ("auto", "offload"))])
def test_speculation_with_states_and_windows(hybrid, device, mode):
    n_rows = FEW_ROWS if device.simulated else 157  # paths cross into a new page, past the window
    speculation_follows_the_cpu(hybrid, n_rows, "-ngl", 1, "--mode", mode)
