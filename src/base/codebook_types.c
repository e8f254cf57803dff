/* The definitions of the IQ and FP4 types. A weight is a scale times a level: see codebooks.h. */
#include "base/codebook_types.h"

#include <math.h>

#include "base/blocks.h"
#include "base/codebooks.h"
#include "base/e4m3.h"

/* Byte j of the n in qs holds values j (low nibble) and j + n. */
static void decode_nibbles(float *out, float scale, const int8_t *levels, const uint8_t *qs,
                           size_t n)
{
    for (size_t j = 0; j < n; j++) {
        out[j] = scale * (float)levels[qs[j] & 15];
        out[j + n] = scale * (float)levels[qs[j] >> 4];
    }
}

void ps_decode_iq4_nl(float *out, const void *block)
{
    const ps_iq4_nl *b = block;
    decode_nibbles(out, ps_f16_to_float(b->d), ps_iq4_levels, b->qs, 16);
}

/* The levels are twice the values of FP4, so the exponent's bias is 128 rather than 127. */
void ps_decode_mxfp4(float *out, const void *block)
{
    const ps_mxfp4 *b = block;
    decode_nibbles(out, ldexpf(1, b->e - 128), ps_mxfp4_levels, b->qs, 16);
}

/* The same levels, so each scale is halved. Scales should be positive numbers. As in llama.cpp, a
 * sign is ignored, and NaN with no sign counts as zero. */
void ps_decode_nvfp4(float *out, const void *block)
{
    const ps_nvfp4 *b = block;
    for (size_t g = 0; g < 4; g++) {
        const float scale = b->scales[g] == PS_E4M3_NAN ? 0 : ps_e4m3_magnitude(b->scales[g]) / 2;
        decode_nibbles(out + 16 * g, scale, ps_mxfp4_levels, b->qs + 8 * g, 8);
    }
}

static uint32_t nibble(const uint8_t *bytes, size_t i)
{
    return (bytes[i / 2] >> (i % 2 * 4)) & 15;
}

/* Group g's scale, biased by 32, is nibble g of scales_l, topped by bit pair g of scales_h. */
void ps_decode_iq4_xs(float *out, const void *block)
{
    const ps_iq4_xs *b = block;
    for (size_t g = 0; g < 8; g++) {
        const int scale = (int)nibble(b->scales_l, g) | ((b->scales_h >> (2 * g)) & 3) << 4;
        decode_nibbles(out + 32 * g, ps_f16_to_float(b->d) * (float)(scale - 32), ps_iq4_levels,
                       b->qs + 16 * g, 16);
    }
}

/* The other types are 32 points of eight values each. Bit j of `signs` is for value j. */
static void decode_point(float *out, float scale, const int8_t *levels, uint32_t point,
                         uint32_t signs)
{
    for (size_t j = 0; j < 8; j++) {
        const uint32_t low = (point >> (j % 4 * 8 + j / 4 * 4)) & 7;
        out[j] = scale * (float)levels[low | ((signs >> j) & 1) << 3];
    }
}

/* Their small scales count the odd numbers. */
static float odd_scale(ps_f16 d, uint32_t scale)
{
    return ps_f16_to_float(d) * (float)(2 * scale + 1);
}

