/* Activations. Every step is that of kernels/cuda/activate.cu, so that an expert gives the same
 * bits on a GPU and on a CPU that has FMA. */
#include "kernels/cpu/kernels.h"

enum { ITEM_VALUES = 1024 };

/* Each is x times the logistic function of something: (1 + tanh u) / 2 is that of 2u. */
INLINE vf activate(vf x, vf up, ps_activation function)
{
    const float twice_root_2_over_pi = 1.5957691216F;
    vf z = function == PS_GELU ? twice_root_2_over_pi * x * v_fma(0.044715F * x, x, v_splat(1)) : x;
    if (function == PS_CLAMPED_GLU) {
        /* By comparisons, which let NaN through. */
        const vf limit = v_splat(PS_GLU_LIMIT);
        x = v_select(x > limit, limit, x);
        z = PS_GLU_SLOPE * x;
        up = v_select(up > limit, limit, v_select(up < -limit, -limit, up)) + 1;
    }
    const vf e = v_exp_of_degree((vf)((vu)z | 0x80000000), 7);
    return x * v_select(z < 0, e, v_splat(1)) / (1 + e) * up;
}

static void activate_items(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_activate_op op = *(const ps_activate_op *)job;
    const size_t n = PS_MIN((size_t)end * ITEM_VALUES, op.n);
    for (size_t i = (size_t)first * ITEM_VALUES; i < n; i += WORDS) {
        const vf up = op.up ? v_load_some(op.up + i, n - i) : v_splat(1);
        v_store_some(op.x + i, activate(v_load_some(op.x + i, n - i), up, op.function), n - i);
    }
}

void ISA(activate)(const ps_cpu_context *context, const ps_op *op)
{
    ps_pool_run(context->pool, activate_items, &op->activate,
                (uint32_t)ps_div_up(op->activate.n, ITEM_VALUES), grain_for(ITEM_VALUES) / 2);
}
