/* Times one test on random tokens, as llama-bench does, or with a draft on real text. */
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/size.h"
#include "runtime/summary.h"
#include "tools/bench/state.h"

/* The warm-up is the test itself, so that it touches the same pages, and leaves the rings and the
 * ring residents as each repetition will find them. Once a generation has shown that a step takes
 * thousands of times longer than a page fault, the rest of it is left out. */
enum { LEAST_WARM_STEPS = 2 };
static const double enough_warmth_seconds = 1;

enum { LOOP_TOKENS = 8 };

typedef struct ps_bench_driver {
    const ps_bench *bench;
    bool has_text;
    ps_timing *timing;
    ps_scheduler *scheduler;
    ps_task task;    /* every sequence's, but for the prompt */
    ps_task *tasks;  /* one for each */
    int32_t *tokens; /* their prompts */
    uint32_t n_started;
    ps_random random;
} driver;

/* A sequence's depth is the same in every run of every test, so most of it is found, not computed.
 * Its last token differs, so that a checkpoint is restored before the timing starts. */
static void draw_prompt(driver *d, uint32_t sequence, int32_t *prompt)
{
    const uint32_t n_vocab = d->bench->session.model->shape.n_vocab;
    ps_random lasting = {~(uint64_t)sequence};
    for (uint32_t i = 0; i < d->task.n_prompt; i++)
        prompt[i] =
            (int32_t)ps_random_below(i + 1 < d->bench->depth ? &lasting : &d->random, n_vocab);
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    (void)err;
    driver *d = context;
    *task = NULL;
    if (d->n_started == d->bench->n_sequences)
        return PS_OK;
    const uint32_t sequence = d->n_started++;
    int32_t *prompt = d->tokens + (size_t)sequence * d->task.n_prompt;
    if (d->has_text)
        ps_bench_text_copy(d->bench, sequence, prompt, d->task.n_prompt);
    else
        draw_prompt(d, sequence, prompt);
    d->tasks[sequence] = d->task;
    d->tasks[sequence].prompt = prompt;
    /* The likeliest tokens soon repeat, and so would their experts, which flatters the caches. */
    if (!d->has_text && d->bench->session.model->experts) {
        d->tasks[sequence].sampling.temperature = FLT_MAX;
        d->tasks[sequence].sampling.seed = ps_random_below(&d->random, UINT32_MAX);
    }
    *task = &d->tasks[sequence];
    return PS_OK;
}

/* Before the first run of LOOP_TOKENS that has come before; UINT32_MAX if there is none. */
static uint32_t tokens_before_loop(const int32_t *tokens, uint32_t count)
{
    for (uint32_t at = 1; at + LOOP_TOKENS <= count; at++)
        for (uint32_t earlier = 0; earlier < at; earlier++)
            if (memcmp(tokens + earlier, tokens + at, LOOP_TOKENS * sizeof *tokens) == 0)
                return at;
    return UINT32_MAX;
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    (void)task;
    const driver *d = context;
    if (outcome->failure)
        return ps_fail(err, PS_BAD_INPUT, "%s", outcome->failure->message);
    const uint32_t n_before =
        d->has_text ? tokens_before_loop(outcome->tokens, outcome->n_tokens) : UINT32_MAX;
    d->timing->loops_after = PS_MIN(d->timing->loops_after, n_before);
    return PS_OK;
}

/* So that a prompt's last row gives logits. */
static ps_status see_logits(void *context, const ps_task *task, const float *logits, ps_error *err)
{
    (void)context, (void)task, (void)logits, (void)err;
    return PS_OK;
}

static ps_status run_once(driver *d, bool is_warm_up, ps_stats *stats, ps_error *err)
{
    ps_phases phases = {0};
    d->n_started = 0;
    ps_scheduler_hold(d->scheduler, d->bench->depth);
    PS_TRY(ps_scheduler_run(d->scheduler, &(ps_phases){0}, err));
    ps_scheduler_hold(d->scheduler, UINT32_MAX);
    for (bool is_done = false; !is_done;) {
        PS_TRY(ps_scheduler_step(d->scheduler, &phases, &is_done, err));
        is_done |= is_warm_up && phases.decode.n_passes >= LEAST_WARM_STEPS &&
                   phases.decode.seconds > enough_warmth_seconds;
    }
    ps_scheduler_clear(d->scheduler);
    *stats = phases.prefill;
    ps_stats_add(stats, &phases.decode);
    return PS_OK;
}

ps_status ps_bench_driver_create(ps_bench_driver **out, const ps_bench *b, ps_error *err)
{
    const ps_session *session = &b->session;
    /* The last token that is generated takes no slot. */
    const uint32_t context = session->decided.sizing.workload.context + 1;
    driver *d = *out = calloc(1, sizeof *d);
    if (d) {
        *d = (driver){.bench = b, .has_text = session->may_draft};
        d->tasks = calloc(b->n_sequences, sizeof *d->tasks);
        d->tokens = calloc((size_t)b->n_sequences * context, sizeof *d->tokens);
    }
    if (!d || !d->tasks || !d->tokens)
        return ps_fail_memory(err, "the prompts of the tests");
    const ps_client client = {next_task, finish_task, .see_logits = see_logits, .context = d};
    return ps_session_schedule(&d->scheduler, session, d->has_text ? b->tokenizer : NULL, context,
                               client, err);
}

void ps_bench_driver_destroy(ps_bench_driver *d)
{
    if (!d)
        return;
    ps_scheduler_destroy(d->scheduler);
    free(d->tasks);
    free(d->tokens);
    free(d);
}

ps_status ps_bench_measure(ps_bench_driver *d, ps_bench_test test, ps_timing *timing, ps_error *err)
{
    timing->loops_after = UINT32_MAX;
    d->timing = timing;
    d->task = (ps_task){.n_prompt = d->bench->depth + PS_MAX(test.n_prompt, 1),
                        .max_tokens = test.n_gen,
                        .sampling = {.top_p = 1, .repeat_penalty = 1},
                        .ignores_end = true};
    ps_stats stats;
    PS_TRY(run_once(d, true, &stats, err));
    for (uint32_t i = 0; i < d->bench->request->repetitions; i++) {
        PS_TRY(run_once(d, false, &stats, err));
        d->timing->seconds[i] = ps_summary_seconds(&d->bench->session, &stats);
        ps_stats_add(&d->timing->stats, &stats);
    }
    return PS_OK;
}
