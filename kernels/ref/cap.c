#include <math.h>

#include "kernels/ref/ref.h"

void ps_ref_cap(const ps_cap_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++)
        for (float *x = op->x + r * op->stride, *end = x + op->width; x < end; x++)
            *x = (float)(op->limit * tanh((double)*x / op->limit));
}
