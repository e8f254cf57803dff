/* An upload by kernel, from mapped pinned memory. */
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

} // namespace

cudaError_t ps_cuda_launch_copy(cudaStream_t stream, void *to, const void *from, size_t bytes)
{
    const size_t n = bytes / sizeof(uint4);
    return launch(stream, copy_words, blocks_for(n, COPY_THREADS), COPY_THREADS, (uint4 *)to,
                  (const uint4 *)from, n);
}

/* Every file is compiled for the same cards, so the smallest kernel answers for all. */
cudaError_t ps_cuda_probe_code(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, (const void *)copy_words);
}
