"""Speculation against plain streaming, with a real model read from disk in every pass.

Each run has the least --ram-budget that works, so none keeps a weight of the target, and a draft is
resident. A time is the whole process's, loading included. The tree's size is penstock's own choice.
The useless draft is the Q4_0 copy with its rows shuffled, and gets no help from repeats. Texts end
before their first repeated run of eight tokens. Each round runs the three ways in turn on every
prompt, and ratios are taken within a round.
"""

from . import common, pairs
from .pairs import PAIRS, PROMPTS

GAIN_TARGET, USELESS_TARGET = 3.0, 1.05


def main() -> None:
    parser = common.make_parser("speculate", __doc__, ["cpu"])
    parser.add_argument("--pair", choices=PAIRS, default="gpt2+q4_0")
    parser.add_argument("--tokens", type=common.positive, default=128, help="most for each prompt")
    parser.add_argument("--temp", type=float, default=0.7)
    parser.add_argument("--rounds", type=common.positive, default=3)
    args = parser.parse_args()
    report = common.Report(__doc__, common.DEVICES["cpu"])
    model, draft = PAIRS[args.pair].files()
    ways = {
        "plain": ("--no-draft",),
        "with the draft": ("-md", draft),
        "with a useless draft": ("-md", pairs.scrambled(draft), "--no-draft"),
    }

    commands = []
    for prompt in (group[0] for group in PROMPTS.values()):
        stats, _ = pairs.run(*pairs.arguments(model, prompt, args.tokens, args.temp), "--no-draft")
        common_part = pairs.arguments(
            model, prompt, pairs.before_looping(stats["tokens"]), args.temp
        )
        for way, flags in ways.items():
            command = [*common_part, *flags, "--ram-budget"]
            commands.append((way, [*command, common.least_budget(*command)]))

    seconds: dict[str, list[float]] = {way: [0.0] * args.rounds for way in ways}
    tokens, passes, streamed = dict.fromkeys(ways, 0), dict.fromkeys(ways, 0), set()
    for round_ in range(args.rounds):
        for way, command in commands:
            stats, done = pairs.run(*command)
            phase = stats["decode"]
            seconds[way][round_] += done.seconds
            tokens[way] += phase["tokens"]
            passes[way] += phase["passes"]
            streamed.add(phase["disk_bytes"] / phase["passes"])
            report.invariant(
                f"the reads reach a disk: is {common.CACHE} on one, with O_DIRECT?",
                done.device_read_bytes >= phase["disk_bytes"] > 0,
            )
    report.invariant("every pass reads the same bytes", len(streamed) == 1)
    print(f"device: {stats['device']}; {streamed.pop() / 1e6:.0f} MB read a pass")

    for way in ways:
        rates = [tokens[way] / args.rounds / each for each in seconds[way]]
        report.figure(f"{way}, {tokens[way] / passes[way]:.2f} a pass", rates, "tok/s")

    def ratio(name: str, over: str, under: str) -> float:
        pairs_of_times = zip(seconds[over], seconds[under], strict=True)
        return report.figure(name, [a / b for a, b in pairs_of_times], "times")

    gain = ratio("the draft's gain", "plain", "with the draft")
    loss = ratio("the useless draft's time", "with a useless draft", "plain")
    report.target(f"{gain:.2f} times plain streaming; target {GAIN_TARGET}", gain >= GAIN_TARGET)
    report.target(
        f"a useless draft takes {loss:.3f}; limit {USELESS_TARGET}", loss <= USELESS_TARGET
    )


if __name__ == "__main__":
    main()
