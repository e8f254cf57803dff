/* One device's rates, timed a round at a time. Each round takes every type in turn, so that a
 * disturbance spoils one sample of many figures, and not many samples of one. */
#pragma once

#include "base/monitor.h"
#include "tools/probe/figures.h"
#include "tools/probe/microbench.h"

typedef struct {
    ps_ffn_sample sample;
    double seconds[PS_PROBE_MAX_ROUNDS]; /* for one of its units */
} ps_ffn_series;

/* Starts zeroed. */
typedef struct {
    ps_ffn_series one_row[PS_TYPE_LIMIT], ubatch[PS_TYPE_LIMIT], empty;
    double attention_seconds[PS_PROBE_MAX_ROUNDS];
} ps_kernel_timings;

/* Runs every kernel, which a GPU loads at its first use, and sizes the samples to the device. */
ps_status ps_kernels_warm_up(ps_kernel_timings *timings, ps_microbench *bench,
                             const ps_monitor *monitor, ps_error *err);
ps_status ps_kernels_time(ps_kernel_timings *timings, ps_microbench *bench, uint32_t round,
                          ps_error *err);

/* From the medians: the rates for which the cost model gives those times. */
void ps_kernels_fit(ps_kernel_rates *rates, ps_kernel_timings *timings, const ps_microbench *bench);
