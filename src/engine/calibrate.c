/* Where no profile gives a rate, times it for a moment at load, in the memory and on the weights
 * that passes will use. */
#include <math.h>

#include "base/clock.h"
#include "base/median.h"
#include "engine/state.h"

/* Enough to get past caches and a link's wake-up, and a small part of any pass worth predicting. */
enum { SAMPLE_BYTES = 256 << 20, MAX_SAMPLE_UNITS = 64 };

/* Where arithmetic outweighs reading. */
static const uint32_t sample_rows[PS_DISK] = {[PS_VRAM] = 256, [PS_RAM] = 32};

typedef struct {
    uint32_t units[MAX_SAMPLE_UNITS];
    uint32_t n_units;
    double bytes;
} sample;

ps_status ps_engine_warm_up(ps_engine *engine, ps_error *err)
{
    ps_device *gpu = engine->sides[PS_VRAM].device;
    if (!gpu || engine->is_warm)
        return PS_OK;
    engine->is_warm = true;
    return gpu->api->warm_up(gpu, err);
}

static void add_to_sample(sample *s, const ps_engine *engine, uint32_t unit)
{
    if (s->n_units == MAX_SAMPLE_UNITS || s->bytes >= SAMPLE_BYTES)
        return;
    s->units[s->n_units++] = unit;
    s->bytes += (double)engine->config.model->units[unit].image.bytes;
}

/* While the link is used, evictable units come through the ring like any other unit. */
static ps_status settle(ps_engine *engine, ps_split split, ps_error *err)
{
    split.evicts = split.uses_link;
    return ps_weight_loader_settle(engine->loader, split, &(ps_traffic){0}, err);
}

/* Sets *rate, unless it is known, to how fast the sample's units come through their ring. */
static ps_status time_streaming(ps_engine *engine, const sample *s, double *rate, ps_error *err)
{
    if (*rate > 0 || !s->n_units)
        return PS_OK;
    PS_TRY(
        settle(engine, (ps_split){.uses_link = ps_plan_has_link_ring(engine->config.plan)}, err));
    const double began = ps_clock_seconds();
    for (uint32_t i = 0; i < s->n_units; i++)
        PS_TRY(ps_weight_loader_request(engine->loader, s->units[i], err));
    for (uint32_t i = 0; i < s->n_units; i++) {
        const uint8_t *image;
        PS_TRY(
            ps_weight_loader_acquire(engine->loader, s->units[i], &image, &(ps_traffic){0}, err));
        PS_TRY(ps_weight_loader_release(engine->loader, s->units[i], err));
    }
    *rate = s->bytes / (ps_clock_seconds() - began);
    return PS_OK;
}

static ps_status time_disk(ps_engine *engine, ps_error *err)
{
    sample s = {0};
    for (uint32_t unit = 0; unit < engine->config.model->n_units; unit++)
        if (engine->config.plan->places[unit].home == PS_DISK)
            add_to_sample(&s, engine, unit);
    if (engine->profile.disk_rate > 0)
        return PS_OK;
    /* Once untimed, since first touching the ring's pages is slower than any later read. */
    PS_TRY(time_streaming(engine, &s, &(double){0}, err));
    for (uint32_t i = 0; i < s.n_units; i++) {
        const ps_image *image = &engine->config.model->units[s.units[i]].image;
        for (const ps_extent *e = image->extents; e < image->extents + image->n_extents; e++)
            ps_file_forget(&engine->files[e->file], e->offset, e->bytes);
    }
    return time_streaming(engine, &s, &engine->profile.disk_rate, err);
}

/* Times homes that could not be pinned on their whole way, of which staging is the slow part. */
static ps_status time_staging(ps_engine *engine, ps_error *err)
{
    if (ps_weight_loader_loading(engine->loader).n_empty)
        return PS_OK;
    sample s = {0};
    for (uint32_t unit = 0;
         ps_plan_has_link_ring(engine->config.plan) && unit < engine->config.model->n_units;
         unit++) {
        if (engine->config.plan->places[unit].home != PS_RAM ||
            ps_weight_loader_pinned_home(engine->loader, unit))
            continue;
        engine->profile.staged_bytes += engine->config.model->units[unit].image.bytes;
        add_to_sample(&s, engine, unit);
    }
    return time_streaming(engine, &s, &engine->profile.staging_rate, err);
}

