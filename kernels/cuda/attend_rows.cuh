/* Attention in float32 for groups of rows, which share each read of the KV.
 *
 * A block brings a page's keys, and then its values, to shared memory as floats. Each warp has
 * QUERIES of the block's queries, and goes through the strands one after another. So a row's sums
 * have the order that the one-row kernel gives them. */
#pragma once

#include "kernels/cuda/attend_grid.cuh"
#include "kernels/cuda/attend_softmax.cuh"
#include "kernels/cuda/page_dots.cuh"

/* A page's keys or values. Rows are one four longer, so that keys lie on different banks. */
template <int COLUMNS> using FloatPage = float4[PS_PAGE_SLOTS][COLUMNS * WARP + 1];

/* A thread's share of a page's keys or values, on its way from memory. */
template <int COLUMNS, int WARPS> struct FloatShare {
    static constexpr uint32_t n_slots = PS_PAGE_SLOTS / WARPS;
    uint2 packed[COLUMNS][n_slots] = {};

    static PS_INLINE uint32_t first_slot()
    {
        return threadIdx.x / WARP * n_slots;
    }

    template <ps_type TYPE> PS_INLINE void fetch(const uint8_t *head, uint32_t n_fours)
    {
#pragma unroll
        for (uint32_t c = 0; c < COLUMNS; c++) {
            const uint32_t four = c * WARP + threadIdx.x % WARP;
            if (four >= n_fours)
                continue;
#pragma unroll
            for (uint32_t i = 0; i < n_slots; i++)
                packed[c][i] = load_four<TYPE>(head, n_fours, (first_slot() + i) * n_fours + four);
        }
    }

    PS_INLINE void fetch(const uint8_t *head, ps_type type, uint32_t n_fours)
    {
        if (type == PS_Q8_0)
            fetch<PS_Q8_0>(head, n_fours);
        else
            fetch<PS_F16>(head, n_fours);
    }

    /* Slots whose bits are not set become zeros. */
    PS_INLINE void keep(uint32_t slots)
    {
#pragma unroll
        for (uint32_t i = 0; i < COLUMNS * n_slots; i++)
            if (!((slots >> (first_slot() + i % n_slots)) & 1))
                packed[i / n_slots][i % n_slots] = make_uint2(0, 0);
    }

    template <ps_type TYPE> PS_INLINE void stage(FloatPage<COLUMNS> &page, uint32_t place) const
    {
#pragma unroll
        for (uint32_t i = 0; i < COLUMNS * n_slots; i++)
            page[first_slot() + i % n_slots][i / n_slots * WARP + place] =
                unpack_four<TYPE>(packed[i / n_slots][i % n_slots]);
    }

    /* The lane's first four goes to `place`. */
    PS_INLINE void stage(FloatPage<COLUMNS> &page, ps_type type, uint32_t place) const
    {
        if (type == PS_Q8_0)
            stage<PS_Q8_0>(page, place);
        else
            stage<PS_F16>(page, place);
    }
};

/* Of each eight fours of a key, the one-row kernel gives lane l numbers l and l + 4, or in Q8_0
 * 2l and 2l + 1. Staging moves the latter to the places of the former, which share no bank. */
PS_INLINE uint32_t key_place(ps_type type)
{
    const uint32_t lane = threadIdx.x % WARP;
    return type == PS_Q8_0 ? lane / 8 * 8 + lane % 2 * 4 + lane % 8 / 2 : lane;
}

/* What a block knows of each of its queries. */
struct QueryNotes {
    ps_kv_row rows[BLOCK_QUERIES];
    uint32_t starts[BLOCK_QUERIES];
    uint32_t indices[BLOCK_QUERIES]; /* row * n_heads + head */
    const float4 *q[BLOCK_QUERIES];
    uint32_t visible[BLOCK_QUERIES]; /* in the page at hand */
    float2 weights[BLOCK_QUERIES];   /* the peak and the total of the strands that are joined */
};

/* Gives each lane the products of its slot's key. Shared memory has no room for the queries, so
 * they come through the first-level cache. */
template <int QUERIES, int COLUMNS>
PS_INLINE void multiply_staged(float (&products)[QUERIES], const ps_attend_op &op,
                               const float4 *const *q, const FloatPage<COLUMNS> &keys)
{
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t n_fours = op.kv.head_size / 4;
    float dots[QUERIES][4] = {};
#pragma unroll(QUERIES < 8 && COLUMNS == 1 ? 2 : 1) /* as registers allow */
    for (uint32_t place = lane % 4; place < n_fours; place += 4) {
        const uint32_t four =
            op.kv.types.keys == PS_Q8_0 ? place / 8 * 8 + lane % 4 * 2 + place % 8 / 4 : place;
        float4 key[4];
#pragma unroll
        for (int k = 0; k < 4; k++)
            key[k] = keys[lane / 4 * 4 + k][place];
#pragma unroll
        for (int i = 0; i < QUERIES; i++)
            add_dots(dots[i], __ldg(q[i] + four), key);
    }
#pragma unroll
    for (int i = 0; i < QUERIES; i++)
        products[i] = scatter_sums<4, 4>(dots[i]);
}

/* Joins each query's strand to those before it, and starts the next. */
template <int QUERIES, int COLUMNS>
PS_INLINE void end_strand(Running<QUERIES, COLUMNS> &running, float4 (&sums)[QUERIES][COLUMNS],
                          float2 *weights)
{
#pragma unroll
    for (int i = 0; i < QUERIES; i++) {
        float2 so_far = weights[i];
        const float total = warp_reduce<Sum>(running.totals[i]);
        join_strand(so_far, sums[i], make_float2(running.peaks[i], total), running.sums[i]);
        __syncwarp();
        if (threadIdx.x % WARP == 0)
            weights[i] = so_far;
    }
    running = {};
}

