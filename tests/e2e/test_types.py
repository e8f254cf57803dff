"""The decoders that define each type of weights, and their codebooks, against the gguf package."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
from support import ROOT

from bench.models import TYPES

POSITIONS = "position_embd.weight"


def test_the_codebooks_are_what_their_script_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/codebooks.py"], text=True)
    assert printed == (ROOT / "src/base/codebooks.h").read_text()


def positions_of(path):
    (tensor,) = (tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == POSITIONS)
    return tensor.tensor_type.name, gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("type_name", TYPES)
def test_decoded_values_are_exact(penstock, make_model, type_name):
    """A quantised copy keeps its positions as floats. They reach each point of a grid 16 times."""
    model = make_model(
        arch="gpt2", type="Q8_0", n_layers=1, context=1024, types={POSITIONS: type_name}
    )
    done = penstock("import", model, "--quant", "q8_0")
    assert done.returncode == 0, done.stderr
    (before, expected), (after, found) = map(positions_of, (model, done.stdout.rstrip("\n")))
    assert (before, after) == (type_name, "F32")
    np.testing.assert_array_equal(found, expected)
