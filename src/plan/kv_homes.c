/* Where each layer's KV lives. */
#include <string.h>

#include "base/arena.h"
#include "plan/planner.h"

static uint64_t layer_bytes(const ps_sizes *sizes, uint32_t cache)
{
    return ps_round_up(sizes->kv_sizes[cache].bytes, PS_ARENA_ALIGNMENT);
}

uint64_t ps_sizes_kv_bytes(const ps_sizes *sizes)
{
    uint64_t bytes = 0;
    for (uint32_t unit = 0; unit < sizes->n_units; unit++)
        bytes += ps_unit_kv_size(sizes, unit)->bytes;
    return bytes;
}

/* Those that have any memory, by their cache. Returns their sum. */
static uint32_t count_layers(const ps_sizes *sizes, uint32_t counts[PS_MAX_CACHES])
{
    uint32_t sum = 0;
    for (uint32_t unit = 0; unit < sizes->n_units; unit++) {
        counts[sizes->units[unit].cache] += ps_unit_kv_size(sizes, unit)->bytes > 0;
        sum += ps_unit_kv_size(sizes, unit)->bytes > 0;
    }
    return sum;
}

typedef struct {
    uint32_t n_far[PS_MAX_CACHES], n_all_far, n_staging_slots;
    uint64_t staging_slot_bytes, near_bytes, far_bytes;
} division;

/* With places for that many layers in the device's tier. If it is not all, some are staging slots.
 * Windows and states come near first, since a pass reads them whole and KV only as far as it is
 * filled. */
static division divide(const ps_sizes *sizes, uint32_t n_near)
{
    uint32_t counts[PS_MAX_CACHES] = {0};
    const uint32_t n_layers = count_layers(sizes, counts);
    division d = {.n_staging_slots = n_near < n_layers ? PS_MIN(n_near, PS_KV_STAGING_SLOTS) : 0};
    uint32_t n_left = n_near - d.n_staging_slots;
    for (uint32_t cache = 0; cache < PS_MAX_CACHES; cache++) {
        const uint32_t n_staying = PS_MIN(n_left, counts[cache]);
        n_left -= n_staying;
        d.n_all_far += d.n_far[cache] = counts[cache] - n_staying;
        d.near_bytes += n_staying * layer_bytes(sizes, cache);
        d.far_bytes += d.n_far[cache] * layer_bytes(sizes, cache);
        d.staging_slot_bytes =
            PS_MAX(d.staging_slot_bytes, d.n_far[cache] ? layer_bytes(sizes, cache) : 0);
    }
    d.near_bytes =
        ps_round_up(d.near_bytes + d.n_staging_slots * d.staging_slot_bytes, PS_PAGE_BYTES);
    return d;
}

static void set_kv(ps_planner *p, division d)
{
    ps_plan *plan = p->plan;
    memcpy(p->n_far, d.n_far, sizeof d.n_far);
    plan->n_far_kv = d.n_all_far;
    plan->n_kv_staging_slots = d.n_staging_slots;
    plan->kv_staging_slot_bytes = d.staging_slot_bytes;
    plan->bytes[PS_USE_KV][PS_RAM] = ps_round_up(d.far_bytes, PS_PAGE_BYTES);
    plan->bytes[PS_USE_KV][plan->device_tier] = d.near_bytes;
}

void ps_planner_least_kv(ps_planner *p)
{
    set_kv(p, divide(p->sizes, p->plan->device_tier == PS_VRAM ? 1 : UINT32_MAX));
}

/* Weights that are not resident cross the link whole in every pass, but KV only as far as it is
 * filled. So KV leaves half the room to weights, if they want it, and some to larger passes, unless
 * RAM is too short for that. */
void ps_planner_grow_kv(ps_planner *p)
{
    ps_plan *plan = p->plan;
    if (!plan->n_far_kv)
        return;
    const uint64_t room = ps_planner_room(p, PS_VRAM);
    /* The ring counts as the weights' room, so that KV has the same homes in every mode. */
    const uint64_t ring = plan->bytes[PS_USE_RINGS][PS_VRAM];
    const uint64_t wanted = (p->fills ? ps_planner_homeless(p) : 0) + ps_planner_expert_claim(p);
    const uint64_t share = PS_MIN((room + ring) / 2, wanted);
    const uint64_t for_others = PS_MAX(share - PS_MIN(share, ring), ps_planner_pass_claim(p));
    const uint64_t least = plan->bytes[PS_USE_KV][PS_VRAM];
    const uint32_t n_layers = plan->n_far_kv;
    for (uint32_t n_near = 2; n_near <= n_layers; n_near++) {
        const division d = divide(p->sizes, n_near);
        const bool ram_is_short = ps_plan_total(plan, PS_RAM) > p->limits->budgets[PS_RAM].bytes;
        if (d.near_bytes - least <= room - (ram_is_short ? 0 : for_others))
            set_kv(p, d);
    }
}

/* Evenly spread among the layers that are resident, or among the others. Returns how many. */
static uint32_t send_far(ps_planner *p, uint32_t cache, uint32_t n_wanted, bool are_resident)
{
    ps_place *places = p->plan->places;
    uint32_t n_candidates = 0;
    for (uint32_t unit = 0; unit < p->sizes->n_units; unit++)
        n_candidates +=
            p->sizes->units[unit].cache == cache && (places[unit].home == PS_VRAM) == are_resident;
    const uint32_t n_chosen = PS_MIN(n_wanted, n_candidates);
    for (uint32_t unit = 0, share = 0; unit < p->sizes->n_units; unit++) {
        if (p->sizes->units[unit].cache != cache || (places[unit].home == PS_VRAM) != are_resident)
            continue;
        share += n_chosen;
        places[unit].has_far_kv = share >= n_candidates;
        share %= n_candidates;
    }
    return n_chosen;
}

/* First the layers whose weights are in RAM too, so that the CPU can take a layer whole. */
void ps_planner_choose_far_kv(ps_planner *p)
{
    for (uint32_t cache = 0; cache < PS_MAX_CACHES; cache++)
        send_far(p, cache, p->n_far[cache] - send_far(p, cache, p->n_far[cache], false), true);
}