/* The slots that any of the block's queries sees, for every lane. */
PS_INLINE uint32_t seen_by_any(const uint32_t (&visible)[BLOCK_QUERIES])
{
    return bits_of_any(visible[threadIdx.x % WARP] | visible[threadIdx.x % WARP + WARP]);
}

/* Through one strand and then the next. After the last page it gives pages.end or more. */
PS_INLINE uint32_t next_page(const SpanPages &pages, uint32_t page)
{
    const uint32_t next_strand = (page - pages.first) % STRANDS + 1;
    if (page + STRANDS < pages.end || next_strand == STRANDS)
        return page + STRANDS;
    return pages.first + next_strand;
}

/* As many as 64K registers hold, by a lane's fours of sums. */
template <int QUERIES, int COLUMNS, int WARPS>
constexpr uint32_t rows_least_blocks = (QUERIES * COLUMNS > 4 ? 8
                                        : WARPS == 4          ? 12
                                                              : 16) /
                                       WARPS;

/* The grid is group_blocks for each group, by KV heads, by spans. */
template <int QUERIES, int COLUMNS, int WARPS>
__global__ void __launch_bounds__(WARPS *WARP, rows_least_blocks<QUERIES, COLUMNS, WARPS>)
    attend_rows(ps_attend_op op, ps_cuda_spans spans, GridPart part, uint32_t group_blocks)
{
    __shared__ FloatPage<COLUMNS> staged;
    __shared__ __align__(16) float weights[WARPS][PS_PAGE_SLOTS][QUERIES];
    __shared__ QueryNotes notes;
    const BlockQueries queries(op, part.block(), group_blocks);
    if (queries.count == 0)
        return;
    const ps_kv_view kv = without_latents(op.kv);
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t n_fours = kv.head_size / 4;
    const uint32_t first_query = warp * QUERIES;
    const bool has_queries = first_query < queries.count;
    const ps_kv_row last_row = kv.rows[queries.row(BLOCK_QUERIES)];
    const SpanPages pages(spans, queries.lowest_start(op), last_row.slot);

    /* Values travel to registers while keys are multiplied, and then the next page's keys. */
    FloatShare<COLUMNS, WARPS> ahead;
    if (pages.first < pages.end)
        ahead.fetch(find_head(kv, last_row, pages.first, blockIdx.y).keys, kv.types.keys, n_fours);
    if (threadIdx.x < BLOCK_QUERIES) {
        notes.rows[threadIdx.x] = kv.rows[queries.row(threadIdx.x)];
        notes.starts[threadIdx.x] = window_start(op, queries.row(threadIdx.x));
        notes.q[threadIdx.x] = (const float4 *)op.q + queries.index(op, threadIdx.x) * n_fours;
        notes.indices[threadIdx.x] = (uint32_t)queries.index(op, threadIdx.x);
        notes.weights[threadIdx.x] = make_float2(NO_PEAK, 0);
    }
    __syncthreads();

    Running<QUERIES, COLUMNS> running;
    float4 sums[QUERIES][COLUMNS] = {};
#pragma unroll 1
    for (uint32_t page = pages.first; page < pages.end; page = next_page(pages, page)) {
        if (threadIdx.x < BLOCK_QUERIES)
            notes.visible[threadIdx.x] = visible_slots(notes.rows[threadIdx.x], op.masks, page) &
                                         slots_from(notes.starts[threadIdx.x], page);
        ahead.stage(staged, kv.types.keys, key_place(kv.types.keys));
        ahead.fetch(find_head(kv, last_row, page, blockIdx.y).values, kv.types.values, n_fours);
        __syncthreads();
        constexpr int batch = PS_MIN(QUERIES, 8 / COLUMNS); /* as registers allow */
#pragma unroll
        for (int first = 0; first < QUERIES && has_queries; first += batch) {
            float products[batch];
            multiply_staged<batch, COLUMNS>(products, op, notes.q + first_query + first, staged);
#pragma unroll
            for (int i = first; i < first + batch; i++)
                weights[warp][lane][i] = running.weigh(i, products[i - first], op.scale * LOG2_E,
                                                       notes.visible[first_query + i]);
        }

        /* Slots that no row sees may hold NaN, which a weight of zero would not cancel. */
        const uint32_t seen = seen_by_any(notes.visible);
        __syncthreads();
        if (seen != ~0U)
            ahead.keep(seen);
        ahead.stage(staged, kv.types.values, lane);
        if (const uint32_t next = next_page(pages, page); next < pages.end)
            ahead.fetch(find_head(kv, last_row, next, blockIdx.y).keys, kv.types.keys, n_fours);
        __syncthreads();
        if (has_queries) {
#pragma unroll(COLUMNS > 1 && QUERIES > 4 ? 1 : QUERIES > 2 ? 4 : 8)
            for (uint32_t slot = 0; slot < PS_PAGE_SLOTS; slot++)
#pragma unroll
                for (int c = 0; c < COLUMNS; c++)
                    running.add(c, staged[slot][c * WARP + lane], weights[warp][slot]);
        }
        if (has_queries && page + STRANDS >= pages.end)
            end_strand(running, sums, notes.weights + first_query);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < QUERIES; i++)
        if (first_query + i < queries.count)
            write_joined(op, spans, notes.indices[first_query + i], notes.weights[first_query + i],
                         sums[i], lane);
}
