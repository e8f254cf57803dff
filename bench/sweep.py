"""Rate against rows per pass and against resident share, measured over predicted.

After a fresh `probe`, one `penstock bench` times prompts of several lengths and a generation, at
five resident shares from none to all. On a GPU the share is set by -ngl, and each is run with
`stream`, `offload` and `auto`. On the CPU it is set by the RAM budget, and the rest streams from
disk. With --peer, a llama-bench runs the same tests. The charts go to an HTML report.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from . import common
from .common import joined
from .models import Spec

N_STEPS = 4
# With few layers, Llama 3's output matrix would be a far larger share than in a whole model.
MAX_VOCAB = 32000
ERROR_TARGET, AUTO_TARGET = 0.15, 0.95
FIXED_MODES = ("stream", "offload")


def gpu_placements(spec: Spec) -> tuple[str, ...]:
    counts = sorted({spec.n_layers * step // N_STEPS for step in range(N_STEPS)})
    return "--mode", joined([*FIXED_MODES, "auto"]), "-ngl", joined([*counts, "all"])


def cpu_placements(spec: Spec, command: tuple[object, ...]) -> tuple[str, ...]:
    advice = common.least_budget(*command, "--ram-budget")
    least = int(advice[:-1]) << {"K": 10, "M": 20, "G": 30}[advice[-1]]
    # With room for the rest, the ring's two layers are not needed, and everything is resident.
    rest = spec.n_bytes * max(spec.n_layers - 2, 1) // spec.n_layers
    budgets = [least + rest * step // N_STEPS for step in range(N_STEPS)]
    return "--ram-budget", joined([*budgets, least + spec.n_bytes])


def show(row: common.Json, label: str) -> None:
    if row["error"]:
        print(f"{row['mode']:<8}{row['test']:>7}  failed: {row['error']}", flush=True)
        return
    predicted = f", {row['predicted_ts']:.2f} predicted" if row["predicted_ts"] else ""
    print(
        f"{row['mode']:<8}{row['test']:>7}{row['resident_share']:>6.0%} resident"
        f"{row['avg_ts']:>10.2f} tok/s{predicted}{label * row['simulated']}",
        flush=True,
    )


def follow(command: tuple[object, ...], label: str) -> tuple[list[common.Json], int]:
    """Shows bench's rows as they come. Returns them, and its status."""
    rows = []
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | common.library_path()
    ) as bench:
        for line in bench.stdout or ():
            rows.append(json.loads(line))
            show(rows[-1], label)
    return rows, bench.returncode


def judge(report: common.Report, rows: list[common.Json]) -> None:
    errors = [abs(row["predicted_ts"] / row["avg_ts"] - 1) for row in rows if row["predicted_ts"]]
    n_rates = sum(row["mode"] != "peer" for row in rows)
    n_within = sum(error <= ERROR_TARGET for error in errors)
    report.target(
        f"{n_within} of {n_rates} rates are predicted within {ERROR_TARGET:.0%}; "
        f"median error {median(errors):.0%}, worst {max(errors):.0%}",
        n_within == n_rates,
    )
    cases: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        cases[row["asked_gpu_layers"], row["test"]][row["mode"]] = row["avg_ts"]
    shares = [
        (rates["auto"] / max(rates[mode] for mode in FIXED_MODES), f"{test} with -ngl {layers}")
        for (layers, test), rates in cases.items()
        if rates.keys() >= {"auto", *FIXED_MODES}
    ]
    if shares:
        share, case = min(shares)
        report.target(
            f"auto is at worst {share:.0%} of the better fixed mode, at {case}; "
            f"target {AUTO_TARGET:.0%}",
            share >= AUTO_TARGET,
        )


def main() -> None:
    parser = common.make_parser("sweep", __doc__, list(common.DEVICES))
    common.add_model_options(parser)
    parser.set_defaults(rounds=2)
    common.add_peer_option(parser)
    parser.add_argument("--html", type=Path, default=Path("sweep.html"), help="default: sweep.html")
    parser.add_argument("--rows", help="prompt lengths; default: 4, 16... to 256, or 1024 on a GPU")
    args = parser.parse_args()
    device, on_gpu = common.DEVICES[args.device], args.device != "cpu"
    spec = common.chosen_spec(args, 4 if on_gpu else 8)
    is_tiny = spec.width == common.SHAPES["tiny"].width
    report = common.Report(__doc__, device)
    spec = replace(spec, n_vocab=min(spec.n_vocab, MAX_VOCAB))
    model = common.get_model(spec)

    lengths = args.rows or ("4" if is_tiny else "4-1024*4" if on_gpu else "4-256*4")
    command: tuple[object, ...] = (
        *(device.program, "bench", "-m", model, "--device", device.name, "-o", "jsonl"),
        *("-p", lengths, "-n", 1 if is_tiny else 16, "-r", args.rounds),
    )
    command += gpu_placements(spec) if on_gpu else cpu_placements(spec, command)
    command += ("--html", args.html, *(("--peer", args.peer) if args.peer else ()))

    with tempfile.TemporaryDirectory() as cache:
        os.environ["PENSTOCK_CACHE"] = cache  # the user's own profile is neither used nor replaced
        if not is_tiny:
            common.execute(device.program, "probe", "-m", model, "--device", device.name)
        rows, status = follow(command, report.label)
    measured = [row for row in rows if not row["error"]]
    if any(row["predicted_ts"] for row in measured):
        judge(report, measured)
        print(f"report: {args.html}")
    if status:
        sys.exit("the sweep is incomplete")


if __name__ == "__main__":
    main()
