"""A mixture of experts on the GPU, with caches of every size. Both steps run these."""

from dataclasses import replace

from mixture_cases import N_PROMPTS, prompts
from oracle_cases import tolerance
from support import relative_l2

CONTEXT = ("-c", 512)


def matches_the_cpu(gpu, cpu, spec, model, n_rows, *flags):
    """Most prompts must: rounding can settle a near tie between two experts either way."""
    errors = []
    for prompt in prompts(spec, n_rows):
        run = gpu.generate(model, prompt, *CONTEXT, *flags, n=2, timeout=240)
        expected = cpu.generate(model, prompt, *CONTEXT, timeout=240)
        errors.append(relative_l2(run.logits, expected.logits))
        if sum(error < tolerance(spec) for error in errors) > N_PROMPTS // 2:
            return
    raise AssertionError(f"the errors are {errors}")


def caches_change_no_bit(gpu, spec, model, n_rows, n):
    """Nearly all from the disk through one slot, and half from RAM, against all in VRAM."""
    prompt, bare = spec.prompt(n_rows), replace(gpu, launcher=())
    whole = bare.generate(model, prompt, *CONTEXT, n=n)
    assert whole.stats["decode"]["link_bytes"] == 0

    def least(*flags):
        return *flags, bare.least_budget(model, prompt, *CONTEXT, *flags, n=n)

    vram = least("--ring-depth", 1, "--vram-budget")
    half = ("--vram-budget", (vram[-1] + whole.stats["plan"]["vram_bytes"]) // 2)
    for flags, tiers in ((least(*vram, "--ram-budget"), ["disk"]), (half, ["vram", "ram"])):
        run = gpu.generate(model, prompt, *CONTEXT, *flags, n=n, timeout=240)
        assert all(run.stats["decode"]["experts"]["found"][tier] for tier in tiers)
        assert run.logits.tobytes() == whole.logits.tobytes()
        assert run.tokens == whole.tokens
