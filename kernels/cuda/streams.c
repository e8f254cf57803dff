#include "kernels/cuda/backend.h"

ps_status ps_cuda_cap(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}

ps_status ps_cuda_streams_write(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}

ps_status ps_cuda_streams_read(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}

ps_status ps_cuda_streams_match(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}

ps_status ps_cuda_convolve(ps_queue *queue, const ps_op *op, ps_error *err)
{
    (void)queue, (void)op;
    return ps_fail(err, PS_UNSUPPORTED, "TODO");
}
