/* Attention on tensor cores along a walk, in teams of four warps.
 *
 * Shared memory holds a step's keys, and then its values in the same place. Latents are staged
 * once, and serve as both. Each warp of a team multiplies half of the slots by half of each query,
 * which stays in its registers, and then weighs a quarter of the values. */
#pragma once

#include "kernels/cuda/attend_tiles.cuh"
#include "kernels/cuda/attend_walk.cuh"
#include "kernels/cuda/page_share.cuh"

constexpr int FOUR = 4;
template <int QUERIES> constexpr int FOURS_THREADS = QUERIES / TILE *FOUR *WARP;

#if PS_HAS_WMMA

/* A thread's share of one slot's key or value, on its way from memory. */
template <int DEPTH, int THREADS> struct SlotShare {
    static constexpr uint32_t n_lanes = THREADS / PS_PAGE_SLOTS; /* that share a slot */
    static constexpr uint32_t n_words = DEPTH / 8 / n_lanes;
    uint4 words[n_words] = {}; /* eight values each: halves, or codes and their scale */

    /* Eight neighbouring lanes store at once. If they have two slots, those four apart share no
     * bank. */
    static PS_INLINE uint32_t slot()
    {
        const uint32_t i = threadIdx.x / n_lanes;
        return n_lanes == 4 ? i / 8 * 8 + i % 2 * 4 + i % 8 / 2 : i;
    }

    static PS_INLINE uint32_t column(uint32_t word)
    {
        return (word * n_lanes + threadIdx.x % n_lanes) * 8;
    }

    /* Words past the head's end stay zeros, which they are in either type. */
    PS_INLINE void fetch(const uint8_t *head, uint32_t place, ps_type type, uint32_t head_size)
    {
        const uint32_t first = place * head_size;
        if (type == PS_Q8_0) {
#pragma unroll
            for (uint32_t i = 0; i < n_words; i++) {
                if (column(i) >= head_size)
                    continue;
                const uint2 codes = __ldg((const uint2 *)(head + first + column(i)));
                words[i].x = codes.x;
                words[i].y = codes.y;
                words[i].z = load_scale(head, head_size, first + column(i));
            }
        } else {
#pragma unroll
            for (uint32_t i = 0; i < n_words; i++)
                if (column(i) < head_size)
                    words[i] = __ldg((const uint4 *)((const ps_f16 *)head + first + column(i)));
        }
    }

    PS_INLINE void stage(ps_f16 (*rows)[DEPTH + 8], ps_type type) const
    {
        if (type == PS_Q8_0) {
#pragma unroll
            for (uint32_t i = 0; i < n_words; i++)
                *(uint4 *)&rows[slot()][column(i)] =
                    decode_eight(words[i].x, words[i].y, words[i].z);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < n_words; i++)
                *(uint4 *)&rows[slot()][column(i)] = words[i];
        }
    }
};

/* A team's shared memory. Its last two warps have floats of their own, beside the scratch's. */
struct FoursScratch {
    Scratch scratch;
    float more[TILE][FLOAT_STRIDE];

    PS_INLINE void store(const SumTile &tile)
    {
        const uint32_t member = Lane<FOUR>::member();
        float *to = member / 2 ? more[0] : scratch.floats[0];
        wmma::store_matrix_sync(to + member % 2 * TILE, tile, FLOAT_STRIDE, wmma::mem_row_major);
    }

    /* The lane's four floats of what the first two warps stored, or of what the last two did. */
    PS_INLINE float4 &floats(bool is_of_last)
    {
        using L = Lane<FOUR>;
        return is_of_last ? *(float4 *)&more[L::query()][L::part() * L::n_slots]
                          : *L::floats(scratch);
    }
};

/* Where the warp's tile t of a query or a key begins. */
PS_INLINE uint32_t half_column(uint32_t t)
{
    return (2 * t + Lane<FOUR>::member() / 2) * TILE;
}

template <int DEPTH, int N>
PS_INLINE void multiply_half(FoursScratch &own, const LeftTile (&q)[N],
                             const ps_f16 (*keys)[DEPTH + 8], uint32_t head_size)
{
    const uint32_t slot = Lane<FOUR>::member() % 2 * TILE;
    SumTile products;
    wmma::fill_fragment(products, 0.0F);
#pragma unroll
    for (uint32_t t = 0; t < N; t++) {
        /* Tiles go in twos, so that the second loads while the first is multiplied. */
        if (t / 2 * 4 * TILE >= head_size)
            continue;
        KeyTile key;
        wmma::load_matrix_sync(key, (const __half *)&keys[slot][half_column(t)], DEPTH + 8);
        wmma::mma_sync(products, q[t], key, products);
    }
    own.store(products);
}

