"""Full passes on a GPU, with a quarter of the layers resident.

  prompt     8,192 tokens, against the same with every layer resident
  peer       a llama-bench on the same prompt: at its defaults, and tuned, with --peer-flags and the
             best -ub of one trial each. Its -ngl is one higher, since llama.cpp counts the output
             matrix first, so it never has fewer weights in VRAM than penstock
  sequences  with --mode stream, 64 sequences that generate together, against one
Each figure comes from the program's own `bench`, after its warm-up. Each round runs them all in
turn, and ratios are taken within a round. The widths are real, but there are few layers, so that
all of them fit in the card, and a small vocabulary, so that the output matrix has its usual share.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import common
from .peer import Peer

N_LAYERS, MAX_VOCAB = 12, 16384
RESIDENT_TARGET, PEER_TARGET, SEQUENCES_TARGET = 0.95, 2, 40


@dataclass(frozen=True)
class Subject:
    device: common.Device
    model: Path
    report: common.Report

    def time(self, n_resident: object, *flags: object) -> common.Json:
        return self.rows(n_resident, "-r", 1, *flags)[0]

    def rows(
        self, n_resident: object, *flags: object, env: Sequence[str] = ()
    ) -> list[common.Json]:
        program = ("env", *env, self.device.program, "bench", "-m", self.model, *self.device.flags)
        done = common.execute(*program, "-o", "json", "-ngl", n_resident, *flags)
        rows: list[common.Json] = json.loads(done.stdout)
        for row in rows:
            self.check_placement(row, n_resident)
        return rows

    def check_placement(self, row: common.Json, n_resident: object) -> None:
        self.report.invariant("the model fits in RAM: try fewer --layers", not row["disk_bytes"])
        self.report.invariant(
            "the layers that were asked for fit in VRAM: try fewer --layers",
            row["link_bytes"] + row["cpu_bytes"] == 0
            if n_resident == "all"
            else row["vram_layers"] == n_resident,
        )
        self.report.invariant(
            "no weight crosses the link twice in a pass",
            row["link_bytes"] <= row["passes"] * self.model.stat().st_size,
        )


def judge(report: common.Report, rates: dict[str, list[float]], many: str) -> None:
    for name, samples in rates.items():
        report.figure(name, samples, "tok/s")

    def ratio(ours: str, theirs: str) -> float:
        return median(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))

    share = ratio("prompt", "prompt, all resident")
    report.target(
        f"the prompt runs at {share:.0%} of the all-resident rate; target {RESIDENT_TARGET:.0%}",
        share >= RESIDENT_TARGET,
    )
    if many not in rates:
        return
    if "peer" in rates:
        usual, tuned = ratio("prompt", "peer"), ratio("prompt", "tuned peer")
        report.target(
            f"{usual:.2f} times the peer at its defaults; target {PEER_TARGET}",
            usual >= PEER_TARGET,
        )
        report.target(f"{tuned:.2f} times the tuned peer; target above 1", tuned > 1)
    else:
        print("skipped: both targets against llama.cpp; give --peer, or set $PENSTOCK_PEER")
    gain = ratio(many, "one sequence")
    report.target(
        f"{many} generate {gain:.1f} times as fast as one; target {SEQUENCES_TARGET}",
        gain >= SEQUENCES_TARGET,
    )


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = common.make_parser("prefill", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_gpu_options(parser)
    common.add_peer_option(parser)
    parser.set_defaults(vocab=MAX_VOCAB)
    parser.add_argument("--short", action="store_true", help="only the first comparison")
    parser.add_argument("--peer-flags", default="", help="such as '-fa 1 -mmp 0'")
    for flag in ("--prompt", "--sequences", "--tokens"):
        parser.add_argument(flag, type=common.positive)
    args = parser.parse_args(words)
    is_tiny = args.shape == "tiny" or common.DEVICES[args.device].simulated
    args.prompt = args.prompt or (16 if is_tiny else 8192)
    args.sequences = args.sequences or (4 if is_tiny else 64)
    args.tokens = args.tokens or (1 if is_tiny else 8)
    args.layers = args.layers or (4 if is_tiny else N_LAYERS)
    if args.layers % 4:
        parser.error("--layers must be a multiple of 4, so that a quarter can be resident")
    args.peer = None if args.short else args.peer
    spec = common.chosen_spec(args, N_LAYERS)
    args.spec = replace(spec, context=max(spec.context, args.prompt))
    return args


def main() -> None:
    args = parse_arguments()
    device, spec = common.chosen_device(args), args.spec
    report = common.Report(__doc__, device)
    subject, quarter = Subject(device, common.get_model(spec), report), spec.n_layers // 4
    peer_settings: dict[str, tuple[object, ...]] = {}
    peer = Peer((args.peer, "-m", subject.model, "-ngl", quarter + 1), args.prompt)
    if args.peer:
        peer.check()
        peer_settings = {"peer": (), "tuned peer": peer.tune(report, args.peer_flags.split())}

    prompt, many = ("-p", args.prompt, "-n", 0), f"{args.sequences} sequences"
    generation = ("-p", 0, "-n", args.tokens, "--mode", "stream", "-np")
    rates: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        rates["prompt, all resident"].append(subject.time("all", *prompt)["avg_ts"])
        row = subject.time(quarter, *prompt)
        rates["prompt"].append(row["avg_ts"])
        if args.short:
            continue
        for name, flags in peer_settings.items():
            rates[name].append(peer.rate(*flags))
        rates["one sequence"].append(subject.time(quarter, *generation, 1)["avg_ts"])
        rates[many].append(subject.time(quarter, *generation, args.sequences)["avg_ts"])

    print(
        f"device: {row['device']}; {quarter} of {spec.n_layers} layers resident; the prompt of "
        f"{args.prompt} moves {row['link_bytes'] / 1e9:.2f} GB of weights; passes: {row['passes']}"
    )
    if args.peer:
        print(f"peer: {args.peer}; tuned: {' '.join(map(str, peer_settings['tuned peer']))}")
    judge(report, rates, many)


if __name__ == "__main__":
    main()
