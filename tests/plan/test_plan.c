/* What every plan must hold to, on random models and budgets. */
#include "tests/plan/advice.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "plan/cost.h"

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
                  .kv_sizes[PS_CACHE_FULL].bytes =
                      ((uint64_t)ps_random_below(random, 64 << 20) << ps_random_below(random, 6)) /
                      n_layers,
                  .activation_bytes = {has_gpu ? PS_MIB : 0, PS_MIB},
                  .activation_bytes_per_row = {has_gpu ? 512 : 0, 512},
                  .ubatch_bytes = 2 * PS_MIB,
                  .ubatch_rows = 128,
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
        p->units[i] = (ps_unit_size){.bytes = bytes,
                                     .span = span,
                                     .n_macs = 2 * bytes,
                                     .layer = PS_MIN(i / 2, n_layers),
                                     .lane = lane,
                                     .cache = lane ? PS_CACHE_FULL : PS_CACHE_NONE};
        p->span += span;
        p->largest = PS_MAX(p->largest, span);
    }
    for (ps_tier tier = 0; tier < PS_MEMORY_TIERS; tier++) {
        p->limits.budgets[tier].bytes = (uint64_t)(1.3 * ps_random_unit(random) * (double)p->span);
        p->limits.budgets[tier].origin = "drawn";
    }
}

static void check_kv(const ps_plan *plan, const problem *p)
{
    uint32_t n_far = 0;
    uint64_t bytes[2] = {plan->n_kv_staging_slots * plan->kv_staging_slot_bytes,
                         0}; /* near, and far */
    for (uint32_t i = 0; i < p->sizes.n_units; i++) {
        const bool is_far = plan->places[i].has_far_kv;
        const uint64_t kv_sizes = ps_unit_kv_size(&p->sizes, i)->bytes;
        assert_true(!is_far || (kv_sizes && kv_sizes <= plan->kv_staging_slot_bytes));
        n_far += is_far;
        bytes[is_far] += kv_sizes;
    }
    assert_int_equal(n_far, plan->n_far_kv);
    assert_int_equal(n_far > 0, plan->n_kv_staging_slots > 0);
    assert_true(!n_far || (plan->device_tier == PS_VRAM && n_far > plan->n_kv_staging_slots));
    assert_true(plan->bytes[PS_USE_KV][PS_RAM] >= bytes[true]);
    assert_true(plan->bytes[PS_USE_KV][plan->device_tier] >= bytes[false]);
}

static void check_ubatches(const ps_plan *plan, const problem *p)
{
    const ps_sizes *sizes = &p->sizes;
    const uint64_t n_ubatches = ps_div_up(plan->pass_rows, sizes->ubatch_rows);
    uint64_t evicted_bytes = 0;
    for (uint32_t i = 0; i < sizes->n_units; i++)
        evicted_bytes += plan->places[i].is_evictable ? p->units[i].span : 0;
    assert_in_range(plan->pass_rows, PS_MAX(sizes->ubatch_rows, sizes->min_rows), sizes->max_rows);
    assert_in_range(plan->own_ubatches, 1, plan->max_ubatches);
    assert_true(plan->max_ubatches <= n_ubatches);
    const uint64_t borrowed_bytes = (plan->max_ubatches - plan->own_ubatches) * sizes->ubatch_bytes;
    assert_in_range(evicted_bytes, borrowed_bytes, borrowed_bytes + p->largest);
    for (ps_tier tier = plan->device_tier; tier < PS_MEMORY_TIERS; tier++)
        assert_true(plan->bytes[PS_USE_ACTIVATIONS][tier] >=
                    plan->pass_rows * sizes->activation_bytes_per_row[tier] +
                        (tier == PS_VRAM ? plan->own_ubatches : n_ubatches) * sizes->ubatch_bytes);
}

