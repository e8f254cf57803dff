"""The time to a cold first token, against one read of the file.

The time is the whole of `run -n 1` with a prompt of four tokens, its exit included, after the file
has been dropped from the page cache. The read is fio's, at the best of a few settings. The cases
are all in RAM, and a third in RAM; each after `probe`, and the first also without, when rates are
timed at load. --preload, which fills the homes before the pass, is the control. Ratios are taken
within each round.

A virtual machine may hand idle memory back to its host, and take many reads' time to get it again.
So as much memory as the file is touched and freed just before each run; the first of those times in
each round is given too.
"""

import mmap
import os
import tempfile
import time
from pathlib import Path

from . import common
from .common import MIB
from .disk import best_fio_setting, fio_rate

TARGET = 1.3
CONTROL = "in RAM, --preload"


def forget(model: Path) -> None:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def touching_seconds(n_bytes: int) -> float:
    with mmap.mmap(-1, n_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        began = time.perf_counter()
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, n_bytes, mmap.PAGESIZE)))
        return time.perf_counter() - began


def main() -> None:
    parser = common.make_parser("start", __doc__, list(common.DEVICES))
    common.add_model_options(parser)
    args = parser.parse_args()
    device, spec = common.DEVICES[args.device], common.chosen_spec(args, 32)
    report = common.Report(__doc__, device)
    model = common.get_model(spec)
    best = best_fio_setting(model, report)
    run = (device.program, "run", "-m", model, "--device", device.name, "-n", 1, "-c", 64)
    third = f"{max(spec.n_bytes // 3 // MIB, 16)}M"

    with tempfile.TemporaryDirectory() as probed, tempfile.TemporaryDirectory() as empty:
        cases = {
            "in RAM": (probed, ()),
            "a third in RAM": (probed, ("--ram-budget", third)),
            "in RAM, without probe": (empty, ()),
            CONTROL: (probed, ("--preload",)),
        }
        probe = (device.program, "probe", "--device", device.name, "-m", model)
        common.execute("env", f"PENSTOCK_CACHE={probed}", *probe)
        reads: list[float] = []
        touches: list[float] = []
        ratios: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(args.rounds):
            reads.append(model.stat().st_size / 1e9 / fio_rate(model, *best))
            for name, (cache, flags) in cases.items():
                forget(model)
                touches.append(touching_seconds(model.stat().st_size) / reads[-1])
                done = common.execute(
                    "env", f"PENSTOCK_CACHE={cache}", *run, "-p", spec.prompt(4), *flags
                )
                ratios[name].append(done.seconds / reads[-1])

    report.figure("one read", reads, "s")
    report.figure("touching idle memory", touches[:: len(cases)], "reads")
    medians = {name: report.figure(name, ratios[name], "reads") for name in cases}
    for name in cases:
        if name != CONTROL:
            claim = f"{name}: {medians[name]:.2f} reads; target {TARGET}"
            report.target(claim, medians[name] <= TARGET)


if __name__ == "__main__":
    main()
