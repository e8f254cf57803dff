/* The indexer's workspace: the scores of some rows' blocks. Rows take it in rounds. This is plain C
 * without CUDA's headers, since the forecast includes it too. */
#pragma once

#include "base/op.h"
#include "base/size.h"

enum {
    PS_CUDA_INDEX_ROWS = 8, /* that share a read of the keys; a round has at least these */
    /* This also bounds a launch's work: with 64 heads of 256, about 0.2 s of a GTX 1060. */
    PS_CUDA_INDEX_MIB = 32,
};

/* A row's scores. It starts on a line of the cache. */
static inline size_t ps_cuda_index_row_bytes(uint32_t n_slots, uint32_t block_size)
{
    return ps_round_up(n_slots / block_size, 32) * sizeof(float);
}

static inline size_t ps_cuda_index_bytes(uint32_t n_rows, size_t row_bytes)
{
    return PS_MIN(n_rows * row_bytes,
                  PS_MAX(PS_CUDA_INDEX_MIB * PS_MIB, PS_CUDA_INDEX_ROWS * row_bytes));
}

static inline size_t ps_cuda_index_workspace_bytes(const ps_op_limits *limits)
{
    if (!limits->index.n_heads)
        return 0;
    return ps_cuda_index_bytes(limits->n_rows,
                               ps_cuda_index_row_bytes(limits->n_slots, limits->index.block_size));
}
