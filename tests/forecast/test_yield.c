/* The assumed curve of tokens a pass. */
#include "tests/support/unit.h"

#include <math.h>

#include "base/random.h"
#include "tools/forecast/yield.h"

static void test_the_curve_passes_through_its_yield(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int i = 0; i < 200; i++) {
        const double yield = 1.01 + ps_random_below(&random, 6200) / 100.0;
        const double got = ps_yield_of_tree(ps_yield_curve_fit(yield), PS_YIELD_NODES);
        assert_true(fabs(got / yield - 1) < 1e-6);
    }
}

static void test_a_chain_is_a_geometric_series(void **state)
{
    (void)state;
    const ps_yield_curve curve = {.first_right = 0.5};
    assert_true(ps_yield_of_chain(curve, 0) == 1);
    assert_true(ps_yield_of_chain(curve, 0.5) == 1.25);
    assert_true(ps_yield_of_chain(curve, 3) == 1.875);
}

static void test_more_guesses_never_give_less_or_more_than_themselves(void **state)
{
    (void)state;
    for (int tenths = 11; tenths <= 10 * PS_MAX_DEPTH; tenths += 7) {
        const ps_yield_curve curve = ps_yield_curve_fit(tenths / 10.0);
        double before = 1;
        for (int n = 1; n <= 4096; n += 1 + n / 8) {
            const double tokens = ps_yield_of_tree(curve, n);
            assert_true(tokens >= before && tokens >= ps_yield_of_chain(curve, n));
            assert_true(tokens <= 1 + fmin(n, PS_MAX_DEPTH));
            assert_true(ps_yield_tree_steps(curve, n) >= tokens);
            before = tokens;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_curve_passes_through_its_yield),
        cmocka_unit_test(test_a_chain_is_a_geometric_series),
        cmocka_unit_test(test_more_guesses_never_give_less_or_more_than_themselves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
