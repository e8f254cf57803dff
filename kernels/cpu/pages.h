/* One head of a page of KV, as the float32 tiles that attention multiplies. */
#pragma once

#include "kernels/cpu/kernels.h"

enum { TILE = PS_PAGE_SLOTS }; /* columns of a product: a page's slots, or this much of a head */
_Static_assert((int)TILE == PS_KV_BLOCK, "a tile of a head has one scale");

/* Eight values of every slot become eight rows of `to`, which is [value][slot]. */
INLINE void transpose_keys(float *to, const ps_f16 *keys, size_t stride)
{
    for (size_t slot = 0; slot < TILE; slot += WORDS) {
        lane_rows rows;
        UNROLL
        for (size_t lane = 0; lane < LANES; lane++)
            rows.at[lane] = (const uint8_t *)(keys + (slot + 4 * lane) * stride);
        vu pairs[4];
        v_load_transposed(pairs, rows, 0, stride * sizeof *keys);
        UNROLL
        for (size_t i = 0; i < 8; i++)
            v_store(to + i * TILE + slot, v_from_f16(pairs[i / 2] >> (i % 2 * 16)));
    }
}

static inline void load_f16_keys(float *to, const ps_f16 *keys, size_t size)
{
    size_t i = 0;
    for (; i + 8 <= size; i += 8)
        transpose_keys(to + i * TILE, keys + i, size);
    if (i < size) {
        ps_f16 ends[TILE * 8] = {0};
        for (size_t slot = 0; slot < TILE; slot++)
            memcpy(ends + slot * 8, keys + slot * size + i, (size - i) * sizeof *keys);
        transpose_keys(to + i * TILE, ends, 8);
    }
}

/* `to` is [slot][TILE]. An unseen slot may hold NaN, which a weight of 0 would not hide. */
static inline void load_f16_values(float *to, const ps_f16 *values, size_t size, size_t column,
                                   uint32_t seen)
{
    for (size_t slot = 0; slot < TILE; slot++) {
        const ps_f16 *from = values + slot * size + column;
        const bool is_seen = (seen >> slot) & 1;
        ps_f16 padded[TILE];
        if (!is_seen || size - column < TILE) {
            memset(padded, 0, sizeof padded);
            from = memcpy(padded, from, is_seen ? (size - column) * sizeof *from : 0);
        }
        UNROLL
        for (size_t i = 0; i < TILE; i += WORDS)
            v_store(to + slot * TILE + i, v_load_f16(from + i));
    }
}

/* `to` is [slot][block]: as many scales as a head has values. */
static inline void load_scales(float *to, const uint8_t *head, size_t size)
{
    for (size_t i = 0; i < size; i += WORDS)
        v_store(to + i, v_load_f16(head + TILE * size + i * sizeof(ps_f16)));
}

/* Sixteen codes of WORDS slots go to sixteen rows of `to`. */
INLINE void transpose_codes(float *to, const uint8_t *codes, size_t stride, vf scales)
{
    lane_rows rows;
    UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        rows.at[lane] = codes + 4 * lane * stride;
    vu fours[4];
    v_load_transposed(fours, rows, 0, stride);
    UNROLL
    for (size_t i = 0; i < 16; i++)
        v_store(to + i * TILE, v_to_float((vi)(fours[i / 4] << (24 - i % 4 * 8)) >> 24) * scales);
}

static inline void load_q8_keys(float *to, const uint8_t *codes, size_t size, const float *scales)
{
    const size_t n_blocks = size / PS_KV_BLOCK;
    for (size_t slot = 0; slot < TILE; slot += WORDS) {
        for (size_t block = 0; block < n_blocks; block++) {
            vf of_slots = {0};
            UNROLL
            for (size_t i = 0; i < WORDS; i++)
                of_slots[i] = scales[(slot + i) * n_blocks + block];
            for (size_t i = block * PS_KV_BLOCK; i < (block + 1) * PS_KV_BLOCK; i += 16)
                transpose_codes(to + i * TILE + slot, codes + slot * size + i, size, of_slots);
        }
    }
}

static inline void load_q8_values(float *to, const uint8_t *codes, size_t size, size_t column,
                                  uint32_t seen, const float *scales)
{
    for (size_t slot = 0, first = column; slot < TILE; slot++, first += size) {
        const float scale = (seen >> slot) & 1 ? scales[first / PS_KV_BLOCK] : 0;
        UNROLL
        for (size_t i = 0; i < TILE; i += WORDS)
            v_store(to + slot * TILE + i, v_to_float(v_load_i8(codes + first + i)) * scale);
    }
}
