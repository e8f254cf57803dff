/* What the parts of a batch job share. */
#pragma once

#include <sys/queue.h>

#include "serve/batch/batch.h"
#include "serve/batch/index.h"
#include "serve/batch/input.h"
#include "serve/batch/output.h"
#include "serve/batch/record.h"

/* A line of the input, from when it is read until its result is written. */
typedef struct ps_pending {
    ps_entry *entry; /* NULL if there are no more */
    json_t *custom_id;
    ps_request *request; /* NULL if it is refused */
    ps_refusal why;
    ps_response *response;
    uint32_t n_given; /* of its tasks, to the scheduler */
    LIST_ENTRY(ps_pending) links;
} ps_pending;

struct ps_batch {
    ps_batch_config config;
    ps_stamp stamp;
    ps_input input;
    ps_output output;
    ps_index index;
    ps_batch_counts counts;
    uint64_t n_stale; /* lines of the output that are torn, or are errors not found again */

    size_t place;     /* in the index, of the input's next line */
    bool has_changed; /* a line was not what the index says, so no more are read */
    LIST_HEAD(, ps_pending) pending_lines; /* the requests begun */
    ps_pending *starting;                  /* the one with tasks still to give, or NULL */
};

/* Reads the next line that is still to do. Clear it afterwards, also after a failure. */
ps_status ps_batch_read(ps_batch *batch, ps_pending *pending, ps_error *err);
void ps_pending_clear(ps_pending *pending);
/* Counts the failure, and gives it a record unless it has that very one. */
ps_status ps_batch_refuse(ps_batch *batch, ps_entry *entry, json_t *custom_id,
                          const ps_refusal *why, ps_error *err);

/* Marks in the index what the output holds, and cuts off a torn last line. */
ps_status ps_resume_read(ps_batch *batch, ps_error *err);
/* After the check: takes the stale lines out. */
ps_status ps_resume_tidy(ps_batch *batch, ps_error *err);

void ps_pending_lines_destroy(ps_batch *batch);
