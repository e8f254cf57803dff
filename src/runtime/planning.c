/* Plans a session's load: in the mode that fits, and with as large a tree of guesses as pays. */
#include <math.h>
#include <stdlib.h>

#include "runtime/rates.h"
#include "runtime/session.h"
#include "schedule/tree_room.h"

enum { LOOKUP_NODES_EACH = 8 };

/* Room for guesses that nobody asked for may slow a plain pass by this much at most. */
static const double unasked_slowing = 1.02;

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

/* What the GPU's libraries take is known only once they are loaded, and few plans need them. */
static ps_status allow_for_libraries(ps_session *session, ps_error *err)
{
    ps_device *gpu = session->devices.gpu;
    if (!gpu || gpu->has_libraries)
        return PS_OK;
    PS_TRY(gpu->api->load_libraries(gpu, &session->sizing->op_limits[PS_VRAM], err));
    if (session->draft.sizing)
        PS_TRY(gpu->api->load_libraries(gpu, &session->draft.sizing->op_limits[PS_VRAM], err));
    return gpu->has_libraries ? ps_session_limits(session, &session->limits, err) : PS_OK;
}

/* A budget that the user chose is left alone. Otherwise it is all that is free, and the page tables
 * for the plan's RAM must fit in it too. */
static ps_status plan_beside_page_tables(ps_session *session, ps_error *err)
{
    ps_limits limits = session->limits;
    PS_TRY(ps_plan_make(&session->plan, &session->sizing->sizes, &limits, err));
    const uint64_t tables = ps_pin_overhead_bytes(ps_plan_total(&session->plan, PS_RAM));
    uint64_t *budget = &limits.budgets[PS_VRAM].bytes;
    if (limits.device_tier != PS_VRAM || limits.budgets[PS_VRAM].is_chosen ||
        ps_plan_total(&session->plan, PS_VRAM) + tables <= *budget)
        return PS_OK;
    *budget -= PS_MIN(tables, *budget);
    ps_plan_free(&session->plan);
    return ps_plan_make(&session->plan, &session->sizing->sizes, &limits, err);
}

static ps_status size_and_plan(ps_session *session, const ps_sizing_request *request, ps_error *err)
{
    ps_plan_free(&session->plan);
    free(session->sizing);
    PS_TRY(ps_sizing_create(&session->sizing, request, err));
    PS_TRY(allow_for_libraries(session, err));
    session->limits.mode = request->mode;
    for (ps_tier tier = 0; tier < PS_DISK; tier++)
        session->sizing->sizes.draft_bytes[tier] = ps_plan_total(&session->draft.plan, tier);
    return plan_beside_page_tables(session, err);
}

static bool has_draft(const ps_session *session, const ps_workload *workload)
{
    return session->draft.gguf || workload->gives_hidden;
}

/* Offloading needs no ring in VRAM, so `auto` can settle for it on a card too small for one. */
static ps_status plan_workload(ps_session *session, ps_workload workload, size_t held_bytes,
                               ps_error *err)
{
    ps_draft_model_unload(&session->draft);
    if (has_draft(session, &workload) && workload.tree_rows)
        PS_TRY(ps_draft_model_plan(&session->draft, session->device, &workload, err));
    held_bytes +=
        session->gguf->memory_bytes + ps_scheduler_bytes(&workload, &session->model->shape);
    ps_sizing_request request = {session->model,        session->device, ps_session_helper(session),
                                 session->params->mode, workload,        held_bytes};
    const ps_status status = size_and_plan(session, &request, err);
    session->streaming_bytes = ps_plan_total(&session->plan, PS_VRAM);
    if (status != PS_OVER_BUDGET || !request.cpu || request.mode != PS_MODE_AUTO ||
        session->streaming_bytes <= session->limits.budgets[PS_VRAM].bytes)
        return status;
    request.mode = PS_MODE_OFFLOAD;
    return size_and_plan(session, &request, err);
}

/* By the last plan. It borrows `profile`. */
static ps_cost_model costs_of(const ps_session *session, ps_profile *profile)
{
    *profile = ps_profile_or_typical(session->rates);
    return (ps_cost_model){&session->sizing->sizes, &session->plan, profile};
}

static double plain_seconds(const ps_session *session)
{
    ps_profile profile;
    const ps_cost_model costs = costs_of(session, &profile);
    return ps_tree_pass_seconds(&costs, session->sizing->workload.n_sequences, 0);
}

