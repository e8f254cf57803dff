/* The parts of parsing a body, which every endpoint's parser is put together from. */
#pragma once

#include <math.h>

#include "api/request.h"

/* NULL if absent or null: both mean the default. */
static inline json_t *ps_field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* 16.0 counts, because tables with gaps store every number as a real. */
static inline bool ps_field_is_whole(const json_t *value)
{
    const double number = json_number_value(value);
    return json_is_integer(value) ||
           (json_is_real(value) && number == trunc(number) && fabs(number) <= 0x1p53);
}

/* What all the choices of a request have in common. */
typedef struct {
    ps_task task; /* all but what depends on the prompt; repeat_last_n may be UINT32_MAX */
    bool is_seeded;
} ps_settings;

/* Refuses the fields that would change the result, and that penstock does not have. */
ps_status ps_unsupported_check(const json_t *body, ps_refusal *why);

/* Also fills the request's n_each, echoes, biases and stops. */
ps_status ps_settings_read(ps_settings *settings, ps_request *request, const json_t *body,
                           ps_refusal *why);

/* Fills the request's prompts. Needs its n_each. */
ps_status ps_prompts_read(ps_request *request, json_t *prompt, ps_refusal *why);
