#include "plan/host.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "plan/host_files.h"

/* The files of one kind of control group. */
typedef struct {
    const char *controller; /* empty for version 2 */
    struct {
        const char *file, *key, *origin;
    } memory_limits[2];
    const char *memory_used, *cache_keys[2];
    const char *cpu_quota, *cpu_period; /* version 2 has both in one file */
} hierarchy;

#define UNDER_LIMIT "left under the cgroup's memory limit"

static const hierarchy hierarchies[] = {
    /* Above memory.high, a group with nothing to reclaim is slowed almost to a stop. */
    {"",
     {{"memory.max", "", UNDER_LIMIT}, {"memory.high", "", "left under the cgroup's memory.high"}},
     "memory.current",
     {"file ", "shmem "},
     .cpu_quota = "cpu.max"},
    /* The second limit counts ancestors that a container cannot see. */
    {"memory",
     {{"memory.limit_in_bytes", "", UNDER_LIMIT},
      {"memory.stat", "hierarchical_memory_limit ", UNDER_LIMIT}},
     "memory.usage_in_bytes",
     .cache_keys = {"total_cache ", "total_shmem "}},
    {"cpu", .cpu_quota = "cpu.cfs_quota_us", .cpu_period = "cpu.cfs_period_us"},
};

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - PS_MIN(a, b);
}

/* A little, for the program itself and for page tables. */
static uint64_t leave_for_program(uint64_t bytes)
{
    return less(bytes, 32 * PS_MIB + bytes / 32);
}

/* Pinned memory cannot be swapped out, so the rest of the machine keeps 2 GiB or 8%, whichever is
 * more. On a small machine it keeps half. */
static uint64_t leave_for_others(uint64_t bytes)
{
    const uint64_t left = PS_MIN(PS_MAX(2 * PS_GIB, bytes / 25 * 2), bytes / 2);
    return PS_MIN(bytes - left, leave_for_program(bytes));
}

/* These limits count threads' stacks and the heap's spare room too, which take no RAM. */
static uint64_t leave_for_mappings(uint64_t bytes)
{
    return bytes - PS_MIN(256 * PS_MIB + bytes / 32, bytes / 2);
}

static void apply_limit(ps_host_limits *limits, uint64_t left, uint64_t budget, const char *origin)
{
    limits->ram_bytes = PS_MIN(limits->ram_bytes, left);
    if (budget < limits->ram_budget) {
        limits->ram_budget = budget;
        limits->ram_origin = origin;
    }
}

static void apply_group(ps_host_limits *limits, const hierarchy *files, const char *folder)
{
    uint64_t numbers[2];
    for (size_t i = 0; i < PS_COUNT(files->memory_limits); i++) {
        if (!ps_host_file_numbers(numbers, folder, files->memory_limits[i].file,
                                  files->memory_limits[i].key))
            continue;
        /* The group's page cache gives way, but for what is really shared memory. */
        const uint64_t cache =
            less(ps_host_file_number(folder, "memory.stat", files->cache_keys[0]),
                 ps_host_file_number(folder, "memory.stat", files->cache_keys[1]));
        const uint64_t left =
            less(numbers[0], less(ps_host_file_number(folder, files->memory_used, ""), cache));
        /* The rest of the machine is outside the group, and needs none of its memory. */
        apply_limit(limits, left, leave_for_program(left), files->memory_limits[i].origin);
    }
    const int count = ps_host_file_numbers(numbers, folder, files->cpu_quota, "");
    const uint64_t period =
        count == 2 ? numbers[1] : ps_host_file_number(folder, files->cpu_period, "");
    if (numbers[0] && period)
        limits->n_cpus = (uint32_t)PS_MIN(limits->n_cpus, ps_div_up(numbers[0], period));
}

/* The search for this process's group in one hierarchy. */
typedef struct {
    ps_host_limits *limits;
    const hierarchy *files;
    const char *root;
    char group[PATH_MAX];
    char controllers[256]; /* that are mounted together, with commas */
} membership;

static bool is_listed(const char *list, const char *word)
{
    const size_t length = strlen(word);
    for (const char *at = list; at; at = strchr(at, ',') ? strchr(at, ',') + 1 : NULL)
        if (strcspn(at, ",") == length && strncmp(at, word, length) == 0)
            return true;
    return false;
}

/* A line of /proc/self/cgroup: ID:CONTROLLERS:GROUP */
static bool find_group(void *context, char *line)
{
    membership *m = context;
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line || !is_listed(controllers, m->files->controller))
        return true;
    snprintf(m->controllers, sizeof m->controllers, "%s", controllers);
    snprintf(m->group, sizeof m->group, "%s", line);
    return false;
}

