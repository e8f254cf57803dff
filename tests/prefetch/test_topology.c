/* A made-up machine of two nodes, each with two cores of two threads and a GPU. The linker sends
 * hwloc's binding calls here, since the kernel knows nothing of it. */
#include "tests/support/unit.h"

#include <errno.h>
#include <hwloc.h>
#include <stdio.h>

#include "base/size.h"
#include "prefetch/topology.h"

static struct {
    unsigned long allowed_cpus, bound_cpus, bound_nodes;
    const void *bound_memory;
    bool refuses;
    char notice[256];
} kernel;

__typeof__(hwloc_get_cpubind) get_cpubind __asm__("__wrap_hwloc_get_cpubind");
__typeof__(hwloc_set_cpubind) set_cpubind __asm__("__wrap_hwloc_set_cpubind");
__typeof__(hwloc_set_area_membind) set_area_membind __asm__("__wrap_hwloc_set_area_membind");

int get_cpubind(hwloc_topology_t topology, hwloc_cpuset_t set, int flags)
{
    (void)topology, (void)flags;
    return hwloc_bitmap_from_ulong(set, kernel.allowed_cpus);
}

int set_cpubind(hwloc_topology_t topology, hwloc_const_cpuset_t set, int flags)
{
    (void)topology, (void)flags;
    kernel.bound_cpus = hwloc_bitmap_to_ulong(set);
    return 0;
}

int set_area_membind(hwloc_topology_t topology, const void *address, size_t length,
                     hwloc_const_bitmap_t set, hwloc_membind_policy_t policy, int flags)
{
    (void)topology, (void)length;
    assert_int_equal(policy, HWLOC_MEMBIND_BIND);
    assert_true(flags & HWLOC_MEMBIND_BYNODESET);
    errno = EPERM;
    if (kernel.refuses)
        return -1;
    kernel.bound_memory = address;
    kernel.bound_nodes = hwloc_bitmap_to_ulong(set);
    return 0;
}

static void keep_notice(void *context, const char *text)
{
    (void)context;
    snprintf(kernel.notice, sizeof kernel.notice, "%s", text);
}

static void threads_and_memory_go_to_the_gpus_node(void **state)
{
    (void)state;
    static const struct {
        const char *bus_id;
        unsigned long allowed_cpus;
        bool refuses;
        unsigned long cpus, nodes;
        uint32_t n_cores;
        const char *notice;
    } cases[] = {
        {"0000:81:00.0", 0xFF, false, 0xF0, 2, 2, ""},
        {"0000:01:00.0", 0xFF, false, 0x0F, 1, 2, ""},
        {"0000:81:00.0", 0x3C, false, 0x30, 2, 1, ""}, /* under taskset */
        {"0000:81:00.0", 0x0F, false, 0, 2, 2, "no core on the GPU's NUMA node"},
        {"0000:81:00.0", 0xFF, true, 0xF0, 0, 2, "cannot bind memory"}, /* as in Docker */
        {"0000:99:00.0", 0xFF, false, 0, 0, 4, ""}, /* hidden, as in some virtual machines */
        {"", 0xFF, false, 0, 0, 4, ""},
    };
    const ps_monitor monitor = {.notice = keep_notice};
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        memset(&kernel, 0, sizeof kernel);
        kernel.allowed_cpus = cases[i].allowed_cpus;
        kernel.refuses = cases[i].refuses;
        ps_topology *topology;
        uint8_t *memory;
        ps_error err;
        assert_ok(ps_topology_open(&topology, cases[i].bus_id, &monitor, &err));
        assert_ok(ps_host_memory_alloc(topology, &memory, PS_MIB, &monitor, &err));
        assert_int_equal(kernel.bound_cpus, cases[i].cpus);
        assert_int_equal(kernel.bound_nodes, cases[i].nodes);
        assert_ptr_equal(kernel.bound_memory, cases[i].nodes ? memory : NULL);
        assert_int_equal(ps_topology_cores(topology), cases[i].n_cores);
        const ps_topology_facts facts = ps_topology_describe(topology);
        assert_true(facts.n_packages == 2 && facts.n_cores == 4 && facts.n_nodes == 2);
        assert_int_equal(facts.gpu_nodes, cases[i].refuses ? 2 : cases[i].nodes);
        assert_int_equal(facts.is_gpu_far, cases[i].nodes && !cases[i].cpus);
        require(*cases[i].notice ? !!strstr(kernel.notice, cases[i].notice) : !*kernel.notice,
                "case %zu: \"%s\"", i, kernel.notice);
        ps_host_memory_free(memory, PS_MIB);
        ps_topology_close(topology);
    }
}

static void only_the_caches_of_usable_cores_count(void **state)
{
    (void)state;
    unsetenv("HWLOC_XMLFILE");
    setenv("HWLOC_SYNTHETIC", "pack:1 l3:4(size=33554432) l2:2(size=1048576) core:1 pu:1", 1);
    kernel.allowed_cpus = 0x07;
    ps_topology *topology;
    ps_error err;
    assert_ok(ps_topology_open(&topology, "", NULL, &err));
    assert_int_equal(ps_topology_describe(topology).cache_bytes, 64 * PS_MIB);
    ps_topology_close(topology);
}

int main(void)
{
    setenv("HWLOC_XMLFILE", TWO_NODES, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_and_memory_go_to_the_gpus_node),
        cmocka_unit_test(only_the_caches_of_usable_cores_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
