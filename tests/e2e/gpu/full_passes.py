"""Passes of many rows on the GPU, against the CPU back end. Both steps run them."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from batch_jobs import Job, request
from oracle_cases import tolerance
from perplexity_cases import Q8_KV
from support import Program, relative_l2

from bench.common import n_cores
from bench.models import Spec

N_TILES, LONG_CONTEXT = 10, 8192
N_SHARED = 70  # two pages of KV, and part of a third


@dataclass
class Subject:
    gpu: Program
    cpu: Program
    spec: Spec
    model: Path
    tile: int  # -ub

    def compare(self, prompt, flags, gpu_flags):
        """Gives the GPU's run."""
        run = self.gpu.generate(self.model, prompt, *flags, *gpu_flags, n=3, timeout=240)
        expected = self.cpu.generate(self.model, prompt, *flags, timeout=240)
        assert relative_l2(run.logits, expected.logits) < tolerance(self.spec)
        return run


def quantised_kv(subject):
    """Whole tiles, and then one row, which takes the kernels of decoding."""
    prompt, placement = subject.spec.prompt(2 * subject.tile + 1), ("-ngl", 0, "-ub", subject.tile)
    run = subject.compare(prompt, ("-c", 512, *Q8_KV), placement)
    plain = subject.gpu.generate(subject.model, prompt, "-c", 512, *placement)
    assert run.logits.tobytes() != plain.logits.tobytes()


def spilling_budget(subject, prompt, flags):
    """The least budget takes one tile a pass. A little more takes several, by way of RAM."""
    bare = replace(subject.gpu, launcher=())  # a sanitizer would report the refusal
    flags = (*flags, "--vram-budget")
    least = bare.least_budget(subject.model, prompt, *flags, n=3)
    tile_bytes = subject.tile * subject.spec.width * 4
    for budget in (least + n_tiles * tile_bytes for n_tiles in (4, 8, 16, 32)):
        run = bare.generate(subject.model, prompt, *flags, budget, n=3)
        if run.stats["prefill"]["activation_bytes"]:
            return budget
    raise AssertionError(f"no budget near the least keeps activations in RAM: {run.stderr}")


def spill(subject, *kv_types):
    prompt = subject.spec.prompt(N_TILES * subject.tile)
    flags, tile = ("-c", LONG_CONTEXT, *kv_types), ("-ub", subject.tile)
    budget = spilling_budget(subject, prompt, (*flags, *tile))
    run = subject.compare(prompt, flags, (*tile, "--vram-budget", budget))
    prefill, decode = run.stats["prefill"], run.stats["decode"]
    assert min(prefill["kv_bytes"], prefill["activation_bytes"], decode["kv_bytes"]) > 0

    bare = replace(subject.gpu, launcher=())
    roomy = bare.generate(subject.model, prompt, *flags, *tile, "-ngl", 0, n=3)
    assert roomy.stats["prefill"]["activation_bytes"] == roomy.stats["decode"]["kv_bytes"] == 0
    assert run.logits.tobytes() == roomy.logits.tobytes()
    assert run.tokens == roomy.tokens


def kv_and_activations_in_ram(subject):
    spill(subject)


def quantised_kv_in_ram(subject):
    spill(subject, *Q8_KV)


def answer(program, model, bodies, *flags):
    """The response to each, in order."""
    job = Job(program, model, program.home / "requests", program.home / "results")
    lines = [request(i, temperature=0, logprobs=1, **body) for i, body in enumerate(bodies)]
    job.answer(lines, "--mode", "stream", "-t", n_cores(), *flags, timeout=240)
    responses = job.bodies()
    return [responses[str(i)] for i in range(len(bodies))]


def scores(responses):
    return np.array(
        [
            logprob
            for response in responses
            for logprob in response["choices"][0]["logprobs"]["token_logprobs"]
            if logprob is not None
        ]
    )


def batch_with_scores_and_prefixes(subject):
    draw = random.Random(0)
    prefix, *tails = (
        draw.choices(range(3, subject.spec.n_vocab), k=n) for n in (N_SHARED, 1, 5, 9)
    )
    scoring = [{"prompt": tail * 4, "max_tokens": 0, "echo": True} for tail in tails]
    sharing = [{"prompt": prefix + tail, "max_tokens": 3} for tail in tails]
    on_gpu = answer(subject.gpu, subject.model, scoring + sharing, "-ngl", 0, "-ub", subject.tile)
    on_cpu = answer(subject.cpu, subject.model, scoring + sharing)
    assert sum(r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in on_gpu[3:]) > 0

    # A near tie may part the two continuations, but not their first token's score.
    for actual, expected in zip(on_gpu[3:], on_cpu[3:], strict=True):
        assert len(scores([actual])) == 3
        assert abs(scores([actual])[0] - scores([expected])[0]) < 4 * tolerance(subject.spec)
    # Most of a log-probability is the size of the vocabulary, which would hide errors.
    actual, expected = scores(on_gpu[:3]), scores(on_cpu[:3])
    offset = expected.mean()
    assert relative_l2(actual - offset, expected - offset) < tolerance(subject.spec)


def follows_the_cpu(subject, prompt, tokens):
    """Each token must be the CPU's pick after those before it, or nearly tied with that. In a
    mixture one may be further off, since rounding can change an expert."""
    ids = json.loads(subject.cpu("tokenize", "-m", subject.model, "-p", prompt).stdout)
    whole, n = {"prompt": ids + tokens, "max_tokens": 0, "echo": True}, len(tokens)
    logprobs = answer(subject.cpu, subject.model, [whole])[0]["choices"][0]["logprobs"]
    best = [max(top.values()) for top in logprobs["top_logprobs"][-n:]]
    is_near = np.subtract(best, logprobs["token_logprobs"][-n:]) < 4 * tolerance(subject.spec)
    assert is_near.sum() >= n - bool(subject.spec.n_experts)


def tree_of_guesses(subject):
    """Too large for logits in the pass, and its paths cross into a new page of KV."""
    prompt, n = subject.spec.prompt(29), 8
    flags = ("-ngl", 0, "-md", subject.model, "--draft-nodes", 33)
    run = subject.gpu.generate(subject.model, prompt, *flags, n=n, timeout=240)
    assert run.stats["decode"]["passes"] < n - 1
    follows_the_cpu(subject, prompt, run.tokens)


CHECKS = (
    quantised_kv,
    kv_and_activations_in_ram,
    quantised_kv_in_ram,
    batch_with_scores_and_prefixes,
    tree_of_guesses,
)
