#include "engine/supply.h"

#include <stdlib.h>

#include "base/arena.h"

struct ps_supply {
    ps_supply_config config;
    ps_streamer *streamers[PS_DISK];
    ps_split split;
    ps_split guess;     /* of the next pass */
    uint32_t n_guessed; /* its units that have been requested */
    bool borrows;
    bool said_buffered;
    ps_cargo cargo[];
};

static const ps_place *place_of(const ps_supply *supply, uint32_t unit)
{
    return &supply->config.plan->places[unit];
}

ps_tier ps_supply_side(const ps_supply *supply, uint32_t unit)
{
    return ps_route_of(place_of(supply, unit), supply->split) == PS_ON_CPU ? PS_RAM : PS_VRAM;
}

static ps_streamer *loader(const ps_supply *supply)
{
    return supply->streamers[supply->config.plan->device_tier];
}

ps_status ps_supply_preload(ps_supply *supply, ps_error *err)
{
    return ps_streamer_fill(loader(supply), PS_RAM, err);
}

ps_loading ps_supply_loading(const ps_supply *supply)
{
    return ps_streamer_loading(loader(supply));
}

/* NULL for a unit that the CPU reads at home, once that is filled. */
static ps_streamer *streamer_of(const ps_supply *supply, uint32_t unit, ps_split split)
{
    const ps_place *place = place_of(supply, unit);
    if (ps_route_of(place, split) != PS_ON_CPU)
        return supply->streamers[PS_VRAM];
    if (ps_streamer_is_empty(loader(supply), unit))
        return loader(supply);
    return place->home == PS_DISK ? supply->streamers[PS_RAM] : NULL;
}

static ps_status request(ps_supply *supply, uint32_t unit, ps_split split, ps_error *err)
{
    ps_streamer *streamer = streamer_of(supply, unit, split);
    const ps_place *place = place_of(supply, unit);
    if (streamer && place->home == PS_RAM && ps_route_of(place, split) == PS_ON_CPU)
        return ps_streamer_request_home(streamer, unit, err);
    return streamer ? ps_streamer_request(streamer, unit, err) : PS_OK;
}

ps_status ps_supply_request(ps_supply *supply, uint32_t unit, ps_error *err)
{
    return request(supply, unit, supply->split, err);
}

static void mention_buffered_reads(ps_supply *supply)
{
    for (size_t i = 0; i < supply->config.model->gguf->n_shards && !supply->said_buffered; i++) {
        const ps_file *file = &supply->config.files[i];
        supply->said_buffered = !atomic_load(&file->is_direct);
        if (supply->said_buffered)
            ps_monitor_notice(supply->config.monitor,
                              "the file system of %s refuses direct I/O, so reads are buffered "
                              "by the page cache",
                              file->path);
    }
}

ps_status ps_supply_acquire(ps_supply *supply, uint32_t unit, const uint8_t **image,
                            ps_traffic *traffic, ps_error *err)
{
    ps_streamer *streamer = streamer_of(supply, unit, supply->split);
    *image = supply->cargo[unit].memory;
    if (streamer)
        PS_TRY(ps_streamer_acquire(streamer, unit, image, traffic, err));
    mention_buffered_reads(supply);
    return PS_OK;
}

ps_status ps_supply_release(ps_supply *supply, uint32_t unit, ps_error *err)
{
    ps_streamer *streamer = streamer_of(supply, unit, supply->split);
    return streamer ? ps_streamer_release(streamer, err) : PS_OK;
}

static ps_status set_loan(ps_supply *supply, bool borrows, ps_error *err)
{
    const ps_plan *plan = supply->config.plan;
    if (borrows == supply->borrows || plan->borrowed_tiles == plan->own_tiles)
        return PS_OK;
    supply->borrows = borrows;
    return ps_streamer_lend(supply->streamers[PS_VRAM], borrows, err);
}

ps_status ps_supply_settle(ps_supply *supply, ps_split split, ps_traffic *traffic, ps_error *err)
{
    const bool used_link = supply->split.uses_link;
    supply->split = supply->guess;
    for (uint32_t unit = 0; unit < supply->n_guessed; unit++) {
        const uint8_t *unused;
        PS_TRY(ps_supply_acquire(supply, unit, &unused, traffic, err));
        PS_TRY(ps_supply_release(supply, unit, err));
    }
    supply->n_guessed = 0;
    supply->split = split;
    PS_TRY(set_loan(supply, split.borrows, err));
    if (split.uses_link == used_link)
        return PS_OK;
    /* The way to VRAM leads through the memory that the CPU's ring is about to have. */
    if (!split.uses_link && supply->streamers[PS_RAM])
        PS_TRY(ps_streamer_fill(supply->streamers[PS_VRAM], PS_VRAM, err));
    return ps_streamer_rest(supply->streamers[PS_VRAM], !split.uses_link, traffic, err);
}

