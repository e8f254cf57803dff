#include "cli/session.h"

#include <stdlib.h>

#include "base/size.h"
#include "cli/experts.h"
#include "cli/outputs.h"
#include "cli/rates.h"
#include "cli/repeating.h"
#include "plan/host.h"
#include "plan/report.h"
#include "tools/html/markup.h"

enum { MOST_CHECKPOINTS = 4096 };

static ps_status settle_experts(ps_session *session, ps_error *err)
{
    const ps_monitor *monitor = &session->console->monitor;
    ps_shape *shape = &session->model->shape;
    session->trained_experts = shape->n_used;
    PS_TRY(ps_options_experts_used(session->options, shape->dims[PS_DIM_EXPERTS], &shape->n_used,
                                   monitor, err));
    PS_TRY(ps_options_cpu_experts(session->options, shape->n_layers, &session->cpu_expert_layers,
                                  err));
    if (session->cpu_expert_layers <= 0)
        return PS_OK;
    if (!shape->n_used || session->device->is_host)
        ps_monitor_notice(monitor, "--cpu-moe, --n-cpu-moe and -ot have no effect %s",
                          shape->n_used ? "without a GPU" : "on a dense model");
    else
        ps_monitor_notice(monitor,
                          "the experts of %d of %u layers stay out of VRAM, as asked; without that "
                          "option VRAM keeps the most used of every layer, which is usually faster",
                          session->cpu_expert_layers, shape->n_layers);
    return PS_OK;
}

ps_status ps_session_open(ps_session *session, const ps_options *options, ps_console *console,
                          ps_error *err)
{
    session->options = options;
    session->console = console;
    session->monitor = console->monitor;
    if (options->ring_depth > PS_MAX_RING_DEPTH)
        return ps_fail(err, PS_USAGE, "--ring-depth takes at most %d", PS_MAX_RING_DEPTH);
    if (options->n_checkpoints != PS_UNSET && options->n_checkpoints > MOST_CHECKPOINTS)
        return ps_fail(err, PS_USAGE, "--ctx-checkpoints takes at most %d", MOST_CHECKPOINTS);
    if (options->draft_nodes > PS_MAX_DRAFT_NODES)
        return ps_fail(err, PS_USAGE, "--draft-nodes takes at most %d", PS_MAX_DRAFT_NODES);
    if (options->draft_nodes && options->no_draft && !options->draft_model)
        return ps_fail(
            err, PS_USAGE,
            "--draft-nodes has nothing to fill it with --no-draft; give -md, or leave one out");

    /* The device first: a missing GPU should be known before a long download. */
    PS_TRY(ps_devices_open(&session->devices, options, &console->monitor, err));
    PS_TRY(ps_source_open_for(&session->gguf, options, session->need, &console->monitor, err));
    PS_TRY(ps_model_create(&session->model, session->gguf, err));
    if (session->model->experts)
        PS_TRY(ps_devices_spread(&session->devices, options, &console->monitor, err));
    session->device = session->devices.gpu ? session->devices.gpu : session->devices.cpu;
    PS_TRY(settle_experts(session, err));
    PS_TRY(ps_draft_model_open(&session->draft, options, session->model, &console->monitor, err));
    return ps_outputs_check(options, err);
}

static void pass_on_notice(void *context, const char *text)
{
    const ps_session *session = context;
    ps_monitor_notice(&session->console->monitor, "%s", text);
}

static bool pass_on_progress(void *context, const ps_progress *progress)
{
    const ps_session *session = context;
    return session->watcher.progress(session->watcher.context, progress);
}

void ps_session_watch(ps_session *session, bool (*progress)(void *, const ps_progress *),
                      void *context)
{
    session->watcher = (ps_monitor){.progress = progress, .context = context};
    session->monitor = (ps_monitor){pass_on_notice, pass_on_progress, session};
}

ps_status ps_session_context(const ps_session *session, uint64_t usual, uint32_t *context,
                             ps_error *err)
{
    const ps_shape *shape = &session->model->shape;
    const uint32_t trained = shape->trained_context;
    const uint64_t asked = session->options->context;
    const uint64_t chosen = asked == PS_UNSET ? PS_MIN(usual, trained) : asked ? asked : trained;
    if (chosen > PS_MAX_CONTEXT)
        return ps_fail(err, PS_USAGE, "the context can be at most %d; lower -c", PS_MAX_CONTEXT);
    *context = (uint32_t)chosen;
    if (chosen > trained && shape->arch->learned_positions)
        *context = trained;
    if (chosen > trained)
        ps_monitor_notice(&session->console->monitor,
                          "-c is above the %u tokens that the model was trained for, so %s",
                          trained,
                          *context == trained ? "that is the context: it has no later positions"
                                              : "text beyond them may be poor");
    return PS_OK;
}

static void set_budget(ps_limits *limits, ps_tier tier, uint64_t asked, uint64_t available,
                       const char *origin)
{
    const bool is_chosen = asked <= available;
    limits->budgets[tier].bytes = is_chosen ? asked : available;
    limits->budgets[tier].origin = is_chosen ? ps_budget_flags[tier] : origin;
    limits->budgets[tier].is_chosen = is_chosen;
}

