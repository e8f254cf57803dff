/* As unpack.h, for the types that src/base/codebook_types.c describes. Each comes down to nibbles,
 * which one shuffle turns into codes. */
#pragma once

#include "base/codebooks.h"
#include "base/e4m3.h"
#include "base/size.h"
#include "kernels/cpu/unpack.h"

/* A code is a level plus a bias: the least that makes it unsigned, or BYTE_BIAS if it needs all
 * eight bits. */
typedef struct {
    const int8_t *levels;
    uint8_t bias;
} codebook;

#define IQ4_BOOK ((codebook){ps_iq4_levels, BYTE_BIAS})
#define MXFP4_BOOK ((codebook){ps_mxfp4_levels, 12})
#define IQ3_XXS_BOOK ((codebook){ps_iq3_xxs_levels, 62})
#define IQ3_S_BOOK ((codebook){ps_iq3_s_levels, 15})
#define IQ2_BOOK ((codebook){ps_iq2_levels, 43})
#define IQ1_BOOK ((codebook){ps_iq1_levels, 9})

/* A grid in both of its forms. `mask` has the bits that half of a point can use. */
typedef struct {
    const uint32_t *points;
    const uint16_t *shorts;
    size_t n_points;
    uint32_t mask, short_shift;
} grid;

#define GRID(name, ...)                                                                            \
    ((grid){ps_##name##_grid, ps_##name##_short_grid, PS_COUNT(ps_##name##_grid), __VA_ARGS__})
#define IQ2_GRID(name) GRID(name, 0x3333, 2)
#define IQ3_GRID(name) GRID(name, 0x0F0F, 4)

/* For the index in the low half of each word, and the one in its high half. Permutations are
 * several times as quick as AMD's gathers. */
INLINE void find_points(vu points[2], grid g, vu indices)
{
#ifdef HAS_PICK_SHORTS
    const vu both = v_pick_shorts(g.shorts, g.n_points, indices);
    points[0] = (both & g.mask) | ((both << (16 - g.short_shift)) & g.mask << 16);
    points[1] = ((both >> 16) & g.mask) | ((both >> g.short_shift) & g.mask << 16);
#else
    points[0] = v_gather(g.points, indices & 0xFFFF);
    points[1] = v_gather(g.points, indices >> 16);
#endif
}

/* From the low nibble of every byte, or the high one. */
INLINE vu look_up(codebook book, vu nibbles, size_t which)
{
    const vu codes = (vu)((vb)v_load_repeated(book.levels) + book.bias);
    return v_look_up(codes, move_bits(nibbles, 4, 4 * which, 0));
}

INLINE void put_scale(weight_set *w, size_t half, codebook book, vf scale)
{
    w->scale[half] = scale;
    w->bias = book.bias;
}

INLINE vf load_first_f16(lane_rows span)
{
    return v_from_f16(v_pick_words(v_load_lanes(span, 0), 0, 0, 0, 0));
}

/* From 16 bytes of each of the set's groups, which lie `stride` apart. */
INLINE void look_up_groups(weight_set *w, codebook book, lane_rows span, size_t qs, size_t stride)
{
    vu packed[4];
    v_load_transposed(packed, span, qs, stride);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = look_up(book, packed[i % 4], i / 4);
}

INLINE void unpack_iq4_nl(weight_set *w, lane_rows span, size_t set)
{
    const size_t bytes = sizeof(ps_iq4_nl);
    look_up_groups(w, IQ4_BOOK, span, set * bytes + offsetof(ps_iq4_nl, qs), 2 * bytes);
    put_scale(w, 0, IQ4_BOOK, v_from_f16(load_fields(span, set, bytes, 0)));
}

/* The exponent goes straight into a float's. That takes 2^-128, the scale of a block of zeros, to
 * zero, which spares the sums a slow subnormal. */
INLINE void unpack_mxfp4(weight_set *w, lane_rows span, size_t set)
{
    const size_t bytes = sizeof(ps_mxfp4);
    look_up_groups(w, MXFP4_BOOK, span, set * bytes + offsetof(ps_mxfp4, qs), 2 * bytes);
    put_scale(w, 0, MXFP4_BOOK, (vf)((load_fields(span, set, bytes, 0) & 255) << 23) * 0.5F);
}

INLINE void unpack_nvfp4(weight_set *w, lane_rows span, size_t set)
{
    vu words[4];
    v_load_transposed(words, span, offsetof(ps_nvfp4, qs) + 16 * set, sizeof(ps_nvfp4));
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = look_up(MXFP4_BOOK, words[i / 4 * 2 + i % 2], i / 2 % 2);
    v_load_transposed(words, span, offsetof(ps_nvfp4, scales), sizeof(ps_nvfp4));
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        const vu bits = (words[0] >> (8 * (2 * set + half))) & 255;
        const vu halves = ((bits & 127) << 7) & (vu)(bits != PS_E4M3_NAN);
        put_scale(w, half, MXFP4_BOOK, v_from_f16(halves) * 128);
    }
}

INLINE void unpack_iq4_xs(weight_set *w, lane_rows span, size_t set)
{
    look_up_groups(w, IQ4_BOOK, span, offsetof(ps_iq4_xs, qs) + 16 * set, 32);
    const vu head = v_load_lanes(span, 0);
    const vu low = v_pick_bytes(head, 4, 5, 6, 7) >> (4 * set);
    const vu high = v_pick_words(head, 0, 0, 0, 0) >> (v_words(12, 16, 20, 24) + 2 * (uint32_t)set);
    put_scale(w, 0, IQ4_BOOK,
              load_first_f16(span) * v_to_float((vi)((low & 15) | (high & 48)) - 32));
}

/* From 64 bytes, eight for each group: its first word, and its second. */
INLINE void load_group_pairs(vu words[2], lane_rows span, size_t field, size_t set)
{
    vu both_sets[4];
    v_load_transposed(both_sets, span, field, 16);
    words[0] = both_sets[2 * set];
    words[1] = both_sets[2 * set + 1];
}

/* From 32 bytes, four for each group. */
INLINE vu load_group_words(lane_rows span, size_t field, size_t set)
{
    return pick_two_each(v_load_lanes(span, field), v_load_lanes(span, field + 16), (int)set,
                         2 + (int)set);
}

/* From eight of 16 bytes, one for each group. */
INLINE vu pick_group_bytes(vu bytes, int first, size_t set)
{
    const int at = first + (int)set;
    return v_pick_bytes(bytes, at, at + 2, at + 4, at + 6);
}

/* Byte k of each word, topped by field `top` of n bits in `tops`. */
INLINE vu make_index(vu qs, size_t k, vu tops, size_t n, size_t top)
{
    const size_t from = n * top;
    const vu moved = from < 8 ? tops << (8 - from) : tops >> (from - 8);
    return ((qs >> (8 * k)) & 255) | (moved & (((1U << n) - 1) << 8));
}

/* As make_index, for bytes k and k + 2, and fields `top` and `top` + 2 of one byte of them. */
INLINE vu make_indices(vu qs, size_t k, vu tops, size_t n, size_t top)
{
    const vu moved = (tops | tops << (16 - 2 * n)) << (8 - n * top);
    return ((qs >> (8 * k)) & 0x00FF00FF) | (moved & (((1U << n) - 1) * 0x01000100));
}

/* Each byte has seven signs, and gets its eighth. */
INLINE vu add_parity(vu signs)
{
    vu parity = signs ^ (signs << 4);
    parity ^= parity << 2;
    parity ^= parity << 1;
    return signs | (parity & 0x80808080);
}

/* Gives each of the four fields of seven signs a byte. */
INLINE vu unpack_xxs_signs(vu word)
{
    const vu pairs = (word & 0x3FFF) | ((word << 2) & 0x3FFF0000);
    return add_parity((pairs & 0x007F007F) | ((pairs << 1) & 0x7F007F00));
}

/* Byte k of each word, as the top bits of a point's nibbles. Each nibble keeps its own bit of a
 * copy of the byte, and a sum carries that to its top. */
INLINE vu spread_signs(vu signs, size_t k)
{
    return ((v_repeat_byte(signs, (int)k) & 0x88442211) + 0x00446677) & 0x88888888;
}

INLINE void put_point(weight_set *w, size_t k, codebook book, vu nibbles)
{
    w->codes[2 * k] = look_up(book, nibbles, 0);
    w->codes[2 * k + 1] = look_up(book, nibbles, 1);
}

INLINE vf odd_scale(vf d, vu scale)
{
    return d * v_to_float((vi)(2 * scale + 1));
}

/* `tops` has n bits for each of a group's eight indices. */
INLINE void unpack_iq3(weight_set *w, codebook book, grid g, const vu qs[2], vu tops, size_t n,
                       vu signs)
{
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vu firsts[2], lasts[2];
        find_points(firsts, g, make_indices(qs[half], 0, tops, n, 4 * half));
        find_points(lasts, g, make_indices(qs[half], 1, tops, n, 4 * half + 1));
        UNROLL
        for (size_t k = 2 * half; k < 2 * half + 2; k++)
            put_point(w, k, book, firsts[k % 2] | lasts[k % 2] << 4 | spread_signs(signs, k));
    }
}

