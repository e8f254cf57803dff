#include "schedule/flight.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "schedule/scores.h"

size_t ps_flight_bytes(uint32_t length, bool with_scores)
{
    enum { FIXED_BYTES = 4096, BYTES_EACH = 16 }; /* the token, twice, its page and its text */
    return FIXED_BYTES + (size_t)length * (BYTES_EACH + (with_scores ? sizeof(ps_token_score) : 0));
}

static uint32_t first_scored(const ps_flight *flight)
{
    return flight->task->n_prompt - flight->task->n_scored;
}

static ps_status check_task(const ps_commons *commons, const ps_task *task, uint32_t context,
                            ps_error *err)
{
    if (!task->n_prompt || task->n_prompt > context)
        return ps_fail(err, PS_BAD_INPUT, "the prompt has %u tokens, and the context is %u",
                       task->n_prompt, context);
    for (uint32_t i = 0; i < task->n_prompt; i++)
        if ((uint32_t)task->prompt[i] >= commons->n_logits)
            return ps_fail(err, PS_BAD_INPUT,
                           "token %d is outside the %u that the model has embeddings for",
                           task->prompt[i], commons->n_logits);
    return PS_OK;
}

static ps_status prepare_sampler(ps_flight *flight, const ps_commons *commons, ps_error *err)
{
    const ps_task *task = flight->task;
    ps_sampler_params params = task->sampling;
    params.repeat_last_n = PS_MIN(params.repeat_last_n, flight->max_length);
    params.output_last_n = PS_MIN(params.output_last_n, flight->max_length);
    PS_TRY(ps_sampler_create(&flight->sampler, commons->room, &params, err));
    for (size_t i = 0; i < task->n_biases; i++)
        PS_TRY(
            ps_sampler_bias(flight->sampler, task->biases[i].token, task->biases[i].amount, err));
    for (size_t i = 0; task->ignores_end && i < commons->ends.count; i++)
        PS_TRY(ps_sampler_bias(flight->sampler, (uint32_t)commons->ends.ids[i], -INFINITY, err));
    for (uint32_t i = 0; task->penalises_prompt && i < task->n_prompt; i++)
        if ((uint32_t)task->prompt[i] < commons->n_vocab)
            ps_sampler_accept(flight->sampler, (uint32_t)task->prompt[i]);
    ps_sampler_end_prompt(flight->sampler);
    return PS_OK;
}

static ps_status set_up(ps_flight *flight, const ps_commons *commons, uint32_t context,
                        ps_error *err)
{
    const ps_task *task = flight->task;
    PS_TRY(check_task(commons, task, context, err));
    const uint32_t room = ps_task_room(task, context);
    flight->length = task->n_prompt;
    flight->max_length = task->n_prompt + room;
    const size_t n_pages = ps_pages_for(flight->max_length + commons->tree_slots);
    flight->tokens = malloc(flight->max_length * sizeof *flight->tokens);
    flight->scores =
        calloc(task->n_scored + (task->scores_output ? room : 0) + 1, sizeof *flight->scores);
    uint32_t *pages = malloc(PS_MODELS * n_pages * sizeof *pages);
    for (ps_model_part part = 0; pages && part < PS_MODELS; part++) {
        flight->trails[part] = ps_trail_begin(commons->lodgings[part], flight->tokens,
                                              task->n_prompt, pages + part * n_pages);
        flight->trails[part].scope = task->scope;
    }
    if (!flight->tokens || !flight->scores || !pages)
        return ps_fail_memory(err, "a sequence");
    const uint32_t first = first_scored(flight);
    flight->trails[PS_TARGET].scoring =
        (ps_scoring){flight->scores, first, task->n_prompt, first, task->n_top};
    memcpy(flight->tokens, task->prompt, task->n_prompt * sizeof *task->prompt);
    if (!room)
        return PS_OK;
    PS_TRY(ps_stream_create(&flight->stream, task->stops, task->n_stops, err));
    return prepare_sampler(flight, commons, err);
}

ps_status ps_flight_create(ps_flight **out, const ps_commons *commons, const ps_task *task,
                           uint32_t context, ps_error *err)
{
    *out = NULL;
    ps_flight *flight = calloc(1, sizeof *flight);
    if (!flight)
        return ps_fail_memory(err, "a sequence");
    flight->task = task;
    flight->node = PS_NO_NODE;
    flight->end = PS_END_LENGTH;
    ps_status status = set_up(flight, commons, context, err);
    if (status != PS_OK && status != PS_NO_MEMORY)
        status = ps_flight_fail(flight, err, err);
    if (status == PS_OK)
        *out = flight;
    else
        ps_flight_destroy(flight);
    return status;
}

void ps_flight_destroy(ps_flight *flight)
{
    if (!flight)
        return;
    ps_sampler_destroy(flight->sampler);
    ps_stream_destroy(flight->stream);
    for (ps_model_part part = 0; part < PS_MODELS; part++)
        ps_trail_drop(&flight->trails[part]);
    free(flight->trails[0].pages);
    free(flight->tokens);
    free(flight->scores);
    free(flight->text);
    free(flight->failure);
    free(flight);
}

ps_status ps_flight_fail(ps_flight *flight, const ps_error *cause, ps_error *err)
{
    flight->has_ended = true;
    flight->failure = malloc(sizeof *flight->failure);
    if (!flight->failure)
        return ps_fail_memory(err, "a message");
    *flight->failure = *cause;
    return PS_OK;
}

ps_wish ps_flight_wish(const ps_flight *flight, const ps_commons *commons, uint32_t position)
{
    if (position + 1 == flight->length)
        return flight->sampler || commons->client.see_logits ? PS_WANTS_LOGITS : PS_WANTS_NOTHING;
    return position + 1 >= flight->trails[PS_TARGET].scoring.next &&
                   position + 1 < flight->task->n_prompt
               ? PS_WANTS_SCORE
               : PS_WANTS_NOTHING;
}

