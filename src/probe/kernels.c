#include "probe/kernels.h"

#include <math.h>

#include "base/median.h"
#include "base/size.h"

enum { MAX_UNITS = 64 };

static uint32_t most_parts(const ps_rig *rig, ps_type type)
{
    return (uint32_t)PS_MIN(PS_FFN_PARTS, rig->pool_bytes / ps_rig_ffn_size(rig, type, 1).bytes);
}

/* Grows a sample to last about `wanted` seconds: first its matrices, and then their number. */
static ps_status size_sample(ps_ffn_sample *sample, ps_rig *rig, double wanted, ps_error *err)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        double seconds;
        PS_TRY(ps_rig_time_ffns(rig, *sample, &seconds, err));
        const double growth = fmax(wanted / seconds, 1);
        const double n_parts = round(sample->n_parts * growth * sample->n_units);
        const uint32_t most = most_parts(rig, sample->type);
        sample->n_units = (uint32_t)fmin(
            round(sample->n_parts ? fmax(n_parts / most, 1) : sample->n_units * growth), MAX_UNITS);
        sample->n_parts = (uint32_t)fmin(n_parts, most);
    }
    return PS_OK;
}

ps_status ps_kernels_warm_up(ps_kernel_timings *timings, ps_rig *rig, const ps_monitor *monitor,
                             ps_error *err)
{
    const double wanted = rig->scale->sample_seconds;
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++) {
        if (!ps_rig_can_time(type))
            continue;
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){.what = "probing", .total = 1}, err));
        timings->one_row[type].sample = (ps_ffn_sample){type, 1, most_parts(rig, type), 1};
        timings->tile[type].sample = (ps_ffn_sample){type, rig->n_rows, rig->scale->least_parts, 1};
        PS_TRY(size_sample(&timings->one_row[type].sample, rig, wanted / 2, err));
        PS_TRY(size_sample(&timings->tile[type].sample, rig, wanted, err));
    }
    timings->empty.sample = (ps_ffn_sample){PS_Q4_K, 1, 0, 1};
    PS_TRY(size_sample(&timings->empty.sample, rig, wanted / 2, err));
    return ps_rig_time_attention(rig, &(double){0}, err);
}

static ps_status time_series(ps_ffn_series *series, ps_rig *rig, uint32_t round, ps_error *err)
{
    PS_TRY(ps_rig_time_ffns(rig, series->sample, &series->seconds[round], err));
    series->seconds[round] /= series->sample.n_units;
    return PS_OK;
}

ps_status ps_kernels_time(ps_kernel_timings *timings, ps_rig *rig, uint32_t round, ps_error *err)
{
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_rig_can_time(type))
            PS_TRY(time_series(&timings->one_row[type], rig, round, err));
    PS_TRY(time_series(&timings->empty, rig, round, err));
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_rig_can_time(type))
            PS_TRY(time_series(&timings->tile[type], rig, round, err));
    return ps_rig_time_attention(rig, &timings->attention_seconds[round], err);
}

static ps_type_rates fit_type(ps_kernel_timings *timings, const ps_rig *rig, ps_type type,
                              double unit_seconds)
{
    ps_ffn_series *one_row = &timings->one_row[type], *tile = &timings->tile[type];
    const double seconds = ps_median(one_row->seconds, rig->scale->n_rounds);
    const ps_processor processor = {
        .memory_rate = (double)ps_rig_ffn_size(rig, type, one_row->sample.n_parts).bytes /
                       fmax(seconds - unit_seconds, seconds / 2),
        .unit_seconds = unit_seconds,
    };
    const ps_unit_size unit = ps_rig_ffn_size(rig, type, tile->sample.n_parts);
    return (ps_type_rates){
        processor.memory_rate,
        ps_cost_fit_product_rate(&processor, &unit, rig->n_rows,
                                 ps_median(tile->seconds, rig->scale->n_rounds)),
    };
}

/* The cost model takes the hypotenuse of reading KV and of the arithmetic. */
static double fit_attention(const ps_rig *rig, double seconds, double memory_rate)
{
    const ps_probe_layer *s = &rig->scale->layer;
    const ps_kept_size kept = {
        .slot_bytes = sizeof(ps_f16) * 2 * s->n_kv_heads * s->head_size,
        .slot_products = (uint64_t)2 * s->width,
    };
    const ps_pass_load load = {rig->n_rows, 0, 1,
                               .mean_slots = s->n_slots - (rig->n_rows - 1) / 2.0};
    const double reading =
        fmin(ps_cost_attention_seconds(&(ps_processor){.memory_rate = memory_rate}, &kept, load),
             0.95 * seconds);
    return load.n_rows * load.mean_slots * (double)kept.slot_products /
           sqrt(seconds * seconds - reading * reading);
}

void ps_kernels_fit(ps_kernel_rates *rates, ps_kernel_timings *timings, const ps_rig *rig)
{
    const uint32_t n_rounds = rig->scale->n_rounds;
    rates->unit_seconds = ps_median(timings->empty.seconds, n_rounds);
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_rig_can_time(type))
            rates->types[type] = fit_type(timings, rig, type, rates->unit_seconds);
    rates->attention_rate = fit_attention(rig, ps_median(timings->attention_seconds, n_rounds),
                                          rates->types[PS_BANDWIDTH_TYPE].memory_rate);
}
