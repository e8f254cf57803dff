/* Jobs on the emulated GPU, in budgets that send weights, KV and micro-batches every way. */
#include "tests/support/emulated.h"

#include "tests/schedule/jobs.h"

/* Logits are about 1. Tensor cores take queries as f16. */
static const double tolerance = 2e-2;

/* The CPU and the link are level at about five rows. */
static const ps_profile profile = {
    .processors = {[PS_GPU] = {.memory_rate = 1e12},
                   [PS_CPU] = {.memory_rate = 2e7, .matmul_rate = 2.5e5, .attention_rate = 1e7}},
    .disk_rate = 1e9,
    .link_rate = 1e6,
    .shared_rate = 2e7,
    .handover_seconds = 1e-9};

static const char *const archs[] = {"falcon", "llama", "qwen35", "gpt-oss", "qwen4exp"};

static job j;

/* Passes. */
static struct {
    uint32_t n_riding, n_attended_on_cpu, n_ferrying, n_borrowing, n_giving_back;
    bool has_borrowed;
} seen;

static void see_pass(const rig *subject, const ps_stats *pass)
{
    const ps_plan *plan = &subject->plan;
    const ps_model *model = subject->model;
    const bool evicts =
        plan->max_ubatches > plan->own_ubatches &&
        pass->n_rows > (uint64_t)plan->own_ubatches * subject->sizing.sizes.ubatch_rows;
    seen.n_riding += pass->kv_bytes > 0;
    seen.n_attended_on_cpu += plan->n_far_kv && !pass->kv_bytes && plan->mode != PS_MODE_STREAM;
    seen.n_ferrying += pass->activation_bytes > 0;
    seen.n_borrowing += evicts;
    seen.n_giving_back += seen.has_borrowed && !evicts;
    if (plan->mode == PS_MODE_STREAM && !model->experts) {
        /* Each weight crosses once at most, and the layers' that are not in VRAM exactly once. */
        uint64_t least = 0;
        uint64_t most = 0;
        for (uint32_t i = 0; i < model->n_units; i++) {
            const ps_place *place = &plan->places[i];
            const uint64_t bytes = place->home == PS_VRAM ? 0 : model->units[i].image.bytes;
            least += i < model->n_layer_units && (evicts || !place->is_evictable) ? bytes : 0;
            most += bytes;
        }
        assert_in_range(pass->traffic.link_bytes, least, most);
    }
    seen.has_borrowed = evicts;
}

static void run(ps_device *gpu, const char *arch, ps_workload workload, rig *judge, ps_mode mode,
                ps_random *random)
{
    rig subject;
    rig_open(&subject, arch, gpu, mode, workload);
    ps_limits limits = rig_draw_limits(&subject, mode, random, (uint32_t[]){28, 40});
    limits.budgets[PS_RAM].bytes += ps_sizes_kv_bytes(&subject.sizing.sizes);
    if (workload.tree_rows)
        rig_add_draft(&subject, workload.gives_hidden ? NULL : arch, gpu);
    rig_load(&subject, gpu, &limits, profile);
    seen.has_borrowed = false;
    j.drafting = (ps_drafting){true, true};
    const ps_phases phases =
        job_run(&j, &subject, judge, tolerance, workload.tree_rows ? NULL : see_pass);
    if (workload.tree_rows) {
        seen.n_riding += phases.decode.kv_bytes > 0;
        seen.n_ferrying += phases.decode.activation_bytes > 0;
        seen.n_attended_on_cpu += subject.plan.n_far_kv && !phases.decode.kv_bytes;
    }
    rig_close(&subject);
}

/* With passes of one size, streaming gives the same bits whatever lives where. */
static void every_home_gives_the_cpus_answers(void **state)
{
    (void)state;
    ps_device *gpu = open_emulated_gpu();
    ps_random random = {1};
    for (int trial = 0; trial < 17; trial++) {
        const char *arch = archs[(size_t)trial % PS_COUNT(archs)];
        rig judge;
        rig_start_plain(&judge, arch, rig_workload(RIG_CONTEXT, 0));
        job_draw(&j, &random, 4, 8);
        ps_workload workload = job_workload(&j, 3, RIG_CONTEXT, 16);
        workload.transient_rows = workload.rows;
        run(gpu, arch, workload, &judge, PS_MODE_STREAM, &random);
        const uint64_t digest = j.digest;
        run(gpu, arch, workload, &judge, PS_MODE_STREAM, &random);
        assert_int_equal(j.digest, digest);
        run(gpu, arch, workload, &judge, trial % 3 ? PS_MODE_AUTO : PS_MODE_OFFLOAD, &random);
        rig_close(&judge);
    }
    gpu->api->close(gpu);
    require(seen.n_riding > 10 && seen.n_attended_on_cpu > 10 && seen.n_ferrying > 10 &&
                seen.n_borrowing > 5 && seen.n_giving_back > 5,
            "%u riding, %u attended on the CPU, %u ferrying, %u borrowing, %u giving back",
            seen.n_riding, seen.n_attended_on_cpu, seen.n_ferrying, seen.n_borrowing,
            seen.n_giving_back);
}

/* The draft is perfect but unsure, so paths are long and have gaps to close. */
static void a_trees_path_is_kept_in_every_home(void **state)
{
    (void)state;
    ps_device *gpu = open_emulated_gpu();
    ps_random random = {2};
    memset(&seen, 0, sizeof seen);
    for (int trial = 0; trial < 10; trial++) {
        const char *arch = archs[(size_t)trial % PS_COUNT(archs)];
        rig judge;
        rig_start_plain(&judge, arch, rig_workload(RIG_CONTEXT, 0));
        job_draw(&j, &random, 2, 2);
        for (ps_task *task = j.tasks; task < j.tasks + j.n_tasks; task++)
            *task = (ps_task){task->prompt, 26, 12, task->sampling, .wants_logprobs = true};
        job_sum_up(&j);
        const bool is_large = trial < 5;
        ps_workload workload =
            ps_drafting_workload(job_workload(&j, 2, 64, 8), is_large ? 40 : 5, is_large);
        workload.gives_hidden = judge.model->own_draft && !is_large;
        run(gpu, arch, workload, &judge, (ps_mode)(trial % PS_MODES), &random);
        rig_close(&judge);
    }
    gpu->api->close(gpu);
    require(seen.n_riding && seen.n_attended_on_cpu && seen.n_ferrying,
            "%u riding, %u attended on the CPU, %u ferrying", seen.n_riding, seen.n_attended_on_cpu,
            seen.n_ferrying);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_home_gives_the_cpus_answers),
                                       cmocka_unit_test(a_trees_path_is_kept_in_every_home)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
