#include "kernels/cpu/kernels.h"

static void gather_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_gather_op *op = job;
    const size_t n = op->width;
    for (size_t r = first; r < end; r++)
        memcpy(op->y + r * n, op->x + op->picks[r] * n, n * sizeof(float));
}

void ISA(gather)(const ps_cpu_context *context, const ps_op *op)
{
    ps_pool_run(context->pool, gather_rows, &op->gather, op->gather.n_rows,
                grain_for(op->gather.width));
}
