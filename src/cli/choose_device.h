/* Opens the devices that the options ask for, and never falls back silently. */
#pragma once

#include "base/device.h"
#include "cli/options.h"
#include "prefetch/topology.h"

/* Starts zeroed. */
typedef struct {
    ps_device *gpu; /* or NULL */
    ps_device *cpu;
    uint32_t n_threads;
    ps_topology *topology;
} ps_devices;

/* Close them after a failure too. */
ps_status ps_devices_open(ps_devices *devices, const ps_options *options, const ps_monitor *monitor,
                          ps_error *err);
void ps_devices_close(ps_devices *devices);
