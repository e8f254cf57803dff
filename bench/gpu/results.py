"""The result files of `./dev gpu`, kept up to date as each step ends."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .step import Outcome, Step

SUMMARY, MACHINE, CHECKS = "summary.txt", "machine.txt", "checks.txt"
RATES, OVERLAP = "rates.txt", "overlap.txt"
SELFTEST, TRACE, SWEEP = "selftest.json", "trace.json", "sweep.html"
FILES = (SUMMARY, MACHINE, CHECKS, RATES, OVERLAP, SELFTEST, TRACE, SWEEP)

CHECK_FAILED, MEASUREMENT_FAILED = 1, 3  # exit statuses
N_LAST_LINES = 12  # shown of a step that went wrong
VERDICT = re.compile(r"^(?:met|missed|not judged|skipped): .*", re.MULTILINE)  # as Report prints


@dataclass(frozen=True)
class Target:
    title: str
    step: str  # the name of the one that judges it
    words: str  # in the line that does


class Results:
    def __init__(self, folder: Path, title: str, steps: Sequence[Step], targets: Sequence[Target]):
        self.folder, self.title, self.steps, self.targets = folder, title, steps, targets
        self.began = time.monotonic()
        self.outcomes: dict[str, Outcome] = {}
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)  # an earlier run's would pass for this one's
        (folder / SUMMARY).write_text(self.summary())

    def add(self, step: Step, outcome: Outcome) -> None:
        self.outcomes[step.name] = outcome
        with (self.folder / step.file).open("a", encoding="utf-8") as file:
            command = " ".join(map(str, step.command))
            file.write(f"=== {self.line(step)}\n$ {command}\n{outcome.output}\n")
        (self.folder / SUMMARY).write_text(self.summary(), encoding="utf-8")
        shown = VERDICT.findall(outcome.output)
        if outcome.word != "passed" or step.stdout_file:  # which leaves only notices
            shown = outcome.output.splitlines()[-N_LAST_LINES:]
        print(self.line(step), *(f"    {line[:200]}" for line in shown), sep="\n", flush=True)

    def outcome(self, name: str) -> Outcome:
        return self.outcomes.get(name, Outcome("not run", "not finished"))

    def line(self, step: Step) -> str:
        outcome = self.outcome(step.name)
        return f"{step.name:<32}{outcome.seconds:>4.0f} s  {outcome}"

    def judgement(self, target: Target) -> str:
        outcome = self.outcome(target.step)
        lines = VERDICT.findall(outcome.output)
        for word, _, claim in (line.partition(": ") for line in lines):
            if target.words in claim and word != "skipped":
                return f"{word}: {target.title}: {claim}"
        reasons = [line for line in lines if line.startswith("skipped")] or [f"the step: {outcome}"]
        return f"not run: {target.title}: {reasons[0]}"

    def failures(self) -> list[Step]:
        return [step for step in self.steps if self.outcome(step.name).is_failure_of(step)]

    def status(self) -> int:
        if any(step.is_check for step in self.failures()):
            return CHECK_FAILED
        return MEASUREMENT_FAILED if self.failures() else 0

    def summary(self) -> str:
        names = ", ".join(step.name for step in self.failures())
        last = f"these did not pass: {names}" if names else "every required step passed"
        lines = [
            self.title,
            "",
            *map(self.line, self.steps),
            "",
            *map(self.judgement, self.targets),
        ]
        return "\n".join([*lines, "", f"after {time.monotonic() - self.began:.0f} s, {last}\n"])
