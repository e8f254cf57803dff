/* The weighted sum of experts' results. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr uint32_t COMBINE_THREADS = 128;

/* The grid has a row of blocks for each term, and only those of a chain's first term stay. A thread
 * carries four values of y along the chain, so nothing else touches them. */
__global__ void __launch_bounds__(COMBINE_THREADS) combine(ps_combine_op op)
{
    const uint32_t n_fours = op.width / 4;
    const uint32_t four = blockIdx.y * COMBINE_THREADS + threadIdx.x;
    const ps_term *head = op.terms + blockIdx.x;
    if (four >= n_fours || !__ldg(&head->is_first))
        return;
    float4 *y = (float4 *)op.y + (size_t)__ldg(&head->target) * n_fours + four;
    float4 sum = *y;
    for (uint32_t i = blockIdx.x; i != PS_END_OF_CHAIN; i = __ldg(&op.terms[i].next))
        sum = add_scaled(sum, __ldg((const float4 *)op.x + (size_t)i * n_fours + four),
                         __ldg(&op.terms[i].weight));
    *y = sum;
}

} // namespace

cudaError_t ps_cuda_launch_combine(cudaStream_t stream, const ps_combine_op *op)
{
    const dim3 grid(op->n_terms, blocks_for(op->width / 4, COMBINE_THREADS));
    return launch(stream, combine, grid, COMBINE_THREADS, *op);
}