static void budgets_are_kept_and_filled(void **state)
{
    (void)state;
    ps_random random = {1};
    uint32_t n_far = 0;
    uint32_t n_evicting = 0;
    for (int trial = 0; trial < 3000; trial++) {
        problem p;
        ps_plan plan;
        draw_problem(&p, &random, false);
        p.sizes.min_rows = trial % 2 * ps_random_below(&random, p.sizes.max_rows);
        plan_by_advice(&plan, &p.sizes, &p.limits);
        const ps_tier near = p.limits.device_tier;
        uint64_t spans[PS_TIERS] = {0};
        for (uint32_t i = 0; i < p.sizes.n_units; i++) {
            const ps_ring_shape *ring = &plan.rings[near == PS_VRAM ? PS_RING_LINK : PS_RING_CPU];
            const ps_tier home = plan.places[i].home;
            spans[home] += p.units[i].span;
            spans[PS_VRAM] += plan.places[i].is_evictable ? p.units[i].span : 0;
            assert_true(home >= near);
            assert_true(home == near ||
                        ring->lanes[PS_MIN(p.units[i].lane, ring->n_lanes - 1)].slot_bytes >=
                            p.units[i].span);
            /* It would not have fitted nearer. */
            for (ps_tier tier = near + plan.places[i].is_evictable; tier < home; tier++)
                assert_true(ps_plan_total(&plan, tier) + p.units[i].span >
                            p.limits.budgets[tier].bytes);
        }
        for (ps_tier tier = near; tier < PS_MEMORY_TIERS; tier++) {
            assert_true(ps_plan_total(&plan, tier) <= p.limits.budgets[tier].bytes);
            assert_int_equal(plan.bytes[PS_USE_WEIGHTS][tier], spans[tier]);
        }
        check_kv(&plan, &p);
        check_ubatches(&plan, &p);
        n_far += plan.n_far_kv > 0;
        n_evicting += plan.max_ubatches > plan.own_ubatches;
        ps_plan_free(&plan);
    }
    assert_true(n_far > 100 && n_evicting > 100);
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
        plan_by_advice(&plan, &p.sizes, &p.limits);
        assert_int_equal(plan.layers[PS_VRAM], PS_MIN(n_asked, n_layers));
        assert_int_equal(plan.places[p.sizes.n_units - 1].home == PS_VRAM, n_asked > n_layers);
        for (size_t layer = 0, gap = 0; n_asked && layer < n_layers; layer++) {
            gap = plan.places[2 * layer].home == PS_VRAM ? 0 : gap + 1;
            assert_true(gap < ps_div_up(n_layers, n_asked));
        }
        ps_plan_free(&plan);
    }
}

static double between(ps_random *random, double least, double most)
{
    return least * pow(most / least, ps_random_unit(random));
}

/* Every unit's route has the ring that it needs, and the bytes add up. */
static void check_split(const ps_cost_model *model, ps_pass_load load)
{
    const ps_plan *plan = model->plan;
    const ps_split split = ps_cost_best_split(model, load);
    const ps_ring_shape *ring = &plan->rings[split.uses_link ? PS_RING_LINK : PS_RING_CPU];
    uint64_t outside = 0;
    uint64_t ring_residents = 0;
    for (uint32_t i = 0; i < model->sizes->n_units; i++) {
        const ps_unit_size *unit = &model->sizes->units[i];
        const ps_placement placement = ps_placement_of(&plan->places[i], split);
        outside += placement.tier == PS_VRAM ? 0 : unit->bytes;
        ring_residents += plan->places[i].is_ring_resident ? unit->span : 0;
        assert_true(!ps_placement_streams(placement) ||
                    (ring->n_lanes &&
                     ring->lanes[PS_MIN(unit->lane, ring->n_lanes - 1)].slot_bytes >= unit->span));
    }
    const ps_cost cost = ps_cost_of_split(model, load, split);
    assert_int_equal(cost.cpu_bytes + cost.traffic.link_bytes, outside);
    assert_true(plan->mode != PS_MODE_STREAM || !cost.cpu_bytes);
    assert_true(plan->mode != PS_MODE_OFFLOAD || !cost.traffic.link_bytes);
    assert_true(ring_residents <= plan->bytes[PS_USE_RINGS][PS_VRAM]);
}

static void auto_keeps_up_with_the_better_fixed_mode(void **state)
{
    (void)state;
    ps_random random = {3};
    for (int trial = 0; trial < 2000; trial++) {
        problem p;
        draw_problem(&p, &random, false);
        p.limits.device_tier = PS_VRAM;
        p.limits.ring_depth = 2;
        p.sizes.max_rows = p.sizes.ubatch_rows;
        const double cpu_rate = between(&random, 1e10, 2e11);
        const ps_profile profile = {
            .processors = {{.memory_rate = 4e11, .matmul_rate = 2e13},
                           {.memory_rate = cpu_rate, .matmul_rate = between(&random, 1e11, 3e12)}},
            .disk_rate = between(&random, 5e8, 1e10),
            .link_rate = between(&random, 3e9, 5e10),
            .shared_rate = cpu_rate + 5e9,
        };
        const uint32_t n_rows = (uint32_t)between(&random, 1, 128);
        const ps_pass_load load = {n_rows, 1, 1, .mean_slots = 1};
        double seconds[PS_MODES];
        uint64_t on_disk[PS_MODES];
        uint32_t n_far_kv[PS_MODES];
        for (int round = 0; round < 2; round++) { /* the first settles budgets that suit all */
            for (p.limits.mode = 0; p.limits.mode < PS_MODES; p.limits.mode++) {
                ps_plan plan;
                plan_by_advice(&plan, &p.sizes, &p.limits);
                const ps_cost_model model = {&p.sizes, &plan, &profile};
                check_split(&model, load);
                on_disk[p.limits.mode] = ps_plan_total(&plan, PS_DISK);
                n_far_kv[p.limits.mode] = plan.n_far_kv;
                seconds[p.limits.mode] = ps_cost_of_pass(&model, load).seconds;
                for (ps_tier tier = 0; tier < PS_MEMORY_TIERS; tier++)
                    assert_true(ps_plan_total(&plan, tier) <= p.limits.budgets[tier].bytes);
                ps_plan_free(&plan);
            }
        }
        /* A ring can leave less VRAM for KV, which at this depth is as good as unused. */
        require(seconds[PS_MODE_AUTO] <= seconds[PS_MODE_OFFLOAD] ||
                    n_far_kv[PS_MODE_AUTO] > n_far_kv[PS_MODE_OFFLOAD],
                "trial %d", trial);
        /* Ring residents and residents may pack VRAM worse by a unit, and where RAM is short the
         * CPU's ring can leave more on disk. */
        const double packing = (double)p.largest / profile.link_rate;
        require(seconds[PS_MODE_AUTO] <= 1.05 * seconds[PS_MODE_STREAM] + packing ||
                    on_disk[PS_MODE_AUTO] > on_disk[PS_MODE_STREAM],
                "trial %d", trial);
    }
}

