/* Routing: what its kernels hand on in the workspace. */
#include "kernels/cuda/backend.h"

/* Offsets into the workspace. */
typedef struct {
    size_t choices, counts;
    size_t bytes;
} route_layout;

static route_layout lay_out_route(size_t n_rows, size_t n_used)
{
    route_layout layout = {0};
    layout.choices = ps_cuda_carve(&layout.bytes, n_rows * n_used * sizeof(uint2));
    layout.counts =
        ps_cuda_carve(&layout.bytes, ps_div_up(n_rows, PS_CUDA_ROUTE_ROWS) * PS_MAX_ROUTED_EXPERTS);
    return layout;
}

size_t ps_cuda_route_bytes(const ps_op_limits *limits)
{
    return lay_out_route(limits->n_routed_rows, PS_MAX_ROUTED_USED).bytes;
}

ps_status ps_cuda_route(ps_queue *queue, const ps_op *op, ps_error *err)
{
    const route_layout layout = lay_out_route(op->route.n_rows, op->route.n_used);
    PS_TRY(ps_cuda_check_room(queue, layout.bytes, err));
    const ps_cuda_route_work work = {(uint2 *)(queue->workspace + layout.choices),
                                     (uint32_t *)(queue->workspace + layout.counts)};
    return ps_cuda_check(ps_cuda_launch_route(queue->stream, &op->route, work),
                         "routing rows to experts", err);
}
