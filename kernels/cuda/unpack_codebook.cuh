/* The unpackers of the types that src/base/codebook_types.c defines. A slice is a group of 32.
 *
 * Levels are picked from registers. Grids are read through the first-level cache, which holds the
 * largest, of 8 KiB, many times over; constant memory would serve a warp's addresses one by one. */
#pragma once

#include "base/codebooks.h"
#include "base/e4m3.h"
#include "kernels/cuda/slice.cuh"

using Levels = const int8_t[16];

constexpr uint32_t EACH_NIBBLE = 0x11111111;

template <Levels &LEVELS, int FIRST>
constexpr uint32_t FOUR_LEVELS = (uint8_t)LEVELS[FIRST] | (uint8_t)LEVELS[FIRST + 1] << 8 |
                                 (uint8_t)LEVELS[FIRST + 2] << 16 |
                                 (uint32_t)(uint8_t)LEVELS[FIRST + 3] << 24;

/* The levels of a word's four low nibbles, and of its four high ones. A permutation picks from
 * eight bytes, so it takes three unless there are only four levels of each sign. */
template <Levels &LEVELS> PS_INLINE uint2 look_up(uint32_t nibbles)
{
    constexpr uint32_t a = FOUR_LEVELS<LEVELS, 0>, b = FOUR_LEVELS<LEVELS, 4>;
    constexpr uint32_t c = FOUR_LEVELS<LEVELS, 8>, d = FOUR_LEVELS<LEVELS, 12>;
    const uint32_t lows = nibbles & (7 * EACH_NIBBLE);
    const uint32_t tops = (nibbles >> 1) & (4 * EACH_NIBBLE);
    uint32_t picked[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        if constexpr (b == 0 && d == 0)
            picked[i] = __byte_perm(a, c, (lows | tops) >> (16 * i));
        else
            picked[i] =
                __byte_perm(__byte_perm(a, b, lows >> (16 * i)),
                            __byte_perm(c, d, lows >> (16 * i)), (tops | 0x32103210) >> (16 * i));
    }
    return make_uint2(__byte_perm(picked[0], picked[1], 0x6420),
                      __byte_perm(picked[0], picked[1], 0x7531));
}

template <ps_type ID, class B, uint32_t VALUES, Levels &LEVELS>
struct Coded : InGroups<ID, B, VALUES> {
    /* From 16 bytes whose low nibbles are the first run. */
    static PS_INLINE Slice from_nibbles(Words<4> qs, float scale)
    {
        Slice slice = {{{{}, scale, 0}, {{}, scale, 0}}};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint2 codes = look_up<LEVELS>(qs.at[i]);
            slice.runs[0].codes[i] = codes.x;
            slice.runs[1].codes[i] = codes.y;
        }
        return slice;
    }

    /* From the nibbles that point(k) gives for each eight values, and each run's small scale. */
    template <class Point>
    static PS_INLINE Slice from_points(float d, uint32_t first, uint32_t last, Point point)
    {
        Slice slice = {{{{}, d * (2 * first + 1), 0}, {{}, d * (2 * last + 1), 0}}};
#pragma unroll
        for (uint32_t k = 0; k < 4; k++) {
            const uint2 codes = look_up<LEVELS>(point(k));
            slice.runs[k / 2].codes[k % 2 * 2] = codes.x;
            slice.runs[k / 2].codes[k % 2 * 2 + 1] = codes.y;
        }
        return slice;
    }
};

/* Field k of n bits. */
PS_INLINE uint32_t field(uint32_t word, uint32_t n, uint32_t k)
{
    return (word >> (n * k)) & ((1U << n) - 1);
}

/* Eight signs, as the top bits of a point's nibbles. Each nibble keeps its own bit of a copy of the
 * byte, and a sum carries that to its top. */
PS_INLINE uint32_t spread_signs(uint32_t signs)
{
    return (((signs * EACH_BYTE) & 0x88442211) + 0x00446677) & (8 * EACH_NIBBLE);
}

