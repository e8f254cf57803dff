"""Records what a build does, to show that another build does the same, bit for bit.

    recording.py record BUILD OUT [-k PATTERN]    writes a JSON file for each case
    recording.py compare OUT_A OUT_B              prints the cases that differ, and fails if any do
    recording.py check BUILD OUT [-k PATTERN]     records BUILD, and compares OUT with that

PATTERN is a regular expression, sought in the cases' names. Records hold for one machine only.
"""

import argparse
import difflib
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from hybrid_jobs import answer, draw
from import_cases import CASES as CHECKPOINTS
from plan_headers import write_hollow
from support import POLICIES, Program

from bench.models import GUESSABLE, REAL_SHAPES, TINY_SHAPES, Spec, cached_model, write_guessable

MODELS = Path(tempfile.gettempdir(), "penstock-recording")
SMALL = Spec(type="Q8_0", n_layers=4, width=64, ffn_width=128, n_heads=2, n_kv_heads=1)
TINY = TINY_SHAPES | {"tiny-mixtral": Spec(n_layers=4, ffn_width=256, n_experts=8, n_used=2)}
CPU, GPU = "penstock", "tests/penstock-emulated"
Q8_KV = "-ctk q8_0 -ctv q8_0"
STREAM = "--mode stream -ngl 0"
SHARE = {"rates": (1e4, 1e4)}  # a link as fast as the CPU, and both far slower than any disk
ALL = {"PENSTOCK_PATHS_ON": "all"}
# These depend on the host's clock, or on how its threads interleave.
UNSTEADY = {"seconds", "draft_seconds", "load_seconds", "device_seconds", "virtual_seconds"}
UNSTEADY |= {"fallible_calls"}  # which counts polls
# And these too, where the CPU or the disk is really timed. Uploads then race with the exit.
MEASURED = {"predicted_seconds", "rates", "uploaded_bytes"}


def made(name, write):
    """A file or a folder among the models, written unless it is there."""
    if not (MODELS / name).exists():
        MODELS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=MODELS) as scratch:
            write(Path(scratch, name)).rename(MODELS / name)
    return MODELS / name


def model(spec, **fields):
    return cached_model(replace(spec, **fields), MODELS)


def steady(value, keys):
    if isinstance(value, dict):
        return {key: steady(item, keys) for key, item in value.items() if key not in keys}
    return value


def job(kind, path, flags, program, least=None, spare=0, n=3, rows=20, env=None, rates=None):
    """`least` names a budget, which is set to `spare` bytes more than the least that works."""
    home, prompt, record = program.home, SMALL.prompt(rows), {}
    flags = ["--ram-budget", "1G", "-t", 2, *flags.split()]
    env = {"PENSTOCK_EMU_REPORT": home / "report"} | (env or {})
    if rates:
        program.assume_rates(*rates)
    if least:
        record["least"] = program.least_budget(path, prompt, *flags, least, n=n)
        flags += [least, record["least"] + spare]
    if kind == "run":
        done = program.generate(path, prompt, "-s", 7, *flags, n=n, env=env)
        record |= {"logits": hashlib.sha256(done.logits).hexdigest(), "text": done.stdout}
    elif kind == "batch":  # log-probabilities show the bits of decoding steps
        prompts = [draw(rows) + draw(1 + 3 * i, seed=i) for i in range(2)]
        done = answer(program, path, prompts, "--device", program.device, *flags, n=n, env=env)
        record["answers"] = done.logprobs
    else:
        (home / "text").write_text(prompt)
        flags += ["--device", program.device, "-f", home / "text", "--stats", home / "stats"]
        done = program(kind, "-m", path, *flags, env=env)
        assert done.returncode == 0, done.stderr
        record["text"] = done.stdout
    lines = done.stderr.replace(str(home), "~").splitlines()
    record["said"] = "\n".join(line for line in lines if "tok/s" not in line)
    stats = json.loads((home / "stats").read_text())
    keys = UNSTEADY | MEASURED if program.device == "cpu" or least == "--ram-budget" else UNSTEADY
    record["stats"] = steady(stats, keys)
    if program.device == "cuda":
        report = json.loads((home / "report").read_text())
        report["passes"] = [steady(each, keys | {"launchers"}) for each in report["passes"]]
        record["emulator"] = steady(report, keys)
    return record


def plan(words, program):
    data, screen = (program("plan", *words.split(), *more) for more in (["--json"], []))
    assert data.returncode == screen.returncode == 0, data.stderr + screen.stderr
    return {"plan": json.loads(data.stdout), "text": screen.stdout, "said": data.stderr}


