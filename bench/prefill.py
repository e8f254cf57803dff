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
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from . import common

N_LAYERS, MAX_VOCAB = 12, 16384
PEER_TILES = (512, 1024, 2048, 4096, 8192)
RESIDENT_TARGET, PEER_TARGET, SEQUENCES_TARGET = 0.90, 2, 40


@dataclass(frozen=True)
class Subject:
    device: common.Device
    model: Path
    report: common.Report

    def time(self, n_resident: object, *flags: object) -> common.Json:
        program = (self.device.program, "bench", "-m", self.model, "--device", self.device.name)
        done = common.execute(*program, "-r", 1, "-o", "json", "-ngl", n_resident, *flags)
        row: common.Json = json.loads(done.stdout)[0]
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
        return row


@dataclass(frozen=True)
class Peer:
    command: tuple[object, ...]
    n_prompt: int
    n_gen: int = 0

    def ask(self, n_prompt: int, *flags: object) -> subprocess.CompletedProcess[str]:
        """In the user's own environment: it is no part of a pack."""
        command = (*self.command, "-p", n_prompt, "-n", self.n_gen, "-r", 1, "-o", "json", *flags)
        try:
            return subprocess.run(
                list(map(str, command)), capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            sys.exit(f"cannot run the peer, {command[0]}: {error.strerror}")

    def check(self) -> None:
        """A build for the CPU would take hours, and then lose."""
        done = self.ask(1)
        if done.returncode:
            sys.exit(f"the peer failed with status {done.returncode}:\n{done.stderr}")
        if not re.search(r'"backends": *"[^"]*CUDA|"cuda": *true', done.stdout):
            sys.exit("the peer does not use CUDA, so it is no baseline: build it with CUDA")

    def try_rate(self, *flags: object) -> float | None:
        done = self.ask(self.n_prompt, "-sm", "none", *flags)  # one GPU, as penstock has
        rate = re.search(r'"avg_ts": *([\d.]+)', done.stdout)
        if rate and not done.returncode:
            return float(rate[1])
        last_line = (done.stderr.strip() or "no message").splitlines()[-1]
        print(f"the peer failed with '{' '.join(map(str, flags))}': {last_line}", flush=True)
        return None

    def rate(self, *flags: object) -> float:
        return self.try_rate(*flags) or sys.exit("the comparison is incomplete")

    def tune(self, report: common.Report, flags: list[str]) -> tuple[object, ...]:
        """A large -ub may not fit, so a trial may fail."""
        trials = {}
        for tile in sorted({min(tile, self.n_prompt) for tile in PEER_TILES}):
            setting = ("-ub", tile, "-b", self.n_prompt, *flags)
            if rate := self.try_rate(*setting):
                trials[setting] = report.figure(f"peer trial, -ub {tile}", [rate], "tok/s")
        if not trials:
            sys.exit("the peer failed at every -ub")
        return max(trials, key=lambda setting: trials[setting])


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


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("prefill", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_peer_option(parser)
    parser.add_argument("--peer-flags", default="", help="such as '-fa 1 -mmp 0'")
    for flag in ("--prompt", "--sequences", "--tokens"):
        parser.add_argument(flag, type=common.positive)
    args = parser.parse_args()
    is_tiny = args.shape == "tiny" or common.DEVICES[args.device].simulated
    args.prompt = args.prompt or (16 if is_tiny else 8192)
    args.sequences = args.sequences or (4 if is_tiny else 64)
    args.tokens = args.tokens or (1 if is_tiny else 8)
    args.layers = args.layers or (4 if is_tiny else N_LAYERS)
    if args.layers % 4:
        parser.error("--layers must be a multiple of 4, so that a quarter can be resident")
    return args


def main() -> None:
    args = parse_arguments()
    device, spec = common.DEVICES[args.device], common.chosen_spec(args, N_LAYERS)
    report = common.Report(__doc__, device)
    spec = replace(
        spec, n_vocab=min(spec.n_vocab, MAX_VOCAB), context=max(spec.context, args.prompt)
    )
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
