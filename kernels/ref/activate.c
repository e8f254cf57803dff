#include <math.h>

#include "kernels/ref/ref.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu(double x, double up)
{
    return x * sigmoid(x) * up;
}

static double gelu(double x, double up)
{
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) * up;
}

/* By comparisons, which let NaN through. */
static double clamped_glu(double x, double up)
{
    x = x > PS_GLU_LIMIT ? PS_GLU_LIMIT : x;
    up = fabs(up) > PS_GLU_LIMIT ? copysign(PS_GLU_LIMIT, up) : up;
    return x * sigmoid(PS_GLU_SLOPE * x) * (up + 1);
}

void ps_ref_activate(const ps_activate_op *op)
{
    static double (*const functions[])(double, double) = {
        [PS_SILU] = silu, [PS_GELU] = gelu, [PS_CLAMPED_GLU] = clamped_glu};
    for (size_t i = 0; i < op->n; i++)
        op->x[i] = (float)functions[op->function](op->x[i], op->up ? op->up[i] : 1);
}

void ps_ref_gate(const ps_gate_op *op)
{
    for (size_t r = 0; r < op->n_rows; r++)
        for (size_t i = 0; i < op->width; i++)
            op->x[r * op->width + i] =
                (float)(op->x[r * op->width + i] *
                        sigmoid(op->is_by_row ? op->gates[r] : op->gates[r * op->gate_stride + i]));
}
