/* penstock bench: prompt and generation rates, for every combination of its lists. */
#include "cli/bench.h"

#include "base/size.h"
#include "cli/commands.h"
#include "cli/outputs.h"
#include "runtime/summary.h"

typedef struct {
    ps_options options; /* the session's: they hold the present combination */
    ps_session session;
    ps_sweep sweep;
    ps_peer peer;
    ps_bench_text text;
    uint32_t context; /* of the longest test, or -c */
    json_t *rows, *curves, *notes;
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

static bool is_drafted(const bench *b, ps_bench_test test)
{
    return test.n_gen && ps_bench_drafts(&b->options);
}

static uint32_t depth_of(const bench *b, ps_bench_test test, uint32_t asked)
{
    return is_drafted(b, test) && !asked ? b->text.usual_depth : asked;
}

static ps_status load(bench *b, const ps_bench_test *tests, size_t n_tests, ps_error *err)
{
    const ps_options *options = &b->options;
    ps_workload workload = {
        .n_sequences = options->n_parallel,
        .context = options->runtime.context == PS_UNSET ? 0 : b->context,
        .logit_rows = options->n_parallel,
        .n_state_slots = options->n_parallel,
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
    workload.n_kv_pages = (uint32_t)n_pages;
    workload.rows = options->n_parallel * longest;
    const size_t held_bytes = b->session.may_draft ? ps_tokenizer_memory_bytes(b->text.tokenizer) +
                                                         b->text.tokens.capacity * sizeof(int32_t)
                                                   : 0;
    return ps_session_load(&b->session, workload, held_bytes, err);
}

/* After a failure the engine is of no more use, so the remaining tests share its cause. */
static ps_status run_load(bench *b, const ps_bench_test *tests, size_t n_tests, ps_error *err)
{
    if (!n_tests)
        return PS_OK;
    const ps_session *session = &b->session;
    b->session.may_draft = is_drafted(b, tests[0]);
    b->options.depth = depth_of(b, tests[0], b->options.depth);
    ps_stats tallies[2] = {0}; /* of prompts, and of generation */
    ps_status outcome = load(b, tests, n_tests, err);
    for (size_t i = 0; i < n_tests; i++) {
        ps_timing timing = {0};
        if (outcome == PS_OK)
            outcome = ps_bench_measure(session, &b->text, tests[i], &timing, err);
        ps_stats_add(&tallies[tests[i].n_gen > 0], &timing.stats);

        json_t *row;
        ps_status status = ps_result_create(&row, session, tests[i], err);
        if (status == PS_OK && outcome == PS_OK)
            status = ps_result_add_timing(row, session, tests[i], &timing, err);
        if (status == PS_OK && outcome == PS_OK && session->may_draft)
            status = ps_result_add_drafting(row, b->notes, session, &timing, err);
        if (status == PS_OK && outcome == PS_OK && b->options.html_path && i == 0 &&
            tests[i].n_prompt)
            status = ps_result_add_curve(b->curves, row, session, err);
        outcome = status == PS_OK ? outcome : status;
        PS_TRY(publish(b, row, outcome, err));
    }
    if (outcome != PS_OK)
        return PS_OK;
    return ps_summary_write_stats(session, b->options.stats_path, &tallies[0], &tallies[1],
                                  json_object(), err);
}

static ps_status run_peer(bench *b, uint32_t depth, ps_error *err)
{
    ps_bench_test tests[2 * PS_MAX_LIST];
    const size_t n_tests = ps_sweep_peer_tests(&b->sweep, tests);
    for (size_t i = 0; i < n_tests; i++) {
        b->options.depth = depth_of(b, tests[i], depth);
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
        ps_bench_test tests[2 * PS_MAX_LIST];
        const size_t n_tests = ps_sweep_apply(&b->sweep, &b->options, tests);
        const uint32_t depth = b->options.depth;
        /* A draft takes room from the weights, so tests that have none get a load of their own. */
        size_t n_plain = 0;
        while (n_plain < n_tests && !is_drafted(b, tests[n_plain]))
            n_plain++;
        PS_TRY(run_load(b, tests, n_plain, err));
        PS_TRY(run_load(b, tests + n_plain, n_tests - n_plain, err));
        ps_session_unload(&b->session);
        turned = ps_sweep_next(&b->sweep);
        /* The lists that turn faster mean nothing to the peer. */
        if (b->options.peer_path && turned < PS_LIST_RAM_BUDGETS)
            PS_TRY(run_peer(b, depth, err));
    }
    return PS_OK;
}

static ps_status check_drafting(const bench *b, ps_error *err)
{
    const ps_options *options = &b->options;
    const bool drafts = ps_bench_drafts(options);
    if (options->prompt_path && !drafts)
        return ps_fail(err, PS_USAGE,
                       "-f is the text to draft on; give -md or --draft-nodes, or leave it out");
    if (drafts && ps_sweep_largest(&b->sweep, PS_LIST_GENERATIONS) < 2)
        return ps_fail(err, PS_USAGE,
                       "-md and --draft-nodes apply to generation; give -n 2 or more");
    if (drafts && options->stats_path && b->sweep.lists[PS_LIST_PROMPTS].count)
        return ps_fail(err, PS_USAGE,
                       "--stats describes one load, and prompts are timed in one without the "
                       "draft; give -p 0");
    return PS_OK;
}

/* Reads the text too, whose length may set a depth. */
static ps_status settle_context(bench *b, ps_error *err)
{
    const uint32_t depth = ps_sweep_largest(&b->sweep, PS_LIST_DEPTHS);
    if (ps_bench_drafts(&b->options))
        PS_TRY(ps_bench_text_open(&b->text, &b->session, depth,
                                  ps_sweep_largest(&b->sweep, PS_LIST_PARALLELS), err));
    const ps_bench_test generation = {.n_gen = ps_sweep_largest(&b->sweep, PS_LIST_GENERATIONS)};
    uint32_t longest = depth + ps_sweep_largest(&b->sweep, PS_LIST_PROMPTS);
    const ps_list *depths = &b->sweep.lists[PS_LIST_DEPTHS];
    for (size_t i = 0; i < depths->count; i++)
        longest =
            PS_MAX(longest, depth_of(b, generation, depths->items[i].count) + generation.n_gen);
    PS_TRY(ps_session_context(&b->session, longest, &b->context, err));
    if (longest > b->context)
        return ps_fail(
            err, PS_USAGE,
            "a test has %u tokens, and the context is %u; lower -p, -n or -d, or raise -c", longest,
            b->context);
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
    PS_TRY(check_drafting(b, err));
    b->rows = json_array();
    b->curves = json_array();
    b->notes = json_object();
    if (!b->rows || !b->curves || !b->notes)
        return ps_fail_memory(err, "the results");
    if (options->peer_path)
        PS_TRY(ps_peer_start(&b->peer, options, b->notes, err));
    session->need = PS_NEEDS_MODEL;
    PS_TRY(ps_session_open(session, &options->runtime, &console->monitor, err));
    PS_TRY(ps_outputs_check(options, err));
    PS_TRY(settle_context(b, err));

    if (session->device->is_host && options->lists[PS_LIST_MODES].count > 1)
        ps_monitor_notice(&console->monitor, "the modes differ only on a GPU");
    /* A plan for each load would break up the table, whose rows give the placement. */
    const bool has_two_loads = ps_bench_drafts(options) && b->sweep.lists[PS_LIST_PROMPTS].count;
    session->starts_cold = true;
    b->options.runtime.verbose = b->sweep.n_loads == 1 && !has_two_loads;
    if (b->sweep.n_loads > 1)
        ps_monitor_notice(&console->monitor, "device: %s; %zu loads", session->device->name,
                          b->sweep.n_loads);
    return PS_OK;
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
        ps_bench_write_end(&b->session, b->rows, b->notes, status == PS_OK ? err : &later);
    status = status == PS_OK ? ended : status;
    if (b->options.html_path && json_array_size(b->rows) > b->n_failed) {
        const ps_status saved = ps_bench_write_page(&b->session, b->rows, b->curves, b->notes,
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
    json_decref(b.notes);
    ps_bench_text_close(&b.text);
    return ps_session_close(&b.session, status, err);
}
