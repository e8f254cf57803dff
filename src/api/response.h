/* The body of an OpenAI response, put together as the request's tasks finish. */
#pragma once

#include "api/request.h"

typedef struct ps_response ps_response;

/* Borrows the request for life. */
ps_status ps_response_create(ps_response **out, const ps_request *request, ps_error *err);
void ps_response_destroy(ps_response *response);

/* Once for each of the request's tasks, in any order. */
ps_status ps_response_add(ps_response *response, const ps_task *task, const ps_outcome *outcome,
                          ps_error *err);
bool ps_response_is_whole(const ps_response *response);

/* Why the request has no answer, if any of its tasks failed; or else NULL. */
const ps_refusal *ps_response_failure(const ps_response *response);

/* Of a whole response with no failure. `created` is a Unix time. NULL when out of memory. Dump it
 * with PS_API_JSON. */
json_t *ps_response_json(const ps_response *response, const char *id, int64_t created);

/* Nine digits give back any float. */
#define PS_API_JSON (JSON_COMPACT | JSON_REAL_PRECISION(9))