INLINE void unpack_iq3_xxs(weight_set *w, lane_rows span, size_t set)
{
    vu qs[2];
    load_group_pairs(qs, span, offsetof(ps_iq3_xxs, qs), set);
    const vu word = load_group_words(span, offsetof(ps_iq3_xxs, signs), set);
    unpack_iq3(w, IQ3_XXS_BOOK, IQ3_GRID(iq3_xxs), qs, (vu){0}, 0, unpack_xxs_signs(word));
    put_scale(w, 0, IQ3_XXS_BOOK, odd_scale(load_first_f16(span) / 4, word >> 28));
}

INLINE void unpack_iq3_s(weight_set *w, lane_rows span, size_t set)
{
    vu qs[2];
    load_group_pairs(qs, span, offsetof(ps_iq3_s, qs), set);
    const vu tops = pick_group_bytes(v_load_lanes(span, offsetof(ps_iq3_s, qh)), 0, set);
    unpack_iq3(w, IQ3_S_BOOK, IQ3_GRID(iq3_s), qs, tops, 1,
               load_group_words(span, offsetof(ps_iq3_s, signs), set));
    const vu scales = v_pick_bytes(v_load_lanes(span, sizeof(ps_iq3_s) - 16), 12, 13, 14, 15);
    put_scale(w, 0, IQ3_S_BOOK, odd_scale(load_first_f16(span), (scales >> (4 * set)) & 15));
}

