/* What the attention kernels on tensor cores share.
 *
 * A team, of TEAM warps, has 16 queries. For the softmax, 2 * TEAM lanes of one warp share a query,
 * and divide a page's slots. Which lane holds which element of a fragment is not specified, so
 * scores and weights pass through shared memory. DEPTH is the head size, padded with zeros. */
#pragma once

#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/pages.cuh"

constexpr uint32_t TILE = 16;

#if PS_HAS_WMMA
#include <mma.h>
namespace wmma = nvcuda::wmma;

/* Rescaling the sums is a round trip through shared memory, so a query's peak may lag this far
 * behind its best score. Weights then reach 2^8, well within f16. */
constexpr float PEAK_SLACK = 8;

using LeftTile = wmma::fragment<wmma::matrix_a, TILE, TILE, TILE, __half, wmma::row_major>;
using KeyTile = wmma::fragment<wmma::matrix_b, TILE, TILE, TILE, __half, wmma::col_major>;
using ValueTile = wmma::fragment<wmma::matrix_b, TILE, TILE, TILE, __half, wmma::row_major>;
using SumTile = wmma::fragment<wmma::accumulator, TILE, TILE, TILE, float>;

/* Every row in shared memory is 16 bytes longer than its data, to start on other banks. */
constexpr uint32_t FLOAT_STRIDE = PS_PAGE_SLOTS + 4;
constexpr uint32_t WEIGHT_STRIDE = PS_PAGE_SLOTS + 8;

/* One team's own shared memory. */
struct Scratch {
    float floats[TILE][FLOAT_STRIDE]; /* scores, factors or results */
    ps_f16 weights[TILE][WEIGHT_STRIDE];
};
static_assert(sizeof(Scratch) % 32 == 0 && offsetof(Scratch, weights) % 32 == 0,
              "tiles must start on 32 bytes");

/* A lane's query, and its softmax so far. */
struct Query {
    size_t index; /* row * n_heads + head */
    ps_kv_row row;
    uint32_t start; /* of its window */
    bool exists;
    float to_score; /* from a product on the tensor cores */
    float peak;
    float total; /* over this lane's slots only */
};

/* A lane's place in its team. */
template <int TEAM> struct Lane {
    static constexpr uint32_t warp_queries = TILE / TEAM;
    static constexpr uint32_t n_parts = 2 * TEAM; /* lanes that share a query */
    static constexpr uint32_t n_slots = PS_PAGE_SLOTS / n_parts;

    static PS_INLINE uint32_t team()
    {
        return threadIdx.x / WARP / TEAM;
    }

    /* Which of the team's warps it is in. */
    static PS_INLINE uint32_t member()
    {
        return threadIdx.x / WARP % TEAM;
    }

    static PS_INLINE uint32_t query()
    {
        return member() * warp_queries + threadIdx.x % warp_queries;
    }

    static PS_INLINE uint32_t part()
    {
        return threadIdx.x % WARP / warp_queries;
    }

    /* Its n_slots floats of the scratch. */
    static PS_INLINE float4 *floats(Scratch &scratch)
    {
        return (float4 *)&scratch.floats[query()][part() * n_slots];
    }

    /* Over the lanes that share its query. */
    template <class Op> static PS_INLINE float reduce(float value)
    {
#pragma unroll
        for (uint32_t step = warp_queries; step < WARP; step *= 2)
            value = Op::of(value, __shfl_xor_sync(ALL_LANES, value, step));
        return value;
    }

    /* Waits for its team. With teams of several warps, the whole block must call this. */
    static PS_INLINE void sync_team()
    {
        if (TEAM == 1)
            __syncwarp();
        else
            __syncthreads();
    }
};

/* Writes the query as f16, scaled so that it cannot overflow. Returns the factor that undoes it. */
template <int DEPTH, int TEAM>
PS_INLINE float stage_query(ps_f16 *to, const ps_attend_op &op, const Query &query)
{
    using L = Lane<TEAM>;
    const uint32_t n_fours = op.kv.head_size / 4;
    const float4 *q = (const float4 *)op.q + query.index * n_fours;
    float peak = 0;
#pragma unroll 4
    for (uint32_t i = L::part(); i < n_fours; i += L::n_parts)
        peak = largest_magnitude(peak, __ldg(q + i));
    const HalfRange range(L::template reduce<Max>(peak));
#pragma unroll 4
    for (uint32_t i = L::part(); i < DEPTH / 4; i += L::n_parts)
        ((uint2 *)to)[i] = pack_halves(i < n_fours ? times(__ldg(q + i), range.into) : zero4());
    return range.back;
}

