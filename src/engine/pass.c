/* The forward pass. It is layer-major: every row goes through a unit, tile by tile, before the
 * next unit is needed, so each weight moves at most once however many rows there are. */
#include <string.h>

#include "base/clock.h"
#include "engine/state.h"
#include "plan/report.h"

typedef struct {
    ps_engine *engine;
    const ps_pass *given;
    ps_tally tally;
    ps_progress progress;
    uint32_t n_settled; /* tiles that stay on a GPU throughout; the others take turns */
    ps_tier side;       /* where the last unit ran, and its results are */
    uint32_t first_out; /* of the logits that the GPU has made since the CPU's last turn */
    ps_error *err;
} pass;

static uint8_t *tile_at(const pass *p, ps_tier tier, uint32_t index)
{
    const ps_engine *engine = p->engine;
    return engine->sides[tier].bench.activations.tiles +
           index * engine->config.sizing->sizes.tile_bytes;
}

/* What of a tile is alive as it goes into `block`. */
static ps_manifest tile_parts(const pass *p, uint32_t index, ps_block block, ps_stretch parts[2])
{
    const ps_sizes *sizes = &p->engine->config.sizing->sizes;
    const size_t bytes = p->engine->layout.tiles[index].n_rows * sizes->row_bytes;
    parts[0] = (ps_stretch){0, bytes};
    parts[1] = (ps_stretch){sizes->tile_rows * sizes->row_bytes, bytes};
    const bool has_both =
        block == PS_BLOCK_JOIN ||
        (block == PS_BLOCK_FFN && ps_has_parallel_ffn(&p->engine->config.model->shape));
    return (ps_manifest){parts, has_both ? 2 : 1};
}

static ps_status carry_tiles(const pass *p, ps_block block, ps_tier to)
{
    for (uint32_t i = 0; i < p->n_settled; i++) {
        ps_stretch parts[2];
        const size_t n_parts = tile_parts(p, i, block, parts).count;
        for (const ps_stretch *part = parts; part < parts + n_parts; part++)
            PS_TRY(ps_carry(&p->engine->sides[PS_VRAM].bench.carrier, to,
                            tile_at(p, PS_RAM, i) + part->at, tile_at(p, PS_VRAM, i) + part->at,
                            part->bytes, p->err));
    }
    return PS_OK;
}

static ps_status carry_scores(const pass *p, ps_tier to)
{
    const ps_workbench *gpu = &p->engine->sides[PS_VRAM].bench;
    return ps_carry(&gpu->carrier, to, p->engine->sides[PS_RAM].bench.activations.scores,
                    gpu->activations.scores,
                    p->engine->layout.n_wanting[PS_WANTS_SCORE] * sizeof(ps_score), p->err);
}

/* Brings the GPU's results up to token `end` to the host, beside any that the CPU has made. */
static ps_status fetch_results(pass *p, uint32_t end)
{
    const ps_workbench *gpu = &p->engine->sides[PS_VRAM].bench;
    float *host = p->engine->sides[PS_RAM].bench.activations.logits;
    const size_t n_vocab = gpu->shape->dims[PS_DIM_VOCAB];
    const size_t n_values = p->engine->layout.n_wanting[PS_WANTS_LOGITS] * n_vocab;
    const size_t n_each = end - p->first_out == n_vocab ? n_values : end - p->first_out;
    for (size_t at = p->first_out; n_each && at < n_values; at += PS_MAX(n_each, n_vocab))
        PS_TRY(ps_carry(&gpu->carrier, PS_RAM, host + at, gpu->activations.logits + at,
                        n_each * sizeof *host, p->err));
    PS_TRY(ps_ferry_land(p->engine->tile_ferry, &p->tally.activation_bytes, p->err));
    return end ? carry_scores(p, PS_RAM) : PS_OK;
}

/* Moves what `unit` will read to the other side. */
static ps_status hand_over(pass *p, const ps_unit *unit, ps_tier to)
{
    if (to == PS_RAM)
        PS_TRY(fetch_results(p, unit->first_out));
    else if (unit->first_out)
        PS_TRY(carry_scores(p, to));
    p->first_out = unit->first_out;
    p->side = to;
    PS_TRY(carry_tiles(p, unit->block, to));
    return to == PS_RAM ? ps_carry_wait(&p->engine->sides[PS_VRAM].bench.carrier, p->err) : PS_OK;
}