/* `tops` has n bits for each of a group's four indices. */
INLINE void unpack_iq2(weight_set *w, grid g, vu qs, vu tops, size_t n, vu signs)
{
    UNROLL
    for (size_t k = 0; k < 2; k++) {
        vu points[2];
        find_points(points, g, make_indices(qs, k, tops, n, k));
        put_point(w, k, IQ2_BOOK, points[0] | spread_signs(signs, k));
        put_point(w, k + 2, IQ2_BOOK, points[1] | spread_signs(signs, k + 2));
    }
}

INLINE void unpack_iq2_xxs(weight_set *w, lane_rows span, size_t set)
{
    vu group[2];
    load_group_pairs(group, span, offsetof(ps_iq2_xxs, groups), set);
    unpack_iq2(w, IQ2_GRID(iq2_xxs), group[0], (vu){0}, 0, unpack_xxs_signs(group[1]));
    put_scale(w, 0, IQ2_BOOK, odd_scale(load_first_f16(span) / 8, group[1] >> 28));
}

/* IQ2_XS and IQ2_S end with a byte of two scales for each group. */
INLINE void unpack_iq2_scales(weight_set *w, lane_rows span, size_t set, size_t block_bytes)
{
    const vu scales = pick_group_bytes(v_load_lanes(span, block_bytes - 16), 8, set);
    const vf d = load_first_f16(span) / 8;
    put_scale(w, 0, IQ2_BOOK, odd_scale(d, scales & 15));
    put_scale(w, 1, IQ2_BOOK, odd_scale(d, scales >> 4));
}