def jobs():
    """A name, a command, a model, flags, and job's options. The second word names the device."""
    ram, vram = {"least": "--ram-budget"}, {"least": "--vram-budget"}
    for i, (shape, spec) in enumerate(TINY.items()):
        spec, arch = replace(spec, n_layers=2), shape.removeprefix("tiny-")
        half, deep = model(spec), model(spec, n_layers=6, type="Q8_0")
        kind = ("Q4_K_M", "Q4_0", "Q5_K", "IQ4_XS", "Q6_K", "Q5_1", "Q2_K", "Q4_K", "MXFP4")[i % 9]
        quant, order = model(spec, type=kind), {"env": {"PENSTOCK_EMU_ORDER": POLICIES[i % 2]}}
        yield f"run.cpu.{arch}.f16", "run", half, "-ub 16", {"rows": 70}
        yield f"run.cpu.{arch}.disk", "run", deep, "-ub 8", ram
        yield f"batch.cpu.{arch}.quant", "batch", quant, f"--no-draft {Q8_KV}", {"rows": 40}
        yield f"perplexity.cpu.{arch}", "perplexity", half, "-c 32 -ub 16", {"rows": 70}
        yield f"run.gpu.{arch}.vram", "run", half, "-ngl 99", order | {"n": 2}
        yield f"run.gpu.{arch}.stream", "run", quant, "-ngl 0 -ub 12", order | {"n": 2}
        yield f"run.gpu.{arch}.offload", "run", deep, "--mode offload -ngl 1 -ub 8", order | ram
        yield f"batch.gpu.{arch}.auto", "batch", quant, "--no-draft -ngl 1", order | {"rows": 4}
        yield f"batch.gpu.{arch}.stream", "batch", half, f"{STREAM} --no-draft", {"rows": 4}
        yield f"run.gpu.{arch}.shared", "run", half, "--mode auto -ngl 0", SHARE | {"rows": 6}
        if spec.n_experts:
            small = model(spec, type="Q8_0", ffn_width=32, n_experts=16, skew=9)
            for mode in ("stream", "auto"):
                options = vram | {"spare": 1 << 20, "n": 6, "rows": 6}
                yield f"run.gpu.{arch}.cache-{mode}", "run", small, f"--mode {mode}", options
            yield f"run.gpu.{arch}.disk", "run", small, "-ngl 0", ram | {"rows": 6}
    small, half = model(SMALL, n_layers=8), model(SMALL, type="F16")
    for mode in ("stream", "offload", "auto"):
        for name, flags, options in [
            ("ram", "-ngl 2 -ub 16", {"rows": 40}),
            ("tiles", "-ngl 99 -ub 16", vram | {"rows": 90, "n": 1, "spare": 12 << 10}),
            ("spill", "-ngl 0 -ub 16 -c 512", vram | {"rows": 70, "spare": 8 << 10}),
            ("spill-q8", f"-ngl 99 -c 512 {Q8_KV}", vram),
            ("borrow", "-ub 16", vram | {"rows": 90, "spare": 200 << 10}),
        ]:
            yield f"run.gpu.small.{mode}-{name}", "run", small, f"--mode {mode} {flags}", options
        flags = f"--mode {mode} -ngl 1 -ub 16"
        deep = model(SMALL, type="F16", n_layers=8)
        yield f"run.gpu.small.{mode}-disk", "run", deep, flags, ram | SHARE
        yield f"batch.gpu.small.{mode}", "batch", half, f"{flags} --no-draft", {"rows": 35}
        yield f"perplexity.gpu.small.{mode}", "perplexity", half, f"{flags} -c 24", {"rows": 50}
    yield "run.gpu.small.pascal", "run", small, "-ngl 1", {"env": {"PENSTOCK_EMU_ARCH": 61} | ALL}
    yield "run.gpu.qwen35.all-paths", "run", model(SMALL, arch="qwen35"), "", {"env": ALL}
    for device, where, n in [("cpu", "", 30), ("gpu", STREAM, 8)]:
        tree, guess = f"{where} --draft-nodes 6", {"n": n, "rows": 5}
        for name, draft in [("perfect", half), ("useless", model(SMALL, seed=1, n_layers=1))]:
            yield f"draft.{device}.{name}", "run", half, f"{tree} -md {draft}", guess
        yield f"draft.{device}.sampled", "run", half, f"{tree} -md {half} --temp 0.9", guess
        yield f"draft.{device}.batch", "batch", half, f"{tree} -md {half}", guess
        yield f"draft.{device}.lookup", "run", model(SMALL, n_layers=1), tree, guess | {"n": 50}
        hybrid = model(SMALL, arch="qwen35", n_layers=2)
        yield f"draft.{device}.states", "batch", hybrid, f"{tree} -md {hybrid}", guess
        for name, spec in GUESSABLE.items():
            path = made(f"guessable-{name}.gguf", partial(write_guessable, spec, noise=1))
            yield f"draft.{device}.mtp-{name}", "run", path, f"{where} --draft-nodes 3", guess
    slow = {"env": {"PENSTOCK_EMU_LINK_RATE": 2e8}, "n": 12, "rows": 5}
    yield "draft.gpu.sized", "run", half, f"-ngl 0 -md {half}", slow


