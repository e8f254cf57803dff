/* What follows from a verdict: the paths that are taken, and the cost model's steps. */
#include "tests/probe/scratch.h"

#include <math.h>

#include "base/path_list.h"
#include "base/random.h"
#include "runtime/selftest/verdict_file.h"
#include "schedule/speculate/prices.h"

enum { N_DRAWS = 200 };

static const double n_weights = 8e9, weight_bytes = 4.5e9;

static ps_paths parse(const char *text)
{
    ps_paths paths;
    ps_error err;
    assert_ok(ps_path_list_parse(&paths, text, "the test", &err));
    return paths;
}

/* Every path is right, and takes half of its twin's time. The twin of a matmul is like an 8B model
 * on a slow card, where the 33rd row doubles the time. */
static ps_verdict sound_verdict(void)
{
    ps_verdict verdict = {0};
    for (ps_timed_op op = 0; op < PS_TIMED_OPS; op++) {
        ps_op_times *times = &verdict.times[op];
        *times = (ps_op_times){.bytes = weight_bytes, .n_weights = n_weights};
        for (uint32_t point = 0; point < PS_ROW_POINTS; point++) {
            const uint32_t n = ps_point_rows(point);
            const double plain = n <= 32 ? 0.013 * ceil(n / 8.0) : 0.08 + 0.00065 * n;
            for (uint32_t subject = 0; subject < PS_SUBJECTS; subject++)
                times->seconds[subject][point] = subject == PS_PLAIN ? plain : plain / 2;
        }
    }
    for (ps_path path = 0; path < PS_PATHS; path++)
        verdict.findings[path].finding = PS_FOUND_RIGHT;
    return verdict;
}

static void slow_down(ps_verdict *verdict, ps_timed_op op, ps_path path, uint32_t n_rows, double by)
{
    double *seconds = verdict->times[op].seconds[path] + (size_t)2 * ps_row_step(n_rows);
    seconds[0] *= by;
    seconds[1] *= by;
}

static void a_slower_path_is_left_out_at_those_steps_only(void **state)
{
    (void)state;
    const ps_paths all = parse("all"), without_dp4a = parse("mma,attend-tensor");
    ps_verdict verdict = sound_verdict();
    assert_string_equal(ps_verdict_left_out(&verdict, &all, true).text, "");
    slow_down(&verdict, PS_TIMED_MATMUL, PS_PATH_MMA, 16, 1.5); /* than dp4a alone */
    slow_down(&verdict, PS_TIMED_MATMUL, PS_PATH_MMA, 64, 1.02);
    slow_down(&verdict, PS_TIMED_MATMUL, PS_PATH_MMA, 512, 3);
    slow_down(&verdict, PS_TIMED_MATMUL, PS_PATH_MMA, 1024, 3);
    assert_string_equal(ps_verdict_left_out(&verdict, &all, true).text,
                        "mma (slower at 9-16, 257+ rows)");
    assert_string_equal(ps_verdict_left_out(&verdict, &all, false).text, "");
    slow_down(&verdict, PS_TIMED_ATTENTION, PS_PATH_ATTEND_TENSOR, 64, 3);
    assert_string_equal(ps_verdict_left_out(&verdict, &without_dp4a, true).text,
                        "mma (slower at 257+ rows), attend-tensor (slower at 33+ rows)");
}

static void routing_needs_a_fused_matmul(void **state)
{
    (void)state;
    const ps_paths all = parse("all");
    ps_verdict verdict = sound_verdict();
    verdict.findings[PS_PATH_MMA].finding = PS_FOUND_WRONG;
    assert_string_equal(ps_verdict_left_out(&verdict, &all, true).text, "mma (wrong results)");
    verdict.findings[PS_PATH_DP4A].finding = PS_FOUND_HANGING;
    assert_string_equal(ps_verdict_left_out(&verdict, &all, true).text,
                        "mma (wrong results), dp4a (it hung), routing (it needs a fused matmul)");
}

static ps_verdict draw_verdict(ps_random *random)
{
    ps_verdict verdict = sound_verdict();
    for (ps_path path = 0; path < PS_PATHS; path++) {
        if (ps_random_below(random, 3) == 0)
            verdict.findings[path].finding = ps_random_below(random, PS_FINDINGS);
        for (ps_timed_op op = 0; op < PS_TIMED_OPS; op++)
            for (uint32_t point = 0; point < PS_ROW_POINTS; point++)
                verdict.times[op].seconds[path][point] *= 1 + ps_random_below(random, 3);
    }
    return verdict;
}

static void no_choice_is_faulty_or_slower_than_the_twin(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int i = 0; i < N_DRAWS; i++) {
        const ps_verdict verdict = draw_verdict(&random);
        ps_paths allowed = parse("all");
        allowed.steps[ps_random_below(&random, PS_PATHS)] = 0;
        const ps_paths taken = ps_verdict_choose(&verdict, &allowed);
        const ps_paths again = parse(ps_path_list_format(&taken).text);
        assert_memory_equal(&again, &taken, sizeof taken);
        for (ps_path path = 0; path < PS_PATHS; path++) {
            assert_false(taken.steps[path] & ~allowed.steps[path]);
            assert_true(!taken.steps[path] || verdict.findings[path].finding == PS_FOUND_RIGHT);
        }
        const double *plain = verdict.times[PS_TIMED_MATMUL].seconds[PS_PLAIN];
        for (uint32_t p = 0; p < PS_ROW_POINTS; p += 2)
            assert_true(ps_verdict_seconds(&verdict, &taken, PS_TIMED_MATMUL, p) +
                            ps_verdict_seconds(&verdict, &taken, PS_TIMED_MATMUL, p + 1) <=
                        1.05 * 1.05 * (plain[p] + plain[p + 1]));
    }
}

