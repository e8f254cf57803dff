/* Plans a session's load: in the mode that fits, and with as large a tree of guesses as pays. */
#include <math.h>
#include <stdlib.h>

#include "cli/rates.h"
#include "cli/session.h"

enum { LOOKUP_NODES_EACH = 8 };

/* Room for guesses that nobody asked for may slow a plain pass by this much at most. */
static const double unasked_slowing = 1.02;
/* And by this much for a model's own draft, which about doubles what a pass gives; and by this much
 * more for a large tree. */
static const double own_draft_slowing = 1.4, large_tree_slowing = 1.05;

static ps_status set_threads(ps_session *session, uint32_t n_threads, ps_error *err)
{
    ps_devices *devices = &session->devices;
    if (n_threads && n_threads != devices->n_threads) {
        PS_TRY(ps_devices_set_threads(devices, n_threads, &session->console->monitor, err));
        session->device = devices->gpu ? devices->gpu : devices->cpu;
        session->has_rates = false;
    }
    if (!session->has_rates)
        session->rates = ps_rates_find(devices, &session->model->mix, session->gguf->path,
                                       &session->console->monitor);
    session->has_rates = true;
    return PS_OK;
}

static ps_status size_and_plan(ps_session *session, const ps_sizing_request *request, ps_error *err)
{
    ps_plan_free(&session->plan);
    free(session->sizing);
    session->limits.mode = request->mode;
    PS_TRY(ps_sizing_create(&session->sizing, request, err));
    for (ps_tier tier = 0; tier < PS_DISK; tier++)
        session->sizing->sizes.draft_bytes[tier] = ps_plan_total(&session->draft.plan, tier);
    return ps_plan_make(&session->plan, &session->sizing->sizes, &session->limits, err);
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
    ps_sizing_request request = {
        session->model,         session->device, ps_session_helper(session),
        session->options->mode, workload,        held_bytes};
    const ps_status status = size_and_plan(session, &request, err);
    session->streaming_bytes = ps_plan_total(&session->plan, PS_VRAM);
    if (status != PS_NO_MEMORY || !request.cpu || request.mode != PS_MODE_AUTO ||
        session->streaming_bytes <= session->limits.budgets[PS_VRAM].bytes)
        return status;
    request.mode = PS_MODE_OFFLOAD;
    return size_and_plan(session, &request, err);
}

/* By the last plan: a pass with a row for each sequence, and `n_more`. */
static double pass_seconds(const ps_session *session, uint32_t n_more)
{
    const ps_profile profile = ps_profile_or_typical(session->rates);
    const uint32_t n = session->sizing->workload.n_sequences;
    const ps_pass_load load = {n + n_more, n, n, .mean_slots = 1};
    return ps_cost_of_pass(&(ps_cost_model){&session->sizing->sizes, &session->plan, &profile},
                           load)
        .seconds;
}

/* Whether that many more rows cost, each, less than `share` of what a sequence's row does. */
static bool are_spare(const ps_session *session, uint32_t n_more, double share)
{
    const double plain = pass_seconds(session, 0);
    return (pass_seconds(session, n_more) - plain) / n_more <
           share * plain / session->sizing->workload.n_sequences;
}

/* A large tree has its logits made as it is walked, if there is room to keep the output resident.
 */
static ps_status plan_fixed_tree(ps_session *session, ps_workload plain, size_t held_bytes,
                                 ps_error *err)
{
    const uint32_t n_nodes = session->options->draft_nodes;
    const ps_workload deferring = ps_drafting_workload(plain, n_nodes, n_nodes > PS_FEW_NODES);
    const ps_status status = plan_workload(session, deferring, held_bytes, err);
    if (status == PS_OK || !deferring.defers_logits)
        return status;
    const ps_workload eager = ps_drafting_workload(plain, n_nodes, false);
    return plan_workload(session, eager, held_bytes, &(ps_error){0}) == PS_OK ? PS_OK : status;
}

/* The largest tree that fits, and half of which adds at most half to a pass. In a model with states
 * the room for its nodes is considerable too, and so it must leave the weights nearly as they are.
 */
static ps_status plan_any_tree(ps_session *session, ps_workload plain, size_t held_bytes,
                               ps_error *err)
{
    const uint32_t wanted =
        has_draft(session, &plain) ? PS_USUAL_MOST_NODES : LOOKUP_NODES_EACH * plain.n_sequences;
    const ps_workload small = ps_drafting_workload(plain, PS_FEW_NODES, false);
    double most_seconds = INFINITY;
    if (ps_shape_has_states(&session->model->shape) &&
        plan_workload(session, small, held_bytes, err) == PS_OK)
        most_seconds = large_tree_slowing * pass_seconds(session, 0);
    for (uint32_t n = PS_USUAL_MOST_NODES; n > PS_FEW_NODES + 1; n /= 2)
        if (n <= wanted &&
            plan_workload(session, ps_drafting_workload(plain, n, true), held_bytes, err) ==
                PS_OK &&
            pass_seconds(session, 0) <= most_seconds && are_spare(session, n / 2, 0.25) &&
            pass_seconds(session, n / 2) < 1.5 * pass_seconds(session, 0))
            return PS_OK;
    return plan_workload(session, small, held_bytes, err);
}

static ps_status plan_tree(ps_session *session, ps_workload plain, size_t held_bytes, ps_error *err)
{
    return (session->options->draft_nodes ? plan_fixed_tree : plan_any_tree)(session, plain,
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
        session->options->draft_nodes ? INFINITY : own_draft_slowing * pass_seconds(session, 0);
    plain.gives_hidden = true;
    return plan_tree(session, plain, held_bytes, &unused) == PS_OK &&
           session->limits.mode == mode && pass_seconds(session, 0) <= most_seconds;
}

ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    const ps_options *options = session->options;
    ps_session_unload(session);
    PS_TRY(set_threads(session, options->threads, err));
    PS_TRY(ps_session_limits(session, &session->limits, err));
    workload.tile_rows = options->tile_rows;
    if (options->n_checkpoints != PS_UNSET)
        workload.n_checkpoints = (uint32_t)options->n_checkpoints;
    workload.kv_types = ps_options_kv_types(options);
    if (!session->may_draft || (options->no_draft && !session->draft.model))
        return plan_workload(session, workload, held_bytes, err);
    if (session->draft.model && !session->draft.gguf &&
        plan_own_draft(session, workload, held_bytes))
        return PS_OK;
    if (options->draft_nodes || session->draft.gguf)
        return plan_tree(session, workload, held_bytes, err);

    PS_TRY(plan_workload(session, workload, held_bytes, err));
    const ps_mode mode = session->limits.mode;
    const double plain_seconds = pass_seconds(session, 0);
    if (are_spare(session, 1 + workload.n_sequences / 4, 0.7) &&
        plan_any_tree(session, workload, held_bytes, err) == PS_OK &&
        session->limits.mode == mode && pass_seconds(session, 0) <= unasked_slowing * plain_seconds)
        return PS_OK;
    return plan_workload(session, workload, held_bytes, err);
}
