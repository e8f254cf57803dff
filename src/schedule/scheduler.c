#include "schedule/scheduler.h"

#include <stdlib.h>

#include "schedule/sharing.h"

/* A task starts only if there are pages for it, and for all that are running, to generate this many
 * more tokens. Most end long before their limit, so setting it all aside would leave passes thin.
 * Where pages run out after all, the youngest gives up its own and starts again later. */
enum { HEADROOM = 64 };

struct ps_scheduler {
    ps_engine *engine;
    const ps_workload *workload;
    uint32_t pass_rows, context, hold;
    ps_commons commons;

    ps_flight **flights; /* the oldest first: those that are running, then those that wait */
    uint32_t n_running, n_flights;
    ps_mileage finished, before, after;

    /* The pass that is being made. */
    uint32_t n_free_rows;
    uint32_t reserved; /* pages: the headroom of those running */
    bool is_full;      /* a prompt was cut or turned away for lack of rows */
    ps_row *rows;
    ps_sequence *sequences;
    uint32_t *entries;
};

static size_t count_entries(const ps_workload *workload)
{
    return (size_t)workload->n_sequences * ps_pages_for(workload->context);
}

size_t ps_scheduler_bytes(const ps_workload *workload, uint32_t n_vocab)
{
    const uint32_t n_pages = workload->kept_pages + ps_passing_pages(workload, workload->rows);
    const uint64_t mean_length = PS_PAGE_SLOTS * ps_div_up(n_pages, workload->n_sequences);
    return ps_pages_bytes(n_pages, workload->scores) + ps_sampler_room_bytes(n_vocab) +
           workload->rows * sizeof(ps_row) + count_entries(workload) * sizeof(uint32_t) +
           workload->n_sequences * ps_flight_bytes((uint32_t)mean_length, workload->scores);
}

static ps_status set_up(ps_scheduler *s, ps_error *err)
{
    const ps_workload *workload = s->workload;
    ps_commons *commons = &s->commons;
    s->flights = calloc(workload->n_sequences, sizeof(ps_flight *));
    s->rows = calloc(s->pass_rows, sizeof *s->rows);
    s->sequences = calloc(workload->n_sequences, sizeof *s->sequences);
    s->entries = calloc(count_entries(workload), sizeof *s->entries);
    if (!s->flights || !s->rows || !s->sequences || !s->entries)
        return ps_fail_memory(err, "the scheduler");
    for (int32_t token = 0; commons->tokenizer && token < (int32_t)commons->n_vocab; token++)
        if (ps_tokenizer_is_end(commons->tokenizer, token))
            PS_TRY(ps_tokens_append(&commons->ends, token, err));
    PS_TRY(ps_sampler_room_create(&commons->room, commons->n_vocab, err));
    return ps_pages_create(&commons->pages, workload->kept_pages,
                           ps_passing_pages(workload, s->pass_rows), workload->scores, err);
}

ps_status ps_scheduler_create(ps_scheduler **out, const ps_scheduler_config *config, ps_error *err)
{
    *out = NULL;
    const ps_engine_config *setting = ps_engine_setting(config->engine);
    const uint32_t n_logits = setting->model->shape.dims[PS_DIM_VOCAB];
    const ps_tokenizer *tokenizer = config->tokenizer;
    ps_scheduler *s = malloc(sizeof *s);
    if (!s)
        return ps_fail_memory(err, "the scheduler");
    *s = (ps_scheduler){
        .engine = config->engine,
        .workload = &setting->sizing->workload,
        .pass_rows = setting->plan->pass_rows,
        .context = config->context,
        .hold = UINT32_MAX,
        .commons = {tokenizer, config->client, .n_logits = n_logits,
                    .n_vocab =
                        tokenizer ? PS_MIN(n_logits, ps_tokenizer_size(tokenizer)) : n_logits},
    };
    const ps_status status = set_up(s, err);
    if (status == PS_OK)
        *out = s;
    else
        ps_scheduler_destroy(s);
    return status;
}

static void discard(ps_scheduler *s, ps_flight *flight)
{
    ps_share_drop(flight, s->commons.pages);
    ps_flight_destroy(flight);
}

void ps_scheduler_clear(ps_scheduler *scheduler)
{
    while (scheduler->n_flights)
        discard(scheduler, scheduler->flights[--scheduler->n_flights]);
    scheduler->n_running = 0;
}

void ps_scheduler_destroy(ps_scheduler *scheduler)
{
    if (!scheduler)
        return;
    ps_scheduler_clear(scheduler);
    ps_pages_destroy(scheduler->commons.pages);
    ps_sampler_room_destroy(scheduler->commons.room);
    ps_tokens_free(&scheduler->commons.ends);
    free(scheduler->flights);
    free(scheduler->rows);
    free(scheduler->sequences);
    free(scheduler->entries);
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
    discard(s, flight);
    return status;
}

