"""`penstock import --quant`: its bytes against the gguf package's, its types, and its refusals."""

import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from import_cases import CASES, PROMPT, Tensor, encode
from mock_hub import REPO, MockHub
from support import relative_l2

from bench.models import Spec
from bench.models.values import MIXES

Type = gguf.GGMLQuantizationType
QUANTS = ("q4_0", "q8_0")
FILE_TYPES = {"q4_0": gguf.LlamaFileType.MOSTLY_Q4_0, "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0}
ALWAYS_F32 = ("position_embd.weight", "ffn_gate_inp.weight")
MATRIX = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def imported(penstock):
    def call(*args, **options):
        done = penstock("import", *args, **options)
        assert done.returncode == 0, done.stderr
        call.stderr = done.stderr
        return Path(done.stdout.removesuffix("\n"))

    return call


def keys_of(path):
    fields = gguf.GGUFReader(path).fields.items()
    return {k: (v.types, v.contents()) for k, v in fields if not k.startswith("GGUF.")}


def tensors_of(*paths):
    return {tensor.name: tensor for path in paths for tensor in gguf.GGUFReader(path).tensors}


def expected_type(tensor, quant):
    if len(tensor.shape) == 1 or tensor.name.endswith(ALWAYS_F32):
        return Type.F32
    if tensor.shape[0] % 32:
        return tensor.tensor_type
    if tensor.name in ("token_embd.weight", "output.weight"):
        is_float = tensor.tensor_type in (Type.F32, Type.F16, Type.BF16)
        return Type.Q8_0 if is_float else tensor.tensor_type
    return Type[quant.upper()]


def check_copy(copy, quant, *parents):
    """Every key and every byte of every tensor."""
    before, after = tensors_of(*parents), tensors_of(copy)
    assert list(after) == list(before)
    for name, tensor in before.items():
        wanted = expected_type(tensor, quant)
        data = tensor.data
        if wanted != tensor.tensor_type:
            with np.errstate(all="ignore"):
                data = gguf.quantize(gguf.dequantize(data, tensor.tensor_type), wanted)
        assert (after[name].tensor_type, list(after[name].shape)) == (wanted, list(tensor.shape))
        assert after[name].data.tobytes() == data.tobytes(), name

    dropped = ("split.", "quantize.", "general.alignment")
    keys = {k: v for k, v in keys_of(parents[0]).items() if not k.startswith(dropped)}
    stated = {
        "general.file_type": FILE_TYPES[quant],
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
        "penstock.import.version": 2,
    }
    keys |= {key: ([gguf.GGUFValueType.UINT32], value) for key, value in stated.items()}
    assert keys_of(copy) == keys


@pytest.mark.parametrize("quant", QUANTS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama3", {}),
        ("smollm2", {}),
        ("falcon-40b", {}),
        ("gpt2-half", {}),
        ("qwen2", {"intermediate_size": 100}),  # ffn_down's rows are not whole blocks
        ("gpt2", {"n_layer": 1, "n_inner": 9600}),  # larger than a buffer
        ("mixtral", {}),
        ("qwen3-moe", {"moe_intermediate_size": 12}),
    ],
)
def test_a_checkpoint(imported, tmp_path, name, settings, quant):
    folder = CASES[name].build(**settings).write(tmp_path / name)
    plain = imported(folder)
    check_copy(imported(folder, "--quant", quant), quant, plain)
    check_copy(imported(plain, "--quant", quant), quant, plain)


@pytest.mark.parametrize("quant", QUANTS)
@pytest.mark.parametrize("source_type", [*MIXES["mixed"], "MXFP4", "IQ1_M"])
def test_a_gguf_of_each_type(imported, make_model, source_type, quant):
    """test_types.py decodes the other types with codebooks."""
    model = make_model(type=source_type, n_layers=1)
    check_copy(imported(model, "--quant", quant), quant, model)
    sizes = [gguf.GGML_QUANT_SIZES[Type[name]] for name in (source_type, quant.upper())]
    shrinks = sizes[1][1] / sizes[1][0] < sizes[0][1] / sizes[0][0]
    assert ("neither smaller nor better" not in imported.stderr) == shrinks


