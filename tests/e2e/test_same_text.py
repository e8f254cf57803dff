"""What docs/guide/reproducibility.md promises."""

import json
import random
import re
from dataclasses import replace

import pytest
from batch_jobs import Job, request
from expert_caches import budget_for, same_results, stored
from support import POLICIES

from bench.models import ARCHITECTURES, GROUPS, SHORT_ORIGINAL, Spec

N_TOKENS = 40
N_TRIALS = 5  # for each architecture, in floats and again quantised
TYPES = {
    "floats": ("F32", "F16", "BF16"),
    "quantised": ("Q8_0", "Q4_0", "Q4_K_M", "Q5_K", "IQ4_NL", "MXFP4"),
}
MIXTURE = {"n_experts": 6, "n_used": 2}
SUBJECTS = {
    name: Spec(arch=name, ffn_width=256, context=2048, **(MIXTURE if arch.sparse else {}))
    for name, arch in ARCHITECTURES.items()
}
SUBJECTS["mixtral"] = replace(SUBJECTS["llama"], **MIXTURE)
SUBJECTS["own-draft"] = replace(SUBJECTS["qwen35"], mtp=True, delta_head=48, n_value_heads=16)
SUBJECTS["gemma3"] = replace(SUBJECTS["gemma3"], metadata={".attention.sliding_window_pattern": 2})
SUBJECTS["mistral3"] = replace(SUBJECTS["mistral3"], metadata=SHORT_ORIGINAL)
SUBJECTS["glm4moe-draft"] = replace(
    SUBJECTS["glm4moe"], n_experts=8, head_norms=True, mtp=True, metadata=GROUPS
)
SUBJECTS["qwen4exp"] = replace(SUBJECTS["qwen4exp"], merged=True, mtp=True)
SUBJECTS["gemma4-moe"] = replace(SUBJECTS["gemma4"], fused_gate_up=True, **MIXTURE)
SUBJECTS["deepseek2"] = replace(SUBJECTS["deepseek2"], mtp=True)


def draw_requests(rng):
    """They share prefixes and repeat themselves. The longest is shared among threads."""
    text = [token for _ in range(130) for token in rng.choices(range(256), k=3) * 3]
    lengths = (
        rng.randint(1, 30),
        rng.randint(90, 130),
        rng.randint(90, 260),
        rng.choice((rng.randint(490, 520), rng.randint(1000, 1160))),
    )
    return [
        request(
            i,
            [*text[:length], i],
            max_tokens=N_TOKENS,
            temperature=rng.choice((0, 0.8)),
            seed=rng.randrange(1000),
            logprobs=5,
            echo=i == 1,
        )
        for i, length in enumerate(lengths)
    ]


def choices(job, lines, *flags):
    """A log-probability has all the digits of its float, and depends on every logit."""
    job.output.unlink(missing_ok=True)
    job.write(lines).run("--stats", job.output.with_name("stats"), *flags)
    return {key: body["choices"] for key, body in job.bodies().items()}