static void a_file_gives_back_its_verdict_and_only_for_its_key(void **state)
{
    const ps_verdict_key key = {"card", "bus", "driver", "build"};
    const ps_paths all = parse("all");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/verdict.json", (const char *)*state);
    const ps_verdict verdict = draw_verdict(&(ps_random){2});
    ps_verdict loaded = {0};
    assert_true(ps_verdict_store(&verdict, path, &key) && ps_verdict_load(&loaded, path, &key));
    assert_string_equal(ps_verdict_left_out(&loaded, &all, true).text,
                        ps_verdict_left_out(&verdict, &all, true).text);
    assert_true(loaded.times[PS_TIMED_MATMUL].bytes == weight_bytes);
    const ps_verdict_key others[] = {{"x", "bus", "driver", "build"},
                                     {"card", "x", "driver", "build"},
                                     {"card", "bus", "x", "build"},
                                     {"card", "bus", "driver", "x"}};
    for (size_t i = 0; i < PS_COUNT(others); i++)
        assert_false(ps_verdict_load(&loaded, path, &others[i]));
    write_text(*state, "verdict.json", "[]");
    assert_false(ps_verdict_load(&loaded, path, &key));
}

static ps_profile plain_profile(const ps_type_mix *mix)
{
    const ps_verdict verdict = sound_verdict();
    ps_profile profile = {0};
    profile.processors[PS_GPU].curve = ps_verdict_curve(&verdict, &(ps_paths){0}, mix);
    return ps_profile_or_typical(profile);
}

static void assert_near(double got, double wanted, double share)
{
    require(fabs(got / wanted - 1) <= share, "%g is not %g", got, wanted);
}

static void the_cost_model_gives_the_times_back(void **state)
{
    (void)state;
    ps_processor gpu = plain_profile(NULL).processors[PS_GPU];
    const ps_unit_size unit = {(uint64_t)weight_bytes, .n_macs = (uint64_t)n_weights};
    static const double times[][2] = {{1, 0.013},     {32, 0.052},    {33, 0.10145}, {50, 0.1125},
                                      {513, 0.41345}, {1024, 0.7456}, {2048, 1.491}};
    for (size_t i = 0; i < PS_COUNT(times); i++)
        assert_near(ps_cost_unit_seconds(&gpu, &unit, (uint32_t)times[i][0], 4096), times[i][1],
                    0.002);
    /* A load times its own weights at one count of rows, and must find the same rate. */
    assert_near(ps_cost_fit_matmul_rate(&gpu, &unit, 256, 0.2464), gpu.matmul_rate, 0.001);

    gpu.curve = (ps_row_curve){0};
    assert_near(ps_cost_unit_seconds(&gpu, &unit, 33, 4096), 0.0273, 0.01);
}

static void each_kind_of_weights_has_its_curve(void **state)
{
    (void)state;
    ps_verdict verdict = sound_verdict();
    verdict.times[PS_TIMED_FLOAT_MATMUL].bytes *= 4;
    const ps_paths none = {0};
    static const ps_type_mix quantised = {{[PS_IQ2_S] = 9, [PS_F16] = 1}};
    static const ps_type_mix halves = {{[PS_BF16] = 9, [PS_F32] = 1}}, floats = {{[PS_F32] = 9}};
    assert_near(ps_verdict_curve(&verdict, &none, &halves).memory_rate,
                4 * ps_verdict_curve(&verdict, &none, &quantised).memory_rate, 1e-9);
    assert_true(ps_verdict_curve(&verdict, &none, &floats).matmul_rate == 0);
    verdict.times[PS_TIMED_MATMUL].seconds[PS_PLAIN][7] = 0;
    assert_true(ps_verdict_curve(&verdict, &none, &quantised).matmul_rate == 0);
}

static void a_draft_is_priced_on_the_right_side_of_a_step(void **state)
{
    (void)state;
    const ps_profile profile = plain_profile(NULL);
    const ps_unit_size unit = {(uint64_t)weight_bytes, .n_macs = (uint64_t)n_weights};
    const ps_sizes sizes = {.units = &unit, .n_units = 1, .n_layers = 1, .ubatch_rows = 1024};
    const ps_plan plan = {.places = &(ps_place){.home = PS_VRAM}, .own_ubatches = 1};
    const ps_cost_model costs = {&sizes, &plan, &profile};
    for (uint32_t n_base = 1; n_base <= 7; n_base += 3) {
        ps_prices prices = {0};
        ps_prices_update(&prices, &costs, (ps_pass_load){n_base, .n_sequences = n_base}, 256, 0);
        assert_near(ps_prices_at(&prices, 32 - n_base), 0.052, 0.01);
        assert_near(ps_prices_at(&prices, 33 - n_base), 0.10145, 0.01);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slower_path_is_left_out_at_those_steps_only),
        cmocka_unit_test(routing_needs_a_fused_matmul),
        cmocka_unit_test(no_choice_is_faulty_or_slower_than_the_twin),
        scratch_test(a_file_gives_back_its_verdict_and_only_for_its_key),
        cmocka_unit_test(the_cost_model_gives_the_times_back),
        cmocka_unit_test(each_kind_of_weights_has_its_curve),
        cmocka_unit_test(a_draft_is_priced_on_the_right_side_of_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