PS_INLINE uint32_t spread_seven_signs(uint32_t signs)
{
    return spread_signs(signs) | (uint32_t)__popc(signs) << 31;
}

struct IQ4_NL : Coded<PS_IQ4_NL, ps_iq4_nl, 32, ps_iq4_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const auto [d, qs] = load_skewed<2, 4>(block);
        return from_nibbles(qs, low_half(d));
    }
};

/* The exponent goes straight into a float's, which takes the least scale, 2^-128, to zero. */
struct MXFP4 : Coded<PS_MXFP4, ps_mxfp4, 32, ps_mxfp4_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t)
    {
        const auto [e, qs] = load_skewed<1, 4>(block);
        return from_nibbles(qs, __uint_as_float((e & 255) << 23) * 0.5F);
    }
};

struct NVFP4 : InGroups<PS_NVFP4, ps_nvfp4, 64> {
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const uint32_t scales = load<1>(block->scales).at[0];
        const Words<4> qs = load<4>(block->qs + 16 * s);
        Slice slice;
#pragma unroll
        for (uint32_t r = 0; r < 2; r++) {
            const uint2 a = look_up<ps_mxfp4_levels>(qs.at[2 * r]);
            const uint2 b = look_up<ps_mxfp4_levels>(qs.at[2 * r + 1]);
            const uint32_t bits = field(scales, 8, 2 * s + r);
            const float scale = low_half(bits == PS_E4M3_NAN ? 0 : (bits & 127) << 7) * 128;
            slice.runs[r] = {{a.x, b.x, a.y, b.y}, scale, 0};
        }
        return slice;
    }
};

struct IQ4_XS : Coded<PS_IQ4_XS, ps_iq4_xs, 256, ps_iq4_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<2> head = load<2>(block);
        const int scale = field(head.at[1], 4, s) | field(head.at[0], 2, 8 + s) << 4;
        return from_nibbles(load<4>(block->qs + 16 * s), low_half(head.at[0]) * (scale - 32));
    }
};

struct IQ3_XXS : Coded<PS_IQ3_XXS, ps_iq3_xxs, 256, ps_iq3_xxs_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<2> qs = load<2>(block->qs + 8 * s);
        const uint32_t word = load<1>(block->signs[s]).at[0];
        const auto half = [&](uint32_t i) {
            return __ldg(ps_iq3_xxs_grid + field(qs.at[i / 4], 8, i % 4));
        };
        const float d = low_half(__ldg(&block->d)) * 0.25F;
        return from_points(d, word >> 28, word >> 28, [&](uint32_t k) {
            return half(2 * k) | half(2 * k + 1) << 4 | spread_seven_signs(field(word, 7, k));
        });
    }
};

struct IQ3_S : Coded<PS_IQ3_S, ps_iq3_s, 256, ps_iq3_s_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<2> qs = load<2>(block->qs + 8 * s);
        const uint32_t qh = __ldg(block->qh + s);
        const uint32_t signs = load<1>(block->signs + 4 * s).at[0];
        const uint32_t scale = field(__ldg(block->scales + s / 2), 4, s % 2);
        const auto half = [&](uint32_t i) {
            return __ldg(ps_iq3_s_grid + (field(qs.at[i / 4], 8, i % 4) | field(qh, 1, i) << 8));
        };
        return from_points(low_half(__ldg(&block->d)), scale, scale, [&](uint32_t k) {
            return half(2 * k) | half(2 * k + 1) << 4 | spread_signs(field(signs, 8, k));
        });
    }
};

struct IQ2_XXS : Coded<PS_IQ2_XXS, ps_iq2_xxs, 256, ps_iq2_levels> {
    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<2> group = load<2>(block->groups + s);
        const uint32_t scale = group.at[1] >> 28;
        return from_points(low_half(__ldg(&block->d)) * 0.125F, scale, scale, [&](uint32_t k) {
            return __ldg(ps_iq2_xxs_grid + field(group.at[0], 8, k)) |
                   spread_seven_signs(field(group.at[1], 7, k));
        });
    }
};

