#include <math.h>

#include "kernels/ref/ref.h"

static void add_chain(const ps_combine_op *op, uint32_t first)
{
    for (size_t i = first; i < op->n_terms; i = op->terms[i].next - op->first_term) {
        float *y = op->y + (size_t)op->terms[i].target * op->width;
        for (size_t j = 0; j < op->width; j++)
            y[j] = fmaf(op->terms[i].weight, op->x[i * op->width + j], y[j]);
    }
}

void ps_ref_combine(const ps_combine_op *op)
{
    for (uint32_t i = 0; i < op->n_terms; i++)
        if (op->terms[i].previous - op->first_term >= op->n_terms)
            add_chain(op, i);
}