def draw_budget(rng, job, flags):
    """From the least that works, where the weights stream, to room for half of them."""
    job.output.unlink(missing_ok=True)
    refusal = job.run(*flags, "--ram-budget", 1, status=1).stderr
    least = re.search(r"the least that works is --ram-budget (\d+)([KM])", refusal)
    least = int(least[1]) << {"K": 10, "M": 20}[least[2]]
    return "--ram-budget", least + rng.randrange(job.model.stat().st_size // 2)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("name", SUBJECTS)
def test_on_the_cpu_nothing_but_the_request_changes_a_bit(penstock, make_model, name, kind):
    rng = random.Random(f"{name} {kind}")
    spec = replace(SUBJECTS[name], type=rng.choice(TYPES[kind]), window=rng.choice((3, 24, 150)))
    job = Job(penstock, make_model(spec), penstock.home / "in", penstock.home / "out")
    kv = ("-ctk", rng.choice(("f16", "q8_0")), "-ctv", rng.choice(("f16", "q8_0")))
    lines, alone = draw_requests(rng), {}
    for line in lines:
        alone |= choices(job, [line], *kv, "--no-draft")

    drafts = [
        ("-md", job.model),
        ("-md", make_model(spec, type="Q4_0")),
        ("-md", make_model(spec, seed=1, n_layers=1, n_dense=0, mtp=False)),
        (),
    ]
    for trial in range(N_TRIALS):
        nodes = rng.choice((rng.randint(1, 12), rng.randint(13, 90), rng.randint(91, 400)))
        flags = (*kv, *drafts[trial % len(drafts)], "-np", rng.randint(2, 4) if trial else 1)
        flags += ("-t", rng.randint(1, 3), "-ub", rng.choice((7, 48, 128, 512)))
        flags += ("--draft-nodes", nodes) if trial != 1 else ()
        job.write(rng.sample(lines, len(lines)))
        flags += draw_budget(rng, job, flags) if rng.randrange(2) else ()
        assert choices(job, job.input.read_text().splitlines(), *flags) == alone, flags
        decode = json.loads(job.output.with_name("stats").read_text())["decode"]
        assert trial or decode["passes"] < decode["tokens"], "no guess was accepted"


def sample(program, model, *flags, n, env=None):
    """The tokens, the prompt's logits, and what each pass gave."""
    stats, logits = program.home / "stats", program.home / "logits"
    done = program(
        *("run", "-m", model, "-p", "abcabcab", "-n", n, "-s", 7, "--ignore-eos"),
        *("--device", program.device, "--stats", stats, "--save-logits", logits, *flags),
        env=env,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(stats.read_text()) | {"logits": logits.read_bytes()}


def course(run):
    return run["tokens"], run["logits"], run["pass_tokens"], run["decode"]["drafted"]


def test_the_same_seed_gives_one_text_and_one_number_of_guesses(penstock, make_model):
    model = make_model(type="Q4_0")
    flags = ("-md", make_model(type="Q8_0"), "--ram-budget", "16M")
    plain = sample(penstock, model, "--no-draft", n=200)
    assert all(
        sample(penstock, model, *flags, n=200)["tokens"] == plain["tokens"] for _ in range(3)
    )

    penstock.assume_rates(link_rate=1e9, cpu_rate=1e8, product_rate=1e10)
    flags = ("-md", make_model(type="F16", n_layers=1))
    first, *others = (sample(penstock, make_model(), *flags, n=200) for _ in range(6))
    assert first["decode"]["drafted"] > 0
    assert all(course(other) == course(first) for other in others)


@pytest.mark.parametrize("mode", ["stream", "auto"])
def test_on_a_gpu_the_clock_changes_nothing(emulated, make_model, mode):
    """The second run finds the link and the kernels at quite other speeds than the first timed."""
    spec = Spec(type="Q4_0", width=64, ffn_width=128, n_heads=2, n_kv_heads=1)
    flags = ("-md", make_model(spec, type="Q8_0"), "-ngl", 0, "--mode", mode)
    slow_link = {"PENSTOCK_EMU_LINK_RATE": 1e5, "PENSTOCK_EMU_KERNEL_SECONDS": 1e-4}
    slow_kernels = {"PENSTOCK_EMU_LINK_RATE": 1e12, "PENSTOCK_EMU_KERNEL_SECONDS": 1e-1}
    runs = [sample(emulated, make_model(spec), *flags, n=12, env=slow_link)]
    runs += [sample(emulated, make_model(spec), *flags, n=12, env=slow_kernels)]
    assert course(runs[0]) == course(runs[1])

    for path in emulated.home.glob(".cache/penstock/rates/*.json"):
        path.write_text("{")
    anew = sample(emulated, make_model(spec), *flags, n=12, env=slow_kernels)
    assert course(anew) != course(runs[0]), "these speeds should lead to other choices"
    assert course(sample(emulated, make_model(spec), *flags, n=12, env=slow_link)) == course(anew)


@pytest.mark.parametrize(
    ("arch", "kind", "paths_off"),
    [("qwen3moe", "Q4_0", ""), ("gpt-oss", "MXFP4", "all"), ("llama", "F16", "")],
)
@pytest.mark.parametrize(("mode", "order"), list(zip(["offload", "auto"], POLICIES, strict=True)))
def test_on_a_gpu_the_last_runs_experts_change_nothing(
    emulated, make_model, monkeypatch, arch, kind, paths_off, mode, order
):
    """Without fast paths, cuBLAS would take the experts that have over 32 rows."""
    spec = Spec(arch, kind, n_layers=1, width=128, ffn_width=128, n_experts=12, n_used=4)
    model, prompt = make_model(spec), spec.prompt(110)
    monkeypatch.setenv("PENSTOCK_PATHS_OFF", paths_off)
    env = {"PENSTOCK_EMU_ORDER": order}
    emulated.assume_rates(link_rate=1e6, cpu_rate=1e12)
    flags = ("--mode", mode, *budget_for(emulated, model, prompt, 0.6, "vram", "--mode", mode, n=3))
    first = emulated.generate(model, prompt, *flags, n=3, env=env)
    found = first.stats["prefill"]["experts"]["found"]
    assert found["vram"] > 0 and found["ram"] > 0
    for counts in (list(range(12)), list(range(12))[::-1]):
        for path in stored(emulated):
            path.write_text(json.dumps(json.loads(path.read_text()) | {"counts": counts}))
        again = emulated.generate(model, prompt, *flags, n=3, env=env)
        assert same_results(again, first)
        assert again.stats["experts"]["started_warm"] == (kind != "F16")
