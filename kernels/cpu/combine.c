#include <math.h>

#include "kernels/cpu/kernels.h"

enum { STRIP = 512 }; /* values of a row of y: they stay in the first-level cache along a chain */

/* The compiler vectorises this where the instruction set has FMA; elsewhere libm is as exact. */
INLINE void add_scaled(float *restrict y, const float *restrict x, float weight, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] = fmaf(weight, x[i], y[i]);
}

/* An item is one stretch of one term, and a chain's first does the work of all. Items run through
 * the terms first, so threads get even shares even if the chains all begin close together. */
static void combine_stretches(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_combine_op op = *(const ps_combine_op *)job;
    for (uint32_t item = first; item < end; item++) {
        const size_t head = item % op.n_terms, start = (size_t)(item / op.n_terms) * STRIP;
        if (op.terms[head].previous - op.first_term < op.n_terms)
            continue;
        float *y = op.y + (size_t)op.terms[head].target * op.width + start;
        for (size_t i = head; i < op.n_terms; i = op.terms[i].next - op.first_term)
            add_scaled(y, op.x + i * op.width + start, op.terms[i].weight,
                       PS_MIN(STRIP, op.width - start));
    }
}

void ISA(combine)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_combine_op *op = &any->combine;
    ps_pool_run(context->pool, combine_stretches, op,
                op->n_terms * (uint32_t)ps_div_up(op->width, STRIP), grain_for(STRIP));
}
