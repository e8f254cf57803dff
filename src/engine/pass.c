/* The forward pass. It is layer-major: every row goes through a unit, micro-batch by micro-batch,
 * before the next unit is needed, so each weight moves at most once however many rows there are. */
#include <string.h>

#include "base/clock.h"
#include "engine/state.h"
#include "plan/report.h"

typedef struct {
    ps_engine *engine;
    const ps_pass *given;
    ps_stats stats;
    ps_progress progress;
    uint32_t n_settled; /* micro-batches that stay on a GPU throughout; the others take turns */
    ps_tier side;       /* where the last unit ran, and its results are */
    uint32_t first_out; /* of the logits that the GPU has made since the CPU's last turn */
    ps_error *err;
} pass;

static uint8_t *ubatch_at(const pass *p, ps_tier tier, uint32_t index)
{
    const ps_engine *engine = p->engine;
    return engine->sides[tier].bench.activations.ubatches +
           index * engine->config.sizing->sizes.ubatch_bytes;
}

/* What of a micro-batch is alive as it goes into `block`. */
static ps_ranges ubatch_parts(const pass *p, uint32_t index, ps_block block, ps_range parts[2])
{
    const ps_sizes *sizes = &p->engine->config.sizing->sizes;
    const size_t bytes = p->engine->layout.ubatches[index].n_rows * sizes->row_bytes;
    parts[0] = (ps_range){0, bytes};
    parts[1] = (ps_range){sizes->ubatch_rows * sizes->row_bytes, bytes};
    const bool has_both =
        block == PS_BLOCK_JOIN ||
        (block == PS_BLOCK_FFN && ps_has_parallel_ffn(&p->engine->config.model->shape));
    return (ps_ranges){parts, has_both ? 2 : 1};
}

static ps_status copy_ubatches(const pass *p, ps_block block, ps_tier to)
{
    for (uint32_t i = 0; i < p->n_settled; i++) {
        ps_range parts[2];
        const size_t n_parts = ubatch_parts(p, i, block, parts).count;
        for (const ps_range *part = parts; part < parts + n_parts; part++)
            PS_TRY(ps_link_copy(p->engine->sides[PS_VRAM].bench.link, to,
                                ubatch_at(p, PS_RAM, i) + part->at,
                                ubatch_at(p, PS_VRAM, i) + part->at, part->bytes, p->err));
    }
    return PS_OK;
}

static ps_status copy_logprobs(const pass *p, ps_tier to)
{
    const ps_workbench *gpu = &p->engine->sides[PS_VRAM].bench;
    return ps_link_copy(gpu->link, to, p->engine->sides[PS_RAM].bench.activations.logprobs,
                        gpu->activations.logprobs,
                        p->engine->layout.n_wanting[PS_WANTS_LOGPROBS] * sizeof(ps_logprobs),
                        p->err);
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
        PS_TRY(ps_link_copy(gpu->link, PS_RAM, host + at, gpu->activations.logits + at,
                            n_each * sizeof *host, p->err));
    PS_TRY(ps_swapper_finish(p->engine->ubatch_swapper, &p->stats.activation_bytes, p->err));
    return end ? copy_logprobs(p, PS_RAM) : PS_OK;
}

/* Moves what `unit` will read to the other side. */
static ps_status hand_over(pass *p, const ps_unit *unit, ps_tier to)
{
    if (to == PS_RAM)
        PS_TRY(fetch_results(p, unit->first_out));
    else if (unit->first_out)
        PS_TRY(copy_logprobs(p, to));
    p->first_out = unit->first_out;
    p->side = to;
    PS_TRY(copy_ubatches(p, unit->block, to));
    return to == PS_RAM ? ps_link_wait(p->engine->sides[PS_VRAM].bench.link, p->err) : PS_OK;
}

/* The host runs ahead of the GPU, so a micro-batch is sent for while earlier ones are still
 * computing. */
static ps_status run_far_ubatch(const pass *p, const ps_station *station, uint32_t index)
{
    ps_swapper *swapper = p->engine->ubatch_swapper;
    const ps_unit *unit = station->unit;
    ps_range parts[2];
    uint8_t *staging_slot;
    PS_TRY(ps_swapper_fetch(swapper, ubatch_at(p, PS_RAM, index),
                            ubatch_parts(p, index, unit->block, parts), p->err));
    PS_TRY(ps_swapper_begin_use(swapper, &staging_slot, p->err));
    PS_TRY(
        ps_block_run(station, &p->engine->layout.ubatches[index], (float *)staging_slot, p->err));

    const ps_block next = unit->block == PS_BLOCK_OUTPUT ? unit->block : unit[1].block;
    const bool is_unchanged = unit->first_out > 0;
    return ps_swapper_end_use(
        swapper, is_unchanged ? (ps_ranges){parts, 0} : ubatch_parts(p, index, next, parts),
        p->err);
}