/* Queues plain copies of the largest pinned piece, `bytes` or a little more in all, and starts the
 * GPU's timing. They go into the slot of the largest streamed unit, acquired as for a pass so that
 * the ring's events order them with the upload stage's. */
static ps_status start_copies(ps_engine *engine, double *bytes, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_plan *plan = engine->config.plan;
    const uint8_t *from = engine->sides[PS_RAM].rings;
    size_t piece_bytes = plan->rings[PS_RING_STAGING].lanes[0].slot_bytes;
    size_t slot_bytes = 1;
    uint32_t largest = 0;
    for (uint32_t unit = 0; unit < model->n_units; unit++) {
        const size_t span = model->units[unit].image.span;
        const uint8_t *home = ps_weight_loader_pinned_home(engine->loader, unit);
        if (home && span > piece_bytes) {
            from = home;
            piece_bytes = span;
        }
        if (plan->places[unit].home != PS_VRAM && span > slot_bytes) {
            largest = unit;
            slot_bytes = span;
        }
    }
    piece_bytes = PS_MIN(piece_bytes, slot_bytes);

    ps_side *gpu = &engine->sides[PS_VRAM];
    const uint8_t *slot;
    double unused;
    PS_TRY(settle(engine, (ps_split){.uses_link = true}, err));
    PS_TRY(ps_weight_loader_request(engine->loader, largest, err));
    PS_TRY(ps_weight_loader_acquire(engine->loader, largest, &slot, &(ps_traffic){0}, err));
    PS_TRY(ps_side_start_timing(gpu, err));
    PS_TRY(ps_side_finish_timing(gpu, &unused, err)); /* the unit itself has arrived */
    const size_t n_copies = (size_t)ceil(*bytes / (double)piece_bytes);
    const ps_link_sample copies = {gpu->bench.queue, (uint8_t *)slot, from, piece_bytes,
                                   .n_pieces = n_copies};
    PS_TRY(ps_link_start_timing(&engine->link, &copies, err));
    *bytes = (double)(n_copies * piece_bytes);
    return ps_weight_loader_release(engine->loader, largest, err);
}

static ps_status time_link(ps_engine *engine, ps_error *err)
{
    if (!ps_plan_has_link_ring(engine->config.plan) || engine->profile.link_rate > 0)
        return PS_OK;
    PS_TRY(ps_engine_warm_up(engine, err));
    double rates[PS_TIMING_ROUNDS];
    for (size_t i = 0; i < PS_TIMING_ROUNDS; i++) {
        double bytes = fmin(SAMPLE_BYTES, (double)engine->config.model->bytes);
        double seconds;
        PS_TRY(start_copies(engine, &bytes, err));
        PS_TRY(ps_link_finish_timing(&engine->link, &seconds, err));
        rates[i] = bytes / seconds;
    }
    engine->profile.link_rate = ps_median(rates, PS_TIMING_ROUNDS);
    return PS_OK;
}

/* Settles on a split in which `side` runs some units, and takes those of one block from the nearest
 * home that has any. FFNs stand best for the rest, having most of the weights, unless they are only
 * routers. */
static ps_status sample_units(ps_engine *engine, ps_tier side, sample *s, ps_error *err)
{
    static const ps_block blocks[] = {PS_BLOCK_FFN, PS_BLOCK_DELTA, PS_BLOCK_ATTENTION,
                                      PS_BLOCK_OUTPUT};
    const ps_model *model = engine->config.model;
    const ps_plan *plan = engine->config.plan;
    *s = (sample){0};
    for (size_t i = 0; i < PS_TIERS * PS_COUNT(blocks); i++) {
        const ps_tier home = i / PS_COUNT(blocks);
        const bool rests =
            !ps_plan_has_link_ring(engine->config.plan) || (side == PS_RAM && home == PS_DISK);
        const ps_split split = {!rests, .cpu_shares = side == PS_RAM ? PS_SHARES : 0};
        const bool is_possible = home == side || !rests || plan->can_rest_link;
        for (uint32_t unit = 0; is_possible && unit < model->n_units; unit++)
            if (model->units[unit].block == blocks[i % PS_COUNT(blocks)] &&
                !model->units[unit].experts && plan->places[unit].home == home &&
                (ps_placement_of(&plan->places[unit], split) == PS_ON_CPU) == (side == PS_RAM))
                add_to_sample(s, engine, unit);
        if (s->n_units)
            return settle(engine, split, err);
    }
    return PS_OK;
}

