/* Attention in float32, for any head size: the one-row kernel, and the launcher of attend_rows.cuh.
 *
 * A block takes one row, one span of its context, and up to HEADS query heads of one KV head, so
 * that they share each read of K and V. Each of its warps takes one strand. */
#include "kernels/cuda/attend_rows.cuh"

namespace
{

constexpr uint32_t VECTOR_WARPS = STRANDS;
constexpr uint32_t VECTOR_THREADS = VECTOR_WARPS * WARP;

/* Left to itself, ptxas gives the commonest kernels too many registers for this many blocks. */
template <int HEADS, int COLUMNS, bool HAS_CODES>
constexpr uint32_t least_blocks = HAS_CODES || COLUMNS > 1 || HEADS > 4 ? LEAST_BLOCKS
                                  : HEADS == 1                          ? 5
                                                                        : 4;

/* Hidden slots are not read: they may hold NaN, which a weight of zero would not cancel. */
template <ps_type TYPE, int HEADS, int COLUMNS>
PS_INLINE void add_values(Running<HEADS, COLUMNS> &running,
                          const float (&weights)[PS_PAGE_SLOTS][HEADS], const uint8_t *values,
                          uint32_t n_fours, uint32_t visible)
{
    constexpr uint32_t batch = 16 / COLUMNS; /* slots whose loads are in flight together */
#pragma unroll 1
    for (uint32_t first = 0; first < PS_PAGE_SLOTS && visible >> first; first += batch) {
        uint2 packed[batch * COLUMNS];
#pragma unroll
        for (uint32_t i = 0; i < batch * COLUMNS; i++) {
            const uint32_t slot = first + i / COLUMNS;
            const uint32_t four = i % COLUMNS * WARP + threadIdx.x % WARP;
            const bool wanted = four < n_fours && ((visible >> slot) & 1);
            packed[i] =
                wanted ? load_four<TYPE>(values, n_fours, slot * n_fours + four) : make_uint2(0, 0);
        }
#pragma unroll
        for (uint32_t i = 0; i < batch * COLUMNS; i++)
            running.add(i % COLUMNS, unpack_four<TYPE>(packed[i]), weights[first + i / COLUMNS]);
    }
}

/* Joins the warps' sums in order, and writes those of the block's first n_heads queries. */
template <int HEADS, int COLUMNS>
PS_INLINE void write_result(const Running<HEADS, COLUMNS> &running, const ps_attend_op &op,
                            const ps_cuda_spans &spans, size_t first_query, uint32_t n_heads)
{
    __shared__ float4 sums[VECTOR_WARPS][HEADS][COLUMNS * WARP];
    __shared__ float peaks[VECTOR_WARPS][HEADS];
    __shared__ float totals[VECTOR_WARPS][HEADS];
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
        const float total = warp_reduce<Sum>(running.totals[h]);
        if (lane == 0) {
            peaks[warp][h] = running.peaks[h];
            totals[warp][h] = total;
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            sums[warp][h][c * WARP + lane] = running.sums[h][c];
    }
    __syncthreads();

    const uint32_t n_fours = op.kv.head_size / 4;
    for (uint32_t i = threadIdx.x; i < n_heads * n_fours; i += VECTOR_THREADS) {
        const uint32_t h = i / n_fours;
        const uint32_t four = i % n_fours;
        float2 weights = make_float2(NO_PEAK, 0);
        float4 sum[1] = {};
        for (uint32_t w = 0; w < VECTOR_WARPS; w++)
            join_strand(weights, sum, make_float2(peaks[w][h], totals[w][h]), &sums[w][h][four]);
        write_joined(op, spans, first_query + h, weights, sum, four);
    }
}

/* The grid is rows, by sets of heads, by spans. */
template <int HEADS, int COLUMNS, bool HAS_CODES>
__global__ void __launch_bounds__(VECTOR_THREADS, least_blocks<HEADS, COLUMNS, HAS_CODES>)
    attend_vector(ps_attend_op op, ps_cuda_spans spans, GridPart part)
{
    __shared__ float4 q[HEADS][COLUMNS * WARP];
    __shared__ __align__(16) float weights[VECTOR_WARPS][PS_PAGE_SLOTS][HEADS];
    const ps_kv_view kv = with_known_types<HAS_CODES>(op.kv);
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t n_fours = kv.head_size / 4;
    const uint32_t ratio = kv.n_heads / kv.n_kv_heads;
    const uint32_t n_sets = (ratio + HEADS - 1) / HEADS;
    const uint32_t kv_head = blockIdx.y / n_sets;
    const uint32_t first_head = blockIdx.y % n_sets * HEADS;
    const uint32_t n_heads = min(ratio - first_head, (uint32_t)HEADS);
    const size_t first_query = (size_t)part.block() * kv.n_heads + kv_head * ratio + first_head;
    const ps_kv_row row = kv.rows[part.block()];

    const float4 *queries = (const float4 *)op.q + first_query * n_fours;
    for (uint32_t i = threadIdx.x; i < HEADS * n_fours; i += VECTOR_THREADS)
        q[i / n_fours][i % n_fours] = i < n_heads * n_fours ? __ldg(queries + i) : zero4();
    __syncthreads();

    Running<HEADS, COLUMNS> running;
    const uint32_t start = window_start(op, part.block());
    const SpanPages pages(spans, start, row.slot);
    for (uint32_t page = pages.first + warp; page < pages.end; page += STRANDS) {
        const uint32_t visible = visible_slots(row, op.masks, page) & slots_from(start, page);
        if (!visible)
            continue;
        const PageHead head = find_head(kv, row, page, kv_head);
        float products[HEADS];
        multiply_page(products, q, head.keys, kv.types.keys, n_fours);
#pragma unroll
        for (int h = 0; h < HEADS; h++)
            weights[warp][lane][h] = running.weigh(h, products[h], op.scale * LOG2_E, visible);
        __syncwarp();
        if (kv.types.values == PS_Q8_0)
            add_values<PS_Q8_0>(running, weights[warp], head.values, n_fours, visible);
        else
            add_values<PS_F16>(running, weights[warp], head.values, n_fours, visible);
        __syncwarp();
    }
    write_result(running, op, spans, first_query, n_heads);
}

struct Variant {
    uint32_t n_heads, head_size; /* the most that a block takes */
    bool has_codes;
    void (*kernel)(ps_attend_op, ps_cuda_spans, GridPart);
};

template <int HEADS, int COLUMNS, bool HAS_CODES> Variant variant()
{
    return {HEADS, COLUMNS * 4 * WARP, HAS_CODES, attend_vector<HEADS, COLUMNS, HAS_CODES>};
}

/* The narrowest that takes a KV head's query heads at once, or else the widest. Large heads in
 * Q8_0 have only one, to save compile time. */
Variant choose_variant(const ps_kv_view &kv)
{
    static_assert(PS_USUAL_HEAD_SIZE == 2 * 4 * WARP, "two columns must cover a head");
    const Variant variants[] = {
        variant<1, 1, false>(), variant<4, 1, false>(), variant<8, 1, false>(),
        variant<1, 2, false>(), variant<4, 2, false>(), variant<8, 2, false>(),
        variant<1, 1, true>(),  variant<4, 1, true>(),  variant<8, 1, true>(),
        variant<4, 2, true>(),
    };
    const uint32_t head_size = ps_round_up(kv.head_size, 4 * WARP);
    Variant chosen = {};
    for (const Variant &next : variants)
        if (next.has_codes == has_codes(kv) && next.head_size == head_size &&
            chosen.n_heads < kv.n_heads / kv.n_kv_heads)
            chosen = next;
    return chosen;
}

struct RowsVariant {
    uint32_t n_queries, head_size; /* the most that a block takes */
    uint32_t n_threads;
    void (*kernel)(ps_attend_op, ps_cuda_spans, GridPart, uint32_t);
};

template <int QUERIES, int COLUMNS, int WARPS> RowsVariant rows_variant()
{
    return {QUERIES * WARPS, COLUMNS * 4 * WARP, WARPS * WARP,
            attend_rows<QUERIES, COLUMNS, WARPS>};
}

/* The narrowest that takes a block's queries. Every warp pays for staging, so few is better. */
RowsVariant choose_rows_variant(const ps_attend_op &op)
{
    static_assert(BLOCK_QUERIES == 8 * 8, "the widest must fill a block");
    const RowsVariant variants[] = {
        rows_variant<2, 1, 4>(), rows_variant<4, 1, 4>(), rows_variant<8, 1, 4>(),
        rows_variant<8, 1, 8>(), rows_variant<2, 2, 8>(), rows_variant<4, 2, 8>(),
        rows_variant<8, 2, 8>(),
    };
    const uint32_t n_queries =
        PS_MIN(op.max_group_rows * (op.kv.n_heads / op.kv.n_kv_heads), BLOCK_QUERIES);
    const RowsVariant *chosen = variants;
    while (chosen->n_queries < n_queries || chosen->head_size < op.kv.head_size)
        chosen++;
    return *chosen;
}

} // namespace

cudaError_t ps_cuda_launch_attention_vector(cudaStream_t stream, const ps_attend_op *op,
                                            ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    const ps_kv_view &kv = op->kv;
    const Variant chosen = choose_variant(kv);
    const uint32_t n_sets = blocks_for(kv.n_heads / kv.n_kv_heads, chosen.n_heads);
    const GridPart rows(kv.n_rows, part, n_parts);
    return launch(stream, chosen.kernel, dim3(rows.count, kv.n_kv_heads * n_sets, spans.n_spans),
                  VECTOR_THREADS, *op, spans, rows);
}

cudaError_t ps_cuda_launch_attention_rows(cudaStream_t stream, const ps_attend_op *op,
                                          ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    const RowsVariant chosen = choose_rows_variant(*op);
    const uint32_t group_blocks = count_group_blocks(*op);
    const GridPart blocks(op->n_groups * group_blocks, part, n_parts);
    return launch(stream, chosen.kernel, dim3(blocks.count, op->kv.n_kv_heads, spans.n_spans),
                  chosen.n_threads, *op, spans, blocks, group_blocks);
}
