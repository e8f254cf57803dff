/* Delta-net layers: which kernels run, and what they hand on in the workspace. */
#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"

/* Offsets into the workspace. */
typedef struct {
    size_t heads, gates, mixes, decays;
    size_t bytes;
} delta_layout;

static bool is_long(uint32_t n_rows)
{
    return n_rows > PS_CUDA_SHORT_RUN;
}

static delta_layout lay_out_delta(ps_delta_shape shape, size_t n_rows, bool has_chunks)
{
    const size_t n_gates = n_rows * shape.n_heads;
    const size_t n_mixes = has_chunks ? n_gates : 0;
    delta_layout layout = {0};
    layout.heads = ps_cuda_carve(&layout.bytes, n_rows * PS_DELTA_CHANNELS(shape) * sizeof(float));
    layout.gates = ps_cuda_carve(&layout.bytes, n_gates * sizeof(float2));
    layout.mixes = ps_cuda_carve(&layout.bytes, n_mixes * sizeof(ps_cuda_mix));
    layout.decays = ps_cuda_carve(&layout.bytes, n_mixes * sizeof(float2));
    return layout;
}

size_t ps_cuda_delta_bytes(const ps_op_limits *limits)
{
    return lay_out_delta(limits->delta, limits->n_rows, is_long(limits->n_rows)).bytes;
}

static ps_status find_work(const ps_queue *queue, ps_delta_shape shape, uint32_t n_rows,
                           bool has_chunks, ps_cuda_delta_work *work, ps_error *err)
{
    const delta_layout layout = lay_out_delta(shape, n_rows, has_chunks);
    PS_TRY(ps_cuda_check_room(queue, layout.bytes, err));
    *work = (ps_cuda_delta_work){
        .heads = (float *)(queue->workspace + layout.heads),
        .gates = (float2 *)(queue->workspace + layout.gates),
        .mixes = has_chunks ? (ps_cuda_mix *)(queue->workspace + layout.mixes) : NULL,
        .decays = has_chunks ? (float2 *)(queue->workspace + layout.decays) : NULL,
    };
    return PS_OK;
}

static ps_status launched(cudaError_t code, ps_error *err)
{
    return ps_cuda_check(code, "starting a delta-net layer", err);
}

/* The runs are in the device's memory, so each kernel picks out its own. */
ps_status ps_cuda_delta(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const ps_delta_op *delta = &op->delta;
    if (delta->n_runs == 0)
        return PS_OK;
    const bool has_long = is_long(delta->max_run_rows);
    ps_cuda_delta_work work;
    PS_TRY(find_work(queue, delta->view.shape, delta->rows.n_rows, has_long, &work, err));
    PS_TRY(launched(ps_cuda_launch_convolve_runs(queue->stream, delta, work), err));
    PS_TRY(launched(ps_cuda_launch_delta_step(queue->stream, delta, work), err));
    if (!has_long)
        return PS_OK;
    PS_TRY(launched(ps_cuda_launch_delta_solve(queue->stream, delta, work), err));
    return launched(ps_cuda_launch_delta_scan(queue->stream, delta, work), err);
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
