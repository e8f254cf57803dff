/* Norms, activations, gathering and combining. */
#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "tests/kernels/cases.h"

static void build_norm(trial *t, const case_shape *any)
{
    const norm_shape *shape = &any->norm;
    ps_norm_op *op = &t->op.norm;
    t->op.kind = PS_OP_NORM;
    *op = (ps_norm_op){
        .n_rows = shape->n_rows, .width = shape->width, .eps = 1e-5F, .centre = shape->centre};
    t->limits.n_rows = shape->n_rows;

    const size_t n = (size_t)shape->n_rows * shape->width;
    buffer *x =
        trial_add_floats(t, "x", &op->x, shape->in_place ? OUTPUT_F32 : INPUT, n, 16, shape->reach);
    for (size_t i = 0; i < n; i++)
        ((float *)x->data)[i] += shape->shift;
    buffer *y = x;
    if (shape->in_place) {
        x->alias = offsetof(ps_op, norm.y);
        op->y = x->data;
    } else {
        y = trial_add(t, "y", &op->y, OUTPUT_F32, n * sizeof(float), 16);
    }
    trial_add_floats(t, "gain", &op->gain, INPUT, shape->width, t->device->weight_alignment, 2);
    if (shape->bias)
        trial_add_floats(t, "bias", &op->bias, INPUT, shape->width, t->device->weight_alignment, 1);

    /* Outputs are below 8, and rest on float32 sums good to about 2^-20. The mean is only that
     * good as a share of the shift, so a large shift costs digits. */
    for (size_t i = 0; i < n; i++)
        y->within[i] = 8 * 0x1p-20F * (shape->shift > 0 ? 1 + shape->shift / shape->reach : 1);
    t->flops = 4.0 * (double)n;
    t->bytes_moved = 2.0 * (double)y->bytes;
}

static void build_activate(trial *t, const case_shape *any)
{
    const activate_shape *shape = &any->activate;
    ps_activate_op *op = &t->op.activate;
    t->op.kind = PS_OP_ACTIVATE;
    *op = (ps_activate_op){.n = shape->n, .function = shape->function};

    const buffer *x = trial_add_floats(t, "x", &op->x, OUTPUT_F32, op->n, 16, shape->reach);
    if (shape->up)
        trial_add_floats(t, "up", &op->up, INPUT, op->n, 16, 2);
    float *values = x->data;
    values[0] = 0;
    /* The result is x times a factor in [0, 1], which a fast exp or tanh gets to about 2^-20. */
    for (size_t i = 0; i < op->n; i++)
        x->within[i] = 0x1p-18F * fabsf(values[i] * (op->up ? op->up[i] : 1)) + 1e-30F;
    t->flops = 4.0 * shape->n;
    t->bytes_moved = (shape->up ? 3.0 : 2.0) * (double)x->bytes;
}

static void build_gather(trial *t, const case_shape *any)
{
    const gather_shape *shape = &any->gather;
    ps_gather_op *op = &t->op.gather;
    t->op.kind = PS_OP_GATHER;
    *op = (ps_gather_op){.n_rows = shape->n_rows, .width = shape->width};
    t->limits.n_rows = shape->n_rows;

    const size_t width = shape->width, x_rows = shape->n_rows + 5;
    trial_add_floats(t, "x", &op->x, INPUT, x_rows * width, 16, 1);
    const buffer *y = trial_add(t, "y", &op->y, OUTPUT_F32, op->n_rows * width * sizeof(float), 16);
    uint32_t *picks = trial_add(t, "picks", &op->picks, INPUT, op->n_rows * sizeof *picks, 4)->data;
    for (size_t r = 0; r < op->n_rows; r++)
        picks[r] = r ? ps_random_below(&t->random, x_rows) : x_rows - 1;
    t->bytes_moved = 2.0 * (double)y->bytes;
}

