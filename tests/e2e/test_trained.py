"""Trained models, pulled and imported by penstock, against transformers, while they stream."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from oracle_cases import TRAINED, TRAINED_PROMPTS
from support import BUILD, FIXTURES, POLICIES, Program, need, relative_l2

from bench.common import CACHE

# One worker takes them all, so that a model is fetched and imported once.
pytestmark = pytest.mark.xdist_group("trained")

TOLERANCES = {"smollm2": 0.02, "gpt2": 0.005}  # published in BF16 and in F32
BUDGET = "64M"  # a quarter of the smaller model
STREAMED_BYTES = 200e6  # at least, in each pass
EMULATED_TOKENS = 3


@dataclass
class Trained:
    repo: str
    env: dict
    tolerance: float
    recorded: dict  # by prompt, then by what was recorded


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The first model that can be had. Its download is kept between runs; its import is not."""
    home = tmp_path_factory.mktemp("trained")
    env = {"HF_HOME": CACHE / "huggingface", "HF_HUB_OFFLINE": None, "XDG_CACHE_HOME": home}
    program = Program(BUILD / "penstock", "cpu", home, timeout=900)
    arrays = np.load(FIXTURES / "transformers.npz")
    texts = json.loads((FIXTURES / "transformers.json").read_text())
    refusals = []
    for repo, name in TRAINED.items():
        done = program("pull", repo, env=env)
        if done.returncode == 0:
            recorded = {
                label: {
                    part: arrays[f"{name} {label} {part}"]
                    for part in ("ids", "kept", "logits", "tokens")
                }
                | {"text": texts[f"{name} {label}"]}
                for label in TRAINED_PROMPTS
            }
            return Trained(repo, env | {"HF_HUB_OFFLINE": 1}, TOLERANCES[name], recorded)
        assert done.returncode == 1, done.stderr
        refusals.append(done.stderr)
    return need(False, f"no trained model could be downloaded: {refusals}")


def check_logits(run, expected, tolerance):
    # An offset shared by all logits means nothing, and a large one would hide errors.
    actual, wanted = run.logits[expected["kept"]], expected["logits"]
    assert relative_l2(actual, wanted) < tolerance
    assert relative_l2(actual - actual.mean(), wanted - wanted.mean()) < tolerance


@pytest.mark.parametrize("label", TRAINED_PROMPTS)
def test_ids(penstock, trained, label):
    done = penstock("tokenize", "-m", trained.repo, "-p", TRAINED_PROMPTS[label], env=trained.env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == trained.recorded[label]["ids"].tolist()


@pytest.mark.parametrize("label", TRAINED_PROMPTS)
def test_cpu(penstock, trained, label):
    expected = trained.recorded[label]
    flags = ("--ram-budget", BUDGET, "-c", 64)
    run = penstock.generate(
        trained.repo, TRAINED_PROMPTS[label], *flags, n=len(expected["tokens"]), env=trained.env
    )
    assert run.stats["plan"]["disk_bytes"] > STREAMED_BYTES
    check_logits(run, expected, trained.tolerance)
    assert run.tokens == expected["tokens"].tolist()
    assert run.stdout.rstrip("\n") == expected["text"].rstrip("\n")


@pytest.mark.parametrize(("label", "policy"), list(zip(TRAINED_PROMPTS, POLICIES, strict=True)))
def test_emulated_gpu(emulated, trained, label, policy):
    expected = trained.recorded[label]
    run = emulated.generate(
        trained.repo,
        TRAINED_PROMPTS[label],
        *("--vram-budget", BUDGET, "-c", 64),
        n=EMULATED_TOKENS,
        env=trained.env | {"PENSTOCK_EMU_ORDER": policy},
        timeout=600,
    )
    assert run.stats["plan"]["link_bytes"] > STREAMED_BYTES
    check_logits(run, expected, trained.tolerance)
    assert run.tokens == expected["tokens"][:EMULATED_TOKENS].tolist()
