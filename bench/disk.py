"""Decoding from disk on the CPU, against fio.

The model is at least three times --ram-budget. penstock's rate is the bytes it read while decoding
over the time that took. fio reads the same file once through, with O_DIRECT and io_uring, into
huge pages, at the best of a few settings. Each round runs fio, the merged model and a split copy in
turn.
"""

import json
from dataclasses import replace
from pathlib import Path

from . import common
from .common import MIB

FIO_SETTINGS = [
    ("256k", 64),
    ("1m", 8),
    ("1m", 32),
    ("4m", 8),
    ("4m", 32),
]  # block size, queue depth
RATE_TARGET, SPLIT_TARGET, RSS_SLACK = 0.95, 0.95, 48 * MIB


def fio_rate(path: Path, block: str, depth: int) -> float:
    name = str(path).replace(":", "\\:")  # fio takes a bare colon to separate files
    done = common.execute(
        *common.HUGE_PAGES,
        *("fio", "--name=read", f"--filename={name}", "--readonly", "--rw=read", "--direct=1"),
        *("--ioengine=io_uring", f"--bs={block}", f"--iodepth={depth}", "--output-format=json"),
    )
    return float(json.loads(done.stdout)["jobs"][0]["read"]["bw_bytes"]) / 1e9


def best_fio_setting(path: Path, report: common.Report) -> tuple[str, int]:
    trials = {setting: fio_rate(path, *setting) for setting in FIO_SETTINGS}
    for (block, depth), rate in trials.items():
        report.figure(f"fio trial, bs={block} iodepth={depth}", [rate], "GB/s")
    return max(trials, key=lambda setting: trials[setting])


def main() -> None:
    parser = common.make_parser("disk", __doc__, ["cpu"])
    common.add_model_options(parser)
    parser.add_argument("--budget-mib", type=common.positive, help="default: a third of the model")
    parser.add_argument("--tokens", type=common.positive, default=8)
    args = parser.parse_args()
    device, spec = common.DEVICES[args.device], common.chosen_spec(args, 32)
    budget = (args.budget_mib or spec.n_bytes // 3 // MIB) * MIB
    if spec.n_bytes < 3 * budget:
        parser.error("the model must be at least three times the budget")

    report = common.Report(__doc__, device)
    models = {
        "merged": common.get_model(spec),
        "split": common.get_model(replace(spec, n_shards=3)),
    }
    best = best_fio_setting(models["merged"], report)

    rates: dict[str, list[float]] = {"fio": [], "merged": [], "split": []}
    speeds: dict[str, list[float]] = {"merged": [], "split": []}
    peaks = []
    for _ in range(args.rounds):
        rates["fio"].append(fio_rate(models["merged"], *best))
        for name, model in models.items():
            stats, done = common.decode(
                device, model, args.tokens, "--ram-budget", budget, "-c", 64
            )
            phase = stats["decode"]
            report.invariant(
                "each pass reads the plan's bytes",
                phase["disk_bytes"] == phase["passes"] * stats["plan"]["disk_bytes"] > 0,
            )
            report.invariant(
                f"the reads reach a disk: is {common.CACHE} on one, with O_DIRECT?",
                done.device_read_bytes >= phase["disk_bytes"],
            )
            rates[name].append(phase["disk_bytes"] / phase["seconds"] / 1e9)
            speeds[name].append(phase["tokens"] / phase["seconds"])
            peaks.append(done.peak_rss_bytes)

    print(
        f"device: {stats['device']}; budget {budget // MIB} MiB; "
        f"{stats['plan']['disk_bytes'] / 1e9:.2f} GB read a token"
    )
    rate_of = {name: report.figure(f"{name} reads", rates[name], "GB/s") for name in rates}
    speed_of = {name: report.figure(f"{name} decodes", speeds[name], "tok/s") for name in speeds}
    share, split = rate_of["merged"] / rate_of["fio"], speed_of["split"] / speed_of["merged"]
    report.target(f"reads at {share:.0%} of fio; target {RATE_TARGET:.0%}", share >= RATE_TARGET)
    report.target(
        f"split decodes at {split:.0%} of merged; target {SPLIT_TARGET:.0%}", split >= SPLIT_TARGET
    )
    report.target(
        f"peak RSS {max(peaks) / MIB:.0f} MiB; limit {(budget + RSS_SLACK) // MIB} MiB",
        max(peaks) <= budget + RSS_SLACK,
    )


if __name__ == "__main__":
    main()
