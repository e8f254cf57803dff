"""The CPU time and peak RSS of the largest inputs: a prompt of 10 MB, a single word of 1 MB of each
kind for SentencePiece and for each pre-tokenizer, and a batch of a million lines, which is answered
and then resumed. Each is also run at a quarter of that size, so a linear cost grows 4 times and a
quadratic one 16. No RSS is less than this script's own."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from .common import DEVICES, MIB, ROOT, Finished, Report, execute, make_parser, positive
from .models import Spec, write_model

PROGRAM = DEVICES["cpu"].program
TINY = Spec(type="F32", n_layers=1, width=32, ffn_width=32, n_heads=1, n_kv_heads=1)
PROSE = "In the hall the water turns a wheel at 428 rpm; it's a café's size.\n\n".encode()
# A word is one of these, over and over.
KINDS = [
    kind.encode() for kind in ("the", "A", "aA", "7", " ", "\n", " \n", "'", "<", "東", "\u0301")
]
KINDS += [b"\xff"]
MOST_GROWTH = 6


def pre_tokenizers() -> list[str]:
    """One name of each."""
    return re.findall(r'\.names = "([^ "]+)', (ROOT / "src/text/tokenizer/pre_table.c").read_text())


def vocabularies() -> dict[str, Spec]:
    bpe = {
        name: replace(TINY, vocabulary="bpe", metadata={"tokenizer.ggml.pre": name})
        for name in pre_tokenizers()
    }
    return {"SentencePiece": TINY} | bpe


def repeated(unit: bytes, n_bytes: int) -> bytes:
    """The last letter keeps a run from being the text's end, which some patterns look for."""
    return unit * (n_bytes // len(unit)) + b"x"


def write_batch(path: Path, n_lines: int) -> None:
    rest = '"url": "/v1/completions", "body": {"prompt": "the", "max_tokens": 1, "temperature": 0}'
    with path.open("w") as file:
        file.writelines(f'{{"custom_id": "{i}", {rest}}}\n' for i in range(n_lines))


def tokenize(folder: Path, model: Path, unit: bytes, n_bytes: int) -> Finished:
    text = folder / "text"
    text.write_bytes(repeated(unit, n_bytes))
    quietly = ("sh", "-c", 'exec "$@" >/dev/null', "sh")
    return execute(*quietly, PROGRAM, "tokenize", "-m", model, "-f", text)


def batch(folder: Path, model: Path, n_lines: int) -> Finished:
    requests, results = folder / f"{n_lines}.in", folder / f"{n_lines}.out"
    if not requests.exists():
        write_batch(requests, n_lines)
    files = ("-m", model, "-i", requests, "-o", results)
    return execute(PROGRAM, "batch", *files, "--device", "cpu", "-t", 1)


def measure(name: str, size: int, *jobs: Callable[[int], Finished]) -> float:
    """Prints the slowest job, and the largest RSS. Returns how the slowest grew."""
    full = [job(size) for job in jobs]
    seconds, slowest = max((done.cpu_seconds, i) for i, done in enumerate(full))
    growth = seconds / jobs[slowest](size // 4).cpu_seconds
    rss = max(done.peak_rss_bytes for done in full) / MIB
    print(f"{name:<44}{seconds:>7.2f} s {rss:>6.0f} MiB {growth:>5.1f} times", flush=True)
    return growth


def main() -> None:
    parser = make_parser("limits", __doc__, ["cpu"])
    parser.add_argument("--bytes", type=positive, default=10**6, help="of a word; a prompt has ten")
    parser.add_argument("--lines", type=positive, default=10**6)
    parser.add_argument("models", nargs="*", type=Path, help="GGUFs whose vocabularies to add")
    args = parser.parse_args()
    report = Report(__doc__, DEVICES["cpu"])
    growths = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = {
            name: write_model(spec, folder / f"{name}.gguf")[0]
            for name, spec in vocabularies().items()
        }
        for name, model in (models | {path.stem: path for path in args.models}).items():
            run = partial(tokenize, folder, model)
            growths.append(measure(f"{name}: prompt", 10 * args.bytes, partial(run, PROSE)))
            words = (partial(run, kind) for kind in KINDS)
            growths.append(measure(f"{name}: slowest word", args.bytes, *words))
        for name in ("batch", "batch, resumed"):
            job = partial(batch, folder, models["SentencePiece"])
            growths.append(measure(name, args.lines, job))
    report.target(f"no cost grows over {MOST_GROWTH} times", max(growths) <= MOST_GROWTH)


if __name__ == "__main__":
    main()