/* The host runs ahead of the GPU, so a tile is sent for while earlier ones are still computing. */
static ps_status run_far_tile(const pass *p, const ps_station *station, uint32_t index)
{
    ps_ferry *ferry = p->engine->tile_ferry;
    const ps_unit *unit = station->unit;
    ps_stretch parts[2];
    uint8_t *berth;
    PS_TRY(ps_ferry_fetch(ferry, tile_at(p, PS_RAM, index),
                          tile_parts(p, index, unit->block, parts), p->err));
    PS_TRY(ps_ferry_begin_use(ferry, &berth, p->err));
    PS_TRY(ps_block_run(station, &p->engine->layout.tiles[index], (float *)berth, p->err));

    const ps_block next = unit->block == PS_BLOCK_OUTPUT ? unit->block : unit[1].block;
    const bool is_unchanged = unit->first_out > 0;
    return ps_ferry_end_use(
        ferry, is_unchanged ? (ps_manifest){parts, 0} : tile_parts(p, index, next, parts), p->err);
}

static bool gives_hidden(const pass *p)
{
    return p->engine->config.sizing->workload.gives_hidden;
}

static bool has_work(const pass *p, const ps_unit *unit, const ps_tile *tile)
{
    if (unit->block != PS_BLOCK_OUTPUT || tile->picks[PS_WANTS_LOGITS].count ||
        tile->picks[PS_WANTS_SCORE].count)
        return true;
    return !unit->first_out && (tile->picks[PS_WANTS_LOGITS_LATER].count || gives_hidden(p));
}

static ps_status run_tiles(pass *p, const ps_station *station)
{
    const ps_pass_layout *layout = &p->engine->layout;
    for (uint32_t i = 0; i < layout->n_tiles; i++, p->progress.done++) {
        const ps_tile *tile = &layout->tiles[i];
        if (!has_work(p, station->unit, tile))
            continue;
        PS_TRY(ps_monitor_progress(p->engine->config.monitor, p->progress, p->err));
        if (p->side == PS_VRAM && i >= p->n_settled)
            PS_TRY(run_far_tile(p, station, i));
        else
            PS_TRY(ps_block_run(station, tile, (float *)tile_at(p, p->side, i), p->err));
    }
    return PS_OK;
}

/* Joined slices stay where they arrive, so each can be released to let the next in. */
static ps_status acquire(pass *p, uint32_t first, uint32_t end, const uint8_t **image)
{
    ps_supply *supply = p->engine->supply;
    PS_TRY(ps_supply_acquire(supply, first, image, &p->tally.traffic, p->err));
    for (uint32_t next = first + 1; next < end; next++) {
        const uint8_t *unused;
        PS_TRY(ps_supply_release(supply, next - 1, p->err));
        PS_TRY(ps_supply_acquire(supply, next, &unused, &p->tally.traffic, p->err));
        p->progress.done += p->engine->layout.n_tiles;
    }
    return PS_OK;
}

/* `unit` stands for the model's from `index` to `end`: one, or some slices that are joined. */
static ps_status run_unit(pass *p, const ps_unit *unit, uint32_t index, uint32_t end)
{
    ps_engine *engine = p->engine;
    const ps_unit *units = engine->config.model->units; /* a trace keeps their labels */
    const ps_tier tier = ps_supply_side(engine->supply, index);
    const ps_side *side = &engine->sides[tier];
    if (tier != p->side)
        PS_TRY(hand_over(p, unit, tier));

    ps_station station = {&side->bench, unit, .layout = &engine->layout, .n_top = p->given->n_top};
    PS_TRY(acquire(p, index, end, &station.image));
    if (unit->borrowed)
        station.image = ps_supply_home(engine->lender, unit->borrowed);
    if (unit->keeps) {
        ps_tier attender;
        PS_TRY(ps_kv_acquire(engine->kv, index, &attender, &station.kept, p->err));
        station.attender = &engine->sides[attender].bench;
        PS_TRY(ps_block_begin(&station, p->err));
    }
    PS_TRY(ps_stopwatch_start(side->watch, p->err));
    const double began = ps_clock_seconds();
    PS_TRY(run_tiles(p, &station));
    if (unit->keeps)
        PS_TRY(ps_block_end(&station, p->err));
    if (tier == PS_RAM) {
        for (uint32_t i = index; i < end; i++)
            p->tally.cpu_bytes += units[i].image.bytes;
        p->tally.cpu_seconds += ps_clock_seconds() - began;
    }
    PS_TRY(ps_stopwatch_stop(side->watch, units[index].label, p->err));
    PS_TRY(ps_kv_release(engine->kv, index, p->err));
    PS_TRY(ps_supply_release(engine->supply, end - 1, p->err));
    if (!unit->experts)
        return PS_OK;
    PS_TRY(ps_stopwatch_start(side->watch, p->err));
    PS_TRY(ps_mixture_run(engine->mixture, index, tier, p->progress, &p->tally, p->err));
    return ps_stopwatch_stop(side->watch, unit->experts_label, p->err);
}

