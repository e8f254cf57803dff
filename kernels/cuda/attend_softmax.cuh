/* The running softmax in float32. The kernels for one row and for groups add in the same order.
 *
 * A span's pages are dealt in turn to STRANDS strands, each with a softmax of its own, and those
 * are joined in order. A lane holds one slot's score, and COLUMNS fours of each query's result. */
#pragma once

#include "kernels/cuda/pages.cuh"

constexpr uint32_t STRANDS = 4;

/* Turns a query's product with this lane's key into a weight. Bit i of `visible` is for lane i.
 * `factor` brings the sums so far to the new peak. */
PS_INLINE float weigh_product(float &peak, float &factor, float product, float scale,
                              uint32_t visible)
{
    const float score = (visible >> threadIdx.x % WARP) & 1 ? product * scale : -INFINITY;
    const float higher = fmaxf(peak, warp_reduce<Max>(score));
    factor = exp2f(peak - higher);
    peak = higher;
    return exp2f(score - higher);
}

template <int QUERIES, int COLUMNS> struct Running {
    float peaks[QUERIES];
    float totals[QUERIES]; /* over this lane's slots only */
    float4 sums[QUERIES][COLUMNS] = {};

    PS_INLINE Running()
    {
#pragma unroll
        for (int q = 0; q < QUERIES; q++) {
            peaks[q] = NO_PEAK;
            totals[q] = 0;
        }
    }

    /* weigh_product for query q, and its sums. */
    PS_INLINE float weigh(int q, float product, float scale, uint32_t visible)
    {
        float factor;
        const float weight = weigh_product(peaks[q], factor, product, scale, visible);
        totals[q] = fmaf(totals[q], factor, weight);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            sums[q][c] = times(sums[q][c], factor);
        return weight;
    }

    PS_INLINE void add(int column, float4 value, const float (&weights)[QUERIES])
    {
#pragma unroll
        for (int q = 0; q < QUERIES; q++)
            sums[q][column] = add_scaled(sums[q][column], value, weights[q]);
    }
};

/* Adds a strand to those before it, for one query. `weights` are a peak and a total. */
template <int COLUMNS>
PS_INLINE void join_strand(float2 &weights, float4 (&sums)[COLUMNS], float2 its_weights,
                           const float4 *its_sums)
{
    const float peak = fmaxf(weights.x, its_weights.x);
    const float shrink = exp2f(weights.x - peak), factor = exp2f(its_weights.x - peak);
    weights = make_float2(peak, fmaf(its_weights.y, factor, weights.y * shrink));
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
        sums[c] = add_scaled(times(sums[c], shrink), its_sums[c], factor);
}

/* Column c is four number first_four + c * WARP of the query. */
template <int COLUMNS>
PS_INLINE void write_joined(const ps_attend_op &op, const ps_cuda_spans &spans, size_t query,
                            float2 weights, const float4 (&sums)[COLUMNS], uint32_t first_four)
{
    const SpanResult result(op, spans, query, blockIdx.z, weights.x, weights.y, first_four == 0);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
        if (first_four + c * WARP < op.kv.head_size / 4)
            result.write(first_four + c * WARP, sums[c]);
}
