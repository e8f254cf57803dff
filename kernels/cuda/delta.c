/* Delta-net layers: which kernels run, and what they hand on in the workspace. */
#include "kernels/cuda/backend.h"

/* Rows times heads that one launch takes row by row, for each multiprocessor. A card that drives a
 * display ends any kernel after 2 s. At 2 microseconds for a row of a head, this takes 0.26 s. */
enum { LAUNCH_HEAD_ROWS = 1 << 17 };

static ps_status find_work(const ps_queue *queue, ps_delta_shape shape, uint32_t n_rows,
                           bool has_chunks, ps_cuda_delta_work *work, ps_error *err)
{
    return ps_cuda_check_room(
        queue, ps_cuda_carve_delta(work, queue->workspace, shape, n_rows, has_chunks), err);
}

static ps_status launched(cudaError_t code, ps_error *err)
{
    return ps_cuda_check(code, "starting a delta-net layer", err);
}

/* Heads need nothing of each other, so the bits do not depend on how launches divide them. */
static ps_status step_runs(const ps_queue *queue, const ps_delta_op *op, ps_cuda_delta_work work,
                           uint32_t chunk_steps, ps_error *err)
{
    const size_t n_multiprocessors = ((const ps_cuda_device *)queue->device)->n_multiprocessors;
    const uint32_t n_heads = op->view.shape.n_heads;
    const size_t step =
        PS_MAX(LAUNCH_HEAD_ROWS * n_multiprocessors / PS_MAX(op->rows.n_rows, 1), 1);
    for (size_t first = 0; first < n_heads; first += step)
        PS_TRY(
            launched(ps_cuda_launch_step_runs(queue->stream, op, work, chunk_steps, (uint32_t)first,
                                              (uint32_t)PS_MIN(step, n_heads - first)),
                     err));
    return PS_OK;
}

ps_status ps_cuda_delta(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_delta_op *delta = &op->delta;
    if (delta->n_runs == 0)
        return PS_OK;
    const uint32_t chunk_steps = queue->device->paths.steps[PS_PATH_DELTA_CHUNKS];
    const bool has_chunks = ps_cuda_may_have_chunks(chunk_steps, delta->max_run_rows);
    ps_cuda_delta_work work;
    PS_TRY(find_work(queue, delta->view.shape, delta->rows.n_rows, has_chunks, &work, err));
    PS_TRY(launched(ps_cuda_launch_convolve_runs(queue->stream, delta, work), err));
    PS_TRY(step_runs(queue, delta, work, chunk_steps, err));
    if (!has_chunks)
        return PS_OK;
    PS_TRY(launched(ps_cuda_launch_solve_chunks(queue->stream, delta, work, chunk_steps), err));
    return launched(ps_cuda_launch_scan_runs(queue->stream, delta, work, chunk_steps), err);
}

ps_status ps_cuda_delta_branch(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_delta_branch_op *branch = &op->delta_branch;
    if (branch->n_trees == 0)
        return PS_OK;
    ps_cuda_delta_work work;
    PS_TRY(find_work(queue, branch->view.shape, branch->rows.n_rows, false, &work, err));
    PS_TRY(launched(ps_cuda_launch_convolve_branches(queue->stream, branch, work), err));
    return launched(ps_cuda_launch_delta_branch(queue->stream, branch, work), err);
}

ps_status ps_cuda_delta_keep(ps_queue *queue, const ps_op *op, ps_error *err)
{
    return launched(ps_cuda_launch_delta_keep(queue->stream, &op->delta_keep), err);
}
