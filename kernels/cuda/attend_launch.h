/* The launchers of attention over latents or large heads, and over lists of slots. */
#pragma once

#include "kernels/cuda/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The queries that share a block's reads of one KV head. */
enum {
    PS_CUDA_FLOAT_QUERIES = 16,  /* in both kernels that work in float32 */
    PS_CUDA_LARGE_QUERIES = 32,  /* on tensor cores, of one group */
    PS_CUDA_SPARSE_QUERIES = 16, /* on tensor cores, of one row */
};

ps_cuda_attention_fn ps_cuda_launch_attention_large, ps_cuda_launch_attention_sparse;
/* These need code for 7.5 or later, and heads in steps of PS_CUDA_TENSOR_HEAD_STEP. */
ps_cuda_attention_fn ps_cuda_launch_attention_large_tensor, ps_cuda_launch_attention_sparse_tensor;

#ifdef __cplusplus
}
#endif
