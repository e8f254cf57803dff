/* A chat that goes on from turn to turn: its messages, its prompt, and the reply that is coming. */
#pragma once

#include "runtime/prompt.h"
#include "serve/frontend.h"

/* Starts zeroed, but for `model`, which has a chat template and becomes its own. */
typedef struct {
    ps_api_model model;
    json_t *variables, *messages; /* the second is the first's */
    size_t n_standing;            /* messages that clearing leaves */
    ps_tokens prompt;
    ps_reply_style style;
    ps_reply *reply;
    ps_prompt content, reasoning; /* of the reply, so far */
} ps_conversation;

/* `system_prompt` may be NULL. */
ps_status ps_conversation_start(ps_conversation *c, const char *system_prompt, ps_error *err);
void ps_conversation_clear(ps_conversation *c);
void ps_conversation_free(ps_conversation *c);

/* Adds the user's message, and sets the request's prompt. After PS_BAD_INPUT or PS_UNSUPPORTED, the
 * chat is as it was. `advice` goes into the refusal of a chat that outgrows the context. */
ps_status ps_conversation_ask(ps_conversation *c, ps_prompt text, const char *advice,
                              penstock_request *request, ps_error *err);
/* As ps_reply_push. After the last piece, keep the reply as the assistant's message. */
ps_status ps_conversation_push(ps_conversation *c, ps_reply_piece *piece, const char *text,
                               size_t length, bool is_last, ps_error *err);
ps_status ps_conversation_keep_reply(ps_conversation *c, ps_error *err);
