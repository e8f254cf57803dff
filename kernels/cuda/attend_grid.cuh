/* Which queries and pages a block of an attention kernel takes. */
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/cuda/pages.cuh"

constexpr uint32_t BLOCK_QUERIES = PS_CUDA_BLOCK_QUERIES;

/* The blocks along the grid's x that one launch takes. */
struct GridPart {
    uint32_t first, count;

    GridPart(uint32_t n_blocks, uint32_t part, uint32_t n_parts)
        : first((uint64_t)n_blocks * part / n_parts),
          count((uint64_t)n_blocks * (part + 1) / n_parts - first)
    {
    }

    /* Later rows see more, so they start first. */
    PS_INLINE uint32_t block() const
    {
        return first + count - 1 - blockIdx.x;
    }
};

/* How many blocks the grid has for each group. */
inline uint32_t count_group_blocks(const ps_attend_op &op, uint32_t block_queries = BLOCK_QUERIES)
{
    return blocks_for(op.max_group_rows * (op.kv.n_heads / op.kv.n_kv_heads), block_queries);
}

/* The bits that any lane has, for every lane. */
PS_INLINE uint32_t bits_of_any(uint32_t bits)
{
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        bits |= __shfl_xor_sync(ALL_LANES, bits, step);
    return bits;
}

/* The pages of span blockIdx.z, for rows that see from slot `start` to `last_slot`. */
struct SpanPages {
    uint32_t first, end;

    PS_INLINE SpanPages(const ps_cuda_spans &spans, uint32_t start, uint32_t last_slot)
        : first(start / PS_PAGE_SLOTS + blockIdx.z * spans.span_pages),
          end(min(first + spans.span_pages, last_slot / PS_PAGE_SLOTS + 1))
    {
    }
};

/* Up to BLOCK_QUERIES queries of one group and of KV head blockIdx.y, counting through that head's
 * query heads and then through rows. Past the last query, the methods repeat it. */
struct BlockQueries {
    uint32_t group_row, ratio;
    uint32_t first, count; /* among the group's; none in a block that a small group leaves over */

    /* The group's block number `block`, where each takes `most`. */
    PS_INLINE BlockQueries(const ps_attend_op &op, ps_row_group group, uint32_t block,
                           uint32_t most)
    {
        group_row = group.first_row;
        ratio = op.kv.n_heads / op.kv.n_kv_heads;
        first = block * most;
        count = min(group.n_rows * ratio - min(first, group.n_rows * ratio), most);
    }

    PS_INLINE BlockQueries(const ps_attend_op &op, uint32_t block, uint32_t group_blocks,
                           uint32_t most = BLOCK_QUERIES)
        : BlockQueries(op, op.groups[block / group_blocks], block % group_blocks, most)
    {
    }

    PS_INLINE uint32_t row(uint32_t query) const
    {
        return group_row + (first + min(query, count - 1)) / ratio;
    }

    /* row * n_heads + head */
    PS_INLINE size_t index(const ps_attend_op &op, uint32_t query) const
    {
        return (size_t)row(query) * op.kv.n_heads + blockIdx.y * ratio +
               (first + min(query, count - 1)) % ratio;
    }

    /* The lowest start of a window among their rows, for every lane. */
    PS_INLINE uint32_t lowest_start(const ps_attend_op &op) const
    {
        static_assert(BLOCK_QUERIES <= 2 * WARP, "a lane looks at two queries");
        if (!op.firsts)
            return 0;
        const uint32_t lane = threadIdx.x % WARP;
        uint32_t lowest = min(window_start(op, row(lane)), window_start(op, row(lane + WARP)));
#pragma unroll
        for (int step = WARP / 2; step > 0; step /= 2)
            lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
        return lowest;
    }
};