/* Turns the scratch's products into its weights. Bit i of `visible` is for this lane's slot i.
 * Returns the factor by which the query's sums so far must shrink. */
template <int TEAM> PS_INLINE float weigh_products(Scratch &scratch, Query &query, uint32_t visible)
{
    using L = Lane<TEAM>;
    float scores[L::n_slots];
    float best = -INFINITY;
#pragma unroll
    for (uint32_t i = 0; i < L::n_slots; i += 4) {
        const float4 v = times(L::floats(scratch)[i / 4], query.to_score);
        const float four[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (uint32_t j = 0; j < 4; j++) {
            scores[i + j] = (visible >> (i + j)) & 1 ? four[j] : -INFINITY;
            best = fmaxf(best, scores[i + j]);
        }
    }
    best = L::template reduce<Max>(best);
    float factor = 1;
    if (best - query.peak > PEAK_SLACK) {
        factor = exp2f(query.peak - best);
        query.peak = best;
        query.total *= factor;
    }

    uint32_t pairs[L::n_slots / 2];
#pragma unroll
    for (uint32_t i = 0; i < L::n_slots / 2; i++) {
        pairs[i] =
            pack_halves(exp2f(scores[2 * i] - query.peak), exp2f(scores[2 * i + 1] - query.peak));
        /* As rounded, so that the weights that are used add up to one. */
        query.total += low_half(pairs[i]) + high_half(pairs[i]);
    }
    ps_f16 *weights = &scratch.weights[L::query()][L::part() * L::n_slots];
    if constexpr (L::n_slots == 4) {
        *(uint2 *)weights = make_uint2(pairs[0], pairs[1]);
    } else {
#pragma unroll
        for (uint32_t i = 0; i < L::n_slots / 2; i += 4)
            ((uint4 *)weights)[i / 4] =
                make_uint4(pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]);
    }
    return factor;
}

template <int TEAM> PS_INLINE void store_factor(Scratch &scratch, float factor)
{
#pragma unroll
    for (uint32_t i = 0; i < Lane<TEAM>::n_slots / 4; i++)
        Lane<TEAM>::floats(scratch)[i] = splat(factor);
}

/* Fragments of one type hold the same elements, so a tile of factors lines up with the sums. */
template <int N> PS_INLINE void rescale(SumTile (&sums)[N], const Scratch &scratch)
{
    SumTile factors;
    wmma::load_matrix_sync(factors, &scratch.floats[0][0], FLOAT_STRIDE, wmma::mem_row_major);
    bool shrinks = false;
#pragma unroll
    for (int i = 0; i < SumTile::num_elements; i++)
        shrinks |= factors.x[i] != 1;
    if (!shrinks)
        return;
#pragma unroll
    for (int t = 0; t < N; t++)
#pragma unroll
        for (int i = 0; i < SumTile::num_elements; i++)
            sums[t].x[i] *= factors.x[i];
}

/* A team's warps take the tiles of the block's columns in turn, as far as `n_columns`. */
template <int DEPTH, int TEAM, int N>
PS_INLINE void add_value_tiles(SumTile (&sums)[N], const Scratch &scratch,
                               const ps_f16 (*values)[DEPTH + 8], uint32_t n_columns)
{
    /* Unrolled, this loads all its tiles first, and a large head has no registers for that. */
#pragma unroll(DEPTH > PS_CUDA_NARROW_HEAD ? 1 : 2)
    for (uint32_t slot = 0; slot < PS_PAGE_SLOTS; slot += TILE) {
        LeftTile weights;
        wmma::load_matrix_sync(weights, (const __half *)&scratch.weights[0][slot], WEIGHT_STRIDE);
#pragma unroll
        for (uint32_t t = 0; t < N; t++) {
            if (t * TEAM * TILE >= n_columns)
                continue;
            const uint32_t column = (t * TEAM + Lane<TEAM>::member()) * TILE;
            ValueTile value;
            wmma::load_matrix_sync(value, (const __half *)&values[slot][column], DEPTH + 8);
            wmma::mma_sync(sums[t], weights, value, sums[t]);
        }
    }
}

#endif
