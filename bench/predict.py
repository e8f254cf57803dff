"""Predicted against measured rates, after `probe`.

Each round runs `probe`, into a cache of its own, and then `bench`, for each case in turn, since a
shared machine's speed drifts within minutes:
  resident  all weights in RAM, or in VRAM on a GPU
  stream    on a GPU: none resident, and all sent over the link
  offload   the same, but run on the CPU
  auto      the same, with the choice left to penstock
  disk      the least --ram-budget, so that nearly all weights are read in every pass
A figure is the predicted rate over the measured one. The long prompt, which tests the rate of
attention, runs on the first type's resident weights only.
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import common
from .models import TYPES

ERROR_TARGET, AUTO_TARGET = 0.15, 0.05
N_VOCAB = 32000  # with few layers, a larger output matrix would be most of the model
MODES = ("stream", "offload", "auto")


@dataclass(frozen=True)
class Case:
    type: str
    place: str
    command: tuple[object, ...]


def make_cases(args: argparse.Namespace, weights: str, model: Path) -> list[Case]:
    device = common.DEVICES[args.device]
    program = (device.program, "bench", "-m", model, "--device", device.name, *threads(args))
    base = (*program, "-r", 2, "-o", "json")
    usual = (*base, "-p", args.prompt, "-n", args.tokens)
    long = (*base, "-p", args.long_prompt, "-n", 0)
    on_gpu = device.name == "cuda"
    resident = ("-ngl", 999) if on_gpu else ()
    disk = (*usual, *(("-ngl", 0, "--mode", "stream") if on_gpu else ()), "--ram-budget")
    return [
        Case(weights, "resident", (*usual, *resident)),
        *([Case(weights, "resident", (*long, *resident))] if weights == args.types[0] else []),
        *(Case(weights, mode, (*usual, "-ngl", 0, "--mode", mode)) for mode in MODES if on_gpu),
        Case(weights, "disk", (*disk, common.least_budget(*disk))),
    ]


def threads(args: argparse.Namespace) -> tuple[object, ...]:
    return ("-t", args.threads) if args.threads else ()


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("predict", __doc__, list(common.DEVICES))
    common.add_model_options(parser)
    parser.add_argument(
        "--types",
        nargs="+",
        choices=("Q4_K_M", *TYPES),
        metavar="TYPE",
        help="default: Q4_K_M Q8_0 F16; on a GPU, the first",
    )
    parser.add_argument("--threads", type=common.positive)
    for flag in ("--prompt", "--long-prompt", "--tokens"):
        parser.add_argument(flag, type=common.positive)
    args = parser.parse_args()
    is_tiny = args.shape == "tiny" or common.DEVICES[args.device].simulated
    args.types = args.types or ["Q4_K_M", "Q8_0", "F16"][: 3 if args.device == "cpu" else 1]
    args.prompt = args.prompt or (4 if is_tiny else 128)
    args.long_prompt = args.long_prompt or (8 if is_tiny else 2048)
    args.tokens = args.tokens or (2 if is_tiny else 16)
    return args


def main() -> None:
    args = parse_arguments()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    spec = common.chosen_spec(args, 4)
    context = max(spec.context, args.prompt, args.long_prompt, args.tokens)
    spec = replace(spec, n_vocab=min(spec.n_vocab, N_VOCAB), context=context)
    models = {weights: common.get_model(replace(spec, type=weights)) for weights in args.types}
    probe = (device.program, "probe", "--device", device.name, *threads(args), "--json")

    # By type, place and test.
    measured: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    ratios: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PENSTOCK_CACHE"] = cache
        cases = [case for weights in models for case in make_cases(args, weights, models[weights])]
        for _ in range(args.rounds):
            for case in cases:
                profile = json.loads(common.execute(*probe, "-m", models[case.type]).stdout)
                for row in json.loads(common.execute(*case.command).stdout):
                    report.invariant(
                        "the disk is read in the disk's case, and in no other",
                        (row["disk_bytes"] > 0) == (case.place == "disk"),
                    )
                    test = f"tg{row['n_gen']}" if row["n_gen"] else f"pp{row['n_prompt']}"
                    measured[case.type, case.place, test].append(row["avg_ts"])
                    ratios[case.type, case.place, test].append(row["predicted_ts"] / row["avg_ts"])

    print(f"device: {(profile['gpu'] or profile['cpu'])['name']}")
    for warning in profile["warnings"].values():
        print(f"warning: {warning}")
    rates = {key: report.figure(" ".join(key), measured[key], "tok/s") for key in measured}
    errors = {key: report.figure(" ".join(key), ratios[key], "ratio") - 1 for key in ratios}
    for key, error in errors.items():
        claim = f"{' '.join(key)} predicted at {error:+.0%}; target within {ERROR_TARGET:.0%}"
        report.target(claim, abs(error) <= ERROR_TARGET)
    for weights, place, test in rates:
        if place == "auto":
            fixed = (measured[weights, mode, test] for mode in ("stream", "offload"))
            rounds = zip(measured[weights, place, test], *fixed, strict=True)
            share = median(auto / max(others) for auto, *others in rounds)
            claim = f"{weights} auto {test} at {share:.0%} of the better fixed mode"
            report.target(f"{claim}; target {1 - AUTO_TARGET:.0%}", share >= 1 - AUTO_TARGET)


if __name__ == "__main__":
    main()
