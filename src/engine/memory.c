/* Lays out the arena of each executor:
 *
 *     KV caches and activations | homes | expert caches | rings | constants | workspace
 *
 * In RAM the first part is pinned as one. In VRAM the target's activations end where its homes
 * begin, with the evictable units, so that micro-batches can run on into those. */
#include <assert.h>

#include "engine/state.h"

enum { SMALL_ACTIVATIONS_MIB = 128 }; /* a quarter of the lowest cap that WSL2 is known to set */

static void *take_pages(ps_arena *arena, size_t bytes)
{
    return ps_arena_take(arena, ps_round_up(bytes, PS_PAGE_BYTES));
}

static void carve_activations(ps_unit_list *list, ps_executor_id id, ps_arena *arena)
{
    const ps_sizing *sizing = list->sizing;
    const ps_plan *plan = list->plan;
    const size_t bytes = plan->bytes[PS_USE_ACTIVATIONS][ps_tier_of(id)];
    ps_arena part = {.base = take_pages(arena, bytes)};
    ps_activations_carve(&list->contexts[id].activations, &part, &list->model->shape,
                         &sizing->workload, sizing->duties[id], plan->pass_rows);
    const uint64_t n_ubatches =
        id == PS_GPU ? plan->own_ubatches : ps_div_up(plan->pass_rows, sizing->sizes.ubatch_rows);
    ps_arena_take(&part, n_ubatches * sizing->sizes.ubatch_bytes);
    assert(part.used <= bytes);
}

/* Only measures the arena while the executor has no memory. */
static void carve(ps_engine *engine, ps_executor_id id)
{
    const ps_tier tier = ps_tier_of(id);
    ps_executor *executor = &engine->executors[id];
    ps_unit_list *const first = engine->lists, *const end = first + engine->n_lists;
    ps_arena arena = {.base = executor->memory};
    for (ps_unit_list *list = end; list-- > first;) {
        list->kv_memory[tier] = take_pages(&arena, list->plan->bytes[PS_USE_KV][tier]);
        carve_activations(list, id, &arena);
    }
    for (ps_unit_list *list = first; list < end; list++)
        list->homes[tier] = take_pages(&arena, list->plan->bytes[PS_USE_WEIGHTS][tier]);
    for (ps_unit_list *list = first; list < end; list++)
        list->expert_memory[tier] = take_pages(&arena, list->plan->bytes[PS_USE_EXPERTS][tier]);
    for (ps_unit_list *list = first; list < end; list++)
        list->rings[tier] = take_pages(&arena, list->plan->bytes[PS_USE_RINGS][tier]);
    if (id == PS_CPU)
        engine->bounce = take_pages(&arena, first->sizing->bounce_bytes);
    for (ps_unit_list *list = first; list < end; list++)
        list->contexts[id].constants = take_pages(&arena, list->model->constant_bytes);
    const ps_device *device = executor->device;
    if (device)
        executor->workspace = take_pages(
            &arena, device->api->workspace_bytes(device, &end[-1].sizing->op_limits[id]));
    assert(arena.used <= ps_plan_total(first->plan, tier));
    executor->memory_bytes = arena.used;
}

static ps_status take_vram(ps_engine *engine, ps_error *err)
{
    ps_executor *gpu = &engine->executors[PS_GPU];
    carve(engine, PS_GPU);
    void *vram = NULL;
    PS_TRY(gpu->device->api->memory_alloc(gpu->device, &vram, gpu->memory_bytes, err));
    gpu->memory = vram;
    carve(engine, PS_GPU);

    const size_t bytes = engine->lists->sizing->bounce_bytes;
    gpu->device->has_refused_pin = false; /* an earlier engine may have met a refusal */
    if (gpu->device->api->pin(gpu->device, engine->bounce, bytes, err) != PS_OK)
        return ps_fail(err, PS_NO_MEMORY,
                       "%s; raise the limit on locked memory, or use params.device = CPU",
                       err->message);
    gpu->pinned = gpu->link.bounce = engine->bounce;
    gpu->link.bounce_bytes = bytes;
    return PS_OK;
}

ps_status ps_engine_take_memory(ps_engine *engine, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    ps_executor *cpu = &engine->executors[PS_CPU];
    carve(engine, PS_CPU);
    PS_TRY(ps_host_memory_alloc(config->topology, &cpu->memory, cpu->memory_bytes,
                                engine->main == PS_GPU, config->monitor, err));
    carve(engine, PS_CPU);
    const ps_unit_list *target = &engine->lists[PS_TARGET];
    uint8_t *homes = target->homes[PS_RAM], *experts = target->expert_memory[PS_RAM];
    if (target->model->experts && cpu->device)
        ps_topology_spread_memory(config->topology, homes, (size_t)(target->rings[PS_RAM] - homes),
                                  config->monitor);
    if (engine->main == PS_GPU)
        PS_TRY(take_vram(engine, err));

    /* All of RAM but the homes, which loading writes. */
    const ps_commit_span spans[PS_COMMIT_SPANS] = {
        {cpu->memory, (size_t)(homes - cpu->memory)},
        {experts, cpu->memory_bytes - (size_t)(experts - cpu->memory)},
    };
    return ps_commit_create(&engine->commit, spans, err);
}

void ps_engine_pin_activations(ps_engine *engine, bool if_small)
{
    ps_executor *gpu = &engine->executors[PS_GPU];
    const ps_unit_list *target = &engine->lists[PS_TARGET];
    uint8_t *activations = engine->executors[PS_CPU].memory;
    const size_t bytes = (size_t)(target->homes[PS_RAM] - activations);
    if (!gpu->device || (bytes <= SMALL_ACTIVATIONS_MIB * PS_MIB) != if_small)
        return;
    ps_error refusal;
    if (gpu->device->api->pin(gpu->device, activations, bytes, &refusal) != PS_OK) {
        ps_monitor_notice(engine->config.monitor,
                          "%s, so activations%s pass through a small pinned buffer",
                          refusal.message, target->plan->n_far_kv ? " and KV" : "");
        return;
    }
    gpu->device->api->unpin(gpu->device, gpu->pinned);
    gpu->pinned = activations;
    gpu->link.bounce = NULL;
}
