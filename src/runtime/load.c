/* Creates the engines of a session that has a plan, and destroys them. */
#include <stdlib.h>

#include "base/size.h"
#include "runtime/rates.h"
#include "runtime/repeating.h"
#include "runtime/session.h"
#include "runtime/summary.h"

static ps_status load_draft(ps_session *session, ps_engine_config config, ps_error *err)
{
    ps_draft_model *draft = &session->draft;
    config.model = draft->model;
    config.cpu = NULL;
    config.expert_heat = NULL;
    config.sizing = draft->sizing;
    config.plan = &draft->plan;
    config.profile = ps_rates_find(&session->devices, &draft->model->mix, NULL, NULL);
    return ps_engine_create(&draft->engine, &config, err);
}

ps_status ps_session_load_planned(ps_session *session, ps_error *err)
{
    const penstock_params *params = session->params;
    if (session->limits.mode != params->mode)
        ps_monitor_notice(session->monitor,
                          "offloading only, since streaming would need %s of VRAM",
                          ps_size_format(session->streaming_bytes).text);
    if (params->verbose)
        PS_TRY(ps_summary_tell_plan(session, err));

    if (params->trace_path && !session->trace)
        PS_TRY(ps_trace_open(&session->trace, params->trace_path, session->device->name, err));
    if (session->model->experts && !session->starts_cold &&
        !ps_heat_could_change_bits(session->model, &session->plan, ps_session_helper(session)))
        ps_heat_read(&session->heat, session->model, session->monitor);
    ps_engine_config config = {
        .model = session->model,
        .device = session->device,
        .cpu = ps_session_helper(session),
        .topology = session->devices.topology,
        .sizing = session->sizing,
        .plan = &session->plan,
        .profile = session->rates,
        .steady_rates = session->starts_cold ? NULL : ps_repeat_first_rates,
        .expert_heat = session->heat.counts,
        .trace = session->trace,
        .monitor = &session->engine_monitor,
    };
    /* The draft first: where pinning is capped, the model's weights take all that is left. */
    if (session->draft.sizing)
        PS_TRY(load_draft(session, config, err));
    config.loads_in_pass = session->has_work && !params->preloads;
    PS_TRY(ps_engine_create(&session->engine, &config, err));
    if (session->sizing->workload.gives_hidden)
        ps_engine_lend(session->engine, session->draft.engine);

    session->one_token = ps_cost_of_pass(ps_engine_costs(session->engine), ps_one_token);
    return params->verbose ? ps_summary_tell_bounds(session, err) : PS_OK;
}

ps_status ps_session_load(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    PS_TRY(ps_session_plan(session, workload, held_bytes, err));
    return ps_session_load_planned(session, err);
}

ps_status ps_session_schedule(ps_scheduler **out, const ps_session *session,
                              const ps_tokenizer *tokenizer, uint32_t context, ps_client client,
                              ps_error *err)
{
    const penstock_params *params = session->params;
    const ps_scheduler_config config = {
        session->engine,
        tokenizer,
        context,
        client,
        {session->draft.engine, !params->no_draft, params->draft_nodes > 0}};
    return ps_scheduler_create(out, &config, err);
}

void ps_session_unload(ps_session *session)
{
    if (session->engine && session->model->experts)
        ps_heat_write(&session->heat, ps_engine_expert_heat(session->engine), session->monitor);
    ps_heat_free(&session->heat);
    ps_draft_model_unload(&session->draft);
    ps_engine_destroy(session->engine);
    ps_plan_free(&session->plan);
    free(session->sizing);
    session->engine = NULL;
    session->sizing = NULL;
}
