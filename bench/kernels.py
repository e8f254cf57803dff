"""Each kernel alone, on the shapes of real models, as `check-kernels --bench` times it."""

import os
import subprocess
import sys

from . import common

SIMULATED_FILTER = "width=8192/rows=1"  # a matrix of real size would keep the emulator for minutes


def main() -> None:
    parser = common.make_parser("kernels", __doc__, list(common.DEVICES))
    parser.add_argument("filter", nargs="?", help="only cases whose name contains this")
    parser.add_argument("--isa", default="best", help="on the CPU: portable, avx2 or avx512")
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    args = parser.parse_args()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    where = ("--module", device.module) if device.module else ("--cpu", args.isa)
    wanted = args.filter or (SIMULATED_FILTER if device.simulated else "")
    command = [common.CHECK_KERNELS, *where, "--threads", args.threads, "--bench", "--", wanted]
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | common.library_path(),
    ) as checker:
        for line in checker.stdout or ():
            print(line.rstrip() + report.label, flush=True)
    sys.exit(1 if checker.returncode else 0)


if __name__ == "__main__":
    main()
