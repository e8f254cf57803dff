/* For each quantised type: one set of a span (see matmul.h), from one row of weights in each lane.
 * src/base/quant.c describes the layouts. No load reaches outside the span. */
#pragma once

#include "base/blocks.h"
#include "kernels/cpu/vector/vector.h"

/* A weight is code x scale + offset; or, if the type sets a bias, (code - bias) x scale. Types that
 * scale every 16 values have a second scale and offset, for codes[4] to codes[7]. */
typedef struct {
    vu codes[8];
    vf scale[2], offset[2];
    int bias;
} weight_set;

typedef void unpack_fn(weight_set *w, lane_rows span, size_t set);

/* In every byte, moves n bits from one place to another, and clears the rest. */
INLINE vu move_bits(vu v, size_t n, size_t from, size_t to)
{
    const uint32_t mask = (((1U << n) - 1) << to) * 0x01010101U;
    return (from >= to ? v >> (from - to) : v << (to - from)) & mask;
}

/* The 16 bytes before `end` finish with an f16, and another before it if `which` is 1. */
INLINE vf load_last_f16(lane_rows span, size_t end, int which)
{
    return v_from_f16(v_pick_words(v_load_lanes(span, end - 16), 3, 3, 3, 3) >> (16 - 16 * which));
}

/* The word at `field` in each of the set's four blocks of 32 values. */
INLINE vu load_fields(lane_rows span, size_t set, size_t block_bytes, size_t field)
{
    vu words[4];
    v_load_transposed(words, span, set * block_bytes + field, 2 * block_bytes);
    return words[0];
}

/* In every word, the bits of `mask` trade places with those that lie `distance` above them. */
INLINE vu swap_bits(vu v, uint32_t mask, int distance)
{
    const vu differences = (v ^ (v >> distance)) & mask;
    return v ^ differences ^ (differences << distance);
}

/* In every word, bit 4i + j goes to byte j, where pick_bit finds it for codes[i]. */
INLINE vu deal_bits(vu word)
{
    return swap_bits(swap_bits(word, 0x00AA00AA, 7), 0x0000CCCC, 14);
}

INLINE vu pick_bit(vu dealt, size_t i, size_t to)
{
    return move_bits(dealt, 1, i / 2 + i % 2 * 4, to);
}

/* In each lane: words a and b of `early`, and then those of `late`. */
INLINE vu pick_two_each(vu early, vu late, int a, int b)
{
    const vu is_early = v_words(~0U, ~0U, 0, 0);
    return (v_pick_words(early, a, b, a, b) & is_early) |
           (v_pick_words(late, a, b, a, b) & ~is_early);
}

/* A group is one word. */
INLINE void unpack_q1_0(weight_set *w, lane_rows span, size_t set)
{
    const size_t qs = offsetof(ps_q1_0, qs), next = sizeof(ps_q1_0);
    const vu word = pick_two_each(v_load_lanes(span, qs), v_load_lanes(span, next + qs), (int)set,
                                  2 + (int)set);
    const vu bits = deal_bits(word);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = pick_bit(bits, i, 1);
    w->scale[0] = v_from_f16(pick_two_each(v_load_lanes(span, 0), v_load_lanes(span, next), 0, 0));
    w->bias = 1;
}

/* A group is two words. The swaps take a word's value 4i + j to pair i of byte j. */
INLINE void unpack_q2_0(weight_set *w, lane_rows span, size_t set)
{
    vu words[4];
    v_load_transposed(words, span, offsetof(ps_q2_0, qs), sizeof(ps_q2_0));
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        const vu pairs = swap_bits(swap_bits(words[2 * set + i / 4], 0x00CC00CC, 6), 0xF0F0, 12);
        w->codes[i] = move_bits(pairs, 2, i % 4 * 2, 0);
    }
    v_load_transposed(words, span, 0, sizeof(ps_q2_0));
    w->scale[0] = v_from_f16(words[0]);
    w->bias = 1;
}

/* These blocks start with d, and with m if they have no bias. They end with 16 bytes of nibbles,
 * after four of fifth bits if there are any. */
