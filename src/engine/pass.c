/* The forward pass. It is layer-major: every row goes through a unit, tile by tile, before the
 * next unit is needed, so each weight moves at most once however many rows there are. */
#include "base/clock.h"
#include "engine/state.h"

typedef struct {
    ps_engine *engine;
    ps_tally tally;
    ps_progress progress;
    ps_tier side;       /* where the last unit ran, and its results are */
    uint32_t first_out; /* of the logits that the GPU has made since the CPU's last turn */
    ps_error *err;
} pass;

ps_status ps_side_start_timing(ps_side *side, ps_error *err)
{
    return side->bench.api->record(side->bench.queue, side->began, err);
}

ps_status ps_side_finish_timing(ps_side *side, double *seconds, ps_error *err)
{
    const ps_device_api *api = side->bench.api;
    PS_TRY(api->record(side->bench.queue, side->ended, err));
    PS_TRY(api->event_sync(side->ended, err));
    return api->event_seconds(side->began, side->ended, seconds, err);
}

/* Brings the GPU's logits up to `end` to the host, beside any that the CPU has made. */
static ps_status fetch_logits(const pass *p, uint32_t end)
{
    const ps_workbench *gpu = &p->engine->sides[PS_VRAM].bench;
    float *host = p->engine->sides[PS_RAM].bench.activations.exchange.logits;
    const size_t n_vocab = gpu->shape->dims[PS_DIM_VOCAB];
    const size_t n_values = p->engine->layout.n_picks * n_vocab;
    const size_t n_each = end - p->first_out == n_vocab ? n_values : end - p->first_out;
    for (size_t at = p->first_out; n_each && at < n_values; at += PS_MAX(n_each, n_vocab))
        PS_TRY(ps_carry(&gpu->carrier, PS_RAM, host + at, gpu->activations.exchange.logits + at,
                        n_each * sizeof *host, p->err));
    return PS_OK;
}

