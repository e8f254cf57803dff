"""A command in a session of its own, which ends on time and leaves no process behind."""

import os
import resource
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ..common import ROOT
from .step import Outcome

# A process that is stuck in a driver outlives SIGKILL, and is waited for only so long.
GRACE_SECONDS = 3
# Of a longer output, this much is kept from each end.
KEPT_BYTES = 100_000


def live_groups(session: int) -> set[int]:
    """A command's children may make process groups of their own, but they stay in its session."""
    groups = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):  # it has just ended
            state, _, group, its_session, *_ = path.read_bytes().rpartition(b")")[2].split()
            if int(its_session) == session and state != b"Z":
                groups.add(int(group))
    return groups


def read_both_ends(path: Path) -> str:
    with path.open("rb") as file:
        head, n_left_out = file.read(KEPT_BYTES), path.stat().st_size - 2 * KEPT_BYTES
        if n_left_out > 0:
            head += f"\n[{n_left_out} bytes left out]\n".encode()
            file.seek(n_left_out, os.SEEK_CUR)
        return (head + file.read(KEPT_BYTES)).decode(errors="replace")


class Job:
    def __init__(
        self,
        command: Sequence[object],
        seconds: float,
        folder: Path,
        env: dict[str, str],
        cores: set[int],
        stdout: Path | None = None,
    ) -> None:
        """`folder` takes its output and its temporary files."""
        self.seconds, self.folder, self.cores = seconds, folder, cores
        self.began = time.monotonic()
        self.killed_at: float | None = None
        self.why_stopped: str | None = None
        with ExitStack() as files:
            log = files.enter_context((folder / "output").open("wb"))
            # `env` turns a program that cannot be started into a message and a status.
            self.process = subprocess.Popen(
                ["env", *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=files.enter_context(stdout.open("wb")) if stdout else log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | {"TMPDIR": str(folder)} | env,
                start_new_session=True,
                preexec_fn=self.confine,
            )

    def confine(self) -> None:
        os.sched_setaffinity(0, self.cores)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold a whole model

    def kill(self) -> bool:
        """True if there was anything left to kill."""
        self.killed_at = self.killed_at or time.monotonic()
        groups = live_groups(self.process.pid)
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
        return bool(groups)

    def stop(self, why: str) -> None:
        if self.process.poll() is None:
            self.why_stopped = self.why_stopped or why
        self.kill()

    def poll(self) -> Outcome | None:
        """The outcome, once its processes are gone."""
        if time.monotonic() - self.began > self.seconds:
            self.stop(f"over its limit of {self.seconds:g} s")
        status = self.process.poll()
        if status is None and not self.why_stopped:
            return None
        if self.kill() and time.monotonic() - (self.killed_at or 0) < GRACE_SECONDS:
            return None
        rest = time.monotonic() - self.began, read_both_ends(self.folder / "output")
        if self.why_stopped or status is None:
            return Outcome("stopped", self.why_stopped or "", *rest)
        if status < 0:
            return Outcome("crashed", signal.strsignal(-status) or "", *rest)
        return (
            Outcome("failed", f"status {status}", *rest) if status else Outcome("passed", "", *rest)
        )
