"""Runs every check for ./dev, which has installed the tools and made build/, and counts them."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

N_JOBS = len(os.sched_getaffinity(0))
PLAIN, SANITIZED = Path("build"), Path("build-sanitized")
# Without this UBSan reports a fault and carries on to a clean exit.
SANITIZER_ENV = {"UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1"}
# `./dev quick` leaves these out. Each takes over five seconds, or repeats one in another order.
SLOW_UNIT_TESTS = re.compile(r"scheduler|.*-wide|.*-copy-first")
# `./dev quick` gives the static analyzer a ninth of its default budget, for a third of the time.
QUICK_ANALYSIS = ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000")
# A parameter of an end-to-end test that only names an emulator order or an instruction set.
VARIANT = re.compile(r"(?<=[\[-])(copy-first|compute-first|seed:\d+|portable|avx2|avx512)(?=[]-])")


class Outcome(NamedTuple):
    """One run of a case. A case runs again for each instruction set, emulator order and build."""

    kind: str  # "passed", "failed" or "skipped"
    name: str  # of the run
    case: str = ""  # the same for all of a case's runs; by default, `name`


def any_failed(outcomes: list[Outcome]) -> bool:
    return any(outcome.kind == "failed" for outcome in outcomes)


def verdict(passed: bool, name: str, case: str = "") -> Outcome:
    return Outcome("passed" if passed else "failed", name, case)


def unavailable(why: str) -> Outcome:
    return Outcome("failed" if os.environ.get("CI") == "true" else "skipped", why)


def succeeds(*command: object) -> bool:
    """Shows the command's output only if it fails."""
    done = subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    if done.returncode:
        print(done.stdout, flush=True)
    return done.returncode == 0


def git_files(command: str, *arguments: str) -> list[str]:
    names = subprocess.check_output(["git", command, "-z", *arguments], text=True).split("\0")
    return [name for name in names if Path(name).is_file()]


def sources(*patterns: str) -> list[str]:
    return git_files("ls-files", "--cached", "--others", "--exclude-standard", *patterns)


def changed_sources(*patterns: str) -> list[str]:
    """Since the last commit, whether or not they are staged."""
    new = git_files("ls-files", "--others", "--exclude-standard", *patterns)
    return new + git_files("diff", "--name-only", "HEAD", "--", *patterns)


def clang_tidy(wanted: list[str], flags: tuple[str, ...]) -> list[Outcome]:
    if not shutil.which("clang-tidy-14"):
        return [unavailable("clang-tidy-14 is not installed")]
    commands = json.loads((PLAIN / "compile_commands.json").read_text())
    # It would check a file once for each time that it is compiled.
    commands = [command for command in commands if "-fsanitize=thread" not in command["command"]]
    built = {(PLAIN / command["file"]).resolve() for command in commands}
    names = [name for name in wanted if Path(name).resolve() in built]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(N_JOBS) as pool:
        Path(folder, "compile_commands.json").write_text(json.dumps(commands))
        tidy = ["clang-tidy-14", "-p", folder, *(f"--extra-arg={flag}" for flag in flags)]
        clean = list(pool.map(lambda name: succeeds(*tidy, name), names))
    left_out = [name for name in wanted if name not in names]
    return [verdict(bool(clean) and all(clean), "clang-tidy")] + [
        unavailable(f"clang-tidy: {name} is not in this build") for name in left_out
    ]


def folder_order() -> Outcome:
    """A file includes only from its own folder and from those above it in meson.build."""
    folders = re.findall(r"^  \['(.*)', '\w*'\],$", Path("meson.build").read_text(), re.MULTILINE)

    def rank(path: str) -> int:
        holders = [folder for folder in folders if path.startswith(folder + "/")]
        return folders.index(max(holders, key=len)) if holders else -1

    wrong = [
        f"{name} includes {header}, whose folder comes after its own in meson.build"
        for name in sources("src/*", "kernels/*", "prefetch/*")
        for header in re.findall(r'^#include "(.*)"', Path(name).read_text(), re.MULTILINE)
        if max(rank(header), rank("src/" + header)) > rank(name)
    ]
    wrong += [] if folders else ["meson.build has no table of folders"]
    print(*wrong, sep="\n", end="\n" * bool(wrong))
    return verdict(not wrong, "the order of the folders")


def lint(to_tidy: list[str], tidy_flags: tuple[str, ...] = ()) -> list[Outcome]:
    c_family = sources("*.c", "*.h", "*.cpp", "*.hpp", "*.cu", "*.cuh")
    commands = {
        "clang-format": ["clang-format-14", "--dry-run", "--Werror", *c_family],
        "shellcheck": ["shellcheck", "-ax", "dev", ".ci/run", "packaging/deb.sh"],
        "ruff check": [sys.executable, "-m", "ruff", "check"],
        "ruff format": [sys.executable, "-m", "ruff", "format", "--diff", *sources("*.py")],
        "mypy": [sys.executable, "-m", "mypy"],
    }
    return [
        verdict(succeeds(*command), name)
        if shutil.which(command[0])
        else unavailable(f"{command[0]} is not installed")
        for name, command in commands.items()
    ] + [folder_order(), *(clang_tidy(to_tidy, tidy_flags) if to_tidy else [])]


