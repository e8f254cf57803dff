/* Measures this machine. docs/guide/probe.md gives the method. */
#pragma once

#include "base/device.h"
#include "tools/probe/figures.h"
#include "tools/probe/warnings.h"

typedef struct {
    ps_device *cpu, *gpu; /* the GPU may be NULL */
    const ps_topology *topology;
    bool is_simulated;
    const char *disk_path; /* a file or folder on the disk to time */
    bool is_disk_optional; /* one that cannot be timed gets a notice, and no rate */
    const ps_monitor *monitor;
} ps_probe_request;

typedef struct {
    ps_figures figures;
    ps_topology_facts topology;
    uint64_t ram_bytes;    /* that are free for this process */
    uint64_t pinned_bytes; /* the most that it tried to pin, unless there is a warning */
    ps_pcie_slot slot;
    ps_disk_key disk;
    bool is_disk_direct, is_disk_temporary;
    ps_warnings warnings;
} ps_probe_result;

ps_status ps_probe_run(ps_probe_result *result, const ps_probe_request *request, ps_error *err);