@pytest.mark.sanitized
def test_a_split_gguf(imported, make_model):
    metadata = {"quantize.imatrix.file": "old", "general.tags": ["a", "é"], "x.y": [0.5, 2.0]}
    first = make_model(type="mixed", n_shards=3, alignment=64, rope_freqs=True, metadata=metadata)
    shards = sorted(first.parent.glob(first.name.replace("00001-of", "*-of")))
    copy = imported(shards[2], "--quant", "q4_0")
    check_copy(copy, "q4_0", *shards)
    assert "-of-" not in copy.name and imported(first, "--quant", "q4_0") == copy


@pytest.mark.sanitized
def test_an_old_mixtral_file_is_stacked(imported, make_model):
    types = {"*ffn_gate_inp.weight": "F16"}
    spec = Spec(type="mixed", n_layers=1, ffn_width=256, n_experts=11, n_used=2, types=types)
    copy = imported(make_model(spec, stacked=False), "--quant", "q4_0")
    check_copy(copy, "q4_0", make_model(spec))


def test_a_gguf_on_the_hub(imported, make_model):
    model = make_model()
    with MockHub({"m-F16.gguf": model.read_bytes(), "m-Q4_K_M.gguf": b"another"}) as hub:
        env = {"HF_ENDPOINT": hub.url, "no_proxy": "*"}
        copy = imported(f"{REPO}:F16", "--quant", "q4_0", env=env)
        assert imported(REPO, "-hff", "m-F16.gguf", "--quant", "q4_0", env=env) == copy
    check_copy(copy, "q4_0", model)


def with_values(values):
    """A checkpoint whose MATRIX starts with these."""
    checkpoint = CASES["qwen3"].build()
    shape = checkpoint.tensors[MATRIX].shape
    matrix = np.zeros(shape, np.float32)
    matrix.reshape(-1)[: len(values)] = values
    checkpoint.tensors[MATRIX] = Tensor("F32", shape, encode(matrix, "F32"))
    return checkpoint


@pytest.mark.sanitized
@pytest.mark.parametrize("quant", QUANTS)
def test_awkward_blocks(imported, tmp_path, quant):
    """Ties in rounding and for the peak, signed zeros, and scales from subnormal to the largest."""
    random = np.random.default_rng(5)
    halves = random.integers(-254, 255, (20, 32)) / 2
    halves[:, 7] = 127
    sixteenths = random.integers(-16, 17, (20, 32)) / 16
    sizes = 2.0 ** np.arange(-140, 19, 2)[:, None]
    spread = random.uniform(-1, 1, (len(sizes), 32)) * sizes
    blocks = [halves, sixteenths, spread, np.full((1, 32), -0.0), np.full((1, 32), -65504 * 8)]
    folder = with_values(np.concatenate(blocks).ravel()).write(tmp_path / "tiny")
    check_copy(imported(folder, "--quant", quant), quant, imported(folder))


@pytest.mark.sanitized
@pytest.mark.parametrize("quant", QUANTS)
@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, "NaN or infinity"), (-np.inf, "NaN or infinity"), (1e7, "a value too large")],
)
def test_refuses_what_it_cannot_encode(penstock, imported, tmp_path, quant, value, words):
    width = CASES["qwen3"].build().tensors[MATRIX].shape[1]
    folder = with_values([0] * (3 * width + 37) + [value]).write(tmp_path / "tiny")
    for source in (folder, imported(folder)):
        done = penstock("import", source, "--quant", quant, "-o", tmp_path / "out.gguf")
        assert done.returncode == 1
        assert f"row 3 of blk.1.ffn_down.weight holds {words}" in done.stderr
        assert list(tmp_path.iterdir()) == [folder]