static void one_slot_takes_the_sum_and_two_the_larger(void **state)
{
    (void)state;
    problem p;
    ps_random random = {4};
    do
        draw_problem(&p, &random, true);
    while (p.sizes.n_layers < 30);
    p.limits.device_tier = PS_VRAM;
    p.limits.resident_layers = 0;
    p.limits.budgets[PS_VRAM].bytes = p.limits.budgets[PS_RAM].bytes = 100 * PS_GIB;
    const ps_profile profile = {.processors[PS_GPU].memory_rate = 2e10, .link_rate = 1e10};
    for (p.limits.ring_depth = 1; p.limits.ring_depth <= 2; p.limits.ring_depth++) {
        ps_plan plan;
        plan_by_advice(&plan, &p.sizes, &p.limits);
        const ps_cost cost =
            ps_cost_of_pass(&(ps_cost_model){&p.sizes, &plan, &profile}, ps_one_token);
        const double expected = (double)p.span / 1e10 * (p.limits.ring_depth == 1 ? 1.5 : 1);
        assert_true(fabs(cost.seconds / expected - 1) < 1e-9);
        assert_int_equal(ps_cost_bottleneck(&cost), PS_STAGE_LINK);
        ps_plan_free(&plan);
    }
}

/* Many rows of one sequence share what crosses; a row of each of many does not. */
static void far_kv_goes_the_cheaper_way(void **state)
{
    (void)state;
    problem p;
    ps_random random = {5};
    do
        draw_problem(&p, &random, true);
    while (p.sizes.n_layers < 30);
    p.sizes.kv_sizes[PS_CACHE_FULL] =
        (ps_kv_size){256 * PS_MIB, 4 * PS_KIB, 8 * PS_KIB, .kind = PS_CACHE_FULL};
    p.limits = (ps_limits){PS_VRAM,
                           PS_MODE_AUTO,
                           {{p.span + PS_GIB, "", true}, {64 * PS_GIB, "", true}},
                           PS_FILL_BUDGET,
                           .ring_depth = 2};
    ps_profile profile = ps_profile_or_typical((ps_profile){0});
    const ps_pass_load token = {1, 1, 1, 60000, .cached_slots = 60000};
    const ps_pass_load prompt = {128, 1, 1, 60000, .cached_slots = 60000};
    ps_plan plan;
    const ps_cost_model model = {&p.sizes, &plan, &profile};
    plan_by_advice(&plan, &p.sizes, &p.limits);
    assert_int_equal(plan.layers[PS_VRAM], p.sizes.n_layers);
    assert_true(ps_cost_best_split(&model, token).cpu_attends);
    assert_false(ps_cost_best_split(&model, prompt).cpu_attends);

    const double riding = ps_cost_of_pass(&model, prompt).stage_seconds[PS_STAGE_LINK];
    const double far_bytes = 60000.0 * 4 * PS_KIB * plan.n_far_kv;
    assert_true(fabs(riding / (far_bytes / profile.link_rate) - 1) < 1e-9);
    profile.link_rate = 6e10;
    assert_false(ps_cost_best_split(&model, token).cpu_attends);
    ps_plan_free(&plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budgets_are_kept_and_filled),
        cmocka_unit_test(resident_layers_are_as_many_as_asked_and_evenly_spread),
        cmocka_unit_test(auto_keeps_up_with_the_better_fixed_mode),
        cmocka_unit_test(far_kv_goes_the_cheaper_way),
        cmocka_unit_test(one_slot_takes_the_sum_and_two_the_larger),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
