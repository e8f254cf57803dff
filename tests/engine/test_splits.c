/* `auto` on the emulated GPU, with rates that make it change its mind from pass to pass: every
 * split, ring residents coming and going, and wrong guesses, against the CPU alone. */
#include "tests/support/emulated.h"

#include <math.h>

#include "base/random.h"
#include "tests/engine/rig.h"

enum { MAX_ROWS = 24 };

typedef struct {
    uint32_t n_streamed, n_offloaded, n_shared, n_surprises;
} census;

static void compare_passes(rig *subject, rig *judge, ps_random *random, census *seen)
{
    for (uint32_t length = 0; length + MAX_ROWS <= RIG_CONTEXT;) {
        const uint32_t most = ps_random_below(random, 2) ? 3 : subject->plan.pass_rows;
        const uint32_t n_rows = 1 + ps_random_below(random, most);
        const bool wants_any = ps_random_below(random, 4);
        ps_row rows[MAX_ROWS];
        size_t n_wanting[PS_ROW_OUTPUTS] = {0};
        for (int32_t i = 0; i < (int32_t)n_rows; i++) {
            rows[i] =
                (ps_row){(int32_t)ps_random_below(random, RIG_VOCAB), 0, length++,
                         wants_any * ps_random_below(random, PS_WANTS_LOGPROBS + 1), .target = i};
            n_wanting[rows[i].wants]++;
        }
        ps_pass_results actual;
        ps_pass_results wanted;
        ps_stats stats = {0};
        ps_error err;
        assert_ok(rig_pass(subject, rows, n_rows, &actual, &stats, &err));
        assert_ok(rig_pass(judge, rows, n_rows, &wanted, &(ps_stats){0}, &err));
        /* Logits are about 1. Tensor cores take queries as f16. */
        for (size_t i = 0; i < n_wanting[PS_WANTS_LOGITS] * RIG_VOCAB; i++)
            require(fabsf(actual.logits[i] - wanted.logits[i]) < 2e-2F, "logit %zu", i);
        for (size_t i = 0; i < n_wanting[PS_WANTS_LOGPROBS]; i++) {
            const ps_logprobs *a = &actual.logprobs[i], *b = &wanted.logprobs[i];
            require(fabsf(a->target - b->target) < 2e-2F &&
                        fabsf(a->total / b->total - 1) < 2e-2F &&
                        fabsf(a->top[PS_MAX_TOP - 1].logit - b->top[PS_MAX_TOP - 1].logit) < 2e-2F,
                    "score %zu", i);
        }

        const ps_cost *cost = &stats.predicted;
        assert_int_equal(stats.cpu_bytes, cost->cpu_bytes);
        assert_true(stats.traffic.link_bytes >= cost->traffic.link_bytes);
        assert_true(stats.traffic.disk_bytes >= cost->traffic.disk_bytes);
        seen->n_surprises += stats.traffic.link_bytes > cost->traffic.link_bytes;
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
        .processors = {{.memory_rate = 1e12}, {.memory_rate = 2e7, .matmul_rate = 2.5e5}},
        .disk_rate = 1e9,
        .link_rate = 1e6,
        .shared_rate = 2e7,
        .handover_seconds = 1e-9};
    const ps_workload workload = rig_workload(MAX_ROWS, 16);
    ps_device *gpu = open_emulated_gpu();
    ps_random random = {1};
    census seen = {0};
    for (int trial = 0; trial < 24; trial++) {
        const char *arch = trial % 2 ? "llama" : "falcon";
        rig subject;
        rig judge;
        rig_open(&subject, arch, gpu, PS_MODE_AUTO, workload);
        const ps_limits limits =
            rig_draw_limits(&subject, PS_MODE_AUTO, &random, (uint32_t[]){8, 24});
        rig_load(&subject, gpu, &limits, profile);
        rig_start_plain(&judge, arch, workload);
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