/* The rings fill with the next pass's first units while this pass ends and the host picks a token.
 * Where the guess may be wrong, it goes no further than a ring holds. It stops at a lender, whose
 * way depends on that pass's size, and at a unit that this pass is only now loading. */
static ps_status guess_ahead(ps_supply *supply, ps_split next, ps_error *err)
{
    const ps_plan *plan = supply->config.plan;
    supply->guess = next;
    supply->n_guessed = 0;
    if (next.uses_link != supply->split.uses_link)
        return PS_OK; /* its ring's memory is in use */
    uint32_t n_left =
        plan->mode == PS_MODE_AUTO
            ? ps_ring_shape_slots(&plan->rings[next.uses_link ? PS_RING_LINK : PS_RING_CPU])
            : UINT32_MAX;
    for (; n_left && supply->n_guessed < supply->config.model->n_layer_units; supply->n_guessed++) {
        const ps_place *place = place_of(supply, supply->n_guessed);
        if (place->is_lender || ps_streamer_is_empty(loader(supply), supply->n_guessed))
            break;
        PS_TRY(request(supply, supply->n_guessed, next, err));
        n_left -= ps_route_travels(place, ps_route_of(place, next));
    }
    return PS_OK;
}

ps_status ps_supply_begin_pass(ps_supply *supply, ps_split split, uint32_t n_units, ps_split next,
                               ps_traffic *traffic, ps_error *err)
{
    if (!supply->n_guessed || split.uses_link != supply->guess.uses_link ||
        split.cpu_shares != supply->guess.cpu_shares)
        PS_TRY(ps_supply_settle(supply, split, traffic, err));
    supply->split = split;
    PS_TRY(set_loan(supply, split.borrows, err));
    for (uint32_t unit = supply->n_guessed; unit < n_units; unit++)
        PS_TRY(ps_supply_request(supply, unit, err));
    return guess_ahead(supply, next, err);
}

const uint8_t *ps_supply_home(const ps_supply *supply, uint32_t unit)
{
    return supply->cargo[unit].memory;
}

const uint8_t *ps_supply_pinned_home(const ps_supply *supply, uint32_t unit)
{
    return ps_streamer_pinned_home(supply->streamers[PS_VRAM], unit);
}

/* Where a slice's rows of the output matrix are, or will be once it is acquired. NULL if it has
 * none, or they only pass through a ring. */
static const uint8_t *find_slice(const ps_supply *supply, const ps_supply *lender, uint32_t index)
{
    const ps_unit *unit = &supply->config.model->units[index];
    const ps_place *place = place_of(supply, index);
    const ps_route route = ps_route_of(place, supply->split);
    if (!unit->weights[PS_OUTPUT].bytes || ps_route_travels(place, route))
        return NULL;
    const ps_cargo *cargo = unit->borrowed ? &lender->cargo[unit->borrowed] : &supply->cargo[index];
    const uint8_t *image = route == PS_ON_CPU || cargo->home == PS_VRAM ? cargo->memory
                           : cargo->lent_memory                         ? cargo->lent_memory
                                                                        : cargo->guest_memory;
    return image + unit->weights[PS_OUTPUT].at;
}

/* The bits of cuBLAS depend on the shape of the whole matmul, and bits must not depend on homes. */
static bool needs_blas(const ps_device *device, ps_type type, const ps_tile *tiles,
                       uint32_t n_tiles)
{
    for (uint32_t i = 0; i < n_tiles && !device->is_host; i++)
        if (ps_paths_use_blas(&device->paths, type, tiles[i].picks[PS_WANTS_LOGITS].count) ||
            ps_paths_use_blas(&device->paths, type, tiles[i].picks[PS_WANTS_SCORE].count))
            return true;
    return false;
}

uint32_t ps_supply_join(const ps_supply *supply, const ps_supply *lender, uint32_t first,
                        const ps_tile *tiles, uint32_t n_tiles, ps_unit *joined)
{
    const ps_model *model = supply->config.model;
    const ps_unit *unit = &model->units[first];
    const ps_tier side = ps_supply_side(supply, first);
    const uint8_t *start = find_slice(supply, lender, first);
    /* Each slice has its own part of a bias, in its own image. */
    if (!start || unit->biases[PS_OUTPUT].bytes ||
        needs_blas(supply->config.devices[side], unit->weights[PS_OUTPUT].type, tiles, n_tiles))
        return 1;
    *joined = *unit;
    ps_weight *matrix = &joined->weights[PS_OUTPUT];
    uint32_t end = first + 1;
    for (; end < model->n_units && ps_supply_side(supply, end) == side &&
           find_slice(supply, lender, end) == start + matrix->bytes;
         end++) {
        matrix->n_out += model->units[end].weights[PS_OUTPUT].n_out;
        matrix->bytes += model->units[end].weights[PS_OUTPUT].bytes;
    }
    return end - first;
}