ps_status ps_session_limits(const ps_session *session, ps_limits *limits, ps_error *err)
{
    const ps_options *options = session->options;
    ps_device *device = session->device;
    *limits = (ps_limits){
        .device_tier = device->is_host ? PS_RAM : PS_VRAM,
        .mode = options->mode,
        .resident_layers = device->is_host ? PS_FILL_BUDGET : options->gpu_layers,
        .cpu_expert_layers = (uint32_t)PS_MAX(session->cpu_expert_layers, 0),
        .ring_depth = options->ring_depth,
    };
    ps_host_limits host;
    PS_TRY(ps_host_limits_read(&host, "", err));
    set_budget(limits, PS_RAM, options->ram_budget, ps_host_ram_budget(&host), host.ram_origin);
    size_t free_vram = 0;
    if (!device->is_host)
        PS_TRY(device->api->free_bytes(device, &free_vram, err));
    set_budget(limits, PS_VRAM, options->vram_budget, free_vram, "free on the GPU");
    return PS_OK;
}

static void print_model(const char *role, const ps_model *model)
{
    char *path = ps_markup_plain(model->gguf->path);
    fprintf(stderr, "%s: %s (%s, %u layers, %s, mostly %s)\n", role, path ? path : "",
            model->shape.arch->name, model->shape.n_layers, ps_size_format(model->bytes).text,
            ps_quant_find(model->main_type)->name);
    free(path);
}

static void print_drafting(const ps_session *session)
{
    const ps_workload *workload = &session->sizing->workload;
    const ps_options *options = session->options;
    if (session->may_draft && session->draft.model && !session->draft.sizing)
        fputs(
            "the model's draft layer is left out: it and the output matrix have no room to stay\n",
            stderr);
    if (!workload->tree_rows)
        return;
    fprintf(stderr, "guesses: %s%u a pass, from %s%s\n",
            options->draft_nodes && session->draft.sizing ? "" : "up to ", workload->tree_rows,
            !session->draft.sizing ? "repeats (--no-draft for none)"
            : !session->draft.gguf
                ? "the model's draft layer and from repeats (--no-draft for none)"
            : options->no_draft ? "the draft alone"
                                : "the draft and from repeats",
            workload->defers_logits || workload->tree_rows <= PS_FEW_NODES
                ? ""
                : "; each has its logits, since the output matrix has no room to stay");
}

static void print_plan(const ps_session *session)
{
    ps_console_clear(session->console);
    print_model("model", session->model);
    if (session->draft.sizing && session->draft.gguf)
        print_model("draft", session->draft.model);
    const ps_workload *workload = &session->sizing->workload;
    fprintf(stderr, "device: %s; context %u; up to %u row%s a pass", session->device->name,
            workload->context, session->plan.pass_rows, session->plan.pass_rows == 1 ? "" : "s");
    if (workload->n_sequences > 1)
        fprintf(stderr, ", of %u sequences", workload->n_sequences);
    fputc('\n', stderr);
    print_drafting(session);
    ps_report_memory(stderr, &session->plan, &session->sizing->sizes, &session->limits);
}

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

ps_status ps_session_load(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    const ps_options *options = session->options;
    PS_TRY(ps_session_plan(session, workload, held_bytes, err));
    if (session->limits.mode != options->mode)
        ps_monitor_notice(&session->console->monitor,
                          "offloading only, since streaming would need %s of VRAM",
                          ps_size_format(session->streaming_bytes).text);
    if (!session->is_quiet)
        print_plan(session);

    if (options->trace_path && !session->trace)
        PS_TRY(ps_trace_open(&session->trace, options->trace_path, session->device->name, err));
    if (session->model->experts && !session->starts_cold &&
        !ps_heat_could_change_bits(session->model, &session->plan, ps_session_helper(session)))
        ps_heat_read(&session->heat, session->model, &session->console->monitor);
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
        .monitor = &session->monitor,
    };
    /* The draft first: where pinning is capped, the model's weights take all that is left. */
    if (session->draft.sizing)
        PS_TRY(load_draft(session, config, err));
    config.loads_in_pass = session->has_work && !options->preloads;
    PS_TRY(ps_engine_create(&session->engine, &config, err));
    if (session->sizing->workload.gives_hidden)
        ps_engine_lend(session->engine, session->draft.engine);

    const ps_cost_model *costs = ps_engine_costs(session->engine);
    session->one_token = ps_cost_of_pass(costs, ps_one_token);
    ps_console_clear(session->console);
    if (!session->is_quiet)
        ps_report_bounds(stderr, costs);
    return PS_OK;
}

ps_status ps_session_schedule(ps_scheduler **out, const ps_session *session,
                              const ps_tokenizer *tokenizer, uint32_t context, ps_client client,
                              ps_error *err)
{
    const ps_options *options = session->options;
    const ps_scheduler_config config = {
        session->engine,
        tokenizer,
        context,
        client,
        {session->draft.engine, !options->no_draft, options->draft_nodes > 0}};
    return ps_scheduler_create(out, &config, err);
}

void ps_session_unload(ps_session *session)
{
    if (session->engine && session->model->experts)
        ps_heat_write(&session->heat, ps_engine_expert_heat(session->engine),
                      &session->console->monitor);
    ps_heat_free(&session->heat);
    ps_draft_model_unload(&session->draft);
    ps_engine_destroy(session->engine);
    ps_plan_free(&session->plan);
    free(session->sizing);
    session->engine = NULL;
    session->sizing = NULL;
}

ps_status ps_session_close(ps_session *session, ps_status status, ps_error *err)
{
    ps_session_unload(session);
    ps_error later;
    const ps_status traced = ps_trace_close(session->trace, status == PS_OK ? err : &later);
    ps_draft_model_close(&session->draft);
    ps_model_destroy(session->model);
    ps_gguf_close(session->gguf);
    ps_devices_close(&session->devices);
    return status == PS_OK ? traced : status;
}
