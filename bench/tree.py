"""What a pass of 1, 64, 256 and 1,024 tree rows costs on a GPU, with every layer streamed.

The weights are random, so this says nothing about acceptance: `./dev bench acceptance` does. The
trees come from a draft of one narrow layer, whose time is included. A generation's last trees are
smaller, so each figure is the difference between a long one and a short one, from the program's own
`bench`. A large tree keeps the output matrix resident, so costs are compared per streamed byte.
Each round runs all sizes in turn, and ratios are taken within a round.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from . import common
from .models import Spec

N_LAYERS, MAX_VOCAB, DEPTH = 8, 16384, 64
JUDGED_ROWS, TARGET = 256, 1.15
SHORT = 6  # tokens: even a tree of 1,024 has all its rows before so many are left


@dataclass(frozen=True)
class Pass:
    rows: float
    seconds: float
    link_bytes: float


def time_pass(command: tuple[object, ...], draft: Path, n_rows: int, n_passes: int) -> Pass:
    tree = ("-md", draft, "--draft-nodes", n_rows - 1, "--no-draft") if n_rows > 1 else ()
    done = common.execute(*command, "-n", f"{SHORT},{SHORT + n_passes}", *tree)
    short, long = json.loads(done.stdout)
    for row in (short, long):
        row["rows"] = row["passes"] * (1 + (row["guesses_per_pass"] or 0))
    n_more = long["passes"] - short["passes"]
    return Pass(*((long[key] - short[key]) / n_more for key in ("rows", "seconds", "link_bytes")))


def main() -> None:
    parser = common.make_parser("tree", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_gpu_options(parser)
    parser.set_defaults(vocab=MAX_VOCAB)
    args = parser.parse_args()
    device, spec = common.chosen_device(args), common.chosen_spec(args, N_LAYERS)
    is_tiny = args.shape == "tiny" or device.simulated
    sizes, n_passes = ((1, 4, 8), 2) if is_tiny else ((1, 64, JUDGED_ROWS, 1024), 12)
    report = common.Report(__doc__, device)
    if is_tiny:
        spec = replace(spec, n_layers=args.layers or 1)
    model = common.get_model(spec)
    narrow = Spec(n_layers=1, n_vocab=spec.n_vocab, context=spec.context, seed=1)
    draft = common.get_model(replace(narrow, vocabulary=spec.vocabulary_name))
    command = (
        *(device.program, "bench", "-m", model, *device.flags, "--mode", "stream"),
        *("-ngl", 0, "-p", 0, "-d", 1 if is_tiny else DEPTH, "-r", 1, "-o", "json"),
    )

    rounds = [
        {n_rows: time_pass(command, draft, n_rows, n_passes) for n_rows in sizes}
        for _ in range(args.rounds)
    ]
    ratios = {}
    for n_rows in sizes:
        passes = [each[n_rows] for each in rounds]
        report.invariant(
            f"the trees have {n_rows} rows", all(abs(p.rows / n_rows - 1) < 0.02 for p in passes)
        )
        name = f"{n_rows} rows, {passes[0].link_bytes / 1e9:.2f} GB"
        report.figure(name, [1000 * p.seconds for p in passes], "ms")
        costs = [
            (p.seconds / p.link_bytes) / (each[1].seconds / each[1].link_bytes)
            for p, each in zip(passes, rounds, strict=True)
        ]
        ratios[n_rows] = report.figure("  over one row", costs, "times")
    judged = sizes[-1] if is_tiny else JUDGED_ROWS
    report.target(
        f"{judged} rows cost {ratios[judged]:.3f} times one; limit {TARGET}",
        ratios[judged] <= TARGET,
    )


if __name__ == "__main__":
    main()
