/* Limits on memory and processors, read from made-up /proc and /sys trees. */
#include "tests/support/unit.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/random.h"
#include "base/size.h"
#include "plan/host.h"
#include "plan/host_files.h"

#define GROUP "sys/fs/cgroup/"
#define COMMITS "MemAvailable: 125829120 kB\nCommitLimit: 8388608 kB\nCommitted_AS: 2097152 kB\n"

typedef struct {
    const char *name, *text;
} fake_file;

static void put_file(const char *root, fake_file fake)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, fake.name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    require(file, "%s", path);
    fputs(fake.text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void the_tightest_limit_applies(void **state)
{
    (void)state;
    static const struct {
        uint64_t mib;
        const char *origin;
        uint32_t n_cpus;
        fake_file files[5];
    } cases[] = {
        {122880, "machine", UINT32_MAX, {{0}}},
        {7680, /* 8 GiB, of which 7.5 are used, but 7 by the page cache */
         "cgroup",
         UINT32_MAX,
         {{GROUP "memory.max", "8589934592\n"},
          {GROUP "memory.current", "8053063680\n"},
          {GROUP "memory.stat", "anon 1\ninactive_file 5\nfile 7516192768\n"}}},
        {122880,
         "machine",
         UINT32_MAX,
         {{GROUP "memory.max", "max\n"},
          {GROUP "memory.current", "8053063680\n"},
          {GROUP "cpu.max", "max 100000\n"}}},
        {1024, /* shared memory counts as cache, and does not give way */
         "cgroup",
         3,
         {{GROUP "memory.max", "2147483648\n"},
          {GROUP "memory.current", "2147483648\n"},
          {GROUP "memory.stat", "file 2147483648\nshmem 1073741824\n"},
          {GROUP "cpu.max", "250000 100000\n"}}},
        {1024, /* an ancestor's limit, as under Slurm */
         "cgroup",
         UINT32_MAX,
         {{"proc/self/cgroup", "0::/job/step\n"},
          {GROUP "job/memory.max", "1073741824\n"},
          {GROUP "job/step/memory.max", "max\n"}}},
        {3072, /* version 1 */
         "cgroup",
         2,
         {{"proc/self/cgroup", "5:cpu,cpuacct:/\n4:memory:/box\n"},
          {GROUP "memory/box/memory.limit_in_bytes", "4294967296\n"},
          {GROUP "memory/box/memory.usage_in_bytes", "1073741824\n"},
          {GROUP "cpu/cpu.cfs_quota_us", "200000\n"},
          {GROUP "cpu/cpu.cfs_period_us", "100000\n"}}},
        {8192, /* systemd's MemoryHigh=8G, on a slice */
         "memory.high",
         UINT32_MAX,
         {{"proc/self/cgroup", "0::/a.slice/b.service\n"},
          {GROUP "a.slice/memory.high", "8589934592\n"},
          {GROUP "a.slice/b.service/memory.high", "max\n"},
          {GROUP "a.slice/b.service/memory.max", "17179869184\n"}}},
        {1024,
         "memory limit",
         UINT32_MAX,
         {{GROUP "memory.high", "8589934592\n"}, {GROUP "memory.max", "1073741824"}}},
        {122880,
         "machine",
         2,
         {{"proc/self/cgroup", "6:cpuset:/other\n5:cpuacct,cpu:/box\n"},
          {GROUP "cpu/box/cpu.cfs_quota_us", "200000\n"},
          {GROUP "cpu/box/cpu.cfs_period_us", "100000\n"}}},
        {2048, /* mounted together, with no link for each */
         "cgroup",
         3,
         {{"proc/self/cgroup", "5:cpuacct,memory,cpu:/box\n"},
          {GROUP "cpuacct,memory,cpu/box/memory.limit_in_bytes", "2147483648\n"},
          {GROUP "cpuacct,memory,cpu/box/cpu.cfs_quota_us", "300000\n"},
          {GROUP "cpuacct,memory,cpu/box/cpu.cfs_period_us", "100000\n"}}},
        {1024, /* mounted elsewhere, from part of the way down, beside another group's mount */
         "cgroup",
         UINT32_MAX,
         {{"proc/self/cgroup", "4:memory:/docker/ab/job\n"},
          {"proc/self/mountinfo", "1 0 0:9 /docker/a /other rw - cgroup cgroup rw,memory\n"
                                  "2 0 0:9 /docker/ab /cg rw shared:1 - cgroup cgroup rw,memory\n"},
          {"other/memory.limit_in_bytes", "4096\n"},
          {"cg/job/memory.limit_in_bytes", "1073741824\n"}}},
        {1024, /* version 2 beside version 1 */
         "memory.high",
         UINT32_MAX,
         {{"proc/self/cgroup", "1:name=systemd:/other\n0::/job\n"},
          {"proc/self/mountinfo", "1 0 0:9 / /" GROUP "unified rw - cgroup2 cgroup2 rw\n"},
          {GROUP "unified/job/memory.high", "1073741824\n"}}},
        {1024, /* an ancestor that is out of sight */
         "cgroup",
         UINT32_MAX,
         {{GROUP "memory/memory.limit_in_bytes", "9223372036854771712\n"},
          {GROUP "memory/memory.stat", "hierarchical_memory_limit 1073741824\n"},
          {GROUP "cpu/cpu.cfs_quota_us", "-1\n"},
          {GROUP "cpu/cpu.cfs_period_us", "100000\n"}}},
        {122880 + 30720, /* ZFS holds 32 GiB, and keeps 2 */
         "machine",
         UINT32_MAX,
         {{"proc/spl/kstat/zfs/arcstats", "name type data\nc_min    4 2147483648\n"
                                          "data_size 4 7\nsize     4 34359738368\n"}}},
        {6144,
         "overcommit",
         UINT32_MAX,
         {{"proc/meminfo", COMMITS}, {"proc/sys/vm/overcommit_memory", "2\n"}}},
        {122880,
         "machine",
         UINT32_MAX,
         {{"proc/meminfo", COMMITS}, {"proc/sys/vm/overcommit_memory", "0\n"}}},
        {3072,
         "ulimit -v",
         UINT32_MAX,
         {{"proc/self/limits", "Max data size      unlimited   unlimited  bytes\n"
                               "Max address space  4294967296  unlimited  bytes\n"},
          {"proc/self/status", "VmSize:\t 1048576 kB\nVmData:\t 4 kB\n"}}},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        char root[] = "/tmp/host-XXXXXX";
        assert_non_null(mkdtemp(root));
        ps_host_limits limits;
        ps_error err;
        assert_fails(ps_host_limits_read(&limits, root, &err), PS_IO, "MemAvailable");
        put_file(root, (fake_file){"proc/meminfo", "MemFree: 1 kB\nMemAvailable: 125829120 kB\n"});
        for (size_t f = 0; f < PS_COUNT(cases[i].files) && cases[i].files[f].name; f++)
            put_file(root, cases[i].files[f]);
        assert_ok(ps_host_limits_read(&limits, root, &err));
        nftw(root, remove_entry, 8, FTW_DEPTH);
        assert_int_equal(limits.ram_bytes, cases[i].mib * PS_MIB);
        assert_non_null(strstr(limits.ram_origin, cases[i].origin));
        assert_int_equal(limits.n_cpus, cases[i].n_cpus);
    }
}

static void the_machine_keeps_some_of_its_ram(void **state)
{
    (void)state;
    static const struct {
        uint64_t available_mib, cap_mib, budget_mib;
        const char *origin;
    } cases[] = {
        {128000, 0, 128000 - 10240, "machine"}, /* 8% */
        {16000, 0, 16000 - 2048, "machine"},      {3000, 0, 1500, "machine"}, {40, 0, 6, "machine"},
        {128000, 1024, 1024 - 32 - 32, "cgroup"}, /* the rest of the machine has plenty */
        {16000, 15360, 16000 - 2048, "machine"},  /* a cap that would leave it too little */
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        char root[] = "/tmp/host-XXXXXX";
        char text[64];
        assert_non_null(mkdtemp(root));
        snprintf(text, sizeof text, "MemAvailable: %" PRIu64 " kB\n",
                 cases[i].available_mib * 1024);
        put_file(root, (fake_file){"proc/meminfo", text});
        snprintf(text, sizeof text, "%" PRIu64 "\n", cases[i].cap_mib * PS_MIB);
        if (cases[i].cap_mib)
            put_file(root, (fake_file){GROUP "memory.max", text});
        ps_host_limits limits;
        ps_error err;
        assert_ok(ps_host_limits_read(&limits, root, &err));
        nftw(root, remove_entry, 8, FTW_DEPTH);
        assert_int_equal(limits.ram_budget / PS_MIB, cases[i].budget_mib);
        assert_non_null(strstr(limits.ram_origin, cases[i].origin));
    }
}

static void a_key_is_found_after_lines_of_any_length(void **state)
{
    (void)state;
    static char text[64 * PS_KIB];
    char root[] = "/tmp/host-XXXXXX";
    assert_non_null(mkdtemp(root));
    ps_random random = {1};
    for (uint32_t round = 1; round <= 200; round++) {
        /* Pieces of the other lines look like the key's line. */
        char *end = text;
        for (int line = 0; line < 3; line++) {
            end += sprintf(end, "%.*s", 1 + (int)ps_random_below(&random, 3), "xxx");
            for (uint32_t n = ps_random_below(&random, 4000); n; n--)
                end += sprintf(end, "k 0 ");
            *end++ = '\n';
        }
        sprintf(end, "k %u%s", round, round % 2 ? "\n" : "");
        put_file(root, (fake_file){"file", text});
        assert_int_equal(ps_host_file_number(root, "file", "k "), round);
    }
    nftw(root, remove_entry, 8, FTW_DEPTH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tightest_limit_applies),
                                       cmocka_unit_test(the_machine_keeps_some_of_its_ram),
                                       cmocka_unit_test(a_key_is_found_after_lines_of_any_length)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
