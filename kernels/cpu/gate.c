#include "kernels/cpu/kernels.h"

static void gate_rows(const void *job, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const ps_gate_op op = *(const ps_gate_op *)job;
    const size_t n = op.width;
    for (size_t r = first; r < end; r++) {
        float *x = op.x + r * n;
        vf factor = v_sigmoid(v_splat(op.is_by_row ? op.gates[r] : 0));
        for (size_t i = 0; i < n; i += WORDS) {
            if (!op.is_by_row)
                factor = v_sigmoid(v_load_some(op.gates + r * op.gate_stride + i, n - i));
            v_store_some(x + i, v_load_some(x + i, n - i) * factor, n - i);
        }
    }
}

void ISA(gate)(const ps_cpu_context *context, const ps_op *op)
{
    ps_pool_run(context->pool, gate_rows, &op->gate, op->gate.n_rows,
                grain_for((size_t)2 * op->gate.width));
}
