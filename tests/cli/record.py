"""Records the options and variables that llama.cpp's programs list, for test_options.c.

.venv/bin/python tests/cli/record.py FOLDER/OF/llama-cli

Each line has penstock's command, the option, a value or `-` for none, and its variable or `-`.
"""

import re
import subprocess
import sys
from pathlib import Path

PROGRAMS = {
    "run": "completion",
    "chat": "cli",
    "serve": "server",
    "perplexity": "perplexity",
    "bench": "bench",
}
ENTRY = re.compile(r"((?:--?[A-Za-z][\w.-]*(?:, +| (?=--))?)+)( \S)?")


def lines(command: str, program: Path) -> list[str]:
    text = subprocess.run([program, "--help"], capture_output=True, text=True, check=True).stdout
    found = []
    for entry in re.split(r"\n {0,2}(?=-)", text):
        if head := ENTRY.match(entry):
            variable = re.search(r"env: (LLAMA_(?!LOG_|API_KEY)\w+)", entry)
            for name in head[1].replace(",", " ").split():
                found.append(
                    f"{command} {name} {1 if head[2] else '-'} {variable[1] if variable else '-'}\n"
                )
                variable = None
    return found


if __name__ == "__main__":
    with Path(__file__).with_name("llama_cpp.txt").open("w") as out:
        for command, name in PROGRAMS.items():
            out.writelines(lines(command, Path(sys.argv[1], f"llama-{name}")))
