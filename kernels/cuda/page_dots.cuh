/* How a warp of the one-row kernel multiplies a few queries by a page's keys. */
#pragma once

#include "kernels/cuda/pages.cuh"

/* Adds the products of four values of a query and of four keys. */
PS_INLINE void add_dots(float (&dots)[4], float4 query, const float4 (&key)[4])
{
#pragma unroll
    for (int k = 0; k < 4; k++)
        dots[k] = add_dot(dots[k], query, key[k]);
}

/* Likewise for four `i` of each query. */
template <int HEADS, int FOURS>
PS_INLINE void add_dots(float (&dots)[HEADS][4], const float4 (&q)[HEADS][FOURS], uint32_t i,
                        const float4 (&key)[4])
{
#pragma unroll
    for (int h = 0; h < HEADS; h++)
        add_dots(dots[h], q[h][i], key);
}

/* Four lanes read 32 adjacent bytes of four keys each: whole sectors from memory, and a quarter of
 * the reads of q. */
template <int HEADS, int FOURS>
PS_INLINE void dot_halves(float (&dots)[HEADS][4], const float4 (&q)[HEADS][FOURS],
                          const uint8_t *keys, uint32_t n_fours)
{
    const uint32_t lane = threadIdx.x % WARP;
    const uint2 *first_key = (const uint2 *)keys + lane / 4 * 4 * n_fours;
#pragma unroll 4
    for (uint32_t i = lane % 4; i < n_fours; i += 4) {
        float4 key[4];
#pragma unroll
        for (int k = 0; k < 4; k++)
            key[k] = unpack_halves(__ldg(first_key + k * n_fours + i));
        add_dots(dots, q, i, key);
    }
}

/* Likewise: here those 32 bytes are a block. */
template <int HEADS, int FOURS>
PS_INLINE void dot_codes(float (&dots)[HEADS][4], const float4 (&q)[HEADS][FOURS],
                         const uint8_t *keys, uint32_t n_fours)
{
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll 2
    for (uint32_t i = lane % 4 * 2; i < n_fours; i += 8) {
        float4 low[4], high[4];
#pragma unroll
        for (int k = 0; k < 4; k++) {
            const uint32_t at = 4 * ((lane / 4 * 4 + k) * n_fours + i);
            const uint2 codes = __ldg((const uint2 *)(keys + at));
            const uint32_t scale = load_scale(keys, 4 * n_fours, at);
            low[k] = unpack_codes(codes.x, scale);
            high[k] = unpack_codes(codes.y, scale);
        }
        add_dots(dots, q, i, low);
        add_dots(dots, q, i + 1, high);
    }
}

/* Gives each lane the products of its slot's key. */
template <int HEADS, int FOURS>
PS_INLINE void multiply_page(float (&products)[HEADS], const float4 (&q)[HEADS][FOURS],
                             const uint8_t *keys, ps_type type, uint32_t n_fours)
{
    float dots[HEADS][4] = {};
    if (type == PS_Q8_0)
        dot_codes(dots, q, keys, n_fours);
    else
        dot_halves(dots, q, keys, n_fours);
#pragma unroll
    for (int h = 0; h < HEADS; h++)
        products[h] = scatter_sums<4, 4>(dots[h]);
}
