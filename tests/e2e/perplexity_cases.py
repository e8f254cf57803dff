"""What llama-perplexity's answers in tests/fixtures/perplexity.json are answers to.

After a change here, in the text or in bench/models, run tests/fixtures/record_perplexity.py again.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from oracle_cases import CASES

# It has backslash escapes and the spellings of control tokens, which must both stay plain text.
TEXT = (Path(__file__).parents[1] / "fixtures" / "perplexity.txt").read_bytes()
ODD_PART = TEXT[TEXT.index(b"The computer has") :][:560]
LETTERS = CASES["llama"].prompt(3 * 16).encode()  # three chunks of 16
Q8_KV = ("-ctk", "q8_0", "-ctv", "q8_0")
TRAINED_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# Each program rounds to 8 bits in its own way, which takes some hundreds of scores to average out.
LONG = ("-c", 400, "--chunks", 2)


@dataclass(frozen=True)
class Case:
    model: str  # among oracle_cases.CASES
    text: bytes = ODD_PART
    flags: tuple = ("-c", 75, "--chunks", 3)


MODEL_CASES = {
    "llama": Case("llama"),  # with BOS
    "qwen2": Case("qwen2"),  # without
    "gpt2": Case("gpt2"),
    "falcon": Case("falcon-40b"),
    "Q8_0": Case("Q8_0", TEXT, LONG),
    "llama, Q8_0 KV": Case("llama", TEXT, (*LONG, *Q8_KV)),
    "qwen2, Q8_0 KV": Case("qwen2", TEXT, (*LONG, *Q8_KV)),
}
TEXT_CASES = {
    "the default chunk": Case("llama", TEXT[:1500], ()),
    "all of it, with BOS": Case("llama", flags=("-c", 64)),
    "all of it, without BOS": Case("qwen2", flags=("-c", 64)),
    "the shortest chunk": Case("llama", LETTERS, ("-c", 5, "-b", 5)),
    "more chunks than there are": Case("llama", LETTERS, ("-c", 16, "--chunks", 9)),
    "a final newline is dropped": Case("llama", LETTERS[:-1] + b"\n", ("-c", 16)),
    "only one is": Case("llama", LETTERS[:-1] + b"\n\n", ("-c", 16)),
    "alike chunks": Case("qwen2", LETTERS * 8, ("-c", 2 * len(LETTERS))),
    "BOM": Case("llama", b"\xef\xbb\xbf" + ODD_PART, ("-c", 64)),
    "CRLF": Case("llama", ODD_PART.replace(b"\n", b"\r\n"), ("-c", 64)),
}


def read_figures(output):
    """As a script would: the running values, the estimate and its uncertainty."""
    running = re.findall(r"\[(\d+)\](\d+\.\d{4}),", output)
    assert [int(nth) for nth, _ in running] == list(range(1, len(running) + 1))
    (final,) = re.findall(r"Final estimate: PPL = (\d+\.\d{4}) \+/- (\d+\.\d{5})$", output, re.M)
    return {
        "running": [float(value) for _, value in running],
        "perplexity": float(final[0]),
        "uncertainty": float(final[1]),
    }
