/* Which figures the cache gives to whom, and what becomes of files that it cannot use. */
#include "tests/probe/scratch.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "tools/probe/cache.h"

static const ps_machine_key desk = {"CPU (AVX2, 8 threads)", "Ryzen", "RTX 4070", "0000:01:00.0"};
static const ps_disk_key nvme = {"/", "a1"}, usb = {"/mnt", "b2"};

static char notice[512];

static void keep_notice(void *context, const char *text)
{
    (void)context;
    snprintf(notice, sizeof notice, "%s", text);
}

static const ps_monitor monitor = {.notice = keep_notice};

static const char *path_in(void **state)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/profile.json", (const char *)*state);
    *notice = '\0';
    return path;
}

/* Every figure is a different multiple of `mark`. */
static ps_figures marked(double mark)
{
    ps_figures figures = {.link = {mark, 2 * mark, 3 * mark, 4 * mark}, .disk_rate = 5 * mark};
    for (ps_tier tier = 0; tier < PS_MEMORY_TIERS; tier++) {
        const double base = (10 + 10 * tier) * mark;
        figures.processors[tier] = (ps_kernel_rates){
            {[PS_Q4_K] = {base, base + mark}, [PS_BF16] = {base + 2 * mark, base + 3 * mark}},
            base + 4 * mark,
            base + 5 * mark};
    }
    return figures;
}

static bool store(void **state, ps_machine_key machine, const ps_disk_key *disk, ps_figures figures)
{
    bool is_stored;
    ps_error err;
    assert_ok(
        ps_probe_cache_store(path_in(state), &machine, disk, &figures, &is_stored, &monitor, &err));
    return is_stored;
}

static ps_figures find(void **state, ps_machine_key machine, const ps_disk_key *disk)
{
    ps_figures figures;
    ps_probe_cache_find(&figures, path_in(state), &machine, disk, &monitor);
    return figures;
}

/* The marks that the CPU's, the GPU's, the shared and the disk's figures came from. */
static void expect_marks(ps_figures found, int cpu, int gpu, int shared, int disk)
{
    const ps_figures of_cpu = marked(cpu);
    ps_figures of_gpu = marked(gpu);
    of_gpu.link.shared_rate = marked(shared).link.shared_rate;
    assert_memory_equal(&found.processors[PS_CPU], &of_cpu.processors[PS_CPU],
                        sizeof(ps_kernel_rates));
    assert_memory_equal(&found.processors[PS_GPU], &of_gpu.processors[PS_GPU],
                        sizeof(ps_kernel_rates));
    assert_memory_equal(&found.link, &of_gpu.link, sizeof found.link);
    assert_true(found.disk_rate == marked(disk).disk_rate);
}

static void figures_go_only_to_what_they_were_measured_on(void **state)
{
    ps_machine_key fewer = desk, other_cpu = desk, other_gpu = desk, other_slot = desk, bare = desk;
    fewer.cpu_name = "CPU (AVX2, 4 threads)";
    other_cpu.cpu_model = "Core";
    other_gpu.gpu_name = "RTX 3060";
    other_slot.bus_id = "0000:02:00.0";
    bare.gpu_name = bare.bus_id = NULL;
    expect_marks(find(state, desk, &nvme), 0, 0, 0, 0);
    assert_string_equal(notice, "");

    store(state, desk, &nvme, marked(1));
    expect_marks(find(state, desk, &nvme), 1, 1, 1, 1);
    expect_marks(find(state, fewer, &usb), 0, 1, 0, 0);
    expect_marks(find(state, other_cpu, &(ps_disk_key){"/", "c3"}), 0, 1, 0, 0);
    expect_marks(find(state, other_gpu, NULL), 1, 0, 0, 1);
    expect_marks(find(state, other_slot, NULL), 1, 0, 0, 1);
    expect_marks(find(state, bare, NULL), 1, 0, 0, 1);

    store(state, fewer, &usb, marked(2));
    expect_marks(find(state, desk, &nvme), 1, 2, 1, 1);
    expect_marks(find(state, fewer, NULL), 2, 2, 2, 2);
    store(state, bare, NULL, marked(3));
    expect_marks(find(state, desk, &usb), 3, 2, 1, 2);

    /* Probing the same things again pushes nothing else out. */
    for (int i = 0; i < 40; i++)
        store(state, desk, &nvme, marked(4));
    expect_marks(find(state, desk, NULL), 4, 4, 4, 4);
    expect_marks(find(state, fewer, &usb), 2, 4, 2, 2);
}

