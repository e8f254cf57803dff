/* A task in flight: its tokens, text and scores so far. */
#pragma once

#include "engine/row.h"
#include "schedule/pages.h"
#include "text/stream.h"
#include "tokenizer/tokenizer.h"

/* What all of a scheduler's sequences use. */
typedef struct {
    const ps_tokenizer *tokenizer; /* or NULL, for no text and no end token */
    ps_client client;
    ps_sampler_room *room;
    ps_pages *pages;
    uint32_t n_logits; /* in a row */
    uint32_t n_vocab;  /* of those, the ones that are tokens: a table may be padded */
    ps_tokens ends;
} ps_commons;

typedef struct {
    const ps_task *task;
    uint32_t max_length; /* of prompt and output together */
    bool is_passing;

    int32_t *tokens; /* the prompt, then the output */
    uint32_t length;
    ps_token_score *scores; /* from the first token that has one */
    uint32_t next_scored;   /* the first of the prompt's tokens that still needs one */

    uint32_t *pages;                     /* handles */
    uint32_t n_pages, n_listed, n_found; /* the first are listed, and the first of those found */
    uint32_t n_stored;                   /* slots */
    uint32_t n_rows;                     /* in the pass that is being made */
    uint32_t n_cached;
    bool has_begun;

    ps_sampler *sampler;
    ps_stream *stream;
    char *text;
    size_t text_length, text_capacity;
    bool has_ended;
    ps_end end;
    ps_error *failure; /* or NULL */
} ps_flight;

/* About the memory that a task of that many tokens holds in flight. */
size_t ps_flight_bytes(uint32_t length, bool with_scores);

/* A task that cannot be done comes out ended, with its failure. */
ps_status ps_flight_create(ps_flight **out, const ps_commons *commons, const ps_task *task,
                           uint32_t context, ps_error *err);
/* It holds no pages by now. */
void ps_flight_destroy(ps_flight *flight);

/* Ends it, alone. */
ps_status ps_flight_fail(ps_flight *flight, const ps_error *cause, ps_error *err);

static inline uint32_t ps_flight_first_scored(const ps_flight *flight)
{
    return flight->task->n_prompt - flight->task->n_scored;
}

/* What the row at `position` is to give. */
ps_wish ps_flight_wish(const ps_flight *flight, const ps_commons *commons, uint32_t position);

/* Takes what its rows wanted from the front of `results`, and picks a token if it is time to. */
ps_status ps_flight_advance(ps_flight *flight, const ps_commons *commons, ps_pass_results *results,
                            ps_error *err);

/* Gives the client its outcome. */
ps_status ps_flight_report(ps_flight *flight, const ps_commons *commons, ps_error *err);
