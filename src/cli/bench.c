/* penstock bench: prompt and generation rates, for every combination of its lists. */
#include "cli/bench.h"

#include "base/size.h"
#include "cli/commands.h"
#include "cli/summary.h"

typedef struct {
    ps_options options; /* the session's: they hold the present combination */
    ps_session session;
    ps_sweep sweep;
    ps_peer peer;
    uint32_t context; /* of the longest test, or -c */
    json_t *rows, *curves;
    size_t n_failed;
} bench;

/* Takes the row. `outcome` is the test's, with its cause in `err`: unless the user is stopping us,
 * a failure only becomes part of the row. */
static ps_status publish(bench *b, json_t *row, ps_status outcome, ps_error *err)
{
    ps_status status = PS_OK;
    if (outcome != PS_OK && ps_console_signal())
        status = outcome;
    else if (outcome != PS_OK)
        status = ps_result_set(row, &(ps_field){"error", ps_result_plain(err->message)}, 1, err);
    if (status == PS_OK && json_array_append(b->rows, row))
        status = ps_fail_memory(err, "the results");
    json_decref(row);
    PS_TRY(status);
    b->n_failed += outcome != PS_OK;
    return ps_bench_write_row(&b->session, b->rows, err);
}

static ps_status load(bench *b, const ps_bench_test *tests, size_t n_tests, ps_error *err)
{
    const ps_options *options = &b->options;
    ps_workload workload = {
        .n_sequences = options->n_parallel,
        .context = options->context == PS_UNSET ? 0 : b->context,
        .logit_rows = options->n_parallel,
    };
    uint32_t longest = PS_MAX(options->depth, 1);
    for (const ps_bench_test *test = tests; test < tests + n_tests; test++) {
        workload.context = PS_MAX(workload.context, options->depth + test->n_prompt + test->n_gen);
        longest = PS_MAX(longest, test->n_prompt);
    }
    const uint64_t n_pages = (uint64_t)options->n_parallel * ps_pages_for(workload.context);
    if (n_pages > PS_MAX_CONTEXT)
        return ps_fail(err, PS_NO_MEMORY, "%u sequences of %u tokens are too many; lower -np",
                       options->n_parallel, workload.context);
    workload.kept_pages = (uint32_t)n_pages;
    workload.rows = options->n_parallel * longest;
    return ps_session_load(&b->session, workload, 0, err);
}

/* After a failure the engine is of no more use, so the remaining tests share its cause. */
static ps_status run_load(bench *b, ps_error *err)
{
    const ps_session *session = &b->session;
    ps_bench_test tests[2 * PS_MAX_LIST];
    const size_t n_tests = ps_sweep_apply(&b->sweep, &b->options, tests);
    ps_tally tallies[2] = {0}; /* of prompts, and of generation */
    ps_status outcome = load(b, tests, n_tests, err);
    for (size_t i = 0; i < n_tests; i++) {
        ps_timing timing = {0};
        if (outcome == PS_OK)
            outcome = ps_bench_measure(session, tests[i], &timing, err);
        ps_tally_add(&tallies[tests[i].n_gen > 0], &timing.tally);

        json_t *row;
        ps_status status = ps_result_create(&row, session, tests[i], err);
        if (status == PS_OK && outcome == PS_OK)
            status = ps_result_add_timing(row, session, tests[i], &timing, err);
        if (status == PS_OK && outcome == PS_OK && b->options.html_path && i == 0 &&
            tests[i].n_prompt)
            status = ps_result_add_curve(b->curves, row, session, err);
        outcome = status == PS_OK ? outcome : status;
        PS_TRY(publish(b, row, outcome, err));
    }
    if (outcome != PS_OK)
        return PS_OK;
    return ps_summary_write_stats(session, &tallies[0], &tallies[1], json_object(), err);
}

