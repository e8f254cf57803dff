/* Storing the indexer's keys. */
#include "kernels/cuda/index.cuh"
#include "kernels/cuda/rope.cuh"

namespace
{

constexpr uint32_t STORE_THREADS = PS_MAX_INDEX_HEAD / 2; /* each has two values of a key */

PS_INLINE uint32_t round_pair(float low, float high)
{
    return pack_halves(clamp_to_half(low), clamp_to_half(high));
}

/* The thread's values of a row's key, as they are stored. */
PS_INLINE uint32_t round_key(const ps_index_store_op &op, size_t row)
{
    const float2 v = __ldg((const float2 *)(op.k + row * op.kv.head_size) + threadIdx.x);
    return round_pair(v.x, v.y);
}

/* Of the keys from position `first` on, which end with the row's own. Another block may not yet
 * have stored one of them, so those of this operation's rows come from k. */
PS_INLINE float2 find_mean(const ps_index_store_op &op, const ps_kv_row &row, uint32_t first,
                           bool has_pair)
{
    constexpr uint32_t no_row = ~0U;
    __shared__ const ps_f16 *keys[PS_MAX_INDEX_BLOCK];
    __shared__ uint32_t sources[PS_MAX_INDEX_BLOCK];
    const ps_kv_view &kv = op.kv;
    if (threadIdx.x < op.block_size) {
        keys[threadIdx.x] = find_key(kv, row, slot_of(row, op.masks, first + threadIdx.x));
        sources[threadIdx.x] = no_row;
    }
    __syncthreads();
    for (uint32_t r = threadIdx.x; r < kv.n_rows; r += STORE_THREADS) {
        const ps_kv_row other = kv.rows[r];
        const ps_f16 *key = find_key(kv, other, other.slot);
#pragma unroll 1
        for (uint32_t i = 0; i < op.block_size; i++)
            if (keys[i] == key)
                sources[i] = r;
    }
    __syncthreads();
    float2 sum = make_float2(0, 0);
    for (uint32_t i = 0; has_pair && i < op.block_size; i++) {
        const uint32_t pair = sources[i] == no_row ? ((const uint32_t *)keys[i])[threadIdx.x]
                                                   : round_key(op, sources[i]);
        sum = make_float2(sum.x + low_half(pair), sum.y + high_half(pair));
    }
    return make_float2(sum.x / op.block_size, sum.y / op.block_size);
}

PS_INLINE uint32_t make_block_key(const ps_index_store_op &op, const ps_kv_row &row, uint32_t first,
                                  bool has_pair)
{
    __shared__ float normed[PS_MAX_INDEX_HEAD];
    const float2 mean = find_mean(op, row, first, has_pair);
    const float squares = block_reduce<Sum>(fmaf(mean.x, mean.x, mean.y * mean.y));
    const float factor = 1 / sqrtf(squares / op.kv.head_size + op.eps);
    const uint32_t i = 2 * threadIdx.x;
    if (has_pair) {
        normed[i] = __ldg(op.gain + i) * (mean.x * factor);
        normed[i + 1] = __ldg(op.gain + i + 1) * (mean.y * factor);
    }
    __syncthreads();
    const RowRope rope(op.block_cos_sin, blockIdx.x, op.n_rope_pairs, PS_ROPE_HALVES, 0);
    return has_pair ? round_pair(rope.turn_value(normed, i), rope.turn_value(normed, i + 1)) : 0;
}

/* One block for each row. */
__global__ void __launch_bounds__(STORE_THREADS, LEAST_BLOCKS) index_store(ps_index_store_op op)
{
    const ps_kv_view &kv = op.kv;
    const RowRope rope(op.rope_cos_sin, blockIdx.x, op.n_rope_pairs, PS_ROPE_HALVES, 0);
    float *q = op.q + (size_t)blockIdx.x * kv.n_heads * kv.head_size;
    for (uint32_t i = threadIdx.x; i < kv.n_heads * op.n_rope_pairs; i += STORE_THREADS)
        rope.turn_in_place(q + i / op.n_rope_pairs * kv.head_size, i % op.n_rope_pairs, 1);

    const ps_kv_row row = kv.rows[blockIdx.x];
    const uint32_t n_positions = count_positions(row, op.masks);
    const bool has_pair = 2 * threadIdx.x < kv.head_size;
    uint32_t pair = 0;
    if (n_positions % op.block_size == 0)
        pair = make_block_key(op, row, n_positions - op.block_size, has_pair);
    else if (has_pair)
        pair = round_key(op, blockIdx.x);
    if (has_pair)
        ((uint32_t *)find_key(kv, row, row.slot))[threadIdx.x] = pair;
}

} // namespace

cudaError_t ps_cuda_launch_index_store(cudaStream_t stream, const ps_index_store_op *op)
{
    return launch(stream, index_store, op->kv.n_rows, STORE_THREADS, *op);
}
