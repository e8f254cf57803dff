#include "engine/engine.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "engine/state.h"

static ps_status open_files(ps_engine *engine, ps_error *err)
{
    const ps_gguf *gguf = engine->config.model->gguf;
    const ps_device *device = engine->config.device;
    for (size_t i = 0; i < gguf->n_tensors; i++)
        if (gguf->tensors[i].offset % device->weight_alignment)
            return ps_fail(err, PS_UNSUPPORTED,
                           "%s: tensor %s is not aligned to the %u bytes that %s needs; write the "
                           "file again with the usual general.alignment of 32",
                           gguf->path, gguf->tensors[i].name, device->weight_alignment,
                           device->name);

    engine->files = calloc(gguf->n_shards, sizeof *engine->files);
    if (!engine->files)
        return ps_fail_memory(err, "the table of files");
    while (engine->n_files < gguf->n_shards) {
        const uint32_t shard = engine->n_files++;
        PS_TRY(ps_file_open(&engine->files[shard], gguf->shards[shard].path, err));
    }
    return PS_OK;
}

static void *take_pages(ps_arena *arena, size_t bytes)
{
    return ps_arena_take(arena, ps_round_up(bytes, PS_PAGE_BYTES));
}

/* Lays out both arenas, or only measures them if they have no memory yet. */
static void carve(ps_engine *engine, ps_arena arenas[PS_DISK], ps_cargo *cargo, void **workspace)
{
    const ps_engine_config *config = &engine->config;
    const ps_model *model = config->model;
    const ps_sizing *sizing = config->sizing;
    const ps_plan *plan = config->plan;
    const ps_tier near = config->device->is_host ? PS_RAM : PS_VRAM;

    for (uint32_t i = 0; i < model->n_units; i++) {
        const ps_unit *unit = &model->units[i];
        const ps_tier home = plan->homes[i];
        cargo[i] = (ps_cargo){&unit->image, unit->label, sizing->units[i].lane, home,
                              home == PS_DISK ? NULL : take_pages(&arenas[home], unit->image.span)};
    }
    ps_arena activations[PS_DISK];
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        engine->rings[tier] = take_pages(&arenas[tier], plan->bytes[PS_USE_RINGS][tier]);
        activations[tier] =
            (ps_arena){.base = take_pages(&arenas[tier], plan->bytes[PS_USE_ACTIVATIONS][tier])};
    }
    engine->bench.kv = take_pages(&arenas[near], plan->bytes[PS_USE_KV][near]);
    *workspace = take_pages(
        &arenas[near], config->device->api->workspace_bytes(config->device, &sizing->op_limits));

    ps_activations_carve(&engine->bench.activations, &activations[near], &model->shape,
                         &sizing->workload, plan->pass_rows);
    engine->host = engine->bench.activations.exchange;
    if (near == PS_VRAM)
        ps_exchange_carve(&engine->host, &activations[PS_RAM], &model->shape, &sizing->workload,
                          plan->pass_rows);
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        assert(activations[tier].used <= plan->bytes[PS_USE_ACTIVATIONS][tier]);
        assert(arenas[tier].used <= ps_plan_total(plan, tier));
        engine->memory_bytes[tier] = arenas[tier].used;
    }
}

static ps_status take_memory(ps_engine *engine, ps_cargo *cargo, void **workspace, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    ps_device *device = config->device;
    carve(engine, (ps_arena[PS_DISK]){0}, cargo, workspace);
    PS_TRY(ps_host_memory_alloc(config->topology, &engine->memory[PS_RAM],
                                engine->memory_bytes[PS_RAM], config->monitor, err));
    if (!device->is_host) {
        void *vram = NULL;
        const ps_status status =
            device->api->memory_alloc(device, &vram, engine->memory_bytes[PS_VRAM], err);
        if (status != PS_OK)
            return ps_fail(err, status, "%s; give a lower --vram-budget", err->message);
        engine->memory[PS_VRAM] = vram;
    }
    carve(engine, (ps_arena[]){{engine->memory[PS_VRAM], 0}, {engine->memory[PS_RAM], 0}}, cargo,
          workspace);
    if (device->is_host)
        return PS_OK;

    const size_t bytes = config->plan->bytes[PS_USE_ACTIVATIONS][PS_RAM];
    memset(engine->host.inputs, 0, bytes);
    if (device->api->pin(device, engine->host.inputs, bytes, err) != PS_OK)
        return ps_fail(err, PS_NO_MEMORY,
                       "host pinning failed for the %s of a pass's inputs and logits (%s); raise "
                       "the limit on locked memory, or lower --ram-budget",
                       ps_size_format(bytes).text, err->message);
    engine->pinned_bytes = bytes;
    return PS_OK;
}

