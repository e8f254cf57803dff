/* Soft-capping. Rows are aligned only as floats are, so the loads are of single values. */
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/streams.h"

namespace
{

constexpr uint32_t CAP_THREADS = 256;
constexpr uint32_t CAP_VALUES = 4; /* that a thread has in flight */

/* The grid is rows, by stretches of a row. */
__global__ void __launch_bounds__(CAP_THREADS) cap_rows(ps_cap_op op)
{
    float *x = op.x + (size_t)blockIdx.x * op.stride;
    const auto index = [](uint32_t k) {
        return (blockIdx.y * CAP_VALUES + k) * CAP_THREADS + threadIdx.x;
    };
    float values[CAP_VALUES];
#pragma unroll
    for (uint32_t k = 0; k < CAP_VALUES; k++)
        values[k] = index(k) < op.width ? x[index(k)] : 0;
#pragma unroll
    for (uint32_t k = 0; k < CAP_VALUES; k++)
        if (index(k) < op.width)
            x[index(k)] = op.limit * tanhf(values[k] / op.limit);
}

} // namespace

cudaError_t ps_cuda_launch_cap(cudaStream_t stream, const ps_cap_op *op)
{
    const dim3 grid(op->n_rows, blocks_for(op->width, CAP_VALUES * CAP_THREADS));
    return launch(stream, cap_rows, grid, CAP_THREADS, *op);
}
