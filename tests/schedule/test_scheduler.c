/* The scheduler, on the CPU: whatever shares a task's passes or pages, it gets its own answers. */
#include "tests/support/unit.h"

#include "tests/schedule/jobs.h"

/* The logits are the same bits. A log-probability is summed in float, and its reference in double.
 */
static const double tolerance = 1e-5;

static job j;
static uint64_t most_tokens; /* from one pass */
static uint64_t squares;     /* of every pass's tokens, added up */

static void see_pass(const rig *subject, const ps_stats *pass)
{
    (void)subject;
    most_tokens = PS_MAX(most_tokens, pass->n_rows);
    squares += pass->n_rows * pass->n_rows;
}

/* Each test runs for each of these: one that keeps all, and those that keep states. */
static const struct {
    const char *arch;
    uint32_t window;
    uint32_t n_sixths; /* of the random trials */
    const char *isa;
} subjects[] = {{"llama", 0, 4, NULL},
                {"qwen35", 0, 2, NULL},
                {"qwen4exp", 12, 1, NULL},
                {"gpt-oss", 37, 1, NULL},
                {"gpt-oss", 3, 1, "portable"}};

static size_t subject_index;

static const char *arch(void)
{
    return subjects[subject_index].arch;
}

static uint32_t share_of(uint32_t count)
{
    return count * subjects[subject_index].n_sixths / 6;
}

static bool has_states(const rig *judge)
{
    return ps_shape_has_states(&judge->model->shape);
}

static int set_up(void **state)
{
    static rig judge;
    rig_window = subjects[subject_index].window;
    rig_isa = subjects[subject_index].isa;
    rig_start_plain(&judge, arch(), rig_workload(RIG_CONTEXT, 0));
    *state = &judge;
    return 0;
}

static int tear_down(void **state)
{
    rig_close(*state);
    return 0;
}

static ps_phases run_drafting(rig *judge, ps_workload workload, const char *draft_arch)
{
    rig subject;
    rig_open(&subject, arch(), NULL, PS_MODE_AUTO, workload);
    if (draft_arch || workload.gives_hidden)
        rig_add_draft(&subject, draft_arch, NULL);
    rig_load_plain(&subject);
    const ps_phases phases = job_run(&j, &subject, judge, tolerance, see_pass);
    rig_close(&subject);
    return phases;
}

static ps_phases run(rig *judge, ps_workload workload)
{
    return run_drafting(judge, workload, NULL);
}

static void any_job_gives_each_task_its_own_answers(void **state)
{
    ps_random random = {1};
    uint32_t n_sharing = 0;
    uint32_t n_restarting = 0;
    for (uint32_t trial = 0; trial < share_of(72); trial++) {
        job_draw(&j, &random, 1 + ps_random_below(&random, JOB_TASKS), 40);
        for (uint32_t i = 0; trial % 6 == 0 && i < j.n_tasks; i++) { /* to outgrow the pages */
            j.tasks[i].n_prompt = PS_MIN(j.tasks[i].n_prompt, 40);
            j.tasks[i].n_scored = PS_MIN(j.tasks[i].n_scored, j.tasks[i].n_prompt - 1);
            j.tasks[i].max_tokens = RIG_CONTEXT;
        }
        job_sum_up(&j);
        ps_workload workload =
            job_workload(&j, 1 + ps_random_below(&random, 12), 1 + ps_random_below(&random, 600),
                         1 + ps_random_below(&random, 64));
        if (trial % 3 == 0) { /* as for prompts too long for a pass */
            workload.transient_rows = 0;
            workload.n_kv_pages = ps_pages_for(workload.context) + ps_random_below(&random, 9);
            workload.n_state_slots =
                trial % 9 ? workload.n_sequences : 1 + workload.n_sequences / 2;
        }
        workload.n_checkpoints = trial % 4 ? workload.n_checkpoints : trial / 4 % 4;
        workload.expects_turns = trial % 5 < 2;
        const ps_phases phases = run(*state, workload);
        const uint64_t n_needed = j.demand.n_prompt_tokens - j.n_cached;
        assert_true(phases.prefill.n_rows >= n_needed);
        n_sharing += j.n_cached > 0;
        n_restarting += phases.prefill.n_rows > n_needed;
    }
    require(n_sharing > share_of(24) && n_restarting > share_of(5), "%u, %u", n_sharing,
            n_restarting);
}

/* Tasks of 100 tokens, whose first `n_shared` are alike. */
static void draw_siblings(uint32_t n_shared, uint32_t max_tokens, uint32_t n_scored)
{
    job_draw(&j, &(ps_random){2}, JOB_TASKS, 2);
    for (int32_t i = 0; i < JOB_TASKS; i++) {
        memmove(j.prompts[i], j.prompts[0], n_shared * sizeof(int32_t));
        j.prompts[i][n_shared] = i;
        j.tasks[i].n_prompt = 100;
        j.tasks[i].max_tokens = max_tokens;
        j.tasks[i].n_scored = n_scored;
        j.tasks[i].n_top = 2;
    }
    job_sum_up(&j);
}

