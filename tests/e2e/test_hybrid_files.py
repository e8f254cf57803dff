"""Files of qwen35, qwen35moe and gpt-oss: those that are refused, split or quantised."""

from dataclasses import replace

import pytest
from hybrid_cases import TINY
from support import relative_l2

REFUSALS = [
    ("qwen35", {"metadata": {"general.architecture": "jamba"}}, "architecture 'jamba'"),
    ("qwen35", {"metadata": {".ssm.state_size": 24, ".ssm.inner_size": 96}}, "heads of 24 keys"),
    ("qwen35", {"metadata": {".ssm.inner_size": 128}}, "16 keys and 32 values"),
    ("qwen35", {"metadata": {".ssm.group_count": 3}}, "its 3 key heads do not divide"),
    ("qwen35", {"metadata": {".ssm.conv_kernel": 5}}, "after 5 taps"),
    ("qwen35", {"metadata": {".nextn_predict_layers": 4}}, "4 of its 4 layers as draft layers"),
    ("qwen35", {"metadata": {".block_count": 3}}, "has the tensor blk.3."),
    ("qwen35", {"without": ("blk.2.ssm_a",)}, "lacks the tensor blk.2.ssm_a,"),
    ("qwen35", {"types": {"*ssm_a": "F16"}}, "ssm_a has the type F16"),
    ("qwen35moe", {"without": ("blk.0.ffn_up_shexp.weight",)}, "blk.0.ffn_up_shexp.weight"),
    ("gpt-oss", {"metadata": {".attention.sliding_window": 0}}, "sliding_window as 0"),
    ("gpt-oss", {"without": ("blk.1.attn_sinks.weight",)}, "lacks the tensor blk.1.attn_sinks"),
    ("gpt-oss", {"without": ("blk.1.attn_output.bias",)}, "blk.1.attn_output.bias"),
    ("gpt-oss", {"without": ("blk.1.ffn_up_exps.bias",)}, "blk.1.ffn_up_exps.bias"),
]


@pytest.mark.parametrize(("name", "fields", "cause"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusals(penstock, make_model, name, fields, cause):
    done = penstock("run", "-m", make_model(TINY[name], **fields), "-p", "a", "--device", "cpu")
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()  # no plan was made
    assert cause in line


@pytest.mark.parametrize("name", TINY)
def test_a_quantised_copy_of_a_split_file(penstock, make_model, home, name):
    """Every token uses all experts, so that rounding cannot change which."""
    spec = replace(TINY[name], n_layers=2, n_used=TINY[name].n_experts, mtp=name != "gpt-oss")
    source, copy = make_model(spec, n_shards=3), home / "copy.gguf"
    done = penstock("import", source, "--quant", "q8_0", "-o", copy)
    assert done.returncode == 0, done.stderr
    whole, split, quantised = (
        penstock.generate(model, spec.prompt(40)) for model in (make_model(spec), source, copy)
    )
    assert split.logits.tobytes() == whole.logits.tobytes()
    assert 0 < relative_l2(quantised.logits, whole.logits) < 0.05
