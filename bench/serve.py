"""`penstock serve` under load on loopback, from disk on the CPU, with a model three times
--ram-budget (or under the least budget that works) and no drafting.

Each client streams one completion of a prompt of its own, and all begin together. A rate is the
tokens generated over the time from the first request to the last chunk, so it includes HTTP, the
prompts, and any pass that a late client misses. Ratios are taken within a round, since a shared
machine's speed drifts. The vocabulary is small, so that the output matrix is no larger a share of
these few layers than of a whole model.
"""

import argparse
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from . import common
from .common import MIB
from .models import TYPES
from .server import Server

N_VOCAB, N_LAYERS, CONTEXT = 1024, 12, 32
N_PROMPT, N_GENERATED = 2, 16
TARGET = 6


@dataclass(frozen=True)
class Load:
    rate: float  # tokens a second
    tokens_a_pass: float
    disk_rate: float


def device_read_bytes(server: Server) -> int:
    counts = Path(f"/proc/{server.process.pid}/io").read_text()
    return int(re.findall(r"^read_bytes: (\d+)", counts, re.MULTILINE)[0])


def generate(server: Server, client: int) -> int:
    body = {
        "prompt": [(client + i) % N_VOCAB for i in range(N_PROMPT)],
        "max_tokens": N_GENERATED,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return int(server.request("/v1/completions", body).events[-1]["usage"]["completion_tokens"])


def apply_load(server: Server, n_clients: int, report: common.Report) -> Load:
    before, read_before = server.metrics(), device_read_bytes(server)
    with ThreadPoolExecutor(n_clients) as clients:
        start = time.perf_counter()
        counts = list(clients.map(generate, [server] * n_clients, range(n_clients)))
        seconds = time.perf_counter() - start
    report.invariant("each client is answered in full", counts == [N_GENERATED] * n_clients)
    after = server.metrics()
    n_passes, disk_bytes = (
        after[key] - before[key] for key in ("passes_total", "disk_bytes_total")
    )
    report.invariant("the model does not fit in the budget: try other --layers", disk_bytes > 0)
    report.invariant(
        f"the reads reach a disk: is {common.CACHE} on one, with O_DIRECT?",
        device_read_bytes(server) - read_before >= disk_bytes / 2,  # the ring reads ahead
    )
    return Load(sum(counts) / seconds, sum(counts) / n_passes, disk_bytes / seconds)


def compare(server: Server, n_clients: int, n_rounds: int, report: common.Report) -> None:
    generate(server, 0)  # the first pass touches every buffer
    rounds = [[apply_load(server, n, report) for n in (1, n_clients)] for _ in range(n_rounds)]
    many = f"{n_clients} clients"
    for name, loads in zip(("one client", many), zip(*rounds, strict=True), strict=True):
        report.figure(name, [load.rate for load in loads], "tok/s")
        report.figure(f"{name}, a pass", [load.tokens_a_pass for load in loads], "tok")
        report.figure(f"{name}, disk", [load.disk_rate / 1e9 for load in loads], "GB/s")
    gain = report.figure(f"{many} over one", [b.rate / a.rate for a, b in rounds], "ratio")
    report.target(
        f"{many} get {gain:.1f} times one's tokens a second; target {TARGET}", gain >= TARGET
    )


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("serve", __doc__, ["cpu"])
    common.add_model_options(parser)
    parser.add_argument(
        "--type",
        choices=("Q4_K_M", *TYPES),
        default="Q4_K_M",
        metavar="TYPE",
        help="default: Q4_K_M",
    )
    parser.add_argument("--clients", type=common.positive, default=16)
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    device = common.DEVICES[args.device]
    spec = replace(common.chosen_spec(args, N_LAYERS), type=args.type, n_vocab=N_VOCAB)
    report = common.Report(__doc__, device)
    words = (
        *(device.program, "serve", "-m", common.get_model(spec), "--device", device.name),
        *("--no-draft", "-t", args.threads, "-np", args.clients),
        *("-c", CONTEXT, "--kv-tokens", CONTEXT * args.clients),
    )
    least = common.least_budget(*words, "--port", 0, "--ram-budget")
    budget = max(spec.n_bytes // 3, int(least[:-1]) << {"K": 10, "M": 20, "G": 30}[least[-1]])
    command = [*map(str, words), "--ram-budget", str(budget)]
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(command, env | common.library_path(), Path(folder, "log")) as server,
    ):
        server.said("ready:|penstock: ")
        report.invariant(f"the server starts:\n{server.log}", "ready:" in server.log)
        print(f"device: {server.ask('/props')['device']}; budget {budget // MIB} MiB")
        compare(server, args.clients, args.rounds, report)


if __name__ == "__main__":
    main()
