/* Passes of many sequences and of trees, on a tiny random model: each row's logits must be those
 * of its own path, fed alone, bit for bit. */
#include "tests/support/unit.h"

#include <math.h>

#include "base/random.h"
#include "tests/engine/rig.h"

enum { N_VOCAB = RIG_VOCAB, CONTEXT = RIG_CONTEXT, N_SEQUENCES = RIG_SEQUENCES, MAX_ROWS = 100 };

static int set_up(void **state)
{
    static rig r;
    *state = &r;
    ps_workload workload = rig_workload(CONTEXT, 24);
    workload.tree_rows = workload.tree_slots = MAX_ROWS;
    workload.defers_logits = true;
    workload.logit_rows = CONTEXT - 1;
    rig_start_plain(&r, "llama", workload);
    return 0;
}

static int tear_down(void **state)
{
    rig_close(*state);
    return 0;
}

typedef struct {
    int32_t tokens[CONTEXT];
    uint32_t length;
} path;

/* Gives each row a sequence from 1 and a parent, and extends that one's path by its token. */
static void draw_rows(rig *r, ps_row *rows, path *paths, uint32_t n_rows, const path *stored,
                      bool branch, ps_random *random)
{
    static int32_t parents[N_SEQUENCES][MAX_ROWS];
    uint32_t row_of[N_SEQUENCES][MAX_ROWS];
    int32_t counts[N_SEQUENCES] = {0};
    for (uint32_t i = 0, sequence = 1; i < n_rows; i++) {
        if (ps_random_below(random, 8) == 0)
            sequence = 1 + ps_random_below(random, N_SEQUENCES - 1);
        int32_t parent = counts[sequence] - 1;
        while (branch && parent != PS_NO_PARENT && ps_random_below(random, 3) == 0)
            parent = parents[sequence][parent];
        paths[i] = parent == PS_NO_PARENT ? stored[sequence] : paths[row_of[sequence][parent]];
        rows[i] = (ps_row){(int32_t)ps_random_below(random, N_VOCAB), sequence, paths[i].length,
                           ps_random_below(random, PS_ROW_OUTPUTS),
                           .target = (int32_t)ps_random_below(random, N_VOCAB)};
        paths[i].tokens[paths[i].length++] = rows[i].token;
        parents[sequence][counts[sequence]] = parent;
        row_of[sequence][counts[sequence]++] = i;
        r->trees[sequence] = (ps_pass_sequence){.parents = branch ? parents[sequence] : NULL,
                                                .n_trunk = stored[sequence].length};
    }
}

static void check_pass(rig *r, const ps_row *rows, const path *paths, uint32_t n_rows)
{
    static float together[MAX_ROWS][N_VOCAB];
    static ps_logprobs logprobs[MAX_ROWS];
    ps_pass_results results;
    ps_error err;
    assert_ok(rig_pass(r, rows, n_rows, &results, &(ps_stats){0}, &err));
    for (uint32_t i = 0; i < n_rows; i++) {
        if (rows[i].wants == PS_WANTS_LOGPROBS)
            logprobs[i] = *results.logprobs++;
        if (rows[i].wants != PS_WANTS_LOGITS)
            continue;
        memcpy(together[i], results.logits, sizeof *together);
        results.logits += N_VOCAB;
    }
    for (uint32_t i = 0; i < n_rows; i++) {
        if (rows[i].wants != PS_WANTS_DEFERRED_LOGITS)
            continue;
        assert_ok(
            ps_engine_deferred_logits(r->engine, &i, 1, &results.logits, &(ps_stats){0}, &err));
        memcpy(together[i], results.logits, sizeof *together);
    }
    for (uint32_t i = 0; i < n_rows; i++) {
        const float *alone = rig_logits(r, paths[i].tokens, paths[i].length) +
                             (size_t)(paths[i].length - 1) * N_VOCAB;
        const bool has_logits =
            rows[i].wants == PS_WANTS_LOGITS || rows[i].wants == PS_WANTS_DEFERRED_LOGITS;
        for (size_t v = 0; has_logits && v < N_VOCAB; v++)
            require(ps_float_bits(together[i][v]) == ps_float_bits(alone[v]),
                    "row %u: %a, alone %a", i, together[i][v], alone[v]);
        if (rows[i].wants != PS_WANTS_LOGPROBS)
            continue;
        const double logprob = logprobs[i].target - logprobs[i].peak - logf(logprobs[i].total);
        require(fabs(logprob - rig_logprob(alone, rows[i].target)) < 1e-5, "row %u", i);
    }
}

