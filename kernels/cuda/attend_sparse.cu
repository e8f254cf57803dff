/* Attention over each row's list of slots. */
#include "kernels/cuda/attend_floats.cuh"
#include "kernels/cuda/attend_fours.cuh"

cudaError_t ps_cuda_launch_attention_sparse(cudaStream_t stream, const ps_attend_op *op,
                                            ps_cuda_spans spans, uint32_t part, uint32_t n_parts)
{
    return launch_floats<ListWalk, PS_USUAL_HEAD_SIZE, 4>(stream, *op, spans, part, n_parts);
}

cudaError_t ps_cuda_launch_attention_sparse_tensor(cudaStream_t stream, const ps_attend_op *op,
                                                   ps_cuda_spans spans, uint32_t part,
                                                   uint32_t n_parts)
{
    return launch_fours<ListWalk, PS_USUAL_HEAD_SIZE, PS_CUDA_SPARSE_QUERIES, 3>(stream, *op, spans,
                                                                                 part, n_parts);
}
