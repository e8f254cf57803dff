#include <math.h>

#include "kernels/cpu/norm.h"

/* The mean of x - shift, or of its square. */
INLINE float average(const float *x, size_t n, float shift, bool squared)
{
    vf sums = {0};
    size_t i = 0;
    for (; i + WORDS <= n; i += WORDS) {
        const vf v = v_load(x + i) - shift;
        sums += squared ? v * v : v;
    }
    float sum = v_sum(sums);
    for (; i < n; i++)
        sum += squared ? (x[i] - shift) * (x[i] - shift) : x[i] - shift;
    return sum / (float)n;
}

INLINE void norm_row(const ps_norm_op op, size_t r)
{
    const size_t n = op.width;
    const float *x = op.x + r * (n + op.x_gap);
    float *y = op.y + r * (n + op.y_gap);
    const float mean = op.centre ? average(x, n, 0, false) : 0;
    const float scale = op.scale / sqrtf(average(x, n, mean, true) + op.eps);
    const float factor = op.factor ? *op.factor : 1;
    for (size_t i = 0; i < n; i += WORDS) {
        vf v = (v_load_some(x + i, n - i) - mean) * scale;
        if (op.gain)
            v *= v_load_some(op.gain + i, n - i);
        if (op.accumulate)
            v += v_load_some(y + i, n - i);
        else if (op.bias)
            v += v_load_some(op.bias + i, n - i);
        v_store_some(y + i, v * factor, n - i);
    }
}

void ISA(rms_norm)(float *y, const float *x, const float *gain, uint32_t width, float eps,
                   float scale)
{
    norm_row((ps_norm_op){.x = x, .y = y, .gain = gain, .width = width, .eps = eps, .scale = scale},
             0);
}

static void norm_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    for (size_t r = first; r < end; r++)
        norm_row(*(const ps_norm_op *)job, r);
}

void ISA(norm)(const ps_cpu_context *context, const ps_op *op)
{
    ps_pool_run(context->pool, norm_rows, &op->norm, op->norm.n_rows, grain_for(op->norm.width));
}
