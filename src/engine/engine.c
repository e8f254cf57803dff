#include "engine/engine.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/state.h"

enum { SMALL_ACTIVATIONS_MIB = 128 }; /* a quarter of the lowest cap that WSL2 is known to set */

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
    for (; engine->n_files < gguf->n_shards; engine->n_files++)
        ps_file_borrow(&engine->files[engine->n_files], ps_held_fd(gguf->held, engine->n_files),
                       gguf->shards[engine->n_files].path);
    return PS_OK;
}

static void *take_pages(ps_arena *arena, size_t bytes)
{
    return ps_arena_take(arena, ps_round_up(bytes, PS_PAGE_BYTES));
}

/* Lays out a side's arena, or only measures it if it has no memory yet. */
static void carve(ps_engine *engine, ps_tier tier)
{
    const ps_sizing *sizing = engine->config.sizing;
    const ps_plan *plan = engine->config.plan;
    ps_side *side = &engine->sides[tier];
    ps_arena arena = {.base = side->memory};
    side->kv = take_pages(&arena, plan->bytes[PS_USE_KV][tier]);
    /* Next to KV, to be pinned with it, and before the homes, which begin with the evictable
     * units'. */
    ps_arena activations = {.base = take_pages(&arena, plan->bytes[PS_USE_ACTIVATIONS][tier])};
    if (tier >= plan->device_tier) {
        ps_activations_carve(&side->bench.activations, &activations, &engine->config.model->shape,
                             &sizing->workload, ps_sizing_duty(sizing, tier), plan->pass_rows);
        const uint64_t n_ubatches = tier == PS_VRAM
                                        ? plan->own_ubatches
                                        : ps_div_up(plan->pass_rows, sizing->sizes.ubatch_rows);
        ps_arena_take(&activations, n_ubatches * sizing->sizes.ubatch_bytes);
    }
    side->homes = take_pages(&arena, plan->bytes[PS_USE_WEIGHTS][tier]);
    side->experts = take_pages(&arena, plan->bytes[PS_USE_EXPERTS][tier]);
    side->rings = take_pages(&arena, plan->bytes[PS_USE_RINGS][tier]);
    if (tier == PS_RAM)
        engine->bounce = take_pages(&arena, sizing->bounce_bytes);
    if (tier >= plan->device_tier)
        side->bench.constants = take_pages(&arena, engine->config.model->constant_bytes);
    if (side->device)
        side->workspace = take_pages(
            &arena, side->device->api->workspace_bytes(side->device, &sizing->op_limits[tier]));
    assert(activations.used <= plan->bytes[PS_USE_ACTIVATIONS][tier]);
    assert(arena.used <= ps_plan_total(plan, tier));
    side->memory_bytes = arena.used;
}

static ps_status take_memory(ps_engine *engine, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    ps_side *host = &engine->sides[PS_RAM];
    ps_side *gpu = &engine->sides[PS_VRAM];
    carve(engine, PS_RAM);
    PS_TRY(ps_host_memory_alloc(config->topology, &host->memory, host->memory_bytes,
                                config->monitor, err));
    carve(engine, PS_RAM);
    if (config->model->experts && host->device)
        ps_topology_spread_memory(config->topology, host->homes,
                                  (size_t)(host->rings - host->homes), config->monitor);
    if (!gpu->device)
        return PS_OK;

    carve(engine, PS_VRAM);
    void *vram = NULL;
    PS_TRY(gpu->device->api->memory_alloc(gpu->device, &vram, gpu->memory_bytes, err));
    gpu->memory = vram;
    carve(engine, PS_VRAM);

    const size_t bytes = config->sizing->bounce_bytes;
    gpu->device->has_refused_pin = false; /* an earlier engine may have met a refusal */
    if (gpu->device->api->pin(gpu->device, engine->bounce, bytes, err) != PS_OK)
        return ps_fail(err, PS_NO_MEMORY,
                       "%s; raise the limit on locked memory, or use params.device = CPU",
                       err->message);
    engine->pinned = engine->link.bounce = engine->bounce;
    engine->link.bounce_bytes = bytes;
    return PS_OK;
}

/* All of the host's arena but the homes, which loading writes. */
static ps_status prepare_commit(ps_engine *engine, ps_error *err)
{
    const ps_side *host = &engine->sides[PS_RAM];
    const ps_commit_span spans[PS_COMMIT_SPANS] = {
        {host->memory, (size_t)(host->homes - host->memory)},
        {host->experts, host->memory_bytes - (size_t)(host->experts - host->memory)},
    };
    return ps_commit_create(&engine->commit, spans, err);
}

static size_t host_activation_bytes(const ps_engine *engine)
{
    return (size_t)(engine->sides[PS_RAM].homes - engine->sides[PS_RAM].kv);
}

