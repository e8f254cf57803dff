"""Rates by rows of a model wholly in VRAM: with the fast paths, without, and a peer's.

Each contender runs its own `bench` on the same file, by default of Llama 3 8B's shape in Q4_K_M.
It loads the file once a round, and times prompts of every length and a generation.
  penstock    takes the fast paths that it chose for this card
  plain       is penstock with every fast path off
  peer        is a CUDA build of llama.cpp's llama-bench, at its defaults
  tuned peer  is the same with --peer-flags
For each length, the faster of the last two is the baseline. Ratios are taken within a round.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from . import common
from .peer import Peer
from .prefill import Subject

PROMPTS = (2, 4, 8, 16, 32, 33, 64, 128, 256, 512, 2048)
PROMPT_TARGET, GENERATION_TARGET = 1.0, 0.90
PEER_FLAGS = "-fa 1 -ub 2048"

Rates = dict[str, dict[str, list[float]]]  # by contender and by test, one for each round


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = common.make_parser("resident", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_gpu_options(parser)
    common.add_peer_option(parser)
    parser.add_argument("--peer-flags", default=PEER_FLAGS, help="default: '%(default)s'")
    parser.add_argument("--prompt", type=common.positive, nargs="+", help=f"default: {PROMPTS}")
    parser.add_argument("--tokens", type=common.positive, help="default: 128")
    parser.add_argument(
        "--warm-peer",
        action="store_true",
        help="only run the peer, so that the driver compiles any kernels that it has as PTX",
    )
    args = parser.parse_args(words)
    args.shape = args.shape or ("tiny" if common.DEVICES[args.device].simulated else "8b")
    is_tiny = args.shape.startswith("tiny")
    args.prompt = sorted(set(args.prompt or ((2, 9) if is_tiny else PROMPTS)))
    args.tokens = args.tokens or (1 if is_tiny else 128)
    args.repetitions = 1 if is_tiny or args.warm_peer else 3
    spec = common.chosen_spec(args, 1 if is_tiny else common.SHAPES[args.shape].n_layers)
    args.spec = replace(spec, context=max(spec.context, *args.prompt, args.tokens))
    return args


def test_name(row: common.Json) -> str:
    return f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"


def ratio(rates: Rates, test: str, baselines: Sequence[str]) -> float:
    best = max((rates[who][test] for who in baselines), key=median)
    return median(a / b for a, b in zip(rates["penstock"][test], best, strict=True))


def judge(report: common.Report, rates: Rates, peers: Sequence[str]) -> None:
    for test in rates["penstock"]:
        for who in rates:
            report.figure(f"{test} {who}", rates[who][test], "tok/s")
        against = f", {ratio(rates, test, peers):.0%} of the peer" if peers else ""
        print(f"  {test}: {ratio(rates, test, ['plain']):.2f} times plain{against}{report.label}")
    if not peers:
        print("skipped: both resident targets; give --peer, or set $PENSTOCK_PEER")
        return
    for kind, start, target in (
        ("prompts", "pp", PROMPT_TARGET),
        ("generation", "tg", GENERATION_TARGET),
    ):
        tests = [test for test in rates["penstock"] if test.startswith(start)]
        share, worst = min((ratio(rates, test, peers), test) for test in tests)
        claim = f"{kind} at worst {share:.1%} of the peer, at {worst}; target {target:.0%}"
        report.target(claim, share >= target)


def main() -> None:
    args = parse_arguments()
    device = common.chosen_device(args)
    report = common.Report(__doc__, device)
    subject = Subject(device, common.get_model(args.spec), report)
    peer = Peer((args.peer, "-m", subject.model, "-ngl", args.spec.n_layers + 1), n_gen=args.tokens)
    peers = {"peer": [], "tuned peer": args.peer_flags.split()} if args.peer else {}

    tests = ("-p", common.joined(args.prompt), "-n", args.tokens, "-r", args.repetitions)
    contenders: dict[str, Callable[[], list[common.Json]]] = {}
    if not args.warm_peer:
        contenders["penstock"] = partial(subject.rows, "all", *tests)
        contenders["plain"] = partial(subject.rows, "all", *tests, env=["PENSTOCK_PATHS_OFF=all"])
    for who, flags in peers.items():
        contenders[who] = partial(peer.rows, args.prompt, args.repetitions, *flags)

    rates: Rates = defaultdict(lambda: defaultdict(list))
    for n_round in range(args.rounds):
        for who, run in contenders.items():
            if who == "peer" and n_round == 0:  # no sooner, so that a poor one loses no other rate
                replace(peer, n_gen=0).check()
            found = {test_name(row): row["avg_ts"] for row in run()}
            report.invariant(f"the {who} ran every test", len(found) == len(args.prompt) + 1)
            for test, rate in found.items():
                rates[who][test].append(rate)
            each = ", ".join(f"{test} {rate:.0f}" for test, rate in found.items())
            print(f"{who}, in tok/s: {each}{report.label}", flush=True)
    if not args.warm_peer:
        print(f"peer: {args.peer or 'none'}")
        judge(report, rates, list(peers))


if __name__ == "__main__":
    main()
