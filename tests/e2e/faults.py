"""Choosing the points at which a run is to fail, and making it fail there.

PENSTOCK_FAULTS is how many to try of each kind in each case, as a seeded sample, or `all`. Of an
allocation that one call stack makes many times, a sample has only the first and the last.
"""

import os
import random
import subprocess
from collections import Counter
from dataclasses import dataclass

import pytest
from support import BUILD

LIBRARY = BUILD / "tests/support/libfailing-library.so"
KERNEL = BUILD / "tests/support/failing-kernel"
IN_LIBRARY, IN_KERNEL = ("memory", "uring"), ("read", "cut", "write", "interrupt", "kill")
LASTING = ("memory", "write")  # these are tried both as a single failure and as a lasting one
NO_SECCOMP = 77
EXTENT = os.environ.get("PENSTOCK_FAULTS")


@dataclass(frozen=True)
class Fault:
    kind: str
    point: str | None = None  # None only lists the points
    visit: int = 1
    lasts: bool = False

    def launcher(self):
        return (KERNEL,) if self.kind in IN_KERNEL else ()

    def environment(self, folder, log):
        log.write_text("")
        env = {"FAULT_KIND": self.kind, "FAULT_LOG": log, "FAULT_FOLDER": folder}
        env |= {"FAULT_POINT": self.point, "FAULT_VISIT": self.visit}
        env |= {"FAULT_LASTS": 1 if self.lasts else None}
        env |= {"LD_PRELOAD": None if self.kind in IN_KERNEL else LIBRARY}
        if self.kind in ("cuda", "pin") and not self.point:
            env["PENSTOCK_EMU_REPORT"] = log
        if self.kind == "cuda" and self.point:
            env["PENSTOCK_EMU_FAIL"] = self.visit
        if self.kind == "pin" and self.point:
            env["PENSTOCK_EMU_PIN_LIMIT"] = f"{4 * self.visit - 3}K"
        return env


def choose(kind, visits, seed):
    """`visits` has a point's name for each time that a run came to it."""
    counts = Counter(visits)
    faults = [
        Fault(kind, point, visit, lasts)
        for point, n in sorted(counts.items())
        for visit in (sorted({1, n}) if kind == "memory" and EXTENT != "all" else range(1, n + 1))
        for lasts in ((False, True) if kind in LASTING else (False,))
    ]
    return random.Random(seed).sample(faults, len(faults))


def sweep(title, faults, judge, n_usual):
    """`judge` gives whether the run came to the fault, or raises what is wrong. Threads make some
    visits a matter of chance, so only the faults that were met count."""
    n_wanted = len(faults) if EXTENT == "all" else int(EXTENT or n_usual)
    problems, n_reached = [], 0
    for fault in faults:
        if n_reached + len(problems) == n_wanted:
            break
        try:
            n_reached += judge(fault)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            problems.append(f"{fault}: {error}")
            print(f"\n{problems[-1]}")  # a long sweep can be watched with -s
    print(f"\n{title}: of {len(faults)} faults, {n_reached} met well, {len(problems)} badly")
    if problems:
        pytest.fail(f"{len(problems)} went wrong, the first being {problems[0]}", pytrace=False)
    assert n_reached