def test_refuses_nan_in_a_norm(penstock, tmp_path):
    checkpoint = CASES["qwen3"].build()
    norm = checkpoint.tensors["model.norm.weight"]
    norm.data = norm.data[:-4] + np.float32("nan").tobytes()
    done = penstock("import", checkpoint.write(tmp_path / "tiny"), "--quant", "q8_0")
    assert done.returncode == 1 and "output_norm.weight holds NaN" in done.stderr


def test_names_the_expert_that_holds_nan(penstock, tmp_path):
    checkpoint = CASES["qwen3-moe-unscaled"].build()
    matrix = checkpoint.tensors["model.layers.1.mlp.experts.7.up_proj.weight"]
    matrix.data = matrix.data[:-4] + np.float32("nan").tobytes()
    done = penstock("import", checkpoint.write(tmp_path / "tiny"), "--quant", "q8_0")
    assert done.returncode == 1
    assert "row 31 of expert 7 of blk.1.ffn_up_exps.weight holds NaN" in done.stderr


def test_the_copy_runs_like_its_parent(penstock, imported, tmp_path):
    folder = CASES["llama3"].build().write(tmp_path / "tiny")
    parent = penstock.generate(folder, PROMPT).logits
    coarse, fine = (
        relative_l2(penstock.generate(imported(folder, "--quant", q), PROMPT).logits, parent)
        for q in QUANTS
    )
    # Steps are 1/8 and 1/127 of a block's peak; unrelated logits would be 1.4 apart.
    assert 0 < fine < 0.05 and fine < coarse < 0.5


def test_each_quant_has_its_place_in_the_cache(imported, make_model, tmp_path):
    folder = CASES["gpt2"].build().write(tmp_path / "tiny")
    plain = imported(folder)
    assert imported(folder, "--quant", "none") == plain
    for quant in QUANTS:
        assert imported(folder, "--quant", quant).name == f"{plain.stem}-{quant.upper()}.gguf"

    model = shutil.copy(make_model(), tmp_path / "my modèle.gguf")
    copy = imported(model, "--quant", "q4_0")
    inode = copy.stat().st_ino
    assert copy.name.startswith("my modèle-")
    assert imported(model, "--quant", "q4_0").stat().st_ino == inode
    shutil.copy(make_model(seed=1), model)
    assert imported(model, "--quant", "q4_0").read_bytes() != copy.read_bytes()


@pytest.mark.sanitized
def test_never_replaces_its_source(penstock, make_model, tmp_path):
    first = make_model(n_shards=2)
    pattern = first.name.replace("00001-of", "*-of")
    shards = [Path(shutil.copy(path, tmp_path)) for path in sorted(first.parent.glob(pattern))]
    (tmp_path / "link").symlink_to(shards[0])
    partial = Path(shutil.copy(make_model(), tmp_path / "a.penstock-partial"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    clashes = [(shards[0], out) for out in (*shards, tmp_path / "link")]
    for source, out in (*clashes, (partial, tmp_path / "a")):
        done = penstock("import", source, "--quant", "q4_0", "-o", out)
        assert done.returncode == 2 and "name another output file" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.sanitized
def test_refuses_other_sources(penstock, make_model, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(make_model().read_bytes()[:-100])
    unknown = make_model(Spec(metadata={"general.architecture": "mamba"}))
    for source, flags, status, words in [
        (make_model(), (), 2, "--quant makes a quantised copy"),
        (make_model(), ("--quant", "q5_k"), 2, "q4_0"),
        (tmp_path / "cut.gguf", ("--quant", "q4_0"), 1, "truncated"),
        (unknown, ("--quant", "q4_0"), 1, "mamba"),
    ]:
        done = penstock("import", source, *flags)
        assert (done.returncode, done.stdout) == (status, "") and words in done.stderr
