/* Times the disk, the link and the device for a moment at load, in the memory and on the weights
 * that passes will use, so that the cost model has this machine's rates. */
#include "base/clock.h"
#include "engine/state.h"

/* Enough to get past caches and a link's wake-up, and a small part of any pass worth predicting. */
enum { SAMPLE_BYTES = 256 << 20, SAMPLE_ROWS = 256 };

static ps_status keep_going(const ps_engine *engine, uint64_t done, uint64_t total, ps_error *err)
{
    return ps_monitor_progress(engine->config.monitor, (ps_progress){"timing", done, total, false},
                               err);
}

static ps_status time_disk(ps_engine *engine, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_tier *homes = engine->config.plan->homes;
    const double began = ps_clock_seconds();
    uint32_t end = 0;
    for (uint64_t bytes = 0; end < model->n_units && bytes < SAMPLE_BYTES; end++) {
        if (homes[end] != PS_DISK)
            continue;
        PS_TRY(ps_streamer_request(engine->streamer, end, err));
        bytes += model->units[end].image.bytes;
    }
    ps_traffic traffic = {0};
    for (uint32_t unit = 0; unit < end; unit++) {
        const uint8_t *image;
        if (homes[unit] != PS_DISK)
            continue;
        PS_TRY(ps_streamer_acquire(engine->streamer, unit, &image, &traffic, err));
        PS_TRY(ps_streamer_release(engine->streamer, err));
    }
    engine->profile.disk_rate = (double)traffic.disk_bytes / (ps_clock_seconds() - began);
    return PS_OK;
}

/* A plain copy of the largest pinned piece, over and over. It goes into the slot of the largest
 * streamed unit, acquired as for a pass so that the ring's events order it with the feeder. */
static ps_status time_link(ps_engine *engine, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_plan *plan = engine->config.plan;
    const uint8_t *from = engine->rings[PS_RAM];
    size_t bytes = plan->rings[PS_RAM].lanes[0].slot_bytes;
    size_t slot_bytes = 0;
    uint32_t largest = 0;
    for (uint32_t unit = 0; unit < model->n_units; unit++) {
        const size_t span = model->units[unit].image.span;
        const uint8_t *home = ps_streamer_pinned_home(engine->streamer, unit);
        if (home && span > bytes) {
            from = home;
            bytes = span;
        }
        if (plan->homes[unit] != PS_VRAM && span > slot_bytes) {
            largest = unit;
            slot_bytes = span;
        }
    }
    bytes = PS_MIN(bytes, slot_bytes);
    const uint8_t *slot;
    PS_TRY(ps_streamer_request(engine->streamer, largest, err));
    PS_TRY(ps_streamer_acquire(engine->streamer, largest, &slot, &(ps_traffic){0}, err));

    const ps_workbench *bench = &engine->bench;
    const uint64_t n_copies = ps_div_up(PS_MIN(SAMPLE_BYTES, model->bytes), PS_MAX(bytes, 1));
    for (int round = 0; round < 2; round++) { /* an idle link sleeps at its lowest speed */
        double seconds;
        PS_TRY(bench->api->record(bench->queue, engine->began, err));
        for (uint64_t i = 0; i < n_copies; i++)
            PS_TRY(bench->api->copy(bench->queue, PS_UPLOAD, (uint8_t *)slot, from, bytes, err));
        PS_TRY(ps_engine_finish_timing(engine, &seconds, err));
        engine->profile.link_rate = (double)(n_copies * bytes) / seconds;
    }
    return ps_streamer_release(engine->streamer, err);
}

