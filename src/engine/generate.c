#include "engine/generate.h"

#include <stdlib.h>

#include "base/size.h"

ps_status ps_generate_feed(ps_engine *engine, const int32_t *tokens, size_t n_tokens,
                           const float **logits, ps_tally *tally, ps_error *err)
{
    const size_t pass_rows = PS_MIN(ps_engine_setting(engine)->plan->pass_rows, n_tokens);
    ps_row *rows = calloc(pass_rows, sizeof *rows);
    if (!rows)
        return ps_fail_memory(err, "the rows of a prompt");
    ps_status status = PS_OK;
    for (size_t first = 0; first < n_tokens && status == PS_OK; first += pass_rows) {
        const uint32_t n_rows = (uint32_t)PS_MIN(pass_rows, n_tokens - first);
        for (uint32_t i = 0; i < n_rows; i++)
            rows[i] = (ps_row){
                .token = tokens[first + i],
                .position = ps_engine_length(engine, 0) + i,
                .parent = i ? (int32_t)i - 1 : PS_NO_PARENT,
                .wants_logits = first + i + 1 == n_tokens,
            };
        status = ps_engine_pass(engine, rows, n_rows, logits, tally, err);
    }
    free(rows);
    return status;
}

/* Picks a token and writes its text. Sets result->end if that ends the generation. */
static ps_status emit_token(const ps_generation *generation, const float *logits, int32_t *token,
                            ps_generated *result, ps_error *err)
{
    uint32_t picked;
    PS_TRY(ps_sampler_pick(generation->sampler, &picked, logits, err));
    ps_sampler_accept(generation->sampler, picked);
    *token = (int32_t)picked;
    PS_TRY(ps_tokens_append(&result->tokens, *token, err));
    if (ps_tokenizer_is_end(generation->tokenizer, *token)) {
        result->end = PS_END_TOKEN;
        return PS_OK;
    }
    size_t n_bytes;
    const char *bytes = ps_tokenizer_piece(generation->tokenizer, *token, &n_bytes);
    ps_stream_piece piece;
    PS_TRY(ps_stream_push(generation->stream, &piece, bytes, n_bytes, err));
    if (piece.stopped)
        result->end = PS_END_STOP_STRING;
    return generation->write(generation->context, piece.text, piece.length, err);
}

ps_status ps_generate(ps_engine *engine, const ps_generation *generation, const float *logits,
                      ps_generated *result, ps_error *err)
{
    const uint32_t room =
        ps_engine_setting(engine)->sizing->workload.context - ps_engine_length(engine, 0);
    const uint32_t max_tokens = PS_MIN(generation->max_tokens, room);
    ps_row row = {.parent = PS_NO_PARENT, .wants_logits = true};
    result->end = PS_END_LENGTH;
    for (uint32_t n = 0; n < max_tokens && result->end == PS_END_LENGTH; n++) {
        row.position = ps_engine_length(engine, 0);
        if (n) /* the last token needs no pass: nothing follows it */
            PS_TRY(ps_engine_pass(engine, &row, 1, &logits, &result->tally, err));
        PS_TRY(emit_token(generation, logits, &row.token, result, err));
    }
    ps_stream_piece piece;
    PS_TRY(ps_stream_flush(generation->stream, &piece, err));
    return generation->write(generation->context, piece.text, piece.length, err);
}
