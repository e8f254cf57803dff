/* The weighted sum of experts' results. */
#include "kernels/cuda/common.cuh"

namespace
{

constexpr uint32_t COMBINE_THREADS = 128;
/* From so many terms there are blocks to spare, and each takes more of a row. */
constexpr uint32_t MANY_TERMS = 64;

/* The grid has a row of blocks for each term, and only those of a chain's first term stay. A thread
 * carries FOURS times four values of y along the chain, so nothing else touches them. */
template <uint32_t FOURS>
__global__ void __launch_bounds__(COMBINE_THREADS) combine(ps_combine_op op)
{
    const uint32_t n_fours = op.width / 4;
    const uint32_t first = blockIdx.y * FOURS * COMBINE_THREADS + threadIdx.x;
    const ps_term *head = op.terms + blockIdx.x;
    if (first >= n_fours || __ldg(&head->previous) - op.first_term < op.n_terms)
        return;
    float4 *y = (float4 *)op.y + (size_t)__ldg(&head->target) * n_fours;
    /* Past the row's end a thread repeats its first four, so that no branch parts the loads. */
    uint32_t at[FOURS];
    float4 sums[FOURS];
#pragma unroll
    for (uint32_t j = 0; j < FOURS; j++) {
        at[j] = first + j * COMBINE_THREADS < n_fours ? first + j * COMBINE_THREADS : first;
        sums[j] = y[at[j]];
    }
    for (uint32_t i = blockIdx.x; i < op.n_terms; i = __ldg(&op.terms[i].next) - op.first_term) {
        const float4 *x = (const float4 *)op.x + (size_t)i * n_fours;
        const float weight = __ldg(&op.terms[i].weight);
#pragma unroll
        for (uint32_t j = 0; j < FOURS; j++)
            sums[j] = add_scaled(sums[j], __ldg(x + at[j]), weight);
    }
#pragma unroll
    for (uint32_t j = 0; j < FOURS; j++)
        y[at[j]] = sums[j];
}

template <uint32_t FOURS> cudaError_t launch_combine(cudaStream_t stream, const ps_combine_op &op)
{
    const dim3 grid(op.n_terms, blocks_for(op.width / 4, FOURS * COMBINE_THREADS));
    return launch(stream, combine<FOURS>, grid, COMBINE_THREADS, op);
}

} // namespace

cudaError_t ps_cuda_launch_combine(cudaStream_t stream, const ps_combine_op *op)
{
    return op->n_terms < MANY_TERMS ? launch_combine<1>(stream, *op)
                                    : launch_combine<4>(stream, *op);
}
