/* Attention over latents, and with heads above PS_USUAL_HEAD_SIZE. */
#include "kernels/cuda/attend_floats.cuh"
#include "kernels/cuda/attend_fours.cuh"

cudaError_t ps_cuda_launch_attention_large(cudaStream_t stream, const ps_attend_op *op,
                                           ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    return launch_floats<PageWalk, PS_MAX_HEAD_SIZE, 8>(stream, *op, spans, part, n_parts);
}

cudaError_t ps_cuda_launch_attention_large_tensor(cudaStream_t stream, const ps_attend_op *op,
                                                  ps_cuda_spans spans, uint32_t part,
                                                  uint32_t n_parts)
{
    return launch_fours<PageWalk, PS_MAX_HEAD_SIZE, PS_CUDA_LARGE_QUERIES, 1>(stream, *op, spans,
                                                                              part, n_parts);
}
