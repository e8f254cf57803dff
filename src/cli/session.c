#include "cli/session.h"

#include <stdlib.h>

#include "base/size.h"
#include "cli/outputs.h"
#include "cli/rates.h"
#include "cli/source.h"
#include "kernels/cpu/cpu.h"
#include "page/markup.h"
#include "plan/host.h"
#include "plan/report.h"
#include "schedule/scheduler.h"

ps_status ps_session_open(ps_session *session, const ps_options *options, ps_console *console,
                          ps_error *err)
{
    session->options = options;
    session->console = console;
    session->monitor = console->monitor;
    if (options->ring_depth > PS_MAX_RING_DEPTH)
        return ps_fail(err, PS_USAGE, "--ring-depth takes at most %d", PS_MAX_RING_DEPTH);

    /* The device first: a missing GPU should be known before a long download. */
    PS_TRY(ps_devices_open(&session->devices, options, &console->monitor, err));
    session->device = session->devices.gpu ? session->devices.gpu : session->devices.cpu;
    PS_TRY(ps_source_open(&session->gguf, options, &console->monitor, err));
    PS_TRY(ps_model_create(&session->model, session->gguf, err));
    return ps_outputs_check(options, err);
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

static void print_plan(const ps_session *session)
{
    const ps_model *model = session->model;
    ps_console_clear(session->console);
    char *path = ps_markup_plain(model->gguf->path);
    fprintf(stderr, "model: %s (%s, %u layers, %s, mostly %s)\n", path ? path : "",
            model->shape.arch->name, model->shape.n_layers, ps_size_format(model->bytes).text,
            ps_quant_find(model->main_type)->name);
    free(path);
    const ps_workload *workload = &session->sizing->workload;
    fprintf(stderr, "device: %s; context %u; up to %u rows a pass", session->device->name,
            workload->context, session->plan.pass_rows);
    if (workload->n_sequences > 1)
        fprintf(stderr, ", of %u sequences", workload->n_sequences);
    fputc('\n', stderr);
    ps_report_memory(stderr, &session->plan, &session->sizing->sizes, &session->limits);
}

static ps_status set_threads(ps_session *session, uint32_t n_threads, ps_error *err)
{
    ps_devices *devices = &session->devices;
    if (!n_threads || n_threads == devices->n_threads)
        return PS_OK;
    ps_device *cpu;
    PS_TRY(ps_cpu_open(&cpu, n_threads, NULL, err));
    devices->cpu->api->close(devices->cpu);
    devices->cpu = cpu;
    devices->n_threads = n_threads;
    session->device = devices->gpu ? devices->gpu : cpu;
    return PS_OK;
}

static ps_status size_and_plan(ps_session *session, const ps_sizing_request *request, ps_error *err)
{
    ps_session_unload(session);
    session->limits.mode = request->mode;
    PS_TRY(ps_sizing_create(&session->sizing, request, err));
    return ps_plan_make(&session->plan, &session->sizing->sizes, &session->limits, err);
}

ps_profile ps_session_rates(const ps_session *session)
{
    return ps_rates_find(&session->devices, &session->model->mix, session->gguf->path,
                         &session->console->monitor);
}

static ps_device *cpu_beside_gpu(const ps_session *session)
{
    const bool is_used = session->devices.gpu && session->options->mode != PS_MODE_STREAM;
    return is_used ? session->devices.cpu : NULL;
}

ps_status ps_session_plan(ps_session *session, ps_workload workload, size_t held_bytes,
                          ps_error *err)
{
    const ps_options *options = session->options;
    ps_session_unload(session);
    PS_TRY(set_threads(session, options->threads, err));
    workload.tile_rows = options->tile_rows;
    workload.kv_types = ps_options_kv_types(options);
    held_bytes += session->gguf->memory_bytes +
                  ps_scheduler_bytes(&workload, session->model->shape.dims[PS_DIM_VOCAB]);
    ps_sizing_request request = {session->model, session->device, cpu_beside_gpu(session),
                                 options->mode,  workload,        held_bytes};
    PS_TRY(ps_session_limits(session, &session->limits, err));

    /* Offloading needs no ring in VRAM, so `auto` can settle for it on a card too small for one. */
    const ps_status status = size_and_plan(session, &request, err);
    session->streaming_bytes = ps_plan_total(&session->plan, PS_VRAM);
    if (status != PS_NO_MEMORY || !request.cpu || request.mode != PS_MODE_AUTO ||
        session->streaming_bytes <= session->limits.budgets[PS_VRAM].bytes)
        return status;
    request.mode = PS_MODE_OFFLOAD;
    return size_and_plan(session, &request, err);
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
    const ps_engine_config config = {
        .model = session->model,
        .device = session->device,
        .cpu = cpu_beside_gpu(session),
        .topology = session->devices.topology,
        .sizing = session->sizing,
        .plan = &session->plan,
        .profile = ps_session_rates(session),
        .trace = session->trace,
        .monitor = &session->monitor,
    };
    PS_TRY(ps_engine_create(&session->engine, &config, err));

    const ps_cost_model *costs = ps_engine_costs(session->engine);
    session->one_token = ps_cost_of_pass(costs, ps_one_token);
    ps_console_clear(session->console);
    if (!session->is_quiet)
        ps_report_bounds(stderr, costs);
    return PS_OK;
}

void ps_session_unload(ps_session *session)
{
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
    ps_model_destroy(session->model);
    ps_gguf_close(session->gguf);
    ps_devices_close(&session->devices);
    return status == PS_OK ? traced : status;
}