static ps_status open_queue(ps_engine *engine, void *workspace, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    ps_device *device = config->device;
    ps_workbench *bench = &engine->bench;
    bench->shape = &config->model->shape;
    bench->kv_values = config->sizing->kv_values;
    PS_TRY(bench->api->queue_create(device, &bench->queue, &config->sizing->op_limits, workspace,
                                    err));
    PS_TRY(bench->api->event_create(device, &engine->began, true, err));
    PS_TRY(bench->api->event_create(device, &engine->ended, true, err));
    return ps_stopwatch_create(&engine->watch, device, bench->queue, config->trace,
                               PS_TRACK_COMPUTE, err);
}

static ps_status prepare_passes(ps_engine *engine, ps_error *err)
{
    const ps_workload *workload = &engine->config.sizing->workload;
    ps_pass_layout *layout = &engine->layout;
    layout->tiles = calloc(ps_div_up(engine->config.plan->pass_rows, workload->tile_rows),
                           sizeof *layout->tiles);
    layout->notes = calloc(workload->n_sequences, sizeof *layout->notes);
    if (!layout->tiles || !layout->notes)
        return ps_fail_memory(err, "the layout of a pass");
    PS_TRY(ps_kv_create(&engine->kv, workload->n_sequences, workload->context, err));
    return ps_embedder_create(&engine->embedder, engine->config.model, engine->files, err);
}

static ps_status set_up(ps_engine *engine, ps_cargo *cargo, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    void *workspace;
    PS_TRY(open_files(engine, err));
    PS_TRY(take_memory(engine, cargo, &workspace, err));
    PS_TRY(open_queue(engine, workspace, err));
    PS_TRY(prepare_passes(engine, err));

    const ps_streamer_config streaming = {
        .device = config->device,
        .queue = engine->bench.queue,
        .files = engine->files,
        .n_files = engine->n_files,
        .units = cargo,
        .n_units = config->model->n_units,
        .max_requests = 2 * config->model->n_units, /* this pass's and the next's */
        .rings = {config->plan->rings[PS_VRAM], config->plan->rings[PS_RAM]},
        .ring_memory = {engine->rings[PS_VRAM], engine->rings[PS_RAM]},
        .trace = config->trace,
        .monitor = config->monitor,
    };
    PS_TRY(ps_streamer_create(&engine->streamer, &streaming, err));
    return ps_engine_calibrate(engine, err);
}

ps_status ps_engine_create(ps_engine **out, const ps_engine_config *config, ps_error *err)
{
    *out = NULL;
    ps_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return ps_fail_memory(err, "the engine");
    engine->config = *config;
    engine->bench.api = config->device->api;

    ps_cargo *cargo = calloc(config->model->n_units, sizeof *cargo);
    const ps_status status =
        cargo ? set_up(engine, cargo, err) : ps_fail_memory(err, "the table of units");
    free(cargo);
    if (status == PS_OK)
        *out = engine;
    else
        ps_engine_destroy(engine);
    return status;
}

void ps_engine_destroy(ps_engine *engine)
{
    if (!engine)
        return;
    ps_device *device = engine->config.device;
    /* Each queue's work is waited for before the memory that it borrows goes. */
    ps_stopwatch_destroy(engine->watch);
    device->api->queue_destroy(engine->bench.queue);
    ps_streamer_destroy(engine->streamer);
    device->api->event_destroy(engine->began);
    device->api->event_destroy(engine->ended);
    if (engine->pinned_bytes)
        device->api->unpin(device, engine->host.inputs);
    if (engine->memory[PS_VRAM])
        device->api->memory_free(device, engine->memory[PS_VRAM]);
    ps_host_memory_free(engine->memory[PS_RAM], engine->memory_bytes[PS_RAM]);

    ps_embedder_destroy(engine->embedder);
    ps_kv_destroy(engine->kv);
    free(engine->layout.tiles);
    free(engine->layout.notes);
    for (uint32_t i = 0; i < engine->n_files; i++)
        ps_file_close(&engine->files[i]);
    free(engine->files);
    free(engine);
}

const ps_engine_config *ps_engine_setting(const ps_engine *engine)
{
    return &engine->config;
}

const ps_profile *ps_engine_profile(const ps_engine *engine)
{
    return &engine->profile;
}

uint32_t ps_engine_length(const ps_engine *engine, uint32_t sequence)
{
    return ps_kv_length(engine->kv, sequence);
}

void ps_engine_roll_back(ps_engine *engine, uint32_t sequence, uint32_t length)
{
    assert(length <= ps_kv_length(engine->kv, sequence));
    ps_kv_resize(engine->kv, sequence, length);
}