/* The client may have changed its mind since the engine was sized. */
static ps_status check_fit(const ps_scheduler *s, ps_flight *flight, ps_error *err)
{
    const ps_workload *workload = s->workload;
    const ps_task *task = flight->task;
    const uint32_t n_slots = ps_task_slots(task, s->context);
    flight->is_passing = !ps_task_keeps_kv(task, s->context) && n_slots <= workload->passing_rows;
    if (n_slots <= workload->context && (!task->n_scored || workload->scores) &&
        (flight->is_passing || ps_pages_for(n_slots) <= workload->kept_pages))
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
    while (s->n_flights == s->n_running && s->n_flights < s->workload->n_sequences) {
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
    return end - PS_MIN(flight->n_stored, end);
}

static uint32_t headroom_pages(const ps_scheduler *s, const ps_flight *flight)
{
    const uint32_t n_slots = ps_task_slots(flight->task, s->context);
    return flight->is_passing ? 0
                              : ps_share_lack(flight, PS_MIN(n_slots, flight->length + HEADROOM));
}

static void give_rows(ps_scheduler *s, ps_flight *flight)
{
    flight->n_rows = PS_MIN(rows_wanted(s, flight), s->n_free_rows);
    s->is_full |= flight->n_rows < rows_wanted(s, flight);
    s->n_free_rows -= flight->n_rows;
    ps_share_extend(flight, s->commons.pages);
    s->reserved += headroom_pages(s, flight);
}

/* The oldest always goes on, since any one task fits. */
static void continue_running(ps_scheduler *s)
{
    ps_pages *pages = s->commons.pages;
    for (uint32_t i = 0; i < s->n_running; i++) {
        ps_flight *flight = s->flights[i];
        const uint32_t n_slots = flight->n_stored + PS_MIN(rows_wanted(s, flight), s->n_free_rows);
        while (i < s->n_running && ps_share_lack(flight, n_slots) > ps_pages_room(pages))
            ps_share_drop(s->flights[--s->n_running], pages);
        if (i < s->n_running)
            give_rows(s, flight);
    }
}

/* One that keeps no KV must go through whole. */
static bool try_to_start(ps_scheduler *s, ps_flight *flight)
{
    ps_pages *pages = s->commons.pages;
    ps_share_find(flight, pages, s->reserved);
    const bool fits = flight->is_passing
                          ? flight->length - flight->n_stored <= s->n_free_rows
                          : s->reserved + headroom_pages(s, flight) <= ps_pages_room(pages);
    if (!fits) {
        s->is_full |= flight->is_passing;
        ps_share_drop(flight, pages);
        return false;
    }
    if (!flight->has_begun)
        flight->n_cached = flight->n_stored;
    flight->has_begun = true;
    give_rows(s, flight);
    return true;
}

static ps_status fill_pass(ps_scheduler *s, ps_error *err)
{
    s->n_free_rows = s->pass_rows;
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

/* Returns how many of the rows are of prompts, or of sequences that start again. */
static uint32_t describe_pass(ps_scheduler *s, ps_pass *pass)
{
    *pass = (ps_pass){s->rows, .sequences = s->sequences};
    s->before = s->after = s->finished;
    uint32_t *entry = s->entries;
    uint32_t n_prompt_rows = 0;
    for (uint32_t i = 0; i < s->n_running; i++) {
        const ps_flight *flight = s->flights[i];
        const uint32_t end = flight->n_stored + flight->n_rows;
        add_mileage(&s->before, flight, flight->n_stored);
        add_mileage(&s->after, flight, end);
        if (!flight->n_rows)
            continue;
        s->sequences[pass->n_sequences] = (ps_sequence){entry, flight->n_pages, flight->n_stored};
        for (uint32_t page = 0; page < flight->n_pages; page++)
            *entry++ = ps_pages_entry(s->commons.pages, flight->pages[page]);
        for (uint32_t at = flight->n_stored; at < end; at++, pass->n_rows++) {
            const ps_wish wish = ps_flight_wish(flight, &s->commons, at);
            s->rows[pass->n_rows] = (ps_row){
                .token = flight->tokens[at],
                .sequence = pass->n_sequences,
                .position = at,
                .parent = at > flight->n_stored ? (int32_t)pass->n_rows - 1 : PS_NO_PARENT,
                .wants = wish,
                .target = wish == PS_WANTS_SCORE ? flight->tokens[at + 1] : 0,
            };
            pass->n_top = PS_MAX(pass->n_top, wish == PS_WANTS_SCORE ? flight->task->n_top : 0);
            n_prompt_rows += at < flight->task->n_prompt || at + 1 < flight->length;
        }
        pass->n_sequences++;
        pass->n_next_rows +=
            end < flight->length ? flight->length - end : flight->length + 1 < flight->max_length;
    }
    if (s->is_full && s->n_flights > s->n_running)
        pass->n_next_rows += rows_wanted(s, s->flights[s->n_running]);
    return n_prompt_rows;
}

static ps_status collect(ps_scheduler *s, ps_pass_results results, ps_error *err)
{
    for (uint32_t i = 0; i < s->n_running; i++) {
        ps_flight *flight = s->flights[i];
        const uint32_t first_slot = flight->n_stored;
        if (!flight->n_rows)
            continue;
        ps_share_take_scores(flight, s->commons.pages);
        PS_TRY(ps_flight_advance(flight, &s->commons, &results, err));
        ps_share_give_scores(flight, s->commons.pages, first_slot);
    }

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
    ps_pass pass;
    PS_TRY(fill_pass(scheduler, err));
    const uint32_t n_prompt_rows = describe_pass(scheduler, &pass);
    *is_idle = !pass.n_rows;
    if (*is_idle)
        return PS_OK;
    ps_pass_results results;
    ps_tally tally = {0};
    PS_TRY(ps_engine_pass(scheduler->engine, &pass, &results, &tally, err));
    ps_phases_add(phases, &tally, n_prompt_rows);
    return collect(scheduler, results, err);
}

ps_status ps_scheduler_run(ps_scheduler *scheduler, ps_phases *phases, ps_error *err)
{
    for (bool is_idle = false; !is_idle;)
        PS_TRY(ps_scheduler_step(scheduler, phases, &is_idle, err));
    return PS_OK;
}
