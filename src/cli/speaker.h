/* What a command needs to turn requests and chats into tasks. */
#pragma once

#include "api/request.h"
#include "cli/session.h"

/* Starts zeroed. */
typedef struct {
    ps_tokenizer *tokenizer;
    ps_chat_format *chat;
    ps_api_model model;
} ps_speaker;

/* Where the model has no chat template that works, model.why_no_chat says so; only a bad
 * --chat-template-file is a failure. Without -c, the context is `usual_context` as far as it was
 * trained. */
ps_status ps_speaker_open(ps_speaker *speaker, const ps_session *session, uint64_t usual_context,
                          ps_error *err);
void ps_speaker_close(ps_speaker *speaker);

/* From the options and the model. Opening does it, except for `batch`, where it depends on the
 * output. */
ps_status ps_speaker_set_defaults(ps_speaker *speaker, const ps_session *session, ps_error *err);
