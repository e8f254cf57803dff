"""What launching, waking and pinning cost, through penstock's own interface to the GPU.

  a launch  500 kernels that do next to nothing: the host's time to queue each, and the device's to
            run it. Then one alone, until the host has seen it end
  a wait    for uploads of five lengths. It is late by the host's time less the device's. A wait
            for a compute queue is polled at first, and one for a copy queue is slept. The
            thread's CPU time shows for how much of it
  pages     pinning --pin of touched memory in eight pieces, in huge pages and in small ones; the
            VRAM that the GPU's page tables take; and the rate of uploads from there
Pinning is timed once. The other times are medians of 11.
"""

from . import common


def main() -> None:
    parser = common.make_parser("costs", __doc__, ["cuda", "simulated-cuda"])
    parser.add_argument("--pin", metavar="SIZE", help="default: 2G")
    args = parser.parse_args()
    device = common.DEVICES[args.device]
    report = common.Report(__doc__, device)
    size = args.pin or ("16M" if device.simulated else "2G")
    for line in common.follow(common.MEASURE_COSTS, device.module, size):
        name, value, unit = line.split("\t")
        report.figure(name, [float(value)], unit)


if __name__ == "__main__":
    main()
