"""Replays published measurements through `penstock plan`, and reports its errors.

measurements.csv holds token rates that other people measured; its `source` column credits each to
a GitHub repository and its thread or file, and `inferred` names the cells that a model filled in
where the source was silent. Each cell becomes the flag of the same meaning, and empty cells are
left out. Rows placed as `stream` are held to that strategy, and all others to `llama.cpp`.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import common

MEASUREMENTS = Path(__file__).with_name("measurements.csv")
MOST_MEDIAN_ERROR, FACTOR, LEAST_SHARE_WITHIN = 0.15, 1.5, 0.8

FLAGS = {
    "params_b": "--params",
    "active_params_b": "--active-params",
    "layers": "--layers",
    "vram_gib": "--vram",
    "pcie": "--pcie",
    "cores": "--cores",
    "ram_gib": "--ram",
    "ram_type": "--ram-type",
    "ram_channels": "--ram-channels",
    "gpu_layers": "-ngl",
    "ubatch": "-ub",
    "context": "-d",
}

Row = dict[str, str]


@dataclass
class Outcome:
    row: Row
    predicted: float  # 0 where `plan` says that it cannot run

    @property
    def ratio(self) -> float:
        return self.predicted / float(self.row["tok_s"])


def arguments(row: Row) -> list[str]:
    words = ["--gpu", row["gpu"] or "none"]
    words += [word for cell, flag in FLAGS.items() if row[cell] for word in (flag, row[cell])]
    if row["file_gib"]:
        words += ["--size", row["file_gib"] + "GiB"]
    if row["gpu"] and row["gpu_count"]:
        words += ["--gpus", row["gpu_count"]]
    if row["moe_layers_on_gpu"]:
        words += ["--n-cpu-moe", str(int(row["layers"]) - int(row["moe_layers_on_gpu"]))]
    timed, other = ("-p", "-n") if row["phase"] == "pp" else ("-n", "-p")
    return [*words, other, "0", *([timed, row["tokens"]] if row["tokens"] else [])]


def predict(program: Path, row: Row) -> Outcome:
    command = [str(program), "plan", "--json", *arguments(row)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{row['id']}: {done.stderr.strip()}")
    strategy = "stream" if row["placement"] == "stream" else "llama.cpp"
    rate = json.loads(done.stdout)["strategies"][strategy][row["phase"] + "_tok_s"]
    return Outcome(row, rate or 0)


def replay(program: Path, path: Path = MEASUREMENTS) -> list[Outcome]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        rows = list(reader)
    try:
        return [predict(program, row) for row in rows]
    except (KeyError, ValueError) as error:
        sys.exit(f"{path} needs the columns and kinds of value of {MEASUREMENTS.name}: {error}")


def median_error(outcomes: list[Outcome]) -> float:
    return statistics.median(abs(outcome.ratio - 1) for outcome in outcomes)


def share_within(outcomes: list[Outcome]) -> float:
    return statistics.fmean(1 / FACTOR <= outcome.ratio <= FACTOR for outcome in outcomes)


def summary(name: str, outcomes: list[Outcome]) -> str:
    ratios = [outcome.ratio for outcome in outcomes]
    return (
        f"| {name} | {len(outcomes)} | {median_error(outcomes):.0%} | {share_within(outcomes):.0%} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="replay", description=__doc__)
    parser.add_argument("csv", nargs="?", type=Path, default=MEASUREMENTS, help="other rows")
    path = parser.parse_args().csv
    try:
        outcomes = replay(common.BUILD / "penstock", path)
    except OSError as error:
        sys.exit(str(error))
    if not outcomes:
        sys.exit(f"{path} has no rows")

    print("| Row | Model | GPU | Placement | Phase | Measured | Predicted | Ratio |")
    print("| --- " * 8 + "|")
    for outcome in outcomes:
        cells = [outcome.row[key] for key in ("id", "model", "gpu", "placement", "phase", "tok_s")]
        print("|", " | ".join(cells), f"| {outcome.predicted:.4g} | {outcome.ratio:.2f} |")
    print(f"\n| Placement | Rows | Median error | Within {FACTOR}x | Predicted over measured |")
    print("| --- " * 5 + "|")
    for name in sorted({outcome.row["placement"] for outcome in outcomes}):
        print(summary(f"`{name}`", [o for o in outcomes if o.row["placement"] == name]))
    print(summary("all", outcomes))
    met = (
        median_error(outcomes) <= MOST_MEDIAN_ERROR and share_within(outcomes) >= LEAST_SHARE_WITHIN
    )
    print(
        f"\nThe target, a median of at most {MOST_MEDIAN_ERROR:.0%} with {LEAST_SHARE_WITHIN:.0%} "
        f"of rows within {FACTOR}x, is {'met' if met else 'missed'}."
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
