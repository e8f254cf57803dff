/* Routing, as a counting sort in two launches. In both, a block has PS_CUDA_ROUTE_ROWS rows and a
 * thread for each. The first chooses, and counts each block's picks by expert. The second adds up
 * the counts, and puts each pick in its place. There are no atomics, so timing changes nothing. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr uint32_t ROWS = PS_CUDA_ROUTE_ROWS;
/* An odd length, so that the same element of neighbouring rows lies in different banks. */
constexpr uint32_t PADDED_USED = PS_MAX_ROUTED_USED + 1;
constexpr uint32_t RANK_SHIFT = 16;

static_assert(ROWS <= UINT8_MAX, "a block's count for an expert is a byte");
static_assert(PS_MAX_ROUTED_EXPERTS == 4 * ROWS, "a thread has a word of four experts' counts");
static_assert(PS_MAX_ROUTED_USED <= WARP, "a lane ranks each of a row's picks");

__global__ void __launch_bounds__(ROWS) choose_experts(ps_route_op op, ps_cuda_route_work work)
{
    __shared__ ps_pick best[ROWS][PADDED_USED];
    __shared__ uint32_t count_words[ROWS];
    const size_t row = grid_thread();
    count_words[threadIdx.x] = 0;
    if (row < op.n_rows)
        ps_choose_experts(best[threadIdx.x], op.n_used, op.logits + row * op.n_experts,
                          op.n_experts, op.gating);
    __syncthreads();

    /* Row by row, and no row has an expert twice. */
    const uint32_t n_rows = min(op.n_rows - blockIdx.x * ROWS, ROWS);
    for (uint32_t i = 0; threadIdx.x < WARP && i < n_rows; i++) {
        if (threadIdx.x < op.n_used) {
            uint32_t &index = best[i][threadIdx.x].index;
            const uint32_t rank = ((uint8_t *)count_words)[index]++;
            index |= rank << RANK_SHIFT;
        }
        __syncwarp();
    }
    __syncthreads();

    work.counts[row] = count_words[threadIdx.x];
    for (uint32_t i = 0; row < op.n_rows && i < op.n_used; i++)
        work.choices[(size_t)i * op.n_rows + row] =
            make_uint2(best[threadIdx.x][i].index, __float_as_uint(best[threadIdx.x][i].weight));
}

/* Adds this thread's four experts' counts in blocks `first` to `end`. */
PS_INLINE void add_counts(uint32_t *sums, const uint32_t *counts, uint32_t first, uint32_t end)
{
#pragma unroll 8
    for (uint32_t block = first; block < end; block++) {
        const uint32_t word = __ldg(counts + (size_t)block * ROWS + threadIdx.x);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            sums[i] += word >> 8 * i & 0xFF;
    }
}

/* Where this block's picks of each expert begin. The first block also stores the ends. */
PS_INLINE void find_starts(uint32_t *starts, const ps_route_op &op, const uint32_t *counts)
{
    __shared__ uint32_t of_thread[ROWS];
    uint32_t before[4] = {}, rest[4] = {};
    add_counts(before, counts, 0, blockIdx.x);
    add_counts(rest, counts, blockIdx.x, gridDim.x);
    of_thread[threadIdx.x] =
        before[0] + before[1] + before[2] + before[3] + rest[0] + rest[1] + rest[2] + rest[3];
    __syncthreads();
    uint32_t end = 0;
    for (uint32_t thread = 0; thread < threadIdx.x; thread++)
        end += of_thread[thread];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        const uint32_t expert = 4 * threadIdx.x + i;
        starts[expert] = end + before[i];
        end += before[i] + rest[i];
        if (blockIdx.x == 0 && expert < op.n_experts)
            op.ends[expert] = end;
    }
    __syncthreads();
}

__global__ void __launch_bounds__(ROWS) sort_picks(ps_route_op op, ps_cuda_route_work work)
{
    __shared__ uint32_t starts[PS_MAX_ROUTED_EXPERTS];
    __shared__ uint32_t places_by_row[ROWS][PADDED_USED];
    find_starts(starts, op, work.counts);
    const uint32_t row = (uint32_t)grid_thread();
    if (row >= op.n_rows)
        return;

    const uint2 *choices = work.choices + row;
    uint32_t *places = places_by_row[threadIdx.x];
    for (uint32_t i = 0; i < op.n_used; i++) {
        const uint32_t ranked = __ldg(choices + (size_t)i * op.n_rows).x;
        places[i] = starts[ranked % (1 << RANK_SHIFT)] + (ranked >> RANK_SHIFT);
    }
    const uint32_t target = row / op.ubatch_rows * op.ubatch_stride + row % op.ubatch_rows;
    for (uint32_t i = 0; i < op.n_used; i++) {
        const uint32_t place = places[i];
        uint32_t next = PS_END_OF_CHAIN, after_previous = 0;
        for (uint32_t j = 0; j < op.n_used; j++) {
            next = places[j] > place ? min(next, places[j]) : next;
            after_previous =
                places[j] < place ? max(after_previous, places[j] + 1) : after_previous;
        }
        static_assert(PS_END_OF_CHAIN == 0U - 1, "which `previous` is if there is none");
        const uint32_t weight = __ldg(choices + (size_t)i * op.n_rows).y;
        ((uint4 *)op.terms)[place] = make_uint4(target, weight, next, after_previous - 1);
        op.sources[place] = target;
    }
}

} // namespace

cudaError_t ps_cuda_launch_route(cudaStream_t stream, const ps_route_op *op,
                                 ps_cuda_route_work work)
{
    const uint32_t n_blocks = blocks_for(op->n_rows, ROWS);
    const cudaError_t code = launch(stream, choose_experts, n_blocks, ROWS, *op, work);
    return code == cudaSuccess ? launch(stream, sort_picks, n_blocks, ROWS, *op, work) : code;
}