static void a_shared_prefix_is_computed_once(void **state)
{
    static const struct {
        uint32_t max_tokens, n_scored, n_sequences, n_rows;
        bool is_late;
    } cases[] = {
        {0, 99, JOB_TASKS, 4000, false}, {1, 99, 5, 4000, false}, {1, 0, JOB_TASKS, 150, false},
        {8, 99, JOB_TASKS, 4000, false}, {8, 0, 3, 20, true},     {8, 10, 1, 100, true}};
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        draw_siblings(70, cases[i].max_tokens, cases[i].n_scored);
        const ps_workload workload = job_workload(&j, cases[i].n_sequences, cases[i].n_rows, 16);
        const ps_phases phases = run(*state, workload);
        /* A state is saved only once a second prompt has shown where, which may be too late. */
        const uint32_t n_computing = has_states(*state) && cases[i].is_late ? 2 : 1;
        assert_int_equal(j.n_cached, (JOB_TASKS - n_computing) * 64);
        assert_int_equal(phases.prefill.n_rows, n_computing * 64 + JOB_TASKS * 36);
        assert_int_equal(phases.decode.n_rows, JOB_TASKS * (PS_MAX(cases[i].max_tokens, 1) - 1));
        assert_true(cases[i].max_tokens > 1 || workload.n_kv_pages == 2);
    }
}

/* A turn's prompt is the last one's, cut short by a few tokens or with its output, and then more.
 */
static void a_turn_goes_on_from_the_last(void **state)
{
    for (int repeats_output = 0; repeats_output < 2; repeats_output++) {
        draw_siblings(0, 45, 0);
        j.n_tasks = 1;
        j.tasks[0].n_prompt = 66;
        job_sum_up(&j);
        run(*state, job_workload(&j, 1, 200, 16));
        const uint32_t n_repeated = repeats_output ? 66 + 45 : 62;
        memcpy(j.prompts[1], j.last_tokens, n_repeated * sizeof(int32_t));
        j.prompts[1][n_repeated] = (j.last_tokens[n_repeated] + 1) % RIG_VOCAB;
        j.tasks[1].n_prompt = 120;
        j.n_tasks = 2;
        job_sum_up(&j);
        ps_workload workload = job_workload(&j, 1, 200, 16);
        workload.expects_turns = true;
        workload.n_checkpoints = 2;
        run(*state, workload);
        assert_int_equal(j.n_cached, repeats_output ? 96 : 32);
        workload.n_checkpoints = 1;
        run(*state, workload);
        assert_int_equal(j.n_cached, repeats_output && !has_states(*state) ? 96 : 32);
    }
}

static void scoring_keeps_no_kv_and_fills_one_pass(void **state)
{
    draw_siblings(0, 1, 99);
    const ps_workload workload = job_workload(&j, JOB_TASKS, JOB_TASKS * 100, 320);
    assert_int_equal(workload.n_state_slots + workload.n_checkpoints, 0);
    assert_int_equal(workload.n_kv_pages, 0);
    assert_int_equal(run(*state, workload).prefill.n_passes, 1);
}

/* One long task, and short ones that come and go beside it. */
static void a_task_starts_as_soon_as_another_ends(void **state)
{
    draw_siblings(0, 2, 0);
    j.tasks[0].max_tokens = 2 * (JOB_TASKS - 1);
    job_sum_up(&j);
    const ps_phases phases = run(*state, job_workload(&j, 2, 200, 32));
    assert_int_equal(phases.prefill.n_passes + phases.decode.n_passes, j.tasks[0].max_tokens);
}

