/* The pre-tokenizers, against the words that record.py got from their published steps. */
#include "tests/support/unit.h"

#include <jansson.h>
#include <stdio.h>

#include "base/size.h"
#include "text/tokenizer/pre.h"

static ps_error err;

static void assert_words(const ps_splitter *splitter, const char *name, const char *text,
                         size_t length, const char *expected)
{
    uint8_t cuts[512];
    char found[2048] = " ";
    require(length < sizeof cuts, "the text is too long");
    assert_ok(ps_splitter_cut(splitter, text, length, cuts, &err));
    for (size_t at = 0, n = 0; at < length; at = ps_next_cut(cuts, at))
        n += (size_t)snprintf(found + n, sizeof found - n, " %zu", ps_next_cut(cuts, at) - at);
    require(strcmp(found + 1, expected) == 0, "%s cut \"%s\" as %s, not %s", name, text, found + 1,
            expected);
}

static void assert_row(const ps_pre *pre, const json_t *row, const json_t *texts)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(row, "names"), i, item)
        assert_ptr_equal(ps_pre_find(json_string_value(item)), pre);
    assert_int_equal(pre->adds_bos, json_is_true(json_object_get(row, "adds_bos")));
    assert_int_equal(pre->whole_words, json_is_true(json_object_get(row, "whole_words")));

    ps_splitter *splitter;
    assert_ok(ps_splitter_create(&splitter, pre, &err));
    assert_true(json_array_size(texts) > 0);
    json_array_foreach(texts, i, item)
        assert_words(splitter, pre->names, json_string_value(item), json_string_length(item),
                     json_string_value(json_array_get(json_object_get(row, "word_bytes"), i)));
    ps_splitter_destroy(splitter);
}

static void test_recorded_words(void **state)
{
    (void)state;
    json_error_t error;
    json_t *record = json_load_file(WORDS_JSON, JSON_ALLOW_NUL, &error);
    require(record, "%s", error.text);
    const json_t *rows = json_object_get(record, "rows");
    assert_int_equal(json_array_size(rows), ps_pre_count);
    for (size_t i = 0; i < ps_pre_count; i++)
        assert_row(&ps_pre_table[i], json_array_get(rows, i), json_object_get(record, "texts"));
    json_decref(record);
    assert_null(ps_pre_find("llama"));
}

static void test_invalid_bytes_stand_alone(void **state)
{
    (void)state;
    const char text[] = "no\xFFno\xED\xA0\x80\xC3\xA9\xE2\x96";
    ps_splitter *splitter;
    assert_ok(ps_splitter_create(&splitter, ps_pre_find("gpt-2"), &err));
    assert_words(splitter, "gpt-2", text, sizeof text - 1, "2 1 2 1 1 1 2 1 1");
    ps_splitter_destroy(splitter);
}

/* A pattern that took quadratic time would need hours here, and one that stacked would fail. */
static void test_long_runs(void **state)
{
    (void)state;
    static const char *const units[] = {"  ", "\n ",    "aa",     "AA",     "11",
                                        "!!", "\u00E9", "\u00A0", "\u0301", "\u05D0"};
    static char text[1 << 19];
    static uint8_t cuts[sizeof text + 1];
    for (size_t i = 0; i < ps_pre_count; i++) {
        ps_splitter *splitter;
        assert_ok(ps_splitter_create(&splitter, &ps_pre_table[i], &err));
        for (size_t u = 0; u < PS_COUNT(units); u++) {
            for (size_t at = 0; at < sizeof text; at++)
                text[at] = units[u][at % 2];
            text[sizeof text - 2] = text[sizeof text - 1] = '\1';
            assert_ok(ps_splitter_cut(splitter, text, sizeof text, cuts, &err));
            if (units[u][0] == 'a')
                assert_in_range(ps_next_cut(cuts, 0), sizeof text - 2, sizeof text);
        }
        ps_splitter_destroy(splitter);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_recorded_words),
        cmocka_unit_test(test_invalid_bytes_stand_alone),
        cmocka_unit_test(test_long_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
