#include "tools/probe/warnings.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "plan/host_files.h"

enum { MAX_NODES = 64, MAX_LANES = 32 };

const char *const ps_warning_names[PS_WARNING_KINDS] = {
    "lanes", "generation", "numa_binding", "numa_memory", "pinning", "little_ram",
};

/* Whole gigatransfers a second, from PCIe 1.0, which has 2.5. */
static const uint64_t generation_speeds[] = {2, 5, 8, 16, 32, 64};

/* Two equal nodes have about half of the free RAM each, and that is no fault. */
static const double least_near_share = 0.4;

void ps_warn(ps_warnings *warnings, ps_warning_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(warnings->texts[kind], sizeof warnings->texts[kind], format, args);
    va_end(args);
}

static void raise_link(ps_pcie_link *link, const char *folder, const char *speed_name,
                       const char *width_name)
{
    const uint64_t speed = ps_host_file_number(folder, speed_name, "");
    for (uint32_t i = link->generation; i < PS_COUNT(generation_speeds); i++)
        if (speed == generation_speeds[i])
            link->generation = i + 1;
    const uint64_t lanes = ps_host_file_number(folder, width_name, ""); /* 255 for unknown */
    if (lanes > link->lanes && lanes <= MAX_LANES)
        link->lanes = (uint32_t)lanes;
}

void ps_pcie_slot_watch(ps_pcie_slot *slot, const char *root, const char *bus_id)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/sys/bus/pci/devices/%s", root, bus_id);
    for (char *c = strrchr(folder, '/'); *c; c++) /* CUDA writes its hexadecimal in capitals */
        *c = (char)tolower((unsigned char)*c);
    raise_link(&slot->current, folder, "current_link_speed", "current_link_width");
    raise_link(&slot->card, folder, "max_link_speed", "max_link_width");
    /* The folder is a symbolic link into the tree of buses, where the port is its parent. */
    raise_link(&slot->port, folder, "../max_link_speed", "../max_link_width");
}

void ps_warn_of_slot(ps_warnings *warnings, const ps_pcie_slot *slot)
{
    const ps_pcie_link now = slot->current, card = slot->card, port = slot->port;
    if (now.lanes && now.lanes < card.lanes)
        ps_warn(
            warnings, PS_WARN_LANES, "the GPU runs on %u of its %u PCIe lanes; %s", now.lanes,
            card.lanes,
            port.lanes && port.lanes <= now.lanes
                ? "its slot has no more, so try another, or free the lanes that an M.2 drive "
                  "or a second card shares with it"
                : "reseat the card, and check any riser and the slot's bifurcation in the BIOS");
    if (now.generation && now.generation < card.generation)
        ps_warn(warnings, PS_WARN_GENERATION,
                "the link runs at PCIe %u.0 under load, and the GPU can do %u.0; %s",
                now.generation, card.generation,
                port.generation && port.generation <= now.generation
                    ? "its slot can do no more, so see whether another is wired to the CPU"
                    : "check any riser, and the slot's speed and power saving in the BIOS");
}

/* The page cache gives way, so it counts. */
static uint64_t free_bytes_of(const char *root, uint32_t node)
{
    static const char *const names[] = {"MemFree", "Active(file)", "Inactive(file)"};
    char folder[PATH_MAX], key[32];
    snprintf(folder, sizeof folder, "%s/sys/devices/system/node/node%u", root, node);
    uint64_t kib = 0;
    for (size_t i = 0; i < PS_COUNT(names); i++) {
        snprintf(key, sizeof key, "Node %u %s:", node, names[i]);
        kib += ps_host_file_number(folder, "meminfo", key);
    }
    return kib * PS_KIB;
}

void ps_warn_of_nodes(ps_warnings *warnings, const ps_topology_facts *facts, const char *root)
{
    if (facts->is_gpu_far)
        ps_warn(warnings, PS_WARN_NUMA_BINDING,
                "the GPU is on another NUMA node than this process may use, so weights cross "
                "between nodes; give taskset, numactl or the container the GPU's node, which "
                "'nvidia-smi topo -m' shows");
    uint64_t near = 0, all = 0;
    for (uint32_t node = 0; facts->gpu_nodes && node < MAX_NODES; node++) {
        const uint64_t bytes = free_bytes_of(root, node);
        near += facts->gpu_nodes >> node & 1 ? bytes : 0;
        all += bytes;
    }
    if ((double)near < least_near_share * (double)all)
        ps_warn(warnings, PS_WARN_NUMA_MEMORY,
                "the GPU's NUMA node has only %s of the %s of free RAM, and weights beyond that "
                "cross between nodes; free memory there, or move DIMMs or the card",
                ps_size_format(near).text, ps_size_format(all).text);
}
