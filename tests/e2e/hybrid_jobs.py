"""Greedy batches of token ids, for comparing one way of running a hybrid with another."""

import json
import random
from dataclasses import dataclass

import numpy as np
from batch_jobs import Job, request

# In nats. Rounding KV to F16 in another order gives under a tenth of this.
TOLERANCE = 0.01


def draw(length, seed=0, n_vocab=256):
    return random.Random(f"{length} {seed}").choices(range(n_vocab), k=length)


@dataclass
class Answers:
    logprobs: list  # OpenAI's object, for each prompt
    stats: dict
    stderr: str

    @property
    def tokens(self):
        return [each["tokens"] for each in self.logprobs]


def answer(program, model, prompts, *flags, n, env=None, **fields):
    job = Job(program, model, program.home / "in", program.home / "out")
    fields |= {"max_tokens": n, "temperature": 0, "logprobs": 0}
    job.output.unlink(missing_ok=True)
    job.write(request(i, prompt, **fields) for i, prompt in enumerate(prompts))
    done = job.run("--stats", program.home / "stats", *flags, env=env)
    bodies = job.bodies()
    return Answers(
        [bodies[str(i)]["choices"][0]["logprobs"] for i in range(len(prompts))],
        json.loads((program.home / "stats").read_text()),
        done.stderr,
    )


def alone(program, model, prompts, *flags, n):
    """One at a time, with nothing guessed or reused."""
    plain = ("-np", 1, "--no-draft", "--ctx-checkpoints", 0)
    return answer(program, model, prompts, *plain, *flags, n=n)


def assert_alike(actual, expected):
    """Of two lists of OpenAI's logprobs."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours["tokens"] == theirs["tokens"]
        gaps = np.subtract(ours["token_logprobs"], theirs["token_logprobs"])
        assert np.abs(gaps).max() < TOLERANCE
