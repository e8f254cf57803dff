#include "tools/selftest/selftest.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/selftest/sample_model.h"

typedef struct {
    penstock_params gpu_params, cpu_params;
    ps_session gpu, cpu;
    char folder[PATH_MAX], sample[PATH_MAX + 16]; /* empty until they are made */
    ps_selftest test;
} job;

static ps_status write_sample(job *j, bool is_tiny, ps_error *err)
{
    const char *base = getenv("TMPDIR");
    base = base && *base ? base : "/tmp";
    snprintf(j->folder, sizeof j->folder, "%s/penstock-XXXXXX", base);
    if (!mkdtemp(j->folder)) {
        *j->folder = '\0';
        return ps_fail(err, PS_IO, "cannot make a folder in %s: %s; set TMPDIR to another", base,
                       strerror(errno));
    }
    snprintf(j->sample, sizeof j->sample, "%s/sample.gguf", j->folder);
    return ps_sample_model_write(j->sample, is_tiny, err);
}

static const char *find_complaint(const ps_selftest *test)
{
    const ps_trust *trust = &test->session->devices.trust;
    const ps_model_findings *model = &test->model;
    if (*trust->lack.message)
        return "its fast paths could not be checked";
    if (*test->cases.failure)
        return "a kernel case failed";
    if (*model->failure.message)
        return "it could not run the model";
    for (ps_tier home = 0; home < PS_TIERS; home++)
        if (!model->homes[home].has_same_bits)
            return "the same prompt gave different bits";
    if (!(model->distance <= PS_SELFTEST_TOLERANCE))
        return "its logits are not the CPU's";
    if (ps_verdict_has_faults(&trust->verdict))
        return "a fast path failed, though all else passed, and runs leave that path out";
    return NULL;
}

static ps_status run(job *j, const penstock_params *params, bool as_json, ps_writer to,
                     const ps_monitor *monitor, ps_error *err)
{
    ps_selftest *test = &j->test;
    test->session = &j->gpu;
    test->has_own_model = !params->model && !params->hub_name && !params->hub_file;
    j->gpu_params = *params;
    j->gpu_params.verbose = false;
    if (test->has_own_model) {
        PS_TRY(write_sample(j, ps_linked_parts.is_simulated, err));
        j->gpu_params.model = j->sample;
    }
    j->cpu_params = j->gpu_params;
    j->cpu_params.device = PENSTOCK_DEVICE_CPU;
    j->gpu.devices.is_selftest = true;
    j->gpu.starts_cold = j->cpu.starts_cold = true;
    j->gpu.need = j->cpu.need = PS_NEEDS_MODEL;
    PS_TRY(ps_session_open(&j->gpu, &j->gpu_params, monitor, err));
    PS_TRY(ps_session_open(&j->cpu, &j->cpu_params, monitor, err));

    PS_TRY(ps_checker_run_cases(&j->gpu.devices.trust.checker, &j->gpu.device->paths, &test->cases,
                                err));
    /* A kernel that hangs would hang this process too. */
    if (test->cases.has_hung)
        ps_error_set(&test->model.failure, "not tried, since a kernel hung");
    else
        PS_TRY(ps_selftest_run_model(&test->model, &j->gpu, &j->gpu_params, &j->cpu, err));
    test->complaint = find_complaint(test);
    PS_TRY(ps_selftest_print(test, as_json, to, err));
    if (test->complaint)
        return ps_fail(err, PS_DEVICE, "this GPU did not pass: %s", test->complaint);
    return PS_OK;
}

ps_status ps_selftest_run(const penstock_params *params, bool as_json, ps_writer to,
                          const ps_monitor *monitor, ps_error *err)
{
    job j = {0};
    ps_status status = run(&j, params, as_json, to, monitor, err);
    status = ps_session_close(&j.cpu, status, err);
    status = ps_session_close(&j.gpu, status, err);
    if (*j.folder) {
        unlink(j.sample);
        rmdir(j.folder);
    }
    return status;
}
