#include "prefetch/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/size.h"

struct ps_topology {
    hwloc_topology_t hwloc;
    hwloc_cpuset_t usable;           /* hwloc's own set ignores taskset */
    hwloc_const_nodeset_t gpu_nodes; /* NULL where there is nothing to choose */
};

static void settle_near(ps_topology *topology, const char *bus_id, const ps_monitor *monitor)
{
    hwloc_obj_t gpu = hwloc_get_pcidev_by_busidstring(topology->hwloc, bus_id);
    hwloc_obj_t place = gpu ? hwloc_get_non_io_ancestor_obj(topology->hwloc, gpu) : NULL;
    if (!place || hwloc_bitmap_isincluded(hwloc_topology_get_topology_nodeset(topology->hwloc),
                                          place->nodeset))
        return;
    topology->gpu_nodes = hwloc_bitmap_iszero(place->nodeset) ? NULL : place->nodeset;

    if (!hwloc_bitmap_intersects(topology->usable, place->cpuset))
        ps_monitor_notice(monitor, "this process may use no core on the GPU's NUMA node");
    else if (hwloc_bitmap_and(topology->usable, topology->usable, place->cpuset) ||
             hwloc_set_cpubind(topology->hwloc, topology->usable, HWLOC_CPUBIND_THREAD))
        ps_monitor_notice(monitor, "cannot bind threads to the GPU's NUMA node: %s",
                          strerror(errno));
}

static bool discover(ps_topology *topology, bool with_io)
{
    if (hwloc_topology_init(&topology->hwloc)) {
        topology->hwloc = NULL;
        return false;
    }
    if (with_io) {
        hwloc_topology_set_io_types_filter(topology->hwloc, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
        /* Looking for these would start every OpenCL and display driver on the machine. */
        hwloc_topology_set_type_filter(topology->hwloc, HWLOC_OBJ_OS_DEVICE,
                                       HWLOC_TYPE_FILTER_KEEP_NONE);
    }
    topology->usable = hwloc_bitmap_alloc();
    return topology->usable && hwloc_topology_load(topology->hwloc) == 0 &&
           hwloc_get_cpubind(topology->hwloc, topology->usable, HWLOC_CPUBIND_THREAD) == 0;
}

ps_status ps_topology_open(ps_topology **out, const char *bus_id, const ps_monitor *monitor,
                           ps_error *err)
{
    *out = NULL;
    ps_topology *topology = calloc(1, sizeof *topology);
    if (!topology || !discover(topology, *bus_id)) {
        ps_error_set(err, "cannot read this machine's topology: %s", strerror(errno));
        ps_topology_close(topology);
        return PS_IO;
    }
    if (*bus_id)
        settle_near(topology, bus_id, monitor);
    *out = topology;
    return PS_OK;
}

void ps_topology_close(ps_topology *topology)
{
    if (!topology)
        return;
    hwloc_bitmap_free(topology->usable);
    if (topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
    free(topology);
}

uint32_t ps_topology_cores(const ps_topology *topology)
{
    const int depth = hwloc_get_type_or_below_depth(topology->hwloc, HWLOC_OBJ_CORE);
    uint32_t n_cores = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_by_depth(topology->hwloc, depth, core));)
        n_cores += hwloc_bitmap_intersects(core->cpuset, topology->usable);
    return PS_MAX(n_cores, 1);
}

ps_status ps_host_memory_alloc(const ps_topology *topology, uint8_t **out, size_t bytes,
                               const ps_monitor *monitor, ps_error *err)
{
    *out = NULL;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return ps_fail(err, PS_NO_MEMORY, "cannot take %s of RAM (%s); give a lower --ram-budget",
                       ps_size_format(bytes).text, strerror(errno));
    /* Both are only advice. Huge pages make direct reads and pinning cheap to set up; a fork
     * during a direct read would leave the data in the child's copy. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTFORK);
    /* Not strict: what the node cannot hold goes to another, rather than to the OOM killer. */
    if (topology->gpu_nodes &&
        hwloc_set_area_membind(topology->hwloc, memory, bytes, topology->gpu_nodes,
                               HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET))
        ps_monitor_notice(monitor, "cannot bind memory to the GPU's NUMA node: %s",
                          strerror(errno));
    *out = memory;
    return PS_OK;
}

void ps_host_memory_free(uint8_t *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}