/* A group is held to its ancestors' limits too. In a container, only the top may be there. */
static void apply_ancestry(const membership *m, const char *mount, const char *name,
                           const char *group)
{
    char folder[PATH_MAX];
    const int length = snprintf(folder, sizeof folder, "%s%s/%s%s", m->root, mount, name, group);
    if (length >= PATH_MAX)
        return;
    char *below = folder + length - strlen(group);
    for (char *slash = folder + length; slash; slash = strrchr(below, '/')) {
        *slash = '\0';
        apply_group(m->limits, m->files, folder);
    }
}

/* A line of /proc/self/mountinfo: ID PARENT DEVICE TOP MOUNT ... - TYPE SOURCE OPTIONS */
static bool apply_mount(void *context, char *line)
{
    const membership *m = context;
    const char *controller = m->files->controller;
    if (!strstr(line, *controller ? " - cgroup " : " - cgroup2 ") ||
        (*controller && !is_listed(strrchr(line, ' ') + 1, controller)))
        return true;
    const char *fields[5];
    for (size_t i = 0; i < PS_COUNT(fields); i++)
        fields[i] = strsep(&line, " ");
    if (!line)
        return true;
    /* A container's mount begins part of the way down the hierarchy. */
    const char *top = fields[3];
    const size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(m->group, top, length) == 0 && (m->group[length] == '/' || !m->group[length]))
        apply_ancestry(m, fields[4], "", m->group + length);
    return true;
}

/* The usual places are tried too, since the table of mounts may be hidden or out of step. */
static void apply_hierarchy(ps_host_limits *limits, const hierarchy *files, const char *root)
{
    membership m = {limits, files, .root = root};
    ps_host_file_lines(root, "proc/self/cgroup", find_group, &m);
    ps_host_file_lines(root, "proc/self/mountinfo", apply_mount, &m);
    apply_ancestry(&m, "/sys/fs/cgroup", files->controller, m.group);
    if (strchr(m.controllers, ','))
        apply_ancestry(&m, "/sys/fs/cgroup", m.controllers, m.group);
}

/* ZFS has its own cache, the ARC, which MemAvailable leaves out. It gives way down to c_min. */
static uint64_t spare_arc_bytes(const char *root)
{
    static const char name[] = "proc/spl/kstat/zfs/arcstats"; /* KEY TYPE VALUE */
    uint64_t size[2], least[2];
    ps_host_file_numbers(size, root, name, "size ");
    ps_host_file_numbers(least, root, name, "c_min ");
    return less(size[1], least[1]);
}

/* In this mode the kernel refuses to promise more than CommitLimit to all programs together. */
static void apply_strict_overcommit(ps_host_limits *limits, const char *root)
{
    if (ps_host_file_number(root, "proc/sys/vm/overcommit_memory", "") != 2)
        return;
    const uint64_t left = PS_KIB * less(ps_host_file_number(root, "proc/meminfo", "CommitLimit:"),
                                        ps_host_file_number(root, "proc/meminfo", "Committed_AS:"));
    apply_limit(limits, left, leave_for_others(left), "left under vm.overcommit_memory=2");
}

static void apply_ulimits(ps_host_limits *limits, const char *root)
{
    static const struct {
        const char *limit_key, *used_key, *origin;
    } ulimits[] = {
        {"Max address space", "VmSize:", "left under ulimit -v"},
        {"Max data size", "VmData:", "left under ulimit -d"},
    };
    for (size_t i = 0; i < PS_COUNT(ulimits); i++) {
        uint64_t soft_and_hard[2];
        if (!ps_host_file_numbers(soft_and_hard, root, "proc/self/limits", ulimits[i].limit_key))
            continue;
        const uint64_t used_kib =
            ps_host_file_number(root, "proc/self/status", ulimits[i].used_key);
        const uint64_t left = less(soft_and_hard[0], used_kib * PS_KIB);
        apply_limit(limits, left, leave_for_mappings(left), ulimits[i].origin);
    }
}

ps_status ps_host_limits_read(ps_host_limits *limits, const char *root, ps_error *err)
{
    uint64_t kib[2];
    if (!ps_host_file_numbers(kib, root, "proc/meminfo", "MemAvailable:"))
        return ps_fail(err, PS_IO, "cannot read MemAvailable from /proc/meminfo; mount /proc");
    const uint64_t available = kib[0] * PS_KIB + spare_arc_bytes(root);
    *limits = (ps_host_limits){available, "available on this machine", UINT32_MAX,
                               leave_for_others(available)};
    for (size_t i = 0; i < PS_COUNT(hierarchies); i++)
        apply_hierarchy(limits, &hierarchies[i], root);
    apply_strict_overcommit(limits, root);
    apply_ulimits(limits, root);
    return PS_OK;
}
