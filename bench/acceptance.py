"""Tokens a pass against the size of the tree, for real models and their drafts.

Three prompts of prose and three of code are each continued without a draft, and the text is cut
before its first repeated run of eight tokens, since a loop is trivial to guess. That much is then
generated again with --draft-nodes. A figure is all the tokens after the first, over all their
passes. Each run starts with nothing learned, and its last pass is cut short, so long texts do a
little better. Nothing is timed: the figures are the same on a busy machine.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from . import common, pairs
from .pairs import PAIRS, PROMPTS

TEMPERATURES = (0.0, 0.7)
JUDGED_NODES = 256
TARGETS = {"gpt2+distilgpt2": 4, "gpt2+q4_0": 10, "smollm2+q4_0": 10}

Text = tuple[str, float, list[int]]  # the prompt, the temperature and the tokens


def continue_plainly(model: Path, prompt: str, temperature: float, n_tokens: int) -> Text:
    stats, _ = pairs.run(
        *pairs.arguments(model, prompt, n_tokens, temperature), "--no-draft", "-t", 1
    )
    return prompt, temperature, stats["tokens"][: pairs.before_looping(stats["tokens"])]


def count_passes(files: tuple[Path, Path], text: Text, n_nodes: int) -> tuple[int, int, bool]:
    """The tokens, their passes, and whether they are those of plain decoding."""
    prompt, temperature, tokens = text
    stats, _ = pairs.run(
        *pairs.arguments(files[0], prompt, len(tokens), temperature),
        *("-md", files[1], "--draft-nodes", n_nodes, "-t", 1),
    )
    return stats["decode"]["tokens"], stats["decode"]["passes"], stats["tokens"] == tokens


def main() -> None:
    parser = common.make_parser("acceptance", __doc__, ["cpu"])
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--nodes", nargs="+", type=common.positive, default=[16, 64, 256, 1024])
    parser.add_argument("--tokens", type=common.positive, default=64, help="most for each prompt")
    args = parser.parse_args()
    report = common.Report(__doc__, common.DEVICES["cpu"])

    with ThreadPoolExecutor(common.n_cores()) as pool:
        for name in args.pairs:
            files = PAIRS[name].files()
            texts = {
                (kind, temperature): [
                    pool.submit(continue_plainly, files[0], prompt, temperature, args.tokens)
                    for prompt in PROMPTS[kind]
                ]
                for temperature, kind in product(TEMPERATURES, PROMPTS)
            }
            for n_nodes in args.nodes:
                runs = {
                    key: [
                        pool.submit(count_passes, files, text.result(), n_nodes) for text in group
                    ]
                    for key, group in texts.items()
                }
                for (kind, temperature), group in runs.items():
                    counts = zip(*(run.result() for run in group), strict=True)
                    n_tokens, n_passes, n_same = map(sum, counts)
                    rate = n_tokens / n_passes
                    print(
                        f"{name:<16}{n_nodes:>5} nodes  {kind:<6} at {temperature}:{rate:>6.1f} a "
                        f"pass ({n_tokens} in {n_passes}); {n_same} of {len(group)} unchanged",
                        flush=True,
                    )
                    if (n_nodes, temperature) == (JUDGED_NODES, 0):
                        report.target(f"at least {TARGETS[name]}", rate >= TARGETS[name])


if __name__ == "__main__":
    main()