/* Each warp passes one tile at a time over the team's floats. */
template <int N>
PS_INLINE void write_fours(const SumTile (&sums)[N], FoursScratch &own, const Query &query,
                           const ps_attend_op &op, const ps_cuda_spans &spans)
{
    using L = Lane<FOUR>;
    const uint32_t n_fours = PS_KV_VALUE_SIZE(op.kv) / 4;
    const SpanResult result(op, spans, query.index, blockIdx.z, query.peak,
                            L::reduce<Sum>(query.total), query.exists && L::part() == 0);
#pragma unroll
    for (uint32_t t = 0; t < N; t++) {
        if (t * TILE >= n_fours)
            continue;
        __syncthreads();
        own.store(sums[t]);
        __syncthreads();
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            const uint32_t four = t * TILE + half * L::n_parts + L::part();
            if (query.exists && four < n_fours)
                result.write(four, own.floats(half));
        }
    }
}

template <class Walk, int DEPTH, int QUERIES, int BLOCKS>
__global__ void __launch_bounds__(FOURS_THREADS<QUERIES>, BLOCKS)
    attend_fours(ps_attend_op op, ps_cuda_spans spans, GridPart part, uint32_t each)
{
    if (PS_CUDA_TENSOR_HEAD(PS_CODE_ARCH) < PS_USUAL_HEAD_SIZE)
        __trap(); /* the host never launches it, and this leaves nothing to compile */
    static_assert(QUERIES <= PS_PAGE_SLOTS, "q is staged in the room of K");
    __shared__ __align__(32) ps_f16 staged[PS_PAGE_SLOTS][DEPTH + 8];
    __shared__ __align__(32) FoursScratch scratches[QUERIES / TILE];
    using L = Lane<FOUR>;
    using Share = SlotShare<DEPTH, FOURS_THREADS<QUERIES>>;
    const ps_kv_view &kv = op.kv;
    FoursScratch &own = scratches[L::team()];
    const BlockQueries queries = Walk::find_queries(op, part.block(), each, QUERIES);
    if (queries.count == 0)
        return;
    const Walk walk(op, spans, queries);
    const bool has_queries = L::team() * TILE < queries.count;

    /* Whatever is staged next travels to registers while the block multiplies. */
    Share ahead;
    Entry entry = {};
    uint32_t next_visible = 0;
    const auto fetch_keys = [&](uint32_t step) {
        if (step >= walk.steps.end)
            return;
        next_visible = walk.visible(op, step);
        entry = find_entry(kv, walk, step, Share::slot(), Walk::seen(next_visible));
        ahead.fetch(entry.head.keys, entry.place, kv.types.keys, kv.head_size);
    };
    fetch_keys(walk.steps.first);

    const uint32_t mine = L::team() * TILE + L::query();
    Query query = {};
    query.index = queries.index(op, mine);
    query.exists = mine < queries.count;
    query.peak = NO_PEAK;
    query.to_score = op.scale * LOG2_E * stage_query<DEPTH, FOUR>(staged[mine], op, query);
    __syncthreads();
    LeftTile q[DEPTH / TILE / 2];
#pragma unroll
    for (uint32_t t = 0; t < DEPTH / TILE / 2; t++)
        wmma::load_matrix_sync(q[t], (const __half *)&staged[L::team() * TILE][half_column(t)],
                               DEPTH + 8);
    SumTile sums[DEPTH / TILE / FOUR];
#pragma unroll
    for (SumTile &tile : sums)
        wmma::fill_fragment(tile, 0.0F);

#pragma unroll 1
    for (uint32_t step = walk.steps.first; step < walk.steps.end; step++) {
        const uint32_t visible = __shfl_sync(ALL_LANES, next_visible, mine);
        __syncthreads(); /* every warp has finished with what was staged */
        ahead.stage(staged, kv.types.keys);
        if (kv.latent_size)
            fetch_keys(step + 1);
        else
            ahead.fetch(entry.head.values, entry.place, kv.types.values, kv.head_size);
        __syncthreads();
        if (has_queries)
            multiply_half<DEPTH>(own, q, staged, kv.head_size);
        __syncthreads();
        if (has_queries) {
            own.floats(false) = add_scaled(own.floats(false), own.floats(true), 1);
            store_factor<FOUR>(
                own.scratch,
                weigh_products<FOUR>(own.scratch, query, visible >> (L::part() * L::n_slots)));
        }
        if (!kv.latent_size) {
            ahead.stage(staged, kv.types.values);
            fetch_keys(step + 1);
        }
        __syncthreads();
        if (has_queries) {
            rescale(sums, own.scratch);
            add_value_tiles<DEPTH, FOUR>(sums, own.scratch, staged, PS_KV_VALUE_SIZE(kv));
        }
    }
    write_fours(sums, own, query, op, spans);
}

#else

/* Every kernel must exist for every card. The host never launches this one. */
template <class Walk, int DEPTH, int QUERIES, int BLOCKS>
__global__ void attend_fours(ps_attend_op, ps_cuda_spans, GridPart, uint32_t)
{
    __trap();
}

#endif

/* A multiprocessor's registers must hold BLOCKS blocks. */
template <class Walk, int DEPTH, int QUERIES, int BLOCKS>
cudaError_t launch_fours(cudaStream_t stream, const ps_attend_op &op, ps_cuda_spans spans,
                         uint32_t part, uint32_t n_parts)
{
    return launch_walk<Walk>(stream, attend_fours<Walk, DEPTH, QUERIES, BLOCKS>,
                             FOURS_THREADS<QUERIES>, QUERIES, 1, op, spans, part, n_parts);
}
