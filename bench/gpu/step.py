"""A step of `./dev gpu`, and how it ended."""

from dataclasses import dataclass, field
from typing import Literal

from ..models import Spec


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float  # its limit
    command: tuple[object, ...]
    file: str  # the result file that its output is added to
    models: tuple[Spec, ...] = ()  # written before it starts
    env: dict[str, str] = field(default_factory=dict)
    # A step with a number of cores runs beside others like it. One without is timed: it has the
    # card and the processor to itself.
    n_cores: int | None = None
    is_check: bool = False  # of correctness; the others measure
    is_optional: bool = False  # it is no failure if it cannot run, or runs out of time
    stdout_file: str | None = None  # a result file for its standard output alone
    lack: str | None = None  # why it cannot run here
    refusal: str | None = None  # words with which its tool declines to run here

    @property
    def is_timed(self) -> bool:
        return self.n_cores is None


Word = Literal["passed", "failed", "crashed", "stopped", "not run"]


@dataclass(frozen=True)
class Outcome:
    word: Word
    reason: str = ""
    seconds: float = 0
    output: str = ""

    def __str__(self) -> str:
        return f"{self.word} ({self.reason})" if self.reason else self.word

    def is_failure_of(self, step: Step) -> bool:
        if self.word in ("stopped", "not run"):
            return not step.is_optional
        return self.word != "passed"
