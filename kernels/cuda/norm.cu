/* RMSNorm and LayerNorm. */
#include "kernels/cuda/norm.cuh"

namespace
{

PS_INLINE float4 less(float4 v, float amount)
{
    return make_float4(v.x - amount, v.y - amount, v.z - amount, v.w - amount);
}

/* A thread reads back only what it wrote, with four loads in flight. */
PS_INLINE void quantise_row(ps_cuda_coded to, const float4 *y, uint32_t n_fours)
{
    constexpr uint32_t batch = 4;
    for (uint32_t first = 0; first < n_fours; first += batch * blockDim.x) {
        const auto index = [&](uint32_t k) { return first + k * blockDim.x + threadIdx.x; };
        float4 values[batch];
#pragma unroll
        for (uint32_t k = 0; k < batch; k++)
            values[k] = index(k) < n_fours ? y[index(k)] : zero4();
#pragma unroll
        for (uint32_t k = 0; k < batch; k++)
            store_codes(to, blockIdx.x * n_fours + index(k), values[k], index(k) < n_fours);
    }
}

/* One block for each row. A thread writes only what it alone reads, so y may be x. */
__global__ void __launch_bounds__(MAX_ROW_THREADS) norm_rows(ps_norm_op op, ps_cuda_coded coded)
{
    const uint32_t n_fours = op.width / 4;
    const float4 *x = (const float4 *)(op.x + (size_t)blockIdx.x * (op.width + op.x_gap));
    float4 *y = (float4 *)(op.y + (size_t)blockIdx.x * (op.width + op.y_gap));

    /* The mean comes off before squaring: a large one would swamp the variance. */
    float mean = 0;
    if (op.centre) {
#pragma unroll 4
        for (uint32_t i = threadIdx.x; i < n_fours; i += blockDim.x) {
            const float4 v = x[i];
            mean += (v.x + v.y) + (v.z + v.w);
        }
        mean = block_reduce<Sum>(mean) / op.width;
    }

    float squares = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < n_fours; i += blockDim.x) {
        const float4 v = less(x[i], mean);
        squares = add_dot(squares, v, v);
    }
    const float scale = op.scale * inverse_rms(squares, op.width, op.eps);
    const float factor = op.factor ? __ldg(op.factor) : 1;

#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < n_fours; i += blockDim.x) {
        const float4 v = times(less(x[i], mean), scale);
        const float4 gain = op.gain ? load_gains(op.gain + 4 * i) : splat(1);
        const float4 bias = op.accumulate ? y[i] : op.bias ? load_gains(op.bias + 4 * i) : zero4();
        y[i] = times(make_float4(fmaf(v.x, gain.x, bias.x), fmaf(v.y, gain.y, bias.y),
                                 fmaf(v.z, gain.z, bias.z), fmaf(v.w, gain.w, bias.w)),
                     factor);
    }
    if (coded.codes)
        quantise_row(coded, y, n_fours);
}

} // namespace

cudaError_t ps_cuda_launch_norm(cudaStream_t stream, const ps_norm_op *op, ps_cuda_coded coded)
{
    return launch(stream, norm_rows, op->n_rows, row_threads(op->width), *op, coded);
}
