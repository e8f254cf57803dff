"""Upper bounds on what real models ask of the GPU, and checks of the counts themselves."""

import json
import sys
from collections import Counter as Sums
from dataclasses import replace

import numpy as np
import pytest
from counts import Counter, Counts

from bench.models import REAL_SHAPES, Spec
from bench.models.tensors import list_tensors

MIB = 1 << 20


@pytest.fixture
def counter(emulated, make_model):
    return Counter(emulated, make_model)


def matrices(spec):
    """Those that a dense model multiplies each row by."""
    return [t for t in list_tensors(spec) if len(t.shape) == 2 and t.name != "token_embd.weight"]


# The bounds


@pytest.mark.parametrize("model", ["8b", "70b"])
def test_launches_in_a_dense_layer_of_64_rows(counter, model):
    assert counter.per_layer("launches", model, 64) <= 16


@pytest.mark.parametrize("n_rows", [3, 8, 9, 16, 17, 32, 33, 64, 100, 128])
@pytest.mark.parametrize("model", ["8b", "70b"])
def test_a_matmul_of_up_to_128_rows_moves_its_weights_about_once(counter, model, n_rows):
    (prompt,) = counter.passes(model, n_rows)
    assert prompt["rows"] == n_rows and prompt.weight_traffic <= 1.2


@pytest.mark.parametrize(
    ("model", "vram", "most_submissions", "most_waits"),
    [
        ("8b", "80G", 350, 1),
        ("70b", "80G", 850, 1),
        ("70b", "12G", 850, 1),
        ("30b-a3b", "80G", 850, 49),
        ("35b-a3b", "80G", 920, 41),
    ],
)
def test_a_decoded_token(counter, model, vram, most_submissions, most_waits):
    for token in counter.passes(model, 8, n=3, vram=vram)[1:]:
        assert token["rows"] == 1
        assert token["submissions"] <= most_submissions and token["host_waits"] <= most_waits


def first_layers(model, n_layers):
    return replace(REAL_SHAPES[model], n_layers=n_layers, ngram_rows=1000)


@pytest.mark.parametrize(
    ("model", "n_layers", "most_launches", "most_waits", "most_kv_mib", "most_prompt_seconds"),
    [
        ("qwen4-35b", 8, 255, 9, 36, 0.57),
        ("glm-4.7-flash", 4, 100, 4, 37, 0.44),
        ("gemma-4-26b", 6, 180, 7, 73, 0.42),
        ("gemma-4-31b", 6, 102, 1, 145, 0.92),
        ("qwen3-coder-next", 4, 88, 5, 29, 0.20),
        ("muse-glimmer", 4, 67, 1, 29, 0.47),
    ],
)
def test_a_long_prompt_and_a_token_after_it(
    counter, model, n_layers, most_launches, most_waits, most_kv_mib, most_prompt_seconds
):
    prompt, token = counter.passes(first_layers(model, n_layers), 8192, n=2, vram="16G")
    assert prompt["host_waits"] <= 1 and prompt["virtual_seconds"] <= most_prompt_seconds
    assert token["launches"] <= most_launches and token["host_waits"] <= most_waits
    assert token["kv_bytes"] <= most_kv_mib * MIB and token.weight_traffic == 1
    assert token["vram_bytes"] <= 1.04 * (token["weight_bytes"] + token["kv_bytes"])


def test_with_sparse_attention_a_longer_context_adds_only_the_indexers_keys(counter):
    spec = first_layers("qwen4-35b", 4)  # one of which attends
    short, long = (counter.passes(spec, n, n=2, vram="16G")[-1] for n in (4096, 32768))
    n_listed = spec.n_picked + spec.index_ratio - 1
    slot_bytes = 2 * spec.n_kv_heads * spec.head * 2
    assert long.of("attention_sparse_tensor")["kv_bytes"] == n_listed * slot_bytes
    n_more_keys = (32768 - 4096) // spec.index_ratio
    assert long["kv_bytes"] - short["kv_bytes"] == n_more_keys * spec.index_head * 2
    assert long["launches"] == short["launches"]


def test_a_streamed_pass_waits_once_and_keeps_the_link_busy(counter):
    (prompt,) = counter.passes("70b", 64, "--preload", vram="12G")
    assert prompt["submissions"] <= 16 * 80 and prompt["host_waits"] <= 1
    link_seconds = counter.run.stats["plan"]["link_bytes"] / 25e9
    assert 0.95 * link_seconds < prompt["virtual_seconds"] < 1.05 * link_seconds


# The counts


