"""Counts what a run of a real model asks of the GPU, in the emulator's dry mode.

    from counts import Counter

    def test_example(emulated, make_model):
        counter = Counter(emulated, make_model)
        prompt, token = counter.passes("35b-a3b", 2048, n=2, vram="8G")
        assert token["host_waits"] <= 41
        assert prompt.of("attention_wide")["launches"] <= 20

docs/internals/emulator.md lists the report's keys. A run takes a few seconds and little RAM.
"""

import json
from collections import Counter as Sums
from dataclasses import dataclass, replace

from support import Program, awkward

from bench.models import REAL_SHAPES

GIB = 1 << 30
WEIGHT_KEYS = ("weight_bytes", "dequantised_bytes")


class Counts(dict):
    """A report, or one of its passes."""

    def of(self, *launchers):
        """The sums for these launchers alone."""
        return sum((Sums(self["launchers"].get(name, {})) for name in launchers), Sums())

    @property
    def passes(self):
        return [Counts(one) for one in self["passes"]]

    @property
    def weight_traffic(self):
        """The bytes that matmuls move besides activations, over the bytes of their weights."""
        return sum(self[key] for key in WEIGHT_KEYS) / self["stored_weight_bytes"]


def shape_of(model):
    return REAL_SHAPES[model] if isinstance(model, str) else model


def host_with(home, ram_bytes):
    """An `env` under which that much RAM is available, and no cgroup has a limit."""
    (home / "host/proc").mkdir(parents=True, exist_ok=True)
    (home / "host/proc/meminfo").write_text(f"MemAvailable: {ram_bytes >> 10} kB\n")
    return awkward(root=home / "host")


@dataclass
class Counter:
    emulated: Program
    make_model: object
    run: object = None  # the latest Generation

    def report(self, model, n_tokens, *flags, n=1, vram="80G", ram=128 * GIB, env=None):
        """Of a prompt of n_tokens and n tokens in all. The model is a Spec or a real shape's name.

        What does not fit in VRAM is streamed from RAM, unless the flags give another --mode.
        """
        spec, path = shape_of(model), self.emulated.home / "report.json"
        settings = {"DRY": 1, "VRAM": vram, "REPORT": path}
        settings = {f"PENSTOCK_EMU_{name}": value for name, value in settings.items()}
        self.run = self.emulated.generate(
            self.make_model(spec, sparse_file=True),
            spec.prompt(n_tokens),
            *flags,
            n=n,
            env=settings | host_with(self.emulated.home, ram) | (env or {}),
        )
        return Counts(json.loads(path.read_text()))

    def passes(self, *args, **options):
        """The prompt's passes, and then one for each token after the first."""
        return self.report(*args, **options).passes

    def per_layer(self, key, model, n_tokens, *flags, **options):
        """The mean that a layer adds to a count of the prompt's pass."""
        spec = shape_of(model)
        whole, half = (
            self.passes(replace(spec, n_layers=n_layers), n_tokens, *flags, **options)[0][key]
            for n_layers in (spec.n_layers, spec.n_layers // 2)
        )
        return (whole - half) / (spec.n_layers - spec.n_layers // 2)