INLINE void unpack_nibbles(weight_set *w, lane_rows span, size_t set, size_t block_bytes,
                           bool has_fifth_bits, int bias)
{
    const size_t qs = block_bytes - 16;
    vu packed[4];
    v_load_transposed(packed, span, set * block_bytes + qs, 2 * block_bytes);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = move_bits(packed[i % 4], 4, i / 4 * 4, 0);
    vu head[4];
    v_load_transposed(head, span, set * block_bytes, 2 * block_bytes);
    if (has_fifth_bits) {
        const vu bits = deal_bits(bias ? head[0] >> 16 | head[1] << 16 : head[1]);
        UNROLL
        for (size_t i = 0; i < 8; i++)
            w->codes[i] |= pick_bit(bits, i, 4);
    }
    w->scale[0] = v_from_f16(head[0]);
    w->offset[0] = v_from_f16(head[0] >> 16);
    w->bias = bias;
}

INLINE void unpack_q4_0(weight_set *w, lane_rows span, size_t set)
{
    unpack_nibbles(w, span, set, sizeof(ps_q4_0), false, 8);
}

INLINE void unpack_q4_1(weight_set *w, lane_rows span, size_t set)
{
    unpack_nibbles(w, span, set, sizeof(ps_q4_1), false, 0);
}

INLINE void unpack_q5_0(weight_set *w, lane_rows span, size_t set)
{
    unpack_nibbles(w, span, set, sizeof(ps_q5_0), true, 16);
}

INLINE void unpack_q5_1(weight_set *w, lane_rows span, size_t set)
{
    unpack_nibbles(w, span, set, sizeof(ps_q5_1), true, 0);
}

INLINE void unpack_q8_0(weight_set *w, lane_rows span, size_t set)
{
    const size_t qs = set * sizeof(ps_q8_0) + offsetof(ps_q8_0, qs);
    v_load_transposed_twice(w->codes, span, qs, 2 * sizeof(ps_q8_0));
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] ^= BYTE_BIAS * 0x01010101U;
    w->scale[0] = v_from_f16(load_fields(span, set, sizeof(ps_q8_0), 0));
    w->bias = BYTE_BIAS;
}

/* `piece` gives the codes of one half of one group, in order. */
INLINE void unpack_pieces(weight_set *w, lane_rows span, size_t set,
                          vu (*piece)(lane_rows span, size_t group, size_t half))
{
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        UNROLL
        for (size_t j = 0; j < 4; j++)
            w->codes[4 * half + j] = piece(span, 2 * j + set, half);
        v_transpose(&w->codes[4 * half]);
    }
}

/* One half of the 32 bytes at `offset`. The other's load shares the work. */
INLINE vu load_half(lane_rows span, size_t offset, size_t half)
{
    vu halves[2];
    v_load_lanes_twice(halves, span, offset);
    return halves[half];
}

/* From 64 bytes that hold two bits of every value. */
INLINE vu load_bit_pairs(lane_rows span, size_t field, size_t group, size_t half, size_t to)
{
    return move_bits(load_half(span, field + group / 4 * 32, half), 2, group % 4 * 2, to);
}

/* From 16 bytes, one for every 16 values, as signed numbers. */
INLINE vi pick_half_scales(vu scales, size_t set, size_t half)
{
    return (vi)(scales << (24 - 8 * (2 * set + half))) >> 24;
}

INLINE vu piece_q2_k(lane_rows span, size_t group, size_t half)
{
    return load_bit_pairs(span, offsetof(ps_q2_k, qs), group, half, 0);
}

INLINE void unpack_q2_k(weight_set *w, lane_rows span, size_t set)
{
    unpack_pieces(w, span, set, piece_q2_k);
    const vf d = load_last_f16(span, sizeof(ps_q2_k), 1);
    const vf minus_dmin = -load_last_f16(span, sizeof(ps_q2_k), 0);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        const vi packed = pick_half_scales(v_load_lanes(span, 0), set, half);
        w->scale[half] = d * v_to_float(packed & 15);
        w->offset[half] = minus_dmin * v_to_float((packed >> 4) & 15);
    }
}

INLINE vu piece_q3_k(lane_rows span, size_t group, size_t half)
{
    return load_bit_pairs(span, offsetof(ps_q3_k, qs), group, half, 0) |
           move_bits(load_half(span, offsetof(ps_q3_k, hmask), half), 1, group, 2);
}