static ps_row_output wanted_output(const ps_engine *engine)
{
    return engine->config.sizing->workload.logprobs ? PS_WANTS_LOGPROBS : PS_WANTS_LOGITS;
}

/* The side's time for `n_rows` through the sample's first `n_units`, apart from their journeys.
 * The results are thrown away, so the inputs are whatever the buffers hold. */
static ps_status time_units(ps_engine *engine, ps_side *side, const sample *s, uint32_t n_units,
                            uint32_t n_rows, double *total, ps_error *err)
{
    const ps_model *model = engine->config.model;
    ps_ubatch ubatch = {.n_rows = n_rows};
    ubatch.picks[wanted_output(engine)].count = n_rows;
    ps_arena arena = {.base = side->bench.activations.inputs};
    ps_inputs_carve(&side->bench.inputs, &arena, &model->shape, side->bench.workload,
                    (ps_input_counts){.n_rows = n_rows});
    *total = 0;
    for (const uint32_t *unit = s->units; unit < s->units + n_units; unit++) {
        ps_station station = {&side->bench, .unit = &model->units[*unit]};
        double seconds;
        PS_TRY(ps_weight_loader_request(engine->loader, *unit, err));
        PS_TRY(
            ps_weight_loader_acquire(engine->loader, *unit, &station.image, &(ps_traffic){0}, err));
        PS_TRY(ps_side_start_timing(side, err));
        PS_TRY(ps_block_run(&station, &ubatch, (float *)side->bench.activations.ubatches, err));
        PS_TRY(ps_side_finish_timing(side, &seconds, err));
        PS_TRY(ps_weight_loader_release(engine->loader, *unit, err));
        *total += seconds;
    }
    return PS_OK;
}

/* After one untimed unit: a GPU loads each kernel at its first use, and the CPU's buffers are
 * untouched. The CPU's times are repeated only where that reads no disk. */
static ps_status time_steadily(ps_engine *engine, ps_side *side, const sample *s, uint32_t n_units,
                               uint32_t n_rows, double *seconds, ps_error *err)
{
    const bool repeats =
        !side->device->is_host || engine->config.plan->places[s->units[0]].home == PS_RAM;
    const size_t n_rounds = repeats ? PS_TIMING_ROUNDS : 1;
    double rounds[PS_TIMING_ROUNDS];
    PS_TRY(time_units(engine, side, s, 1, n_rows, seconds, err));
    for (size_t i = 0; i < n_rounds; i++)
        PS_TRY(time_units(engine, side, s, n_units, n_rows, &rounds[i], err));
    *seconds = ps_median(rounds, n_rounds);
    return PS_OK;
}

static ps_status time_processor(ps_engine *engine, ps_tier tier, ps_error *err)
{
    ps_side *side = &engine->sides[tier];
    ps_processor *processor = &engine->profile.processors[tier];
    sample s = {0};
    if (side->device && processor->memory_rate == 0)
        PS_TRY(sample_units(engine, tier, &s, err));
    if (!s.n_units)
        return PS_OK;
    if (tier == PS_VRAM)
        PS_TRY(ps_engine_warm_up(engine, err));
    double seconds;
    PS_TRY(time_steadily(engine, side, &s, s.n_units, 1, &seconds, err));
    processor->memory_rate = s.bytes / seconds;
    processor->matmul_rate = processor->attention_rate = processor->unit_seconds = 0;

    const ps_workload *workload = &engine->config.sizing->workload;
    uint32_t n_rows = PS_MIN(workload->ubatch_rows, sample_rows[tier]);
    if (engine->config.model->units[s.units[0]].block == PS_BLOCK_OUTPUT &&
        wanted_output(engine) == PS_WANTS_LOGITS)
        n_rows = PS_MIN(n_rows, workload->logit_rows);
    if (n_rows <= 1)
        return PS_OK;
    PS_TRY(time_steadily(engine, side, &s, 1, n_rows, &seconds, err));
    processor->matmul_rate = ps_cost_fit_matmul_rate(
        processor, &engine->config.sizing->units[s.units[0]], n_rows, seconds);
    return PS_OK;
}

