/* Where llama.cpp puts a model, and how long its passes take. Nothing in them overlaps. */
#include "forecast/peer.h"

#include <assert.h>
#include <math.h>

#include "base/size.h"

enum {
    USUAL_UBATCH = 512,
    UPLOAD_ROWS = 32,    /* from this many, weights in RAM go to the GPU instead of the CPU */
    SCRATCH_WIDTHS = 16, /* a row's activations, unless its logits are more */
};

/* Page faults read a little at a time. */
static const double paging_share = 0.6;
/* The page cache drops what is oldest, which in a cycle of layers is what is needed next. */
static const double rereads_per_missing_byte = 3;
/* Routers favour some experts, which the page cache keeps: a miss is as likely as the uncached
 * share to this power. */
static const double expert_skew = 4;

/* It takes the output, then layers from the last; the first layers' experts stay behind. */
static bool is_on_gpu(const ps_prediction *p, const ps_unit_size *unit)
{
    return p->sizes.n_layers - unit->layer < p->peer.gpu_layers &&
           !(unit->routed_share > 0 && unit->layer < p->peer.cpu_moe_layers);
}

/* Counts what the layout takes. Returns whether it fits in VRAM. */
static bool take_stock(ps_prediction *p, const ps_scenario *scenario)
{
    const ps_sizes *sizes = &p->sizes;
    const uint32_t n_gpus = scenario->machine.n_gpus;
    ps_plan *plan = &p->plan;
    *plan = (ps_plan){.device_tier = p->limits.device_tier, .pass_rows = sizes->tile_rows};
    for (ps_tier tier = 0; tier < PS_DISK; tier++)
        plan->bytes[PS_USE_DRAFT][tier] = sizes->draft_bytes[tier];
    uint64_t largest_upload = 0;
    uint32_t last_in_ram = UINT32_MAX;
    for (const ps_unit_size *unit = sizes->units; unit < sizes->units + sizes->n_units; unit++) {
        const ps_tier home = is_on_gpu(p, unit) ? PS_VRAM : PS_RAM;
        plan->bytes[PS_USE_WEIGHTS][home] += unit->bytes;
        if (unit->attends)
            plan->bytes[PS_USE_KV][home] += sizes->kv_bytes / sizes->n_layers;
        if (home == PS_VRAM || unit->layer == sizes->n_layers)
            continue;
        largest_upload = PS_MAX(largest_upload, unit->bytes);
        plan->layers[PS_RAM] += unit->layer != last_in_ram;
        last_in_ram = unit->layer;
    }
    plan->layers[PS_VRAM] = sizes->n_layers - plan->layers[PS_RAM];
    const uint64_t scratch = sizes->row_bytes * SCRATCH_WIDTHS * sizes->tile_rows;
    const uint64_t logits = sizes->tile_rows * sizeof(float) * scenario->outline->n_vocab;
    plan->bytes[PS_USE_ACTIVATIONS][plan->device_tier] =
        PS_MAX(scratch, logits) + (n_gpus ? n_gpus - 1 : 0) * scratch;
    plan->bytes[PS_USE_WORKSPACE][PS_VRAM] = n_gpus ? largest_upload : 0;
    return ps_plan_total(plan, PS_VRAM) <= p->limits.budgets[PS_VRAM].bytes;
}

/* Experts leave the GPU first, and then whole layers, as far as the user left that open. */
static bool fit_vram(ps_prediction *p, const ps_scenario *scenario)
{
    const ps_work *work = &scenario->work;
    const uint32_t n_layers = p->sizes.n_layers;
    assert(n_layers);
    ps_peer_layout *peer = &p->peer;
    /* PS_FILL_BUDGET is above any count. People who give the layer count mean everything. */
    peer->gpu_layers =
        (uint32_t)work->gpu_layers < n_layers ? (uint32_t)work->gpu_layers : n_layers + 1;
    if (!scenario->machine.card)
        peer->gpu_layers = 0;
    const bool has_experts = scenario->outline->n_experts && peer->gpu_layers;
    const bool may_move_experts = has_experts && work->cpu_moe_layers == PS_FILL_BUDGET;
    if (has_experts && !may_move_experts)
        peer->cpu_moe_layers = PS_MIN((uint32_t)work->cpu_moe_layers, n_layers);
    while (!take_stock(p, scenario)) {
        if (may_move_experts && peer->cpu_moe_layers < n_layers)
            peer->cpu_moe_layers++;
        else if (work->gpu_layers == PS_FILL_BUDGET && peer->gpu_layers)
            peer->gpu_layers -=
                peer->gpu_layers > n_layers ? 2 : 1; /* the count itself means all */
        else
            return false;
    }
    return true;
}

