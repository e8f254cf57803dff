"""Models with recurrent states or windows on the GPU, against the CPU back end."""

from dataclasses import replace

from full_passes import follows_the_cpu
from hybrid_cases import GPT_OSS, QWEN35, QWEN35_MOE

from bench.common import SHAPES

# One period of each one's layers, with a draft layer where it may have one.
WIDE = {
    "27b": replace(SHAPES["27b"], n_layers=4, n_vocab=32000, mtp=True),
    "35b-a3b": replace(SHAPES["35b-a3b"], n_layers=4, n_vocab=32000, mtp=True),
    "oss-20b": replace(SHAPES["oss-20b"], n_layers=2, n_vocab=32000),
}
NARROW = {"width": 64, "ffn_width": 64, "n_heads": 2, "n_kv_heads": 1, "head_size": 32}
NARROW_DELTA = NARROW | {"n_key_heads": 1, "n_value_heads": 2, "delta_head": 32, "mtp": True}
SMALL = {
    "27b": replace(QWEN35, **NARROW_DELTA),
    "35b-a3b": replace(QWEN35_MOE, **NARROW_DELTA),
    "oss-20b": replace(GPT_OSS, **NARROW, window=4),
}


def speculation_follows_the_cpu(subject, n_rows, *flags):
    """A random draft layer is always wrong, so its trees are dropped; the model as its own draft is
    right, so paths are kept."""
    prompt, n = subject.spec.prompt(n_rows), 6
    for draft in [("-md", subject.model), *([()] if subject.spec.mtp else [])]:
        tree = (*flags, *draft, "--draft-nodes", 33 if draft else 4)
        run = subject.gpu.generate(subject.model, prompt, *tree, n=n, timeout=240)
        assert run.stats["decode"]["passes"] < n - 1 if draft else "draft layer and" in run.stderr
        follows_the_cpu(subject, prompt, run.tokens)
