"""Archives what `./dev gpu` needs on a machine with only a driver, cuBLAS, Python and numpy.

usage: python -m scripts.pack ARCHIVE
"""

import importlib.metadata
import io
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from bench import common
from bench.common import BUILD, DEVICES, PACKED_LIBRARIES, ROOT, shared_libraries

# These must match the other machine's loader or driver, and cuBLAS alone is hundreds of megabytes.
THEIRS = re.compile(r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cuda|cublas|cublasLt)\.so")
# What penstock and penstock-emulated run to check a card.
HELPERS = ("kernels/check/penstock-check", "tests/kernels/check-emulated")
# pytest, gguf and what they import; the last three only under Python 3.10.
PACKAGES = {
    *("pytest", "pluggy", "iniconfig", "packaging", "pygments", "gguf", "pyyaml"),
    *("exceptiongroup", "tomli", "typing_extensions"),
}


def contents() -> dict[str, Path]:
    programs = {common.CHECK_KERNELS, common.MEASURE_COSTS, *(BUILD / name for name in HELPERS)}
    for device in DEVICES.values():
        programs |= {path for path in (device.program, device.module) if path}
    files = {f"build/{path.relative_to(BUILD)}": path for path in programs}
    for library in {library for path in programs for library in shared_libraries(path)}:
        if not THEIRS.match(library.name):
            files[f"build/{PACKED_LIBRARIES}/{library.name}"] = library
    for package in importlib.metadata.distributions():
        if package.name.lower() in PACKAGES:
            wanted = (".py", "METADATA")  # some read their own version from that
            sources = (file for file in package.files or [] if file.name.endswith(wanted))
            files |= {f"python/{file}": Path(file.locate()) for file in sources}
    return files


def main(archive: Path) -> None:
    describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip()
    origin = f"{commit or 'no commit'} on {time.strftime('%F %R %Z')}".encode()
    archive.parent.mkdir(parents=True, exist_ok=True)
    draft = archive.with_suffix(".part")
    with tarfile.open(draft, "w:gz", compresslevel=6, dereference=True) as tar:
        for name, path in sorted(contents().items()):
            tar.add(path, name)
        note = tarfile.TarInfo("origin")
        note.size, note.mtime = len(origin), time.time()
        tar.addfile(note, io.BytesIO(origin))
    draft.rename(archive)
    print(f"{archive}: {archive.stat().st_size / (1 << 20):.1f} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
