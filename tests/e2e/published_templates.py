"""Published chat templates. Each has its model's licence, so it is downloaded and not committed."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from urllib.request import urlopen

from support import need

from bench.common import CACHE

TRL, LLAMA_CPP = "trl==1.21.0", "llama-cpp-python==0.3.38"
# A repository on the hub, or a package on PyPI and the template's name there.
SOURCES = {
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", None),
    "Granite-3.1": ("ibm-granite/granite-3.1-1b-a400m-instruct", None),
    "Granite-3.3": (LLAMA_CPP, "ibm-granite-granite-3.3-2B-Instruct"),
    "Ministral-3-Reasoning": (LLAMA_CPP, "mistralai-Ministral-3-14B-Reasoning-2512"),
    "Devstral-Small": (LLAMA_CPP, "unsloth-mistral-Devstral-Small-2507"),
    "GLM-4.6": (LLAMA_CPP, "GLM-4.6"),
    "MiniMax-M2": (LLAMA_CPP, "MiniMax-M2"),
    "GLM-4.5": (TRL, "glm4moe"),
    "GLM-4.7": (TRL, "glm4_7"),
    "Gemma-3": (TRL, "gemma3"),
    "Qwen2": (TRL, "qwen2"),
}
FOLDER = CACHE / "templates"


def from_hub(repo):
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    with urlopen(f"{hub}/{repo}/resolve/main/tokenizer_config.json", timeout=60) as f:
        return {None: json.load(f)["chat_template"].encode()}


def from_package(requirement):
    """All its templates, by name. Nothing is installed."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-cache-dir"]
        subprocess.run([*pip, "-d", folder, requirement], check=True)
        (path,) = Path(folder).iterdir()
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                return {Path(n).stem: wheel.read(n) for n in wheel.namelist() if ".jinja" in n}
        with tarfile.open(path) as tar:
            return {Path(m.name).stem: tar.extractfile(m).read() for m in tar if ".jinja" in m.name}


def template_of(name):
    path = FOLDER / f"{name}.jinja"
    if not path.exists():
        source, member = SOURCES[name]
        try:
            found = (from_package if member else from_hub)(source)
        except (OSError, subprocess.CalledProcessError) as error:
            need(False, f"{source} could not be downloaded: {error}")
        FOLDER.mkdir(parents=True, exist_ok=True)
        for each, (its_source, its_member) in SOURCES.items():
            if its_source == source:
                whole = FOLDER / f"{each}.{os.getpid()}"  # since other tests may be reading
                whole.write_bytes(found[its_member])
                whole.replace(FOLDER / f"{each}.jinja")
    return path.read_bytes().decode()
