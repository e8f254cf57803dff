#include "kernels/ref/ref.h"

void ps_ref_gather(const ps_gather_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++)
        for (size_t i = 0; i < op->width; i++)
            op->y[r * op->width + i] = op->x[(size_t)op->picks[r] * op->width + i];
}