static ps_status time_gpu(ps_engine *engine, ps_error *err)
{
    return time_processor(engine, PS_VRAM, err);
}

static ps_status time_cpu(ps_engine *engine, ps_error *err)
{
    return time_processor(engine, PS_RAM, err);
}

/* The CPU and the link each get as much as they read alone in the same time. */
static ps_status time_sharing(ps_engine *engine, ps_error *err)
{
    ps_profile *profile = &engine->profile;
    const ps_plan *plan = engine->config.plan;
    sample s = {0};
    if (plan->mode == PS_MODE_AUTO && ps_plan_has_link_ring(engine->config.plan) &&
        profile->shared_rate == 0)
        PS_TRY(sample_units(engine, PS_RAM, &s, err));
    if (!s.n_units || plan->places[s.units[0]].home != PS_RAM)
        return PS_OK;
    double rates[PS_TIMING_ROUNDS];
    for (size_t i = 0; i < PS_TIMING_ROUNDS; i++) {
        double bytes =
            s.bytes * fmin(profile->link_rate / profile->processors[PS_RAM].memory_rate, 4);
        double computing;
        double copying;
        PS_TRY(start_copies(engine, &bytes, err));
        PS_TRY(settle(engine, (ps_split){true, .cpu_shares = PS_SHARES}, err));
        PS_TRY(time_units(engine, &engine->sides[PS_RAM], &s, s.n_units, 1, &computing, err));
        PS_TRY(ps_link_finish_timing(&engine->link, &copying, err));
        rates[i] = (bytes + s.bytes) / fmax(computing, copying);
    }
    profile->shared_rate = ps_median(rates, PS_TIMING_ROUNDS);
    return PS_OK;
}

static ps_status time_handover(ps_engine *engine, ps_error *err)
{
    const ps_workbench *gpu = &engine->sides[PS_VRAM].bench;
    const ps_workbench *cpu = &engine->sides[PS_RAM].bench;
    if (!gpu->api || !cpu->api || engine->profile.handover_seconds > 0)
        return PS_OK;
    double rounds[PS_TIMING_ROUNDS];
    for (size_t i = 0; i < PS_TIMING_ROUNDS; i++) {
        PS_TRY(ps_side_start_timing(&engine->sides[PS_VRAM], err));
        for (int way = 0; way < 2; way++)
            PS_TRY(ps_link_copy(gpu->link, way ? PS_RAM : PS_VRAM, cpu->activations.ubatches,
                                gpu->activations.ubatches, PS_WIDTH_STEP * sizeof(float), err));
        PS_TRY(ps_link_wait(gpu->link, err));
        /* The end is recorded once this thread has woken, so the time includes that. */
        PS_TRY(ps_side_finish_timing(&engine->sides[PS_VRAM], &rounds[i], err));
    }
    engine->profile.handover_seconds = ps_median(rounds, PS_TIMING_ROUNDS);
    return PS_OK;
}

static void steady_rates(ps_engine *engine)
{
    if (engine->config.steady_rates)
        engine->config.steady_rates(&engine->config, &engine->profile);
}

ps_status ps_engine_calibrate_staging(ps_engine *engine, ps_error *err)
{
    PS_TRY(time_staging(engine, err));
    if (engine->profile.staged_bytes)
        steady_rates(engine);
    return PS_OK;
}

ps_status ps_engine_calibrate(ps_engine *engine, ps_error *err)
{
    static ps_status (*const steps[])(ps_engine *, ps_error *) = {
        time_link,
        time_gpu, /* while the card is still warm */
        time_staging,
        time_disk,
        time_cpu,
        ps_engine_calibrate_experts,
        time_sharing,
        time_handover,
        ps_engine_calibrate_far_kv,
    };
    for (size_t i = 0; i < PS_COUNT(steps); i++) {
        PS_TRY(steps[i](engine, err));
        PS_TRY(ps_monitor_progress(engine->config.monitor,
                                   (ps_progress){"timing", i + 1, PS_COUNT(steps), false}, err));
    }
    steady_rates(engine);
    return PS_OK;
}
