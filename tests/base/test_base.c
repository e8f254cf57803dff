/* Sizes as people type them, half precision, and the table of types. */
#include "tests/support/unit.h"

#include <math.h>

#include "base/half.h"
#include "base/quant.h"
#include "base/random.h"
#include "base/size.h"

static void sizes_are_read_as_typed(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        {"0", 0},
        {"4096", 4096},
        {"512M", 536870912},
        {"512m", 536870912},
        {"1.5G", 1610612736},
        {"10GiB", 10737418240},
        {"10 gb", 10000000000},
        {"2T", 2199023255552},
    };
    static const char *const bad[] = {"",     "G",   "-1G",   "1e9", "0x10", "inf",
                                      "1,5G", "10Q", "1.2.3", " 1G", "1G1",  "99999999T"};
    uint64_t bytes;
    for (size_t i = 0; i < PS_COUNT(good); i++)
        require(ps_size_parse(good[i].text, &bytes) && bytes == good[i].bytes, "%s", good[i].text);
    for (size_t i = 0; i < PS_COUNT(bad); i++)
        require(!ps_size_parse(bad[i], &bytes), "%s", bad[i]);
    assert_string_equal(ps_size_format(1023).text, "1023 B");
    assert_string_equal(ps_size_format(1610612736).text, "1.50 GiB");
}

static void an_advised_size_is_enough_and_little_more(void **state)
{
    (void)state;
    ps_random random = {1};
    for (int i = 0; i < 10000; i++) {
        const uint64_t bytes = ps_random_next(&random) >> (22 + ps_random_below(&random, 40));
        uint64_t read;
        assert_true(ps_size_parse(ps_size_format_flag(bytes).text, &read));
        assert_in_range(read, bytes, bytes + bytes / 32 + PS_KIB);
    }
}

static void every_half_has_its_value_and_rounds_to_even(void **state)
{
    (void)state;
    for (ps_f16 half = 0; half < 0x7C00; half++) {
        const int exponent = half >> 10;
        const float value = exponent ? ldexpf((float)(1024 + (half & 1023)), exponent - 25)
                                     : ldexpf((float)half, -24);
        assert_true(ps_f16_to_float(half) == value && ps_f16_to_float(half | 0x8000) == -value);
        assert_int_equal(ps_f16_from_float(-value), half | 0x8000);

        const float tie = value + ldexpf(1, PS_MAX(exponent, 1) - 26);
        assert_int_equal(ps_f16_from_float(nextafterf(tie, 0)), half);
        assert_int_equal(ps_f16_from_float(tie), half + half % 2);
        assert_int_equal(ps_f16_from_float(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_true(isinf(ps_f16_to_float(ps_f16_from_float(1e9F))));
    assert_true(isnan(ps_f16_to_float(ps_f16_from_float(NAN))));
}

static void types_have_gguf_sizes(void **state)
{
    (void)state;
    static const struct {
        uint32_t id, bytes; /* of 256 values */
    } sizes[] = {{0, 1024}, {1, 512},  {2, 144},  {3, 160},  {6, 176},  {7, 192},
                 {8, 272},  {10, 84},  {11, 110}, {12, 144}, {13, 176}, {14, 210},
                 {16, 66},  {17, 74},  {18, 98},  {19, 50},  {20, 144}, {21, 110},
                 {22, 82},  {23, 136}, {29, 56},  {30, 512}, {39, 136}};
    for (size_t i = 0; i < PS_COUNT(sizes); i++)
        assert_int_equal(ps_quant_bytes(sizes[i].id, 256), sizes[i].bytes);
    assert_null(ps_quant_find(4));
    assert_null(ps_quant_find(UINT32_MAX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_typed),
        cmocka_unit_test(an_advised_size_is_enough_and_little_more),
        cmocka_unit_test(every_half_has_its_value_and_rounds_to_even),
        cmocka_unit_test(types_have_gguf_sizes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