def plans():
    card = "--gpu 4070 --ram 64"
    settings = {
        "usual": card,
        "tight": f"{card} --vram-budget 3G --ram-budget 6G --disk-rate 2GB/s -c 8192 {Q8_KV}",
        "many": "--gpu 4090 --pcie 3.0x8 --cores 16 --ram 128 -np 8 -p 2048 -n 64 -d 4096",
        "cpu": "--gpu none --ram 16 --ram-type DDR4-3200 --no-draft --target 10",
        "draft": f"{card} --draft-params 1 --target 40",
        "layers": "--gpu A10 --gpus 2 --ram 256 -ngl 10 -ub 128 --no-draft",
    }
    subjects = {"falcon": "--size 101.4GB --params 180 --layers 80", "dense": "--params 8"}
    subjects["mixture"] = "--size 17.3G --params 30.5 --active-params 3.3 --layers 48"
    for name, spec in REAL_SHAPES.items():
        spec = replace(spec, mtp=spec.mtp or spec.arch.startswith("qwen35"))
        subjects[name] = f"-m {made(f'{name}.gguf', partial(write_hollow, spec))}"
    for name, subject in subjects.items():
        for setting, words in settings.items():
            yield f"plan.{name}.{setting}", f"{subject} {words}"
    yield "plan.70b.draft-file", f"{subjects['70b']} {card} -md {MODELS / '8b.gguf'} --vram 24G"
    yield "plan.30b-a3b.ncmoe", f"{subjects['30b-a3b']} {card} -ncmoe 30 --experts-used 4"
    for name, spec in TINY.items():
        words = f"-m {model(spec)} {card} -p 64 -n 16"
        yield f"plan.{name}.usual", words
        yield f"plan.{name}.tight", f"{words} -ub 16 --vram-budget 4M --ram-budget 6M"
        yield f"plan.{name}.draft", f"{words} -md {model(spec, n_layers=2)} -ngl 1"
    for name in ("llama3", "mixtral", "falcon-40b", "gpt2"):
        folder = made(name, lambda path, name=name: CHECKPOINTS[name].build().write(path))
        yield f"plan.checkpoint-{name}.usual", f"-m {folder} {card} -p 32 -n 16"


def record(build, out, pattern):
    """Each case has a fresh HOME. A case that fails is recorded as that, and named."""
    cases = {name: partial(job, *words, **options) for name, *words, options in jobs()}
    cases |= {name: partial(plan, words) for name, words in plans()}
    names, failed = [name for name in cases if re.search(pattern, name)], False
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PENSTOCK_VERDICTS"] = scratch
        if any(".gpu." in name for name in names):  # so that no case reports the card's check
            Program(build / GPU, "cuda", Path(scratch))("plan", "--params", 1)
        for name in names:
            (home := Path(scratch, name)).mkdir()
            path, device = (GPU, "cuda") if ".gpu." in name else (CPU, "cpu")
            try:
                result = cases[name](Program(build / path, device, home, timeout=60))
            except (AssertionError, subprocess.TimeoutExpired) as error:
                result = {"failed": str(error)}
                failed = True
                print(f"{name} failed: {error}", file=sys.stderr)
            (out / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    return failed or not names


def differences(a, b, path=""):
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from differences(a.get(key, "(absent)"), b.get(key, "(absent)"), f"{path}.{key}")
    elif a != b and isinstance(a, str) and isinstance(b, str) and "\n" in a + b:
        lines = list(difflib.unified_diff(a.split("\n"), b.split("\n"), n=0, lineterm=""))[2:]
        yield from (f"{path}: {line}" for line in lines if not line.startswith("@@"))
    elif repr(a) != repr(b):
        yield f"{path}: {a!r:.100} -> {b!r:.100}"


def compare(a, b, pattern):
    names = {path.stem for folder in (a, b) for path in folder.glob("*.json")}
    names, n_differ = sorted(name for name in names if re.search(pattern, name)), 0
    for name in names:
        paths = (folder / f"{name}.json" for folder in (a, b))
        pair = (json.loads(path.read_text()) if path.exists() else "(absent)" for path in paths)
        if lines := list(differences(*pair)):
            n_differ += 1
            print(f"{name}: {len(lines)} differences", *lines[:12], sep="\n  ")
    print(f"{n_differ} of {len(names)} cases differ")
    return bool(n_differ or not names)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("action", choices=("record", "compare", "check"))
    parser.add_argument("folders", nargs=2, type=lambda word: Path(word).resolve())
    parser.add_argument("-k", default="", metavar="PATTERN")
    args = parser.parse_args()
    if args.action != "check":
        return {"record": record, "compare": compare}[args.action](*args.folders, args.k)
    with tempfile.TemporaryDirectory() as fresh:
        record(args.folders[0], Path(fresh), args.k)
        return compare(args.folders[1], Path(fresh), args.k)


if __name__ == "__main__":
    sys.exit(main())
