/* The matrix product: quantises x, then shares out panels of weights. */
#include "kernels/cpu/matmul.h"

typedef struct {
    const ps_matmul_op *op;
    x_set *sets;
} matmul_job;

static bool is_quantised(ps_type type)
{
    return ps_quant_find(type)->block_values > 1;
}

static uint32_t count_panels(const ps_product *product)
{
    return (uint32_t)ps_div_up(product->n_out, PANEL);
}

/* Plain loops, which the compiler vectorises. */
INLINE void quantise_group(x_set *set, size_t word, const float *x)
{
    /* Compared as integers, NaN is the largest, so it reaches the scale and the results. */
    int32_t largest_bits = 0;
    for (size_t i = 0; i < 32; i++) {
        const int32_t bits = (int32_t)(ps_float_bits(x[i]) & 0x7FFFFFFF);
        largest_bits = PS_MAX(largest_bits, bits);
    }
    const float largest = ps_float_from_bits(largest_bits);
    const float inverse = largest > 1e-36F ? 127 / largest : 0, scale = largest / 127;

    int8_t codes[32];
    vf sums[2] = {{0}, {0}};
    int32_t rounded[32];
    for (size_t i = 0; i < 32; i += WORDS) {
        const vf shifted = v_load(x + i) * inverse + ROUNDER;
        memcpy(rounded + i, &shifted, sizeof shifted);
        sums[i / 16] += shifted - ROUNDER;
    }
    for (size_t i = 0; i < 32; i++)
        codes[i] = (int8_t)rounded[i];
    for (size_t i = 0; i < 8; i++)
        memcpy(&set->codes[i][4 * word], &codes[4 * i], 4);

    const float first = v_sum(sums[0]), last = v_sum(sums[1]);
    set->scale[word] = scale;
    set->sum[word] = scale * (first + last);
    set->half_sum[0][word] = scale * first;
    set->half_sum[1][word] = scale * last;
}

/* An item is one span of one row. */
static void quantise_spans(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    static const float zeros[32];
    const matmul_job *job = any;
    const ps_matmul_op *op = job->op;
    const uint32_t n_spans = (uint32_t)ps_div_up(op->n_in, SPAN);
    for (uint32_t item = first; item < end; item++) {
        const size_t row = item / n_spans, span = item % n_spans;
        for (size_t group = 0; group < 8; group++) {
            const size_t start = span * SPAN + group * 32;
            quantise_group(&job->sets[(2 * span + group % 2) * op->n_rows + row], group / 2,
                           start < op->n_in ? op->x + row * op->n_in + start : zeros);
        }
    }
}

/* Items run through the panels of each product in turn. */
static void multiply_panels(const void *any, uint32_t first, uint32_t end, uint32_t thread)
{
    (void)thread;
    const matmul_job *job = any;
    for (uint32_t item = first; item < end; item++) {
        const ps_product *product = job->op->products;
        uint32_t index = item;
        for (; index >= count_panels(product); product++)
            index -= count_panels(product);

        panel p = {.op = job->op, .product = product, .sets = job->sets};
        p.row_bytes = ps_quant_bytes(product->type, job->op->n_in);
        p.first_out = index * PANEL;
        p.n_out = PS_MIN(PANEL, product->n_out - p.first_out);
        p.weights = (const uint8_t *)product->weights + p.first_out * p.row_bytes;
        if (is_quantised(product->type))
            ISA(multiply_quant_panel)(&p);
        else
            ISA(multiply_float_panel)(&p);
    }
}

void ISA(matmul)(const ps_cpu_context *context, const ps_op *any)
{
    const ps_matmul_op *op = &any->matmul;
    const matmul_job job = {op, context->workspace};
    uint32_t n_panels = 0;
    bool needs_sets = false;
    for (uint32_t i = 0; i < op->n_products; i++) {
        n_panels += count_panels(&op->products[i]);
        needs_sets |= is_quantised(op->products[i].type);
    }
    if (needs_sets)
        ps_pool_run(context->pool, quantise_spans, &job,
                    op->n_rows * (uint32_t)ps_div_up(op->n_in, SPAN), grain_for(SPAN) / 2);
    ps_pool_run(context->pool, multiply_panels, &job, n_panels,
                grain_for((size_t)op->n_rows * op->n_in));
}

size_t ISA(matmul_workspace_bytes)(const ps_op_limits *limits)
{
    return ps_div_up(limits->n_in, SPAN) * 2 * limits->n_rows * sizeof(x_set);
}
