"""Random tensor contents, made directly in their stored type.

Only PCG64's raw stream and correctly rounded IEEE operations are used: numpy promises nothing
about its distributions, nor libm about its last bit.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20  # stays in cache while its scales are patched


@dataclass(frozen=True)
class Block:
    """Where a quantised block keeps its f16 factors. Every other bit is random."""

    d_at: int
    rms: float  # of a decoded value when d is 1
    min_at: int | None = None
    min_ratio: float = 0  # the second factor, over d, that centres the values


BLOCKS = {
    "Q4_0": Block(0, 4.64),
    "Q4_1": Block(0, 4.61, 2, -7.5),
    "Q5_0": Block(0, 9.25),
    "Q5_1": Block(0, 9.23, 2, -15.5),
    "Q8_0": Block(0, 73.9),
    "Q2_K": Block(80, 13.9, 82, 1.5),
    "Q3_K": Block(108, 43.4),
    "Q4_K": Block(0, 258.0, 2, 7.5),
    "Q5_K": Block(0, 527.0, 2, 15.5),
    "Q6_K": Block(208, 1366.0),
}
TYPES = ("F32", "F16", "BF16", *BLOCKS)


def block_size(type_name: str) -> tuple[int, int]:
    """Values and bytes in one block."""
    return GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]


def random_bytes(key: str, n_items: int, item_bytes: int) -> Iterator[NDArray[np.uint8]]:
    """Yields [some items][item_bytes] until there have been n_items."""
    bits = np.random.PCG64(int.from_bytes(hashlib.sha256(key.encode()).digest(), "little"))
    step = CHUNK_BYTES // item_bytes // 8 * 8
    for first in range(0, n_items, step):
        n_bytes = min(step, n_items - first) * item_bytes
        words = bits.random_raw((n_bytes + 7) // 8).astype("<u8", copy=False)
        yield words.view(np.uint8)[:n_bytes].reshape(-1, item_bytes)


def random_floats(key: str, type_name: str, n: int, mean: float, std: float) -> Iterator[bytes]:
    for chunk in random_bytes(key, n, 2):
        x = chunk.view("<i2").astype("<f4") * np.float32(std * math.sqrt(3) / 32768)
        x += np.float32(mean)
        if type_name == "BF16":
            yield (x.view("<u4") >> 16).astype("<u2").tobytes()
        else:
            yield x.astype("<f2" if type_name == "F16" else "<f4").tobytes()


def random_blocks(key: str, type_name: str, n: int, std: float) -> Iterator[bytes]:
    block = BLOCKS[type_name]
    n_values, n_bytes = block_size(type_name)
    # Neighbouring blocks get unlike factors, so that taking the wrong block's shows.
    d = (0.5 + np.arange(256) / 256) * (std / block.rms / 1.04)
    if block.min_at is None:
        d[1::2] *= -1
    d_table, min_table = d.astype("<f2"), (d * block.min_ratio).astype("<f2")
    for chunk in random_bytes(key, n // n_values, n_bytes):
        pick = chunk[:, block.d_at].copy()
        halves = chunk.view("<f2")
        halves[:, block.d_at // 2] = d_table[pick]
        if block.min_at is not None:
            halves[:, block.min_at // 2] = min_table[pick]
        yield chunk.tobytes()


def random_values(key: str, type_name: str, n: int, mean: float, std: float) -> Iterator[bytes]:
    """The stored form of n values, in pieces. Quantised values always have a mean of zero."""
    if type_name in BLOCKS:
        return random_blocks(key, type_name, n, std)
    return random_floats(key, type_name, n, mean, std)
