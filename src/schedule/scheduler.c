#include "schedule/scheduler.h"

#include <stdlib.h>

/* A task starts only if there are pages for it, and for all that are running, to generate this many
 * more tokens. Most end long before their limit, so setting it all aside would leave passes thin.
 * Where pages run out after all, the youngest gives up its own and starts again later. */
enum { HEADROOM = 64 };

/* A flight on its way down its tree. */
typedef struct {
    ps_flight *flight;
    uint32_t first_row;  /* of its branches */
    const float *logits; /* of those, unless they are deferred */
    int32_t branch;      /* that it has reached */
} walker;

struct ps_scheduler {
    ps_muster muster;
    ps_drafter *drafter; /* or NULL */
    uint32_t context, hold;
    ps_commons commons;

    ps_flight **flights; /* the oldest first: those that are running, then those that wait */
    uint32_t n_running, n_flights;
    ps_mileage finished, before, after;

    /* The pass that is being made. */
    uint32_t n_free_rows;
    uint32_t reserved; /* pages: the headroom of those running */
    bool is_full;      /* a prompt was cut or turned away for lack of rows */
    walker *walkers;
    uint32_t *visited; /* their rows */
};

size_t ps_scheduler_bytes(const ps_workload *workload, const ps_shape *shape)
{
    const uint32_t n_pages = workload->kept_pages + ps_passing_pages(workload, workload->rows);
    const uint64_t mean_length = PS_PAGE_SLOTS * ps_div_up(n_pages, workload->n_sequences);
    return ps_muster_bytes(workload) + ps_drafter_bytes(workload, shape) +
           ps_sampler_room_bytes(shape->dims[PS_DIM_VOCAB]) +
           workload->n_sequences * ps_flight_bytes((uint32_t)mean_length, workload->scores);
}

static ps_status set_up(ps_scheduler *s, const ps_scheduler_config *config, ps_error *err)
{
    PS_TRY(ps_muster_create(&s->muster, config->engine, err));
    const ps_workload *workload = s->muster.workload;
    if (workload->tree_rows)
        PS_TRY(ps_drafter_create(&s->drafter, config->drafting, &s->muster, err));
    s->flights = calloc(workload->n_sequences, sizeof(ps_flight *));
    s->walkers = calloc(workload->n_sequences, sizeof *s->walkers);
    s->visited = calloc(workload->n_sequences, sizeof *s->visited);
    if (!s->flights || !s->walkers || !s->visited)
        return ps_fail_memory(err, "the scheduler");

    const ps_tokenizer *tokenizer = config->tokenizer;
    const uint32_t n_logits = s->muster.n_logits;
    ps_commons *commons = &s->commons;
    *commons = (ps_commons){
        .tokenizer = tokenizer,
        .client = config->client,
        .lodgings = {s->muster.lodging, ps_drafter_lodging(s->drafter)},
        .tree_slots = ps_draft_slots(workload->tree_rows),
        .n_logits = n_logits,
        .n_vocab = tokenizer ? PS_MIN(n_logits, ps_tokenizer_size(tokenizer)) : n_logits,
    };
    for (int32_t token = 0; tokenizer && token < (int32_t)commons->n_vocab; token++)
        if (ps_tokenizer_is_end(tokenizer, token))
            PS_TRY(ps_tokens_append(&commons->ends, token, err));
    return ps_sampler_room_create(&commons->room, commons->n_vocab, err);
}

ps_status ps_scheduler_create(ps_scheduler **out, const ps_scheduler_config *config, ps_error *err)
{
    *out = NULL;
    ps_scheduler *s = malloc(sizeof *s);
    if (!s)
        return ps_fail_memory(err, "the scheduler");
    *s = (ps_scheduler){.context = config->context, .hold = UINT32_MAX};
    const ps_status status = set_up(s, config, err);
    if (status == PS_OK)
        *out = s;
    else
        ps_scheduler_destroy(s);
    return status;
}

void ps_scheduler_clear(ps_scheduler *scheduler)
{
    while (scheduler->n_flights)
        ps_flight_destroy(scheduler->flights[--scheduler->n_flights]);
    scheduler->n_running = 0;
}

