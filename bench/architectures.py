"""Each architecture in RAM on the CPU, at depths 0 and 8,192, against the faster of some peers.

A model has a published shape's widths, a small vocabulary, and the fewest layers that show each of
its kinds. In each round the programs take turns to load it and run every test. A sample is the
median of a test's repetitions. A verdict is the median of the ratios within each round.

A peer is a command with the options and the JSON of bench/llama_api.py. It runs in huge pages.
"""

import argparse
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import replace

from . import common
from .cpu import Rates, judge, run_tests
from .models import Spec

TESTS = ("pp256", "pp32", "pp4", "tg16")  # the first moments after a load are slow
REPETITIONS = 5
N_VOCAB = 512
MOST_EXPERT_VALUES = 4_228_000_000  # in a layer: only Kimi K2 has more, and keeps 96 experts
LAYERS = {
    "qwen4-35b": 4,
    "qwen3-coder-next": 4,
    "gemma-4-26b": 3,
    "glm-4.7-flash": 2,
    "kimi-k2": 1,
    "muse-glimmer": 2,
    "granite-1b-a400m": 8,
    "gemma-3-27b": 6,
    "glm-4.5-air": 2,
    "minimax-m2": 1,
    "devstral-24b": 1,
    "57b-a14b": 1,
}


def cut(shape: str) -> Spec:
    """The last layer has experts and attends to everything, if any does."""
    spec, n_layers = common.SHAPES[shape], LAYERS.get(shape, 2)
    return replace(
        spec,
        n_layers=n_layers,
        n_dense=min(spec.n_dense, n_layers - 1),
        n_experts=min(spec.n_experts, MOST_EXPERT_VALUES // (3 * spec.width * spec.ffn_width)),
        n_vocab=N_VOCAB,
        mtp=False,
        attention_interval=min(spec.attention_interval, n_layers),
        ngram_rows=min(spec.ngram_rows, 10_000),
    )


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("architectures", __doc__, ["cpu"])
    parser.add_argument(
        "--peer",
        action="append",
        required=True,
        metavar="COMMAND",
        help="such as 'PATH/TO/python -m bench.llama_api'; repeat it for more",
    )
    parser.add_argument("--shape", action="append", choices=common.SHAPES, help="default: all")
    parser.add_argument("--depth", action="append", type=int, help="default: 0 and 8192")
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    parser.add_argument("--rounds", type=common.positive, default=3)
    return parser.parse_args()


def measure(commands: dict[str, Sequence[object]], n_rounds: int) -> dict[str, Rates]:
    rates: dict[str, Rates] = {who: {test: [] for test in TESTS} for who in commands}
    for i in range(n_rounds):
        for who in list(commands)[:: -1 if i % 2 else 1]:
            for test, row in run_tests(commands[who], TESTS, REPETITIONS).items():
                rates[who][test].append(statistics.median(row["samples_ts"]))
    return rates


def main() -> None:
    args = parse_arguments()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    programs: dict[str, Sequence[object]] = {
        f"peer {i}": (*common.HUGE_PAGES, *shlex.split(peer)) for i, peer in enumerate(args.peer, 1)
    }
    programs["penstock"] = (device.program, "bench", "--device", "cpu", "-ctxcp", 1)
    for shape in args.shape or LAYERS:
        model = common.get_model(cut(shape))
        for depth in args.depth or (0, 8192):
            workload = ("-m", model, "-t", args.threads, "-d", depth)
            commands: dict[str, Sequence[object]] = {
                who: (*program, *workload) for who, program in programs.items()
            }
            rates = measure(commands, args.rounds)
            for test in TESTS:
                judge(report, test, rates, 1, f"{shape} d{depth} ")


if __name__ == "__main__":
    main()
