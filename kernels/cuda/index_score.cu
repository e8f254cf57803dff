/* The scores of the indexer's blocks, in float32. Here a "key" is that of one of those blocks.
 *
 * A block of threads takes a few rows, with four of their heads at a time in shared memory. Each of
 * its warps takes 32 keys. Where four rows have the same keys, they share each load. Otherwise, as
 * in a tree, they go one by one. A sum has the same order either way. */
#include "kernels/cuda/index.cuh"
#include "kernels/cuda/page_dots.cuh"

namespace
{

constexpr uint32_t SCORE_THREADS = 256; /* and keys */
constexpr uint32_t ROWS = PS_CUDA_INDEX_ROWS;
constexpr uint32_t TOGETHER = 4; /* rows */
constexpr uint32_t HEADS = 4;

using RowQueries = float4[HEADS][PS_MAX_INDEX_HEAD / 4];

struct ScoredRow {
    ps_kv_row row;
    uint32_t n_keys; /* 0 if it needs no scores, or is past the round's last */
};

PS_INLINE uint32_t own_key()
{
    return blockIdx.y * SCORE_THREADS + threadIdx.x;
}

/* Adds to the scores of the thread's key, for N rows that have the keys of `scored`. As in
 * dot_halves, four lanes read four keys. Heads after the last are zeros, and add nothing. */
template <int N>
PS_INLINE void add_scores(float *scores, uint32_t stride, bool is_first,
                          const ps_index_select_op &op, const ScoredRow &scored,
                          const RowQueries *q)
{
    const uint2 *keys[4];
#pragma unroll
    for (uint32_t k = 0; k < 4; k++) {
        const uint32_t key = min(own_key() / 4 * 4 + k, scored.n_keys - 1);
        keys[k] = (const uint2 *)find_key(
            op.kv, scored.row, slot_of(scored.row, op.masks, (key + 1) * op.block_size - 1));
    }
    float dots[N][HEADS][4] = {};
#pragma unroll(N == 1 ? 8 : 1)
    for (uint32_t i = threadIdx.x % 4; i < op.kv.head_size / 4; i += 4) {
        float4 key[4];
#pragma unroll
        for (int k = 0; k < 4; k++)
            key[k] = unpack_halves(__ldg(keys[k] + i));
#pragma unroll
        for (int r = 0; r < N; r++)
            add_dots(dots[r], q[r], i, key);
    }
#pragma unroll
    for (int r = 0; r < N; r++) {
        float score = is_first ? 0 : scores[r * stride];
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++)
            score += fmaxf(scatter_sums<4, 4>(dots[r][h]), 0); /* which drops a NaN */
        scores[r * stride] = score;
    }
}

/* Whether the rows all need the same 32 keys from `first` on. */
PS_INLINE bool have_same_keys(const ScoredRow *rows, uint32_t first, uint32_t block_size)
{
    bool are_same = true;
#pragma unroll
    for (uint32_t r = 0; r < TOGETHER; r++)
        are_same &= rows[r].row.pages == rows[0].row.pages &&
                    first + WARP <= min(rows[r].n_keys, rows[r].row.n_trunk / block_size);
    return are_same;
}

/* The grid is rows by keys, so that blocks which run together find their keys in L2. */
__global__ void __launch_bounds__(SCORE_THREADS, LEAST_BLOCKS)
    score_keys(ps_index_select_op op, ps_cuda_index_round round)
{
    __shared__ RowQueries q[ROWS];
    __shared__ ScoredRow rows[ROWS];
    const ps_kv_view &kv = op.kv;
    const uint32_t first_row = round.first_row + blockIdx.x * ROWS;
    const uint32_t n_rows = min(round.n_rows - blockIdx.x * ROWS, ROWS);
    if (threadIdx.x < ROWS) {
        const ps_kv_row row = kv.rows[first_row + min(threadIdx.x, n_rows - 1)];
        const uint32_t n_keys = count_positions(row, op.masks) / op.block_size;
        rows[threadIdx.x] = {row, threadIdx.x < n_rows && n_keys > op.n_blocks ? n_keys : 0};
    }
    const uint32_t n_fours = kv.head_size / 4;
    const uint32_t first_key = own_key() / WARP * WARP;
    float *scores = round.scores + (size_t)blockIdx.x * ROWS * round.stride + own_key();

#pragma unroll 1
    for (uint32_t first_head = 0; first_head < kv.n_heads; first_head += HEADS) {
        __syncthreads();
        for (uint32_t i = threadIdx.x / WARP; i < n_rows * HEADS; i += SCORE_THREADS / WARP) {
            const uint32_t head = first_head + i % HEADS;
            const size_t query = (size_t)(first_row + i / HEADS) * kv.n_heads + head;
            for (uint32_t four = threadIdx.x % WARP; four < n_fours; four += WARP)
                q[i / HEADS][i % HEADS][four] =
                    head < kv.n_heads ? __ldg((const float4 *)op.q + query * n_fours + four)
                                      : zero4();
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t r = 0; r < n_rows;) {
            const bool is_shared =
                r % TOGETHER == 0 && have_same_keys(rows + r, first_key, op.block_size);
            float *to = scores + (size_t)r * round.stride;
            if (is_shared)
                add_scores<TOGETHER>(to, round.stride, first_head == 0, op, rows[r], q + r);
            else if (first_key < rows[r].n_keys)
                add_scores<1>(to, round.stride, first_head == 0, op, rows[r], q + r);
            r += is_shared ? TOGETHER : 1;
        }
    }
}

} // namespace

cudaError_t ps_cuda_launch_index_score(cudaStream_t stream, const ps_index_select_op *op,
                                       ps_cuda_index_round round)
{
    return launch(stream, score_keys,
                  dim3(blocks_for(round.n_rows, ROWS), blocks_for(round.stride, SCORE_THREADS)),
                  SCORE_THREADS, *op, round);
}
