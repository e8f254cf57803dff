/* Logits after the pass, for the few of a tree's nodes that are visited. The pass has left every
 * row's normed state in the host's micro-batches, and the output's units are resident. */
#include <string.h>

#include "base/clock.h"
#include "engine/state.h"

static ps_status gather_rows(const ps_engine *engine, const uint32_t *rows, uint32_t n_rows,
                             ps_error *err)
{
    const ps_sizes *sizes = &engine->config.sizing->sizes;
    const ps_workbench *bench = &engine->near->bench;
    for (uint32_t i = 0; i < n_rows; i++) {
        float *from = (float *)ps_engine_hidden(engine, rows[i]);
        uint8_t *to = (uint8_t *)bench->activations.normed + i * sizes->row_bytes;
        if (bench->is_host)
            memcpy(to, from, sizes->row_bytes);
        else
            PS_TRY(ps_link_copy(bench->link, PS_VRAM, from, to, sizes->row_bytes, err));
    }
    return PS_OK;
}

static ps_status multiply_rows(ps_engine *engine, uint32_t first, uint32_t n_rows, ps_error *err)
{
    const ps_model *model = engine->config.model;
    const ps_workbench *bench = &engine->near->bench;
    const ps_ubatch ubatch = {.n_rows = n_rows, .picks[PS_WANTS_LOGITS] = {n_rows, .first = first}};
    for (uint32_t unit = model->n_layer_units, n; unit < model->n_units; unit += n) {
        ps_unit joined;
        n = ps_weight_loader_join(engine->loader, engine->lender, unit, &ubatch, 1, &joined);
        const ps_station station = {bench, n > 1 ? &joined : &model->units[unit],
                                    ps_weight_loader_home(engine->loader, unit), .is_normed = true};
        PS_TRY(ps_block_run(&station, &ubatch, bench->activations.normed, err));
    }
    return PS_OK;
}

static ps_status find_logits(ps_engine *engine, const uint32_t *rows, uint32_t n_rows,
                             double *seconds, ps_error *err)
{
    const ps_workbench *bench = &engine->near->bench;
    const uint32_t ubatch_rows = bench->workload->ubatch_rows;
    PS_TRY(ps_side_start_timing(engine->near, err));
    for (uint32_t first = 0; first < n_rows; first += ubatch_rows) {
        PS_TRY(gather_rows(engine, rows + first, PS_MIN(ubatch_rows, n_rows - first), err));
        PS_TRY(multiply_rows(engine, first, PS_MIN(ubatch_rows, n_rows - first), err));
    }
    if (!bench->is_host)
        PS_TRY(ps_link_copy(bench->link, PS_RAM, engine->sides[PS_RAM].bench.activations.logits,
                            bench->activations.logits,
                            sizeof(float) * n_rows * bench->shape->dims[PS_DIM_VOCAB], err));
    return ps_side_finish_timing(engine->near, seconds, err);
}

ps_status ps_engine_deferred_logits(ps_engine *engine, const uint32_t *rows, uint32_t n_rows,
                                    const float **logits, ps_stats *stats, ps_error *err)
{
    const double began = ps_clock_seconds();
    double seconds = 0;
    const ps_status status = find_logits(engine, rows, n_rows, &seconds, err);
    engine->has_failed |= status != PS_OK;
    *logits = engine->sides[PS_RAM].bench.activations.logits;
    stats->seconds += ps_clock_seconds() - began;
    stats->device_seconds += seconds;
    stats->predicted.seconds += ps_cost_output_seconds(&engine->costs, n_rows);
    return status;
}
