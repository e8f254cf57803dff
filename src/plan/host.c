#include "plan/host.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/size.h"

typedef struct {
    const char *mount;
    const char *controller; /* as /proc/self/cgroup names it, with the colons */
    const char *memory_limit, *memory_used, *cache_keys[2];
    const char *cpu_quota, *cpu_period; /* version 2 has both in one file */
} hierarchy;

static const hierarchy hierarchies[] = {
    {"", "::", "memory.max", "memory.current", {"file ", "shmem "}, "cpu.max", NULL},
    {"/memory",
     ":memory:",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_cache ", "total_shmem "},
     NULL,
     NULL},
    {"/cpu", ":cpu,cpuacct:", NULL, NULL, {NULL}, "cpu.cfs_quota_us", "cpu.cfs_period_us"},
};

typedef struct {
    char text[PATH_MAX];
} line;

/* What follows the first `key`: at the start of a line, or else anywhere. It allocates nothing, or
 * a lack of memory would pass for a lack of limits. */
static bool find_line(line *rest, const char *folder, const char *name, const char *key,
                      bool at_start)
{
    line path;
    if (!name || snprintf(path.text, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return false;
    const int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    char text[16 * PS_KIB];
    const ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    if (length <= 0)
        return false;
    text[length] = '\0';
    const char *found = strstr(text, key);
    while (at_start && found && found != text && found[-1] != '\n')
        found = strstr(found + 1, key);
    if (found) {
        found += strlen(key);
        snprintf(rest->text, sizeof *rest, "%.*s", (int)strcspn(found, "\n"), found);
    }
    return found;
}

/* Up to two numbers after `key`. Returns how many: none for "max" or -1, which mean no limit. */
static int read_numbers(uint64_t numbers[2], const char *folder, const char *name, const char *key)
{
    line rest;
    if (!find_line(&rest, folder, name, key, true) || strchr(rest.text, '-'))
        return 0;
    int count = 0;
    for (char *next = rest.text, *end; count < 2; next = end, count++) {
        const uint64_t number = strtoull(next, &end, 10);
        if (end == next)
            break;
        numbers[count] = number;
    }
    return count;
}

static uint64_t read_or_zero(const char *folder, const char *name, const char *key)
{
    uint64_t numbers[2] = {0};
    read_numbers(numbers, folder, name, key);
    return numbers[0];
}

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

static void apply_group(ps_host_limits *limits, const hierarchy *files, const char *folder)
{
    uint64_t numbers[2] = {0};
    if (read_numbers(numbers, folder, files->memory_limit, "")) {
        /* The group's page cache gives way, but for what is really shared memory. */
        const uint64_t cache = less(read_or_zero(folder, "memory.stat", files->cache_keys[0]),
                                    read_or_zero(folder, "memory.stat", files->cache_keys[1]));
        const uint64_t left =
            less(numbers[0], less(read_or_zero(folder, files->memory_used, ""), cache));
        limits->ram_bytes = PS_MIN(limits->ram_bytes, left);
        /* The rest of the machine is outside the group, and needs none of its memory. */
        if (leave_for_program(left) < limits->ram_budget) {
            limits->ram_budget = leave_for_program(left);
            limits->ram_origin = "left under the cgroup's memory limit";
        }
    }
    const int count = read_numbers(numbers, folder, files->cpu_quota, "");
    const uint64_t period = count == 2 ? numbers[1] : read_or_zero(folder, files->cpu_period, "");
    if (count && numbers[0] && period)
        limits->n_cpus = (uint32_t)PS_MIN(limits->n_cpus, ps_div_up(numbers[0], period));
}

/* A group is held to its ancestors' limits too. In a container, only the top may be there. */
static void apply_hierarchy(ps_host_limits *limits, const hierarchy *files, const char *root)
{
    line group;
    if (!find_line(&group, root, "proc/self/cgroup", files->controller, false))
        group.text[0] = '\0';
    for (char *slash = group.text + strlen(group.text); slash; slash = strrchr(group.text, '/')) {
        *slash = '\0';
        line folder;
        if (snprintf(folder.text, sizeof folder, "%s/sys/fs/cgroup%s%s", root, files->mount,
                     group.text) < PATH_MAX)
            apply_group(limits, files, folder.text);
    }
}

ps_status ps_host_limits_read(ps_host_limits *limits, const char *root, ps_error *err)
{
    uint64_t kib[2];
    if (!read_numbers(kib, root, "proc/meminfo", "MemAvailable:"))
        return ps_fail(err, PS_IO, "cannot read MemAvailable from /proc/meminfo; mount /proc");
    *limits = (ps_host_limits){kib[0] * PS_KIB, "available on this machine", UINT32_MAX,
                               leave_for_others(kib[0] * PS_KIB)};
    for (size_t i = 0; i < PS_COUNT(hierarchies); i++)
        apply_hierarchy(limits, &hierarchies[i], root);
    return PS_OK;
}

uint64_t ps_host_ram_budget(const ps_host_limits *limits)
{
    return limits->ram_budget;
}
