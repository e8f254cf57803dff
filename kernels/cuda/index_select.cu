/* Listing the slots of each row's best blocks. One block of threads takes a row.
 *
 * Scores are never negative or NaN, so they order as their bits do. Three passes count them by
 * digits, from the highest, to find the least score that is listed. Two more list the blocks in
 * order. The counts are integers, so the order of their atomic sums does not matter. */
#include "kernels/cuda/index.cuh"

namespace
{

constexpr uint32_t SCORE_BITS = 31;
constexpr uint32_t DIGIT_BITS = 11;
constexpr uint32_t DIGITS = 1 << DIGIT_BITS;
constexpr uint32_t LANE_DIGITS = DIGITS / WARP;
constexpr uint32_t AT_ONCE = 8; /* loads of a thread that are in flight together */

/* Blocks are listed if their score is above `bits`, and so are the last `n_equal` that have it. */
struct Threshold {
    uint32_t bits, n_equal;
    uint32_t n_skipped; /* the others that have it */
};

/* Over this lane and those above. */
PS_INLINE uint32_t sum_from_lane(uint32_t count)
{
#pragma unroll
    for (uint32_t step = 1; step < WARP; step *= 2) {
        const uint32_t more = __shfl_down_sync(ALL_LANES, count, step);
        count += threadIdx.x % WARP + step < WARP ? more : 0;
    }
    return count;
}

/* A warp adds to the threshold the digit that the last of its `n_equal` best scores has. */
PS_INLINE void choose_digit(Threshold &threshold, const uint32_t (&counts)[LANE_DIGITS + 1],
                            uint32_t shift)
{
    const Threshold so_far = threshold;
    uint32_t own = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < LANE_DIGITS; i++)
        own += counts[i];
    uint32_t n_above = sum_from_lane(own) - own;
    __syncwarp();
    if (n_above >= so_far.n_equal || n_above + own < so_far.n_equal)
        return;
    uint32_t i = LANE_DIGITS - 1;
    for (; n_above + counts[i] < so_far.n_equal; i--)
        n_above += counts[i];
    const uint32_t n_equal = so_far.n_equal - n_above;
    threshold = {so_far.bits | (threadIdx.x * LANE_DIGITS + i) << shift, n_equal,
                 counts[i] - n_equal};
}

/* Calls visit(block, score) for blocks `first`, `first + step` and so on, for as long as the warp
 * has one before `end`. From there on the score is 0. */
