#include "tests/schedule/jobs.h"

#include "tests/support/unit.h"

#include <math.h>

void job_draw(job *j, ps_random *random, uint32_t n_tasks, uint32_t most_generated)
{
    *j = (job){.n_tasks = n_tasks};
    for (uint32_t i = 0; i < n_tasks; i++) {
        const uint32_t n_prompt =
            1 + ps_random_below(random, RIG_CONTEXT >> ps_random_below(random, 3));
        const uint32_t n_copied = i ? ps_random_below(random, RIG_CONTEXT) : 0;
        const int32_t *other = j->prompts[i ? ps_random_below(random, i) : 0];
        for (uint32_t at = 0; at < RIG_CONTEXT; at++)
            j->prompts[i][at] =
                at < n_copied ? other[at] : (int32_t)ps_random_below(random, RIG_VOCAB);
        const uint32_t scored[] = {0, n_prompt - 1, ps_random_below(random, n_prompt)};
        j->tasks[i] = (ps_task){
            .prompt = j->prompts[i],
            .n_prompt = n_prompt,
            .max_tokens = ps_random_below(random, ps_random_below(random, 2) ? 2 : most_generated),
            .sampling = {(float)ps_random_below(random, 2), .top_p = 1, .repeat_penalty = 1,
                         .seed = i},
            .n_scored = scored[ps_random_below(random, PS_COUNT(scored))],
            .wants_logprobs = true,
            .n_top = ps_random_below(random, 4),
        };
    }
    job_sum_up(j);
}

void job_sum_up(job *j)
{
    j->demand = (ps_demand){.context = RIG_CONTEXT};
    for (const ps_task *task = j->tasks; task < j->tasks + j->n_tasks; task++)
        ps_demand_add(&j->demand, task,
                      task == j->tasks ? 0
                                       : ps_common_prefix(task->prompt, task->n_prompt,
                                                          task[-1].prompt, task[-1].n_prompt));
}

ps_workload job_workload(const job *j, uint32_t n_sequences, uint32_t n_rows, uint32_t ubatch_rows)
{
    ps_workload workload = ps_demand_workload(&j->demand, n_sequences, ubatch_rows);
    workload.rows = PS_MAX(n_rows, workload.transient_rows);
    workload.ubatch_rows = ubatch_rows;
    workload.kv_types = (ps_kv_types){PS_F16, PS_F16};
    return workload;
}

static ps_status next_task(void *context, const ps_task **task, ps_error *err)
{
    (void)err;
    job *j = context;
    *task = j->n_taken < j->n_tasks ? &j->tasks[j->n_taken++] : NULL;
    j->most_in_flight = PS_MAX(j->most_in_flight, j->n_taken - j->n_finished);
    return PS_OK;
}

static void check_score(job *j, const ps_task *task, const ps_token_logprobs *score,
                        const float *logits, int32_t token)
{
    const double wanted = rig_logprob(logits, token);
    require(fabs(score->logprob - wanted) < j->tolerance, "task %td: %g, alone %g", task - j->tasks,
            score->logprob, wanted);
    assert_int_equal(score->n_top, task->n_top);
    for (uint32_t rank = 0; rank < score->n_top; rank++) {
        const int32_t likely = score->top[rank].token;
        assert_true(fabs(score->top[rank].logprob - rig_logprob(logits, likely)) < j->tolerance);
        uint32_t n_above = 0;
        for (size_t v = 0; v < RIG_VOCAB; v++)
            n_above += logits[v] > logits[likely] + 2 * j->tolerance;
        assert_true(n_above <= rank);
    }
    uint32_t bits;
    memcpy(&bits, &score->logprob, sizeof bits);
    j->digest += ps_random_next(&(ps_random){(uint64_t)token << 32 | bits});
}

static ps_status finish_task(void *context, const ps_task *task, const ps_outcome *outcome,
                             ps_error *err)
{
    (void)err;
    job *j = context;
    require(!outcome->failure, "%s", outcome->failure->message);
    assert_false(j->has_finished[task - j->tasks]);
    j->has_finished[task - j->tasks] = true;
    j->n_finished++;
    j->n_cached += outcome->n_cached;
    j->n_generated += outcome->n_tokens;
    assert_int_equal(outcome->n_tokens, PS_MIN(task->max_tokens, RIG_CONTEXT - task->n_prompt));
    assert_true(outcome->n_cached < task->n_prompt);

    int32_t *tokens = j->last_tokens;
    const uint32_t length = task->n_prompt + outcome->n_tokens;
    memcpy(tokens, task->prompt, task->n_prompt * sizeof *tokens);
    memcpy(tokens + task->n_prompt, outcome->tokens, outcome->n_tokens * sizeof *tokens);
    const float *logits = rig_logits(j->judge, tokens, length);
    const uint32_t first = task->n_prompt - task->n_scored;
    for (uint32_t at = first; at < length; at++) {
        const float *row = logits + (size_t)(at - 1) * RIG_VOCAB;
        j->token_digest += ps_random_next(
            &(ps_random){(uint64_t)(task - j->tasks) << 32 | at << 16 | (uint32_t)tokens[at]});
        const bool is_output = at >= task->n_prompt;
        check_score(j, task,
                    is_output ? &outcome->logprobs[at - task->n_prompt]
                              : &outcome->prompt_logprobs[at - first],
                    row, tokens[at]);
        for (size_t v = 0; is_output && task->sampling.temperature == 0 && v < RIG_VOCAB; v++)
            assert_true(row[v] < row[tokens[at]] + 2 * j->tolerance);
    }
    return PS_OK;
}

ps_phases job_run(job *j, const rig *subject, rig *judge, double tolerance,
                  void (*see_pass)(const rig *subject, const ps_stats *pass))
{
    j->judge = judge;
    j->tolerance = tolerance;
    j->n_taken = j->n_finished = j->most_in_flight = j->n_cached = j->n_generated = 0;
    j->digest = j->token_digest = 0;
    memset(j->has_finished, 0, sizeof j->has_finished);
    const ps_scheduler_config config = {subject->engine, NULL, RIG_CONTEXT,
                                        .client = {next_task, finish_task, .context = j},
                                        .drafting = j->drafting};
    ps_scheduler *scheduler;
    ps_phases sum = {0};
    ps_error err;
    assert_ok(ps_scheduler_create(&scheduler, &config, &err));
    for (bool is_idle = false; !is_idle;) {
        ps_phases one = {0};
        assert_ok(ps_scheduler_step(scheduler, &one, &is_idle, &err));
        ps_stats_add(&sum.prefill, &one.prefill);
        ps_stats_add(&sum.decode, &one.decode);
        ps_stats_add(&one.prefill, &one.decode);
        if (see_pass && !is_idle)
            see_pass(subject, &one.prefill);
    }
    ps_scheduler_destroy(scheduler);
    assert_int_equal(j->n_finished, j->n_tasks);
    assert_true(j->most_in_flight <= subject->sizing.workload.n_sequences);
    return sum;
}
