"""Running the scripts around the product, and faking the tools that they call."""

import os
import subprocess

from support import ROOT


def call(*command, cwd=ROOT, **env):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in env.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