static void simulated_figures_stay_with_the_emulator(void **state)
{
    ps_machine_key emulated = desk;
    emulated.gpu_name = "Emulated GPU";
    ps_figures simulated = marked(2);
    simulated.is_simulated = true;
    store(state, desk, &nvme, marked(1));
    store(state, emulated, &nvme, simulated);
    expect_marks(find(state, desk, &nvme), 1, 1, 1, 1);
    expect_marks(find(state, desk, NULL), 1, 1, 1, 1);
    expect_marks(find(state, emulated, &nvme), 2, 2, 2, 2);
}

static void a_damaged_file_is_ignored_and_then_replaced(void **state)
{
    static const char *const texts[] = {
        "",
        "[]",
        "{}",
        "{\"version\": 1, \"machines\": [",
        "{\"version\": \"1\"}",
        "{\"version\": 1, \"machines\": {}}",
        "{\"version\": 1, \"disks\": [7]}",
        "{\"version\": 1, \"disks\": [{\"disk_rate\": -1}]}",
        "{\"version\": 1, \"disks\": [{\"disk_rate\": \"fast\"}]}",
        "{\"version\": 1, \"disks\": [{\"disk_rate\": 1e-300}]}",
        "{\"version\": 1, \"machines\": [{\"cpu\": {\"types\": {\"F16\": {\"memory_rate\": 1}}}}]}",
    };
    for (size_t i = 0; i < PS_COUNT(texts); i++) {
        write_text(*state, "profile.json", texts[i]);
        expect_marks(find(state, desk, NULL), 0, 0, 0, 0);
        require(strstr(notice, "damaged"), "%s", texts[i]);
        assert_true(store(state, desk, &nvme, marked(1)));
        assert_non_null(strstr(notice, "replaced"));
        expect_marks(find(state, desk, NULL), 1, 1, 1, 1);
    }
}

static void a_newer_file_is_left_alone(void **state)
{
    write_text(*state, "profile.json", "{\"version\": 2, \"disks\": [{\"disk_rate\": 5}]}");
    assert_false(store(state, desk, &nvme, marked(1)));
    assert_non_null(strstr(notice, "not kept"));
    expect_marks(find(state, desk, NULL), 0, 0, 0, 0);
    assert_non_null(strstr(notice, "newer"));
}

static void no_edit_gives_a_rate_that_is_not_finite(void **state)
{
    store(state, desk, &nvme, marked(1e9));
    char whole[4096] = {0};
    FILE *file = fopen(path_in(state), "re");
    require(file, "no cache");
    const size_t length = fread(whole, 1, sizeof whole - 1, file);
    fclose(file);

    ps_random random = {3};
    int n_refused = 0;
    enum { N_TRIALS = 1000 };
    for (int trial = 0; trial < N_TRIALS; trial++) {
        static const char marks[] = "0129e-.\"{}[], ";
        char text[sizeof whole];
        memcpy(text, whole, sizeof text);
        text[ps_random_below(&random, length)] = marks[ps_random_below(&random, sizeof marks)];
        write_text(*state, "profile.json", text);
        const ps_figures figures = find(state, desk, NULL);
        n_refused += *notice != '\0';
        const ps_profile p = ps_figures_blend(&figures, NULL);
        const double rates[] = {p.disk_rate, p.link_rate, p.processors[PS_CPU].memory_rate,
                                p.processors[PS_GPU].matmul_rate};
        for (size_t i = 0; i < PS_COUNT(rates); i++)
            require(isfinite(rates[i]) && rates[i] >= 0, "%s", text);
    }
    assert_in_range(n_refused, 1, N_TRIALS - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(figures_go_only_to_what_they_were_measured_on),
        scratch_test(simulated_figures_stay_with_the_emulator),
        scratch_test(a_damaged_file_is_ignored_and_then_replaced),
        scratch_test(a_newer_file_is_left_alone),
        scratch_test(no_edit_gives_a_rate_that_is_not_finite),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
