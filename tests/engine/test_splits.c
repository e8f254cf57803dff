/* `auto` on the emulated GPU, with rates that make it change its mind from pass to pass: every
 * split, guests coming and going, and wrong guesses, against the CPU alone. */
#include "tests/support/emulated.h"

#include <math.h>

#include "base/random.h"
#include "tests/engine/rig.h"

enum { MAX_ROWS = 24 };

static const ps_workload workload = {1, RIG_CONTEXT, MAX_ROWS, MAX_ROWS, 0, 16};

/* From the least that works, so that a few units fit in each tier. */
static ps_limits draw_limits(const rig *r, ps_random *random)
{
    ps_limits limits = {.device_tier = PS_VRAM,
                        .budgets = {{.origin = ""}, {.origin = ""}},
                        .resident_layers = PS_FILL_BUDGET,
                        .ring_depth = 1 + ps_random_below(random, 2)};
    ps_plan least;
    ps_error err;
    assert_int_equal(ps_plan_make(&least, &r->sizing->sizes, &limits, &err), PS_NO_MEMORY);
    for (ps_tier tier = 0; tier < PS_DISK; tier++)
        limits.budgets[tier].bytes =
            ps_plan_total(&least, tier) +
            (size_t)ps_random_below(random, tier == PS_VRAM ? 6 : 24) * PS_PAGE_BYTES;
    ps_plan_free(&least);
    return limits;
}

typedef struct {
    uint32_t n_streamed, n_offloaded, n_shared, n_surprises;
} census;

static void compare_passes(const rig *subject, const rig *judge, ps_random *random, census *seen)
{
    for (uint32_t length = 0; length + MAX_ROWS <= RIG_CONTEXT;) {
        const uint32_t most = ps_random_below(random, 2) ? 3 : subject->plan.pass_rows;
        const uint32_t n_rows = 1 + ps_random_below(random, most);
        const bool wants_any = ps_random_below(random, 4);
        ps_row rows[MAX_ROWS];
        size_t n_logits = 0;
        for (int32_t i = 0; i < (int32_t)n_rows; i++) {
            rows[i] = (ps_row){(int32_t)ps_random_below(random, RIG_VOCAB), 0, length++, i - 1,
                               wants_any && ps_random_below(random, 3)};
            n_logits += rows[i].wants_logits ? RIG_VOCAB : 0;
        }
        const float *actual;
        const float *wanted;
        ps_tally tally = {0};
        ps_error err;
        assert_ok(ps_engine_pass(subject->engine, rows, n_rows, &actual, &tally, &err));
        assert_ok(ps_engine_pass(judge->engine, rows, n_rows, &wanted, &(ps_tally){0}, &err));
        /* Logits are about 1. Tensor cores take queries as f16. */
        for (size_t i = 0; i < n_logits; i++)
            require(fabsf(actual[i] - wanted[i]) < 2e-2F, "%g, not %g", actual[i], wanted[i]);

        const ps_cost *cost = &tally.predicted;
        assert_int_equal(tally.cpu_bytes, cost->cpu_bytes);
        assert_true(tally.traffic.link_bytes >= cost->traffic.link_bytes);
        assert_true(tally.traffic.disk_bytes >= cost->traffic.disk_bytes);
        seen->n_surprises += tally.traffic.link_bytes > cost->traffic.link_bytes;
        seen->n_streamed += !cost->cpu_bytes;
        seen->n_offloaded += !cost->traffic.link_bytes;
        seen->n_shared += cost->cpu_bytes && cost->traffic.link_bytes;
    }
}

static void every_split_gives_the_cpus_logits(void **state)
{
    (void)state;
    /* The CPU and the link are level at about five rows. */
    const ps_profile profile = {
        .processors = {{.memory_rate = 1e12}, {.memory_rate = 2e7, .product_rate = 2.5e5}},
        .disk_rate = 1e9,
        .link_rate = 1e6,
        .shared_rate = 2e7,
        .handover_seconds = 1e-9};
    const ps_limits ample = {.device_tier = PS_RAM,
                             .budgets[PS_RAM].bytes = PS_GIB,
                             .resident_layers = PS_FILL_BUDGET,
                             .ring_depth = 2};
    ps_device *gpu = open_emulated_gpu();
    ps_random random = {1};
    census seen = {0};
    for (int trial = 0; trial < 24; trial++) {
        const char *arch = trial % 2 ? "llama" : "falcon";
        rig subject;
        rig judge;
        rig_open(&subject, arch, gpu, PS_MODE_AUTO, workload);
        const ps_limits limits = draw_limits(&subject, &random);
        rig_load(&subject, gpu, &limits, profile);
        rig_open(&judge, arch, NULL, PS_MODE_AUTO, workload);
        rig_load(&judge, NULL, &ample, profile);
        compare_passes(&subject, &judge, &random, &seen);
        rig_close(&judge);
        rig_close(&subject);
    }
    gpu->api->close(gpu);
    require(seen.n_streamed > 20 && seen.n_offloaded > 20 && seen.n_shared > 20 &&
                seen.n_surprises > 20,
            "%u streamed, %u offloaded, %u shared, %u surprises", seen.n_streamed, seen.n_offloaded,
            seen.n_shared, seen.n_surprises);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_split_gives_the_cpus_logits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
