#include "tools/probe/kernels.h"

#include <math.h>

#include "base/median.h"
#include "base/size.h"

enum { MAX_UNITS = 64 };

static uint32_t most_parts(const ps_microbench *bench, ps_type type)
{
    return (uint32_t)PS_MIN(PS_FFN_PARTS,
                            bench->pool_bytes / ps_microbench_ffn_size(bench, type, 1).bytes);
}

/* Grows a sample to last about `wanted` seconds: first its matrices, and then their number. */
static ps_status size_sample(ps_ffn_sample *sample, ps_microbench *bench, double wanted,
                             ps_error *err)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        double seconds;
        PS_TRY(ps_microbench_time_ffns(bench, *sample, &seconds, err));
        const double growth = fmax(wanted / seconds, 1);
        const double n_parts = round(sample->n_parts * growth * sample->n_units);
        const uint32_t most = most_parts(bench, sample->type);
        sample->n_units = (uint32_t)fmin(
            round(sample->n_parts ? fmax(n_parts / most, 1) : sample->n_units * growth), MAX_UNITS);
        sample->n_parts = (uint32_t)fmin(n_parts, most);
    }
    return PS_OK;
}

ps_status ps_kernels_warm_up(ps_kernel_timings *timings, ps_microbench *bench,
                             const ps_monitor *monitor, ps_error *err)
{
    const double wanted = bench->scale->sample_seconds;
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++) {
        if (!ps_microbench_can_time(type))
            continue;
        PS_TRY(ps_monitor_progress(monitor, (ps_progress){.what = "probing", .total = 1}, err));
        timings->one_row[type].sample = (ps_ffn_sample){type, 1, most_parts(bench, type), 1};
        timings->ubatch[type].sample =
            (ps_ffn_sample){type, bench->n_rows, bench->scale->least_parts, 1};
        PS_TRY(size_sample(&timings->one_row[type].sample, bench, wanted / 2, err));
        PS_TRY(size_sample(&timings->ubatch[type].sample, bench, wanted, err));
    }
    timings->empty.sample = (ps_ffn_sample){PS_Q4_K, 1, 0, 1};
    PS_TRY(size_sample(&timings->empty.sample, bench, wanted / 2, err));
    return ps_microbench_time_attention(bench, &(double){0}, err);
}

static ps_status time_series(ps_ffn_series *series, ps_microbench *bench, uint32_t round,
                             ps_error *err)
{
    PS_TRY(ps_microbench_time_ffns(bench, series->sample, &series->seconds[round], err));
    series->seconds[round] /= series->sample.n_units;
    return PS_OK;
}

ps_status ps_kernels_time(ps_kernel_timings *timings, ps_microbench *bench, uint32_t round,
                          ps_error *err)
{
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_microbench_can_time(type))
            PS_TRY(time_series(&timings->one_row[type], bench, round, err));
    PS_TRY(time_series(&timings->empty, bench, round, err));
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_microbench_can_time(type))
            PS_TRY(time_series(&timings->ubatch[type], bench, round, err));
    return ps_microbench_time_attention(bench, &timings->attention_seconds[round], err);
}

static ps_type_rates fit_type(ps_kernel_timings *timings, const ps_microbench *bench, ps_type type,
                              double unit_seconds)
{
    ps_ffn_series *one_row = &timings->one_row[type], *ubatch = &timings->ubatch[type];
    const double seconds = ps_median(one_row->seconds, bench->scale->n_rounds);
    const ps_processor processor = {
        .memory_rate = (double)ps_microbench_ffn_size(bench, type, one_row->sample.n_parts).bytes /
                       fmax(seconds - unit_seconds, seconds / 2),
        .unit_seconds = unit_seconds,
    };
    const ps_unit_size unit = ps_microbench_ffn_size(bench, type, ubatch->sample.n_parts);
    return (ps_type_rates){
        processor.memory_rate,
        ps_cost_fit_matmul_rate(&processor, &unit, bench->n_rows,
                                ps_median(ubatch->seconds, bench->scale->n_rounds)),
    };
}

/* The cost model takes the hypotenuse of reading KV and of the arithmetic. */
static double fit_attention(const ps_microbench *bench, double seconds, double memory_rate)
{
    const ps_probe_layer *s = &bench->scale->layer;
    const ps_kv_size kv_sizes = {
        .slot_bytes = sizeof(ps_f16) * 2 * s->n_kv_heads * s->head_size,
        .slot_macs = (uint64_t)2 * s->n_embd,
    };
    const ps_pass_load load = {bench->n_rows, 0, 1,
                               .mean_slots = s->n_slots - (bench->n_rows - 1) / 2.0};
    const double reading = fmin(
        ps_cost_attention_seconds(&(ps_processor){.memory_rate = memory_rate}, &kv_sizes, load),
        0.95 * seconds);
    return load.n_rows * load.mean_slots * (double)kv_sizes.slot_macs /
           sqrt(seconds * seconds - reading * reading);
}

void ps_kernels_fit(ps_kernel_rates *rates, ps_kernel_timings *timings, const ps_microbench *bench)
{
    const uint32_t n_rounds = bench->scale->n_rounds;
    rates->unit_seconds = ps_median(timings->empty.seconds, n_rounds);
    for (ps_type type = 0; type < PS_TYPE_LIMIT; type++)
        if (ps_microbench_can_time(type))
            rates->types[type] = fit_type(timings, bench, type, rates->unit_seconds);
    rates->attention_rate = fit_attention(bench, ps_median(timings->attention_seconds, n_rounds),
                                          rates->types[PS_BANDWIDTH_TYPE].memory_rate);
}