void ps_scheduler_cancel(ps_scheduler *scheduler, const void *context)
{
    ps_scheduler *s = scheduler;
    const uint32_t n_flights = s->n_flights, n_running = s->n_running;
    s->n_flights = s->n_running = 0;
    for (uint32_t i = 0; i < n_flights; i++) {
        if (s->flights[i]->task->context == context) {
            ps_flight_destroy(s->flights[i]);
            continue;
        }
        s->flights[s->n_flights++] = s->flights[i];
        s->n_running += i < n_running;
    }
}

void ps_scheduler_destroy(ps_scheduler *scheduler)
{
    if (!scheduler)
        return;
    ps_scheduler_clear(scheduler);
    ps_drafter_destroy(scheduler->drafter);
    ps_muster_free(&scheduler->muster);
    ps_sampler_room_destroy(scheduler->commons.room);
    ps_tokens_free(&scheduler->commons.ends);
    free(scheduler->flights);
    free(scheduler->walkers);
    free(scheduler->visited);
    free(scheduler);
}

void ps_scheduler_hold(ps_scheduler *scheduler, uint32_t n_slots)
{
    scheduler->hold = n_slots;
}

void ps_scheduler_mileage(const ps_scheduler *scheduler, ps_mileage *before, ps_mileage *after)
{
    *before = scheduler->before;
    *after = scheduler->after;
}

static ps_status report(ps_scheduler *s, ps_flight *flight, ps_error *err)
{
    s->finished.n_prompt += flight->task->n_prompt;
    s->finished.n_generated += ps_task_room(flight->task, s->context);
    const ps_status status = ps_flight_report(flight, &s->commons, err);
    ps_flight_destroy(flight);
    return status;
}

/* The client may have changed its mind since the engine was sized. */
static ps_status check_fit(const ps_scheduler *s, ps_flight *flight, ps_error *err)
{
    const ps_workload *workload = s->muster.workload;
    const ps_task *task = flight->task;
    const uint32_t n_slots = ps_task_slots(task, s->context);
    ps_trail *trail = &flight->trails[PS_TARGET];
    trail->is_passing = !ps_task_keeps_kv(task, s->context) && n_slots <= workload->passing_rows;
    if (n_slots <= workload->context && (!task->n_scored || workload->scores) &&
        (trail->is_passing || (ps_pages_for(n_slots) <= workload->kept_pages &&
                               (workload->n_seats || !trail->checkpoints))))
        return PS_OK;
    ps_error cause;
    ps_error_set(&cause, "no memory was set aside for a sequence of %u tokens%s", n_slots,
                 task->n_scored ? " and their scores" : "");
    return ps_flight_fail(flight, &cause, err);
}

/* Leaves a task waiting, if the client has one that can be done. */
static ps_status take_task(ps_scheduler *s, ps_error *err)
{
    const ps_client *client = &s->commons.client;
    while (s->n_flights == s->n_running && s->n_flights < s->muster.workload->n_sequences) {
        const ps_task *task;
        ps_flight *flight;
        PS_TRY(client->next(client->context, &task, err));
        if (!task)
            break;
        PS_TRY(ps_flight_create(&flight, &s->commons, task, s->context, err));
        s->flights[s->n_flights++] = flight;
        if (!flight->has_ended)
            PS_TRY(check_fit(s, flight, err));
        if (flight->has_ended)
            PS_TRY(report(s, s->flights[--s->n_flights], err));
    }
    return PS_OK;
}

static uint32_t rows_wanted(const ps_scheduler *s, const ps_flight *flight)
{
    const uint32_t end = PS_MIN(flight->length, s->hold);
    return end - PS_MIN(flight->trails[PS_TARGET].n_stored, end);
}

static uint32_t headroom_pages(const ps_scheduler *s, const ps_flight *flight)
{
    const ps_trail *trail = &flight->trails[PS_TARGET];
    const uint32_t n_slots = ps_task_slots(flight->task, s->context);
    return trail->is_passing ? 0 : ps_trail_lack(trail, PS_MIN(n_slots, flight->length + HEADROOM));
}

static void give_rows(ps_scheduler *s, ps_flight *flight)
{
    const uint32_t n_rows = PS_MIN(rows_wanted(s, flight), s->n_free_rows);
    s->is_full |= n_rows < rows_wanted(s, flight);
    s->n_free_rows -= n_rows;
    ps_trail_extend(&flight->trails[PS_TARGET], n_rows);
    s->reserved += headroom_pages(s, flight);
}

