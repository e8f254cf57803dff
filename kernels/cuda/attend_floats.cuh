/* Attention in float32 along a walk, for heads of up to DEPTH values. A block's 16 queries share
 * each read, in two sets of 8. A step has three parts:
 *
 * 1. A warp multiplies four keys at a time by a set. Its lanes divide the head.
 * 2. A warp turns some queries' products into weights, with a lane for each slot.
 * 3. A thread adds up four values of every slot, for one set. */
#pragma once

#include "kernels/cuda/attend_softmax.cuh"
#include "kernels/cuda/attend_walk.cuh"
#include "kernels/cuda/page_dots.cuh"

constexpr uint32_t FLOAT_QUERIES = PS_CUDA_FLOAT_QUERIES;
constexpr uint32_t SET = FLOAT_QUERIES / 2;

/* The fours of a query's result that a block sums. With more, several blocks share the head. */
template <int WARPS> constexpr uint32_t BLOCK_FOURS = WARPS *WARP / 2;

template <int WARPS> __host__ __device__ uint32_t count_shares(const ps_kv_view &kv)
{
    return (PS_KV_VALUE_SIZE(kv) / 4 + BLOCK_FOURS<WARPS> - 1) / BLOCK_FOURS<WARPS>;
}

/* What the parts of a step hand on. */
struct __align__(16) StepNotes
{
    float weights[PS_PAGE_SLOTS][FLOAT_QUERIES + 4]; /* first the products; padded for the banks */
    float factors[FLOAT_QUERIES];
    float2 so_far[FLOAT_QUERIES]; /* the peak and the total */
    Entry entries[PS_PAGE_SLOTS];
};

/* Gives lane 4i + k the product of query i and key k. */
template <ps_type TYPE, int FOURS>
PS_INLINE float multiply_entries(const float4 (&q)[SET][FOURS], const Entry *entries,
                                 uint32_t n_fours)
{
    float dots[SET][4] = {};
#pragma unroll 1
    for (uint32_t four = threadIdx.x % WARP; four < n_fours; four += WARP) {
        float4 key[4];
#pragma unroll
        for (int k = 0; k < 4; k++)
            key[k] = unpack_four<TYPE>(
                load_four<TYPE>(entries[k].head.keys, n_fours, entries[k].place * n_fours + four));
        add_dots(dots, q, four, key);
    }
    float products[SET * 4];
#pragma unroll
    for (uint32_t i = 0; i < SET * 4; i++)
        products[i] = dots[i / 4][i % 4];
    return scatter_sums<SET * 4, WARP>(products);
}

/* For the step's slots from `first`. */
template <class Walk, int FOURS>
PS_INLINE void multiply_slots(StepNotes &notes, const float4 (&q)[2][SET][FOURS],
                              const ps_kv_view &kv, const Walk &walk, uint32_t step, uint32_t first,
                              uint32_t seen)
{
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t n_fours = kv.head_size / 4;
    Entry *entries = notes.entries + first;
    if (lane < 4)
        entries[lane] = find_entry(kv, walk, step, first + lane, seen);
    __syncwarp();
#pragma unroll 1
    for (uint32_t set = 0; set * SET < walk.queries.count; set++)
        notes.weights[first + lane % 4][set * SET + lane / 4] =
            kv.types.keys == PS_Q8_0 ? multiply_entries<PS_Q8_0>(q[set], entries, n_fours)
                                     : multiply_entries<PS_F16>(q[set], entries, n_fours);
}

PS_INLINE void weigh_query(StepNotes &notes, uint32_t query, float scale, uint32_t visible)
{
    const uint32_t lane = threadIdx.x % WARP;
    float2 so_far = notes.so_far[query];
    float factor;
    const float weight =
        weigh_product(so_far.x, factor, notes.weights[lane][query], scale, visible);
    so_far.y = fmaf(so_far.y, factor, warp_reduce<Sum>(weight));
    notes.weights[lane][query] = weight;
    __syncwarp();
    if (lane == 0) {
        notes.so_far[query] = so_far;
        notes.factors[query] = factor;
    }
}

