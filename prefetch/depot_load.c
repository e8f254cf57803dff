/* Sets a depot up: its tables, its pinned memory, and the items that it starts with. */
#include <stdlib.h>
#include <string.h>

#include "prefetch/depot_state.h"

/* The cache in RAM is pinned in runs of slots, each while earlier ones are being read into. A
 * cap on pinning costs only the runs beyond it. */
enum { MOST_RUN_BYTES = 256 << 20, LEAST_RUNS = 8 };

size_t ps_depot_table_bytes(uint64_t n_items)
{
    const size_t in_each_tier = sizeof(ps_depot_slot) + sizeof(size_t) + 2 * sizeof(uint32_t);
    return n_items * (sizeof(ps_depot_item) + 3 * sizeof(uint32_t) + PS_DISK * in_each_tier);
}

static ps_status lay_out_tier(ps_depot *depot, ps_tier tier, ps_error *err)
{
    const ps_depot_config *config = &depot->config;
    const ps_depot_room *room = &config->rooms[tier];
    ps_depot_tier *t = &depot->tiers[tier];
    const ps_roster_config cache = {config->groups[tier], config->n_groups, config->group_items,
                                    ps_depot_worth(tier), depot};
    PS_TRY(ps_roster_create(&t->cache, &cache, err));
    t->n_cached = ps_roster_slots(t->cache);
    t->slots = calloc(t->n_cached + room->n_transit + 1, sizeof *t->slots);
    t->idle = calloc(room->n_transit + 1, sizeof *t->idle);
    if (!t->slots || !t->idle)
        return ps_fail_memory(err, "the cache's tables");

    uint8_t *memory = config->memory[tier] + room->staging_bytes;
    for (; t->n_idle < room->n_transit; t->n_idle++, memory += room->transit_slot_bytes) {
        t->idle[t->n_idle] = t->n_cached + t->n_idle;
        t->slots[t->n_cached + t->n_idle].memory = memory;
    }
    for (uint32_t slot = 0; slot < t->n_cached; slot++)
        t->slots[slot].memory = memory + ps_roster_offset(t->cache, slot);
    return PS_OK;
}

/* Of `n_slots` that lie together and end at `end`. */
static bool pin(const ps_depot *depot, ps_depot_slot *slots, uint32_t n_slots, const uint8_t *end,
                ps_error *refusal)
{
    ps_device *gpu = depot->config.gpu;
    const size_t bytes = (size_t)(end - slots->memory);
    slots->begins_pin = gpu->api->pin(gpu, slots->memory, bytes, refusal) == PS_OK;
    for (uint32_t i = 0; i < n_slots; i++)
        slots[i].is_pinned = slots->begins_pin;
    return slots->begins_pin;
}

static ps_status open_link(ps_depot *depot, ps_error *err)
{
    const ps_depot_config *config = &depot->config;
    ps_device *gpu = config->gpu;
    PS_TRY(gpu->api->queue_create(gpu, &depot->link, NULL, NULL, err));
    PS_TRY(ps_milestones_open(&depot->copies, gpu, depot->link, err));
    PS_TRY(ps_milestones_open(&depot->uses, gpu, config->queue, err));
    PS_TRY(ps_stopwatch_create(&depot->watch, gpu, depot->link, config->trace, PS_TRACK_LINK, err));

    const ps_depot_room *room = &config->rooms[PS_RAM];
    uint8_t *memory = config->memory[PS_RAM];
    depot->staging[0].memory = memory;
    depot->staging[1].memory = memory + room->staging_bytes / 2;
    if (!pin(depot, depot->staging, 2, memory + room->staging_bytes, err))
        return ps_fail(err, PS_NO_MEMORY,
                       "host pinning failed even for a staging buffer of %s (%s); raise the limit "
                       "on locked memory, or use --device cpu",
                       ps_size_format(room->staging_bytes).text, err->message);
    return PS_OK;
}

static void pin_transit(const ps_depot *depot)
{
    const ps_depot_room *room = &depot->config.rooms[PS_RAM];
    ps_depot_slot *transit = depot->tiers[PS_RAM].slots + depot->tiers[PS_RAM].n_cached;
    ps_error refusal;
    if (!pin(depot, transit, room->n_transit,
             transit->memory + room->n_transit * room->transit_slot_bytes, &refusal))
        ps_monitor_notice(depot->config.monitor,
                          "%s, so experts from the disk pass through a small pinned buffer",
                          refusal.message);
}

typedef struct {
    bool *is_tried; /* by slot */
    uint64_t pinned_bytes, refused_bytes;
    ps_error refusal;
} pinning;

/* Before the first read into a slot of the cache in RAM. */
static void pin_run_from(const ps_depot *depot, uint32_t first, pinning *p)
{
    const ps_depot_tier *t = &depot->tiers[PS_RAM];
    if (!depot->config.pins_cache || first == PS_NOWHERE || p->is_tried[first])
        return;
    const size_t most =
        PS_MIN(MOST_RUN_BYTES, ps_roster_offset(t->cache, t->n_cached) / LEAST_RUNS);
    uint32_t end = first;
    size_t bytes = 0;
    while (end < t->n_cached && !p->is_tried[end] && bytes <= most) {
        p->is_tried[end++] = true;
        bytes = ps_roster_offset(t->cache, end) - ps_roster_offset(t->cache, first);
    }
    ps_depot_slot *slots = t->slots + first;
    const bool is_pinned = pin(depot, slots, end - first, slots->memory + bytes, &p->refusal);
    *(is_pinned ? &p->pinned_bytes : &p->refused_bytes) += bytes;
}

