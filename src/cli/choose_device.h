/* Opens the device that the options ask for, and never another in silence. */
#pragma once

#include "base/device.h"
#include "cli/options.h"
#include "prefetch/topology.h"

/* Also reads the topology, and settles on the GPU's NUMA node. After a failure the caller still
 * closes whichever of the two is not NULL. `max_threads` bounds the default for the CPU. */
ps_status ps_device_choose(ps_device **device, ps_topology **topology, const ps_options *options,
                           uint32_t max_threads, uint32_t *n_threads, const ps_monitor *monitor,
                           ps_error *err);
