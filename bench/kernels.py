"""Each kernel alone, on the shapes of real models, as `check-kernels --bench` times it.

On a GPU, products of one row are then compared with a kernel that copies 256 MiB within VRAM. The
copy's rate counts the bytes read and those written. A product's counts its weights alone, and its
time includes the launch that quantises its input.
"""

import argparse
import re
from dataclasses import dataclass

from . import common

TARGET = 0.80


@dataclass(frozen=True)
class Comparison:
    copy: str
    products: tuple[str, ...]


ON_A_CARD = Comparison(
    "copy/width=8192/rows=8192",
    tuple(f"matmul/{name}:4096/in=14336/rows=1/" for name in ("Q4_K", "Q6_K", "Q8_0", "MXFP4")),
)
# A matrix of real size would keep the emulator for minutes.
SIMULATED = Comparison("copy/width=256/rows=1", ("matmul/Q4_K:2/in=256/rows=1/",))


def time_cases(args: argparse.Namespace, report: common.Report, wanted: str) -> dict[str, float]:
    """Prints the checker's lines as they come. Gives each case's GB/s, by its name."""
    module = common.DEVICES[args.device].module
    where = ("--module", module) if module else ("--cpu", args.isa)
    command = [common.CHECK_KERNELS, *where, "--threads", args.threads, "--bench", "--", wanted]
    rates = {}
    for line in common.follow(*command):
        print(line + report.label, flush=True)
        if case := re.match(r"(\S+) .* (\S+) GB/s", line):
            rates[case[1]] = float(case[2])
    return rates


def judge(report: common.Report, rates: dict[str, float], comparison: Comparison) -> None:
    def rate(start: str) -> float:
        found = [value for name, value in rates.items() if name.startswith(start)]
        report.invariant(f"one case's name starts with {start}", len(found) == 1)
        return found[0]

    for product in comparison.products:
        share = rate(product) / rate(comparison.copy)
        report.target(
            f"{product.rstrip('/')} at {share:.0%} of the copy's bandwidth; target {TARGET:.0%}",
            share >= TARGET,
        )


def main() -> None:
    parser = common.make_parser("kernels", __doc__, list(common.DEVICES))
    parser.add_argument("filter", nargs="?", help="only cases whose name contains this; no targets")
    parser.add_argument("--isa", default="best", help="on the CPU: portable, avx2 or avx512")
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    args = parser.parse_args()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    if args.filter or not device.module:
        time_cases(args, report, args.filter or "")
    elif device.simulated:
        rates = time_cases(args, report, SIMULATED.copy)
        judge(report, rates | time_cases(args, report, SIMULATED.products[0]), SIMULATED)
    else:
        judge(report, time_cases(args, report, ""), ON_A_CARD)


if __name__ == "__main__":
    main()
