/* Routing, against a softmax or a sigmoid in double precision. */
#include "tests/support/unit.h"

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "forward/routing.h"

enum { MOST_ROWS = 12, MOST_EXPERTS = 40 };

typedef struct {
    ps_shape shape;
    uint32_t n_rows, n_experts;
    float logits[MOST_ROWS * MOST_EXPERTS];
    ps_routing routing;
    void *memory;
} subject;

/* Logits are quarters, so that many tie and their differences are exact. Their level would overflow
 * or underflow a plain exponential. */
static void draw_subject(subject *s, ps_random *random)
{
    *s = (subject){.n_rows = 1 + ps_random_below(random, MOST_ROWS),
                   .n_experts = 1 + ps_random_below(random, MOST_EXPERTS)};
    s->shape.n_experts = s->n_experts;
    s->shape.n_used = 1 + ps_random_below(random, s->n_experts);
    s->shape.gating = (ps_gating){ps_random_below(random, 2), .scale = 1};
    const uint32_t n_values = 1 + ps_random_below(random, 100);
    const float level = 200 * ((float)ps_random_below(random, 3) - 1);
    for (uint32_t i = 0; i < s->n_rows * s->n_experts; i++)
        s->logits[i] = level + (float)ps_random_below(random, n_values) / 4;

    ps_arena arena = {0};
    ps_routing_carve(&s->routing, &arena, &s->shape, s->n_rows);
    s->memory = malloc(arena.used);
    require(s->memory, "no memory");
    memset(s->memory, 0xFF, arena.used);
    ps_routing_carve(&s->routing, &(ps_arena){.base = s->memory}, &s->shape, s->n_rows);
}

static uint32_t rank_of(const float *logits, uint32_t n_experts, uint32_t expert)
{
    uint32_t rank = 0;
    for (uint32_t i = 0; i < n_experts; i++)
        rank += logits[i] > logits[expert] || (logits[i] == logits[expert] && i < expert);
    return rank;
}

static void check_choices(const subject *s, size_t row)
{
    const float *logits = s->logits + row * s->n_experts;
    const uint32_t n_used = s->shape.n_used;
    double total = 0;
    for (uint32_t i = 0; i < s->n_experts; i++)
        if (!s->shape.gating.renormalises || rank_of(logits, s->n_experts, i) < n_used)
            total += exp((double)logits[i]);
    for (uint32_t rank = 0; rank < n_used; rank++) {
        const ps_pick choice = s->routing.choices[row * n_used + rank];
        require(choice.index < s->n_experts, "expert %u", choice.index);
        assert_int_equal(rank_of(logits, s->n_experts, choice.index), rank);
        /* Half a step for each sum, and a few for the exponentials and the quotient. */
        const double error = fabs(choice.weight / (exp((double)logits[choice.index]) / total) - 1);
        require(error <= (s->n_experts / 2.0 + 3) * FLT_EPSILON, "off by %g", error);
    }
}

/* They are the choices again, by expert and then by row, and no row has an expert twice. */
static void check_picks(const subject *s)
{
    const uint32_t n_used = s->shape.n_used;
    uint32_t at = 0;
    for (uint32_t expert = 0; expert < s->n_experts; expert++) {
        const uint32_t first = at;
        for (uint32_t i = 0; i < s->n_rows * n_used; i++) {
            const ps_pick pick = {i / n_used, s->routing.choices[i].weight};
            if (s->routing.choices[i].index != expert)
                continue;
            assert_true(at == first || s->routing.picks[at - 1].index < pick.index);
            assert_memory_equal(&s->routing.picks[at++], &pick, sizeof pick);
        }
        assert_int_equal(ps_routing_first(s->routing.ends, expert), first);
        assert_int_equal(ps_routing_count(s->routing.ends, expert), at - first);
    }
    assert_int_equal(at, s->n_rows * n_used);
}

static void rows_get_their_best_experts_and_the_lowest_among_equals(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int trial = 0; trial < 1000; trial++) {
        subject s;
        draw_subject(&s, &random);
        ps_routing_make(&s.routing, &s.shape, s.shape.gating, s.logits, s.n_rows);
        for (uint32_t row = 0; row < s.n_rows; row++)
            check_choices(&s, row);
        check_picks(&s);
        free(s.memory);
    }
}