/* The same model is a perfect draft, and one of another architecture a useless one. */
static void guesses_change_no_bit(void **state)
{
    const char *const drafts[] = {arch(), has_states(*state) ? "falcon" : "qwen35", NULL};
    const rig *judge = *state;
    ps_random random = {3};
    uint64_t n_saved[PS_COUNT(drafts)] = {0};
    for (size_t trial = 0; trial < share_of(54); trial++) {
        job_draw(&j, &random, 1 + ps_random_below(&random, 8), RIG_CONTEXT);
        for (ps_task *task = j.tasks; task < j.tasks + j.n_tasks; task++) {
            const bool is_plain = ps_random_below(&random, 2);
            task->sampling.top_k = is_plain ? 0 : 8;
            task->sampling.top_p = is_plain ? 1 : 0.9F;
            task->sampling.repeat_last_n = task->sampling.temperature > 0 && !is_plain ? 5 : 0;
            task->sampling.repeat_penalty = 1.3F;
        }
        ps_workload workload = job_workload(&j, 1 + ps_random_below(&random, 5), 200,
                                            1 + ps_random_below(&random, 64));
        workload.n_kv_pages = PS_MAX(workload.n_kv_pages, 1);
        const ps_phases plain = run(*state, workload);
        const uint64_t token_digest = j.token_digest, digest = j.digest;

        const uint32_t n_nodes = 1 + ps_random_below(&random, trial % 2 ? 90 : 8);
        ps_workload roomy = ps_drafting_workload(workload, n_nodes, trial % 4 == 1);
        roomy.n_kv_pages = trial % 5 ? roomy.n_kv_pages : workload.n_kv_pages; /* trees go short */
        roomy.gives_hidden = judge->model->own_draft && trial % 6 == 2;
        roomy.expects_turns = trial % 2;
        j.drafting = (ps_drafting){.looks_up = trial % 7, .is_fixed = trial % 6 != 5};
        const ps_phases drafted = run_drafting(*state, roomy, drafts[trial % 3]);
        assert_int_equal(j.token_digest, token_digest);
        assert_int_equal(j.digest, digest);
        assert_int_equal(drafted.decode.n_rows, plain.decode.n_rows);
        n_saved[trial % 3] += plain.decode.n_passes - drafted.decode.n_passes;
    }
    for (size_t i = 0; i < PS_COUNT(drafts); i++)
        assert_in_range(n_saved[i], share_of(30), 10000);
}

static void a_perfect_draft_is_followed_beyond_a_depth_of_32(void **state)
{
    for (int temperature = 0; temperature < 2; temperature++) {
        job_draw(&j, &(ps_random){4}, 1, 2);
        j.tasks[0] =
            (ps_task){j.prompts[0], 4, RIG_CONTEXT, ps_sampler_defaults, .wants_logprobs = true};
        j.tasks[0].sampling.temperature = (float)temperature;
        j.tasks[0].sampling.top_k = PS_MAX_TOP;
        job_sum_up(&j);
        j.drafting.is_fixed = true;
        const ps_workload workload = ps_drafting_workload(job_workload(&j, 1, 4, 64), 256, true);
        most_tokens = 0;
        run_drafting(*state, workload, arch());
        assert_in_range(most_tokens, 33, PS_MAX_DEPTH + 1);
    }
}

/* Runs `n_tasks` from the first, one at a time and with a perfect draft. */
static uint64_t sum_squares(rig *judge, uint64_t seed, uint32_t first, uint32_t n_tasks,
                            bool is_apart)
{
    job_draw(&j, &(ps_random){seed}, 2, 2);
    for (uint32_t i = 0; i < n_tasks; i++) {
        j.tasks[i] =
            (ps_task){j.prompts[first + i], 4, 100, ps_sampler_defaults, .wants_logprobs = true};
        if (first + i == 0) /* mostly beyond the draft's likeliest tokens, which teaches distrust */
            j.tasks[i].sampling = (ps_sampler_params){50, .top_p = 1, .repeat_penalty = 1};
        j.tasks[i].scope.tenant = is_apart ? i : 0;
    }
    j.n_tasks = n_tasks;
    job_sum_up(&j);
    j.drafting = (ps_drafting){.looks_up = true, .is_fixed = true};
    const ps_workload workload = ps_drafting_workload(job_workload(&j, 1, 4, 64), 24, true);
    squares = 0;
    run_drafting(judge, workload, arch());
    return squares;
}

static void what_one_scope_teaches_the_drafter_is_not_used_for_another(void **state)
{
    /* What a shared scope has taught does not change the passes of every text. */
    bool has_mattered = false;
    for (uint64_t seed = 5; seed < 9 && !has_mattered; seed++) {
        const uint64_t alone =
            sum_squares(*state, seed, 0, 1, false) + sum_squares(*state, seed, 1, 1, false);
        assert_int_equal(sum_squares(*state, seed, 0, 2, true), alone);
        has_mattered = sum_squares(*state, seed, 0, 2, false) != alone;
    }
    assert_true(has_mattered);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_job_gives_each_task_its_own_answers),
        cmocka_unit_test(a_shared_prefix_is_computed_once),
        cmocka_unit_test(a_turn_goes_on_from_the_last),
        cmocka_unit_test(scoring_keeps_no_kv_and_fills_one_pass),
        cmocka_unit_test(a_task_starts_as_soon_as_another_ends),
        cmocka_unit_test(guesses_change_no_bit),
        cmocka_unit_test(a_perfect_draft_is_followed_beyond_a_depth_of_32),
        cmocka_unit_test(what_one_scope_teaches_the_drafter_is_not_used_for_another),
    };
    int n_failed = 0;
    for (; subject_index < PS_COUNT(subjects); subject_index++)
        n_failed += cmocka_run_group_tests_name(arch(), tests, set_up, tear_down);
    return n_failed;
}