/* Times homes that could not be pinned on their whole way, of which staging is the slow part. */
static ps_status time_staging(ps_engine *engine, ps_error *err)
{
    const ps_model *model = engine->config.model;
    ps_traffic traffic = {0};
    const double began = ps_clock_seconds();
    for (uint32_t unit = 0; unit < model->n_units; unit++) {
        if (engine->config.plan->homes[unit] != PS_RAM ||
            ps_streamer_pinned_home(engine->streamer, unit))
            continue;
        engine->profile.staged_bytes += model->units[unit].image.bytes;
        if (traffic.link_bytes >= SAMPLE_BYTES)
            continue;
        const uint8_t *image;
        PS_TRY(ps_streamer_request(engine->streamer, unit, err));
        PS_TRY(ps_streamer_acquire(engine->streamer, unit, &image, &traffic, err));
        PS_TRY(ps_streamer_release(engine->streamer, err));
    }
    engine->profile.staging_rate = (double)traffic.link_bytes / (ps_clock_seconds() - began);
    return PS_OK;
}

/* Adds the device's time for `n_rows` through one unit, apart from its journey. */
static ps_status time_unit(ps_engine *engine, uint32_t unit, uint32_t n_rows, double *total,
                           ps_error *err)
{
    const ps_workbench *bench = &engine->bench;
    const uint8_t *image;
    ps_traffic unused = {0};
    double seconds;
    PS_TRY(ps_streamer_request(engine->streamer, unit, err));
    PS_TRY(ps_streamer_acquire(engine->streamer, unit, &image, &unused, err));
    PS_TRY(bench->api->record(bench->queue, engine->began, err));
    PS_TRY(ps_block_run(bench, &engine->config.model->units[unit], image,
                        &(ps_tile){.n_rows = n_rows}, err));
    PS_TRY(ps_engine_finish_timing(engine, &seconds, err));
    *total += seconds;
    return ps_streamer_release(engine->streamer, err);
}

/* FFNs stand for all blocks: they have most of the weights, and need no KV. Their results are
 * thrown away, so their inputs are whatever the buffers hold. */
static ps_status time_compute(ps_engine *engine, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_workload *workload = &engine->config.sizing->workload;
    const uint32_t n_rows = PS_MIN(workload->tile_rows, SAMPLE_ROWS);
    ps_arena arena = {.base = engine->bench.activations.exchange.inputs};
    ps_inputs_carve(&engine->bench.inputs, &arena, &model->shape, workload, n_rows);

    double bytes = 0;
    double seconds = 0;
    uint32_t last = 0;
    for (ps_tier home = 0; home < PS_TIERS && bytes == 0; home++) {
        for (uint32_t unit = 0; unit < model->n_units && bytes < SAMPLE_BYTES; unit++) {
            if (model->units[unit].block != PS_BLOCK_FFN ||
                engine->config.plan->homes[unit] != home)
                continue;
            double warm_up = 0; /* a GPU loads each kernel when it is first used */
            if (bytes == 0 && !engine->config.device->is_host) {
                PS_TRY(time_unit(engine, unit, 1, &warm_up, err));
                PS_TRY(time_unit(engine, unit, n_rows, &warm_up, err));
            }
            PS_TRY(time_unit(engine, unit, 1, &seconds, err));
            bytes += (double)model->units[unit].image.bytes;
            last = unit;
        }
    }
    engine->profile.memory_rate = bytes / seconds;

    seconds = 0;
    PS_TRY(time_unit(engine, last, n_rows, &seconds, err));
    engine->profile.product_rate = n_rows * (double)model->units[last].n_products / seconds;
    return PS_OK;
}

ps_status ps_engine_calibrate(ps_engine *engine, ps_error *err)
{
    const bool uses_link = engine->config.plan->bytes[PS_USE_RINGS][PS_VRAM] > 0;
    const struct {
        ps_status (*time)(ps_engine *engine, ps_error *err);
        bool is_needed;
    } steps[] = {
        {time_link, uses_link},
        {time_staging, uses_link},
        {time_disk, true},
        {time_compute, true},
    };
    for (size_t i = 0; i < PS_COUNT(steps); i++) {
        if (steps[i].is_needed)
            PS_TRY(steps[i].time(engine, err));
        PS_TRY(keep_going(engine, i + 1, PS_COUNT(steps), err));
    }
    return PS_OK;
}