/* Where seven signs are stored, the eighth makes an even number of them negative. */
static uint32_t eight_signs(uint32_t bits)
{
    return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

/* In the XXS types, a group of 32 has one word for four sets of seven signs and, in its top four
 * bits, the scale. */
static void decode_xxs_point(float *out, ps_f16 d, float unit, const int8_t *levels, uint32_t point,
                             const uint8_t *word_at, size_t p)
{
    uint32_t word;
    memcpy(&word, word_at, sizeof word);
    decode_point(out + 8 * p, odd_scale(d, word >> 28) * unit, levels, point,
                 eight_signs(word >> (p % 4 * 7)));
}

/* In IQ3, an index gives half of a point. */
void ps_decode_iq3_xxs(float *out, const void *block)
{
    const ps_iq3_xxs *b = block;
    for (size_t p = 0; p < 32; p++) {
        const uint32_t *grid = ps_iq3_xxs_grid;
        const uint32_t point = grid[b->qs[2 * p]] | grid[b->qs[2 * p + 1]] << 4;
        decode_xxs_point(out, b->d, 0.25F, ps_iq3_xxs_levels, point, b->signs[p / 4], p);
    }
}

/* Bit i of qh tops index i. */
static uint32_t half_point_iq3_s(const ps_iq3_s *b, size_t i)
{
    return ps_iq3_s_grid[b->qs[i] | ((b->qh[i / 8] >> (i % 8)) & 1) << 8];
}

void ps_decode_iq3_s(float *out, const void *block)
{
    const ps_iq3_s *b = block;
    for (size_t p = 0; p < 32; p++)
        decode_point(out + 8 * p, odd_scale(b->d, nibble(b->scales, p / 4)), ps_iq3_s_levels,
                     half_point_iq3_s(b, 2 * p) | half_point_iq3_s(b, 2 * p + 1) << 4, b->signs[p]);
}

void ps_decode_iq2_xxs(float *out, const void *block)
{
    const ps_iq2_xxs *b = block;
    for (size_t p = 0; p < 32; p++)
        decode_xxs_point(out, b->d, 0.125F, ps_iq2_levels,
                         ps_iq2_xxs_grid[b->groups[p / 4].qs[p % 4]], b->groups[p / 4].signs, p);
}

/* A point is an index of nine bits, below seven signs. */
void ps_decode_iq2_xs(float *out, const void *block)
{
    const ps_iq2_xs *b = block;
    for (size_t p = 0; p < 32; p++)
        decode_point(out + 8 * p, odd_scale(b->d, nibble(b->scales, p / 2)) / 8, ps_iq2_levels,
                     ps_iq2_xs_grid[b->qs[p] & 511], eight_signs(b->qs[p] >> 9));
}

/* Bit pair p of qh tops index p. */
void ps_decode_iq2_s(float *out, const void *block)
{
    const ps_iq2_s *b = block;
    for (size_t p = 0; p < 32; p++) {
        const uint32_t index = b->qs[p] | ((b->qh[p / 4] >> (p % 4 * 2)) & 3) << 8;
        decode_point(out + 8 * p, odd_scale(b->d, nibble(b->scales, p / 2)) / 8, ps_iq2_levels,
                     ps_iq2_s_grid[index], b->signs[p]);
    }
}

/* A group of 32 has 16 bits of qh (high bits on the left):
 *
 *     sign:1  scale:3  tops of its indices 3, 2, 1 and 0:3 each */
void ps_decode_iq1_s(float *out, const void *block)
{
    const ps_iq1_s *b = block;
    for (size_t p = 0; p < 32; p++) {
        const uint32_t qh = b->qh[p / 4];
        const uint32_t index = b->qs[p] | ((qh >> (p % 4 * 3)) & 7) << 8;
        decode_point(out + 8 * p, odd_scale(b->d, (qh >> 12) & 7) / 8, ps_iq1_levels,
                     ps_iq1_grid[index], (qh >> 15) * 255);
    }
}

/* Nibble p of qh is point p's sign, above the top of its index. Each of `scales` has four scales of
 * three bits, for 16 values each, below one nibble of d. */
void ps_decode_iq1_m(float *out, const void *block)
{
    const ps_iq1_m *b = block;
    ps_f16 d = 0;
    for (size_t i = 0; i < 4; i++)
        d |= (b->scales[i] >> 12) << (4 * i);
    for (size_t p = 0; p < 32; p++) {
        const uint32_t qh = nibble(b->qh, p), scale = (b->scales[p / 8] >> (p / 2 % 4 * 3)) & 7;
        decode_point(out + 8 * p, odd_scale(d, scale) / 8, ps_iq1_levels,
                     ps_iq1_grid[b->qs[p] | (qh & 7) << 8], (qh >> 3) * 255);
    }
}
