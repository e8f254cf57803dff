/* How a block goes through its span of slots, 32 at each step: by pages, or along a row's list.
 *
 * Both walks have the same members, and a whole warp calls their methods. A block has at most 32
 * queries, and lane i knows what query i sees.
 *
 *     queries, steps       the block's
 *     visible(op, step)    a bit for each of the step's slots that the lane's query sees
 *     seen(visible)        those that any query sees
 *     slot(step, i, seen)  the step's slot i
 *
 * A slot that no query sees may hold NaN, which a weight of zero would not cancel. So slot() gives
 * a visible one in its place, and it is never read. */
#pragma once

#include "kernels/cuda/attend_grid.cuh"
#include "kernels/cuda/attend_launch.h"

/* The blocks along the grid's x: `each` for each of `n_sets` groups or rows. */
struct WalkGrid {
    uint32_t n_sets, each;
};

struct PageWalk {
    BlockQueries queries;
    ps_kv_row row;  /* of the lane's query */
    uint32_t start; /* of its window */
    uint32_t last_slot;
    SpanPages steps;

    static WalkGrid grid(const ps_attend_op &op, uint32_t block_queries)
    {
        return {op.n_groups, count_group_blocks(op, block_queries)};
    }

    static PS_INLINE BlockQueries find_queries(const ps_attend_op &op, uint32_t block,
                                               uint32_t each, uint32_t most)
    {
        return BlockQueries(op, block, each, most);
    }

    PS_INLINE PageWalk(const ps_attend_op &op, const ps_cuda_spans &spans, BlockQueries its_queries)
        : queries(its_queries), row(op.kv.rows[queries.row(threadIdx.x % WARP)]),
          start(window_start(op, queries.row(threadIdx.x % WARP))),
          last_slot(op.kv.rows[queries.row(WARP)].slot),
          steps(spans, queries.lowest_start(op), last_slot)
    {
    }

    PS_INLINE uint32_t visible(const ps_attend_op &op, uint32_t step) const
    {
        return visible_slots(row, op.masks, step) & slots_from(start, step);
    }

    static PS_INLINE uint32_t seen(uint32_t visible)
    {
        return bits_of_any(visible);
    }

    PS_INLINE uint32_t slot(uint32_t step, uint32_t i, uint32_t seen) const
    {
        return (seen >> i) & 1 ? step * PS_PAGE_SLOTS + i : last_slot;
    }
};

struct ListWalk {
    BlockQueries queries;
    ps_kv_row row;
    const uint32_t *list;
    uint32_t last; /* of its entries */
    SpanPages steps;

    static WalkGrid grid(const ps_attend_op &op, uint32_t block_queries)
    {
        return {op.kv.n_rows, blocks_for(op.kv.n_heads / op.kv.n_kv_heads, block_queries)};
    }

    static PS_INLINE BlockQueries find_queries(const ps_attend_op &op, uint32_t block,
                                               uint32_t each, uint32_t most)
    {
        return BlockQueries(op, ps_row_group{block / each, 1}, block % each, most);
    }

    PS_INLINE ListWalk(const ps_attend_op &op, const ps_cuda_spans &spans, BlockQueries its_queries)
        : queries(its_queries), row(op.kv.rows[queries.group_row]),
          list(op.lists.slots + (size_t)queries.group_row * op.lists.most),
          last(__ldg(op.lists.counts + queries.group_row) - 1), steps(spans, 0, last)
    {
    }

    PS_INLINE uint32_t visible(const ps_attend_op &, uint32_t step) const
    {
        return ~slots_from(last + 1, step);
    }

    static PS_INLINE uint32_t seen(uint32_t visible)
    {
        return visible;
    }

    PS_INLINE uint32_t slot(uint32_t step, uint32_t i, uint32_t) const
    {
        return __ldg(list + min(step * PS_PAGE_SLOTS + i, last));
    }
};

/* A slot of KV head blockIdx.y. */
struct Entry {
    PageHead head;
    uint32_t place; /* in its page */
};

template <class Walk>
PS_INLINE Entry find_entry(const ps_kv_view &kv, const Walk &walk, uint32_t step, uint32_t i,
                           uint32_t seen)
{
    const uint32_t slot = walk.slot(step, i, seen);
    return {find_head(kv, walk.row, slot / PS_PAGE_SLOTS, blockIdx.y), slot % PS_PAGE_SLOTS};
}

/* The grid is the walk's, with `n_shares` blocks in the place of each, by KV heads, by spans. */
template <class Walk>
cudaError_t
launch_walk(cudaStream_t stream, void (*kernel)(ps_attend_op, ps_cuda_spans, GridPart, uint32_t),
            uint32_t n_threads, uint32_t block_queries, uint32_t n_shares, const ps_attend_op &op,
            ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    const WalkGrid grid = Walk::grid(op, block_queries);
    const GridPart blocks(grid.n_sets * grid.each * n_shares, part, n_parts);
    return launch(stream, kernel, dim3(blocks.count, op.kv.n_kv_heads, spans.n_spans), n_threads,
                  op, spans, blocks, grid.each);
}
