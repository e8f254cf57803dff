"""Real models with their drafts, and the texts that they continue."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from . import common
from .common import Finished, Json

PROGRAM = common.DEVICES["cpu"].program
GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
LOOP_TOKENS = 8

PROMPTS = {
    "prose": [
        "The village had drawn its water from the same spring for three hundred years, until the "
        "dry summer when the council decided",
        "Researchers who study bird migration have long wondered how young birds find their way. "
        "A new survey of coastal marshes suggests that",
        "When the ferry finally reached the island, Maren realised that she had left the letter on "
        "the kitchen table. She",
    ],
    "code": [
        'def merge_intervals(intervals):\n    """Merges overlapping (start, end) pairs."""\n',
        "#include <stdio.h>\n\n/* Counts the lines, words and bytes of standard input. */\n"
        "int main(void)\n{\n",
        "// Returns a function that calls fn at most once every `wait` milliseconds.\n"
        "function throttle(fn, wait) {\n",
    ],
}


@dataclass(frozen=True)
class Pair:
    target: str
    draft: str | None = None  # or the target's own Q4_0 copy

    def files(self) -> tuple[Path, Path]:
        draft = imported(self.draft) if self.draft else imported(self.target, "--quant", "q4_0")
        return imported(self.target), draft


PAIRS = {
    "gpt2+distilgpt2": Pair(GPT2, "distilbert/distilgpt2"),
    "gpt2+q4_0": Pair(GPT2),
    "smollm2+q4_0": Pair(SMOLLM2),
}


def imported(repo: str, *flags: str) -> Path:
    path = common.CACHE / "imports" / f"{'-'.join([repo.replace('/', '--'), *flags[1:]])}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        common.execute(PROGRAM, "import", repo, "-o", path, *flags)
    return path


def scrambled(draft: Path) -> Path:
    """A draft that costs as much and knows nothing: each matrix's rows are shuffled."""
    path = draft.with_suffix(".scrambled.gguf")
    if not path.exists():
        partial = Path(shutil.copy(draft, path.with_suffix(".partial")))
        for tensor in gguf.GGUFReader(partial, "r+").tensors:
            if tensor.data.ndim == 2:
                np.random.default_rng(tensor.data_offset).shuffle(tensor.data)
        partial.rename(path)
    return path


def arguments(model: Path, prompt: str, n_tokens: int, temperature: float) -> list[object]:
    """With the usual top-k, top-p and min-p."""
    sampling = ("--temp", temperature, "-s", 1, "--ignore-eos")
    return [PROGRAM, "run", "-m", model, "--device", "cpu", "-p", prompt, "-n", n_tokens, *sampling]


def run(*args: object) -> tuple[Json, Finished]:
    with tempfile.NamedTemporaryFile() as stats:
        done = common.execute(*args, "--stats", stats.name)
        return json.loads(Path(stats.name).read_text()), done


def before_looping(tokens: Sequence[int]) -> int:
    """How many tokens there are before the first run of eight that has come before."""
    seen = set()
    for end in range(LOOP_TOKENS, len(tokens) + 1):
        window = tuple(tokens[end - LOOP_TOKENS : end])
        if window in seen:
            return end - LOOP_TOKENS
        seen.add(window)
    return len(tokens)
