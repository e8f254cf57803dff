#include "tools/bench/bench.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/spelling.h"
#include "runtime/summary.h"
#include "tools/bench/state.h"

static bool is_stopping(const ps_bench *b)
{
    return ps_monitor_progress(b->monitor, (ps_progress){"bench", 0, 1, false}, &(ps_error){0}) !=
           PS_OK;
}

/* Adds b->row to the results. `outcome` is the test's, with its cause in `err`: unless the user is
 * stopping us, a failure only becomes part of the row. */
static ps_status publish(ps_bench *b, ps_status outcome, ps_error *err)
{
    if (outcome != PS_OK && is_stopping(b))
        return outcome;
    if (outcome != PS_OK) {
        ps_spelling_apply(err->message, sizeof err->message); /* it may be the CUDA module's */
        ps_result_set_text(b, "error", err->message);
    }
    if (b->lacked_memory || json_array_append(b->rows, b->row))
        return ps_fail_memory(err, "the results");
    if (outcome != PS_OK && !b->n_failed++)
        b->first_failure = *err;
    return ps_bench_write_row(b, err);
}

static bool is_drafted(const ps_bench *b, ps_bench_test test)
{
    return test.n_gen && ps_bench_drafts(b);
}

static uint32_t depth_of(const ps_bench *b, ps_bench_test test, uint32_t asked)
{
    return is_drafted(b, test) && !asked ? b->usual_depth : asked;
}

static ps_status load(ps_bench *b, const ps_bench_test *tests, size_t n_tests, ps_error *err)
{
    ps_workload workload = {
        .n_sequences = b->n_sequences,
        .context = b->params.context == PS_UNSET ? 0 : b->context,
        .logit_rows = b->n_sequences,
        .n_state_slots = b->n_sequences,
    };
    uint32_t longest = PS_MAX(b->depth, 1);
    for (const ps_bench_test *test = tests; test < tests + n_tests; test++) {
        workload.context = PS_MAX(workload.context, b->depth + test->n_prompt + test->n_gen);
        longest = PS_MAX(longest, test->n_prompt);
    }
    const uint64_t n_pages = (uint64_t)b->n_sequences * ps_pages_for(workload.context);
    if (n_pages > PS_MAX_CONTEXT)
        return ps_fail(err, PS_NO_MEMORY, "%u sequences of %u tokens are too many; lower -np",
                       b->n_sequences, workload.context);
    workload.n_kv_pages = (uint32_t)n_pages;
    workload.rows = b->n_sequences * longest;
    const size_t held_bytes = b->session.may_draft ? ps_tokenizer_memory_bytes(b->tokenizer) +
                                                         b->text.capacity * sizeof(int32_t)
                                                   : 0;
    return ps_session_load(&b->session, workload, held_bytes, err);
}

/* After a failure the engine is of no more use, so the remaining tests share its cause. */
static ps_status run_load(ps_bench *b, const ps_bench_test *tests, size_t n_tests, ps_error *err)
{
    if (!n_tests)
        return PS_OK;
    b->session.may_draft = is_drafted(b, tests[0]);
    b->depth = depth_of(b, tests[0], b->depth);
    ps_phases *phases = &b->session.phases;
    *phases = (ps_phases){0};
    ps_status outcome = load(b, tests, n_tests, err);
    ps_bench_driver *driver = NULL;
    if (outcome == PS_OK)
        outcome = ps_bench_driver_create(&driver, b, err);
    ps_status status = PS_OK;
    for (size_t i = 0; status == PS_OK && i < n_tests; i++) {
        ps_timing timing = {0};
        if (outcome == PS_OK)
            outcome = ps_bench_measure(driver, tests[i], &timing, err);
        ps_stats_add(tests[i].n_gen ? &phases->decode : &phases->prefill, &timing.stats);
        ps_result_start(b, tests[i]);
        if (outcome == PS_OK)
            ps_result_add_timing(b, tests[i], &timing);
        if (outcome == PS_OK && b->files.html_path && i == 0 && tests[i].n_prompt)
            ps_result_add_curve(b);
        status = publish(b, outcome, err);
    }
    ps_bench_driver_destroy(driver);
    if (status != PS_OK || outcome != PS_OK)
        return status;
    return ps_summary_write_stats(&b->session, b->files.stats_path, json_object(), err);
}

static ps_status run_peer(ps_bench *b, uint32_t depth, ps_error *err)
{
    ps_bench_test tests[2 * PS_MAX_LIST];
    const size_t n_tests = ps_sweep_tests(b, 1, tests);
    for (size_t i = 0; i < n_tests; i++) {
        b->depth = depth_of(b, tests[i], depth);
        ps_result_start(b, tests[i]);
        const ps_status outcome = ps_peer_measure(b, tests[i], err);
        if (outcome != PS_UNSUPPORTED)
            PS_TRY(publish(b, outcome, err));
    }
    return PS_OK;
}

