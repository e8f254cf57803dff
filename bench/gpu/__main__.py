"""Checks and measures a card, within nine minutes and 25 GB of disk unless told otherwise.

The status is 1 if a check of correctness did not pass, and 3 if only a measurement could not be
made. A missed target is a result like any other.
"""

import argparse
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from .. import common
from .results import Results
from .runner import Limits, Runner
from .steps import TARGETS, Setting, first_steps, other_steps

SECONDS, DISK_BYTES = 540, 25e9
CLOSING_SECONDS = 10  # of those, for ending processes and deleting files
RAM_DISK = Path("/dev/shm")


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("", __doc__, ["cuda", "simulated-cuda"])
    parser.prog = "./dev gpu"
    common.add_peer_option(parser)
    add = parser.add_argument
    add("--all", action="store_true", help="then every other test and benchmark, with no deadline")
    add("--out", type=Path, help="the results' folder (default: $OUT, or build-gpu-results)")
    add("--seconds", type=common.positive, help=f"the deadline (default: {SECONDS})")
    add("--vram-budget", default="12G", metavar="SIZE", help="of timed runs (default: %(default)s)")
    add("--scratch", type=Path, metavar="DIR", help="a folder for the models while they are needed")
    add("--began", type=float, default=time.time(), help=argparse.SUPPRESS)  # when ./dev did
    args = parser.parse_args()
    args.out = args.out or Path(os.environ.get("OUT") or common.ROOT / "build-gpu-results")
    return args


def choose_scratch() -> Path:
    """Loading models is most of a run's time, so they are kept in RAM where that is plentiful."""
    with suppress(OSError):
        found = re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
        is_plentiful = found and 1024 * int(found[1]) > 3 * DISK_BYTES
        if is_plentiful and shutil.disk_usage(RAM_DISK).free > DISK_BYTES:
            return RAM_DISK
    return common.CACHE


def describe_card() -> tuple[str, float]:
    """Its name and driver, and its free VRAM, which is 0 if it will not say."""
    query = ["nvidia-smi", "--format=csv,noheader", "--query-gpu=name,driver_version,memory.free"]
    with suppress(OSError, subprocess.SubprocessError):
        text = subprocess.check_output(query, text=True, timeout=10)
        if card := re.match(r"(.*), (.*), (\d+) MiB", text):
            return f"{card[1]} with driver {card[2]}", int(card[3]) * common.MIB
    return "a GPU that nvidia-smi does not describe", 0


def isolate(scratch: Path) -> None:
    """The steps neither use nor change the user's caches, or choice of fast paths."""
    for name in ("CACHE", "VERDICTS", "PATHS_ON", "PATHS_OFF"):
        os.environ.pop(f"PENSTOCK_{name}", None)
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    os.environ["CUDA_CACHE_PATH"] = str(scratch / "compiled")
    os.environ["CUDA_CACHE_MAXSIZE"] = str(1 << 30)


def run(args: argparse.Namespace, scratch: Path) -> int:
    is_simulated = common.DEVICES[args.device].simulated
    card, vram_bytes = (
        ("the emulator (simulated: no time or rate belongs to a GPU)", math.inf)
        if is_simulated
        else describe_card()
    )
    isolate(scratch)
    peer = Path(shutil.which(args.peer) or args.peer).absolute() if args.peer else None
    sanitizer = None if is_simulated else common.find_sanitizer()
    setting = Setting(args.device, args.vram_budget, peer, sanitizer, scratch, args.out.absolute())
    steps = first_steps(setting) + (other_steps(setting) if args.all else [])

    title = f"./dev gpu on {card}; VRAM budget {args.vram_budget}; peer: {peer or 'none'}"
    print(f"{title}\nresults: {setting.out}; models: {scratch}\n", flush=True)
    results = Results(setting.out, title, steps, TARGETS)
    seconds = args.seconds or (math.inf if args.all else SECONDS)
    seconds -= min(CLOSING_SECONDS, seconds / 2) + time.time() - args.began
    disk_bytes = min(DISK_BYTES, shutil.disk_usage(scratch).free)
    runner = Runner(steps, Limits(seconds, disk_bytes, vram_bytes), scratch, results)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.end("interrupted"))
    runner.run()
    print(f"\n{results.summary()}", end="")
    return results.status()


def main() -> int:
    args = parse_arguments()
    parent = (args.scratch or choose_scratch()).absolute()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory("", "penstock-gpu-", parent, True) as scratch:
            return run(args, Path(scratch))
    except OSError as error:
        sys.exit(f"./dev gpu: {error}")


if __name__ == "__main__":
    sys.exit(main())
