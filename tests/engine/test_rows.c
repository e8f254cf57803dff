/* Passes of many sequences and of trees, on a tiny random model: each row's logits must be those
 * of its own path, fed alone. */
#include "tests/support/unit.h"

#include <math.h>

#include "base/random.h"
#include "engine/generate.h"
#include "tests/engine/rig.h"

enum { N_VOCAB = RIG_VOCAB, CONTEXT = RIG_CONTEXT, N_SEQUENCES = 4, MAX_ROWS = 100 };

static int set_up(void **state)
{
    static rig r;
    *state = &r;
    const ps_workload workload = {N_SEQUENCES, CONTEXT, MAX_ROWS, MAX_ROWS - 1, MAX_ROWS, 24};
    const ps_limits limits = {.device_tier = PS_RAM,
                              .budgets[PS_RAM].bytes = PS_GIB,
                              .resident_layers = PS_FILL_BUDGET,
                              .ring_depth = 2};
    rig_open(&r, "llama", NULL, PS_MODE_AUTO, workload);
    rig_load(&r, NULL, &limits, (ps_profile){0});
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
static void draw_rows(ps_row *rows, path *paths, uint32_t n_rows, const path *stored, bool branch,
                      ps_random *random)
{
    int32_t last[N_SEQUENCES] = {PS_NO_PARENT, PS_NO_PARENT, PS_NO_PARENT, PS_NO_PARENT};
    for (uint32_t i = 0, sequence = 1; i < n_rows; i++) {
        if (ps_random_below(random, 8) == 0)
            sequence = 1 + ps_random_below(random, N_SEQUENCES - 1);
        int32_t parent = last[sequence];
        while (branch && parent != PS_NO_PARENT && ps_random_below(random, 3) == 0)
            parent = rows[parent].parent;
        paths[i] = parent == PS_NO_PARENT ? stored[sequence] : paths[parent];
        rows[i] = (ps_row){(int32_t)ps_random_below(random, N_VOCAB), sequence, paths[i].length,
                           parent, ps_random_below(random, 4) > 0};
        paths[i].tokens[paths[i].length++] = rows[i].token;
        last[sequence] = (int32_t)i;
    }
}

static void check_pass(ps_engine *engine, const ps_row *rows, const path *paths, uint32_t n_rows)
{
    static float together[MAX_ROWS][N_VOCAB];
    const float *logits;
    ps_error err;
    assert_ok(ps_engine_pass(engine, rows, n_rows, &logits, &(ps_tally){0}, &err));
    for (uint32_t i = 0; i < n_rows; logits += rows[i++].wants_logits ? N_VOCAB : 0)
        if (rows[i].wants_logits)
            memcpy(together[i], logits, sizeof *together);
    for (uint32_t i = 0; i < n_rows; i++) {
        if (!rows[i].wants_logits)
            continue;
        ps_engine_roll_back(engine, 0, 0);
        assert_ok(ps_generate_feed(engine, paths[i].tokens, paths[i].length, &logits,
                                   &(ps_tally){0}, &err));
        /* Logits are about 1. The order of sums may round a key, held as f16, the other way. */
        for (size_t v = 0; v < N_VOCAB; v++)
            require(fabsf(together[i][v] - logits[v]) < 5e-3F, "row %u: %g, alone %g", i,
                    together[i][v], logits[v]);
    }
}

static void a_row_sees_its_own_path_and_nothing_else(void **state)
{
    ps_engine *engine = ((rig *)*state)->engine;
    static path stored[N_SEQUENCES];
    static path paths[MAX_ROWS];
    ps_row rows[MAX_ROWS];
    ps_random random = {2};
    for (int trial = 0; trial < 40; trial++) {
        const bool branch = trial % 2;
        const uint32_t n_rows = 1 + ps_random_below(&random, MAX_ROWS - 1);
        draw_rows(rows, paths, n_rows, stored, branch, &random);
        check_pass(engine, rows, paths, n_rows);
        for (uint32_t i = 0; !branch && i < n_rows; i++)
            stored[rows[i].sequence] = paths[i];
        for (uint32_t s = 1; s < N_SEQUENCES; s++) { /* frees pages, for others to take */
            const uint32_t kept = ps_random_below(&random, CONTEXT - MAX_ROWS);
            stored[s].length = PS_MIN(stored[s].length, kept);
            ps_engine_roll_back(engine, s, stored[s].length);
        }
    }
}

static void refused_rows_change_nothing(void **state)
{
    ps_engine *engine = ((rig *)*state)->engine;
    static const struct {
        ps_row second;
        ps_status status;
        const char *words;
    } cases[] = {
        {{.token = N_VOCAB}, PS_BAD_INPUT, "token 150"},
        {{.token = -1}, PS_BAD_INPUT, "token -1"},
        {{.sequence = N_SEQUENCES}, PS_USAGE, "sequence 4"},
        {{.parent = 1}, PS_USAGE, "parent"},
        {{.sequence = 1}, PS_USAGE, "parent"},
    };
    ps_row rows[MAX_ROWS];
    const float *logits;
    ps_tally tally = {0};
    ps_error err;
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        rows[0] = (ps_row){.parent = PS_NO_PARENT};
        rows[1] = cases[i].second;
        assert_fails(ps_engine_pass(engine, rows, 2, &logits, &tally, &err), cases[i].status,
                     cases[i].words);
    }
    for (int32_t i = 0; i < MAX_ROWS; i++)
        rows[i] = (ps_row){.position = (uint32_t)i, .parent = i - 1, .wants_logits = true};
    assert_fails(ps_engine_pass(engine, rows, MAX_ROWS, &logits, &tally, &err), PS_USAGE, "logits");
    assert_int_equal(ps_engine_length(engine, 0), 0);
    assert_ok(ps_engine_pass(engine, rows, 90, &logits, &tally, &err));
    assert_fails(ps_engine_pass(engine, rows, 90, &logits, &tally, &err), PS_USAGE, "context");
    assert_int_equal(ps_engine_length(engine, 0), 90);
    assert_int_equal(tally.n_passes, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_row_sees_its_own_path_and_nothing_else, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(refused_rows_change_nothing, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