/* `split` is this pass's, and so also that of any pass of the same size. */
static ps_split guess_next_split(const pass *p, ps_split split)
{
    ps_pass_load load = p->engine->layout.load;
    if (!p->given->n_next_rows || p->given->n_next_rows == load.n_rows)
        return split;
    load.n_rows = PS_MIN(p->given->n_next_rows, p->engine->config.plan->pass_rows);
    load.n_logit_rows = PS_MIN(load.n_sequences, load.n_rows);
    return ps_cost_best_split(&p->engine->costs, load);
}

static ps_status send_inputs(pass *p, ps_split split, size_t input_bytes)
{
    ps_engine *engine = p->engine;
    const ps_workbench *gpu = &engine->sides[PS_VRAM].bench;
    const uint32_t near_tiles = ps_split_near_tiles(engine->config.plan, split);
    p->n_settled = ps_settled_tiles(engine->layout.n_tiles, near_tiles);
    if (engine->tile_ferry)
        ps_ferry_moor(engine->tile_ferry, tile_at(p, PS_VRAM, p->n_settled),
                      engine->config.sizing->sizes.tile_bytes,
                      PS_MIN(near_tiles - p->n_settled, PS_TILE_BERTHS));
    PS_TRY(ps_carry(&gpu->carrier, PS_VRAM, engine->sides[PS_RAM].bench.activations.inputs,
                    gpu->activations.inputs, input_bytes, p->err));
    /* A first unit on the CPU finds the tiles where they are. */
    p->side = ps_supply_side(engine->supply, 0);
    return p->side == PS_VRAM ? carry_tiles(p, engine->config.model->units->block, PS_VRAM) : PS_OK;
}

static ps_status run_pass(pass *p, size_t input_bytes)
{
    ps_engine *engine = p->engine;
    const ps_model *model = engine->config.model;
    const ps_pass_load load = engine->layout.load;
    const bool has_output =
        gives_hidden(p) || engine->layout.n_wanting[PS_WANTS_NOTHING] < load.n_rows;
    const uint32_t n_units = has_output ? model->n_units : model->n_layer_units;
    const ps_split split = ps_cost_best_split(&engine->costs, load);
    p->tally.predicted = ps_cost_of_split(&engine->costs, load, split);

    PS_TRY(ps_side_start_timing(engine->near, p->err));
    PS_TRY(ps_kv_begin_pass(engine->kv, split.cpu_attends, p->err));
    PS_TRY(ps_supply_begin_pass(engine->supply, split, n_units, guess_next_split(p, split),
                                &p->tally.traffic, p->err));
    if (engine->mixture)
        ps_mixture_begin_pass(engine->mixture, load, split);
    if (p->side == PS_VRAM)
        PS_TRY(send_inputs(p, split, input_bytes));

    p->progress = (ps_progress){"pass", .total = (uint64_t)n_units * engine->layout.n_tiles};
    for (uint32_t unit = 0, n; unit < n_units; unit += n) {
        ps_unit joined;
        n = ps_supply_join(engine->supply, engine->lender, unit, engine->layout.tiles,
                           engine->layout.n_tiles, &joined);
        PS_TRY(run_unit(p, n > 1 ? &joined : &model->units[unit], unit, unit + n));
    }

    if (p->side == PS_VRAM)
        PS_TRY(fetch_results(p, model->shape.dims[PS_DIM_VOCAB]));
    if (p->side == PS_VRAM && (gives_hidden(p) || engine->layout.n_wanting[PS_WANTS_LOGITS_LATER]))
        PS_TRY(carry_tiles(p, PS_BLOCK_OUTPUT, PS_RAM));
    PS_TRY(ps_kv_end_pass(engine->kv, &p->tally.kv_bytes, p->err));
    if (engine->mixture)
        PS_TRY(ps_mixture_end_pass(engine->mixture, &p->tally, p->err));
    PS_TRY(ps_side_finish_timing(engine->near, &p->tally.device_seconds, p->err));
    return ps_monitor_progress(engine->config.monitor, p->progress, p->err);
}

