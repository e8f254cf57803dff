#include <math.h>

#include "kernels/ref/ref.h"

static double silu(double x)
{
    return x / (1 + exp(-x));
}

static double gelu(double x)
{
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

void ps_ref_activate(const ps_activate_op *op)
{
    double (*const function)(double) = op->function == PS_SILU ? silu : gelu;
    for (size_t i = 0; i < op->n; i++)
        op->x[i] = (float)(function(op->x[i]) * (op->up ? op->up[i] : 1));
}
