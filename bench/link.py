"""Streamed decoding on a GPU, against a plain pinned copy.

No layer is resident, so every token brings the whole model over the link from pinned RAM. The plain
copy is the faster of two: large copies made by this script through the CUDA driver, in turn with
penstock's runs, and the one that penstock times at load.
"""

import argparse
import ctypes
import sys
import time
from collections.abc import Sequence

from . import common

COPY_BYTES, N_COPIES = 256 * common.MIB, 16
TARGET = 0.99


class Driver:
    """Shares no code with penstock, so that a fault there cannot slow both sides."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.host, self.vram = ctypes.c_void_p(), ctypes.c_uint64()
        self.size = ctypes.c_size_t(COPY_BYTES)
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemHostAlloc", ctypes.byref(self.host), self.size, 0)
        self.call("cuMemAlloc_v2", ctypes.byref(self.vram), self.size)

    def call(self, name: str, *args: object) -> None:
        if status := getattr(self.library, name)(*args):
            sys.exit(f"{name} failed with CUDA error {status}")

    def copy_rate(self, n_copies: int) -> float:
        start = time.perf_counter()
        for _ in range(n_copies):
            self.call("cuMemcpyHtoDAsync_v2", self.vram, self.host, self.size, None)
        self.call("cuCtxSynchronize")
        return n_copies * COPY_BYTES / (time.perf_counter() - start)


def parse_arguments(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = common.make_parser("link", __doc__, ["cuda", "simulated-cuda"])
    common.add_model_options(parser)
    common.add_gpu_options(parser)
    parser.add_argument("--tokens", type=common.positive, default=16)
    args = parser.parse_args(words)
    args.spec = common.chosen_spec(args, 8)
    return args


def main() -> None:
    args = parse_arguments()
    device = common.chosen_device(args)
    report = common.Report(__doc__, device)
    model = common.get_model(args.spec)
    driver = None if device.simulated else Driver()

    plain, at_load, streamed, speeds = [], [], [], []
    for _ in range(args.rounds):
        if driver:
            driver.copy_rate(N_COPIES)  # an idle link takes a moment to leave its slowest state
            plain.append(driver.copy_rate(N_COPIES) / 1e9)
        stats, _ = common.decode(device, model, args.tokens, "-ngl", 0, "-c", 64)
        phase = stats["decode"]
        report.invariant("the model fits in RAM: try fewer --layers", phase["disk_bytes"] == 0)
        report.invariant(
            "each pass moves the plan's bytes",
            phase["link_bytes"] == phase["passes"] * stats["plan"]["link_bytes"] > 0,
        )
        seconds = phase["device_seconds" if device.simulated else "seconds"]
        at_load.append(stats["rates"]["link"] / 1e9)
        streamed.append(phase["link_bytes"] / seconds / 1e9)
        speeds.append(phase["tokens"] / seconds)

    print(f"device: {stats['device']}; {stats['plan']['link_bytes'] / 1e9:.2f} GB moved a token")
    ceiling = report.figure("pinned copy, at load", at_load, "GB/s")
    if plain:
        ceiling = max(ceiling, report.figure("pinned copy, by the driver", plain, "GB/s"))
    share = report.figure("streamed decoding", streamed, "GB/s") / ceiling
    report.figure("streamed decoding", speeds, "tok/s")
    report.target(f"decodes at {share:.1%} of a pinned copy; target {TARGET:.0%}", share >= TARGET)


if __name__ == "__main__":
    main()
