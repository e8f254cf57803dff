"""For ./dev fuzz, which has configured build-fuzz/: builds the targets and runs them in turn."""

import argparse
import os
import re
import subprocess
import sys

from bench.common import CACHE, ROOT
from tests.fuzz.seeds import TARGETS, dictionary, write_seeds

BUILD = ROOT / "build-fuzz"
# A template may take 100 million steps and 1 GiB before it is refused, and ASan multiplies both.
LIMITS = ["-timeout=120", "-rss_limit_mb=4096", "-malloc_limit_mb=1100"]


def fuzz(name, seconds):
    folder = CACHE / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    write_seeds(name, folder)
    (folder / "words").write_text(dictionary(name))
    program = f"tests/fuzz/fuzz-{name}"
    subprocess.run(["ninja", "--quiet", "-C", BUILD, program], check=True)
    command = [BUILD / program, f"-max_total_time={seconds}", "-dict=words", *LIMITS]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*command, "corpus", "seeds"], cwd=folder, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    lines = (folder / "log").read_text(errors="replace")
    if status:
        print(re.split(r"(?m)^#\d+\t.*\n", lines)[-1], file=sys.stderr)
        print(f"{name}: failed; to repeat it, give {BUILD / program} that input in {folder}")
        return False
    n_runs, n_edges = re.search(r"#(\d+)\s+DONE +cov: (\d+)", lines).groups()
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name}: {int(n_runs):,} runs in {cpu:.0f} s of CPU, {int(n_edges):,} edges", flush=True)
    return True


parser = argparse.ArgumentParser(prog="./dev fuzz", description="Fuzzes the parsers.")
parser.add_argument("name", nargs="?", choices=["all", *TARGETS], default="all")
parser.add_argument("seconds", nargs="?", type=int, default=60, help="for each target")
options = parser.parse_args()
outcomes = [fuzz(name, options.seconds) for name in TARGETS if options.name in ("all", name)]
sys.exit(not all(outcomes))