/* Chains visit their terms in any order. Some rows of y have none, and no tolerance is set. */
static void build_combine(trial *t, const case_shape *any)
{
    const combine_shape *shape = &any->combine;
    ps_combine_op *op = &t->op.combine;
    t->op.kind = PS_OP_COMBINE;
    *op = (ps_combine_op){.n_terms = shape->n_terms, .width = shape->width};
    t->limits.n_rows = shape->n_terms;

    const size_t n = shape->n_terms, width = shape->width;
    const buffer *x = trial_add_floats(t, "x", &op->x, INPUT, n * width, 16, 4);
    trial_add_floats(t, "y", &op->y, OUTPUT_F32, (shape->n_targets + 2) * width, 16, 1);
    ps_term *terms = trial_add(t, "terms", &op->terms, INPUT, n * sizeof *terms, 16)->data;
    uint32_t *order = allocate(n * sizeof *order);
    for (uint32_t i = 0; i < n; i++) {
        const size_t other = ps_random_below(&t->random, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    ps_term **last = allocate(shape->n_targets * sizeof(ps_term *));
    for (size_t i = 0; i < n; i++) {
        const uint32_t chain = ps_random_below(&t->random, shape->n_targets);
        if (last[chain])
            last[chain]->next = order[i];
        terms[order[i]] = (ps_term){1 + chain, trial_uniform(t, 1), PS_END_OF_CHAIN, !last[chain]};
        last[chain] = &terms[order[i]];
    }
    free(last);
    free(order);
    t->flops = 2.0 * (double)(n * width);
    t->bytes_moved = (double)x->bytes + 2.0 * sizeof(float) * (double)(shape->n_targets * width);
}

static const struct {
    case_set set;
    combine_shape shape;
} combines[] = {
    {QUICK, {1, 1, 4}},      {QUICK, {8, 1, 2048}}, {QUICK, {37, 9, 100}},
    {QUICK, {20, 30, 1028}}, {QUICK, {70, 2, 516}}, {WIDE, {70000, 9000, 4}},
    {WIDE, {64, 8, 14848}},  {BENCH, {8, 1, 2048}}, {BENCH, {1024, 512, 2048}},
};

static const struct {
    case_set set;
    gather_shape shape;
} gathers[] = {
    {QUICK, {1, 4}},    {QUICK, {37, 100}}, {QUICK, {3, 4544}},
    {WIDE, {70000, 4}}, {WIDE, {9, 14848}}, {BENCH, {512, 8192}},
};

static const struct {
    case_set set;
    norm_shape shape;
} norms[] = {
    {QUICK, {1, 4, .reach = 1}},
    {QUICK, {1, 4544, .centre = true, .bias = true, .reach = 1, .shift = 0.5F}},
    {QUICK, {3, 100, .centre = true, .reach = 1, .shift = 300}},
    {QUICK, {5, 576, .reach = 1e6F}},
    {QUICK, {2, 1028, .centre = true, .bias = true, .reach = 1e6F}},
    {QUICK, {70, 128, .in_place = true, .reach = 1, .shift = 1}},
    {QUICK, {33, 8, .bias = true, .in_place = true, .reach = 1e-3F}},
    {QUICK, {9, 772, .centre = true, .in_place = true, .reach = 1e-3F}},
    {QUICK, {2, 64, .reach = 0}},
    {QUICK, {2, 64, .centre = true, .bias = true, .reach = 0}},
    {WIDE, {130, 14848, .centre = true, .bias = true, .reach = 1, .shift = 1}},
    {WIDE, {70000, 16, .in_place = true, .reach = 1}},
    {BENCH, {1, 8192, .reach = 1}},
    {BENCH, {512, 8192, .reach = 1}},
};

static const struct {
    case_set set;
    uint32_t n;
    float reach;
} activations[] = {
    {QUICK, 4, 1},      {QUICK, 1028, 8},  {QUICK, 260, 200},       {QUICK, 100, 1e6F},
    {WIDE, 1000004, 8}, {BENCH, 28672, 8}, {BENCH, 128 * 28672, 8},
};

void list_row_cases(case_list *list)
{
    for (size_t i = 0; i < PS_COUNT(norms); i++) {
        const norm_shape *shape = &norms[i].shape;
        if (norms[i].set == list->set)
            add_case(list, build_norm, (case_shape){.norm = *shape}, "norm/%s/width=%u/rows=%u",
                     shape->centre ? "layer" : "rms", shape->width, shape->n_rows);
    }
    for (size_t i = 0; i < PS_COUNT(gathers); i++) {
        const gather_shape *shape = &gathers[i].shape;
        if (gathers[i].set == list->set)
            add_case(list, build_gather, (case_shape){.gather = *shape}, "gather/width=%u/rows=%u",
                     shape->width, shape->n_rows);
    }
    for (size_t i = 0; i < PS_COUNT(combines); i++) {
        const combine_shape *shape = &combines[i].shape;
        if (combines[i].set == list->set)
            add_case(list, build_combine, (case_shape){.combine = *shape},
                     "combine/width=%u/terms=%u", shape->width, shape->n_terms);
    }
    for (size_t i = 0; i < PS_COUNT(activations); i++) {
        for (int form = 0; form < 4 && activations[i].set == list->set; form++) {
            const activate_shape shape = {activations[i].n, form & 1 ? PS_GELU : PS_SILU, form & 2,
                                          activations[i].reach};
            add_case(list, build_activate, (case_shape){.activate = shape}, "activate/%s%s/n=%u",
                     form & 1 ? "gelu" : "silu", shape.up ? "-gated" : "", shape.n);
        }
    }
}
