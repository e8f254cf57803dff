/* Runs a job of many tasks: sizes the engine for it, loads, and schedules until none is left. */
#pragma once

#include "runtime/session.h"
#include "schedule/demand.h"

typedef struct {
    const char *name;        /* in the progress line, which shows the time left */
    ps_demand demand;        /* of at least one task */
    uint32_t most_sequences; /* that run together; 0 for as many as pay */
    ps_client client;
    size_t held_bytes;      /* the caller's own RAM, apart from the tokenizer's */
    size_t held_bytes_each; /* and what it holds for each running task */
} ps_job;

/* Plans the job with one task at a time, and loads nothing. PS_OVER_BUDGET if it does not fit. */
ps_status ps_work_try(ps_session *session, const ps_job *job, ps_error *err);

/* Tells the rates at the end, also after a failure. The session stays loaded, for
 * ps_summary_write_stats. */
ps_status ps_work_through(ps_session *session, const ps_job *job, ps_error *err);
