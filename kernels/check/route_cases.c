/* Routing on the device. Its results have no tolerance, but that any NaN will do for another. */
#include <math.h>
#include <string.h>

#include "base/size.h"
#include "kernels/check/cases.h"
#include "kernels/ref/ref.h"

static float draw_logit(trial *t, route_input input, uint32_t expert, uint32_t n_experts)
{
    static const float tied[] = {-0.0F, 0, 0.25F, -3, -INFINITY, -1};
    static const float spoilt[] = {NAN, INFINITY, -INFINITY};
    if (input == LOGITS_TIED)
        return tied[ps_random_below(&t->random, PS_COUNT(tied))];
    if (input == LOGITS_ALIKE)
        return (float)(expert * 7 % n_experts) + trial_uniform(t, 0.4F);
    if (input == LOGITS_SPOILT && !ps_random_below(&t->random, 2 * n_experts))
        return spoilt[ps_random_below(&t->random, PS_COUNT(spoilt))];
    return trial_uniform(t, input == LOGITS_SPOILT ? 100 : 6);
}

/* The reference shows where they will be. Then the outputs are poisoned again. */
static void allow_any_nan(trial *t, const buffer *terms)
{
    enum { TERM_WORDS = sizeof(ps_term) / sizeof(float) };
    ps_ref_route(&t->op.route);
    for (size_t i = 0; i < terms->bytes / sizeof(ps_term); i++)
        if (isnan(t->op.route.terms[i].weight))
            terms->within[i * TERM_WORDS + offsetof(ps_term, weight) / sizeof(float)] =
                WITHIN_NOT_FINITE;
    for (const buffer *b = t->buffers; b < t->buffers + t->n_buffers; b++)
        if (b->role != INPUT)
            memset(b->data, 0xFF, b->bytes);
}

static void build_route(trial *t, const case_shape *any)
{
    const route_shape *shape = &any->route;
    ps_route_op *op = &t->op.route;
    t->op.kind = PS_OP_ROUTE;
    *op = (ps_route_op){.n_rows = shape->n_rows,
                        .n_experts = shape->n_experts,
                        .n_used = shape->n_used,
                        .ubatch_rows = shape->ubatch_rows,
                        .ubatch_stride = 2 * shape->ubatch_rows,
                        .gating = {shape->renormalises, shape->is_sigmoid,
                                   shape->is_sigmoid ? 2.5F : 1, shape->n_groups,
                                   shape->n_used_groups}};
    if (shape->is_sigmoid)
        trial_add_floats(t, "biases", &op->gating.biases, INPUT, shape->n_experts, 4, 0.3F);
    t->limits.n_routed_rows = shape->n_rows;

    const size_t n_logits = (size_t)shape->n_rows * shape->n_experts;
    const size_t n_picks = (size_t)shape->n_rows * shape->n_used;
    float *logits = trial_add_items(t, "logits", &op->logits, n_logits, 16);
    for (size_t i = 0; i < n_logits; i++)
        logits[i] = draw_logit(t, shape->input, (uint32_t)(i % shape->n_experts), shape->n_experts);
    const buffer *terms =
        trial_add(t, "terms", &op->terms, OUTPUT_F32, n_picks * sizeof(ps_term), 16);
    trial_add(t, "sources", &op->sources, OUTPUT_F32, n_picks * sizeof(uint32_t), 4);
    trial_add(t, "ends", &op->ends, OUTPUT_F32, shape->n_experts * sizeof(uint32_t), 4);
    if (shape->input == LOGITS_TIED || shape->input == LOGITS_SPOILT)
        allow_any_nan(t, terms);
    t->flops = (double)n_logits;
    t->bytes_moved = (double)(n_logits * sizeof(float) + terms->bytes);
}

static const route_shape routes[] = {
    {QUICK, 1, 1, 1, 1},
    {QUICK, 128, 8, 2, 128, true},
    {QUICK, 129, 3, 3, 16},
    {QUICK, 300, 128, 8, 100},
    {QUICK, 140, 512, 16, 64, true},
    {QUICK, 1300, 13, 4, 1024, true, LOGITS_TIED},
    {QUICK, 400, 33, 5, 7, false, LOGITS_ALIKE},
    {QUICK, 200, 30, 6, 200, true, LOGITS_SPOILT},
    {QUICK, 131, 257, 10, 128, false, LOGITS_SPOILT},
    {QUICK, 130, 160, 8, 128, true, .is_sigmoid = true},
    {QUICK, 150, 64, 6, 50, false, LOGITS_SPOILT, true, 32, 5},
    {QUICK, 129, 24, 8, 64, true, LOGITS_TIED, true, 4, 2},
    {WIDE, 2048, 256, 8, 1024, true},
    {WIDE, 32769, 512, 10, 2048, true},
    {WIDE, 16384, 8, 2, 1024, true, LOGITS_ALIKE},
    {BENCH, 2048, 256, 8, 1024, true},
    {BENCH, 16384, 128, 8, 1024, true},
    {BENCH, 32768, 512, 10, 2048, true},
};

void list_route_cases(case_list *list)
{
    for (const route_shape *s = routes; list->is_for_gpu && s < routes + PS_COUNT(routes); s++)
        add_case(list, s->set, build_route, (case_shape){.route = *s},
                 "route/experts=%u/used=%u/rows=%u", s->n_experts, s->n_used, s->n_rows);
}
