"""`penstock batch` from disk on the CPU, with a model three times --ram-budget.

  balanced   a job of prompts only, against the same job with the model in RAM. -np cuts it into
             equal passes, and the prompts' length is searched until the job in RAM takes twice
             as long as the disk needs for its passes
  sequences  32 sequences that generate together, against one
  tenfold    ten times the balanced job, against the mean of runs just before and after it; for the
             first type only
A job's time is that of its passes, without loading; the tenfold job is judged by the whole
command's too. The disk's rate is the one that a single sequence reaches. To show that the disk is
what bounds it, the same sequence is also run in RAM. Ratios are taken within a round, since a
shared machine's speed drifts. The vocabulary is small, because the output matrix sees few rows.
A virtual disk's transfers take time from the same cores as the arithmetic: there, try --threads
with one core left free.
"""

import argparse
import json
import random
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from . import common
from .common import MIB
from .models import TYPES, Spec

N_VOCAB, N_LAYERS = 1024, 12
PROMPTS_A_PASS, N_PASSES, N_GENERATED, MAX_PROMPT, MAX_SEARCHES = 2, 4, 6, 1024, 4
BALANCE, BALANCE_SLACK, DISK_BOUND = 2.0, 1.25, 2.0
RATE_TARGET, SEQUENCES_TARGET = 0.90, 8
SCALE, N_EACH_SIDE, TIME_SLACK, RSS_SLACK = 10, 3, 1.10, 4 * MIB


@dataclass(frozen=True)
class Job:
    n_requests: int
    n_prompt: int
    max_tokens: int
    n_parallel: int


@dataclass(frozen=True)
class Run:
    seconds: float  # of its passes
    disk_bytes: int
    command: common.Finished
    device: str


@dataclass(frozen=True)
class Subject:
    device: common.Device
    model: Path
    spec: Spec
    threads: int
    report: common.Report

    @property
    def budget(self) -> int:
        return self.spec.n_bytes // 3

    def write_requests(self, job: Job, path: Path) -> None:
        draw = random.Random(0)
        with path.open("w") as file:
            for i in range(job.n_requests):
                prompt = draw.choices(range(self.spec.n_vocab), k=job.n_prompt)
                body = {"prompt": prompt, "max_tokens": job.max_tokens}
                request = {"custom_id": str(i), "method": "POST", "url": "/v1/completions"}
                greedy = {"temperature": 0, "ignore_eos": True}
                print(json.dumps(request | {"body": body | greedy}), file=file)

    def run(self, job: Job, in_ram: bool = False) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            requests, results, stats_path = (Path(folder, name) for name in ("in", "out", "stats"))
            self.write_requests(job, requests)
            done = common.execute(
                *(self.device.program, "batch", "-m", self.model, "--device", self.device.name),
                *("-i", requests, "-o", results, "--stats", stats_path, "-np", job.n_parallel),
                *(
                    "--no-draft",
                    "--preload",
                    "-t",
                    self.threads,
                    *(() if in_ram else ("--ram-budget", self.budget)),
                ),
            )
            stats = json.loads(stats_path.read_text())
            answers = [json.loads(line) for line in results.read_text().splitlines()]
        self.check_answers(job, answers)

        def total(key: str) -> float:
            return float(stats["prefill"][key] + stats["decode"][key])

        disk_bytes = int(total("disk_bytes"))
        self.report.invariant(
            "the model fits in RAM, but not in the budget: try other --layers",
            (disk_bytes == 0) == in_ram,
        )
        self.report.invariant(
            "each pass reads the plan's bytes",
            disk_bytes == total("passes") * stats["plan"]["disk_bytes"],
        )
        self.report.invariant(
            f"the reads reach a disk: is {common.CACHE} on one, with O_DIRECT?",
            done.device_read_bytes >= disk_bytes,
        )
        return Run(total("seconds"), disk_bytes, done, stats["device"])

    def check_answers(self, job: Job, answers: list[common.Json]) -> None:
        self.report.invariant(
            "each request is answered once, in full",
            sorted(int(answer["custom_id"]) for answer in answers) == list(range(job.n_requests))
            and all(
                not answer["error"]
                and answer["response"]["body"]["usage"]["completion_tokens"] == job.max_tokens
                for answer in answers
            ),
        )


def generating(n_sequences: int) -> Job:
    return Job(n_sequences, 1, N_GENERATED, n_sequences)


def find_balance(subject: Subject, max_prompt: int) -> Job:
    one = subject.run(generating(1))
    disk_seconds = one.seconds / N_GENERATED * N_PASSES
    job = Job(PROMPTS_A_PASS * N_PASSES, min(16, max_prompt), 1, PROMPTS_A_PASS)
    for _ in range(MAX_SEARCHES):
        ratio = subject.run(job, in_ram=True).seconds / disk_seconds
        print(f"search: with prompts of {job.n_prompt}, compute is {ratio:.2f} of disk", flush=True)
        guess = min(max(round(job.n_prompt * BALANCE / ratio), 1), max_prompt)
        if guess == job.n_prompt or abs(ratio / BALANCE - 1) < 0.1:
            break
        job = replace(job, n_prompt=guess)
    return job


