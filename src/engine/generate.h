/* One sequence, from its prompt to its last token. */
#pragma once

#include "engine/engine.h"
#include "text/sampler.h"
#include "text/stream.h"
#include "tokenizer/tokenizer.h"

/* Appends tokens to sequence 0, in as few passes as the plan allows. *logits are the last one's,
 * until the engine's next pass. */
ps_status ps_generate_feed(ps_engine *engine, const int32_t *tokens, size_t n_tokens,
                           const float **logits, ps_tally *tally, ps_error *err);

typedef enum { PS_END_TOKEN, PS_END_STOP_STRING, PS_END_LENGTH, PS_ENDS } ps_end;

typedef struct {
    const ps_tokenizer *tokenizer;
    ps_sampler *sampler; /* has accepted the prompt */
    ps_stream *stream;
    uint32_t max_tokens; /* the context ends it too */
    ps_status (*write)(void *context, const char *text, size_t length, ps_error *err);
    void *context;
} ps_generation;

/* Starts zeroed, and holds what was done so far after a failure too. */
typedef struct {
    ps_tokens tokens; /* with the end token, if there was one */
    ps_end end;
    ps_tally tally;
} ps_generated;

/* Goes on from the logits of what was fed. */
ps_status ps_generate(ps_engine *engine, const ps_generation *generation, const float *logits,
                      ps_generated *result, ps_error *err);
