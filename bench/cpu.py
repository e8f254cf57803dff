"""A model in RAM on the CPU, against a natively built llama.cpp or ik_llama.cpp.

In each round the programs take turns to load the same file and run their own `bench` on it, with
the same threads. A sample is the median of three repetitions, so that a cold one does not count.
The peer runs at its defaults, and tuned: without mmap, in huge pages, and with --peer-flags. After
the first round its defaults leave out the tests that they lost by a quarter or more. A verdict is
the median of the ratios within each round, against the faster setting.

The peer takes only a prompt's last row through the last layer's FFN. With 8 layers that spares it
a tenth of a long prompt's work, four times as much as with 32.
"""

import argparse
import json
import platform
import statistics
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import common
from .models import TYPES, Spec

TARGET = 0.80  # for prompts, and for generation unless generation_target has another
REPETITIONS = 3
HOPELESS = 0.75  # of the tuned peer's rate

Rates = dict[str, list[float]]  # by test, for each round


def generation_target(shape: str, spec: Spec) -> float:
    if spec.n_experts:
        return 0.90
    if shape == "27b":
        return 0.85
    return 1.0 if shape == "8b" and spec.type in ("Q4_K_M", "Q8_0") else TARGET


def has_avx(peer: Path) -> bool:
    """Whether its code has integer products on wide vectors. llama-bench does not say."""
    # The likeliest come first, since the search ends at the first that it finds.
    files = [*peer.parent.glob("libggml-cpu*.so")]  # loaded at run time
    files += [*(path for path in common.shared_libraries(peer) if "ggml" in path.name), peer]
    command = ["objdump", "--disassemble", "--no-show-raw-insn", *map(str, files)]
    search = ["grep", "--quiet", "--extended-regexp", "(vpmaddubsw|vpdpbusd) .*%[yz]mm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as objdump:
        return subprocess.run(search, stdin=objdump.stdout).returncode == 0


def lengths(text: str) -> list[int]:
    return sorted({common.positive(item) for item in text.split(",")})


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("cpu", __doc__, ["cpu"])
    common.add_model_options(parser)
    common.add_peer_option(parser)
    parser.add_argument("--peer-flags", default="", help="such as '-rtr 1' for ik_llama.cpp")
    parser.add_argument("--type", choices=("Q4_K_M", *TYPES), help="default: the shape's usual")
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    parser.add_argument(
        "--prompt", type=lengths, default="2,4,8,16,32,256", help="lengths (default: %(default)s)"
    )
    parser.add_argument("--tokens", type=common.positive, default=16)
    args = parser.parse_args()
    if not args.peer:
        parser.error("give --peer, or set $PENSTOCK_PEER")
    args.peer = Path(args.peer).resolve()
    if not args.peer.is_file():
        parser.error(f"{args.peer} is not a file")
    if platform.machine() == "x86_64" and not has_avx(args.peer):
        parser.error(f"{args.peer} has no AVX2 kernels, so it is no baseline: build it natively")
    return args


def run_tests(
    command: Sequence[object], tests: Sequence[str], repetitions: int = REPETITIONS
) -> dict[str, common.Json]:
    """The row of each test, from one load."""
    prompts, tokens = (
        ",".join(test.removeprefix(kind) for test in tests if test.startswith(kind)) or 0
        for kind in ("pp", "tg")
    )
    done = common.execute(*command, "-p", prompts, "-n", tokens, "-r", repetitions, "-o", "json")
    return {
        f"tg{row['n_gen']}" if row["n_gen"] else f"pp{row['n_prompt']}": row
        for row in json.loads(done.stdout)
    }


def measure(
    report: common.Report, commands: dict[str, Sequence[object]], tests: list[str], n_rounds: int
) -> dict[str, Rates]:
    rates: dict[str, Rates] = {who: {test: [] for test in tests} for who in commands}
    wanted = dict.fromkeys(commands, tests)
    rows = {}
    for i in range(n_rounds):
        # Back and forth, so that a drift in the machine's speed favours nobody.
        for who in list(commands)[:: -1 if i % 2 else 1]:
            if not wanted[who]:
                continue
            for test, row in run_tests(commands[who], wanted[who]).items():
                report.invariant("the model fits in RAM", not row.get("disk_bytes"))
                rates[who][test].append(statistics.median(row["samples_ts"]))
                rows[who] = row
        plain, tuned = rates["peer"], rates["tuned peer"]
        wanted["peer"] = [test for test in tests if plain[test][0] > HOPELESS * tuned[test][0]]
    print(f"device: {rows['penstock']['device']}; peer's commit: {rows['peer']['build_commit']}")
    return rates


def judge(
    report: common.Report, test: str, rates: dict[str, Rates], target: float, prefix: str = ""
) -> None:
    name = prefix + test
    for who in rates:
        report.figure(f"{name} {who}", rates[who][test], "tok/s")
    ours = rates["penstock"][test]
    ratios = [
        [our / their for our, their in zip(ours, rates[who][test], strict=True)]
        for who in rates
        if who != "penstock" and len(rates[who][test]) == len(ours)
    ]
    share = report.figure(f"{name} over the faster peer", min(ratios, key=statistics.median), "")
    report.target(f"{name} at {share:.1%} of the peer; target {target:.0%}", share >= target)


def main() -> None:
    args = parse_arguments()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    spec = common.chosen_spec(args, 8)
    spec = replace(spec, type=args.type or spec.type)
    workload = ("-m", common.get_model(spec), "-t", args.threads)
    print(f"peer: {args.peer}", flush=True)
    peer = (args.peer, *workload, "-ngl", 0)
    commands: dict[str, Sequence[object]] = {
        "peer": peer,
        "penstock": (device.program, "bench", "--device", "cpu", *workload),
        "tuned peer": (*common.HUGE_PAGES, *peer, "-mmp", 0, *args.peer_flags.split()),
    }
    targets = {f"pp{length}": TARGET for length in args.prompt}
    targets[f"tg{args.tokens}"] = generation_target(args.shape or "8b", spec)
    rates = measure(report, commands, list(targets), args.rounds)
    for test, target in targets.items():
        judge(report, test, rates, target)


if __name__ == "__main__":
    main()