static void pin_activations(ps_engine *engine)
{
    ps_side *gpu = &engine->sides[PS_VRAM];
    uint8_t *activations = engine->sides[PS_RAM].kv;
    const size_t bytes = host_activation_bytes(engine);
    ps_error refusal;
    if (gpu->device->api->pin(gpu->device, activations, bytes, &refusal) != PS_OK) {
        ps_monitor_notice(engine->config.monitor,
                          "%s, so activations%s pass through a small pinned buffer",
                          refusal.message, engine->config.plan->n_far_kv ? " and KV" : "");
        return;
    }
    gpu->device->api->unpin(gpu->device, engine->pinned);
    engine->pinned = activations;
    engine->link.bounce = NULL;
}

static ps_status open_queue(ps_engine *engine, ps_tier tier, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    ps_side *side = &engine->sides[tier];
    ps_device *device = side->device;
    if (!device)
        return PS_OK;
    ps_workbench *bench = &side->bench;
    bench->api = device->api;
    bench->shape = &config->model->shape;
    bench->workload = &config->sizing->workload;
    bench->is_host = device->is_host;
    PS_TRY(device->api->queue_create(device, &bench->queue, &config->sizing->op_limits[tier],
                                     side->workspace, err));
    if (tier == PS_VRAM) {
        bench->link = &engine->link;
        PS_TRY(ps_link_open(bench->link, device, bench->queue, err));
    }
    PS_TRY(device->api->event_create(device, &side->began, true, err));
    PS_TRY(device->api->event_create(device, &side->ended, true, err));
    return ps_stopwatch_create(&side->watch, device, bench->queue, config->trace,
                               side == engine->near ? PS_TRACK_COMPUTE : PS_TRACK_OFFLOAD, err);
}

/* Waits for the side's work, which borrows memory that is about to go. */
static void close_queue(ps_side *side)
{
    if (!side->device)
        return;
    ps_stopwatch_destroy(side->watch);
    side->device->api->queue_destroy(side->bench.queue);
    side->device->api->event_destroy(side->began);
    side->device->api->event_destroy(side->ended);
}

static ps_status prepare_passes(ps_engine *engine, ps_error *err)
{
    const ps_workload *workload = &engine->config.sizing->workload;
    const ps_shape *shape = &engine->config.model->shape;
    ps_pass_layout *layout = &engine->layout;
    const ps_plan *plan = engine->config.plan;
    const size_t n_ubatches = ps_div_up(plan->pass_rows, workload->ubatch_rows);
    layout->ubatches = calloc(n_ubatches, sizeof *layout->ubatches);
    layout->notes = calloc(workload->n_sequences, sizeof *layout->notes);
    layout->checkpoints = calloc(workload->n_checkpoints + 1, sizeof *layout->checkpoints);
    const size_t n_waves = shape->delta.n_heads ? ps_most_runs(workload, plan->pass_rows) : 1;
    layout->waves = calloc(n_waves, sizeof *layout->waves);
    if (!layout->ubatches || !layout->notes || !layout->checkpoints || !layout->waves)
        return ps_fail_memory(err, "the layout of a pass");

    const ps_side *gpu = &engine->sides[PS_VRAM];
    const ps_kv_config kv = {
        .plan = plan,
        .sizes = &engine->config.sizing->sizes,
        .memory = {gpu->kv, engine->sides[PS_RAM].kv},
        .shape = shape,
        .workload = workload,
        .gpu = gpu->device,
        .link = gpu->bench.link,
    };
    PS_TRY(ps_kv_create(&engine->kv, &kv, err));
    if (n_ubatches > plan->own_ubatches)
        PS_TRY(ps_swapper_create(&engine->ubatch_swapper, gpu->device, gpu->bench.link, err));
    return ps_embedder_create(&engine->embedder, engine->config.model, engine->files, err);
}

/* While the link still has its pinned buffer, since their memory is not pinned. */
static ps_status read_constants(ps_engine *engine, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_workbench *gpu = &engine->sides[PS_VRAM].bench;
    uint8_t *constants = engine->sides[PS_RAM].bench.constants;
    for (const ps_unit *unit = model->units; unit < model->units + model->n_units; unit++) {
        for (ps_role role = 0; role < PS_ROLES; role++) {
            const ps_weight *w = &unit->weights[role];
            if (ps_roles[role].is_constant && w->bytes)
                PS_TRY(ps_file_read(&engine->files[w->shard], constants + w->at, w->offset,
                                    w->bytes, err));
        }
    }
    return gpu->api ? ps_link_copy(gpu->link, PS_VRAM, constants, gpu->constants,
                                   model->constant_bytes, err)
                    : PS_OK;
}

/* Before the weights, which take all that is left where pinning is capped. */
static ps_status prepare_experts(ps_engine *engine, ps_error *err)
{
    const ps_side *gpu = &engine->sides[PS_VRAM], *host = &engine->sides[PS_RAM];
    const ps_moe_config config = {
        .model = engine->config.model,
        .costs = &engine->costs,
        .benches = {&gpu->bench, &host->bench},
        .gpu = gpu->device,
        .files = engine->files,
        .memory = {gpu->experts, host->experts},
        .heat = engine->config.expert_heat,
        .trace = engine->config.trace,
        .monitor = engine->config.monitor,
    };
    return config.model->experts ? ps_moe_create(&engine->moe, &config, err) : PS_OK;
}

