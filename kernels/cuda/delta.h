/* The launchers of the delta rule's kernels for runs. Each queues one launch. */
#pragma once

#include "base/paths.h"
#include "kernels/cuda/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The runs are in the device's memory, so each kernel picks out its own by their lengths. Those at
 * the steps of rows (see paths.h) whose bits are set in `chunk_steps` go in chunks. */

/* Finishes the other runs, row by row, for some of the heads. */
cudaError_t ps_cuda_launch_step_runs(cudaStream_t stream, const ps_delta_op *op,
                                     ps_cuda_delta_work work, uint32_t chunk_steps,
                                     uint32_t first_head, uint32_t n_heads);
/* Fills `mixes` and `decays`. */
cudaError_t ps_cuda_launch_solve_chunks(cudaStream_t stream, const ps_delta_op *op,
                                        ps_cuda_delta_work work, uint32_t chunk_steps);
/* Finishes the runs that go in chunks. */
cudaError_t ps_cuda_launch_scan_runs(cudaStream_t stream, const ps_delta_op *op,
                                     ps_cuda_delta_work work, uint32_t chunk_steps);

#ifdef __cplusplus
}
#endif
