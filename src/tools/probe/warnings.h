/* What slows a machine down without anyone noticing. `root` is "" except in tests. */
#pragma once

#include "prefetch/topology.h"

typedef enum {
    PS_WARN_LANES,
    PS_WARN_GENERATION,
    PS_WARN_NUMA_BINDING,
    PS_WARN_NUMA_MEMORY,
    PS_WARN_PINNING,
    PS_WARN_LITTLE_RAM,
    PS_WARNING_KINDS
} ps_warning_kind;

extern const char *const ps_warning_names[PS_WARNING_KINDS];

/* Starts zeroed. */
typedef struct {
    char texts[PS_WARNING_KINDS][320]; /* the cause and the way out; or empty */
} ps_warnings;

void ps_warn(ps_warnings *warnings, ps_warning_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* 0 where sysfs does not say. */
typedef struct {
    uint32_t generation, lanes;
} ps_pcie_link;

typedef struct {
    ps_pcie_link current;
    ps_pcie_link card, port; /* the most that each end can do */
} ps_pcie_slot;

/* Raises each figure to what sysfs has now. */
void ps_pcie_slot_watch(ps_pcie_slot *slot, const char *root, const char *bus_id);

void ps_warn_of_slot(ps_warnings *warnings, const ps_pcie_slot *slot);
void ps_warn_of_nodes(ps_warnings *warnings, const ps_topology_facts *facts, const char *root);
