#include <string.h>

#include "kernels/ref/ref.h"

void ps_ref_head_matmul(const ps_head_matmul_op *op)
{
    const size_t head_bytes = op->n_out * ps_quant_bytes(op->type, op->n_in);
    for (size_t i = 0; i < (size_t)op->n_rows * op->n_heads; i++) {
        const float *x = op->x + i * (op->n_in + op->n_copied);
        float *y = op->y + i * (op->n_out + op->n_copied);
        const uint8_t *weights = (const uint8_t *)op->weights + i % op->n_heads * head_bytes;
        ps_ref_matmul(&(ps_matmul_op){
            x, .n_rows = 1, .n_in = op->n_in, .n_matmuls = 1,
            .matmuls = {{weights, op->type, op->n_out, .y = y, .scale = op->scale}}});
        memcpy(y + op->n_out, x + op->n_in, op->n_copied * sizeof *y);
    }
}
