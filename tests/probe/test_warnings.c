/* Slots and nodes, read from made-up sysfs trees. */
#include "tests/probe/scratch.h"

#include <unistd.h>

#include "base/size.h"
#include "tools/probe/warnings.h"

#define PORT "sys/devices/0000:00:01.1"
#define CARD PORT "/0000:0a:00.0"
#define NODES "sys/devices/system/node"

static void make_tree(const char *root)
{
    static const char *const folders[] = {
        "sys",         "sys/bus",        "sys/bus/pci",    "sys/bus/pci/devices",
        "sys/devices", (PORT),           (CARD),           "sys/devices/system",
        (NODES),       (NODES "/node0"), (NODES "/node1"),
    };
    char path[PATH_MAX];
    for (size_t i = 0; i < PS_COUNT(folders); i++) {
        snprintf(path, sizeof path, "%s/%s", root, folders[i]);
        assert_int_equal(mkdir(path, 0700), 0);
    }
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/0000:0a:00.0", root);
    assert_int_equal(symlink("../../../../" CARD, path), 0);
}

static void expect(const ps_warnings *warnings, ps_warning_kind kind, const char *words, size_t i)
{
    const char *text = warnings->texts[kind];
    require(words ? !!strstr(text, words) : !*text, "case %zu, %s: \"%s\"", i,
            ps_warning_names[kind], text);
}

static void a_slot_is_judged_by_its_best(void **state)
{
    static const char gen1[] = "2.5 GT/s PCIe\n", gen3[] = "8.0 GT/s PCIe\n",
                      gen4[] = "16.0 GT/s PCIe\n";
    static const struct {
        const char *speed, *width, *port_speed, *port_width;
        const char *lanes, *generation;
    } cases[] = {
        {gen4, "16\n", gen4, "16\n", NULL, NULL},
        {gen4, "16\n", "32.0 GT/s PCIe\n", "16\n", NULL, NULL},
        {gen4, "4\n", gen4, "4\n", "4 of its 16 PCIe lanes; its slot has no more", NULL},
        {gen4, "8\n", gen4, "16\n", "8 of its 16 PCIe lanes; reseat", NULL},
        {"8 GT/s\n", "16\n", gen3, "16\n", NULL,
         "3.0 under load, and the GPU can do 4.0; its slot"},
        {gen1, "1\n", gen4, "16\n", "1 of its 16", "1.0 under load, and the GPU can do 4.0; check"},
        {gen3, "8\n", "Unknown\n", "255\n", "reseat", "check any riser"},
    };
    const char *root = *state;
    make_tree(root);
    write_text(root, CARD "/max_link_speed", gen4);
    write_text(root, CARD "/max_link_width", "16\n");
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        write_text(root, PORT "/max_link_speed", cases[i].port_speed);
        write_text(root, PORT "/max_link_width", cases[i].port_width);
        ps_pcie_slot slot = {0};
        for (int look = 0; look < 3; look++) { /* the link is awake only at the second */
            write_text(root, CARD "/current_link_speed", look == 1 ? cases[i].speed : gen1);
            write_text(root, CARD "/current_link_width", look == 1 ? cases[i].width : "1\n");
            ps_pcie_slot_watch(&slot, root, "0000:0A:00.0");
        }
        ps_warnings warnings = {0};
        ps_warn_of_slot(&warnings, &slot);
        expect(&warnings, PS_WARN_LANES, cases[i].lanes, i);
        expect(&warnings, PS_WARN_GENERATION, cases[i].generation, i);
    }
}

static void what_sysfs_does_not_say_is_no_fault(void **state)
{
    const char *root = *state;
    make_tree(root);
    write_text(root, CARD "/max_link_speed", "16.0 GT/s PCIe\n");
    write_text(root, CARD "/max_link_width", "16\n");
    write_text(root, CARD "/current_link_speed", "Unknown\n");
    write_text(root, CARD "/current_link_width", "0\n");
    static const char *const bus_ids[] = {"0000:0a:00.0", "0000:99:00.0"};
    for (size_t i = 0; i < PS_COUNT(bus_ids); i++) {
        ps_pcie_slot slot = {0};
        ps_warnings warnings = {0};
        ps_pcie_slot_watch(&slot, root, bus_ids[i]);
        ps_warn_of_slot(&warnings, &slot);
        ps_warn_of_nodes(&warnings, &(ps_topology_facts){.gpu_nodes = 1}, root);
        for (ps_warning_kind kind = 0; kind < PS_WARNING_KINDS; kind++)
            expect(&warnings, kind, NULL, i);
    }
}

static void the_gpu_should_be_near_the_free_ram(void **state)
{
    static const struct {
        unsigned free_gib[2], cached_gib[2];
        ps_topology_facts facts;
        const char *memory, *binding;
    } cases[] = {
        {{60, 58}, {0, 0}, {.gpu_nodes = 2}, NULL, NULL},
        {{60, 4}, {0, 0}, {.gpu_nodes = 2}, "4.00 GiB of the 64.0 GiB", NULL},
        {{60, 4}, {0, 0}, {.gpu_nodes = 1}, NULL, NULL},
        {{60, 4}, {0, 50}, {.gpu_nodes = 2}, NULL, NULL},
        {{60, 4}, {0, 0}, {.gpu_nodes = 0}, NULL, NULL},
        {{60, 60}, {0, 0}, {.gpu_nodes = 2, .is_gpu_far = true}, NULL, "another NUMA node"},
    };
    const char *root = *state;
    make_tree(root);
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        for (int node = 0; node < 2; node++) {
            char text[256];
            snprintf(text, sizeof text,
                     "Node %d MemTotal: 67108864 kB\nNode %d MemFree: %u kB\nNode %d "
                     "Inactive(file): %u kB\n",
                     node, node, cases[i].free_gib[node] << 20, node,
                     cases[i].cached_gib[node] << 20);
            write_text(root, node ? NODES "/node1/meminfo" : NODES "/node0/meminfo", text);
        }
        ps_warnings warnings = {0};
        ps_warn_of_nodes(&warnings, &cases[i].facts, root);
        expect(&warnings, PS_WARN_NUMA_MEMORY, cases[i].memory, i);
        expect(&warnings, PS_WARN_NUMA_BINDING, cases[i].binding, i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_slot_is_judged_by_its_best),
        scratch_test(what_sysfs_does_not_say_is_no_fault),
        scratch_test(the_gpu_should_be_near_the_free_ram),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
