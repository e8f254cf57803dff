/* NFC, a character and its marks at a time, against utf8proc's of the whole text. */
#include "tests/support/unit.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/random.h"
#include "base/size.h"
#include "text/tokenizer/nfc.h"

static void assert_normal(const char *text, const char *expected)
{
    char found[256];
    bool differs;
    found[ps_nfc_write(found, text, strlen(text), &differs)] = '\0';
    assert_string_equal(found, expected);
    assert_int_equal(differs, strcmp(text, expected) != 0);
}

static void test_random_texts(void **state)
{
    (void)state;
    /* Letters that compose, decompose or do neither; marks of several classes; Hangul's parts. */
    static const utf8proc_int32_t characters[] = {
        'a',   'e',   '<',    ' ',    0xE9,   0x212B, 0x1EAD, 0x301,  0x302,  0x323,  0x338,
        0x344, 0x915, 0x93C,  0x958,  0x9C7,  0x9BE,  0xB92,  0xBD7,  0xE38,  0xE48,  0xF73,
        0xF71, 0x5D0, 0x1100, 0x1161, 0x11A8, 0xAC00, 0x304B, 0x3099, 0xF900, 0x1D160};
    ps_random random = {1};
    for (int i = 0; i < 20000; i++) {
        utf8proc_uint8_t text[64] = {0}, *end = text;
        for (int k = 0; k < 6; k++)
            end += utf8proc_encode_char(characters[ps_random_next(&random) % PS_COUNT(characters)],
                                        end);
        char *expected = (char *)utf8proc_NFC(text);
        assert_normal((const char *)text, expected);
        free(expected);
    }
}

static void test_invalid_bytes_stay(void **state)
{
    (void)state;
    assert_normal("\xFF"
                  "e\u0301\xED\xA0\x80\u0301\xCC",
                  "\xFF\u00E9\xED\xA0\x80\u0301\xCC");
}

/* Sorting them all at once would take hours. */
static void test_a_long_run_of_marks(void **state)
{
    (void)state;
    static char text[1 << 20];
    for (size_t at = 0; at < sizeof text; at++)
        text[at] = "\u0301\u0323"[at % 4];
    bool differs;
    assert_int_equal(ps_nfc_write(NULL, text, sizeof text, &differs), sizeof text);
    assert_true(differs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_texts),
        cmocka_unit_test(test_invalid_bytes_stay),
        cmocka_unit_test(test_a_long_run_of_marks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
