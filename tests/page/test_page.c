/* Axes and escaping. tests/e2e/test_page.py looks at whole pages in a browser. */
#include "tests/support/unit.h"

#include <math.h>
#include <utf8proc.h>

#include "base/random.h"
#include "base/size.h"
#include "tools/html/axis.h"
#include "tools/html/markup.h"

static void assert_ticks(ps_axis_scale scale, double least, double most, const char *expected)
{
    const ps_axis axis = {.scale = scale};
    ps_ruler ruler = ps_ruler_start(&axis);
    ps_ruler_include(&ruler, least);
    ps_ruler_include(&ruler, most);
    ps_ruler_fit(&ruler, 8);
    char ticks[256] = "";
    for (size_t i = 0; i < ruler.n_ticks; i++)
        snprintf(ticks + strlen(ticks), sizeof ticks - strlen(ticks), "%s%s", i ? " " : "",
                 ps_markup_number(ruler.ticks[i], 7).text);
    assert_string_equal(ticks, expected);
}

static void ticks_are_round(void **state)
{
    (void)state;
    assert_ticks(PS_AXIS_LINEAR, 12, 97, "0 20 40 60 80 100");
    assert_ticks(PS_AXIS_LINEAR, 0.1, 0.3, "0 0.05 0.1 0.15 0.2 0.25 0.3");
    assert_ticks(PS_AXIS_LINEAR, 0, 0, "0 0.2 0.4 0.6 0.8 1");
    assert_ticks(PS_AXIS_LOG, 0.3, 12, "0.2 0.5 1 2 5 10 20");
    assert_ticks(PS_AXIS_LOG, 0.12, 14000, "0.1 1 10 100 1000 10000");
    assert_ticks(PS_AXIS_LOG, 5, 5, "2 5 10");
    assert_ticks(PS_AXIS_LOG2, 1, 4096, "1 4 16 64 256 1024 4096");
}

static void any_values_lie_on_their_axis(void **state)
{
    (void)state;
    const double odd[] = {0, -1, NAN, INFINITY, -INFINITY, 1e308, 5e-324, 1};
    ps_random random = {1};
    for (int trial = 0; trial < 20000; trial++) {
        const ps_axis axis = {.scale = ps_random_below(&random, 4),
                              .n_categories = ps_random_below(&random, 40)};
        ps_ruler ruler = ps_ruler_start(&axis);
        const double decades = pow(10, 3 * ps_random_unit(&random) - 0.5);
        double values[3];
        for (size_t i = 0; i < PS_COUNT(values); i++) {
            values[i] = ps_random_below(&random, 3)
                            ? pow(10, decades * (ps_random_unit(&random) - 0.5))
                            : odd[ps_random_below(&random, PS_COUNT(odd))];
            if (ps_ruler_admits(&ruler, values[i]))
                ps_ruler_include(&ruler, values[i]);
        }
        const size_t most_ticks = 3 + ps_random_below(&random, PS_MAX_TICKS - 2);
        ps_ruler_fit(&ruler, most_ticks);
        assert_true(ruler.n_ticks <= most_ticks);
        for (size_t i = 0; i < PS_COUNT(values) + ruler.n_ticks; i++) {
            const double value =
                i < PS_COUNT(values) ? values[i] : ruler.ticks[i - PS_COUNT(values)];
            if (ps_ruler_admits(&ruler, value))
                require(fabs(ps_ruler_place(&ruler, value) - 0.5) <= 0.5 + 1e-6, "trial %d", trial);
        }
    }
}

static char *escaped(const char *text, size_t most)
{
    char *bytes;
    size_t length;
    FILE *out = open_memstream(&bytes, &length);
    require(out, "no memory");
    ps_markup_clipped(out, text, most);
    fclose(out);
    return bytes;
}

static void text_is_escaped_and_clipped_by_character(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        size_t most;
        const char *expected;
    } cases[] = {
        {"<a b='c'>&\"", 99, "&lt;a b=&#39;c&#39;&gt;&amp;&quot;"},
        {"a\033b\xff\xe2\x82", 99, "a\uFFFDb\uFFFD\uFFFD\uFFFD"},
        {"ééééé", 5, "ééééé"},
        {"éééééé", 5, "éééé…"},
        {"模型模型", 5, "模型…"},
        {NULL, 5, ""},
    };
    for (size_t i = 0; i < PS_COUNT(cases); i++) {
        char *text = escaped(cases[i].text, cases[i].most);
        assert_string_equal(text, cases[i].expected);
        free(text);
    }
}

static void any_bytes_become_valid_text(void **state)
{
    (void)state;
    ps_random random = {2};
    for (int trial = 0; trial < 5000; trial++) {
        char bytes[24] = {0};
        for (size_t i = 0; i + 1 < sizeof bytes; i++)
            bytes[i] = (char)ps_random_below(&random, 256);
        char *text = escaped(bytes, 1 + ps_random_below(&random, 40));
        assert_null(strpbrk(text, "<>\"'\033\r\x7f"));
        assert_true(utf8proc_decompose((uint8_t *)text, 0, NULL, 0, UTF8PROC_NULLTERM) >= 0);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ticks_are_round),
        cmocka_unit_test(any_values_lie_on_their_axis),
        cmocka_unit_test(text_is_escaped_and_clipped_by_character),
        cmocka_unit_test(any_bytes_become_valid_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
