/* Rotary positions, and storing keys and values in their pages. */
#include "kernels/cuda/pages.cuh"

namespace
{

constexpr uint32_t ROPE_THREADS = 128;

/* Comparisons, because fminf and fmaxf would turn a NaN into a number. */
PS_INLINE ps_f16 clamp_to_half(float value)
{
    constexpr float limit = 65504;
    value = value > limit ? limit : value;
    value = value < -limit ? -limit : value;
    return __half_as_ushort(__float2half_rn(value));
}

/* One thread for each pair of values in a row's heads: those of q, then k, then v. */
__global__ void __launch_bounds__(ROPE_THREADS) rope_store(ps_rope_store_op op)
{
    const ps_kv_view &kv = op.kv;
    const size_t row = blockIdx.x;
    const uint32_t index = blockIdx.y * ROPE_THREADS + threadIdx.x;
    const uint32_t pair = index % (kv.head_size / 2);
    const uint32_t head = index / (kv.head_size / 2);
    if (head >= kv.n_heads + 2 * kv.n_kv_heads)
        return;
    const bool is_query = head < kv.n_heads;
    const bool is_value = head >= kv.n_heads + kv.n_kv_heads;
    const bool turns = !is_value && pair < op.n_turns;

    const bool apart = turns && op.style == PS_ROPE_HALVES;
    const uint32_t i = apart ? pair : 2 * pair;
    const uint32_t j = apart ? pair + op.n_turns : i + 1;
    const uint32_t kv_head = head - kv.n_heads - (is_value ? kv.n_kv_heads : 0);
    const size_t start =
        (is_query ? row * kv.n_heads + head : row * kv.n_kv_heads + kv_head) * kv.head_size;
    const float *from = (is_query ? op.q : is_value ? op.v : op.k) + start;

    float2 v = make_float2(from[i], from[j]);
    if (turns) {
        const float2 turn = __ldg((const float2 *)op.turns + row * op.n_turns + pair);
        v = make_float2(v.x * turn.x - v.y * turn.y, v.x * turn.y + v.y * turn.x);
    }
    if (is_query) {
        op.q[start + i] = v.x;
        op.q[start + j] = v.y;
        return;
    }
    const ps_kv_row place = kv.rows[row];
    ps_f16 *to = (is_value ? kv.values : kv.keys) +
                 page_offset(kv, place, place.slot / PS_PAGE_SLOTS, kv_head) +
                 place.slot % PS_PAGE_SLOTS * kv.head_size;
    to[i] = clamp_to_half(v.x);
    to[j] = clamp_to_half(v.y);
}

} // namespace

cudaError_t ps_cuda_launch_rope_store(cudaStream_t stream, const ps_rope_store_op *op)
{
    const ps_kv_view &kv = op->kv;
    const uint32_t n_pairs = (kv.n_heads + 2 * kv.n_kv_heads) * (kv.head_size / 2);
    return launch(stream, rope_store, dim3(kv.n_rows, blocks_for(n_pairs, ROPE_THREADS)),
                  ROPE_THREADS, *op);
}