struct IQ2_XS : Coded<PS_IQ2_XS, ps_iq2_xs, 256, ps_iq2_levels> {
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const Words<2> qs = load<2>(block->qs + 4 * s);
        const uint32_t scales = __ldg(block->scales + s);
        const float d = low_half(__ldg(&block->d)) * 0.125F;
        return from_points(d, scales & 15, scales >> 4, [&](uint32_t k) {
            const uint32_t point = field(qs.at[k / 2], 16, k % 2);
            return __ldg(ps_iq2_xs_grid + (point & 511)) | spread_seven_signs(point >> 9);
        });
    }
};

struct IQ2_S : Coded<PS_IQ2_S, ps_iq2_s, 256, ps_iq2_levels> {
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const uint32_t qs = load<1>(block->qs + 4 * s).at[0];
        const uint32_t signs = load<1>(block->signs + 4 * s).at[0];
        const uint32_t qh = __ldg(block->qh + s);
        const uint32_t scales = __ldg(block->scales + s);
        const float d = low_half(__ldg(&block->d)) * 0.125F;
        return from_points(d, scales & 15, scales >> 4, [&](uint32_t k) {
            return __ldg(ps_iq2_s_grid + (field(qs, 8, k) | field(qh, 2, k) << 8)) |
                   spread_signs(field(signs, 8, k));
        });
    }
};

/* A group has one sign, so that goes into its offset, and the grid's nibbles are the codes. */
struct IQ1_S : Coded<PS_IQ1_S, ps_iq1_s, 256, ps_iq1_levels> {
    static constexpr bool has_offsets = true;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const uint32_t qs = load<1>(block->qs + 4 * s).at[0];
        const uint32_t qh = __ldg(block->qh + s);
        const float scale = low_half(__ldg(&block->d)) * (2 * field(qh, 3, 4) + 1);
        const float offset = scale * (qh >> 15 ? -1.125F : -0.875F);
        Slice slice = {{{{}, scale, offset}, {{}, scale, offset}}};
#pragma unroll
        for (uint32_t k = 0; k < 4; k++) {
            const uint32_t point = __ldg(ps_iq1_grid + (field(qs, 8, k) | field(qh, 3, k) << 8));
            slice.runs[k / 2].codes[k % 2 * 2] = point & (15 * EACH_BYTE);
            slice.runs[k / 2].codes[k % 2 * 2 + 1] = (point >> 4) & (15 * EACH_BYTE);
        }
        return slice;
    }
};

struct IQ1_M : Coded<PS_IQ1_M, ps_iq1_m, 256, ps_iq1_levels> {
    static constexpr int group_scales = 2;

    static PS_INLINE Slice unpack(const Block *block, uint32_t s)
    {
        const uint32_t qs = load<1>(block->qs + 4 * s).at[0];
        const uint32_t qh = __ldg((const uint16_t *)block->qh + s);
        const Words<2> all = load<2>(block->scales);
        /* The top nibbles of four bytes, then of two pairs. */
        const uint32_t tops = (__byte_perm(all.at[0], all.at[1], 0x7531) >> 4) & (15 * EACH_BYTE);
        const float d = low_half(__byte_perm(tops | tops >> 4, 0, 0x20)) * 0.125F;
        const uint32_t scales = (s < 4 ? all.at[0] : all.at[1]) >> (s / 2 % 2 * 16 + s % 2 * 6);
        return from_points(d, field(scales, 3, 0), field(scales, 3, 1), [&](uint32_t k) {
            const uint32_t top = field(qh, 4, k);
            return __ldg(ps_iq1_grid + (field(qs, 8, k) | (top & 7) << 8)) |
                   (top & 8) * EACH_NIBBLE;
        });
    }
};
