/* Describes a session's model to the API, which turns requests and chats into tasks. */
#pragma once

#include "runtime/session.h"
#include "serve/api/request.h"

enum { PS_REASONING_AUTO, PS_REASONING_ON, PS_REASONING_OFF };

/* The defaults are zeros. */
typedef struct {
    const char *alias, *template_variables, *reasoning_effort;
    uint32_t reasoning;
    bool no_cache_prompt, no_prefill;
} ps_frontend_settings;

/* If the model has no chat template that works, model->why_no_chat says so; only a bad
 * params.template_path is a failure. `usual_context` is as ps_session_context takes it. */
ps_status ps_frontend_open(ps_api_model *model, ps_session *session,
                           const ps_frontend_settings *settings, uint64_t usual_context,
                           ps_error *err);
void ps_frontend_close(ps_api_model *model);

/* Gives values to the fields that a request leaves out: from `given`, or else the model's file. */
ps_status ps_frontend_set_defaults(ps_api_model *model, const ps_session *session,
                                   const ps_frontend_settings *settings,
                                   const penstock_request *given, ps_error *err);
