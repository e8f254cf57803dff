/* Attention in float32, for decoding and for any head size.
 *
 * A block takes one row, one span of its context, and up to HEADS query heads of one KV head, so
 * that they share each read of K and V. Its warps take pages in turn, each with a running softmax
 * of its own, and meet only at the end. A lane holds COLUMNS fours of each head's result. */
#include "kernels/cuda/page_dots.cuh"

namespace
{

constexpr uint32_t VECTOR_WARPS = 4;
constexpr uint32_t VECTOR_THREADS = VECTOR_WARPS * WARP;

/* Left to itself, ptxas gives the commonest kernels a few registers too many for this many blocks.
 */
template <int HEADS, int COLUMNS, bool HAS_CODES>
constexpr uint32_t least_blocks = HAS_CODES || COLUMNS > 1 || HEADS > 4 ? LEAST_BLOCKS
                                  : HEADS == 1                          ? 5
                                                                        : 4;

/* One warp's softmax so far. */
template <int HEADS, int COLUMNS> struct Running {
    float peaks[HEADS];
    float totals[HEADS]; /* over this lane's slots only */
    float4 sums[HEADS][COLUMNS];
};

/* Turns this lane's scores into weights, and brings the sums so far to the same peak. */
template <int HEADS, int COLUMNS>
PS_INLINE void weigh_page(float (&weights)[HEADS], Running<HEADS, COLUMNS> &running,
                          const float (&scores)[HEADS], bool is_visible)
{
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
        const float score = is_visible ? scores[h] : -INFINITY;
        const float peak = fmaxf(running.peaks[h], warp_reduce<Max>(score));
        const float factor = exp2f(running.peaks[h] - peak);
        const float weight = exp2f(score - peak);
        weights[h] = weight;
        running.peaks[h] = peak;
        running.totals[h] = fmaf(running.totals[h], factor, weight);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            running.sums[h][c] = times(running.sums[h][c], factor);
    }
}

/* Four values as they are stored: halves, or codes and then their scale. */
template <ps_type TYPE>
PS_INLINE uint2 load_four(const uint8_t *values, uint32_t n_fours, uint32_t index)
{
    if constexpr (TYPE == PS_Q8_0)
        return make_uint2(__ldg((const uint32_t *)values + index),
                          load_scale(values, 4 * n_fours, 4 * index));
    else
        return __ldg((const uint2 *)values + index);
}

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
        for (uint32_t i = 0; i < batch * COLUMNS; i++) {
            const float4 value =
                TYPE == PS_Q8_0 ? unpack_codes(packed[i].x, packed[i].y) : unpack_halves(packed[i]);
#pragma unroll
            for (int h = 0; h < HEADS; h++) {
                float4 &sum = running.sums[h][i % COLUMNS];
                sum = add_scaled(sum, value, weights[first + i / COLUMNS][h]);
            }
        }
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
        float peak = NO_PEAK;
        for (uint32_t w = 0; w < VECTOR_WARPS; w++)
            peak = fmaxf(peak, peaks[w][h]);
        float4 sum = zero4();
        float total = 0;
        for (uint32_t w = 0; w < VECTOR_WARPS; w++) {
            const float factor = exp2f(peaks[w][h] - peak);
            total = fmaf(totals[w][h], factor, total);
            sum = add_scaled(sum, sums[w][h][four], factor);
        }
        const SpanResult result(op, spans, first_query + h, blockIdx.z, peak, total, four == 0);
        result.sums[four] = times(sum, result.factor);
    }
}

/* The grid is rows, by sets of heads, by spans. */
template <int HEADS, int COLUMNS, bool HAS_CODES>
__global__ void __launch_bounds__(VECTOR_THREADS, least_blocks<HEADS, COLUMNS, HAS_CODES>)
    attend_vector(ps_attend_op op, ps_cuda_spans spans)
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
    const size_t first_query = (size_t)blockIdx.x * kv.n_heads + kv_head * ratio + first_head;
    const ps_kv_row row = kv.rows[blockIdx.x];

    const float4 *queries = (const float4 *)op.q + first_query * n_fours;
    for (uint32_t i = threadIdx.x; i < HEADS * n_fours; i += VECTOR_THREADS)
        q[i / n_fours][i % n_fours] =
            i < n_heads * n_fours ? times(__ldg(queries + i), op.scale * LOG2_E) : zero4();
    __syncthreads();

    Running<HEADS, COLUMNS> running = {};
#pragma unroll
    for (int h = 0; h < HEADS; h++)
        running.peaks[h] = NO_PEAK;

    const uint32_t start = window_start(op, blockIdx.x);
    const uint32_t first_page = start / PS_PAGE_SLOTS + blockIdx.z * spans.span_pages;
    const uint32_t end_page = min(first_page + spans.span_pages, row.slot / PS_PAGE_SLOTS + 1);
    for (uint32_t page = first_page + warp; page < end_page; page += VECTOR_WARPS) {
        const uint32_t visible = visible_slots(row, op.masks, page) & slots_from(start, page);
        if (!visible)
            continue;
        const PageHead head = find_head(kv, row, page, kv_head);
        float scores[HEADS];
        score_page(scores, q, head.keys, kv.types.keys, n_fours);
        weigh_page(weights[warp][lane], running, scores, (visible >> lane) & 1);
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
    void (*kernel)(ps_attend_op, ps_cuda_spans);
};

template <int HEADS, int COLUMNS, bool HAS_CODES> Variant variant()
{
    return {HEADS, COLUMNS * 4 * WARP, HAS_CODES, attend_vector<HEADS, COLUMNS, HAS_CODES>};
}

/* The narrowest that takes a KV head's query heads at once, or else the widest. Large heads in
 * Q8_0 have only one, to save compile time. */
Variant choose_variant(const ps_kv_view &kv)
{
    static_assert(PS_MAX_HEAD_SIZE == 2 * 4 * WARP, "two columns must cover a head");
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

} // namespace

cudaError_t ps_cuda_launch_attend_vector(cudaStream_t stream, const ps_attend_op *op,
                                         ps_cuda_spans spans)
{
    const ps_kv_view &kv = op->kv;
    const Variant chosen = choose_variant(kv);
    const uint32_t n_sets = blocks_for(kv.n_heads / kv.n_kv_heads, chosen.n_heads);
    return launch(stream, chosen.kernel, dim3(kv.n_rows, kv.n_kv_heads * n_sets, spans.n_spans),
                  VECTOR_THREADS, *op, spans);
}