/* Rules out the experts of all but the best groups. */
static void mask_groups(float *scores, uint32_t n_experts, ps_gating gating)
{
    const uint32_t size = n_experts / gating.n_groups;
    float sums[PS_MAX_EXPERT_GROUPS] = {0};
    for (uint32_t i = 0; i < n_experts; i++)
        if (rank_of(scores + (size_t)(i / size) * size, size, i % size) < 2)
            sums[i / size] += scores[i];
    for (uint32_t i = 0; i < n_experts; i++)
        if (rank_of(sums, gating.n_groups, i / size) >= gating.n_used_groups)
            scores[i] = -INFINITY;
}

static void biases_and_groups_choose_but_only_the_sigmoid_weighs(void **state)
{
    (void)state;
    ps_random random = {4};
    for (int trial = 0; trial < 2000; trial++) {
        const uint32_t n_groups = ps_random_below(&random, 9);
        const uint32_t n_experts = PS_MAX(n_groups, 1) * (2 + ps_random_below(&random, 4));
        const uint32_t n_used = 1 + ps_random_below(&random, n_experts);
        float logits[MOST_EXPERTS], biases[MOST_EXPERTS], scores[MOST_EXPERTS];
        double sigmoids[MOST_EXPERTS];
        const ps_gating gating = {
            trial % 2, true, 2.5F, n_groups, n_groups ? 1 + ps_random_below(&random, n_groups) : 0,
            biases};
        for (uint32_t i = 0; i < n_experts; i++) {
            logits[i] = (float)(16 * ps_random_unit(&random) - 8);
            biases[i] = (float)ps_random_unit(&random) - 0.5F;
            sigmoids[i] = 1 / (1 + exp(-(double)logits[i]));
            scores[i] = (float)sigmoids[i] + biases[i];
        }
        if (n_groups)
            mask_groups(scores, n_experts, gating);
        double total = !gating.renormalises;
        for (uint32_t i = 0; gating.renormalises && i < n_experts; i++)
            total += rank_of(scores, n_experts, i) < n_used ? sigmoids[i] : 0;

        ps_pick best[MOST_EXPERTS] = {0};
        ps_choose_experts(best, n_used, logits, n_experts, gating);
        for (uint32_t rank = 0; rank < n_used; rank++) {
            assert_int_equal(rank_of(scores, n_experts, best[rank].index), rank);
            const double error = best[rank].weight / (2.5 * sigmoids[best[rank].index] / total) - 1;
            require(fabs(error) <= (n_used / 2.0 + 5) * FLT_EPSILON, "off by %g", error);
        }
        (trial % 3 ? biases : logits)[ps_random_below(&random, n_experts)] = NAN;
        ps_choose_experts(best, n_used, logits, n_experts, gating);
        assert_true(isnan(best[0].weight));
    }
}

static void a_logit_that_is_no_number_spoils_its_own_row_alone(void **state)
{
    (void)state;
    ps_random random = {2};
    for (int trial = 0; trial < 1000; trial++) {
        subject s;
        draw_subject(&s, &random);
        const uint32_t spoilt = ps_random_below(&random, s.n_rows);
        for (int i = 0; i <= trial % 3; i++)
            s.logits[spoilt * s.n_experts + ps_random_below(&random, s.n_experts)] =
                ps_random_below(&random, 4) ? NAN : INFINITY;
        ps_routing_make(&s.routing, &s.shape, s.shape.gating, s.logits, s.n_rows);
        for (uint32_t i = 0; i < s.shape.n_used; i++)
            assert_true(isnan(s.routing.choices[spoilt * s.shape.n_used + i].weight));
        for (uint32_t row = 0; row < s.n_rows; row++)
            if (row != spoilt)
                check_choices(&s, row);
        check_picks(&s);
        free(s.memory);
    }
}

static void the_exponential_is_within_a_unit_in_the_last_place(void **state)
{
    (void)state;
    ps_random random = {3};
    for (int trial = 0; trial < 200000; trial++) {
        const float x = (float)(-ps_random_unit(&random) * (trial % 2 ? 85.9 : 2));
        const double error = fabs(ps_portable_exp(x) / exp((double)x) - 1);
        require(error <= FLT_EPSILON, "e^%.9g is off by %g", x, error);
    }
    assert_true(ps_portable_exp(0) == 1 && ps_portable_exp(-INFINITY) == 0);
    assert_true(ps_portable_exp(-200) == 0 && isnan(ps_portable_exp(NAN)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_get_their_best_experts_and_the_lowest_among_equals),
        cmocka_unit_test(biases_and_groups_choose_but_only_the_sigmoid_weighs),
        cmocka_unit_test(a_logit_that_is_no_number_spoils_its_own_row_alone),
        cmocka_unit_test(the_exponential_is_within_a_unit_in_the_last_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