def compare(subject: Subject, job: Job, n_sequences: int, n_rounds: int) -> None:
    report, name = subject.report, subject.spec.type
    n_rows, many = job.n_requests * job.n_prompt, f"{n_sequences} sequences"
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(n_rounds):
        one_in_ram, one = subject.run(generating(1), in_ram=True), subject.run(generating(1))
        together = subject.run(generating(n_sequences))
        streamed, in_ram = subject.run(job), subject.run(job, in_ram=True)
        disk_rate = one.disk_bytes / one.seconds
        figures = {
            ("disk", "GB/s"): disk_rate / 1e9,
            ("one sequence in RAM", "tok/s"): N_GENERATED / one_in_ram.seconds,
            ("one sequence", "tok/s"): N_GENERATED / one.seconds,
            (many, "tok/s"): n_sequences * N_GENERATED / together.seconds,
            ("balanced in RAM", "tok/s"): n_rows / in_ram.seconds,
            ("balanced", "tok/s"): n_rows / streamed.seconds,
            ("one in RAM over one", "ratio"): one.seconds / one_in_ram.seconds,
            (f"{many} over one", "ratio"): n_sequences * one.seconds / together.seconds,
            ("compute over disk", "ratio"): in_ram.seconds * disk_rate / streamed.disk_bytes,
            ("balanced over in RAM", "ratio"): in_ram.seconds / streamed.seconds,
        }
        for key, value in figures.items():
            samples[key].append(value)

    print(
        f"device: {one.device}; budget {subject.budget // MIB} MiB; the balanced job has "
        f"{job.n_requests} prompts of {job.n_prompt} and reads {streamed.disk_bytes / 1e9:.2f} GB"
    )
    medians = [report.figure(f"{name} {key[0]}", samples[key], key[1]) for key in samples]
    bound, gain, balance, share = medians[-4:]
    report.target(
        f"{name}: one sequence is {bound:.1f} times as fast in RAM; wanted {DISK_BOUND} or more",
        bound >= DISK_BOUND,
    )
    report.target(
        f"{name}: {many} generate {gain:.1f} times as fast as one; target {SEQUENCES_TARGET}",
        gain >= SEQUENCES_TARGET,
    )
    low, high = BALANCE / BALANCE_SLACK, BALANCE * BALANCE_SLACK
    report.target(
        f"{name}: compute is {balance:.2f} of disk; wanted {low} to {high}", low <= balance <= high
    )
    report.target(
        f"{name}: the balanced job runs at {share:.0%} of its rate in RAM; "
        f"target {RATE_TARGET:.0%}",
        share >= RATE_TARGET,
    )


def scale(subject: Subject, job: Job) -> None:
    report = subject.report
    larger = replace(job, n_requests=SCALE * job.n_requests)
    small = [subject.run(job) for _ in range(N_EACH_SIDE)]
    large = subject.run(larger)
    small += [subject.run(job) for _ in range(N_EACH_SIDE)]
    for name, runs in {"balanced": small, "tenfold": [large]}.items():
        report.figure(f"{name}, passes", [run.seconds for run in runs], "s")
        report.figure(f"{name}, command", [run.command.seconds for run in runs], "s")
        report.figure(f"{name}, peak RSS", [r.command.peak_rss_bytes / MIB for r in runs], "MiB")
    passes = large.seconds / mean(run.seconds for run in small)
    whole = large.command.seconds / mean(run.command.seconds for run in small)
    growth = large.command.peak_rss_bytes - small[0].command.peak_rss_bytes
    report.target(
        f"{SCALE} times the job takes {passes:.1f} times as long, and the whole command "
        f"{whole:.1f}; limit {SCALE * TIME_SLACK:.0f}",
        max(passes, whole) <= SCALE * TIME_SLACK,
    )
    report.target(
        f"its peak RSS differs by {growth / MIB:+.1f} MiB; limit {RSS_SLACK // MIB} MiB",
        growth <= RSS_SLACK,
    )


def parse_arguments() -> argparse.Namespace:
    parser = common.make_parser("batch", __doc__, ["cpu"])
    common.add_model_options(parser)
    parser.add_argument(
        "--types",
        nargs="+",
        choices=("Q4_K_M", *TYPES),
        default=["Q4_K_M", "F16"],
        metavar="TYPE",
        help="default: Q4_K_M F16",
    )
    parser.add_argument("--sequences", type=common.positive, default=32)
    parser.add_argument("--threads", type=common.positive, default=common.n_cores())
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    device, shape = common.DEVICES[args.device], common.chosen_spec(args, N_LAYERS)
    report = common.Report(__doc__, device)
    for weights in args.types:
        spec = replace(shape, type=weights, n_vocab=N_VOCAB)
        subject = Subject(device, common.get_model(spec), spec, args.threads, report)
        job = find_balance(subject, 8 if args.shape == "tiny" else MAX_PROMPT)
        compare(subject, job, args.sequences, args.rounds)
        if weights == args.types[0]:
            scale(subject, job)


if __name__ == "__main__":
    main()