static void set_back(ps_flight *flight)
{
    for (ps_model_part part = 0; part < PS_MODELS; part++)
        ps_trail_drop(&flight->trails[part]);
    flight->fed.count = 0;
}

/* The oldest always goes on, since any one task fits. */
static void continue_running(ps_scheduler *s)
{
    for (uint32_t i = 0; i < s->n_running; i++) {
        ps_flight *flight = s->flights[i];
        const ps_trail *trail = &flight->trails[PS_TARGET];
        const uint32_t n_slots = trail->n_stored + PS_MIN(rows_wanted(s, flight), s->n_free_rows);
        while (i < s->n_running && ps_trail_lack(trail, n_slots) > ps_pages_room(trail->pool))
            set_back(s->flights[--s->n_running]);
        if (i < s->n_running)
            give_rows(s, flight);
    }
}

/* One that keeps no KV must go through whole. */
static bool try_to_start(ps_scheduler *s, ps_flight *flight)
{
    ps_trail *trail = &flight->trails[PS_TARGET];
    if (!ps_trail_can_sit(trail))
        return false;
    ps_trail_find(trail, flight->length, s->reserved);
    const bool fits = trail->is_passing
                          ? flight->length - trail->n_stored <= s->n_free_rows
                          : s->reserved + headroom_pages(s, flight) <= ps_pages_room(trail->pool);
    if (!fits) {
        s->is_full |= trail->is_passing;
        set_back(flight);
        return false;
    }
    if (!flight->has_begun)
        flight->n_cached = trail->n_stored;
    flight->has_begun = true;
    give_rows(s, flight);
    return true;
}

static ps_status fill_pass(ps_scheduler *s, ps_error *err)
{
    s->n_free_rows = s->muster.pass_rows;
    s->reserved = 0;
    s->is_full = false;
    continue_running(s);
    for (; s->n_free_rows; s->n_running++) {
        PS_TRY(take_task(s, err));
        if (s->n_running == s->n_flights || !try_to_start(s, s->flights[s->n_running]))
            break;
    }
    return PS_OK;
}

static void add_mileage(ps_mileage *sum, const ps_flight *flight, uint32_t n_slots)
{
    const uint32_t n_prompt = flight->task->n_prompt;
    sum->n_prompt += PS_MIN(n_slots, n_prompt);
    sum->n_generated += n_slots >= n_prompt && flight->sampler ? n_slots - n_prompt + 1 : 0;
}

static void muster_flight(ps_scheduler *s, ps_flight *flight, walker *w)
{
    ps_pass *pass = &s->muster.pass;
    ps_trail *trail = &flight->trails[PS_TARGET];
    const uint32_t end = trail->n_stored + trail->n_rows;
    int32_t *parents = ps_muster_enlist(&s->muster, trail, 0);
    flight->fed.first_row = pass->n_rows;
    flight->fed.first_position = trail->n_stored;
    flight->fed.count = trail->n_rows;
    for (uint32_t at = trail->n_stored; at < end; at++) {
        const ps_wish wish = ps_flight_wish(flight, &s->commons, at);
        const bool scores = wish == PS_WANTS_SCORE;
        ps_muster_add(&s->muster, (ps_row){flight->tokens[at], .position = at, .wants = wish,
                                           .target = scores ? flight->tokens[at + 1] : 0});
        pass->n_top = PS_MAX(pass->n_top, scores ? flight->task->n_top : 0);
    }
    *w = (walker){flight, .first_row = pass->n_rows};
    if (trail->n_branches)
        ps_drafter_muster(s->drafter, flight, parents);
    const bool goes_on = flight->length + 1 < flight->max_length;
    pass->n_next_rows += end < flight->length ? flight->length - end : goes_on + trail->n_branches;
}

/* Returns how many of the rows are of prompts, or of sequences that start again. */
static uint32_t muster_pass(ps_scheduler *s)
{
    ps_pass *pass = &s->muster.pass;
    uint32_t n_prompt_rows = 0;
    ps_muster_begin(&s->muster);
    s->before = s->after = s->finished;
    for (uint32_t i = 0; i < s->n_running; i++) {
        ps_flight *flight = s->flights[i];
        const ps_trail *trail = &flight->trails[PS_TARGET];
        const uint32_t end = trail->n_stored + trail->n_rows;
        add_mileage(&s->before, flight, trail->n_stored);
        add_mileage(&s->after, flight, end);
        if (!trail->n_rows)
            continue;
        n_prompt_rows += trail->n_rows - (end == flight->length && end > flight->task->n_prompt);
        muster_flight(s, flight, &s->walkers[pass->n_sequences]);
    }
    if (s->is_full && s->n_flights > s->n_running)
        pass->n_next_rows += rows_wanted(s, s->flights[s->n_running]);
    return n_prompt_rows;
}

