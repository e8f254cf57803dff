/* Routing: what its kernels hand on in the workspace. */
#include "kernels/cuda/backend.h"

static size_t carve(ps_cuda_route_work *work, void *workspace, size_t n_rows, size_t n_used)
{
    const size_t n_blocks = ps_div_up(n_rows, PS_CUDA_ROUTE_ROWS);
    ps_arena arena = {.base = workspace};
    work->choices = ps_arena_take(&arena, n_rows * n_used * sizeof(uint2));
    work->counts = ps_arena_take(&arena, n_blocks * PS_MAX_ROUTED_EXPERTS);
    return arena.used;
}

size_t ps_cuda_route_bytes(const ps_op_limits *limits)
{
    return carve(&(ps_cuda_route_work){0}, NULL, limits->n_routed_rows, PS_MAX_ROUTED_USED);
}

ps_status ps_cuda_route(ps_queue *queue, const ps_op *op, ps_error *err)
{
    ps_cuda_route_work work;
    const size_t bytes = carve(&work, queue->workspace, op->route.n_rows, op->route.n_used);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    return ps_cuda_check(ps_cuda_launch_route(queue->stream, &op->route, work),
                         "routing rows to experts", err);
}
