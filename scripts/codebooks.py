"""Prints src/base/codebooks.h, from the tables in the gguf package.

.venv/bin/python scripts/codebooks.py > src/base/codebooks.h
"""

from collections.abc import Sequence
from importlib.metadata import distribution
from textwrap import fill, indent, wrap
from typing import Any

from gguf import quants

SIGN = 8

HEAD = """\
/* The codebooks of the IQ types and of MXFP4. Written by scripts/codebooks.py: do not edit.
 *
 * Every weight of these types comes down to a nibble, which picks one of 16 levels. The 4-bit types
 * store the nibble. The others store the index of a point of a grid, which has the low three bits
 * of eight nibbles, or of four, and take each nibble's top bit from their signs. Byte j of a point
 * holds nibbles j (low) and j + 4.
 *
 * A short grid has the same points in 16 bits: each point's upper half lies in the bits that its
 * lower half leaves free, moved up by 2 (IQ2) or 4 (IQ3). The points are listed in that form, and
 * PS_GRIDS makes both tables from the list.
 *
 * The numbers are those of ggml (https://github.com/ggml-org/llama.cpp), as its Python package gguf
 * has them, under this licence:
 *
{licence} */
#pragma once

#include <stdint.h>

/* A GPU's kernels read the grids, and have the levels compiled in. */
#ifdef __cplusplus
#define PS_LEVELS inline constexpr int8_t
#else
#define PS_LEVELS static const int8_t
#endif
#ifdef __CUDACC__
#define PS_GRID static __device__ const uint32_t
#else
#define PS_GRID static const uint32_t
#endif
#define PS_SHORT_GRID static const uint16_t __attribute__((aligned(64)))

/* clang-format off */
#define PS_SHORT_POINT(p) (p),
#define PS_IQ2_POINT(p) ((p) & 0x3333) | ((p) >> 2 & 0x3333) << 16,
#define PS_IQ3_POINT(p) ((p) & 0x0F0F) | ((p) >> 4 & 0x0F0F) << 16,
#define PS_GRIDS(name, points, widen) \\
    PS_GRID ps_##name##_grid[] = {{points(widen)}}; \\
    PS_SHORT_GRID ps_##name##_short_grid[] = {{points(PS_SHORT_POINT)}}
"""


def array(kind: str, name: str, items: Sequence[str]) -> str:
    body = indent(fill(", ".join(items) + ",", 96), "    ")
    return f"{kind} ps_{name}[{len(items)}] = {{\n{body}\n}};\n"


def levels(name: str, values: Sequence[float]) -> str:
    return array("PS_LEVELS", f"{name}_levels", [str(int(value)) for value in values])


def by_sign(clear: Sequence[float], negative: Sequence[float]) -> list[float]:
    gap = [0] * (SIGN - len(clear))
    return [*clear, *gap, *negative, *gap]


def mirrored(quant: Any) -> list[float]:
    return by_sign(quant.grid_map, [-value for value in quant.grid_map])


def nudged(quant: Any) -> list[float]:
    """A sign moves IQ1's values up or down by an eighth, so its levels count eighths."""
    up, down = ([value / quant.delta + sign for value in quant.grid_map] for sign in (1, -1))
    return by_sign(up, down)


def grid(name: str, quant: Any, short_shift: int | None = None) -> str:
    quant.init_grid()
    points = [
        sum(quant.grid_map.index(value) << (j % 4 * 8 + j // 4 * 4) for j, value in enumerate(row))
        for row in quant.grid.reshape(quant.grid_shape).tolist()
    ]
    if short_shift is None:
        return array("PS_GRID", f"{name}_grid", [f"0x{point:08X}" for point in points])
    shorts = [f"P(0x{point & 0xFFFF | point >> 16 << short_shift:04X})" for point in points]
    macro = f"PS_{name.upper()}_POINTS"
    lines = " \\\n    ".join([f"#define {macro}(P)", *wrap(" ".join(shorts), 94)])
    return f"{lines}\nPS_GRIDS({name}, {macro}, PS_{name[:3].upper()}_POINT);\n"


def header() -> str:
    licence = (distribution("gguf").read_text("licenses/LICENSE") or "").strip()
    quoted = "\n".join(f" *     {line}".rstrip() for line in licence.splitlines())
    parts = [
        HEAD.format(licence=quoted),
        levels("iq4", quants.IQ4_NL.kvalues),
        levels("mxfp4", quants.MXFP4.kvalues),
        levels("iq3_xxs", mirrored(quants.IQ3_XXS)),
        levels("iq3_s", mirrored(quants.IQ3_S)),
        levels("iq2", mirrored(quants.IQ2_XXS)),
        levels("iq1", nudged(quants.IQ1_S)),
        grid("iq3_xxs", quants.IQ3_XXS, 4),
        grid("iq3_s", quants.IQ3_S, 4),
        grid("iq2_xxs", quants.IQ2_XXS, 2),
        grid("iq2_xs", quants.IQ2_XS, 2),
        grid("iq2_s", quants.IQ2_S, 2),
        grid("iq1", quants.IQ1_S),
        "/* clang-format on */",
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    print(header())
