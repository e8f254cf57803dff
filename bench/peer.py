"""Runs a CUDA build of llama.cpp's or ik_llama.cpp's llama-bench, as a baseline."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from . import common

PEER_TILES = (512, 1024, 2048, 4096, 8192)
ONE_GPU = ("-sm", "none")  # as penstock has


@dataclass(frozen=True)
class Peer:
    command: tuple[object, ...]
    n_prompt: int = 0
    n_gen: int = 0

    def ask(self, prompts: object, *flags: object, n: int = 1) -> subprocess.CompletedProcess[str]:
        """Each test is timed n times."""
        command = (*self.command, "-p", prompts, "-n", self.n_gen, "-r", n, "-o", "json", *flags)
        env = os.environ | common.library_path(with_packed=False)
        try:
            return subprocess.run(
                list(map(str, command)), capture_output=True, text=True, errors="replace", env=env
            )
        except OSError as error:
            sys.exit(f"cannot run the peer, {command[0]}: {error.strerror}")

    def check(self) -> None:
        """A build for the CPU would take hours, and then lose."""
        done = self.ask(1)
        if done.returncode:
            sys.exit(f"the peer failed with status {done.returncode}:\n{done.stderr}")
        if not re.search(r'"backends": *"[^"]*CUDA|"cuda": *true', done.stdout):
            sys.exit("the peer does not use CUDA, so it is no baseline: build it with CUDA")

    def rows(self, prompts: Sequence[int], n: int, *flags: object) -> list[common.Json]:
        """Several prompts and the generation, in one load of the model."""
        done = self.ask(common.joined(prompts), *ONE_GPU, *flags, n=n)
        if done.returncode:
            sys.exit(f"the peer failed with status {done.returncode}:\n{done.stderr}")
        try:
            return list(json.loads(done.stdout))
        except ValueError:
            sys.exit(f"the peer's output is not JSON:\n{done.stdout}")

    def try_rate(self, *flags: object) -> float | None:
        done = self.ask(self.n_prompt, *ONE_GPU, *flags)
        rate = re.search(r'"avg_ts": *([\d.]+)', done.stdout)
        if rate and not done.returncode:
            return float(rate[1])
        last_line = (done.stderr.strip() or "no message").splitlines()[-1]
        print(f"the peer failed with '{' '.join(map(str, flags))}': {last_line}", flush=True)
        return None

    def rate(self, *flags: object) -> float:
        return self.try_rate(*flags) or sys.exit("the comparison is incomplete")

    def tune(self, report: common.Report, flags: list[str]) -> tuple[object, ...]:
        """A large -ub may not fit, so a trial may fail."""
        trials = {}
        for tile in sorted({min(tile, self.n_prompt) for tile in PEER_TILES}):
            setting = ("-ub", tile, "-b", self.n_prompt, *flags)
            if rate := self.try_rate(*setting):
                trials[setting] = report.figure(f"peer trial, -ub {tile}", [rate], "tok/s")
        if not trials:
            sys.exit("the peer failed at every -ub")
        return max(trials, key=lambda setting: trials[setting])
