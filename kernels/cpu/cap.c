#include "kernels/cpu/kernels.h"

enum { CAPPED_STRIP = 2048 };

/* Near zero, 1 - e would lose the digits that the series keeps. */
INLINE vf tanh_of(vf u)
{
    static const float series[] = {1, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835};
    const vf square = u * u;
    vf sum = v_splat(series[PS_COUNT(series) - 1]);
    UNROLL
    for (int i = PS_COUNT(series) - 2; i >= 0; i--)
        sum = v_fma(sum, square, v_splat(series[i]));
    const vf e = v_exp_of_degree(2 * (vf)((vu)u | 0x80000000), 7);
    const vu magnitude = (vu)((1 - e) / (1 + e));
    return v_select(square < 0.0625F, u * sum, (vf)(magnitude | ((vu)u & 0x80000000)));
}

/* An item is [row][strip]. */
static void cap_strips(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_cap_op op = *(const ps_cap_op *)job;
    const size_t n_strips = ps_div_up(op.width, CAPPED_STRIP);
    const float inverse = 1 / op.limit;
    for (size_t item = first; item < end; item++) {
        const size_t start = item % n_strips * CAPPED_STRIP,
                     n = PS_MIN(CAPPED_STRIP, op.width - start);
        float *x = op.x + item / n_strips * op.stride + start;
        for (size_t i = 0; i < n; i += WORDS)
            v_store_some(x + i, op.limit * tanh_of(v_load_some(x + i, n - i) * inverse), n - i);
    }
}

void ISA(cap)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_cap_op *op = &any->cap;
    ps_pool_run(context->pool, cap_strips, op,
                op->n_rows * (uint32_t)ps_div_up(op->width, CAPPED_STRIP),
                grain_for((size_t)2 * PS_MIN(CAPPED_STRIP, op->width)));
}