/* The file is mapped, so what RAM cannot hold is paged in. Experts give way first. */
static bool fit_ram(ps_prediction *p)
{
    const ps_sizes *sizes = &p->sizes;
    uint64_t *weights = p->plan.bytes[PS_USE_WEIGHTS];
    const uint64_t total = ps_plan_total(&p->plan, PS_RAM);
    const uint64_t missing = total - PS_MIN(total, p->limits.budgets[PS_RAM].bytes);
    if (!missing || missing > weights[PS_RAM])
        return !missing;
    uint64_t experts = 0;
    for (const ps_unit_size *unit = sizes->units; unit < sizes->units + sizes->n_units; unit++)
        experts += unit->routed_share > 0 && !is_on_gpu(p, unit) ? unit->bytes : 0;
    p->peer.unheld[true] = missing < experts ? (double)missing / (double)experts : 1;
    if (missing > experts)
        p->peer.unheld[false] = (double)(missing - experts) / (double)(weights[PS_RAM] - experts);
    weights[PS_RAM] -= missing;
    weights[PS_DISK] = missing;
    return true;
}

void ps_peer_place(ps_prediction *p, const ps_scenario *scenario)
{
    uint64_t *vram = &p->limits.budgets[PS_VRAM].bytes;
    *vram *= scenario->machine.n_gpus;
    p->sizes.tile_rows = scenario->work.tile_rows ? scenario->work.tile_rows : USUAL_UBATCH;
    p->sizes.tile_rows = PS_MIN(p->sizes.tile_rows, p->sizes.max_rows);
    if (!fit_vram(p, scenario))
        ps_error_set(&p->remark, "it needs about %s of VRAM, and there is %s; %s",
                     ps_size_format(ps_plan_total(&p->plan, PS_VRAM)).text,
                     ps_size_format(*vram).text,
                     p->sizes.draft_bytes[PS_VRAM] > *vram / 2 ? "take a smaller draft"
                                                               : "lower -ngl, -c or -ub");
    const uint64_t weights = p->plan.bytes[PS_USE_WEIGHTS][PS_VRAM] + p->sizes.draft_bytes[PS_VRAM];
    if ((double)weights > PS_VRAM_DOUBT * (double)*vram)
        return;
    p->can_run = fit_ram(p);
    if (!p->can_run)
        ps_error_set(&p->remark, "its %sKV and activations alone are more than the %s of RAM",
                     p->guessing.n_nodes ? "draft, " : "",
                     ps_size_format(p->limits.budgets[PS_RAM].bytes).text);
}

/* Of the bytes that a pass touches in a unit in RAM, the part that must come from the disk. */
static double missed_share(const ps_prediction *p, const ps_unit_size *unit, double touched)
{
    if (unit->routed_share > 0) /* favourites help less, the more experts a pass uses */
        return pow(p->peer.unheld[true], 1 + (expert_skew - 1) * (1 - touched));
    return fmin(1, rereads_per_missing_byte * p->peer.unheld[false]);
}

ps_cost ps_peer_pass(const ps_prediction *p, ps_pass_load load)
{
    const ps_sizes *sizes = &p->sizes;
    const ps_profile *profile = &p->profile;
    const bool has_gpu = p->plan.device_tier == PS_VRAM;
    ps_cost cost = {0};
    double *stages = cost.stage_seconds;
    double carried_bytes = 0; /* over the link, besides weights */
    ps_tier last_side = PS_RAM;
    for (const ps_unit_size *unit = sizes->units; unit < sizes->units + sizes->n_units; unit++) {
        const uint32_t n_rows = unit->layer < sizes->n_layers ? load.n_rows : load.n_logit_rows;
        if (!n_rows)
            continue;
        const bool is_resident = is_on_gpu(p, unit);
        const bool is_uploaded = !is_resident && has_gpu && n_rows >= UPLOAD_ROWS;
        const ps_tier side = is_resident || is_uploaded ? PS_VRAM : PS_RAM;
        const ps_processor *processor = &profile->processors[side];
        const double touched = ps_cost_touched_share(unit, n_rows);
        const double bytes = touched * (double)unit->bytes;
        if (!is_resident)
            cost.traffic.disk_bytes += (uint64_t)(bytes * missed_share(p, unit, touched));
        cost.traffic.link_bytes += is_uploaded ? (uint64_t)bytes : 0;
        cost.cpu_bytes += side == PS_RAM ? (uint64_t)bytes : 0;

        double seconds = ps_cost_unit_seconds(processor, unit, n_rows, n_rows);
        if (unit->attends)
            seconds += ps_cost_attention_seconds(processor, sizes, load) / sizes->n_layers;
        if (unit->attends && is_uploaded) /* a layer's KV lives where its weights do */
            carried_bytes +=
                load.mean_slots * load.n_sequences * (double)sizes->kv_slot_bytes / sizes->n_layers;
        if (side != last_side) {
            seconds += profile->handover_seconds / 2;
            carried_bytes += n_rows * (double)sizes->row_bytes;
        }
        stages[side == PS_VRAM ? PS_STAGE_GPU : PS_STAGE_CPU] += seconds;
        last_side = side;
    }
    if (has_gpu)
        stages[PS_STAGE_LINK] = (double)cost.traffic.link_bytes / profile->staging_rate +
                                carried_bytes / profile->link_rate;
    stages[PS_STAGE_DISK] = (double)cost.traffic.disk_bytes / (paging_share * profile->disk_rate);
    for (ps_stage stage = 0; stage < PS_STAGES; stage++)
        cost.seconds += stages[stage];
    return cost;
}