static bool gives_hidden(const pass *p)
{
    return p->engine->config.sizing->workload.gives_hidden;
}

static bool has_work(const pass *p, const ps_unit *unit, const ps_ubatch *ubatch)
{
    if (unit->block != PS_BLOCK_OUTPUT || ubatch->picks[PS_WANTS_LOGITS].count ||
        ubatch->picks[PS_WANTS_LOGPROBS].count)
        return true;
    return !unit->first_out && (ubatch->picks[PS_WANTS_DEFERRED_LOGITS].count || gives_hidden(p));
}

static ps_status run_ubatches(pass *p, const ps_station *station)
{
    const ps_pass_layout *layout = &p->engine->layout;
    for (uint32_t i = 0; i < layout->n_ubatches; i++, p->progress.done++) {
        const ps_ubatch *ubatch = &layout->ubatches[i];
        if (!has_work(p, station->unit, ubatch))
            continue;
        PS_TRY(ps_monitor_progress(p->engine->config.monitor, p->progress, p->err));
        if (p->side == PS_VRAM && i >= p->n_settled)
            PS_TRY(run_far_ubatch(p, station, i));
        else
            PS_TRY(ps_block_run(station, ubatch, (float *)ubatch_at(p, p->side, i), p->err));
    }
    return PS_OK;
}

/* Joined slices stay where they arrive, so each can be released to let the next in. */
static ps_status acquire(pass *p, uint32_t first, uint32_t end, const uint8_t **image)
{
    ps_weight_loader *loader = p->engine->loader;
    PS_TRY(ps_weight_loader_acquire(loader, first, image, &p->stats.traffic, p->err));
    for (uint32_t next = first + 1; next < end; next++) {
        const uint8_t *unused;
        PS_TRY(ps_weight_loader_release(loader, next - 1, p->err));
        PS_TRY(ps_weight_loader_acquire(loader, next, &unused, &p->stats.traffic, p->err));
        p->progress.done += p->engine->layout.n_ubatches;
    }
    return PS_OK;
}

/* `unit` stands for the model's from `index` to `end`: one, or some slices that are joined. */
static ps_status run_unit(pass *p, const ps_unit *unit, uint32_t index, uint32_t end)
{
    ps_engine *engine = p->engine;
    const ps_unit *units = engine->config.model->units; /* a trace keeps their labels */
    const ps_tier tier = ps_weight_loader_side(engine->loader, index);
    const ps_side *side = &engine->sides[tier];
    if (tier != p->side)
        PS_TRY(hand_over(p, unit, tier));

    ps_station station = {&side->bench, unit, .layout = &engine->layout, .n_top = p->given->n_top};
    PS_TRY(acquire(p, index, end, &station.image));
    if (unit->borrowed)
        station.image = ps_weight_loader_home(engine->lender, unit->borrowed);
    if (unit->cache_kind) {
        ps_tier attender;
        PS_TRY(ps_kv_acquire(engine->kv, index, &attender, &station.kv_cache, p->err));
        station.attender = &engine->sides[attender].bench;
        PS_TRY(ps_block_begin(&station, p->err));
    }
    PS_TRY(ps_stopwatch_start(side->watch, p->err));
    const double began = ps_clock_seconds();
    PS_TRY(run_ubatches(p, &station));
    if (unit->cache_kind)
        PS_TRY(ps_block_end(&station, p->err));
    if (tier == PS_RAM) {
        for (uint32_t i = index; i < end; i++)
            p->stats.cpu_bytes += units[i].image.bytes;
        p->stats.cpu_seconds += ps_clock_seconds() - began;
    }
    PS_TRY(ps_stopwatch_stop(side->watch, units[index].label, p->err));
    PS_TRY(ps_kv_release(engine->kv, index, p->err));
    PS_TRY(ps_weight_loader_release(engine->loader, end - 1, p->err));
    if (!unit->experts)
        return PS_OK;
    PS_TRY(ps_stopwatch_start(side->watch, p->err));
    PS_TRY(ps_moe_run(engine->moe, index, tier, p->progress, &p->stats, p->err));
    return ps_stopwatch_stop(side->watch, unit->experts_label, p->err);
}

