/* The indexer's launchers. */
#pragma once

#include "kernels/cuda/index_workspace.h"
#include "kernels/cuda/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Some rows of a ps_index_select_op. */
typedef struct {
    uint32_t first_row, n_rows;
    float *scores; /* [n_rows][stride]; those of a row that lists all of its blocks are not read */
    uint32_t stride;
} ps_cuda_index_round;

cudaError_t ps_cuda_launch_index_store(cudaStream_t stream, const ps_index_store_op *op);
cudaError_t ps_cuda_launch_index_score(cudaStream_t stream, const ps_index_select_op *op,
                                       ps_cuda_index_round round);
cudaError_t ps_cuda_launch_index_list(cudaStream_t stream, const ps_index_select_op *op,
                                      ps_cuda_index_round round);

#ifdef __cplusplus
}
#endif
