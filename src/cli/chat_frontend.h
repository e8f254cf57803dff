/* What a command needs to turn requests and chats into tasks. */
#pragma once

#include "cli/options.h"
#include "runtime/session.h"
#include "serve/api/request.h"

/* Starts zeroed. */
typedef struct {
    ps_api_model model;
} ps_chat_frontend;

/* Where the model has no chat template that works, model.why_no_chat says so; only a bad
 * --chat-template-file is a failure. Without -c, the context is `usual_context` as far as it was
 * trained. */
ps_status ps_chat_frontend_open(ps_chat_frontend *frontend, ps_session *session,
                                const ps_options *options, uint64_t usual_context, ps_error *err);
void ps_chat_frontend_close(ps_chat_frontend *frontend);

/* From the options and the model. Opening does it, except for `batch`, where it depends on the
 * output. */
ps_status ps_chat_frontend_set_defaults(ps_chat_frontend *frontend, const ps_session *session,
                                        const ps_options *options, ps_error *err);
