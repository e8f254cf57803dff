"""The model generator, read back by the gguf package."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import gguf
import numpy as np
import pytest
from support import ROOT

from bench.models import (
    GUESSABLE,
    MIXES,
    REAL_SHAPES,
    TYPES,
    Spec,
    continuation,
    list_tensors,
    write_guessable,
    write_model,
)
from bench.models.architectures import ARCHITECTURES
from bench.models.tensors import MERGERS


@pytest.mark.parametrize("type_name", TYPES)
def test_values_have_the_intended_scale(make_model, type_name):
    spec = Spec(type=type_name, n_layers=1)
    stored = gguf.GGUFReader(make_model(spec)).tensors
    for tensor, wanted in zip(stored, list_tensors(spec), strict=True):
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert (tensor.name, values.shape) == (wanted.name, wanted.shape)
        assert values.std() == pytest.approx(wanted.std, rel=0.1)
        assert values.mean() == pytest.approx(wanted.mean, abs=0.2 * wanted.std)


@pytest.mark.parametrize("mix", MIXES)
def test_layout_does_not_change_the_weights(make_model, tmp_path, mix):
    spec = Spec(type=mix)
    whole = gguf.GGUFReader(make_model(spec)).tensors
    assert {tensor.tensor_type.name for tensor in whole} == {"F32", *MIXES[mix]}
    assert len({tensor.data.tobytes() for tensor in whole}) == len(whole)

    paths = write_model(replace(spec, version=2, alignment=4096, n_shards=3), tmp_path / "m.gguf")
    shards = [gguf.GGUFReader(path) for path in paths]
    assert [shard.fields["GGUF.version"].contents() for shard in shards] == [2, 2, 2]
    for a, b in zip(whole, (tensor for shard in shards for tensor in shard.tensors), strict=True):
        assert b.data_offset % 4096 == 0
        assert np.array_equal(a.data, b.data)


def read_values(path):
    stored = gguf.GGUFReader(path).tensors
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in stored}


def test_unstacked_experts_are_the_stacked_ones(make_model):
    spec = Spec(type="mixed", ffn_width=256, n_experts=3, n_used=2, skew=2)
    apart, expected = read_values(make_model(spec, stacked=False)), {}
    for name, values in read_values(make_model(spec)).items():
        if values.ndim == 3:
            expected |= {name.replace("_exps", f".{e}"): one for e, one in enumerate(values)}
        else:
            expected[name] = values
    assert apart.keys() == expected.keys() and "blk.1.ffn_down.2.weight" in apart
    assert all(np.array_equal(apart[name], expected[name]) for name in apart)
    assert len({values.tobytes() for values in apart.values()}) == len(apart)


def test_a_fused_stack_holds_each_gate_and_then_its_up(make_model):
    spec = Spec(arch="qwen35moe", type="Q4_0", n_layers=1, ffn_width=32, n_experts=3, n_used=2)
    expected = read_values(make_model(spec))
    halves = [expected.pop(f"blk.0.ffn_{half}_exps.weight") for half in ("gate", "up")]
    expected["blk.0.ffn_gate_up_exps.weight"] = np.concatenate(halves, axis=1)
    np.testing.assert_equal(read_values(make_model(spec, fused_gate_up=True)), expected)


def test_a_merged_matrix_holds_its_members_rows(make_model):
    spec = Spec(arch="qwen4exp", type="Q4_0", n_layers=1, ffn_width=32, n_experts=3, n_used=2)
    expected = read_values(make_model(spec))
    for whole, members in MERGERS.items():
        rows = [expected.pop(f"blk.0.{member}.weight") for member in members]
        expected[f"blk.0.{whole}.weight"] = np.concatenate(rows)
    np.testing.assert_equal(read_values(make_model(spec, merged=True)), expected)


@pytest.mark.parametrize("mix", ["mixed", "Q4_K_M"])
@pytest.mark.parametrize(("arch", "n_experts"), [("qwen35", 0), ("glm4moe", 4)])
def test_an_mtp_layer_changes_no_other(arch, n_experts, mix):
    spec = Spec(arch=arch, type=mix, n_experts=n_experts)
    tensors = list_tensors(replace(spec, mtp=True, mtp_vocabulary=True))
    assert [t for t in tensors if not t.name.startswith("blk.2.")] == list_tensors(spec) != tensors


def test_some_delta_heads_remember_and_some_forget(make_model):
    values = read_values(make_model(arch="qwen35"))
    log_decays = values["blk.0.ssm_a"] * np.logaddexp(0, values["blk.0.ssm_dt.bias"])
    half_lives = np.log(0.5) / log_decays
    assert 0 < half_lives.min() < 4 and half_lives.max() > 150


@pytest.mark.parametrize(("skew", "share"), [(0, 0.27), (REAL_SHAPES["30b-a3b"].skew, 0.8)])
def test_skew_gives_a_quarter_of_the_experts_most_picks(make_model, skew, share):
    spec = replace(REAL_SHAPES["30b-a3b"], n_layers=2, skew=skew, n_vocab=331)
    unread = tuple(tensor.name for tensor in list_tensors(spec) if "_inp" not in tensor.name)
    inputs = np.random.default_rng(0).standard_normal((4000, spec.width), np.float32)
    favourites = []
    for router in read_values(make_model(spec, without=unread)).values():
        picks = np.argsort(inputs @ router.T)[:, -spec.n_used :]
        counts = np.bincount(picks.ravel(), minlength=spec.n_experts)
        favourites.append(set(np.argsort(counts)[-spec.n_experts // 4 :]))
        assert counts[list(favourites[-1])].sum() / picks.size == pytest.approx(share, abs=0.02)
    assert len(favourites[0] & favourites[1]) < spec.n_experts // 8


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        *(("8b", 8.03), ("70b", 70.55), ("8x7b", 46.70), ("30b-a3b", 30.53)),
        *(("27b", 26.90), ("35b-a3b", 34.66), ("oss-20b", 20.91)),
        *(("granite-1b-a400m", 1.33), ("gemma-3-27b", 27.01), ("glm-4.5-air", 110.47)),
        *(("minimax-m2", 228.69), ("devstral-24b", 23.57), ("57b-a14b", 57.41)),
        *(("flash-next", 176.94), ("gemma-4-26b", 25.23), ("gemma-4-31b", 30.70)),
        *(("deepseek-v3", 671.03), ("kimi-k2", 1026.41), ("glm-4.7-flash", 29.94)),
        *(("qwen3-coder-next", 79.67), ("muse-glimmer", 27.85)),
    ],
)
def test_real_shapes_have_the_published_sizes(name, billions):
    n_weights = sum(np.prod(tensor.shape) for tensor in list_tensors(REAL_SHAPES[name]))
    assert n_weights / 1e9 == pytest.approx(billions, abs=0.005)


@pytest.mark.parametrize(
    ("name", "n_tensors"),
    [
        *(("flash-next", 1224), ("gemma-4-26b", 658), ("kimi-k2", 1096)),
        *(("qwen3-coder-next", 843), ("muse-glimmer", 731)),
    ],
)
def test_real_shapes_have_as_many_tensors_as_public_logs_count(name, n_tensors):
    assert len(list_tensors(REAL_SHAPES[name])) == n_tensors


def test_flash_nexts_table_is_the_published_one():
    spec = REAL_SHAPES["flash-next"]
    (table,) = (tensor for tensor in list_tensors(spec) if "per_layer" in tensor.name)
    assert table.shape == (320001536, 160)
    assert spec.ngram_head_rows[:3] == [20000003, 20000023, 20000033]


def test_qwen4_35b_has_the_reported_bytes():
    spec = REAL_SHAPES["qwen4-35b"]
    experts = sum(tensor.n_bytes for tensor in list_tensors(spec) if "_exps" in tensor.name)
    assert (round(spec.n_bytes / 1e9), round(experts / 1e9, 1)) == (32, 17.4)


@pytest.mark.parametrize("name", GUESSABLE)
def test_a_guessable_text_is_varied(tmp_path, name):
    spec = replace(GUESSABLE[name], mtp_vocabulary=True)
    values = read_values(write_guessable(spec, tmp_path / "m.gguf"))
    assert all(np.isfinite(tensor).all() for tensor in values.values())
    text = continuation(spec, [70, 80, 90], 300)
    assert len(set(text)) > 200 and len(set(pairwise(text))) > 280


def generate(*args):
    command = [sys.executable, "-m", "bench.models", *args]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_tiny_model_of_each_architecture_runs(penstock, tmp_path, arch):
    path = tmp_path / "m.gguf"
    assert generate(f"tiny-{arch}", path).returncode == 0
    reader = gguf.GGUFReader(path)
    assert reader.fields["general.architecture"].contents() == arch
    assert {tensor.tensor_type.name for tensor in reader.tensors} == {"F16", "F32"}
    assert path.stat().st_size < 100e6
    assert penstock.generate(path, "HELLO").logits.std() > 1


def test_a_sparse_file_lacks_only_the_matrices(make_model):
    spec = Spec(arch="qwen35moe", type="Q4_K_M", ffn_width=256, n_experts=4, n_used=2)
    whole, sparse = make_model(spec), make_model(spec, sparse_file=True)
    assert sparse.stat().st_size == whole.stat().st_size
    expected = {name: x * (x.ndim == 1) + 0 for name, x in read_values(whole).items()}
    np.testing.assert_equal({name: x + 0 for name, x in read_values(sparse).items()}, expected)


def test_a_sparse_file_of_full_depth_takes_little_disk(tmp_path):
    path = tmp_path / "m.gguf"
    assert generate("35b-a3b", path, "--sparse").returncode == 0
    assert path.stat().st_size > 20e9 and path.stat().st_blocks * 512 < 16e6
    path.unlink()


def test_a_model_that_cannot_be_made_is_explained(tmp_path):
    done = generate("tiny-llama", tmp_path / "m.gguf", "--mtp")
    assert (done.returncode, done.stderr) == (1, "python -m bench.models: llama has no MTP layer\n")
