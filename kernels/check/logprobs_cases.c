/* Log-probabilities. A device takes the vocabulary in stretches, and must agree with the
 * reference's one pass over all of it. */
#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "kernels/check/cases.h"
#include "kernels/ref/ref.h"

/* Rows take these in turn. */
typedef enum {
    ORDINARY,
    RISING,   /* each logit displaces the peak and one of the top */
    TIED,     /* whole numbers, so the top are all equal */
    SPIKED,   /* one token, and a tail that a float32 sum would lose beside it */
    VAST,     /* beyond exp's range */
    STRIDED,  /* the best are 512 apart, where one thread of a GPU meets them all */
    SPARSE,   /* -infinity but for a few late tokens */
    FALLING,  /* and far below zero, so that padding with zeros would show */
    CONSTANT, /* rounding errors all point one way */
    NONE,     /* all -infinity */
    WITH_NAN,
    WITH_INFINITY,
    ROW_KINDS,
} row_kind;

static float make_logit(trial *t, row_kind kind, uint32_t i, uint32_t n, uint32_t special)
{
    const float noise = trial_uniform(t, 4) + trial_uniform(t, 4), along = (float)i / (float)n;
    const float logits[ROW_KINDS] = {
        [ORDINARY] = noise,
        [RISING] = 3 * along,
        [TIED] = floorf(noise / 3) + 5,
        [SPIKED] = i == special ? 20 : 3.25F,
        [VAST] = 1e4F * noise,
        [STRIDED] = i % 512 == special % 512 ? 9 + floorf(noise) / 16 : noise,
        [SPARSE] = i >= special && i - special < 5 ? noise : -INFINITY,
        [FALLING] = -200 - 30 * along,
        [CONSTANT] = i == special ? 1 : 0.3F,
        [NONE] = -INFINITY,
        [WITH_NAN] = i == special ? NAN : noise,
        [WITH_INFINITY] = i == special ? INFINITY : noise,
    };
    return logits[kind];
}

static void next_stretch(ps_op *op)
{
    op->logprobs.logits += (size_t)op->logprobs.n_rows * op->logprobs.n_tokens;
    op->logprobs.first_token += op->logprobs.n_tokens;
}

/* The first or last of a stretch, none of the vocabulary, or any. */
static uint32_t pick_target(trial *t, const logprobs_shape *shape, uint32_t n)
{
    const uint32_t stretch = ps_random_below(&t->random, shape->n_stretches);
    const uint32_t first = shape->n_before + stretch * shape->n_tokens;
    const uint32_t choices[] = {first, first + shape->n_tokens - 1, n,
                                ps_random_below(&t->random, n)};
    return choices[ps_random_below(&t->random, PS_COUNT(choices))];
}

static void build(trial *t, const case_shape *any)
{
    const logprobs_shape *shape = &any->logprobs;
    ps_logprobs_op *op = &t->op.logprobs;
    t->op.kind = PS_OP_LOGPROBS;
    *op = (ps_logprobs_op){.n_rows = shape->n_rows,
                           .first_token = shape->n_before,
                           .n_tokens = shape->n_tokens,
                           .n_top = shape->n_top};
    t->limits.n_rows = shape->n_rows;
    t->n_sequels = shape->n_stretches - 1;
    t->advance = next_stretch;

    const size_t n_rows = op->n_rows, n_tokens = op->n_tokens;
    const uint32_t n = shape->n_before + shape->n_stretches * op->n_tokens;
    float *logits =
        trial_add_items(t, "logits", &op->logits, shape->n_stretches * n_rows * n_tokens, 4);
    uint32_t *targets = trial_add_items(t, "targets", &op->targets, n_rows, 4);
    buffer *logprobs =
        trial_add(t, "logprobs", &op->logprobs, OUTPUT_F32, n_rows * sizeof(ps_logprobs), 4);
    ps_logprobs *wanted = logprobs->wanted = allocate(logprobs->bytes);

    float *row = allocate(n * sizeof *row);
    for (size_t r = 0; r < n_rows; r++) {
        const uint32_t special = ps_random_below(&t->random, n);
        for (uint32_t i = 0; i < n; i++)
            row[i] = make_logit(t, shape->set == BENCH ? ORDINARY : r % ROW_KINDS, i, n, special);
        for (size_t s = 0; s < shape->n_stretches; s++)
            memcpy(logits + (s * n_rows + r) * n_tokens, row + shape->n_before + s * n_tokens,
                   n_tokens * sizeof *row);
        targets[r] = pick_target(t, shape, n);

        ps_ref_logprobs(&(ps_logprobs_op){row, &targets[r], &wanted[r], 1, 0, n, op->n_top});
        /* In two halves, so that the reference too must carry its sums on. */
        const uint32_t half = shape->n_before / 2;
        if (shape->n_before) {
            ps_ref_logprobs(
                &(ps_logprobs_op){row, &targets[r], &op->logprobs[r], 1, 0, half, op->n_top});
            ps_ref_logprobs(&(ps_logprobs_op){row + half, &targets[r], &op->logprobs[r], 1, half,
                                              shape->n_before - half, op->n_top});
        }
        /* All else is exact. This covers exp, good to 2^-22, and a few roundings of each sum. */
        logprobs->within[(r * sizeof(ps_logprobs) + offsetof(ps_logprobs, total)) / sizeof(float)] =
            isfinite(wanted[r].total) ? 1e-6F * wanted[r].total : WITHIN_NOT_FINITE;
    }
    free(row);
    t->flops = 3.0 * (double)n_rows * op->n_tokens;
    t->bytes_moved = (double)(n_rows * n_tokens * sizeof *row);
}

/* Rows, tokens in a stretch, top, stretches, tokens before. */
static const logprobs_shape cases[] = {
    {QUICK, 12, 1, 20, 1},       {QUICK, 12, 1, 3, 9},          {QUICK, 1, 7, 0, 1},
    {QUICK, 24, 19, 20, 1},      {QUICK, 25, 33, 1, 3, 2},      {QUICK, 12, 257, 20, 2, 5},
    {QUICK, 12, 513, 0, 3, 100}, {QUICK, 13, 1283, 5, 1, 4000}, {QUICK, 12, 12001, 20, 1},
    {WIDE, 12, 65536, 20, 4},    {WIDE, 12, 4099, 2, 63},       {WIDE, 12, 20864, 20, 1, 131072},
    {WIDE, 1024, 61, 4, 1},      {BENCH, 1, 65536, 20, 1},      {BENCH, 128, 65536, 0, 1},
    {BENCH, 128, 65536, 20, 1},  {BENCH, 1024, 4096, 20, 1},
};

void list_logprobs_cases(case_list *list)
{
    for (const logprobs_shape *s = cases; s < cases + PS_COUNT(cases); s++)
        add_case(list, s->set, build, (case_shape){.logprobs = *s},
                 "score/tokens=%u+%ux%u/top=%u/rows=%u", s->n_before, s->n_stretches, s->n_tokens,
                 s->n_top, s->n_rows);
}
