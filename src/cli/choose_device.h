/* Opens the devices that the options ask for, and never falls back silently. */
#pragma once

#include "base/device.h"
#include "cli/options.h"
#include "prefetch/topology.h"
#include "runtime/selftest/trust.h"

/* Starts zeroed. */
typedef struct {
    ps_device *gpu; /* or NULL */
    ps_device *cpu;
    uint32_t n_threads;
    bool is_spread;
    ps_topology *topology;
    ps_trust trust; /* of the GPU */
} ps_devices;

/* Close them after a failure too. */
ps_status ps_devices_open(ps_devices *devices, const ps_options *options, const ps_monitor *monitor,
                          ps_error *err);
void ps_devices_close(ps_devices *devices);

/* Both may replace devices->cpu, so nothing may be using it. */
ps_status ps_devices_set_threads(ps_devices *devices, uint32_t n_threads, const ps_monitor *monitor,
                                 ps_error *err);
/* From now on the CPU's threads are spread over the NUMA nodes, and by default one for each core of
 * them all. */
ps_status ps_devices_spread(ps_devices *devices, const ps_options *options,
                            const ps_monitor *monitor, ps_error *err);
