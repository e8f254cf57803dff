/* Copies that several threads share. */
#include "tests/support/unit.h"

#include "base/random.h"
#include "base/size.h"
#include "prefetch/staging.h"

static void a_copy_moves_its_bytes_and_no_others(void **state)
{
    (void)state;
    enum { ROOM = 3 << 20 };
    static uint8_t from[ROOM], to[ROOM], expected[ROOM];
    ps_random random = {3};
    for (size_t i = 0; i < ROOM; i++)
        from[i] = (uint8_t)ps_random_next(&random);

    ps_staging staging = {0};
    ps_staging_copy(&staging, expected, from, 100);
    ps_staging_copy(&staging, to, from, 100);
    assert_null(staging.pool);
    for (int round = 0; round < 20; round++) {
        const size_t bytes = round % 4 ? ps_random_below(&random, 2 * PS_MIB) : 2 * PS_MIB;
        const size_t source = ps_random_below(&random, PS_MIB);
        const size_t target = ps_random_below(&random, PS_MIB);
        memcpy(expected + target, from + source, bytes);
        ps_staging_copy(&staging, to + target, from + source, bytes);
        assert_int_equal(memcmp(to, expected, ROOM), 0);
    }
    assert_non_null(staging.pool);
    ps_staging_close(&staging);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_copy_moves_its_bytes_and_no_others)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