/* A large tree has its logits made as it is walked, if there is room to keep the output resident.
 */
static ps_status plan_fixed_tree(ps_session *session, ps_workload plain, size_t held_bytes,
                                 ps_error *err)
{
    const uint32_t n_nodes = session->params->draft_nodes;
    const ps_workload deferring = ps_drafting_workload(plain, n_nodes, n_nodes > PS_FEW_NODES);
    const ps_status status = plan_workload(session, deferring, held_bytes, err);
    if (status == PS_OK || !deferring.defers_logits)
        return status;
    const ps_workload eager = ps_drafting_workload(plain, n_nodes, false);
    return plan_workload(session, eager, held_bytes, &(ps_error){0}) == PS_OK ? PS_OK : status;
}

typedef struct {
    ps_session *session;
    ps_workload plain;
    size_t held_bytes;
    ps_profile profile;
} tree_trial;

static ps_status plan_room(const tree_trial *trial, uint32_t n_nodes, ps_error *err)
{
    const ps_workload tree = ps_drafting_workload(trial->plain, n_nodes, n_nodes > PS_FEW_NODES);
    return plan_workload(trial->session, tree, trial->held_bytes, err);
}

static bool try_room(void *context, uint32_t n_nodes, ps_cost_model *costs)
{
    tree_trial *trial = context;
    if (plan_room(trial, n_nodes, &(ps_error){0}) != PS_OK)
        return false;
    *costs = costs_of(trial->session, &trial->profile);
    return true;
}

static ps_status plan_any_tree(ps_session *session, ps_workload plain, size_t held_bytes,
                               ps_error *err)
{
    const uint32_t wanted =
        has_draft(session, &plain) ? PS_USUAL_MOST_NODES : LOOKUP_NODES_EACH * plain.n_sequences;
    tree_trial trial = {session, plain, .held_bytes = held_bytes};
    const uint32_t n_nodes = ps_tree_room(
        try_room, &trial, wanted, ps_shape_has_states(&session->model->shape), plain.n_sequences);
    return plan_room(&trial, n_nodes, err);
}

static ps_status plan_tree(ps_session *session, ps_workload plain, size_t held_bytes, ps_error *err)
{
    return (session->params->draft_nodes ? plan_fixed_tree : plan_any_tree)(session, plain,
                                                                            held_bytes, err);
}

/* Nobody asked for it, so it may not cost the plan its mode, or a plain pass much of its speed. */
static bool plan_own_draft(ps_session *session, ps_workload plain, size_t held_bytes)
{
    ps_error unused;
    if (plan_workload(session, plain, held_bytes, &unused) != PS_OK)
        return false;
    const ps_mode mode = session->limits.mode;
    const double most_seconds =
        session->params->draft_nodes ? INFINITY : PS_OWN_DRAFT_SLOWING * plain_seconds(session);
    plain.gives_hidden = true;
    return plan_tree(session, plain, held_bytes, &unused) == PS_OK &&
           session->limits.mode == mode && plain_seconds(session) <= most_seconds;
}

ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    const penstock_params *params = session->params;
    ps_session_unload(session);
    PS_TRY(set_threads(session, params->threads, err));
    PS_TRY(ps_session_limits(session, &session->limits, err));
    workload.ubatch_rows = params->ubatch_rows;
    if (params->n_checkpoints != PS_UNSET)
        workload.n_checkpoints = (uint32_t)params->n_checkpoints;
    workload.kv_types = ps_params_kv_types(params);
    if (!session->may_draft || (params->no_draft && !session->draft.model))
        return plan_workload(session, workload, held_bytes, err);
    if (session->draft.model && !session->draft.gguf &&
        plan_own_draft(session, workload, held_bytes))
        return PS_OK;
    if (params->draft_nodes || session->draft.gguf)
        return plan_tree(session, workload, held_bytes, err);

    PS_TRY(plan_workload(session, workload, held_bytes, err));
    const ps_mode mode = session->limits.mode;
    const double most_seconds = unasked_slowing * plain_seconds(session);
    ps_profile profile;
    const ps_cost_model costs = costs_of(session, &profile);
    if (ps_tree_rows_are_spare(&costs, workload.n_sequences, 1 + workload.n_sequences / 4, 0.7) &&
        plan_any_tree(session, workload, held_bytes, err) == PS_OK &&
        session->limits.mode == mode && plain_seconds(session) <= most_seconds)
        return PS_OK;
    return plan_workload(session, workload, held_bytes, err);
}
