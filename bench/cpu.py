"""A model in RAM on the CPU, against a natively built llama.cpp or ik_llama.cpp.

Both programs run their own `bench` on the same file with the same threads, in turn, each round.
The peer runs at its defaults, and tuned: without mmap, in huge pages, and with --peer-flags. The
faster of the two is the baseline.
"""

import json
import platform
import re
import subprocess
from dataclasses import replace
from pathlib import Path

from . import common
from .models import TYPES

TARGET, MIXTURE_DECODING_TARGET = 0.80, 0.90


def has_avx(peer: Path) -> bool:
    """Whether its code has integer products on wide vectors. llama-bench does not say."""
    files = [peer, *(path for path in common.shared_libraries(peer) if "ggml" in path.name)]
    files += peer.parent.glob("libggml-cpu*.so")  # loaded at run time
    product = re.compile(rb"\t(?:\{vex\} )?(?:vpmaddubsw|vpdpbusd) .*%[yz]mm")
    command = ["objdump", "--disassemble", "--no-show-raw-insn", *map(str, files)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as objdump:
        return any(product.search(line) for line in objdump.stdout or ())


def main() -> None:
    parser = common.make_parser("cpu", __doc__, ["cpu"])
    common.add_model_options(parser)
    parser.add_argument("--peer", type=Path, required=True, help="the peer's llama-bench")
    parser.add_argument("--peer-flags", default="", help="such as '-rtr 1' for ik_llama.cpp")
    parser.add_argument("--type", choices=("Q4_K_M", *TYPES), help="default: the shape's usual")
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    parser.add_argument("--prompt", type=common.positive, default=256)
    parser.add_argument("--tokens", type=common.positive, default=32)
    args = parser.parse_args()
    peer, device = args.peer.resolve(), common.DEVICES[args.device]
    if not peer.is_file():
        parser.error(f"{peer} is not a file")
    if platform.machine() == "x86_64" and not has_avx(peer):
        parser.error(f"{peer} has no AVX2 kernels, so it is no baseline: build it natively")

    report = common.Report(__doc__, device)
    spec = common.chosen_spec(args, 8)
    spec = replace(spec, type=args.type or spec.type)
    model = common.get_model(spec)
    workload = ("-m", model, "-t", args.threads, "-p", args.prompt, "-n", args.tokens, "-r", 2)
    commands: dict[str, tuple[object, ...]] = {
        "penstock": (device.program, "bench", "--device", "cpu"),
        "peer": (peer, "-ngl", 0),
        "tuned peer": (*common.HUGE_PAGES, peer, "-ngl", 0, "-mmp", 0, *args.peer_flags.split()),
    }
    tests = (f"pp{args.prompt}", f"tg{args.tokens}")
    rates: dict[tuple[str, str], list[float]] = {(t, who): [] for t in tests for who in commands}
    rows = {}
    for _ in range(args.rounds):
        for who, command in commands.items():
            for row in json.loads(common.execute(*command, *workload, "-o", "json").stdout):
                report.invariant("the model fits in RAM", not row.get("disk_bytes"))
                rates[tests[row["n_gen"] > 0], who].append(row["avg_ts"])
                rows[who] = row

    print(f"device: {rows['penstock']['device']}; peer: {peer}, {rows['peer']['build_commit']}")
    medians = {key: report.figure(" ".join(key), rates[key], "tok/s") for key in rates}
    for test in tests:
        share = medians[test, "penstock"] / max(medians[test, "peer"], medians[test, "tuned peer"])
        target = MIXTURE_DECODING_TARGET if spec.n_experts and test == tests[1] else TARGET
        report.target(f"{test} at {share:.0%} of the peer; target {target:.0%}", share >= target)


if __name__ == "__main__":
    main()