INLINE void unpack_iq2_xs(weight_set *w, lane_rows span, size_t set)
{
    vu qs[2];
    load_group_pairs(qs, span, offsetof(ps_iq2_xs, qs), set);
    /* For points 0, 2, 1 and 3. */
    const vu signs = add_parity(((qs[0] >> 9) & 0x007F007F) | ((qs[1] >> 1) & 0x7F007F00));
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vu points[2];
        find_points(points, IQ2_GRID(iq2_xs), qs[half] & 0x01FF01FF);
        put_point(w, 2 * half, IQ2_BOOK, points[0] | spread_signs(signs, half));
        put_point(w, 2 * half + 1, IQ2_BOOK, points[1] | spread_signs(signs, half + 2));
    }
    unpack_iq2_scales(w, span, set, sizeof(ps_iq2_xs));
}

INLINE void unpack_iq2_s(weight_set *w, lane_rows span, size_t set)
{
    const vu qs = load_group_words(span, offsetof(ps_iq2_s, qs), set);
    const vu signs = load_group_words(span, offsetof(ps_iq2_s, signs), set);
    const vu tops = pick_group_bytes(v_load_lanes(span, offsetof(ps_iq2_s, qh)), 0, set);
    unpack_iq2(w, IQ2_GRID(iq2_s), qs, tops, 2, signs);
    unpack_iq2_scales(w, span, set, sizeof(ps_iq2_s));
}

/* A group has one sign, so that goes into its offset, and the grid's nibbles are the codes. */
INLINE void unpack_iq1_s(weight_set *w, lane_rows span, size_t set)
{
    const vu qs = load_group_words(span, offsetof(ps_iq1_s, qs), set);
    const vu qh = v_load_lanes(span, offsetof(ps_iq1_s, qh)) >> (16 * set);
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        const vu point = v_gather(ps_iq1_grid, make_index(qs, k, qh, 3, k));
        w->codes[2 * k] = move_bits(point, 4, 0, 0);
        w->codes[2 * k + 1] = move_bits(point, 4, 4, 0);
    }
    w->scale[0] = odd_scale(load_first_f16(span), (qh >> 12) & 7);
    const vf nudge = (vf)((vu)v_splat(0.125F) | ((qh << 16) & 0x80000000));
    w->offset[0] = w->scale[0] * (nudge - 1);
}

INLINE void unpack_iq1_m(weight_set *w, lane_rows span, size_t set)
{
    const vu qs = load_group_words(span, offsetof(ps_iq1_m, qs), set);
    const vu qh = v_load_lanes(span, offsetof(ps_iq1_m, qh)) >> (16 * set);
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        const vu point = v_gather(ps_iq1_grid, make_index(qs, k, qh >> k, 3, k));
        const vu signs = (vu)((vi)(qh << (28 - 4 * k)) >> 31);
        put_point(w, k, IQ1_BOOK, point | (signs & 0x88888888));
    }

    const vu last = v_load_lanes(span, sizeof(ps_iq1_m) - 16);
    const vu scales = v_pick_words(last, 2, 2, 3, 3) >> v_words(0, 16, 0, 16);
    vu d = (scales & 0xF000) >> v_words(12, 8, 4, 0);
    d |= v_pick_words(d, 2, 3, 0, 1);
    d |= v_pick_words(d, 1, 0, 3, 2);
    UNROLL
    for (size_t half = 0; half < 2; half++)
        put_scale(w, half, IQ1_BOOK,
                  odd_scale(v_from_f16(d) / 8, (scales >> (6 * set + 3 * half)) & 7));
}