template <class Visit>
PS_INLINE void visit_scores(const uint32_t *scores, uint32_t first, uint32_t step, uint32_t end,
                            Visit visit)
{
#pragma unroll 1
    for (; first / WARP * WARP < end; first += AT_ONCE * step) {
        uint32_t loaded[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            loaded[i] = first + i * step < end ? __ldg(scores + first + i * step) : 0;
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            if ((first + i * step) / WARP * WARP < end)
                visit(first + i * step, loaded[i]);
    }
}

PS_INLINE Threshold find_threshold(const uint32_t *scores, uint32_t n_whole, uint32_t n_best)
{
    __shared__ uint32_t counts[WARP][LANE_DIGITS + 1]; /* one more, for the banks */
    __shared__ Threshold threshold;
    if (threadIdx.x == 0)
        threshold = {0, n_best, 0};
#pragma unroll 1
    for (uint32_t known = SCORE_BITS; known > 0; known -= min(known, DIGIT_BITS)) {
        const uint32_t shift = known - min(known, DIGIT_BITS);
        for (uint32_t digit = threadIdx.x; digit < DIGITS; digit += blockDim.x)
            counts[digit / LANE_DIGITS][digit % LANE_DIGITS] = 0;
        __syncthreads();
        const uint32_t bits = threshold.bits;
        visit_scores(scores, threadIdx.x, blockDim.x, n_whole, [&](uint32_t block, uint32_t score) {
            const uint32_t digit = (score ^ bits) >> shift;
            if (block < n_whole && (score ^ bits) >> known == 0)
                atomicAdd(&counts[digit / LANE_DIGITS][digit % LANE_DIGITS], 1U);
        });
        __syncthreads();
        if (threadIdx.x < WARP)
            choose_digit(threshold, counts[threadIdx.x], shift);
        __syncthreads();
    }
    return threshold;
}

/* Calls list(place, block) for each of the best blocks. Each warp takes a stretch of them. */
template <class List>
PS_INLINE void list_best(const uint32_t *scores, uint32_t n_whole, Threshold threshold, List list)
{
    __shared__ uint2 of_warp[MAX_ROW_THREADS / WARP];
    const uint32_t warp = threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t stretch = (n_whole + blockDim.x - 1) / blockDim.x * WARP;
    const uint32_t first = warp * stretch + lane, end = min((warp + 1) * stretch, n_whole);
    uint32_t n_above = 0, n_equal = 0;
    visit_scores(scores, first, WARP, end, [&](uint32_t block, uint32_t score) {
        n_above += score > threshold.bits;
        n_equal += score == threshold.bits && block < end;
    });
    const uint2 counted = make_uint2(sum_from_lane(n_above), sum_from_lane(n_equal));
    if (lane == 0)
        of_warp[warp] = counted;
    __syncthreads();

    n_above = n_equal = 0;
    for (uint32_t w = 0; w < warp; w++) {
        n_above += of_warp[w].x;
        n_equal += of_warp[w].y;
    }
    uint32_t place = n_above + n_equal - min(n_equal, threshold.n_skipped);
    const uint32_t lanes_before = (1U << lane) - 1;
    visit_scores(scores, first, WARP, end, [&](uint32_t block, uint32_t score) {
        const bool is_equal = score == threshold.bits && block < end;
        const uint32_t equals = __ballot_sync(ALL_LANES, is_equal);
        const bool is_listed =
            score > threshold.bits ||
            (is_equal && n_equal + __popc(equals & lanes_before) >= threshold.n_skipped);
        const uint32_t listed = __ballot_sync(ALL_LANES, is_listed);
        if (is_listed)
            list(place + __popc(listed & lanes_before), block);
        place += __popc(listed);
        n_equal += __popc(equals);
    });
}

__global__ void __launch_bounds__(MAX_ROW_THREADS, LEAST_BLOCKS)
    list_slots(ps_index_select_op op, ps_cuda_index_round round)
{
    const uint32_t r = round.first_row + blockIdx.x;
    const ps_kv_row row = op.kv.rows[r];
    const uint32_t n_positions = count_positions(row, op.masks);
    const uint32_t n_whole = n_positions / op.block_size;
    const uint32_t n_dropped =
        (n_whole - min(n_whole, op.n_blocks)) * op.block_size; /* positions */
    const uint32_t count = n_positions - n_dropped;
    uint32_t *list = op.lists.slots + (size_t)r * op.lists.most;
    if (threadIdx.x == 0)
        op.lists.counts[r] = count;

    /* The list holds positions at first. */
    const uint32_t n_chosen = n_dropped ? op.n_blocks * op.block_size : 0;
    if (n_chosen) {
        const uint32_t *scores = (const uint32_t *)round.scores + (size_t)blockIdx.x * round.stride;
        list_best(scores, n_whole, find_threshold(scores, n_whole, op.n_blocks),
                  [&](uint32_t place, uint32_t block) {
#pragma unroll 1
                      for (uint32_t i = 0; i < op.block_size; i++)
                          list[place * op.block_size + i] = block * op.block_size + i;
                  });
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        list[i] = slot_of(row, op.masks, i < n_chosen ? list[i] : n_dropped + i);
}

} // namespace

cudaError_t ps_cuda_launch_index_list(cudaStream_t stream, const ps_index_select_op *op,
                                      ps_cuda_index_round round)
{
    const uint32_t n_items = PS_MAX(round.stride, PS_MIN(op->lists.most, op->max_slots));
    return launch(stream, list_slots, round.n_rows, row_threads(n_items), *op, round);
}