/* Fills the layout and the host's inputs but for the turns, and gives their size. */
static ps_status describe(ps_engine *engine, const ps_pass *given, size_t *input_bytes,
                          ps_error *err)
{
    const ps_engine_config *config = &engine->config;
    const ps_shape *shape = &config->model->shape;
    const ps_pass_bounds bounds = {&config->sizing->workload, shape, config->plan->pass_rows};
    ps_input_counts counts;
    PS_TRY(ps_inputs_measure(&counts, &bounds, given, err));
    for (ps_tier tier = config->plan->device_tier; tier < PS_DISK; tier++) {
        ps_workbench *bench = &engine->sides[tier].bench;
        ps_arena arena = {.base = bench->activations.inputs};
        ps_inputs_carve(&bench->inputs, &arena, shape, bounds.workload, counts);
    }
    const ps_workbench *host = &engine->sides[PS_RAM].bench;
    PS_TRY(ps_inputs_describe(&host->inputs, &engine->layout, &bounds, given, err));
    const uint8_t *end = (const uint8_t *)(host->inputs.masks + engine->layout.n_mask_words);
    *input_bytes = ps_round_up((size_t)(end - host->activations.inputs), PS_ARENA_ALIGNMENT);
    return PS_OK;
}

static void copy_hidden(float *to, const ps_row *rows, uint32_t n_rows, size_t width)
{
    for (const ps_row *row = rows; row < rows + n_rows; row++, to += width)
        if (row->hidden)
            memcpy(to, row->hidden, width * sizeof *to);
        else
            memset(to, 0, width * sizeof *to);
}

static ps_status embed(const pass *p)
{
    const ps_engine *engine = p->engine;
    const ps_shape *shape = &engine->config.model->shape;
    const size_t n_turns = shape->rope.n_turns;
    PS_TRY(ps_embedder_expect(engine->embedder, p->given->rows, p->given->n_rows, p->err));
    for (uint32_t i = 0; i < engine->layout.n_tiles; i++) {
        const ps_tile *tile = &engine->layout.tiles[i];
        float *turns = engine->sides[PS_RAM].bench.inputs.turns + 2 * n_turns * tile->first_row;
        float *x = (float *)tile_at(p, PS_RAM, i);
        const ps_row *rows = p->given->rows + tile->first_row;
        PS_TRY(ps_embedder_fill(engine->embedder, x, turns, rows, tile->n_rows, p->err));
        if (ps_shape_reads_hidden(shape))
            copy_hidden(ps_tile_second_plane(x, shape, engine->config.sizing->sizes.tile_rows),
                        rows, tile->n_rows, shape->dims[PS_DIM_WIDTH]);
    }
    return PS_OK;
}

/* Only once the homes are filled is it known whether they could all be pinned. */
static ps_status allow_for_staging(ps_engine *engine, ps_error *err)
{
    PS_TRY(ps_engine_calibrate_staging(engine, err));
    const ps_profile *profile = &engine->profile;
    if (profile->staged_bytes)
        ps_monitor_notice(
            engine->config.monitor, "staging-bound rate: %s tok/s",
            ps_rate_format(profile->staging_rate / (double)profile->staged_bytes).text);
    return PS_OK;
}

ps_status ps_engine_pass(ps_engine *engine, const ps_pass *given, ps_pass_results *results,
                         ps_tally *tally, ps_error *err)
{
    if (engine->has_failed)
        return ps_fail(err, PS_DEVICE, "an earlier pass failed; load the model again");
    const double began = ps_clock_seconds();
    pass p = {engine,
              given,
              {.n_rows = given->n_rows, .n_passes = 1},
              .side = engine->config.plan->device_tier,
              .err = err};
    size_t input_bytes = 0;
    PS_TRY(describe(engine, given, &input_bytes, err));
    PS_TRY(embed(&p));
    ps_kv_survey(engine->kv, given, &engine->layout);

    const ps_loading before = ps_supply_loading(engine->supply);
    ps_status status = run_pass(&p, input_bytes);
    p.tally.load_seconds = ps_supply_loading(engine->supply).seconds - before.seconds;
    p.tally.seconds = ps_clock_seconds() - began;
    if (engine->config.plan->device_tier == PS_RAM) /* a GPU computes while the host waits */
        p.tally.seconds -= p.tally.load_seconds;
    if (status == PS_OK && before.n_empty)
        status = allow_for_staging(engine, err);
    /* Last, since it vouches only for what has been read. A change also explains other failures. */
    if (status != PS_INTERRUPTED && ps_held_check(engine->config.model->gguf->held, err) != PS_OK)
        status = PS_IO;
    engine->has_failed = status != PS_OK;
    PS_TRY(status);
    ps_commit_start(engine->commit); /* beside the first pass, it would delay the first token */

    const ps_activations *host = &engine->sides[PS_RAM].bench.activations;
    *results = (ps_pass_results){host->logits, host->scores};
    ps_tally_add(tally, &p.tally);
    return PS_OK;
}