static void a_row_sees_its_own_path_and_nothing_else(void **state)
{
    rig *r = *state;
    static path stored[N_SEQUENCES];
    static path paths[MAX_ROWS];
    ps_row rows[MAX_ROWS];
    ps_random random = {2};
    for (int trial = 0; trial < 40; trial++) {
        const bool branch = trial % 2;
        const uint32_t n_rows = 1 + ps_random_below(&random, MAX_ROWS - 1);
        draw_rows(r, rows, paths, n_rows, stored, branch, &random);
        check_pass(r, rows, paths, n_rows);
        for (uint32_t i = 0; !branch && i < n_rows; i++)
            stored[rows[i].sequence] = paths[i];
        for (uint32_t s = 1; s < N_SEQUENCES; s++) {
            const uint32_t kv_cache = ps_random_below(&random, CONTEXT - MAX_ROWS);
            stored[s].length = PS_MIN(stored[s].length, kv_cache);
            r->lengths[s] = stored[s].length;
        }
    }
}

static void refused_rows_change_nothing(void **state)
{
    rig *r = *state;
    static const struct {
        ps_row second;
        ps_status status;
        const char *words;
    } cases[] = {
        {{.token = N_VOCAB}, PS_BAD_INPUT, "token 150"},
        {{.token = -1}, PS_BAD_INPUT, "token -1"},
        {{.sequence = N_SEQUENCES}, PS_USAGE, "sequence 4"},
        {{.wants = PS_WANTS_LOGPROBS, .target = N_VOCAB}, PS_USAGE, "probability for token 150"},
    };
    ps_row rows[CONTEXT];
    ps_pass_results results;
    ps_stats stats = {0};
    ps_error err;
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        rows[0] = (ps_row){0};
        rows[1] = cases[i].second;
        assert_fails(rig_pass(r, rows, 2, &results, &stats, &err), cases[i].status, cases[i].words);
    }
    for (int32_t i = 0; i < CONTEXT; i++)
        rows[i] = (ps_row){.position = (uint32_t)i, .wants = PS_WANTS_LOGITS};
    assert_fails(rig_pass(r, rows, CONTEXT, &results, &stats, &err), PS_USAGE, "logits");
    assert_ok(rig_pass(r, rows, 90, &results, &stats, &err));
    assert_fails(rig_pass(r, rows, 90, &results, &stats, &err), PS_USAGE, "beyond");
    r->trees[0] = (ps_pass_sequence){.parents = (int32_t[]){0}, .n_trunk = 90};
    assert_fails(rig_pass(r, rows, 1, &results, &stats, &err), PS_USAGE, "parent");

    static const uint32_t pages[] = {0, RIG_PAGES, PS_TRANSIENT_PAGE};
    static const char *const words[] = {"beyond its sequence's pages", "not exist", "not exist"};
    for (size_t i = 0; i < PS_COUNT(pages); i++) {
        const ps_pass pass = {rows, PS_PAGE_SLOTS + 1, &(ps_pass_sequence){pages + i, .n_pages = 1},
                              .n_sequences = 1};
        assert_fails(ps_engine_pass(r->engine, PS_TARGET, &pass, &results, &stats, &err), PS_USAGE,
                     words[i]);
    }
    assert_int_equal(stats.n_passes, 1);
}

static void states_that_cannot_be_are_refused(void **state)
{
    (void)state;
    static const uint32_t pages[] = {0, 1};
    static const int32_t chain[] = {PS_NO_PARENT};
    static const struct {
        ps_pass_sequence sequence;
        ps_checkpoint checkpoint;
        const char *words;
    } cases[] = {
        {{.state_slot = RIG_SEQUENCES}, {0}, "does not exist"},
        {{.n_stored = 32, .origin = 1}, {0}, "does not exist"},
        {{.n_stored = 5, .origin = RIG_SEQUENCES}, {0}, "where its checkpoint is"},
        {{.state_slot = PS_NO_STATE}, {0}, "no state slot"},
        {{.parents = chain}, {0}, "branches"},
        {{.n_stored = 30}, {0, RIG_SEQUENCES}, "end of a page"},
        {{.n_stored = 31}, {0, 1}, "end of a page"},
    };
    ps_workload workload = rig_workload(8, 0);
    workload.n_checkpoints = 1;
    rig r;
    rig_start_plain(&r, "qwen35", workload);
    ps_pass_results results;
    ps_error err;
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        ps_pass_sequence sequence = cases[i].sequence;
        sequence.pages = pages;
        sequence.n_pages = PS_COUNT(pages);
        const ps_pass pass = {&(ps_row){0},
                              1,
                              &sequence,
                              1,
                              .checkpoints = &cases[i].checkpoint,
                              .n_checkpoints = cases[i].checkpoint.state > 0};
        assert_fails(ps_engine_pass(r.engine, PS_TARGET, &pass, &results, &(ps_stats){0}, &err),
                     PS_USAGE, cases[i].words);
    }
    const ps_row rows[] = {{.sequence = 1}, {.sequence = 0}};
    assert_fails(rig_pass(&r, rows, 2, &results, &(ps_stats){0}, &err), PS_USAGE, "order");
    rig_close(&r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_row_sees_its_own_path_and_nothing_else, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(refused_rows_change_nothing, set_up, tear_down),
        cmocka_unit_test(states_that_cannot_be_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