INLINE void unpack_q3_k(weight_set *w, lane_rows span, size_t set)
{
    unpack_pieces(w, span, set, piece_q3_k);
    const vu packed = v_load_lanes(span, offsetof(ps_q3_k, scales) - 4); /* in words 1 to 3 */
    const vu scales = move_bits(v_pick_words(packed, 1, 2, 1, 2) >> v_words(0, 0, 4, 4), 4, 0, 0) |
                      move_bits(v_pick_words(packed, 3, 3, 3, 3) >> v_words(0, 2, 4, 6), 2, 0, 4);
    const vf d = load_last_f16(span, sizeof(ps_q3_k), 0);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        w->scale[half] = d * v_to_float(pick_half_scales(scales, set, half) - 32);
    }
    w->bias = 4;
}

/* Q4_K and Q5_K start with d, dmin and 12 bytes of scales and minimums. */
INLINE void unpack_6_bit_scales(weight_set *w, lane_rows span, int set)
{
    const vu head = v_load_lanes(span, 0);
    const vu low = v_pick_words(head, 1, 3, 2, 3) >> v_words(0, 0, 0, 4);
    const vu high = v_pick_words(head, 1, 1, 2, 2) >> 2;
    /* Eight scales, then eight minimums. */
    const vu bytes = (low & v_words(0x3F3F3F3F, 0x0F0F0F0F, 0x3F3F3F3F, 0x0F0F0F0F)) |
                     (high & v_words(0, 0x30303030, 0, 0x30303030));
    /* d, then -dmin. */
    const vu both =
        (vu)v_from_f16(v_pick_words(head ^ 0x80000000, 0, 0, 0, 0) >> v_words(0, 16, 0, 0));
    w->scale[0] = (vf)v_pick_words(both, 0, 0, 0, 0) *
                  v_to_float((vi)v_pick_bytes(bytes, set, 2 + set, 4 + set, 6 + set));
    w->offset[0] = (vf)v_pick_words(both, 1, 1, 1, 1) *
                   v_to_float((vi)v_pick_bytes(bytes, 8 + set, 10 + set, 12 + set, 14 + set));
}

/* Transposing before the nibbles part lets both sets share the work. Where products take whole
 * unsigned bytes, the high nibbles stay in place, and the scale makes up for it. */
INLINE void unpack_q4_k(weight_set *w, lane_rows span, size_t set)
{
    const size_t place = BYTE_BIAS ? 4 * set : 0;
    v_load_transposed_twice(w->codes, span, offsetof(ps_q4_k, qs), 32);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = move_bits(w->codes[i], 4, 4 * set, place);
    unpack_6_bit_scales(w, span, (int)set);
    w->scale[0] *= 1 / (float)(1 << place);
}

INLINE vu piece_q5_k(lane_rows span, size_t group, size_t half)
{
    const size_t qs = offsetof(ps_q5_k, qs) + group / 2 * 32;
    return move_bits(load_half(span, qs, half), 4, group % 2 * 4, 0) |
           move_bits(load_half(span, offsetof(ps_q5_k, qh), half), 1, group, 4);
}

INLINE void unpack_q5_k(weight_set *w, lane_rows span, size_t set)
{
    unpack_pieces(w, span, set, piece_q5_k);
    unpack_6_bit_scales(w, span, (int)set);
}

INLINE vu piece_q6_k(lane_rows span, size_t group, size_t half)
{
    const size_t ql = offsetof(ps_q6_k, ql) + group / 4 * 64 + group % 2 * 32;
    return move_bits(load_half(span, ql, half), 4, group % 4 / 2 * 4, 0) |
           load_bit_pairs(span, offsetof(ps_q6_k, qh), group, half, 4);
}

INLINE void unpack_q6_k(weight_set *w, lane_rows span, size_t set)
{
    unpack_pieces(w, span, set, piece_q6_k);
    const vu scales = v_load_lanes(span, offsetof(ps_q6_k, scales));
    const vf d = load_last_f16(span, sizeof(ps_q6_k), 0);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        w->scale[half] = d * v_to_float(pick_half_scales(scales, set, half));
    }
    w->bias = 32;
}
