/* Where each layer's KV lives. */
#include "base/arena.h"
#include "plan/planner.h"

static uint32_t count_attending(const ps_sizes *sizes)
{
    uint32_t count = 0;
    for (uint32_t unit = 0; unit < sizes->n_units; unit++)
        count += sizes->units[unit].attends;
    return count;
}

/* With room for that many layers' worth in the device's tier. If it is not all, some is berths. */
static void set_kv(ps_planner *p, uint32_t n_near)
{
    ps_plan *plan = p->plan;
    const uint32_t n_layers = count_attending(p->sizes);
    plan->n_kv_berths = n_near < n_layers ? PS_MIN(n_near, PS_KV_BERTHS) : 0;
    plan->n_far_kv = n_layers - n_near + plan->n_kv_berths;
    plan->bytes[PS_USE_KV][PS_RAM] =
        ps_round_up(plan->n_far_kv * plan->layer_kv_bytes, PS_PAGE_BYTES);
    plan->bytes[PS_USE_KV][plan->device_tier] =
        ps_round_up(n_near * plan->layer_kv_bytes, PS_PAGE_BYTES);
}

void ps_planner_least_kv(ps_planner *p)
{
    const uint32_t n_layers = count_attending(p->sizes);
    if (!n_layers || !p->sizes->kv_bytes)
        return;
    p->plan->layer_kv_bytes =
        ps_round_up(ps_div_up(p->sizes->kv_bytes, n_layers), PS_ARENA_ALIGNMENT);
    set_kv(p, p->plan->device_tier == PS_VRAM ? 1 : n_layers);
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
    const uint32_t n_layers = count_attending(p->sizes);
    for (uint32_t n_near = 2; n_near <= n_layers; n_near++) {
        const uint64_t more = ps_round_up(n_near * plan->layer_kv_bytes, PS_PAGE_BYTES) - least;
        const bool ram_is_short = ps_plan_total(plan, PS_RAM) > p->limits->budgets[PS_RAM].bytes;
        if (more > room - (ram_is_short ? 0 : for_others))
            return;
        set_kv(p, n_near);
    }
}

/* Evenly spread among the layers that are resident, or among the others. Returns how many. */
static uint32_t send_far(ps_planner *p, uint32_t n_wanted, bool are_resident)
{
    ps_place *places = p->plan->places;
    uint32_t n_candidates = 0;
    for (uint32_t unit = 0; unit < p->sizes->n_units; unit++)
        n_candidates +=
            p->sizes->units[unit].attends && (places[unit].home == PS_VRAM) == are_resident;
    const uint32_t n_chosen = PS_MIN(n_wanted, n_candidates);
    for (uint32_t unit = 0, share = 0; unit < p->sizes->n_units; unit++) {
        if (!p->sizes->units[unit].attends || (places[unit].home == PS_VRAM) != are_resident)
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
    send_far(p, p->plan->n_far_kv - send_far(p, p->plan->n_far_kv, false), true);
}
