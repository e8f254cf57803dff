#include <float.h>
#include <stdlib.h>

#include "kernels/check/matmul_inputs.h"
#include "kernels/check/weights.h"

static void build(trial *t, const case_shape *any)
{
    const head_matmul_shape *s = &any->head_matmul;
    ps_head_matmul_op *op = &t->op.head_matmul;
    t->op.kind = PS_OP_HEAD_MATMUL;
    *op = (ps_head_matmul_op){.type = s->type,
                              .n_rows = s->n_rows,
                              .n_heads = s->n_heads,
                              .n_in = s->n_in,
                              .n_out = s->n_out,
                              .n_copied = s->n_copied};
    t->limits.n_head_rows = s->n_rows;
    t->limits.n_head_in = s->n_heads * s->n_in;

    const size_t n_weight_rows = (size_t)s->n_heads * s->n_out;
    const size_t row_bytes = ps_quant_bytes(s->type, s->n_in);
    const buffer *weights = trial_add(t, "weights", &op->weights, INPUT, n_weight_rows * row_bytes,
                                      t->device->weight_alignment + row_bytes);
    float *lengths = allocate(n_weight_rows * sizeof *lengths);
    weights_fill(&t->random, s->type, weights->data, lengths, n_weight_rows, s->n_in, false);
    if (s->has_scale)
        matmul_add_scales(t, &op->scale, 1);

    const size_t n_inputs = (size_t)s->n_rows * s->n_heads;
    const size_t x_width = s->n_in + s->n_copied, y_width = s->n_out + s->n_copied;
    float *x = trial_add_floats(t, "x", &op->x, INPUT, n_inputs * x_width, 16, 9)->data;
    const buffer *y = trial_add(t, "y", &op->y, OUTPUT_F32, n_inputs * y_width * sizeof *x, 16);
    for (size_t i = 0; i < n_inputs; i++) {
        const float largest = matmul_fill_row(t, x + i * x_width, s->n_in, X_EXACT, i);
        const float share = matmul_tolerance(t, s->type, X_EXACT) * largest;
        for (size_t o = 0; o < s->n_out; o++)
            y->within[i * y_width + o] = share * lengths[i % s->n_heads * s->n_out + o] + FLT_MIN;
    }
    free(lengths);
    t->flops = 2.0 * (double)n_inputs * s->n_in * s->n_out;
    t->bytes_moved = (double)(weights->bytes + n_inputs * (x_width + y_width) * sizeof *x);
}

static void add(case_list *list, head_matmul_shape s)
{
    if (s.n_in % ps_quant_find(s.type)->block_values == 0)
        add_case(list, s.set, build, (case_shape){.head_matmul = s},
                 "head_matmul/%s:%u/in=%u/copied=%u/heads=%u/rows=%u", ps_quant_find(s.type)->name,
                 s.n_out, s.n_in, s.n_copied, s.n_heads, s.n_rows);
}

/* For every type whose blocks fit. */
static const head_matmul_shape shapes[] = {
    {QUICK, .n_rows = 1, 3, 128, 36, 64},
    {QUICK, .n_rows = 3, 2, 256, 12, 0, true},
    {QUICK, .n_rows = 18, 3, 256, 20, 4},
};

static const head_matmul_shape chosen_types[] = {
    {QUICK, PS_Q8_0, 1, 1, 32, 4},         {QUICK, PS_Q8_0, 70, 3, 128, 68, 64, true},
    {QUICK, PS_Q5_0, 9, 2, 192, 40, 64},   {QUICK, PS_IQ4_NL, 33, 2, 96, 132, 8},
    {QUICK, PS_Q4_K, 2, 5, 512, 132},      {QUICK, PS_Q6_K, 131, 2, 512, 8, 0, true},
    {QUICK, PS_Q4_0, 35, 2, 1056, 4, 132}, {QUICK, PS_F16, 70, 3, 128, 68, 64, true},
    {QUICK, PS_BF16, 9, 2, 36, 132, 4},    {QUICK, PS_F32, 2, 2, 16388, 4, 4},
    {WIDE, PS_Q8_0, 5, 128, 128, 512, 64}, {WIDE, PS_Q4_K, 40, 20, 512, 256},
    {WIDE, PS_BF16, 40, 20, 192, 512, 64}, {WIDE, PS_Q5_0, 1024, 5, 128, 12, 64},
};

/* The keys' and the values' matrices in DeepSeek-V3, and then in GLM-4.7-Flash. */
static void add_real_layers(case_list *list, ps_type type, uint32_t n_rows)
{
    add(list, (head_matmul_shape){BENCH, type, n_rows, 128, 128, 512, 64});
    add(list, (head_matmul_shape){BENCH, type, n_rows, 128, 512, 128});
    add(list, (head_matmul_shape){BENCH, type, n_rows, 20, 192, 512, 64});
    add(list, (head_matmul_shape){BENCH, type, n_rows, 20, 512, 256});
}

void list_head_matmul_cases(case_list *list)
{
    for (uint32_t id = 0; id < PS_TYPE_LIMIT; id++) {
        if (!ps_quant_find(id) || !ps_quant_find(id)->decode_block)
            continue;
        for (size_t i = 0; i < PS_COUNT(shapes); i++) {
            head_matmul_shape shape = shapes[i];
            shape.type = (ps_type)id;
            add(list, shape);
        }
    }
    for (size_t i = 0; i < PS_COUNT(chosen_types); i++)
        add(list, chosen_types[i]);
    for (uint32_t n_rows = 1; n_rows <= 128; n_rows *= 128) {
        add_real_layers(list, PS_Q8_0, n_rows);
        add_real_layers(list, PS_F16, n_rows);
    }
}
