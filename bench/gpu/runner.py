"""Runs steps in order, within a deadline and a bound on disk, whatever they do.

Steps that share the card start as cores, VRAM and their models allow, and meanwhile the models of
later steps are written. A timed step waits for all of that to end, and then runs alone.
"""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .job import Job
from .results import Results
from .step import Outcome, Step
from .store import Model, Store, bytes_under

POLL_SECONDS = 0.05
WEIGH_SECONDS = 1  # between looks at the disk
WRITER_SECONDS = 120
CONTEXT_BYTES = 1.5e9  # of VRAM that a process takes beside its weights, with some to spare
MODELS_SHARE = 0.92  # of the disk; the rest is for logs, temporary files and an unpacked build


@dataclass(frozen=True)
class Limits:
    seconds: float
    disk_bytes: float
    vram_bytes: float = math.inf
    cores: frozenset[int] = frozenset(os.sched_getaffinity(0))


class Runner:
    def __init__(self, steps: Sequence[Step], limits: Limits, scratch: Path, results: Results):
        self.deadline = time.monotonic() + limits.seconds
        self.limits, self.scratch, self.results = limits, scratch, results
        self.store = Store(scratch, MODELS_SHARE * limits.disk_bytes, steps)
        self.pending = list(steps)
        self.running: dict[Job, Step] = {}
        self.writing: dict[Job, Model] = {}
        self.weighed_at = 0.0
        self.why_ending: str | None = None

    @property
    def jobs(self) -> list[Job]:
        return [*self.running, *self.writing]

    def end(self, why: str) -> None:
        """Makes `run` stop everything and return. A signal's handler may call it."""
        self.why_ending = self.why_ending or why

    def run(self) -> None:
        for step in list(self.pending):
            if step.lack:
                self.skip(step, step.lack)
            elif not self.store.fits(self.store.needs[step.name]):
                self.skip(step, "the disk has no room for its models")
        try:
            while self.pending or self.jobs:
                self.enforce_limits()
                self.start_steps()
                self.start_writers()
                time.sleep(POLL_SECONDS)
                self.collect()
        finally:
            for job in self.jobs:
                job.kill()
            self.store.keep_only([])

    def skip(self, step: Step, why: str) -> None:
        self.pending.remove(step)
        self.results.add(step, Outcome("not run", why))

    def enforce_limits(self) -> None:
        now = time.monotonic()
        if now >= self.deadline:
            self.end("the time was up")
        if self.why_ending:
            for job in self.jobs:
                job.stop(self.why_ending)
            for step in list(self.pending):
                self.skip(step, self.why_ending)
        elif now - self.weighed_at >= WEIGH_SECONDS:
            self.weighed_at = now
            if bytes_under(self.scratch) > self.limits.disk_bytes:
                for job in self.running:
                    job.stop("over the bound on disk")

    def free_cores(self) -> list[int]:
        """Each job has its own, since the CPU back end's threads spin while they wait."""
        return sorted(self.limits.cores.difference(*(job.cores for job in self.jobs)))

    def start_job(
        self,
        command: Sequence[object],
        seconds: float,
        n_cores: int | None,
        env: dict[str, str],
        stdout: Path | None = None,
    ) -> Job:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        env = {"PENSTOCK_DEV_CACHE": str(self.scratch), "PYTHONUNBUFFERED": "1"} | env
        return Job(command, seconds, folder, env, set(self.free_cores()[:n_cores]), stdout)

    def vram_bytes(self, step: Step) -> float:
        return CONTEXT_BYTES + max((m.n_bytes for m in self.store.needs[step.name]), default=0)

    def has_room_for(self, step: Step) -> bool:
        if not self.jobs:
            return True
        if step.n_cores is None or step.n_cores > len(self.free_cores()):
            return False
        vram_bytes = sum(map(self.vram_bytes, [step, *self.running.values()]))
        return not self.running or vram_bytes <= self.limits.vram_bytes

    def start_steps(self) -> None:
        for step in list(self.pending):
            if step.is_timed and step is not self.pending[0]:
                return
            if self.store.is_ready(step) and self.has_room_for(step):
                self.pending.remove(step)
                stdout = self.results.folder / step.stdout_file if step.stdout_file else None
                job = self.start_job(step.command, step.seconds, step.n_cores, step.env, stdout)
                self.running[job] = step
            if step.is_timed:
                return

    def start_writers(self) -> None:
        wanted = self.store.to_hold([*self.running.values(), *self.pending])
        self.store.keep_only(wanted)
        if not self.pending or (not self.running and self.store.is_ready(self.pending[0])):
            return  # more writing would only delay the next step
        for model in wanted:
            held = [*self.store.written, *self.writing.values()]
            if model not in held and self.free_cores() and self.store.fits([*held, model]):
                self.writing[self.start_job(model.command, WRITER_SECONDS, 1, {})] = model

    def collect(self) -> None:
        for job in self.jobs:
            if not (outcome := job.poll()):
                continue
            shutil.rmtree(job.folder, ignore_errors=True)
            if job in self.running:
                self.step_ended(self.running.pop(job), outcome)
            else:
                self.writer_ended(self.writing.pop(job), outcome)
            if not self.jobs:
                self.store.delete_strays()

    def step_ended(self, step: Step, outcome: Outcome) -> None:
        if outcome.word == "failed" and step.refusal and step.refusal in outcome.output:
            outcome = replace(outcome, word="not run", reason=step.refusal)
        self.results.add(step, outcome)

    def writer_ended(self, model: Model, outcome: Outcome) -> None:
        if outcome.word == "passed":
            self.store.written.add(model)
            return
        last_line = (outcome.output.strip() or "no message").splitlines()[-1]
        for step in [step for step in self.pending if model in self.store.needs[step.name]]:
            self.skip(step, f"writing its model {outcome}: {last_line}")
