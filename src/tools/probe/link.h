/* The link, timed by copies from the CPU's pool to the GPU's. */
#pragma once

#include "prefetch/link.h"
#include "tools/probe/figures.h"
#include "tools/probe/microbench.h"
#include "tools/probe/warnings.h"

/* Starts zeroed, but for the first three. */
typedef struct {
    ps_microbench *cpu, *gpu;
    const char *root; /* of sysfs; NULL not to read it */

    size_t pinned_bytes; /* from the start of the CPU's pool, a piece at a time */
    size_t next_piece;
    ps_gpu_link link;
    ps_link_chunks chunks; /* the first piece, for staging */
    ps_pcie_slot slot;     /* at its best, of all the times that it was seen busy */
    double pinned[PS_PROBE_MAX_ROUNDS], staged[PS_PROBE_MAX_ROUNDS], shared[PS_PROBE_MAX_ROUNDS];
    double handover[PS_PROBE_MAX_ROUNDS];
} ps_link_timings;

/* Pins as much of the CPU's pool as the host allows, which may be nothing. */
void ps_link_timings_pin(ps_link_timings *t, ps_device *gpu);
/* After the GPU's microbenchmark has been opened. */
ps_status ps_link_timings_open(ps_link_timings *t, ps_error *err);
/* After the GPU's microbenchmark has been closed. */
void ps_link_timings_close(ps_link_timings *t, ps_device *gpu);

/* `reading` is the work with which the CPU competes for RAM. */
ps_status ps_link_timings_take(ps_link_timings *t, ps_ffn_sample reading, uint32_t round,
                               ps_error *err);
ps_link_rates ps_link_timings_fit(ps_link_timings *t);
