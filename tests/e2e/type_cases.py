"""The blocks and the models that tests/fixtures/types.npz has llama.cpp's answers for.

After a change here or in bench/models, run tests/fixtures/record_types.py again.
"""

import hashlib
from dataclasses import replace

from bench.models import RECENT_TYPES, Spec
from bench.models.values import block_size, random_values

N_VALUES = 1024 * 256
STACKS = {"*gate_exps.weight": "NVFP4", "*up_exps.weight": "Q1_0", "*down_exps.weight": "Q2_0"}
# Every expert is used, so that no rounding can change the choice of them.
MIXTURE = Spec(arch="qwen3moe", type="Q8_0", ffn_width=384, n_experts=3, n_used=3, types=STACKS)
# Rows of 384 end in the middle of the 256 values that the kernels take at a time.
CASES = {name: Spec(type=name, ffn_width=384) for name in RECENT_TYPES} | {"experts": MIXTURE}
CASES |= {
    "NVFP4-scaled": replace(CASES["NVFP4"], scales=True, biases=("attn_q", "attn_output")),
    "F8_E4M3-scaled": replace(CASES["F8_E4M3"], scales=True),
    "experts-scaled": replace(MIXTURE, scales=True),
    "F8_E4M3-experts-scaled": replace(MIXTURE, type="F8_E4M3", types={}, scales=True),
    "NVFP4-hybrid-scaled": replace(MIXTURE, arch="qwen35moe", type="NVFP4", types={}, scales=True),
}


def blocks_of(type_name):
    """N_VALUES stored values. The first bytes of the first 256 blocks count from 0 to 255."""
    data = bytearray(b"".join(random_values("blocks", type_name, N_VALUES, 0, 1)))
    step = block_size(type_name)[1]
    data[: 256 * step : step] = range(256)
    if type_name == "F8_E4M3":
        data[127] = data[255] = 0  # `import` refuses NaN
    return bytes(data)


def values_hash(values):
    return hashlib.sha256(values.astype("<f4")).hexdigest()
