/* Attention on tensor cores, for groups of many rows. Scores never leave the block.
 *
 * A block walks the pages of its 64 queries. Each team, of TEAM warps, has 16 of the queries. For
 * the softmax, 2 * TEAM lanes of one warp share a query, and divide the page's slots. Which lane
 * holds which element of a fragment is not specified, so scores and weights pass through shared
 * memory. DEPTH is the head size, padded with zeros.
 *
 * A warp's registers hold the sums of 128 values a query, so a larger head takes two warps:
 *
 * - In a team of two, each finds the scores of half of the slots, and weighs half of the values.
 * - With teams of one, two blocks share the head. Both find all of the scores, but their warps wait
 *   for each other less. */
#include "kernels/cuda/arch.cuh"
#include "kernels/cuda/attend_grid.cuh"
#include "kernels/cuda/page_share.cuh"

#if PS_HAS_WMMA
#include <mma.h>
namespace wmma = nvcuda::wmma;
#endif

namespace
{

constexpr uint32_t TILE = 16;
constexpr uint32_t TEAMS = BLOCK_QUERIES / TILE;
static_assert(BLOCK_QUERIES == 2 * PS_PAGE_SLOTS, "q is staged in the room of K and V");

/* Of a query's values, those that one block sums. */
template <int DEPTH, int TEAM> constexpr int WIDTH = PS_MIN(DEPTH, TEAM *PS_CUDA_NARROW_HEAD);
template <int TEAM> constexpr int THREADS = TEAMS *TEAM *WARP;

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

