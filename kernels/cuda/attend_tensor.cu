/* Attention on tensor cores, for groups of many rows. Scores never leave the block.
 *
 * A block takes 64 queries of one group and one KV head, counting through that head's query heads
 * and then through rows, and walks their pages. Each warp has 16 of the queries. For the softmax,
 * lanes i and i + 16 share query i, and take half of the page's slots each. Which lane holds which
 * element of a fragment is not specified, so scores and weights pass through shared memory.
 * DEPTH is the head size, padded with zeros.
 *
 * Registers hold the sums of 128 values a query. So two blocks share a larger head: both find its
 * scores, and each weighs half of its values. */
#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/page_share.cuh"

#if PS_HAS_WMMA
#include <mma.h>
namespace wmma = nvcuda::wmma;
#endif

namespace
{

constexpr uint32_t TILE = 16;
constexpr uint32_t TENSOR_WARPS = 4;
constexpr uint32_t TENSOR_THREADS = TENSOR_WARPS * WARP;
constexpr uint32_t BLOCK_QUERIES = TENSOR_WARPS * TILE;
static_assert(BLOCK_QUERIES == 2 * PS_PAGE_SLOTS, "q is staged in the room of K and V");

/* Of a query's values, those that one block sums. */
template <int DEPTH> constexpr int WIDTH = PS_MIN(DEPTH, 128);

#if PS_HAS_WMMA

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

/* One warp's own shared memory. */
struct Desk {
    float floats[TILE][FLOAT_STRIDE]; /* scores, factors or results */
    ps_f16 weights[TILE][WEIGHT_STRIDE];
};
static_assert(sizeof(Desk) % 32 == 0 && offsetof(Desk, weights) % 32 == 0,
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

PS_INLINE uint32_t lane_query()
{
    return threadIdx.x % TILE;
}

PS_INLINE uint32_t lane_half()
{
    return threadIdx.x % WARP / TILE;
}

PS_INLINE float from_partner(float value)
{
    return __shfl_xor_sync(ALL_LANES, value, TILE);
}

/* This lane's 16 floats of the desk. */
PS_INLINE float4 *lane_floats(Desk &desk)
{
    return (float4 *)&desk.floats[lane_query()][lane_half() * TILE];
}

/* Writes the query as f16, scaled so that it cannot overflow. Returns the factor that undoes it. */
template <int DEPTH>
PS_INLINE float stage_query(ps_f16 *to, const ps_attend_op &op, const Query &query)
{
    const uint32_t n_fours = op.kv.head_size / 4;
    const float4 *q = (const float4 *)op.q + query.index * n_fours;
    float peak = 0;
#pragma unroll 4
    for (uint32_t i = lane_half(); i < n_fours; i += 2)
        peak = largest_magnitude(peak, __ldg(q + i));
    const HalfRange range(fmaxf(peak, from_partner(peak)));
#pragma unroll 4
    for (uint32_t i = lane_half(); i < DEPTH / 4; i += 2)
        ((uint2 *)to)[i] = pack_halves(i < n_fours ? times(__ldg(q + i), range.into) : zero4());
    return range.back;
}

/* Leaves the warp's 16 x 32 products of q and the keys on its desk. */
template <int DEPTH>
PS_INLINE void multiply_keys(Desk &desk, const LeftTile (&q)[DEPTH / TILE],
                             const ps_f16 (*keys)[DEPTH + 8])
{
#pragma unroll
    for (uint32_t slot = 0; slot < PS_PAGE_SLOTS; slot += TILE) {
        SumTile products;
        wmma::fill_fragment(products, 0.0F);
#pragma unroll
        for (uint32_t t = 0; t < DEPTH / TILE; t++) {
            KeyTile key;
            wmma::load_matrix_sync(key, (const __half *)&keys[slot][t * TILE], DEPTH + 8);
            wmma::mma_sync(products, q[t], key, products);
        }
        wmma::store_matrix_sync(&desk.floats[0][slot], products, FLOAT_STRIDE, wmma::mem_row_major);
    }
    __syncwarp();
}

/* Turns the desk's products into its weights. Bit i of `visible` is for this lane's slot i.
 * Returns the factor by which the query's sums so far must shrink. */
PS_INLINE float weigh_products(Desk &desk, Query &query, uint32_t visible)
{
    float scores[TILE];
    float best = -INFINITY;
#pragma unroll
    for (uint32_t i = 0; i < TILE; i += 4) {
        const float4 v = times(lane_floats(desk)[i / 4], query.to_score);
        const float four[4] = {v.x, v.y, v.z, v.w};
#pragma unroll
        for (uint32_t j = 0; j < 4; j++) {
            scores[i + j] = (visible >> (i + j)) & 1 ? four[j] : -INFINITY;
            best = fmaxf(best, scores[i + j]);
        }
    }
    best = fmaxf(best, from_partner(best));
    float factor = 1;
    if (best - query.peak > PEAK_SLACK) {
        factor = exp2f(query.peak - best);
        query.peak = best;
        query.total *= factor;
    }

    uint32_t pairs[TILE / 2];
#pragma unroll
    for (uint32_t i = 0; i < TILE / 2; i++) {
        pairs[i] =
            pack_halves(exp2f(scores[2 * i] - query.peak), exp2f(scores[2 * i + 1] - query.peak));
        /* As rounded, so that the weights that are used add up to one. */
        query.total += low_half(pairs[i]) + high_half(pairs[i]);
    }
    uint4 *weights = (uint4 *)&desk.weights[lane_query()][lane_half() * TILE];
    weights[0] = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
    weights[1] = make_uint4(pairs[4], pairs[5], pairs[6], pairs[7]);
    __syncwarp();
    return factor;
}

/* Fragments of one type hold the same elements, so a tile of factors lines up with the sums. */
template <int N> PS_INLINE void rescale(SumTile (&sums)[N], Desk &desk, float factor)
{
#pragma unroll
    for (uint32_t i = 0; i < TILE / 4; i++)
        lane_floats(desk)[i] = splat(factor);
    __syncwarp();
    SumTile factors;
    wmma::load_matrix_sync(factors, &desk.floats[0][0], FLOAT_STRIDE, wmma::mem_row_major);
#pragma unroll
    for (int t = 0; t < N; t++)
#pragma unroll
        for (int i = 0; i < SumTile::num_elements; i++)
            sums[t].x[i] *= factors.x[i];
}

template <int DEPTH>
PS_INLINE void add_value_tiles(SumTile (&sums)[WIDTH<DEPTH> / TILE], const Desk &desk,
                               const ps_f16 (*values)[DEPTH + 8])
{
    /* Unrolled, this loads all of its tiles first, and a large head leaves no registers for that.
     */
#pragma unroll(DEPTH > WIDTH <DEPTH> ? 1 : 2)
    for (uint32_t slot = 0; slot < PS_PAGE_SLOTS; slot += TILE) {
        LeftTile weights;
        wmma::load_matrix_sync(weights, (const __half *)&desk.weights[0][slot], WEIGHT_STRIDE);
#pragma unroll
        for (uint32_t t = 0; t < WIDTH<DEPTH> / TILE; t++) {
            ValueTile value;
            wmma::load_matrix_sync(value, (const __half *)&values[slot][t * TILE], DEPTH + 8);
            wmma::mma_sync(sums[t], weights, value, sums[t]);
        }
    }
}

template <int N>
PS_INLINE void write_tiles(const SumTile (&sums)[N], Desk &desk, const Query &query,
                           const ps_attend_op &op, const ps_cuda_spans &spans,
                           uint32_t first_column)
{
    const SpanResult result(op, spans, query.index, blockIdx.z, query.peak,
                            query.total + from_partner(query.total),
                            query.exists && lane_half() == 0 && first_column == 0);
#pragma unroll
    for (int t = 0; t < N; t += 2) {
        __syncwarp();
        wmma::store_matrix_sync(&desk.floats[0][0], sums[t], FLOAT_STRIDE, wmma::mem_row_major);
        wmma::store_matrix_sync(&desk.floats[0][TILE], sums[t + 1], FLOAT_STRIDE,
                                wmma::mem_row_major);
        __syncwarp();
#pragma unroll
        for (uint32_t i = 0; i < TILE / 4; i++) {
            const uint32_t four = first_column / 4 + (t + lane_half()) * (TILE / 4) + i;
            if (query.exists && four < op.kv.head_size / 4)
                result.sums[four] = times(lane_floats(desk)[i], result.factor);
        }
    }
}

/* The lowest start of a window among some rows, for every lane. */
PS_INLINE uint32_t lowest_start(const ps_attend_op &op, uint32_t first_row, uint32_t last_row)
{
    static_assert(BLOCK_QUERIES <= 2 * WARP, "a lane looks at two rows");
    if (!op.firsts)
        return 0;
    const uint32_t row = first_row + threadIdx.x % WARP;
    uint32_t lowest =
        min(window_start(op, min(row, last_row)), window_start(op, min(row + WARP, last_row)));
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2)
        lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
    return lowest;
}

/* The grid is group_blocks for each group, by KV heads, by spans. The two blocks of a large head
 * are neighbours, so that the second finds the keys in L2. */
template <int DEPTH, bool HAS_CODES>
__global__ void __launch_bounds__(TENSOR_THREADS, LEAST_BLOCKS)
    attend_tensor(ps_attend_op op, ps_cuda_spans spans, uint32_t group_blocks)
{
    if (DEPTH > PS_CUDA_TENSOR_HEAD(PS_CODE_ARCH))
        __trap(); /* the host never launches it, and this leaves nothing to compile */
    __shared__ __align__(32) ps_f16 staged[2 * PS_PAGE_SLOTS][DEPTH + 8]; /* keys, then values */
    __shared__ __align__(32) Desk desks[TENSOR_WARPS];
    const ps_kv_view kv = with_known_types<HAS_CODES>(op.kv);
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t kv_head = blockIdx.y;
    const uint32_t ratio = kv.n_heads / kv.n_kv_heads;
    Desk &desk = desks[warp];

    /* Later rows see more, so they start first. */
    constexpr uint32_t n_shares = DEPTH / WIDTH<DEPTH>;
    const uint32_t block = (gridDim.x - 1 - blockIdx.x) / n_shares;
    const uint32_t first_column = blockIdx.x % n_shares * WIDTH<DEPTH>;
    const ps_row_group group = op.groups[block / group_blocks];
    const uint32_t first = block % group_blocks * BLOCK_QUERIES;
    if (first >= group.n_rows * ratio)
        return;
    const uint32_t last = min(first + BLOCK_QUERIES, group.n_rows * ratio) - 1;
    const ps_kv_row last_row = kv.rows[group.first_row + last / ratio];

    const uint32_t mine = first + warp * TILE + lane_query();
    const uint32_t row = group.first_row + min(mine, last) / ratio;
    Query query = {};
    query.index = (size_t)row * kv.n_heads + kv_head * ratio + min(mine, last) % ratio;
    query.row = kv.rows[row];
    query.start = window_start(op, row);
    query.exists = mine <= last;
    query.peak = NO_PEAK;
    query.to_score = op.scale * LOG2_E * stage_query<DEPTH>(staged[mine - first], op, query);
    __syncwarp();

    LeftTile q[DEPTH / TILE];
#pragma unroll
    for (uint32_t t = 0; t < DEPTH / TILE; t++)
        wmma::load_matrix_sync(q[t], (const __half *)&staged[warp * TILE][t * TILE], DEPTH + 8);
    SumTile sums[WIDTH<DEPTH> / TILE];
#pragma unroll
    for (uint32_t t = 0; t < WIDTH<DEPTH> / TILE; t++)
        wmma::fill_fragment(sums[t], 0.0F);

    /* The next page travels to registers while this one is multiplied. */
    const uint32_t start =
        lowest_start(op, group.first_row + first / ratio, group.first_row + last / ratio);
    const uint32_t first_page = start / PS_PAGE_SLOTS + blockIdx.z * spans.span_pages;
    const uint32_t end_page = min(first_page + spans.span_pages, last_row.slot / PS_PAGE_SLOTS + 1);
    PageShare<DEPTH, TENSOR_THREADS> keys = {};
    PageShare<WIDTH<DEPTH>, TENSOR_THREADS> values = {};
    const auto fetch = [&](uint32_t page) {
        const PageHead head = find_head(kv, last_row, page, kv_head);
        keys.fetch(head.keys, kv.types.keys, kv.head_size, 0);
        values.fetch(head.values, kv.types.values, kv.head_size, first_column);
    };
    if (first_page < end_page)
        fetch(first_page);

    for (uint32_t page = first_page; page < end_page; page++) {
        __syncthreads(); /* every warp has finished with what was staged */
        keys.stage(staged, kv.types.keys, false);
        values.stage(staged + PS_PAGE_SLOTS, kv.types.values,
                     page * PS_PAGE_SLOTS < start || (page + 1) * PS_PAGE_SLOTS > last_row.n_trunk);
        __syncthreads();
        if (page + 1 < end_page)
            fetch(page + 1);

        const uint32_t visible =
            query.exists ? visible_slots(query.row, op.masks, page) & slots_from(query.start, page)
                         : 0;
        if (!__any_sync(ALL_LANES, visible != 0))
            continue;
        multiply_keys<DEPTH>(desk, q, staged);
        const float factor = weigh_products(desk, query, visible >> (lane_half() * TILE));
        if (__any_sync(ALL_LANES, factor != 1))
            rescale(sums, desk, factor);
        add_value_tiles<DEPTH>(sums, desk, staged + PS_PAGE_SLOTS);
    }
    write_tiles(sums, desk, query, op, spans, first_column);
}

#else

/* Every kernel must exist for every card. The host never launches this one. */
template <int DEPTH, bool HAS_CODES>
__global__ void attend_tensor(ps_attend_op, ps_cuda_spans, uint32_t)
{
    __trap();
}

#endif

struct Variant {
    uint32_t depth, n_shares;
    void (*kernels[2])(ps_attend_op, ps_cuda_spans, uint32_t); /* without codes, and with */
};

template <int DEPTH> Variant variant()
{
    return {DEPTH, DEPTH / WIDTH<DEPTH>, {attend_tensor<DEPTH, false>, attend_tensor<DEPTH, true>}};
}

Variant choose_variant(uint32_t head_size)
{
    const Variant variants[] = {variant<64>(), variant<128>(), variant<PS_MAX_HEAD_SIZE>()};
    const Variant *chosen = variants;
    while (chosen->depth < head_size)
        chosen++;
    return *chosen;
}

} // namespace

cudaError_t ps_cuda_launch_attend_tensor(cudaStream_t stream, const ps_attend_op *op,
                                         ps_cuda_spans spans)
{
    const ps_kv_view &kv = op->kv;
    const uint32_t group_blocks =
        blocks_for(op->max_group_rows * (kv.n_heads / kv.n_kv_heads), BLOCK_QUERIES);
    const Variant chosen = choose_variant(kv.head_size);
    const dim3 grid(op->n_groups * group_blocks * chosen.n_shares, kv.n_kv_heads, spans.n_spans);
    return launch(stream, chosen.kernels[has_codes(kv)], grid, TENSOR_THREADS, *op, spans,
                  group_blocks);
}
