"""A model wholly in VRAM, against a CUDA build of llama.cpp.

Both programs run their own `bench` on the same file, of Llama 3 8B's shape in Q4_K_M, in turn, each
round. The peer runs at its defaults, and tuned with --peer-flags. The faster of the two is the
baseline, and ratios are taken within a round.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from statistics import median

from . import common
from .prefill import Peer, Subject

TARGET = 0.90


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("resident", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_peer_option(parser)
    parser.add_argument("--peer-flags", default="-fa 1", help="default: '-fa 1'")
    parser.add_argument("--prompt", type=common.positive, help="default: 512")
    parser.add_argument("--tokens", type=common.positive, help="default: 128")
    args = parser.parse_args()
    args.shape = args.shape or ("tiny" if common.DEVICES[args.device].simulated else "8b")
    is_tiny = args.shape == "tiny"
    args.prompt = args.prompt or (2 if is_tiny else 512)
    args.tokens = args.tokens or (1 if is_tiny else 128)
    args.layers = args.layers or (1 if is_tiny else common.SHAPES[args.shape].n_layers)
    return args


def main() -> None:
    args = parse_arguments()
    device, spec = common.DEVICES[args.device], common.chosen_spec(args, args.layers)
    report = common.Report(__doc__, device)
    spec = replace(spec, context=max(spec.context, args.prompt, args.tokens))
    subject = Subject(device, common.get_model(spec), report)
    command = (args.peer, "-m", subject.model, "-ngl", spec.n_layers + 1)
    peers = {"peer": [], "tuned peer": args.peer_flags.split()} if args.peer else {}
    if peers:
        Peer(command, args.prompt).check()

    tests = {f"pp{args.prompt}": (args.prompt, 0), f"tg{args.tokens}": (0, args.tokens)}
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        for test, (n_prompt, n_gen) in tests.items():
            row = subject.time("all", "-p", n_prompt, "-n", n_gen)
            rates[test, "penstock"].append(row["avg_ts"])
            for who, flags in peers.items():
                rates[test, who].append(Peer(command, n_prompt, n_gen).rate(*flags))

    print(f"device: {row['device']}; peer: {args.peer or 'none'}")
    for key, samples in rates.items():
        report.figure(" ".join(key), samples, "tok/s")
    if not peers:
        print("skipped: both resident targets; give --peer, or set $PENSTOCK_PEER")
        return
    for test in tests:
        best = max((rates[test, who] for who in peers), key=median)
        share = median(a / b for a, b in zip(rates[test, "penstock"], best, strict=True))
        report.target(f"{test} at {share:.0%} of the peer; target {TARGET:.0%}", share >= TARGET)


if __name__ == "__main__":
    main()
