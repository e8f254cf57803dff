#include "base/size.h"
#include "kernels/ref/ref.h"

enum {
    SPAN = 256, /* values decoded at once: a whole number of blocks of every type */
    ROWS = 64,  /* rows that share one decoding, which is the slow part */
};

/* sums[r] += weights . x[r] */
static void add_dots(double *sums, ps_type type, const uint8_t *weights, const float *x,
                     size_t n_rows, size_t n_in)
{
    for (size_t start = 0; start < n_in; start += SPAN) {
        const size_t n = PS_MIN(SPAN, n_in - start);
        float w[SPAN];
        ps_quant_decode(type, w, weights + ps_quant_bytes(type, start), n);
        for (size_t r = 0; r < n_rows; r++)
            for (size_t i = 0; i < n; i++)
                sums[r] += (double)w[i] * x[r * n_in + start + i];
    }
}

static void multiply(const ps_matmul_op *op, const ps_matmul *matmul)
{
    const size_t row_bytes = ps_quant_bytes(matmul->type, op->n_in);
    const double scale = matmul->scale ? *matmul->scale : 1;
    for (size_t first = 0; first < op->n_rows; first += ROWS) {
        const size_t n_rows = PS_MIN(ROWS, op->n_rows - first);
        for (size_t o = 0; o < matmul->n_out; o++) {
            double sums[ROWS] = {0};
            add_dots(sums, matmul->type, (const uint8_t *)matmul->weights + o * row_bytes,
                     op->x + first * op->n_in, n_rows, op->n_in);
            for (size_t r = 0; r < n_rows; r++) {
                float *y = &matmul->y[(first + r) * matmul->y_stride + o];
                *y = (float)(scale * sums[r] + (matmul->bias ? matmul->bias[o] : 0) +
                             (matmul->accumulate ? *y : 0));
            }
        }
    }
}

void ps_ref_matmul(const ps_matmul_op *op)
{
    for (uint32_t p = 0; p < op->n_matmuls; p++)
        multiply(op, &op->matmuls[p]);
}

void ps_ref_grouped(const ps_grouped_op *op)
{
    for (uint32_t i = 0; i < op->n_parts; i++)
        ps_ref_matmul(&op->parts[i]);
}

void ps_ref_experts(const ps_experts_op *op)
{
    for (uint32_t row = 0, expert = 0; row < op->n_rows; row++) {
        while (op->ends[expert] <= op->first_pick + row)
            expert++;
        const float *x = op->x + (size_t)(op->sources ? op->sources[row] : row) * op->n_in;
        for (const ps_experts_matmul *p = op->matmuls; p < op->matmuls + op->n_matmuls; p++) {
            const ps_expert_matrix at = p->matrices[expert];
            if (at.weights == PS_ABSENT)
                continue;
            const float *bias = at.bias == PS_ABSENT ? NULL : (const float *)(op->base + at.bias);
            multiply(&(ps_matmul_op){x, .n_rows = 1, .n_in = op->n_in},
                     &(ps_matmul){op->base + at.weights, p->type, p->n_out, bias,
                                  .y = p->y + (size_t)row * p->n_out,
                                  .scale = p->scales ? p->scales + expert : NULL});
        }
    }
}