/* Each pick is the one that plain decoding would make, from the logits of the token before it. If
 * it is a branch, the pass has its logits too. The flights go down their trees a level at a time.
 */
static ps_status walk_trees(ps_scheduler *s, uint32_t n_walking, uint32_t *n_accepted,
                            ps_tally *tally, ps_error *err)
{
    const size_t n_logits = s->commons.n_logits;
    for (;;) {
        uint32_t n_left = 0;
        for (const walker *w = s->walkers; w < s->walkers + n_walking; w++) {
            const int32_t branch = ps_drafter_follow(s->drafter, w->flight);
            if (branch == PS_NO_PARENT)
                continue;
            s->visited[n_left] = w->first_row + (uint32_t)branch;
            s->walkers[n_left++] = (walker){w->flight, w->first_row, w->logits, branch};
        }
        *n_accepted += n_walking = n_left;
        if (!n_walking)
            return PS_OK;
        const float *later = NULL;
        if (ps_drafter_defers(s->drafter))
            PS_TRY(ps_engine_logits(s->muster.engine, s->visited, n_walking, &later, tally, err));
        for (uint32_t i = 0; i < n_walking; i++) {
            const walker *w = &s->walkers[i];
            const float *logits = later ? later + i * n_logits : w->logits + w->branch * n_logits;
            PS_TRY(ps_flight_pick(w->flight, &s->commons, logits, err));
        }
    }
}

static ps_status collect(ps_scheduler *s, ps_pass_results results, uint32_t *n_accepted,
                         ps_tally *tally, ps_error *err)
{
    const uint32_t n_sequences = s->muster.pass.n_sequences;
    for (walker *w = s->walkers; w < s->walkers + n_sequences; w++) {
        const size_t n_branches = w->flight->trails[PS_TARGET].n_branches;
        PS_TRY(ps_flight_advance(w->flight, &s->commons, &results, err));
        w->logits = results.logits;
        if (n_branches && !ps_drafter_defers(s->drafter))
            results.logits += n_branches * s->commons.n_logits;
    }
    return s->drafter ? walk_trees(s, n_sequences, n_accepted, tally, err) : PS_OK;
}

static ps_status report_ended(ps_scheduler *s, ps_error *err)
{
    ps_status status = PS_OK;
    const uint32_t n_flights = s->n_flights;
    s->n_flights = 0;
    for (uint32_t i = 0; i < n_flights; i++) {
        if (status != PS_OK || !s->flights[i]->has_ended) {
            s->flights[s->n_flights++] = s->flights[i];
            continue;
        }
        s->n_running--;
        status = report(s, s->flights[i], err);
    }
    return status;
}

ps_status ps_scheduler_step(ps_scheduler *scheduler, ps_phases *phases, bool *is_idle,
                            ps_error *err)
{
    ps_scheduler *s = scheduler;
    ps_tally tally = {0};
    s->before = s->after;
    PS_TRY(fill_pass(s, err));
    if (s->drafter)
        PS_TRY(
            ps_drafter_propose(s->drafter, s->flights, s->n_running, s->n_free_rows, &tally, err));
    const uint32_t n_prompt_rows = muster_pass(s);
    *is_idle = !s->muster.pass.n_rows;
    if (*is_idle)
        return PS_OK;

    ps_pass_results results;
    PS_TRY(ps_muster_run(&s->muster, &results, &tally, err));
    uint32_t n_accepted = 0;
    const ps_status status = collect(s, results, &n_accepted, &tally, err);
    ps_phases_add(phases, &tally, n_prompt_rows, n_accepted);
    return status == PS_OK ? report_ended(s, err) : status;
}

ps_status ps_scheduler_run(ps_scheduler *scheduler, ps_phases *phases, ps_error *err)
{
    for (bool is_idle = false; !is_idle;)
        PS_TRY(ps_scheduler_step(scheduler, phases, &is_idle, err));
    return PS_OK;
}
