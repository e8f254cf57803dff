/* Runs one prompt with the weights in each home, and on the CPU. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/median.h"
#include "base/random.h"
#include "runtime/summary.h"
#include "tools/selftest/selftest.h"

enum { MOST_ROWS = 128, CONTEXT = 224, N_TIMINGS = 3 };

/* Each takes other kernels. The matvec kernel stops at 32. */
const uint32_t ps_selftest_rows[PS_SELFTEST_PASSES] = {MOST_ROWS, 33, 32, 4, 1};

static const ps_workload workload = {.n_sequences = 1,
                                     .context = CONTEXT,
                                     .rows = MOST_ROWS,
                                     .logit_rows = 1,
                                     .n_kv_pages = CONTEXT / PS_PAGE_SLOTS,
                                     .n_state_slots = 1};

/* Leaves the logits of each pass's last row. */
static ps_status run_prompt(const ps_session *session, float *logits,
                            ps_stats stats[PS_SELFTEST_PASSES], ps_error *err)
{
    const size_t n_logits = session->model->shape.n_vocab;
    uint32_t pages[CONTEXT / PS_PAGE_SLOTS];
    for (uint32_t i = 0; i < PS_COUNT(pages); i++)
        pages[i] = i;
    ps_pass_sequence sequence = {.pages = pages, .n_pages = PS_COUNT(pages)};
    ps_random random = {1};
    for (size_t p = 0; p < PS_SELFTEST_PASSES; p++) {
        ps_row rows[MOST_ROWS];
        const uint32_t n_rows = ps_selftest_rows[p];
        for (uint32_t i = 0; i < n_rows; i++)
            rows[i] = (ps_row){.token = (int32_t)ps_random_below(&random, n_logits),
                               .position = sequence.n_stored + i,
                               .wants = i + 1 == n_rows ? PS_WANTS_LOGITS : PS_WANTS_NOTHING};
        const ps_pass pass = {rows, n_rows, &sequence, .n_sequences = 1};
        ps_pass_results results;
        stats[p] = (ps_stats){0};
        PS_TRY(ps_engine_pass(session->engine, PS_TARGET, &pass, &results, &stats[p], err));
        memcpy(logits + p * n_logits, results.logits, n_logits * sizeof *logits);
        sequence.n_stored += n_rows;
    }
    return PS_OK;
}

static ps_status time_passes(ps_model_findings *findings, const ps_session *session, float *logits,
                             ps_error *err)
{
    ps_stats stats[N_TIMINGS][PS_SELFTEST_PASSES];
    for (size_t round = 0; round < N_TIMINGS; round++)
        PS_TRY(run_prompt(session, logits, stats[round], err));
    for (size_t p = 0; p < PS_SELFTEST_PASSES; p++) {
        double seconds[N_TIMINGS];
        for (size_t round = 0; round < N_TIMINGS; round++)
            seconds[round] = ps_summary_seconds(session, &stats[round][p]);
        findings->measured[p] = ps_median(seconds, N_TIMINGS);
        findings->predicted[p] = stats[0][p].predicted.seconds;
    }
    return PS_OK;
}

/* With as many layers at home in that tier as the machine allows, and none nearer. */
static ps_status load(ps_session *session, penstock_params *params, ps_tier home, ps_error *err)
{
    params->gpu_layers = home == PS_VRAM ? PS_FILL_BUDGET : 0;
    if (home == PS_DISK) { /* a plan that fails has the least that works */
        params->ram_budget = 1;
        const ps_status status = ps_session_plan(session, workload, 0, err);
        if (status != PS_OVER_BUDGET)
            return status;
        params->ram_budget = ps_plan_total(&session->decided.plan, PS_RAM);
    }
    return ps_session_load(session, workload, 0, err);
}

static double distance(const float *these, const float *right, size_t n)
{
    double errors = 0, squares = 0;
    for (size_t i = 0; i < n; i++) {
        errors += pow((double)these[i] - right[i], 2);
        squares += pow(right[i], 2);
    }
    return sqrt(errors / squares);
}

/* The worst pass's. In an MoE model rounding can flip a near tie between experts, so there it is
 * the median, unless the model is a sample, in which a flip changes little. */
static double compare(const ps_model_findings *findings, const float *these, const float *right)
{
    const size_t n = findings->model->shape.n_vocab;
    double distances[PS_SELFTEST_PASSES];
    for (size_t p = 0; p < PS_SELFTEST_PASSES; p++) {
        distances[p] = distance(these + p * n, right + p * n, n);
        if (!isfinite(distances[p]))
            return NAN;
    }
    const double median = ps_median(distances, PS_SELFTEST_PASSES);
    return findings->model->experts && !findings->is_sample ? median
                                                            : distances[PS_SELFTEST_PASSES - 1];
}

static ps_status run_all(ps_model_findings *findings, ps_session *gpu, penstock_params *params,
                         ps_session *cpu, float *first, ps_error *err)
{
    const size_t n_logits = (size_t)PS_SELFTEST_PASSES * gpu->model->shape.n_vocab;
    float *other = first + n_logits;
    ps_stats stats[PS_SELFTEST_PASSES];
    for (ps_tier home = 0; home < PS_TIERS; home++) {
        PS_TRY(load(gpu, params, home, err));
        PS_TRY(run_prompt(gpu, home == PS_VRAM ? first : other, stats, err));
        if (home == PS_VRAM)
            PS_TRY(time_passes(findings, gpu, other, err));
        if (home == PS_RAM) {
            findings->link_rate = ps_engine_costs(gpu->engine, PS_TARGET)->profile->link_rate;
            ps_pcie_slot_watch(&findings->slot, "", gpu->device->bus_id);
        }
        memcpy(findings->homes[home].layers, gpu->decided.plan.layers,
               sizeof gpu->decided.plan.layers);
        findings->homes[home].has_same_bits = !memcmp(first, other, n_logits * sizeof *first);
    }
    ps_session_unload(gpu);
    PS_TRY(ps_session_load(cpu, workload, 0, err));
    PS_TRY(run_prompt(cpu, other, stats, err));
    findings->distance = compare(findings, first, other);
    return PS_OK;
}

ps_status ps_selftest_run_model(ps_model_findings *findings, ps_session *gpu,
                                penstock_params *params, ps_session *cpu, ps_error *err)
{
    const ps_shape *shape = &gpu->model->shape;
    if (shape->arch->learned_positions && shape->trained_context < CONTEXT)
        return ps_fail(err, PS_UNSUPPORTED,
                       "the model has %u positions, and selftest needs %d; leave out -m",
                       shape->trained_context, CONTEXT);
    float *logits = calloc((size_t)shape->n_vocab * PS_SELFTEST_PASSES * 2, sizeof *logits);
    if (!logits)
        return ps_fail_memory(err, "the logits");
    /* Whatever the budget, a pass is then one micro-batch, and the GPU computes all of it. */
    params->ubatch_rows = MOST_ROWS;
    params->mode = PS_MODE_STREAM;
    const ps_status status = run_all(findings, gpu, params, cpu, logits, err);
    free(logits);
    if (status != PS_DEVICE)
        return status;
    ps_error_set(&findings->failure, "%s", err->message);
    return PS_OK;
}
