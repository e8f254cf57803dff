/* The steps around cuBLAS in a matmul of many rows: operands to f16, and sums to their place. */
#include "kernels/cuda/jobs.cuh"
#include "kernels/cuda/unpack.cuh"

namespace
{

constexpr uint32_t DEQUANTISE_THREADS = 128;
constexpr uint32_t FINISH_THREADS = 128;
constexpr uint32_t FINISH_ROWS = 4; /* for each thread, so that enough loads are in flight */

PS_INLINE uint2 decode_word(const Run &run, int i)
{
    const uint32_t word = run.codes[i];
    const float4 codes =
        make_float4((int8_t)word, (int8_t)(word >> 8), (int8_t)(word >> 16), (int8_t)(word >> 24));
    const float4 offsets = make_float4(run.offset, run.offset, run.offset, run.offset);
    return pack_halves(add_scaled(offsets, codes, run.scale));
}

/* One thread for each slice. Rows of blocks need no padding, so the tile is one long row. */
template <class Type>
__global__ void __launch_bounds__(DEQUANTISE_THREADS)
    dequantise(uint4 *to, const typename Type::Block *blocks, size_t n_blocks)
{
    const size_t b = grid_thread() / Type::block_slices;
    const uint32_t s = threadIdx.x % Type::block_slices;
    if (b >= n_blocks)
        return;
    const Slice slice = Type::unpack(blocks + b, s);
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint2 low = decode_word(slice.runs[i / 2], i % 2 * 2);
        const uint2 high = decode_word(slice.runs[i / 2], i % 2 * 2 + 1);
        const size_t run = b * Type::block_runs + Type::place(s, i / 2);
        to[run * 2 + i % 2] = make_uint4(low.x, low.y, high.x, high.y);
    }
}

/* One block for each row of floats. Its second reading of the row comes from the cache. */
template <class Type>
__global__ void __launch_bounds__(MAX_ROW_THREADS)
    narrow_rows(ps_cuda_halves to, const typename Type::Block *from)
{
    const uint32_t n_blocks = to.width / 4;
    const typename Type::Block *row = from + (size_t)blockIdx.x * n_blocks;

    float factor = 1;
    if (to.scales) {
        float peak = 0;
#pragma unroll 4
        for (uint32_t b = threadIdx.x; b < n_blocks; b += blockDim.x)
            peak = largest_magnitude(peak, Type::unpack(row + b));
        const HalfRange range(block_reduce<Max>(peak));
        factor = range.into;
        if (threadIdx.x == 0)
            to.scales[blockIdx.x] = range.back;
    }

    uint2 *halves = (uint2 *)(to.values + (size_t)blockIdx.x * to.stride);
#pragma unroll 4
    for (uint32_t b = threadIdx.x; b < to.stride / 4; b += blockDim.x)
        halves[b] = pack_halves(b < n_blocks ? times(Type::unpack(row + b), factor) : zero4());
}

/* y is aligned to 4 bytes only, so neighbouring threads take single neighbouring values. */
__global__ void __launch_bounds__(FINISH_THREADS)
    finish(ps_matmul matmul, const float *sums, uint32_t sums_stride, ps_cuda_halves x,
           const float *weight_scales)
{
    const uint32_t out = blockIdx.y * FINISH_THREADS + threadIdx.x;
    if (out >= matmul.n_out)
        return;
    const float weight_scale =
        (weight_scales ? __ldg(weight_scales + out) : 1) * scale_of(matmul, 0);
    const float bias = matmul.bias ? __ldg(matmul.bias + out) : 0;
    const size_t first_row = (size_t)blockIdx.x * FINISH_ROWS;

    float results[FINISH_ROWS];
#pragma unroll
    for (uint32_t r = 0; r < FINISH_ROWS; r++) {
        const size_t row = PS_MIN(first_row + r, x.n_rows - 1);
        const float sum = __ldg(sums + row * sums_stride + out) * weight_scale;
        results[r] = fmaf(sum, __ldg(x.scales + row), bias);
        if (matmul.accumulate)
            results[r] += matmul.y[row * matmul.y_stride + out];
    }
#pragma unroll
    for (uint32_t r = 0; r < FINISH_ROWS; r++)
        if (first_row + r < x.n_rows)
            matmul.y[(first_row + r) * matmul.y_stride + out] = results[r];
}

template <class Type>
cudaError_t launch_to_halves(cudaStream_t stream, ps_cuda_halves to, const void *from)
{
    const auto *blocks = (const typename Type::Block *)from;
    if constexpr (Type::is_quantised) {
        const size_t n_blocks = (size_t)to.n_rows * to.width / (Type::block_runs * RUN_VALUES);
        return launch(stream, dequantise<Type>,
                      blocks_for(n_blocks * Type::block_slices, DEQUANTISE_THREADS),
                      DEQUANTISE_THREADS, (uint4 *)to.values, blocks, n_blocks);
    } else {
        return launch(stream, narrow_rows<Type>, to.n_rows, row_threads(to.width), to, blocks);
    }
}

} // namespace

cudaError_t ps_cuda_launch_to_halves(cudaStream_t stream, ps_cuda_halves to, const void *from,
                                     ps_type type)
{
    return WeightTypes::dispatch(
        type, [&](auto found) { return launch_to_halves<decltype(found)>(stream, to, from); });
}

cudaError_t ps_cuda_launch_finish(cudaStream_t stream, const ps_matmul *matmul, const float *sums,
                                  uint32_t sums_stride, ps_cuda_halves x, ps_cuda_halves weights)
{
    const dim3 grid(blocks_for(x.n_rows, FINISH_ROWS), blocks_for(matmul->n_out, FINISH_THREADS));
    return launch(stream, finish, grid, FINISH_THREADS, *matmul, sums, sums_stride, x,
                  (const float *)weights.scales);
}
