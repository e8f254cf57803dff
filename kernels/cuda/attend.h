/* The launchers of the attention kernels. Each queues one launch and returns without waiting. */
#pragma once

#include "kernels/cuda/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* A query is one head of one row. Except in the one-row kernel, a block takes this many queries
     * of one group and one KV head, and reads that head's keys and values once for all of them. */
    PS_CUDA_BLOCK_QUERIES = 64,
    PS_CUDA_NARROW_HEAD = 128, /* the most values of a query that one warp sums on tensor cores */
};

/* Launches only this part of the grid, when it is cut into n_parts equal ones. */
typedef cudaError_t ps_cuda_attention_fn(cudaStream_t stream, const ps_attend_op *op,
                                         ps_cuda_spans spans, uint32_t part, uint32_t n_parts);

ps_cuda_attention_fn ps_cuda_launch_attention_vector, ps_cuda_launch_attention_rows,
    ps_cuda_launch_attention_tensor, ps_cuda_launch_attention_wide;

#ifdef __cplusplus
}
#endif
