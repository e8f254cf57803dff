/* A job's tasks, summed up in constant memory, so that the engine can be sized before it loads. */
#pragma once

#include "forward/row.h"
#include "plan/cost.h"
#include "schedule/task.h"

/* Starts zeroed but for the context. */
typedef struct {
    uint32_t context; /* the limit on a prompt and its output together */
    uint64_t n_tasks;
    uint64_t n_prompt_tokens, n_shared_tokens;
    uint64_t n_generated; /* if none ends early */
    /* Of the tasks that keep KV from pass to pass: their count, and the pages that each adds. */
    uint64_t n_caching, n_cached_pages;
    uint32_t longest_cached, longest_transient, longest_shared; /* in slots */
    bool logprobs;
} ps_demand;

/* `n_shared` of its first tokens are those of the task before it. */
void ps_demand_add(ps_demand *demand, const ps_task *task, uint32_t n_shared);

/* For at most `n_sequences` of the tasks at once. */
ps_workload ps_demand_workload(const ps_demand *demand, uint32_t n_sequences, uint32_t ubatch_rows);

/* The job's predicted seconds, for each token of its prompts and for each that it may generate. */
typedef struct {
    double prompt_seconds, generated_seconds;
} ps_pace;

ps_pace ps_demand_pace(const ps_demand *demand, const ps_workload *workload,
                       const ps_cost_model *costs);

/* Tokens that the two begin with alike. */
uint32_t ps_common_prefix(const int32_t *a, size_t n_a, const int32_t *b, size_t n_b);