def test_a_token_reads_each_weight_once_and_takes_that_long(counter):
    spec = REAL_SHAPES["8b"]
    n_bytes = sum(tensor.n_bytes for tensor in matrices(spec))
    n_weights = sum(np.prod(tensor.shape) for tensor in matrices(spec))
    env = {"PENSTOCK_EMU_VRAM_RATE": 1e10}
    token = counter.passes(spec, 8, n=2, env=env)[1]
    assert token["weight_bytes"] == token["stored_weight_bytes"] == n_bytes
    assert token.of("matvec")["multiply_adds"] == n_weights
    assert n_bytes < token["vram_bytes"] < 1.01 * n_bytes
    assert token["virtual_seconds"] == pytest.approx(n_bytes / 1e10, rel=0.02)


@pytest.mark.parametrize(("rate", "key"), [("RAM", "cpu_bytes"), ("CPU", "cpu_multiply_adds")])
def test_the_cpus_work_is_on_the_clock(counter, rate, key):
    spec = replace(REAL_SHAPES["8b"], n_layers=4)
    env = {f"PENSTOCK_EMU_{rate}_RATE": 1e8}
    token = counter.passes(spec, 8, "--mode", "offload", "-ngl", 0, n=2, env=env)[1]
    amounts = (t.n_bytes if rate == "RAM" else np.prod(t.shape) for t in matrices(spec))
    assert token[key] == pytest.approx(sum(amounts), rel=0.01)
    assert token["virtual_seconds"] == pytest.approx(token[key] / 1e8, rel=0.01)


def test_the_launchers_add_up(counter):
    report = counter.report("35b-a3b", 40, n=2)
    for part in (report, *report.passes):
        sums = sum(map(Sums, part["launchers"].values()), Sums())
        assert sums["launches"] > 0 and all(part[key] == sums[key] for key in sums)


SMALL = Spec(type="Q4_K_M", n_layers=1, context=256)
MIXTURE = {"arch": "qwen3moe", "n_experts": 6, "n_used": 2, "ffn_width": 256, "skew": 3}


def small_report(emulated, model, spec, n_rows, **settings):
    path = emulated.home / "report.json"
    env = {f"PENSTOCK_EMU_{name}": value for name, value in settings.items()}
    emulated.assume_rates(25e9, 1e9)
    emulated.generate(
        model, spec.prompt(n_rows), "--preload", n=2, env=env | {"PENSTOCK_EMU_REPORT": path}
    )
    return Counts(json.loads(path.read_text()))


@pytest.mark.parametrize(
    ("fields", "n_rows", "arch"),
    [
        *(({}, n_rows, arch) for n_rows in (3, 7, 20, 64, 130) for arch in (86, 61)),
        *(({"type": kind}, n_rows, 86) for kind in ("Q8_0", "F16", "F32") for n_rows in (20, 40)),
        *((MIXTURE, n_rows, 86) for n_rows in (7, 70, 250)),
    ],
)
def test_kernels_load_the_weights_that_they_are_charged_for(
    emulated, make_model, fields, n_rows, arch
):
    spec = replace(SMALL, **fields)
    report = small_report(emulated, make_model(spec), spec, n_rows, LOADS="on", ARCH=arch)
    assert report["weight_bytes"] > spec.n_bytes / 2
    assert bool(report.of("route")) == (fields is MIXTURE and n_rows > 7)
    for name, counts in report["launchers"].items():
        # A block's aligned loads may take a few bytes of its neighbour's rows.
        assert counts["loaded_weight_bytes"] == pytest.approx(counts["weight_bytes"], rel=0.01), (
            name
        )


@pytest.mark.parametrize("arch", ["llama", "qwen35"])
def test_dry_mode_counts_what_a_real_run_does(emulated, make_model, arch):
    spec = replace(SMALL, arch=arch, n_layers=2)
    wet, dry = (small_report(emulated, make_model(spec), spec, 40, DRY=dry) for dry in (0, 1))
    assert len(wet.passes) == 2
    for real, counted in zip(wet.passes, dry.passes, strict=True):
        assert counted == real | {"virtual_seconds": pytest.approx(real["virtual_seconds"])}


def test_a_dry_run_is_seeded_and_spreads_its_rows_over_the_experts(counter):
    spec = replace(REAL_SHAPES["35b-a3b"], n_layers=4)
    tokens = []
    for _ in range(2):
        prompt, *_ = counter.passes(spec, 1024, n=4)
        tokens.append(counter.run.tokens)
        assert np.isfinite(counter.run.logits).all()
        assert prompt["stored_weight_bytes"] > 0.99 * sum(
            t.n_bytes for t in list_tensors(spec) if t.name != "token_embd.weight"
        )
    assert tokens[0] == tokens[1] and len(set(tokens[0])) == 4


def test_a_dry_run_of_a_70b_takes_little_ram(counter):
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    counter.emulated.launcher = (sys.executable, "-S", "-c", meter)
    assert counter.report("70b", 64, n=2, vram="12G")["peak_pinned_bytes"] > 25e9
    assert int(counter.run.stderr.split()[-1]) << 10 < 1000 * MIB
