/* Random jobs on a rig, whose every outcome is checked against the same tokens fed alone. */
#pragma once

#include "schedule/demand.h"
#include "schedule/scheduler.h"
#include "tests/engine/rig.h"

enum { JOB_TASKS = 24 };

typedef struct {
    ps_task tasks[JOB_TASKS];
    int32_t prompts[JOB_TASKS][RIG_CONTEXT];
    uint32_t n_tasks;
    ps_demand demand;

    ps_drafting drafting;
    rig *judge;
    double tolerance; /* of a log-probability */
    uint32_t n_taken, n_finished, most_in_flight;
    bool has_finished[JOB_TASKS];
    uint32_t n_cached, n_generated;
    int32_t last_tokens[RIG_CONTEXT]; /* the prompt and output of the last task to finish */
    uint64_t token_digest;            /* of the tokens alone */
    uint64_t digest;                  /* of every outcome's bits, whatever their order */
} job;

/* Prompts that branch from each other at any point; some score, some generate, some both. */
void job_draw(job *j, ps_random *random, uint32_t n_tasks, uint32_t most_generated);
/* After its tasks have been changed. */
void job_sum_up(job *j);

ps_workload job_workload(const job *j, uint32_t n_sequences, uint32_t n_rows, uint32_t ubatch_rows);

/* Calls `see_pass`, if not NULL, with the tally of each. */
ps_phases job_run(job *j, const rig *subject, rig *judge, double tolerance,
                  void (*see_pass)(const rig *subject, const ps_stats *pass));