    /* Waits for its team. With teams of two, the whole block must call this. */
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

/* Leaves the team's 16 x 32 products of q and the keys in its scratch. */
template <int DEPTH, int TEAM>
PS_INLINE void multiply_keys(Scratch &scratch, const LeftTile (&q)[DEPTH / TILE],
                             const ps_f16 (*keys)[DEPTH + 8])
{
#pragma unroll
    for (uint32_t first = 0; first < PS_PAGE_SLOTS; first += TEAM * TILE) {
        const uint32_t slot = first + Lane<TEAM>::member() * TILE;
        SumTile products;
        wmma::fill_fragment(products, 0.0F);
#pragma unroll
        for (uint32_t t = 0; t < DEPTH / TILE; t++) {
            KeyTile key;
            wmma::load_matrix_sync(key, (const __half *)&keys[slot][t * TILE], DEPTH + 8);
            wmma::mma_sync(products, q[t], key, products);
        }
        wmma::store_matrix_sync(&scratch.floats[0][slot], products, FLOAT_STRIDE,
                                wmma::mem_row_major);
    }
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
    uint4 *weights = (uint4 *)&scratch.weights[L::query()][L::part() * L::n_slots];
#pragma unroll
    for (uint32_t i = 0; i < L::n_slots / 2; i += 4)
        weights[i / 4] = make_uint4(pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]);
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

/* A team's warps take the tiles of the block's columns in turn. */
template <int DEPTH, int TEAM, int N>
PS_INLINE void add_value_tiles(SumTile (&sums)[N], const Scratch &scratch,
                               const ps_f16 (*values)[DEPTH + 8])
{
    /* Unrolled, this loads all its tiles first, and a large head has no registers for that. */
#pragma unroll(DEPTH > PS_CUDA_NARROW_HEAD ? 1 : 2)
    for (uint32_t slot = 0; slot < PS_PAGE_SLOTS; slot += TILE) {
        LeftTile weights;
        wmma::load_matrix_sync(weights, (const __half *)&scratch.weights[0][slot], WEIGHT_STRIDE);
#pragma unroll
        for (uint32_t t = 0; t < N; t++) {
            const uint32_t column = (t * TEAM + Lane<TEAM>::member()) * TILE;
            ValueTile value;
            wmma::load_matrix_sync(value, (const __half *)&values[slot][column], DEPTH + 8);
            wmma::mma_sync(sums[t], weights, value, sums[t]);
        }
    }
}

/* Adds the staged page. A team that sees none of it only keeps step with the others. */
template <int DEPTH, int TEAM, int N>
PS_INLINE void add_page(SumTile (&sums)[N], Scratch &scratch, Query &query,
                        const LeftTile (&q)[DEPTH / TILE], const ps_f16 (*staged)[DEPTH + 8],
                        uint32_t visible, bool is_seen)
{
    using L = Lane<TEAM>;
    if (is_seen)
        multiply_keys<DEPTH, TEAM>(scratch, q, staged);
    L::sync_team();
    bool may_shrink = false;
    if (is_seen) {
        const float factor =
            weigh_products<TEAM>(scratch, query, visible >> (L::part() * L::n_slots));
        may_shrink = TEAM > 1 || __any_sync(ALL_LANES, factor != 1);
        if (may_shrink)
            store_factor<TEAM>(scratch, factor);
    }
    L::sync_team();
    if (may_shrink)
        rescale(sums, scratch);
    if (is_seen)
        add_value_tiles<DEPTH, TEAM>(sums, scratch, staged + PS_PAGE_SLOTS);
}

/* Two tiles at a time pass over the scratch. */
template <int TEAM, int N>
PS_INLINE void write_tiles(const SumTile (&sums)[N], Scratch &scratch, const Query &query,
                           const ps_attend_op &op, const ps_cuda_spans &spans,
                           uint32_t first_column)
{
    using L = Lane<TEAM>;
    const SpanResult result(op, spans, query.index, blockIdx.z, query.peak,
                            L::template reduce<Sum>(query.total),
                            query.exists && L::part() == 0 && first_column == 0);
#pragma unroll
    for (int t = 0; t < N; t += 2 / TEAM) {
        L::sync_team();
#pragma unroll
        for (int i = 0; i < 2 / TEAM; i++)
            wmma::store_matrix_sync(&scratch.floats[0][(i + L::member()) * TILE], sums[t + i],
                                    FLOAT_STRIDE, wmma::mem_row_major);
        L::sync_team();
#pragma unroll
        for (uint32_t i = 0; i < L::n_slots / 4; i++) {
            const uint32_t four = (first_column + t * TEAM * TILE + L::part() * L::n_slots) / 4 + i;
            if (query.exists && four < op.kv.head_size / 4)
                result.write(four, L::floats(scratch)[i]);
        }
    }
}

/* The grid is group_blocks for each group, by KV heads, by spans. Two blocks that share a head are
 * neighbours, so that the second finds the keys in L2. */
template <int DEPTH, bool HAS_CODES, int TEAM>
__global__ void __launch_bounds__(THREADS<TEAM>, LEAST_BLOCKS / TEAM)
    attend_tensor(ps_attend_op op, ps_cuda_spans spans, GridPart part, uint32_t group_blocks)
{
    if (DEPTH > PS_CUDA_TENSOR_HEAD(PS_CODE_ARCH))
        __trap(); /* the host never launches it, and this leaves nothing to compile */
    __shared__ __align__(32) ps_f16 staged[2 * PS_PAGE_SLOTS][DEPTH + 8]; /* keys, then values */
    __shared__ __align__(32) Scratch scratches[TEAMS];
    using L = Lane<TEAM>;
    constexpr int width = WIDTH<DEPTH, TEAM>;
    constexpr uint32_t n_shares = DEPTH / width;
    const ps_kv_view kv = with_known_types<HAS_CODES>(op.kv);
    Scratch &scratch = scratches[L::team()];

    const uint32_t first_column = part.block() % n_shares * width;
    const BlockQueries queries(op, part.block() / n_shares, group_blocks);
    if (queries.count == 0)
        return;
    const ps_kv_row last_row = kv.rows[queries.row(BLOCK_QUERIES)];

    const uint32_t mine = L::team() * TILE + L::query();
    Query query = {};
    query.index = queries.index(op, mine);
    query.row = kv.rows[queries.row(mine)];
    query.start = window_start(op, queries.row(mine));
    query.exists = mine < queries.count;
    query.peak = NO_PEAK;
    query.to_score = op.scale * LOG2_E * stage_query<DEPTH, TEAM>(staged[mine], op, query);
    L::sync_team();

    LeftTile q[DEPTH / TILE];
#pragma unroll
    for (uint32_t t = 0; t < DEPTH / TILE; t++)
        wmma::load_matrix_sync(q[t], (const __half *)&staged[L::team() * TILE][t * TILE],
                               DEPTH + 8);
    SumTile sums[width / TEAM / TILE];
#pragma unroll
    for (SumTile &tile : sums)
        wmma::fill_fragment(tile, 0.0F);

    /* The next page travels to registers while this one is multiplied. */
    const uint32_t start = queries.lowest_start(op);
    const SpanPages pages(spans, start, last_row.slot);
    PageShare<DEPTH, THREADS<TEAM>> keys = {};
    PageShare<width, THREADS<TEAM>> values = {};
    const auto fetch = [&](uint32_t page) {
        const PageHead head = find_head(kv, last_row, page, blockIdx.y);
        keys.fetch(head.keys, kv.types.keys, kv.head_size, 0);
        values.fetch(head.values, kv.types.values, kv.head_size, first_column);
    };
    if (pages.first < pages.end)
        fetch(pages.first);

    for (uint32_t page = pages.first; page < pages.end; page++) {
        __syncthreads(); /* every warp has finished with what was staged */
        keys.stage(staged, kv.types.keys, false);
        values.stage(staged + PS_PAGE_SLOTS, kv.types.values,
                     page * PS_PAGE_SLOTS < start || (page + 1) * PS_PAGE_SLOTS > last_row.n_trunk);
        __syncthreads();
        if (page + 1 < pages.end)
            fetch(page + 1);

        const uint32_t visible =
            query.exists ? visible_slots(query.row, op.masks, page) & slots_from(query.start, page)
                         : 0;
        const bool is_seen =
            TEAM > 1 ? L::team() * TILE < queries.count : __any_sync(ALL_LANES, visible != 0);
        add_page<DEPTH, TEAM>(sums, scratch, query, q, staged, visible, is_seen);
    }
    write_tiles<TEAM>(sums, scratch, query, op, spans, first_column);
}

#else

/* Every kernel must exist for every card. The host never launches this one. */
template <int DEPTH, bool HAS_CODES, int TEAM>
__global__ void attend_tensor(ps_attend_op, ps_cuda_spans, GridPart, uint32_t)
{
    __trap();
}

#endif

template <int DEPTH, int TEAM>
cudaError_t launch_tensor(cudaStream_t stream, const ps_attend_op *op, ps_cuda_spans spans,
                          uint32_t part, uint32_t n_parts)
{
    const uint32_t group_blocks = count_group_blocks(*op);
    const GridPart blocks(op->n_groups * group_blocks * (DEPTH / WIDTH<DEPTH, TEAM>), part,
                          n_parts);
    return launch(stream,
                  has_codes(op->kv) ? attend_tensor<DEPTH, true, TEAM>
                                    : attend_tensor<DEPTH, false, TEAM>,
                  dim3(blocks.count, op->kv.n_kv_heads, spans.n_spans), THREADS<TEAM>, *op, spans,
                  blocks, group_blocks);
}

} // namespace

cudaError_t ps_cuda_launch_attention_tensor(cudaStream_t stream, const ps_attend_op *op,
                                            ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    ps_cuda_attention_fn *const by_size[] = {launch_tensor<64, 1>, launch_tensor<128, 1>,
                                             launch_tensor<PS_USUAL_HEAD_SIZE, 1>};
    const uint32_t size = op->kv.head_size;
    return by_size[(size > 64) + (size > 128)](stream, op, spans, part, n_parts);
}

cudaError_t ps_cuda_launch_attention_wide(cudaStream_t stream, const ps_attend_op *op,
                                          ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    return launch_tensor<PS_USUAL_HEAD_SIZE, 2>(stream, op, spans, part, n_parts);
}