/* `split` is this pass's, and so also that of any pass of the same size. */
static ps_split predict_next_split(const pass *p, ps_split split)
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
    const uint32_t near_ubatches = ps_split_near_ubatches(engine->config.plan, split);
    p->n_settled = ps_settled_ubatches(engine->layout.n_ubatches, near_ubatches);
    if (engine->ubatch_swapper)
        ps_swapper_set_slots(engine->ubatch_swapper, ubatch_at(p, PS_VRAM, p->n_settled),
                             engine->config.sizing->sizes.ubatch_bytes,
                             PS_MIN(near_ubatches - p->n_settled, PS_UBATCH_STAGING_SLOTS));
    PS_TRY(ps_link_copy(gpu->link, PS_VRAM, engine->sides[PS_RAM].bench.activations.inputs,
                        gpu->activations.inputs, input_bytes, p->err));
    /* A first unit on the CPU finds the micro-batches where they are. */
    p->side = ps_weight_loader_side(engine->loader, 0);
    return p->side == PS_VRAM ? copy_ubatches(p, engine->config.model->units->block, PS_VRAM)
                              : PS_OK;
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
    p->stats.predicted = ps_cost_of_split(&engine->costs, load, split);

    PS_TRY(ps_side_start_timing(engine->near, p->err));
    PS_TRY(ps_kv_begin_pass(engine->kv, split.cpu_attends, p->err));
    PS_TRY(ps_weight_loader_begin_pass(engine->loader, split, n_units, predict_next_split(p, split),
                                       &p->stats.traffic, p->err));
    if (engine->moe)
        ps_moe_begin_pass(engine->moe, load, split);
    if (p->side == PS_VRAM)
        PS_TRY(send_inputs(p, split, input_bytes));

    p->progress = (ps_progress){"pass", .total = (uint64_t)n_units * engine->layout.n_ubatches};
    for (uint32_t unit = 0, n; unit < n_units; unit += n) {
        ps_unit joined;
        n = ps_weight_loader_join(engine->loader, engine->lender, unit, engine->layout.ubatches,
                                  engine->layout.n_ubatches, &joined);
        PS_TRY(run_unit(p, n > 1 ? &joined : &model->units[unit], unit, unit + n));
    }

    if (p->side == PS_VRAM)
        PS_TRY(fetch_results(p, model->shape.dims[PS_DIM_VOCAB]));
    if (p->side == PS_VRAM &&
        (gives_hidden(p) || engine->layout.n_wanting[PS_WANTS_DEFERRED_LOGITS]))
        PS_TRY(copy_ubatches(p, PS_BLOCK_OUTPUT, PS_RAM));
    PS_TRY(ps_kv_end_pass(engine->kv, &p->stats.kv_bytes, p->err));
    if (engine->moe)
        PS_TRY(ps_moe_end_pass(engine->moe, &p->stats, p->err));
    PS_TRY(ps_side_finish_timing(engine->near, &p->stats.device_seconds, p->err));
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
    const size_t n_rope_pairs = shape->rope.n_rope_pairs;
    PS_TRY(ps_embedder_expect(engine->embedder, p->given->rows, p->given->n_rows, p->err));
    for (uint32_t i = 0; i < engine->layout.n_ubatches; i++) {
        const ps_ubatch *ubatch = &engine->layout.ubatches[i];
        float *rope_cos_sin =
            engine->sides[PS_RAM].bench.inputs.rope_cos_sin + 2 * n_rope_pairs * ubatch->first_row;
        float *x = (float *)ubatch_at(p, PS_RAM, i);
        const ps_row *rows = p->given->rows + ubatch->first_row;
        PS_TRY(ps_embedder_fill(engine->embedder, x, rope_cos_sin, rows, ubatch->n_rows, p->err));
        if (ps_shape_reads_hidden(shape))
            copy_hidden(ps_ubatch_second_plane(x, shape, engine->config.sizing->sizes.ubatch_rows),
                        rows, ubatch->n_rows, shape->dims[PS_DIM_EMBD]);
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
                         ps_stats *stats, ps_error *err)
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

    const ps_loading before = ps_weight_loader_loading(engine->loader);
    ps_status status = run_pass(&p, input_bytes);
    p.stats.load_seconds = ps_weight_loader_loading(engine->loader).seconds - before.seconds;
    p.stats.seconds = ps_clock_seconds() - began;
    if (engine->config.plan->device_tier == PS_RAM) /* a GPU computes while the host waits */
        p.stats.seconds -= p.stats.load_seconds;
    if (status == PS_OK && before.n_empty)
        status = allow_for_staging(engine, err);
    /* Last, since it vouches only for what has been read. A change also explains other failures. */
    if (status != PS_INTERRUPTED && ps_held_check(engine->config.model->gguf->held, err) != PS_OK)
        status = PS_IO;
    engine->has_failed = status != PS_OK;
    PS_TRY(status);
    ps_commit_start(engine->commit); /* beside the first pass, it would delay the first token */

    const ps_activations *host = &engine->sides[PS_RAM].bench.activations;
    *results = (ps_pass_results){host->logits, host->logprobs};
    ps_stats_add(stats, &p.stats);
    return PS_OK;
}
