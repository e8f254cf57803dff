/* Routing: what its kernels hand on in the workspace. */
#include "kernels/cuda/backend.h"

ps_status ps_cuda_route(ps_queue *queue, const ps_op *op, ps_error *err)
{
    ps_cuda_route_work work;
    const size_t bytes =
        ps_cuda_carve_route(&work, queue->workspace, op->route.n_rows, op->route.n_used);
    PS_TRY(ps_cuda_check_room(queue, bytes, err));
    return ps_cuda_check(ps_cuda_launch_route(queue->stream, &op->route, work),
                         "routing rows to experts", err);
}
