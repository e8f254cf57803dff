/* Where the indexer finds a row's positions, and their keys. */
#pragma once

#include "kernels/cuda/index_launch.h"
#include "kernels/cuda/pages.cuh"

/* The row's visible slots, with its own. */
PS_INLINE uint32_t count_positions(const ps_kv_row &row, const uint32_t *masks)
{
    if (row.slot < row.n_trunk)
        return row.slot + 1;
    const uint32_t own = row.slot - row.n_trunk;
    uint32_t count = row.n_trunk + __popc(__ldg(masks + row.mask + own / 32) << (31 - own % 32));
#pragma unroll 1
    for (uint32_t word = 0; word < own / 32; word++)
        count += __popc(__ldg(masks + row.mask + word));
    return count;
}

/* For one of those. */
PS_INLINE uint32_t slot_of(const ps_kv_row &row, const uint32_t *masks, uint32_t position)
{
    if (position < row.n_trunk)
        return position;
    uint32_t n_before = position - row.n_trunk;
    uint32_t word = 0, bits = __ldg(masks + row.mask);
    for (; n_before >= (uint32_t)__popc(bits); bits = __ldg(masks + row.mask + ++word))
        n_before -= __popc(bits);
#pragma unroll 1
    for (; n_before > 0; n_before--)
        bits &= bits - 1;
    return row.n_trunk + 32 * word + __ffs(bits) - 1;
}

PS_INLINE ps_f16 *find_key(ps_kv_view kv, const ps_kv_row &row, uint32_t slot)
{
    kv.types.keys = PS_F16;
    return (ps_f16 *)find_head(kv, row, slot / PS_PAGE_SLOTS, 0).keys +
           slot % PS_PAGE_SLOTS * kv.head_size;
}
