"""The model generator, read back by the gguf package."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from bench.models import REAL_SHAPES, TYPES, Spec, list_tensors, write_model


@pytest.mark.parametrize("type_name", TYPES)
def test_values_have_the_intended_scale(make_model, type_name):
    spec = Spec(type=type_name, n_layers=1)
    stored = gguf.GGUFReader(make_model(spec)).tensors
    for tensor, wanted in zip(stored, list_tensors(spec), strict=True):
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert (tensor.name, values.shape) == (wanted.name, wanted.shape)
        assert values.std() == pytest.approx(wanted.std, rel=0.1)
        assert values.mean() == pytest.approx(wanted.mean, abs=0.2 * wanted.std)


def test_layout_does_not_change_the_weights(make_model, tmp_path):
    spec = Spec(type="mixed")
    whole = gguf.GGUFReader(make_model(spec)).tensors
    assert {tensor.tensor_type.name for tensor in whole} == set(TYPES)
    assert len({tensor.data.tobytes() for tensor in whole}) == len(whole)

    paths = write_model(replace(spec, version=2, alignment=4096, n_shards=3), tmp_path / "m.gguf")
    shards = [gguf.GGUFReader(path) for path in paths]
    assert [shard.fields["GGUF.version"].contents() for shard in shards] == [2, 2, 2]
    for a, b in zip(whole, (tensor for shard in shards for tensor in shard.tensors), strict=True):
        assert b.data_offset % 4096 == 0
        assert np.array_equal(a.data, b.data)


@pytest.mark.parametrize(("name", "billions"), [("8b", 8.03), ("70b", 70.55)])
def test_real_shapes_have_the_published_sizes(name, billions):
    n_weights = sum(np.prod(tensor.shape) for tensor in list_tensors(REAL_SHAPES[name]))
    assert n_weights / 1e9 == pytest.approx(billions, abs=0.005)