template <ps_type TYPE>
PS_INLINE void add_entries(float4 (&sums)[SET], const StepNotes &notes, uint32_t set, uint32_t four,
                           uint32_t n_fours)
{
    constexpr uint32_t batch = 8; /* slots whose loads are in flight together */
#pragma unroll
    for (uint32_t i = 0; i < SET; i++)
        sums[i] = times(sums[i], notes.factors[set * SET + i]);
#pragma unroll 1
    for (uint32_t first = 0; first < PS_PAGE_SLOTS; first += batch) {
        uint2 packed[batch];
#pragma unroll
        for (uint32_t k = 0; k < batch; k++)
            packed[k] = load_four<TYPE>(notes.entries[first + k].head.values, n_fours,
                                        notes.entries[first + k].place * n_fours + four);
#pragma unroll
        for (uint32_t k = 0; k < batch; k++) {
            const float4 value = unpack_four<TYPE>(packed[k]);
#pragma unroll
            for (uint32_t i = 0; i < SET; i++)
                sums[i] = add_scaled(sums[i], value, notes.weights[first + k][set * SET + i]);
        }
    }
}

template <class Walk, int DEPTH, int WARPS>
__global__ void __launch_bounds__(WARPS *WARP, WARPS > 4 ? 2 : 3)
    attend_floats(ps_attend_op op, ps_cuda_spans spans, GridPart part, uint32_t each)
{
    __shared__ float4 q[2][SET][DEPTH / 4];
    __shared__ StepNotes notes;
    const ps_kv_view &kv = op.kv;
    const uint32_t n_shares = count_shares<WARPS>(kv);
    const BlockQueries queries =
        Walk::find_queries(op, part.block() / n_shares, each, FLOAT_QUERIES);
    if (queries.count == 0)
        return;
    const Walk walk(op, spans, queries);
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t n_fours = kv.head_size / 4;
    const uint32_t n_queries = (queries.count + SET - 1) / SET * SET; /* the last is repeated */
    const uint32_t set = threadIdx.x / BLOCK_FOURS<WARPS>;
    const uint32_t four =
        part.block() % n_shares * BLOCK_FOURS<WARPS> + threadIdx.x % BLOCK_FOURS<WARPS>;
    const bool has_sums = set * SET < n_queries && four < PS_KV_VALUE_SIZE(kv) / 4;

    for (uint32_t query = warp; query < n_queries; query += WARPS) {
        const float4 *from = (const float4 *)op.q + queries.index(op, query) * n_fours;
        for (uint32_t i = lane; i < n_fours; i += WARP)
            q[query / SET][query % SET][i] = __ldg(from + i);
    }
    if (threadIdx.x < FLOAT_QUERIES)
        notes.so_far[threadIdx.x] = make_float2(NO_PEAK, 0);
    __syncthreads();

    float4 sums[SET] = {};
#pragma unroll 1
    for (uint32_t step = walk.steps.first; step < walk.steps.end; step++) {
        const uint32_t visible = walk.visible(op, step);
        const uint32_t seen = Walk::seen(visible);
#pragma unroll 1
        for (uint32_t first = 4 * warp; first < PS_PAGE_SLOTS; first += 4 * WARPS)
            multiply_slots(notes, q, kv, walk, step, first, seen);
        __syncthreads();
        for (uint32_t query = warp; query < n_queries; query += WARPS)
            weigh_query(notes, query, op.scale * LOG2_E, __shfl_sync(ALL_LANES, visible, query));
        __syncthreads();
        if (has_sums && value_type(kv) == PS_Q8_0)
            add_entries<PS_Q8_0>(sums, notes, set, four, n_fours);
        else if (has_sums)
            add_entries<PS_F16>(sums, notes, set, four, n_fours);
        __syncthreads();
    }
#pragma unroll
    for (uint32_t i = 0; i < SET; i++) {
        const uint32_t query = set * SET + i;
        if (has_sums && query < queries.count)
            SpanResult(op, spans, queries.index(op, query), blockIdx.z, notes.so_far[query].x,
                       notes.so_far[query].y, four == 0)
                .write(four, sums[i]);
    }
}

template <class Walk, int DEPTH, int WARPS>
cudaError_t launch_floats(cudaStream_t stream, const ps_attend_op &op, ps_cuda_spans spans,
                          uint32_t part, uint32_t n_parts)
{
    return launch_walk<Walk>(stream, attend_floats<Walk, DEPTH, WARPS>, WARPS * WARP, FLOAT_QUERIES,
                             count_shares<WARPS>(op.kv), op, spans, part, n_parts);
}
