/* Times one test on random tokens, as llama-bench does. */
#include <stdlib.h>

#include "base/random.h"
#include "base/size.h"
#include "cli/bench.h"
#include "cli/summary.h"

/* The warm-up is the test itself, so that it touches the same pages, and leaves the rings and the
 * guests as each repetition will find them. Once a generation has shown that a step takes
 * thousands of times longer than a page fault, the rest of it is left out. */
enum { LEAST_WARM_STEPS = 2 };
static const double enough_warmth_seconds = 1;

typedef struct {
    const ps_session *session;
    uint32_t n_sequences;
    ps_row *rows; /* enough for a pass */
    ps_random random;
} driver;

/* Adds `n_each` tokens to every sequence, in as few passes as the plan allows. Each sequence's last
 * one gives logits. */
static ps_status advance(driver *d, uint32_t n_each, ps_tally *tally, ps_error *err)
{
    const ps_session *session = d->session;
    const uint32_t start = ps_engine_length(session->engine, 0);
    const uint64_t total = (uint64_t)d->n_sequences * n_each;
    uint32_t n_rows = 0;
    for (uint64_t i = 0; i < total; i++) {
        const uint32_t nth = (uint32_t)(i % n_each);
        d->rows[n_rows] = (ps_row){
            .token = (int32_t)ps_random_below(&d->random, session->model->shape.dims[PS_DIM_VOCAB]),
            .sequence = (uint32_t)(i / n_each),
            .position = start + nth,
            .parent = nth && n_rows ? (int32_t)n_rows - 1 : PS_NO_PARENT,
            .wants_logits = nth + 1 == n_each,
        };
        if (++n_rows < session->plan.pass_rows && i + 1 < total)
            continue;
        const float *logits;
        PS_TRY(ps_engine_pass(session->engine, d->rows, n_rows, &logits, tally, err));
        n_rows = 0;
    }
    return PS_OK;
}

static ps_status run_once(driver *d, ps_bench_test test, bool is_warm_up, ps_tally *tally,
                          ps_error *err)
{
    for (uint32_t sequence = 0; sequence < d->n_sequences; sequence++)
        ps_engine_roll_back(d->session->engine, sequence, d->session->options->depth);
    PS_TRY(advance(d, test.n_prompt, tally, err));
    for (uint32_t step = 0; step < test.n_gen; step++) {
        if (is_warm_up && step >= LEAST_WARM_STEPS && tally->seconds > enough_warmth_seconds)
            break;
        PS_TRY(advance(d, 1, tally, err));
    }
    return PS_OK;
}

static ps_status measure(driver *d, ps_bench_test test, ps_timing *timing, ps_error *err)
{
    const ps_session *session = d->session;
    const uint32_t depth = session->options->depth;
    ps_engine_expect(session->engine, test.n_prompt ? test.n_prompt : d->n_sequences);
    if (ps_engine_length(session->engine, 0) < depth) /* the load's later tests find it there */
        PS_TRY(advance(d, depth, &(ps_tally){0}, err));
    PS_TRY(run_once(d, test, true, &(ps_tally){0}, err));
    for (uint32_t i = 0; i < session->options->repetitions; i++) {
        ps_tally tally = {0};
        PS_TRY(run_once(d, test, false, &tally, err));
        timing->seconds[i] = ps_summary_seconds(session, &tally);
        ps_tally_add(&timing->tally, &tally);
    }
    return PS_OK;
}

ps_status ps_bench_measure(const ps_session *session, ps_bench_test test, ps_timing *timing,
                           ps_error *err)
{
    driver d = {.session = session,
                .n_sequences = session->options->n_parallel,
                .rows = calloc(session->plan.pass_rows, sizeof *d.rows)};
    const ps_status status =
        d.rows ? measure(&d, test, timing, err) : ps_fail_memory(err, "the rows of a test");
    free(d.rows);
    return status;
}
