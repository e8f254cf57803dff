/* Attention on tensor cores, for groups of many rows. Scores never leave the block.
 *
 * A block walks the pages of its 64 queries, in the teams of attend_tiles.cuh.
 *
 * A warp's registers hold the sums of 128 values a query, so a larger head takes two warps:
 *
 * - In a team of two, each finds the scores of half of the slots, and weighs half of the values.
 * - With teams of one, two blocks share the head. Both find all of the scores, but their warps wait
 *   for each other less. */
#include "kernels/cuda/attend_grid.cuh"
#include "kernels/cuda/attend_tiles.cuh"
#include "kernels/cuda/page_share.cuh"

namespace
{

constexpr uint32_t TEAMS = BLOCK_QUERIES / TILE;
static_assert(BLOCK_QUERIES == 2 * PS_PAGE_SLOTS, "q is staged in the room of K and V");

/* Of a query's values, those that one block sums. */
template <int DEPTH, int TEAM> constexpr int WIDTH = PS_MIN(DEPTH, TEAM *PS_CUDA_NARROW_HEAD);
template <int TEAM> constexpr int THREADS = TEAMS *TEAM *WARP;

#if PS_HAS_WMMA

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
        add_value_tiles<DEPTH, TEAM>(sums, scratch, staged + PS_PAGE_SLOTS, DEPTH);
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
