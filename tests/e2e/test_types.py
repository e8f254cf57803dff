"""The decoders that define each type of weights, and their codebooks, against the gguf package.

The types that it lacks, and matrices with scales, are checked against llama.cpp.
"""

import subprocess
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest
from oracle_cases import FEW_ROWS, MANY_ROWS, model_hash, tolerance
from support import FIXTURES, ROOT, relative_l2
from type_cases import CASES, N_VALUES, blocks_of, values_hash

from bench.models import RECENT_TYPES, TYPES, Spec, list_tensors
from bench.models.values import random_values

POSITIONS = "position_embd.weight"


def test_the_codebooks_are_what_their_script_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/codebooks.py"], text=True)
    assert printed == (ROOT / "src/base/codebooks.h").read_text()


def with_positions(type_name):
    return Spec(arch="gpt2", type="Q8_0", n_layers=1, context=1024, types={POSITIONS: type_name})


def positions_of(path):
    (tensor,) = (tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == POSITIONS)
    return tensor.tensor_type.name, gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("type_name", TYPES)
def test_decoded_values_are_exact(penstock, make_model, type_name):
    """A quantised copy keeps its positions as floats. They reach each point of a grid 16 times."""
    model = make_model(with_positions(type_name))
    done = penstock("import", model, "--quant", "q8_0")
    assert done.returncode == 0, done.stderr
    (before, expected), (after, found) = map(positions_of, (model, done.stdout.rstrip("\n")))
    assert (before, after) == (type_name, "F32")
    np.testing.assert_array_equal(found, expected)


@pytest.fixture(scope="module")
def recorded():
    return dict(np.load(FIXTURES / "types.npz"))


@pytest.mark.parametrize("type_name", RECENT_TYPES)
def test_decoded_values_are_llama_cpps(penstock, make_model, recorded, tmp_path, type_name):
    spec, model = with_positions(type_name), tmp_path / "model.gguf"
    (std,) = (tensor.std for tensor in list_tensors(spec) if tensor.name == POSITIONS)
    drawn = b"".join(random_values(f"{spec.seed} {POSITIONS}", type_name, N_VALUES, 0, std))
    before, after = make_model(spec).read_bytes().split(drawn)
    model.write_bytes(before + blocks_of(type_name) + after)
    done = penstock("import", model, "--quant", "q8_0")
    assert done.returncode == 0, done.stderr
    _, found = positions_of(done.stdout.rstrip("\n"))
    assert values_hash(found) == recorded[f"{type_name} values"]
    assert np.std(found[256:]) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("name", CASES)
def test_the_model_is_the_recorded_one(make_model, recorded, name):
    assert model_hash(make_model(CASES[name])) == recorded[f"{name} sha256"]


def bound(spec):
    """Every 8-bit float is an f16 too, and activations are rounded as they are for those."""
    return tolerance(replace(spec, type="F16") if spec.type == "F8_E4M3" else spec)


@pytest.mark.parametrize("n", [FEW_ROWS, MANY_ROWS])
@pytest.mark.parametrize("name", CASES)
def test_logits_on_the_cpu(penstock, make_model, recorded, name, n):
    spec = CASES[name]
    run = penstock.generate(make_model(spec), spec.prompt(n))
    assert relative_l2(run.logits, recorded[f"{name} {n}"]) < bound(spec)


@pytest.mark.parametrize(("n", "flags"), [(FEW_ROWS, ("-ngl", 0)), (MANY_ROWS, ())], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_logits_on_the_emulated_gpu(emulated, make_model, recorded, name, n, flags):
    spec = CASES[name]
    run = emulated.generate(make_model(spec), spec.prompt(n), *flags)
    assert relative_l2(run.logits, recorded[f"{name} {n}"]) < bound(spec)
