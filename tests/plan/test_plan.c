/* What every plan must hold to, on random models and budgets. */
#include "tests/support/unit.h"

#include <stdio.h>

#include "base/random.h"
#include "base/size.h"
#include "plan/plan.h"

enum { MAX_LAYERS = 40, N_OUTPUTS = 3 };

typedef struct {
    ps_unit_size units[2 * MAX_LAYERS + N_OUTPUTS];
    ps_sizes sizes;
    ps_limits limits;
    uint64_t span, largest;
} problem;

static void draw_problem(problem *p, ps_random *random, bool is_uniform)
{
    const uint32_t n_layers = 1 + ps_random_below(random, MAX_LAYERS);
    const bool has_gpu = ps_random_below(random, 3);
    *p = (problem){
        .sizes = {.units = p->units,
                  .n_units = 2 * n_layers + N_OUTPUTS,
                  .n_layers = n_layers,
                  .kv_bytes = ps_random_below(random, 64 << 20),
                  .activation_bytes = {has_gpu ? PS_MIB : 0, PS_MIB},
                  .activation_bytes_per_row = {has_gpu ? 16384 : 0, 16384},
                  .tile_rows = 128,
                  .max_rows = 128 + ps_random_below(random, 20000)},
        .limits = {.device_tier = has_gpu ? PS_VRAM : PS_RAM,
                   .mode = PS_MODE_STREAM,
                   .resident_layers = PS_FILL_BUDGET,
                   .ring_depth = 1 + ps_random_below(random, 3)},
    };
    for (uint32_t i = 0; i < p->sizes.n_units; i++) {
        const uint32_t lane = i < 2 * n_layers && i % 2 == 0;
        const uint64_t bytes =
            (lane ? 20 : 90) * PS_MIB + (is_uniform ? 0 : ps_random_below(random, 20 << 20));
        const uint64_t span = ps_round_up(bytes, PS_PAGE_BYTES);
        p->units[i] = (ps_unit_size){
            .bytes = bytes, .span = span, .layer = PS_MIN(i / 2, n_layers), .lane = lane};
        p->span += span;
        p->largest = PS_MAX(p->largest, span);
    }
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        p->limits.budgets[tier].bytes = (uint64_t)(1.3 * ps_random_unit(random) * (double)p->span);
        p->limits.budgets[tier].origin = "drawn";
    }
}

/* Follows the advice of each refusal, which must be the least that works. */
static void plan_with_advice(ps_plan *plan, problem *p)
{
    ps_error err;
    for (int n_refusals = 0; ps_plan_make(plan, &p->sizes, &p->limits, &err) != PS_OK;) {
        ps_plan_free(plan);
        char size[24];
        char *flag = strstr(err.message, "ram-budget ");
        require(++n_refusals <= PS_DISK && flag && sscanf(flag, "%*s %23s", size) == 1, "%s",
                err.message);
        uint64_t *budget = &p->limits.budgets[flag[-1] == 'v' ? PS_VRAM : PS_RAM].bytes;
        assert_true(ps_size_parse(size, budget));
        *budget -= PS_MIB;
        assert_fails(ps_plan_make(plan, &p->sizes, &p->limits, &err), PS_NO_MEMORY, size);
        ps_plan_free(plan);
        *budget += PS_MIB;
    }
}

static void budgets_are_kept_and_filled(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int trial = 0; trial < 3000; trial++) {
        problem p;
        ps_plan plan;
        draw_problem(&p, &random, false);
        plan_with_advice(&plan, &p);
        const ps_tier near = p.limits.device_tier;
        uint64_t spans[PS_TIERS] = {0};
        for (uint32_t i = 0; i < p.sizes.n_units; i++) {
            const ps_ring_shape *ring = &plan.rings[near == PS_VRAM ? PS_RING_LINK : PS_RING_CPU];
            const ps_tier home = plan.places[i].home;
            spans[home] += p.units[i].span;
            assert_true(home >= near);
            assert_true(home == near ||
                        ring->lanes[PS_MIN(p.units[i].lane, ring->n_lanes - 1)].slot_bytes >=
                            p.units[i].span);
            for (ps_tier tier = near; tier < home; tier++) /* it would not have fitted nearer */
                assert_true(ps_plan_total(&plan, tier) + p.units[i].span >
                            p.limits.budgets[tier].bytes);
        }
        for (ps_tier tier = near; tier < PS_DISK; tier++) {
            assert_true(ps_plan_total(&plan, tier) <= p.limits.budgets[tier].bytes);
            assert_int_equal(plan.bytes[PS_USE_WEIGHTS][tier], spans[tier]);
        }
        assert_in_range(plan.pass_rows, p.sizes.tile_rows, p.sizes.max_rows);
        ps_plan_free(&plan);
    }
}

static void resident_layers_are_as_many_as_asked_and_evenly_spread(void **state)
{
    (void)state;
    ps_random random = {2};
    for (int trial = 0; trial < 1000; trial++) {
        problem p;
        ps_plan plan;
        draw_problem(&p, &random, true);
        const uint32_t n_layers = p.sizes.n_layers;
        const uint32_t n_asked = ps_random_below(&random, n_layers + 3);
        p.limits.device_tier = PS_VRAM;
        p.limits.resident_layers = (int32_t)n_asked;
        plan_with_advice(&plan, &p);
        assert_int_equal(plan.layers[PS_VRAM], PS_MIN(n_asked, n_layers));
        assert_int_equal(plan.places[p.sizes.n_units - 1].home == PS_VRAM, n_asked > n_layers);
        for (size_t layer = 0, gap = 0; n_asked && layer < n_layers; layer++) {
            gap = plan.places[2 * layer].home == PS_VRAM ? 0 : gap + 1;
            assert_true(gap < ps_div_up(n_layers, n_asked));
        }
        ps_plan_free(&plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budgets_are_kept_and_filled),
        cmocka_unit_test(resident_layers_are_as_many_as_asked_and_evenly_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
