/* A job in OpenAI's Batch format: a file of requests, and a file of results that may be part done.
 *
 * The output alone says what is done. An answer stays for good, and must match a request of the
 * input. An error costs nothing to find again, so each run decides anew whether it still holds. */
#pragma once

#include "model/digest.h"
#include "serve/api/request.h"
#include "serve/batch/shard.h"

typedef struct ps_batch ps_batch;

/* All of it is borrowed for life. */
typedef struct {
    const char *in_path, *out_path;
    ps_shard shard;
    const ps_api_model *model;
    ps_model_digests digests;
    const ps_monitor *monitor;
    /* Or NULL. The check calls it with its context before it parses any body, to set the model's
     * defaults. They are old where release 0.1.0 began the output. */
    ps_status (*set_defaults)(void *context, bool are_old, ps_error *err);
} ps_batch_config;

/* Of this shard's lines. */
typedef struct {
    uint32_t n_requests;
    uint32_t n_earlier; /* answered by other runs */
    uint32_t n_to_do;   /* after the check */
    uint32_t n_answered;
    uint32_t n_failed; /* in any run, and still so */
} ps_batch_counts;

/* Opens both files, and changes neither, except that it creates a missing output. */
ps_status ps_batch_open(ps_batch **out, const ps_batch_config *config, ps_error *err);
void ps_batch_close(ps_batch *batch);

/* PS_BAD_INPUT gives the request an error record. Any other failure ends the job. */
typedef ps_status ps_batch_see_fn(void *context, const ps_request *request, ps_refusal *why);

/* Finds what is done, or refuses the output and leaves it as it was. Then checks every other line:
 * a bad one gets its error record, and a good one is shown to `see`. */
ps_status ps_batch_check(ps_batch *batch, ps_batch_see_fn *see, void *context, ps_error *err);

/* After the check: gives the same requests' tasks, and writes each result as it ends. */
ps_client ps_batch_client(ps_batch *batch);

/* Once the client has no more, or was never needed. Fails if the job could not be finished. */
ps_status ps_batch_conclude(ps_batch *batch, ps_error *err);

ps_batch_counts ps_batch_count(const ps_batch *batch);

/* Apart from the requests in flight. */
size_t ps_batch_memory_bytes(const ps_batch *batch);
