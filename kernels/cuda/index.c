#include "kernels/cuda/backend.h"

ps_status ps_cuda_index_store(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}

ps_status ps_cuda_index_select(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}