static ps_status run_all(ps_bench *b, ps_error *err)
{
    for (int turned = 0; turned >= 0;) {
        ps_bench_test tests[2 * PS_MAX_LIST];
        ps_sweep_apply(b);
        const size_t n_tests = ps_sweep_tests(b, b->n_sequences, tests);
        const uint32_t depth = b->depth;
        /* A draft takes room from the weights, so tests that have none get a load of their own. */
        size_t n_plain = 0;
        while (n_plain < n_tests && !is_drafted(b, tests[n_plain]))
            n_plain++;
        PS_TRY(run_load(b, tests, n_plain, err));
        PS_TRY(run_load(b, tests + n_plain, n_tests - n_plain, err));
        ps_session_unload(&b->session);
        turned = ps_sweep_next(b);
        /* The lists that turn faster mean nothing to the peer. */
        if (b->request->peer_path && turned < PS_LIST_RAM_BUDGETS)
            PS_TRY(run_peer(b, depth, err));
    }
    return PS_OK;
}

static ps_status check_request(const ps_bench *b, ps_error *err)
{
    if (b->request->repetitions > PS_MAX_REPETITIONS)
        return ps_fail(err, PS_USAGE, "-r takes at most %d", PS_MAX_REPETITIONS);
    if (b->files.stats_path && b->n_loads > 1)
        return ps_fail(err, PS_USAGE,
                       "--stats describes one load, and the lists make %zu; use -o json instead",
                       b->n_loads);
    const bool drafts = ps_bench_drafts(b);
    if (b->files.text_path && !drafts)
        return ps_fail(err, PS_USAGE,
                       "-f is the text to draft on; give -md or --draft-nodes, or leave it out");
    if (drafts && ps_list_largest(&b->lists[PS_LIST_GENERATIONS]) < 2)
        return ps_fail(err, PS_USAGE,
                       "-md and --draft-nodes apply to generation; give -n 2 or more");
    if (drafts && b->files.stats_path && b->lists[PS_LIST_PROMPTS].count)
        return ps_fail(err, PS_USAGE,
                       "--stats describes one load, and prompts are timed in one without the "
                       "draft; give -p 0");
    return PS_OK;
}

/* Reads the text too, whose length may set a depth. */
static ps_status settle_context(ps_bench *b, ps_error *err)
{
    if (ps_bench_drafts(b))
        PS_TRY(ps_bench_text_read(b, err));
    const ps_bench_test generation = {.n_gen = ps_list_largest(&b->lists[PS_LIST_GENERATIONS])};
    const ps_list *depths = &b->lists[PS_LIST_DEPTHS];
    uint32_t longest = ps_list_largest(depths) + ps_list_largest(&b->lists[PS_LIST_PROMPTS]);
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

static ps_status prepare(ps_bench *b, ps_error *err)
{
    ps_session *session = &b->session;
    PS_TRY(ps_sweep_start(b, err));
    PS_TRY(check_request(b, err));
    if (b->request->peer_path)
        PS_TRY(ps_peer_check(b, err));
    session->need = PS_NEEDS_MODEL;
    PS_TRY(ps_session_open(session, &b->params, b->monitor, err));
    PS_TRY(settle_context(b, err));

    if (session->device->is_host && b->request->lists[PS_LIST_MODES].count > 1)
        ps_monitor_notice(b->monitor, "the modes differ only on a GPU");
    /* A plan for each load would break up the table, whose rows give the placement. */
    const bool has_two_loads = ps_bench_drafts(b) && b->lists[PS_LIST_PROMPTS].count;
    session->starts_cold = true;
    b->params.verbose = b->n_loads == 1 && !has_two_loads;
    if (b->n_loads > 1)
        ps_monitor_notice(b->monitor, "device: %s; %zu loads", session->device->name, b->n_loads);
    return PS_OK;
}

static ps_status run(ps_bench *b, ps_error *err)
{
    PS_TRY(prepare(b, err));
    ps_error later;
    ps_status status = run_all(b, err);
    const ps_status ended = ps_bench_write_end(b, status == PS_OK ? err : &later);
    status = status == PS_OK ? ended : status;
    if (b->files.html_path && json_array_size(b->rows) > b->n_failed) {
        const ps_status saved = ps_bench_write_page(b, status == PS_OK ? err : &later);
        status = status == PS_OK ? saved : status;
    }
    if (status != PS_OK || !b->n_failed)
        return status;
    return ps_fail(err, PS_BAD_INPUT, "%zu of %zu tests failed, %sbecause %s", b->n_failed,
                   json_array_size(b->rows), b->n_failed > 1 ? "the first " : "",
                   b->first_failure.message);
}

ps_status ps_bench_run(const ps_bench_request *request, const penstock_params *params,
                       ps_bench_files files, const ps_monitor *monitor, ps_error *err)
{
    ps_bench b = {request,
                  files,
                  monitor,
                  .params = *params,
                  .rows = json_array(),
                  .curves = json_array(),
                  .notes = json_object()};
    const ps_status status = run(&b, err);
    json_decref(b.row);
    json_decref(b.rows);
    json_decref(b.curves);
    json_decref(b.notes);
    free(b.peer_printed[PS_STDOUT]);
    free(b.peer_printed[PS_STDERR]);
    ps_tokens_free(&b.text);
    ps_tokenizer_destroy(b.tokenizer);
    return ps_session_close(&b.session, status, err);
}
