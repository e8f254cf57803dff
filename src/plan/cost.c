#include "plan/cost.h"

#include <math.h>

#include "base/size.h"

const char *const ps_stage_names[PS_STAGES] = {"disk", "staging", "link", "compute"};

static double seconds_at(double amount, double rate)
{
    return rate > 0 ? amount / rate : 0;
}

/* Each tile reads the bytes once; the arithmetic overlaps with that. */
static double compute_seconds(const ps_sizes *sizes, const ps_profile *profile, uint32_t n_rows,
                              double bytes, double n_products)
{
    const double n_tiles = (double)ps_div_up(n_rows, sizes->tile_rows);
    return fmax(seconds_at(n_tiles * bytes, profile->memory_rate),
                n_rows > 1 ? seconds_at(n_rows * n_products, profile->product_rate) : 0);
}

ps_cost ps_cost_of_pass(const ps_plan *plan, const ps_sizes *sizes, const ps_profile *profile,
                        ps_pass_load load)
{
    const bool has_link = plan->rings[PS_VRAM].n_lanes > 0;
    ps_cost cost = {0};
    double *stages = cost.stage_seconds;
    stages[PS_STAGE_COMPUTE] =
        compute_seconds(sizes, profile, load.n_rows, load.mean_slots * (double)sizes->kv_slot_bytes,
                        load.mean_slots * (double)sizes->kv_slot_products);
    for (uint32_t i = 0; i < sizes->n_units; i++) {
        const ps_unit_size *unit = &sizes->units[i];
        const uint32_t n_rows = unit->layer < sizes->n_layers ? load.n_rows : load.n_logit_rows;
        if (!n_rows)
            continue;
        cost.traffic.disk_bytes += plan->homes[i] == PS_DISK ? unit->bytes : 0;
        cost.traffic.link_bytes += has_link && plan->homes[i] != PS_VRAM ? unit->bytes : 0;
        stages[PS_STAGE_COMPUTE] +=
            compute_seconds(sizes, profile, n_rows, (double)unit->bytes, (double)unit->n_products);
    }
    stages[PS_STAGE_DISK] = seconds_at((double)cost.traffic.disk_bytes, profile->disk_rate);
    stages[PS_STAGE_STAGING] = seconds_at((double)profile->staged_bytes, profile->staging_rate);
    stages[PS_STAGE_LINK] = seconds_at((double)cost.traffic.link_bytes, profile->link_rate);

    const double moving =
        fmax(fmax(stages[PS_STAGE_DISK], stages[PS_STAGE_STAGING]), stages[PS_STAGE_LINK]);
    const bool overlaps = ps_ring_shape_slots(&plan->rings[has_link ? PS_VRAM : PS_RAM]) > 1;
    const double computing = stages[PS_STAGE_COMPUTE];
    cost.seconds = overlaps ? fmax(moving, computing) : moving + computing;
    return cost;
}

void ps_cost_add(ps_cost *sum, const ps_cost *more)
{
    ps_traffic_add(&sum->traffic, more->traffic);
    for (ps_stage stage = 0; stage < PS_STAGES; stage++)
        sum->stage_seconds[stage] += more->stage_seconds[stage];
    sum->seconds += more->seconds;
}

ps_stage ps_cost_bottleneck(const ps_cost *cost)
{
    ps_stage slowest = PS_STAGE_COMPUTE;
    for (ps_stage stage = 0; stage < PS_STAGES; stage++)
        if (cost->stage_seconds[stage] > cost->stage_seconds[slowest])
            slowest = stage;
    return slowest;
}