static ps_status check_scores(ps_flight *flight, ps_error *err)
{
    const ps_task *task = flight->task;
    const uint32_t first = first_scored(flight);
    const uint32_t end = task->scores_output ? flight->length : task->n_prompt;
    for (; !flight->failure && first + flight->n_checked < end; flight->n_checked++) {
        const uint32_t at = first + flight->n_checked;
        if (!isnan(flight->scores[at - first].logprob))
            continue;
        ps_error cause;
        ps_error_set(&cause,
                     "the model computed NaN or infinity at position %u; its weights may be "
                     "damaged, so download it again or try another quant",
                     at - 1);
        return ps_flight_fail(flight, &cause, err);
    }
    return PS_OK;
}

static ps_outcome outcome_of(const ps_flight *flight)
{
    const ps_task *task = flight->task;
    if (flight->failure)
        return (ps_outcome){.failure = flight->failure};
    return (ps_outcome){
        .end = flight->end,
        .tokens = flight->tokens + task->n_prompt,
        .n_tokens = flight->length - task->n_prompt,
        .text = flight->text ? flight->text : "",
        .text_length = flight->text_length,
        .prompt_scores = flight->scores,
        .scores = task->scores_output ? flight->scores + task->n_scored : NULL,
        .n_cached = flight->n_cached,
    };
}

static ps_status add_text(ps_flight *flight, const ps_commons *commons, ps_stream_piece piece,
                          ps_error *err)
{
    if (piece.stopped)
        flight->end = PS_END_STOP_STRING;
    if (!piece.length)
        return PS_OK;
    if (flight->text_length + piece.length > flight->text_capacity) {
        const size_t capacity = 2 * (flight->text_length + piece.length);
        char *text = realloc(flight->text, capacity);
        if (!text)
            return ps_fail_memory(err, "a sequence's text");
        flight->text = text;
        flight->text_capacity = capacity;
    }
    memcpy(flight->text + flight->text_length, piece.text, piece.length);
    flight->text_length += piece.length;
    const ps_client *client = &commons->client;
    PS_TRY(check_scores(flight, err));
    const ps_outcome so_far = outcome_of(flight);
    return client->write && !flight->failure
               ? client->write(client->context, flight->task, &so_far, piece.length, err)
               : PS_OK;
}

static ps_status spell(ps_flight *flight, const ps_commons *commons, int32_t token, ps_error *err)
{
    if (ps_tokenizer_is_end(commons->tokenizer, token)) {
        flight->end = PS_END_TOKEN;
        return PS_OK;
    }
    size_t n_bytes;
    const char *bytes = ps_tokenizer_piece(commons->tokenizer, token, &n_bytes);
    const ps_marker *marker =
        ps_marker_find(flight->task->markers, ps_tokenizer_spelling(commons->tokenizer, token));
    ps_stream_piece piece;
    PS_TRY(marker ? ps_stream_mark(flight->stream, &piece, marker, err)
                  : ps_stream_push(flight->stream, &piece, bytes, n_bytes, err));
    return add_text(flight, commons, piece, err);
}

ps_status ps_flight_pick(ps_flight *flight, const ps_commons *commons, const float *logits,
                         ps_error *err)
{
    uint32_t token;
    ps_error cause;
    if (ps_sampler_pick(flight->sampler, &token, logits, &cause) != PS_OK)
        return ps_flight_fail(flight, &cause, err);
    ps_sampler_accept(flight->sampler, token);
    if (flight->task->scores_output)
        flight->scores[flight->length - first_scored(flight)] =
            ps_score_logits(logits, commons->n_logits, token, flight->task->n_top);
    flight->tokens[flight->length++] = (int32_t)token;
    if (commons->tokenizer)
        PS_TRY(spell(flight, commons, (int32_t)token, err));

    flight->has_ended |= flight->end != PS_END_LENGTH || flight->length == flight->max_length;
    if (!flight->has_ended)
        return PS_OK;
    ps_stream_piece piece;
    PS_TRY(ps_stream_flush(flight->stream, &piece, err));
    return add_text(flight, commons, piece, err);
}

ps_status ps_flight_advance(ps_flight *flight, const ps_commons *commons, ps_pass_results *results,
                            ps_error *err)
{
    const ps_task *task = flight->task;
    ps_trail *trail = &flight->trails[PS_TARGET];
    const uint32_t first_slot = trail->n_stored;
    const float *logits = NULL;
    ps_trail_take_scores(trail);
    for (; trail->n_rows; trail->n_rows--) {
        const ps_wish wish = ps_flight_wish(flight, commons, trail->n_stored++);
        if (wish == PS_WANTS_SCORE)
            flight->scores[trail->scoring.next++ - first_scored(flight)] =
                ps_score_finish(results->scores++, task->n_top);
        if (wish == PS_WANTS_LOGITS) {
            logits = results->logits;
            results->logits += commons->n_logits;
        }
    }
    ps_trail_give_scores(trail, first_slot);
    if (trail->n_stored < flight->length)
        return PS_OK;
    const ps_client *client = &commons->client;
    if (client->see_logits && flight->length == task->n_prompt)
        PS_TRY(client->see_logits(client->context, task, logits, err));
    flight->has_ended = !flight->sampler;
    return flight->has_ended ? PS_OK : ps_flight_pick(flight, commons, logits, err);
}

ps_status ps_flight_report(ps_flight *flight, const ps_commons *commons, ps_error *err)
{
    PS_TRY(check_scores(flight, err));
    const ps_outcome outcome = outcome_of(flight);
    return commons->client.finish(commons->client.context, flight->task, &outcome, err);
}