def tap_outcomes(test: str, program: str, output: str, result: str) -> list[Outcome]:
    """The runs in one of meson's tests, given what its program printed and meson's verdict.

    cmocka 1.1.5 prints a plan for each group and `not ok` for a skip, so meson's own TAP reader
    will not do. A test that prints no TAP counts as one case.
    """
    outcomes: list[Outcome] = []
    for negation, rest in re.findall(r"^(not )?ok \d+ (.*)", output, re.MULTILINE):
        kind = "skipped" if "# SKIP" in rest else "failed" if negation else "passed"
        title = rest.removeprefix("- ")
        case = title.replace("# SKIP", "").strip()
        outcomes.append(Outcome(kind, f"{test}: {title}", f"{program}: {case}"))
    n_planned = sum(map(int, re.findall(r"^1\.\.(\d+)", output, re.MULTILINE)))
    if len(outcomes) < n_planned:
        outcomes.append(verdict(False, f"{test} ended after {len(outcomes)} of {n_planned} cases"))
    elif result == "SKIP":
        outcomes.append(unavailable(f"{test} skipped itself"))
    elif not outcomes or (result != "OK" and not any_failed(outcomes)):
        outcomes.append(verdict(result == "OK", f"{test}: {result}", test))
    return outcomes


def unit_tests(build: Path, *names: str) -> list[Outcome]:
    log = build / "meson-logs" / "testlog.json"
    log.unlink(missing_ok=True)
    command = ["meson", "test", "-C", str(build), "--no-rebuild", "--print-errorlogs", *names]
    status = subprocess.call(command, env=os.environ | SANITIZER_ENV)
    outcomes = []
    for line in log.read_text().splitlines() if log.exists() else []:
        test = json.loads(line)
        program = Path(test["command"][0]).name
        outcomes += tap_outcomes(test["name"], program, test["stdout"] or "", test["result"])
    return with_status(outcomes, status, "meson test")


def quick_unit_tests() -> list[Outcome]:
    tests = json.loads((PLAIN / "meson-info" / "intro-tests.json").read_text())
    return unit_tests(
        PLAIN, *(t["name"] for t in tests if not SLOW_UNIT_TESTS.fullmatch(t["name"]))
    )


def junit_outcomes(report: Path) -> list[Outcome]:
    kinds = {"failure": "failed", "error": "failed", "skipped": "skipped"}
    outcomes = []
    for run in ElementTree.parse(report).iter("testcase") if report.exists() else []:
        kind = next((kinds[child.tag] for child in run if child.tag in kinds), "passed")
        name = f"{run.get('classname')}: {run.get('name')}"
        outcomes.append(Outcome(kind, name, VARIANT.sub("*", name)))
    return outcomes


def end_to_end_tests(build: Path, *selection: str) -> list[Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *selection]
        command += ["-n", str(N_JOBS), "--dist", "loadgroup"]
        status = subprocess.call(command, env=os.environ | {"PENSTOCK_BUILD": str(build.resolve())})
        return with_status(junit_outcomes(report), status, "pytest")


def with_status(outcomes: list[Outcome], status: int, runner: str) -> list[Outcome]:
    """A runner that broke, or found nothing to run, is a failure of its own."""
    if (status or not outcomes) and not any_failed(outcomes):
        return [*outcomes, verdict(False, f"{runner}: status {status} after {len(outcomes)} cases")]
    return outcomes


def sanitized_tests() -> list[Outcome]:
    # Not the default target: that would run nvcc again, for a module that no test here can load.
    targets = json.loads((SANITIZED / "meson-info" / "intro-targets.json").read_text())
    names = [
        Path(target["filename"][0]).relative_to(SANITIZED.resolve())
        for target in targets
        if target["type"] in ("executable", "shared module") and target["name"] != "penstock-cuda"
    ]
    if not succeeds("ninja", "-C", SANITIZED, *names):
        return [verdict(False, "the sanitized build")]
    return unit_tests(SANITIZED) + end_to_end_tests(SANITIZED, "-m", "sanitized")


def distinct(outcomes: list[Outcome]) -> Counter[str]:
    """Counts cases by kind. A case fails if any of its runs does, and is skipped if all are."""
    kinds = defaultdict(set)
    for outcome in outcomes:
        kinds[outcome.case or outcome.name].add(outcome.kind)
    return Counter(
        min(found, key=("failed", "passed", "skipped").index) for found in kinds.values()
    )


def extent(outcomes: list[Outcome]) -> str:
    return f"{sum(distinct(outcomes).values())} distinct cases in {len(outcomes)} runs"


def summary(outcomes: list[Outcome]) -> str:
    counts = distinct(outcomes)
    return ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))


def whole_lint() -> list[Outcome]:
    return lint(sources("*.c"))


STAGES: dict[str, dict[str, Callable[[], list[Outcome]]]] = {
    "lint": {"lint": whole_lint},
    "quick": {
        "lint": lambda: lint(changed_sources("*.c"), QUICK_ANALYSIS),
        "unit tests": quick_unit_tests,
        "end-to-end tests": lambda: end_to_end_tests(PLAIN, "-m", "quick"),
    },
    "test": {
        "lint": whole_lint,
        "unit tests": lambda: unit_tests(PLAIN),
        "end-to-end tests": lambda: end_to_end_tests(PLAIN),
        "ASan and UBSan": sanitized_tests,
    },
}


def main(command: str) -> int:
    outcomes, lines = [], []
    for title, stage in STAGES[command].items():
        print(f"\n=== {title}", flush=True)
        start = time.monotonic()
        found = stage()
        lines.append(f"{title} took {time.monotonic() - start:.0f} s for {extent(found)}")
        lines += [f"  {kind.upper()} {name}" for kind, name, _ in found if kind != "passed"]
        outcomes += found
    print("\n=== summary", *lines, "", extent(outcomes), summary(outcomes), sep="\n")
    return int(any_failed(outcomes))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