static ps_status run_peer(bench *b, ps_error *err)
{
    ps_bench_test tests[2 * PS_MAX_LIST];
    const size_t n_tests = ps_sweep_peer_tests(&b->sweep, tests);
    for (size_t i = 0; i < n_tests; i++) {
        json_t *row;
        ps_status outcome = ps_result_create(&row, &b->session, tests[i], err);
        if (outcome == PS_OK)
            outcome = ps_peer_measure(&b->peer, row, &b->session, tests[i], err);
        if (outcome == PS_UNSUPPORTED)
            json_decref(row);
        else
            PS_TRY(publish(b, row, outcome, err));
    }
    return PS_OK;
}

static ps_status run_all(bench *b, ps_error *err)
{
    for (int turned = 0; turned >= 0;) {
        PS_TRY(run_load(b, err));
        ps_session_unload(&b->session);
        turned = ps_sweep_next(&b->sweep);
        /* The lists that turn faster mean nothing to the peer. */
        if (b->options.peer_path && turned < PS_LIST_RAM_BUDGETS)
            PS_TRY(run_peer(b, err));
    }
    return PS_OK;
}

static ps_status prepare(bench *b, ps_console *console, ps_error *err)
{
    const ps_options *options = &b->options;
    ps_session *session = &b->session;
    PS_TRY(ps_sweep_start(&b->sweep, &b->options, err));
    if (options->repetitions > PS_MAX_REPETITIONS)
        return ps_fail(err, PS_USAGE, "-r takes at most %d", PS_MAX_REPETITIONS);
    if (options->stats_path && b->sweep.n_loads > 1)
        return ps_fail(err, PS_USAGE,
                       "--stats describes one load, and the lists make %zu; use -o json instead",
                       b->sweep.n_loads);
    if (options->peer_path)
        PS_TRY(ps_peer_start(&b->peer, options, err));
    PS_TRY(ps_session_open(session, options, console, err));
    PS_TRY(ps_session_context(session, b->sweep.longest, &b->context, err));
    if (b->sweep.longest > b->context)
        return ps_fail(
            err, PS_USAGE,
            "a test has %u tokens, and the context is %u; lower -p, -n or -d, or raise -c",
            b->sweep.longest, b->context);

    if (session->device->is_host && options->lists[PS_LIST_MODES].count > 1)
        ps_monitor_notice(&console->monitor, "the modes differ only on a GPU");
    /* A plan for each load would break up the table, whose rows give the placement. */
    session->is_quiet = b->sweep.n_loads > 1;
    if (session->is_quiet)
        ps_monitor_notice(&console->monitor, "device: %s; %zu loads", session->device->name,
                          b->sweep.n_loads);
    b->rows = json_array();
    b->curves = json_array();
    return b->rows && b->curves ? PS_OK : ps_fail_memory(err, "the results");
}

static ps_status fail_rows(const bench *b, ps_error *err)
{
    const char *cause = "";
    for (size_t i = 0; !*cause && i < json_array_size(b->rows); i++)
        cause = ps_result_text(json_array_get(b->rows, i), "error");
    return ps_fail(err, PS_BAD_INPUT, "%zu of %zu tests failed%s %s", b->n_failed,
                   json_array_size(b->rows), b->n_failed > 1 ? ", the first because" : ", because",
                   cause);
}

/* What has been measured is written whatever happened, Ctrl-C too. */
static ps_status run(bench *b, ps_console *console, ps_error *err)
{
    PS_TRY(prepare(b, console, err));
    ps_error later;
    ps_status status = run_all(b, err);
    const ps_status ended =
        ps_bench_write_end(&b->session, b->rows, b->peer.notes, status == PS_OK ? err : &later);
    status = status == PS_OK ? ended : status;
    if (b->options.html_path && json_array_size(b->rows) > b->n_failed) {
        const ps_status saved = ps_bench_write_page(&b->session, b->rows, b->curves, b->peer.notes,
                                                    status == PS_OK ? err : &later);
        status = status == PS_OK ? saved : status;
    }
    return status == PS_OK && b->n_failed ? fail_rows(b, err) : status;
}

ps_status ps_command_bench(const ps_options *options, ps_console *console, ps_error *err)
{
    bench b = {.options = *options};
    const ps_status status = run(&b, console, err);
    json_decref(b.rows);
    json_decref(b.curves);
    json_decref(b.peer.notes);
    return ps_session_close(&b.session, status, err);
}
