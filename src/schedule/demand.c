#include "schedule/demand.h"

#include <math.h>

/* A pass of this many micro-batches spends a few per cent of its time on weights even from a slow
 * disk, and a larger one would only hold results back. */
enum { MOST_UBATCHES = 32, MOST_PAGES = 1 << 26 };

/* Prompts that share a prefix come in groups, seldom smaller than the choices of one question. */
enum { SEQUENCES_A_CHECKPOINT = 4 };

uint32_t ps_common_prefix(const int32_t *a, size_t n_a, const int32_t *b, size_t n_b)
{
    uint32_t n = 0;
    while (n < PS_MIN(n_a, n_b) && a[n] == b[n])
        n++;
    return n;
}

void ps_demand_add(ps_demand *demand, const ps_task *task, uint32_t n_shared)
{
    const uint32_t n_slots = ps_task_slots(task, demand->context);
    const uint32_t shared_pages = PS_MIN(n_shared, task->n_prompt - 1) / PS_PAGE_SLOTS;
    demand->n_tasks++;
    demand->n_prompt_tokens += task->n_prompt;
    demand->n_shared_tokens += (uint64_t)shared_pages * PS_PAGE_SLOTS;
    demand->n_generated += ps_task_room(task, demand->context);
    demand->longest_shared = PS_MAX(demand->longest_shared, shared_pages * PS_PAGE_SLOTS);
    demand->logprobs |= task->n_scored > 0;
    if (!ps_task_caches_kv(task, demand->context)) {
        demand->longest_transient = PS_MAX(demand->longest_transient, n_slots);
        return;
    }
    demand->n_caching++;
    demand->n_cached_pages += ps_pages_for(n_slots) - shared_pages;
    demand->longest_cached = PS_MAX(demand->longest_cached, n_slots);
}

/* The longest task, and others of the mean size beside it, but never more than all of them need.
 * A prefix of tasks that keep nothing else has pages too, so that it outlasts a pass. */
static uint64_t count_kv_pages(const ps_demand *demand, uint32_t n_sequences)
{
    const uint64_t shared = ps_pages_for(demand->longest_shared);
    const uint64_t longest = ps_pages_for(demand->longest_cached);
    if (!demand->n_caching)
        return shared;
    const uint64_t n_others = PS_MIN(n_sequences, demand->n_caching) - 1;
    const uint64_t usual =
        longest + n_others * ps_div_up(demand->n_cached_pages, demand->n_caching);
    return PS_MAX(longest, PS_MIN(usual, demand->n_cached_pages + shared));
}

ps_workload ps_demand_workload(const ps_demand *demand, uint32_t n_sequences, uint32_t ubatch_rows)
{
    const uint32_t longest = PS_MAX(demand->longest_cached, demand->longest_transient);
    const uint64_t worthwhile =
        PS_MAX((uint64_t)MOST_UBATCHES * ubatch_rows, (uint64_t)longest + n_sequences);
    const uint64_t at_hand = PS_MIN(demand->n_prompt_tokens, (uint64_t)longest * n_sequences);
    return (ps_workload){
        .n_sequences = n_sequences,
        .context = longest,
        .rows = (uint32_t)PS_MIN(worthwhile, at_hand),
        .logit_rows = demand->n_generated ? n_sequences : 1,
        .n_kv_pages = (uint32_t)PS_MIN(count_kv_pages(demand, n_sequences), MOST_PAGES),
        .transient_rows = demand->longest_transient,
        .n_state_slots = (uint32_t)PS_MIN(n_sequences, demand->n_caching),
        .n_checkpoints = demand->longest_shared ? 2 + n_sequences / SEQUENCES_A_CHECKPOINT : 0,
        .logprobs = demand->logprobs,
    };
}

ps_pace ps_demand_pace(const ps_demand *demand, const ps_workload *workload,
                       const ps_cost_model *costs)
{
    const double n_tasks = (double)demand->n_tasks;
    const double mean_prompt = (double)demand->n_prompt_tokens / n_tasks;
    const double mean_rows = mean_prompt - (double)demand->n_shared_tokens / n_tasks;
    const uint32_t pass_rows = costs->plan->pass_rows;
    const uint32_t n_rows = (uint32_t)fmin(ceil(workload->n_sequences * mean_rows), pass_rows);
    const uint32_t n_prompts = (uint32_t)ceil(n_rows / mean_rows);
    const ps_pass_load prompts = {.n_rows = n_rows,
                                  .n_logit_rows = demand->logprobs ? n_rows : n_prompts,
                                  .n_sequences = n_prompts,
                                  .mean_slots = mean_prompt - mean_rows / 2};
    ps_pace pace = {ps_cost_of_pass(costs, prompts).seconds / n_rows * mean_rows / mean_prompt, 0};
    if (!demand->n_caching)
        return pace;

    const uint32_t n =
        (uint32_t)PS_MIN(PS_MIN(workload->n_sequences, pass_rows), demand->n_caching);
    const double half_output = (double)demand->n_generated / n_tasks / 2;
    const ps_pass_load step = {n, n, n, mean_prompt + half_output,
                               .cached_slots = n * (mean_rows + half_output)};
    /* The last sequences of a job have nobody to share their passes with. */
    const double n_steps = (double)(demand->n_generated - demand->n_caching) / n;
    pace.generated_seconds = (n_steps * ps_cost_of_pass(costs, step).seconds +
                              half_output / 2 * ps_cost_of_pass(costs, ps_one_token).seconds) /
                             (double)demand->n_generated;
    return pace;
}
