/* Asks the policy how to load a session's model, on the devices and budgets as they are now. */
#include "runtime/rates.h"
#include "runtime/session.h"

static ps_status set_threads(ps_session *session, uint32_t n_threads, ps_error *err)
{
    ps_devices *devices = &session->devices;
    if (n_threads && n_threads != devices->n_threads) {
        PS_TRY(ps_devices_set_threads(devices, n_threads, session->monitor, err));
        session->device = devices->gpu ? devices->gpu : devices->cpu;
        session->has_rates = false;
    }
    if (!session->has_rates)
        session->rates =
            ps_rates_find(devices, &session->model->mix, session->gguf->path, session->monitor);
    session->has_rates = true;
    return PS_OK;
}

/* What the GPU's libraries take is known only once they are loaded, and few plans need them. If
 * this one does, it is made again with what they have left. */
static ps_status decide(ps_session *session, ps_policy *policy, ps_error *err)
{
    ps_decision *d = &session->decided;
    PS_TRY(ps_session_limits(session, &policy->limits, err));
    const ps_status status = ps_decide(d, policy, err);
    ps_device *gpu = session->devices.gpu;
    if (!gpu || gpu->has_libraries || (status != PS_OK && status != PS_OVER_BUDGET))
        return status;
    const ps_sizing *widest = d->has_draft ? &d->draft_sizing : &d->sizing;
    PS_TRY(gpu->api->load_libraries(gpu, &widest->op_limits[PS_GPU], err));
    if (!gpu->has_libraries)
        return status;
    PS_TRY(ps_session_limits(session, &policy->limits, err));
    return ps_decide(d, policy, err);
}

ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    const penstock_params *params = session->params;
    ps_session_unload(session);
    PS_TRY(set_threads(session, params->threads, err));
    PS_TRY(ps_footprint_create(&session->footprint, session->model, err));
    const bool has_draft = session->may_draft && session->draft.model;
    if (has_draft)
        PS_TRY(ps_footprint_create(&session->draft_footprint, session->draft.model, err));
    workload.ubatch_rows = params->ubatch_rows;
    if (params->n_checkpoints != PS_UNSET)
        workload.n_checkpoints = (uint32_t)params->n_checkpoints;
    workload.kv_types = ps_params_kv_types(params);
    ps_policy policy = {
        .model = &session->footprint,
        .draft = has_draft ? &session->draft_footprint : NULL,
        .looks_up = session->may_draft && !params->no_draft,
        .n_nodes = params->draft_nodes,
        .devices = {[PS_GPU] = session->devices.gpu, [PS_CPU] = session->devices.cpu},
        .rates = session->rates,
        .workload = workload,
        .held_bytes = held_bytes,
        .scheduler_bytes = ps_scheduler_bytes,
    };
    return decide(session, &policy, err);
}