/* Moves what `unit` will read to the other side. */
static ps_status hand_over(pass *p, const ps_unit *unit, ps_tier to)
{
    const ps_workbench *gpu = &p->engine->sides[PS_VRAM].bench;
    const ps_workbench *cpu = &p->engine->sides[PS_RAM].bench;
    const size_t row_bytes = gpu->shape->dims[PS_DIM_WIDTH] * sizeof(float);
    const size_t bytes = p->tally.n_rows * row_bytes;
    if (to == PS_RAM)
        PS_TRY(fetch_logits(p, unit->first_out));
    p->first_out = unit->first_out;
    p->side = to;

    if (unit->first_out)
        PS_TRY(ps_carry(&gpu->carrier, to, cpu->activations.picked, gpu->activations.picked,
                        p->engine->layout.n_picks * row_bytes, p->err));
    else
        PS_TRY(ps_carry(&gpu->carrier, to, cpu->inputs.x, gpu->inputs.x, bytes, p->err));
    if (unit->block == PS_BLOCK_FFN && gpu->activations.ffn_input)
        PS_TRY(ps_carry(&gpu->carrier, to, cpu->activations.ffn_input, gpu->activations.ffn_input,
                        bytes, p->err));
    return to == PS_RAM ? ps_carry_wait(&gpu->carrier, p->err) : PS_OK;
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

static ps_status run_unit(pass *p, uint32_t index)
{
    ps_engine *engine = p->engine;
    const ps_unit *unit = &engine->config.model->units[index];
    const ps_tier tier = ps_supply_side(engine->supply, index);
    const ps_side *side = &engine->sides[tier];
    if (tier != p->side)
        PS_TRY(hand_over(p, unit, tier));

    const uint8_t *image;
    PS_TRY(ps_supply_acquire(engine->supply, index, &image, &p->tally.traffic, p->err));
    PS_TRY(ps_stopwatch_start(side->watch, p->err));
    const double began = ps_clock_seconds();
    ps_progress progress = p->progress;
    ps_tile tile;
    for (uint32_t i = 0; find_tile(engine, unit, i, &tile); i++, progress.done++) {
        PS_TRY(ps_monitor_progress(engine->config.monitor, progress, p->err));
        PS_TRY(ps_block_run(&side->bench, unit, image, &tile, p->err));
    }
    if (tier == PS_RAM) {
        p->tally.cpu_bytes += unit->image.bytes;
        p->tally.cpu_seconds += ps_clock_seconds() - began;
    }
    PS_TRY(ps_stopwatch_stop(side->watch, unit->label, p->err));
    return ps_supply_release(engine->supply, index, p->err);
}

/* A pass that wants no logits is part of a prompt, and more of that follows. `split` is this
 * one's, and so also that of any pass of the same size. */
static ps_split guess_next_split(const ps_engine *engine, ps_pass_load load, ps_split split)
{
    if (!load.n_logit_rows || load.n_rows == engine->expected_rows)
        return split;
    load.n_rows = engine->expected_rows;
    load.n_logit_rows = PS_MIN(load.n_logit_rows, load.n_rows);
    return ps_cost_best_split(&engine->costs, load);
}

static ps_status run_pass(pass *p, size_t input_bytes)
{
    ps_engine *engine = p->engine;
    const ps_model *model = engine->config.model;
    const ps_pass_layout *layout = &engine->layout;
    const uint32_t n_units = layout->n_picks ? model->n_units : model->n_layer_units;
    const ps_pass_load load = {(uint32_t)p->tally.n_rows, layout->n_picks, layout->n_sequences,
                               layout->mean_slots};
    const ps_split split = ps_cost_best_split(&engine->costs, load);
    p->tally.predicted = ps_cost_of_split(&engine->costs, load, split);

    PS_TRY(ps_side_start_timing(engine->near, p->err));
    PS_TRY(ps_supply_begin_pass(engine->supply, split, n_units,
                                guess_next_split(engine, load, split), &p->tally.traffic, p->err));
    const ps_workbench *gpu = &engine->sides[PS_VRAM].bench;
    if (p->side == PS_VRAM)
        PS_TRY(ps_carry(&gpu->carrier, PS_VRAM,
                        engine->sides[PS_RAM].bench.activations.exchange.inputs,
                        gpu->activations.exchange.inputs, input_bytes, p->err));

    p->progress = (ps_progress){.what = "pass", .total = (uint64_t)n_units * layout->n_tiles};
    for (uint32_t unit = 0; unit < n_units; unit++, p->progress.done += layout->n_tiles)
        PS_TRY(run_unit(p, unit));

    if (p->side == PS_VRAM)
        PS_TRY(fetch_logits(p, model->shape.dims[PS_DIM_VOCAB]));
    PS_TRY(ps_side_finish_timing(engine->near, &p->tally.device_seconds, p->err));
    return ps_monitor_progress(engine->config.monitor, p->progress, p->err);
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

    size_t input_bytes = 0;
    for (ps_tier tier = config->plan->device_tier; tier < PS_DISK; tier++) {
        ps_workbench *bench = &engine->sides[tier].bench;
        ps_arena arena = {.base = bench->activations.exchange.inputs};
        ps_inputs_carve(&bench->inputs, &arena, &config->model->shape, workload, n_rows);
        input_bytes = arena.used;
    }
    const ps_workbench *host = &engine->sides[PS_RAM].bench;
    PS_TRY(ps_embedder_fill(engine->embedder, &host->inputs, rows, n_rows, err));
    PS_TRY(ps_inputs_describe(&host->inputs, &engine->layout, engine->kv, workload, rows, n_rows,
                              err));

    pass p = {
        engine, {.n_rows = n_rows, .n_passes = 1}, .side = config->plan->device_tier, .err = err};
    const ps_status status = run_pass(&p, input_bytes);
    engine->has_failed = status != PS_OK;
    PS_TRY(status);

    *logits = host->activations.exchange.logits;
    p.tally.seconds = ps_clock_seconds() - began;
    ps_tally_add(tally, &p.tally);
    return PS_OK;
}

void ps_tally_add(ps_tally *sum, const ps_tally *more)
{
    sum->n_rows += more->n_rows;
    sum->n_passes += more->n_passes;
    sum->seconds += more->seconds;
    sum->device_seconds += more->device_seconds;
    sum->cpu_seconds += more->cpu_seconds;
    sum->cpu_bytes += more->cpu_bytes;
    ps_traffic_add(&sum->traffic, more->traffic);
    ps_cost_add(&sum->predicted, &more->predicted);
}