static ps_status set_up(ps_engine *engine, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    PS_TRY(open_files(engine, err));
    PS_TRY(take_memory(engine, err));
    PS_TRY(prepare_commit(engine, err));
    /* A first pass that loads the weights needs every core, so then the commit follows it. */
    const bool preloads = !config->loads_in_pass || config->model->experts;
    if (preloads)
        ps_commit_start(engine->commit);

    ps_weight_loader_config loader = {
        .model = config->model,
        .sizes = &config->sizing->sizes,
        .plan = config->plan,
        .files = engine->files,
        .trace = config->trace,
        .monitor = config->monitor,
    };
    for (ps_tier tier = 0; tier < PS_DISK; tier++) {
        const ps_side *side = &engine->sides[tier];
        PS_TRY(open_queue(engine, tier, err));
        loader.devices[tier] = side->device;
        loader.queues[tier] = side->bench.queue;
        loader.homes[tier] = side->homes;
        loader.rings[tier] = side->rings;
    }
    PS_TRY(prepare_passes(engine, err));
    PS_TRY(read_constants(engine, err));
    PS_TRY(prepare_experts(engine, err));
    PS_TRY(ps_weight_loader_create(&engine->loader, &loader, err));
    /* Where pinning is capped, nothing is pinned after the first refusal. So the most useful come
     * first: rings, small activations, the weights that every token needs, large activations and
     * KV, and last the cache of experts. */
    const bool are_small = host_activation_bytes(engine) <= SMALL_ACTIVATIONS_MIB * PS_MIB;
    if (engine->pinned && are_small)
        pin_activations(engine);
    if (preloads)
        PS_TRY(ps_weight_loader_preload(engine->loader, err));
    if (engine->pinned && !are_small)
        pin_activations(engine);
    if (engine->moe)
        PS_TRY(ps_expert_cache_fill(ps_moe_expert_cache(engine->moe), err));
    if (preloads)
        PS_TRY(ps_commit_wait(engine->commit, config->monitor, err));
    return ps_engine_calibrate(engine, err);
}

ps_status ps_engine_create(ps_engine **out, const ps_engine_config *config, ps_error *err)
{
    *out = NULL;
    ps_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return ps_fail_memory(err, "the engine");
    *engine = (ps_engine){
        .config = *config,
        .profile = config->profile,
        .costs = {&config->sizing->sizes, config->plan, &engine->profile},
        .sides[PS_RAM].device = config->cpu,
        .near = &engine->sides[config->plan->device_tier],
    };
    engine->near->device = config->device;

    const ps_status status = set_up(engine, err);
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
    ps_side *host = &engine->sides[PS_RAM];
    ps_side *gpu = &engine->sides[PS_VRAM];
    ps_commit_destroy(engine->commit);
    close_queue(gpu);
    close_queue(host);
    ps_kv_destroy(engine->kv);
    ps_swapper_destroy(engine->ubatch_swapper);
    ps_moe_destroy(engine->moe);
    ps_weight_loader_destroy(engine->loader);
    ps_link_close(&engine->link);
    if (gpu->device && engine->pinned)
        gpu->device->api->unpin(gpu->device, engine->pinned);
    if (gpu->device)
        gpu->device->api->memory_free(gpu->device, gpu->memory);
    ps_host_memory_free(host->memory, host->memory_bytes);

    ps_embedder_destroy(engine->embedder);
    free(engine->layout.ubatches);
    free(engine->layout.notes);
    free(engine->layout.checkpoints);
    free(engine->layout.waves);
    for (uint32_t i = 0; i < engine->n_files; i++)
        ps_file_close(&engine->files[i]);
    free(engine->files);
    free(engine);
}

const ps_engine_config *ps_engine_setting(const ps_engine *engine)
{
    return &engine->config;
}

void ps_engine_lend(const ps_engine *engine, ps_engine *own_draft)
{
    own_draft->lender = engine->loader;
}

const float *ps_engine_hidden(const ps_engine *engine, uint32_t row)
{
    const ps_sizes *sizes = &engine->config.sizing->sizes;
    return (const float *)(engine->sides[PS_RAM].bench.activations.ubatches +
                           row / sizes->ubatch_rows * sizes->ubatch_bytes +
                           row % sizes->ubatch_rows * sizes->row_bytes);
}

const ps_cost_model *ps_engine_costs(const ps_engine *engine)
{
    return &engine->costs;
}

const float *ps_engine_expert_heat(const ps_engine *engine)
{
    return ps_expert_cache_heat(ps_moe_expert_cache(engine->moe));
}

const uint64_t *ps_engine_expert_uses(const ps_engine *engine)
{
    return ps_moe_uses(engine->moe);
}

ps_status ps_side_start_timing(ps_side *side, ps_error *err)
{
    return side->bench.api->record(side->bench.queue, side->began, err);
}

ps_status ps_side_finish_timing(ps_side *side, double *seconds, ps_error *err)
{
    const ps_device_api *api = side->bench.api;
    PS_TRY(api->record(side->bench.queue, side->ended, err));
    PS_TRY(api->event_sync(side->ended, err));
    return api->event_seconds(side->began, side->ended, seconds, err);
}