static ps_status finish_item(ps_depot *depot, uint32_t item, ps_progress *progress, ps_error *err)
{
    PS_TRY(ps_depot_await_read(depot, item, err));
    if (ps_depot_slot_of(depot, item, PS_VRAM))
        PS_TRY(ps_depot_upload(depot, item, err));
    ps_depot_unseat(depot, item, PS_RAM);
    progress->done += depot->config.image(depot->config.context, item).bytes;
    return ps_monitor_progress(depot->config.monitor, *progress, err);
}

/* The caches already name their items. All are held meanwhile, so none takes another's slot. */
static ps_status fill(ps_depot *depot, pinning *p, ps_error *err)
{
    uint32_t *wanted = depot->guesses;
    uint32_t n_wanted = 0;
    ps_progress progress = {.what = "loading experts", .in_bytes = true};
    for (uint32_t item = 0; item < depot->n_items; item++) {
        depot->items[item].held_for = depot->turn;
        if (!ps_depot_slot_of(depot, item, PS_VRAM) && !ps_depot_slot_of(depot, item, PS_RAM))
            continue;
        wanted[n_wanted++] = item;
        progress.total += depot->config.image(depot->config.context, item).bytes;
    }
    for (uint32_t done = 0, asked = 0; done < n_wanted; done++) {
        for (; asked < n_wanted && asked < done + PS_READ_DEPTH; asked++) {
            pin_run_from(depot, ps_roster_find(depot->tiers[PS_RAM].cache, wanted[asked]), p);
            ps_depot_queue_read(depot, wanted[asked]);
        }
        PS_TRY(finish_item(depot, wanted[done], &progress, err));
    }
    depot->traffic = (ps_traffic){0};
    if (p->refused_bytes)
        ps_monitor_notice(depot->config.monitor,
                          "%s: %s of experts are pinned, and %s pass through a small pinned buffer",
                          p->refusal.message, ps_size_format(p->pinned_bytes).text,
                          ps_size_format(p->refused_bytes).text);
    return ps_milestones_sync(&depot->copies, depot->copies.latest, err);
}

ps_status ps_depot_fill(ps_depot *depot, ps_error *err)
{
    if (depot->config.gpu)
        pin_transit(depot);
    pinning p = {.is_tried = calloc(depot->n_items, sizeof *p.is_tried)};
    const ps_status status =
        p.is_tried ? fill(depot, &p, err) : ps_fail_memory(err, "the cache's tables");
    free(p.is_tried);
    return status;
}

static ps_status set_up(ps_depot *depot, ps_error *err)
{
    const ps_depot_config *config = &depot->config;
    depot->items = calloc(depot->n_items, sizeof *depot->items);
    depot->heat = calloc(depot->n_items, sizeof *depot->heat);
    depot->guesses = calloc(depot->n_items, sizeof *depot->guesses);
    depot->unread = calloc(depot->n_items, sizeof *depot->unread);
    if (!depot->items || !depot->heat || !depot->guesses || !depot->unread)
        return ps_fail_memory(err, "the cache's tables");
    for (ps_depot_item *it = depot->items; it < depot->items + depot->n_items; it++)
        it->transit[PS_VRAM] = it->transit[PS_RAM] = PS_NOWHERE;
    if (config->heat)
        memcpy(depot->heat, config->heat, depot->n_items * sizeof *depot->heat);

    for (ps_tier tier = config->gpu ? PS_VRAM : PS_RAM; tier < PS_DISK; tier++)
        PS_TRY(lay_out_tier(depot, tier, err));
    if (config->gpu)
        PS_TRY(open_link(depot, err));
    return ps_reader_create(&depot->reader, err);
}

ps_status ps_depot_create(ps_depot **out, const ps_depot_config *config, ps_error *err)
{
    *out = NULL;
    ps_depot *depot = malloc(sizeof *depot);
    if (!depot)
        return ps_fail_memory(err, "the cache's tables");
    *depot =
        (ps_depot){.config = *config, .n_items = config->n_groups * config->group_items, .turn = 1};
    const ps_status status = set_up(depot, err);
    if (status == PS_OK)
        *out = depot;
    else
        ps_depot_destroy(depot);
    return status;
}

static void unpin(const ps_depot *depot, const ps_depot_slot *slots, uint32_t n_slots)
{
    for (uint32_t i = 0; slots && i < n_slots; i++)
        if (slots[i].begins_pin)
            depot->config.gpu->api->unpin(depot->config.gpu, slots[i].memory);
}

void ps_depot_destroy(ps_depot *depot)
{
    if (!depot)
        return;
    ps_reader_destroy(depot->reader);
    ps_staging_close(&depot->stager);
    ps_stopwatch_destroy(depot->watch);
    if (depot->config.gpu)
        depot->config.gpu->api->queue_destroy(depot->link);
    ps_milestones_close(&depot->copies);
    ps_milestones_close(&depot->uses);
    const ps_depot_tier *ram = &depot->tiers[PS_RAM];
    unpin(depot, depot->staging, PS_COUNT(depot->staging));
    unpin(depot, ram->slots, ram->n_cached + depot->config.rooms[PS_RAM].n_transit);
    for (ps_depot_tier *t = depot->tiers; t < depot->tiers + PS_DISK; t++) {
        ps_roster_destroy(t->cache);
        free(t->slots);
        free(t->idle);
    }
    free(depot->items);
    free(depot->heat);
    free(depot->guesses);
    free(depot->unread);
    free(depot);
}
