"""Random tensor contents, made directly in their stored type.

Only PCG64's raw stream and correctly rounded IEEE operations are used: numpy promises nothing
about its distributions, nor libm about its last bit.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20  # stays in cache while its scales are patched

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Block:
    """Where a quantised block keeps its f16 factors. Every other bit is random."""

    d_at: int
    rms: float  # of a decoded value when d is 1
    min_at: int | None = None
    min_ratio: float = 0  # the second factor, over d, that centres the values

    def factors(self, std: float) -> Floats:
        """256 of them. Neighbouring blocks get unlike ones, so that taking the wrong one shows."""
        d = (0.5 + np.arange(256) / 256) * (std / self.rms / 1.04)
        if self.min_at is None:
            d[1::2] *= -1
        return d

    def store(self, blocks: Bytes, d: Floats, pick: Bytes) -> None:
        """Gives each block the factor that it picks."""
        halves = blocks.view("<f2")
        halves[:, self.d_at // 2] = d.astype("<f2")[pick]
        if self.min_at is not None:
            halves[:, self.min_at // 2] = (d * self.min_ratio).astype("<f2")[pick]


class ScatteredBlock(Block):
    """d lies in the top nibbles of four 16-bit words."""

    def store(self, blocks: Bytes, d: Floats, pick: Bytes) -> None:
        bits = d.astype("<f2").view("<u2")[pick]
        for i, words in enumerate(blocks.view("<u2").T[self.d_at // 2 :]):
            words[:] = words & 0x0FFF | bits >> 4 * i << 12


class ExponentBlock(Block):
    """d is a power of two, in one byte."""

    def factors(self, std: float) -> Floats:
        """The two powers around the wanted factor, in the shares that give its square."""
        fraction, exponent = math.frexp(std / self.rms)
        is_higher = np.arange(256) < 256 * (4 * fraction * fraction - 1) / 3
        return np.where(is_higher, 1.0, 0.5) * math.ldexp(1, exponent)

    def store(self, blocks: Bytes, d: Floats, pick: Bytes) -> None:
        blocks[:, self.d_at] = (np.frexp(d)[1] + 127)[pick]


def to_e4m3(values: Floats) -> Bytes:
    """The nearest 8-bit floats, or the largest."""
    codes = np.arange(127)
    magnitudes = np.ldexp(codes % 8 + 8 * (codes >= 8), np.maximum(codes // 8, 1) - 10)
    nearest = np.searchsorted((magnitudes[:-1] + magnitudes[1:]) / 2, np.abs(values))
    return (nearest + 128 * (values < 0)).astype(np.uint8)


class FourScalesBlock(Block):
    """Each quarter has its own d, as an 8-bit float with no sign."""

    def store(self, blocks: Bytes, d: Floats, pick: Bytes) -> None:
        blocks[:, :4] = to_e4m3(np.abs(d))[blocks[:, :4]]


LINEAR_BLOCKS = {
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
CODEBOOK_BLOCKS = {
    "IQ4_NL": Block(0, 67.4),
    "MXFP4": ExponentBlock(0, 5.85),
    "IQ4_XS": Block(0, 1246.0),
    "IQ3_XXS": Block(0, 142.0),
    "IQ3_S": Block(0, 140.0),
    "IQ2_XXS": Block(0, 53.4),
    "IQ2_XS": Block(0, 55.8),
    "IQ2_S": Block(0, 56.3),
    "IQ1_S": Block(0, 7.23),
    "IQ1_M": ScatteredBlock(48, 7.20),
}
RECENT_BLOCKS = {"Q1_0": Block(0, 1), "Q2_0": Block(0, 1.22), "NVFP4": FourScalesBlock(0, 2.93)}
BLOCKS = LINEAR_BLOCKS | CODEBOOK_BLOCKS | RECENT_BLOCKS
# A small model has too few matrices for every type, so there are two mixes.
MIXES = {"mixed": ("F32", "F16", "BF16", *LINEAR_BLOCKS), "codebooks": (*CODEBOOK_BLOCKS,)}
TYPES = (*MIXES["mixed"], *MIXES["codebooks"])
# These are apart, since the gguf package cannot decode them all. It cannot even name two of them.
RECENT_TYPES = (*RECENT_BLOCKS, "F8_E4M3")
UNNAMED = {"Q2_0": (42, 64, 18), "F8_E4M3": (43, 1, 1)}  # the id; values and bytes in a block


def type_id(type_name: str) -> GGMLQuantizationType:
    """For GGUFWriter, which takes a bare number too."""
    if type_name in UNNAMED:
        return cast(GGMLQuantizationType, UNNAMED[type_name][0])
    return GGMLQuantizationType[type_name]


def block_size(type_name: str) -> tuple[int, int]:
    """Values and bytes in one block."""
    return UNNAMED[type_name][1:] if type_name in UNNAMED else GGML_QUANT_SIZES[type_id(type_name)]


def random_bytes(key: str, n_items: int, item_bytes: int) -> Iterator[Bytes]:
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
        elif type_name == "F8_E4M3":
            yield to_e4m3(x.astype(np.float64)).tobytes()
        else:
            yield x.astype("<f2" if type_name == "F16" else "<f4").tobytes()


def random_blocks(key: str, type_name: str, n: int, std: float) -> Iterator[bytes]:
    block = BLOCKS[type_name]
    n_values, n_bytes = block_size(type_name)
    d = block.factors(std)
    for chunk in random_bytes(key, n // n_values, n_bytes):
        block.store(chunk, d, chunk[:, block.d_at].copy())
        yield chunk.tobytes()


def random_values(key: str, type_name: str, n: int, mean: float, std: float) -> Iterator[bytes]:
    """The stored form of n values, in pieces. Quantised values always have a mean of zero."""
    if type_name in BLOCKS:
        return random_blocks(key, type_name, n, std)
    return random_floats(key, type_name, n, mean, std)
