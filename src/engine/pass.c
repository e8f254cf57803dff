/* The forward pass. It is layer-major: every row goes through a unit, tile by tile, before the
 * next unit is needed, so each weight moves at most once however many rows there are. */
#include "base/clock.h"
#include "engine/state.h"

ps_status ps_engine_finish_timing(ps_engine *engine, double *seconds, ps_error *err)
{
    const ps_device_api *api = engine->bench.api;
    PS_TRY(api->record(engine->bench.queue, engine->ended, err));
    PS_TRY(api->event_sync(engine->ended, err));
    return api->event_seconds(engine->began, engine->ended, seconds, err);
}

static ps_status request_units(ps_engine *engine, uint32_t first, uint32_t end, ps_error *err)
{
    for (uint32_t unit = first; unit < end; unit++)
        PS_TRY(ps_streamer_request(engine->streamer, unit, err));
    return PS_OK;
}

/* Every pass starts with the same layers, so the next one's are asked for already: the rings
 * fill with them while this pass ends and the host picks a token. */
static ps_status request_pass(ps_engine *engine, uint32_t n_units, ps_error *err)
{
    const uint32_t n_layer_units = engine->config.model->n_layer_units;
    PS_TRY(request_units(engine, engine->has_asked_ahead ? n_layer_units : 0, n_units, err));
    engine->has_asked_ahead = true;
    return request_units(engine, 0, n_layer_units, err);
}

/* Tile `index` of those that go through `unit`. False past the last. */
static bool find_tile(const ps_engine *engine, const ps_unit *unit, uint32_t index, ps_tile *tile)
{
    const ps_pass_layout *layout = &engine->layout;
    if (unit->block != PS_BLOCK_OUTPUT) {
        if (index < layout->n_tiles)
            *tile = layout->tiles[index];
        return index < layout->n_tiles;
    }
    const uint32_t tile_rows = engine->config.sizing->workload.tile_rows;
    const uint32_t first = index * tile_rows;
    *tile = (ps_tile){.first_row = first, .n_rows = PS_MIN(tile_rows, layout->n_picks - first)};
    return first < layout->n_picks;
}

static ps_status run_unit(ps_engine *engine, uint32_t index, ps_progress progress,
                          ps_traffic *traffic, ps_error *err)
{
    const ps_unit *unit = &engine->config.model->units[index];
    const uint8_t *image;
    PS_TRY(ps_streamer_acquire(engine->streamer, index, &image, traffic, err));
    PS_TRY(ps_stopwatch_start(engine->watch, err));
    ps_tile tile;
    for (uint32_t i = 0; find_tile(engine, unit, i, &tile); i++, progress.done++) {
        PS_TRY(ps_monitor_progress(engine->config.monitor, progress, err));
        PS_TRY(ps_block_run(&engine->bench, unit, image, &tile, err));
    }
    PS_TRY(ps_stopwatch_stop(engine->watch, unit->label, err));
    return ps_streamer_release(engine->streamer, err);
}

static ps_status run_pass(ps_engine *engine, size_t input_bytes, ps_tally *tally, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_workbench *bench = &engine->bench;
    const ps_exchange *device_side = &bench->activations.exchange;
    const bool has_link = !engine->config.device->is_host;
    const uint32_t n_tiles = engine->layout.n_tiles;
    const uint32_t n_picks = engine->layout.n_picks;
    const uint32_t n_units = n_picks ? model->n_units : model->n_layer_units;

    PS_TRY(bench->api->record(bench->queue, engine->began, err));
    PS_TRY(request_pass(engine, n_units, err));
    if (has_link)
        PS_TRY(bench->api->copy(bench->queue, PS_UPLOAD_URGENT, device_side->inputs,
                                engine->host.inputs, input_bytes, err));

    ps_progress progress = {.what = "pass", .total = (uint64_t)n_units * n_tiles};
    for (uint32_t unit = 0; unit < n_units; unit++, progress.done += n_tiles)
        PS_TRY(run_unit(engine, unit, progress, &tally->traffic, err));

    if (has_link && n_picks)
        PS_TRY(bench->api->copy(bench->queue, PS_DOWNLOAD, engine->host.logits, device_side->logits,
                                sizeof(float) * n_picks * model->shape.dims[PS_DIM_VOCAB], err));
    PS_TRY(ps_engine_finish_timing(engine, &tally->device_seconds, err));
    return ps_monitor_progress(engine->config.monitor, progress, err);
}

ps_status ps_engine_pass(ps_engine *engine, const ps_row *rows, uint32_t n_rows,
                         const float **logits, ps_tally *tally, ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    const ps_workload *workload = &config->sizing->workload;
    if (engine->has_failed)
        return ps_fail(err, PS_DEVICE, "an earlier pass failed; load the model again");
    if (n_rows == 0 || n_rows > config->plan->pass_rows)
        return ps_fail(err, PS_USAGE, "a pass takes 1 to %u rows, not %u", config->plan->pass_rows,
                       n_rows);
    const double began = ps_clock_seconds();

    ps_inputs inputs;
    ps_arena host = {.base = engine->host.inputs};
    ps_arena device = {.base = engine->bench.activations.exchange.inputs};
    ps_inputs_carve(&inputs, &host, &config->model->shape, workload, n_rows);
    ps_inputs_carve(&engine->bench.inputs, &device, &config->model->shape, workload, n_rows);
    PS_TRY(ps_embedder_fill(engine->embedder, &inputs, rows, n_rows, err));
    PS_TRY(ps_inputs_describe(&inputs, &engine->layout, engine->kv, workload, rows, n_rows, err));

    ps_tally pass = {.n_rows = n_rows, .n_passes = 1};
    const ps_status status = run_pass(engine, host.used, &pass, err);
    engine->has_failed = status != PS_OK;
    PS_TRY(status);

    *logits = engine->host.logits;
    pass.seconds = ps_clock_seconds() - began;
    const ps_pass_load load = {n_rows, engine->layout.n_picks, engine->layout.mean_slots};
    pass.predicted = ps_cost_of_pass(config->plan, &config->sizing->sizes, &engine->profile, load);
    ps_tally_add(tally, &pass);
    return PS_OK;
}

void ps_tally_add(ps_tally *sum, const ps_tally *more)
{
    sum->n_rows += more->n_rows;
    sum->n_passes += more->n_passes;
    sum->seconds += more->seconds;
    sum->device_seconds += more->device_seconds;
    ps_traffic_add(&sum->traffic, more->traffic);
    ps_cost_add(&sum->predicted, &more->predicted);
}
