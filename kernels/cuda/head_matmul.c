#include "kernels/cuda/backend.h"

ps_status ps_cuda_head_matmul(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}
