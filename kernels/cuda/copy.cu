/* Copies by kernel: an upload from mapped pinned memory, and a gathering of rows. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr uint32_t COPY_THREADS = 256;

__global__ void __launch_bounds__(COPY_THREADS) copy_words(uint4 *to, const uint4 *from, size_t n)
{
    const size_t i = grid_thread();
    if (i < n)
        to[i] = from[i];
}

/* One block for each row. */
__global__ void __launch_bounds__(MAX_ROW_THREADS) gather_rows(ps_gather_op op)
{
    const uint32_t n_fours = op.width / 4;
    const float4 *x = (const float4 *)op.x + (size_t)__ldg(op.picks + blockIdx.x) * n_fours;
    float4 *y = (float4 *)op.y + (size_t)blockIdx.x * n_fours;
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < n_fours; i += blockDim.x)
        y[i] = __ldg(x + i);
}

} // namespace

cudaError_t ps_cuda_launch_gather(cudaStream_t stream, const ps_gather_op *op)
{
    return launch(stream, gather_rows, op->n_rows, row_threads(op->width), *op);
}

cudaError_t ps_cuda_launch_copy(cudaStream_t stream, void *to, const void *from, size_t bytes)
{
    const size_t n = bytes / sizeof(uint4);
    return launch(stream, copy_words, blocks_for(n, COPY_THREADS), COPY_THREADS, (uint4 *)to,
                  (const uint4 *)from, n);
}

/* Every file is compiled for the same cards, so the smallest kernel answers for all. */
cudaError_t ps_cuda_probe_code(int *arch)
{
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, (const void *)copy_words);
    *arch = attributes.ptxVersion;
    return code;
}