/* Memory that is dealt to units in their order. */
typedef struct {
    ps_arena arena;
    bool shares_pages;
    const ps_unit *latest;
} unit_arena;

/* A slice of the output matrix often begins in the page of the file in which the one before it
 * ends. Sharing that page puts them end to end. Both write the same bytes to it, or only their own.
 */
static uint8_t *take_room(unit_arena *room, const ps_unit *unit)
{
    const ps_weight *slice = &unit->weights[PS_OUTPUT];
    const bool follows = unit->first_out && room->latest == unit - 1;
    if (room->shares_pages && follows && unit->image.n_extents == 1 && slice->at)
        room->arena.used -= PS_PAGE_BYTES;
    room->latest = unit;
    return ps_arena_take(&room->arena, unit->image.span);
}

static bool pins_homes(const ps_plan *plan)
{
    return plan->device_tier == PS_VRAM && plan->mode != PS_MODE_OFFLOAD;
}

static void lay_out_homes(ps_supply *supply)
{
    const ps_supply_config *config = &supply->config;
    /* Each home in RAM is pinned by itself, and no page may be pinned twice. */
    unit_arena homes[PS_TIERS] = {
        {{.base = config->homes[PS_VRAM]}, .shares_pages = true},
        {{.base = config->homes[PS_RAM]}, .shares_pages = !pins_homes(config->plan)},
    };
    unit_arena guests = {{.base = config->rings[PS_VRAM]}, .shares_pages = true};
    unit_arena lenders = homes[PS_VRAM];
    for (uint32_t i = 0; i < config->model->n_units; i++)
        if (place_of(supply, i)->is_lender)
            ps_arena_take(&homes[PS_VRAM].arena, config->model->units[i].image.span);
    for (uint32_t i = 0; i < config->model->n_units; i++) {
        const ps_unit *unit = &config->model->units[i];
        const ps_place *place = place_of(supply, i);
        supply->cargo[i] = (ps_cargo){
            .image = &unit->image,
            .label = unit->label,
            .lane = config->sizes->units[i].lane,
            .home = place->home,
            .memory = take_room(&homes[place->home], unit),
            .guest_memory = place->is_guest ? take_room(&guests, unit) : NULL,
            .lent_memory = place->is_lender ? take_room(&lenders, unit) : NULL,
        };
    }
}

static ps_status start_streamer(ps_supply *supply, ps_tier side, ps_error *err)
{
    const ps_supply_config *config = &supply->config;
    const ps_plan *plan = config->plan;
    const bool is_first = side == plan->device_tier;
    const ps_streamer_config streaming = {
        .device = config->devices[side],
        .queue = config->queues[side],
        .files = config->files,
        .units = supply->cargo,
        .n_units = config->model->n_units,
        .max_requests = 2 * config->model->n_units, /* this pass's and the next's */
        .rings = {plan->rings[PS_RING_LINK],
                  plan->rings[side == PS_VRAM ? PS_RING_STAGING : PS_RING_CPU]},
        .ring_memory = {config->rings[PS_VRAM], config->rings[PS_RAM]},
        .fills_homes = is_first,
        .pins_homes = pins_homes(plan),
        .trace = config->trace,
        .monitor = is_first ? config->monitor : NULL, /* the second has nothing new to say */
    };
    return ps_streamer_create(&supply->streamers[side], &streaming, err);
}

ps_status ps_supply_create(ps_supply **out, const ps_supply_config *config, ps_error *err)
{
    *out = NULL;
    ps_supply *supply = calloc(1, sizeof *supply + config->model->n_units * sizeof(ps_cargo));
    if (!supply)
        return ps_fail_memory(err, "the table of units");
    supply->config = *config;
    supply->split.uses_link = config->plan->device_tier == PS_VRAM;
    supply->borrows = true;
    lay_out_homes(supply);

    ps_status status = supply->split.uses_link ? start_streamer(supply, PS_VRAM, err) : PS_OK;
    if (status == PS_OK && config->plan->rings[PS_RING_CPU].n_lanes)
        status = start_streamer(supply, PS_RAM, err);
    if (status == PS_OK)
        *out = supply;
    else
        ps_supply_destroy(supply);
    return status;
}

void ps_supply_destroy(ps_supply *supply)
{
    if (!supply)
        return;
    ps_streamer_destroy(supply->streamers[PS_RAM]);
    ps_streamer_destroy(supply->streamers[PS_VRAM]);
    free(supply);
}
