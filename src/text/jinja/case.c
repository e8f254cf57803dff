/* Changes of case. utf8proc maps one character to one; Python also turns ß into SS. */
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/value.h"

enum { SHARP_S = 0xDF, DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };
enum { IOTA = 0x3B9, IOTA_BELOW = 0x345, MAX_EXPANSION = 3 };

static bool is_cased(int32_t character)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
           utf8proc_tolower(character) != utf8proc_toupper(character);
}

/* Whether the next letter towards `end` has a case, looking past accents and apostrophes. */
static bool meets_cased(value string, size_t at, size_t end)
{
    while (at != end) {
        const int32_t character = (at < end ? ps_py_next : ps_py_previous)(string, &at);
        const bool is_ignorable =
            character < 0x80
                ? character && strchr("'.:^`", character)
                : ps_py_has_word("Mn Me Cf Lm Sk", ps_py_text(utf8proc_category_string(character)));
        if (!is_ignorable)
            return is_cased(character);
    }
    return false;
}

/* Gives the count of characters in `out`. `style` is PY_LOWER, PY_UPPER or PY_TITLE. */
static size_t map(int32_t character, py_case style, int32_t out[MAX_EXPANSION])
{
    if (style == PY_LOWER) {
        out[0] = utf8proc_tolower(character);
        out[1] = DOT_ABOVE;
        return character == DOTTED_I ? 2 : 1;
    }
    const int32_t simple = (style == PY_UPPER ? utf8proc_toupper : utf8proc_totitle)(character);
    const utf8proc_category_t category = utf8proc_category(character);
    const bool has_title =
        character != SHARP_S && utf8proc_category(simple) == UTF8PROC_CATEGORY_LT;
    /* A character that folds to several has their capitals for its own. */
    const ptrdiff_t n =
        character < 0x80 || category == UTF8PROC_CATEGORY_LU || (style == PY_TITLE && has_title)
            ? 1
            : utf8proc_decompose_char(character, out, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL);
    if (n < 2 || n > MAX_EXPANSION) {
        out[0] = simple;
        return 1;
    }
    for (ptrdiff_t i = 0; i < n; i++)
        if (style == PY_TITLE && i && out[i] == IOTA)
            out[i] = IOTA_BELOW;
        else if (style == PY_UPPER || i == 0 || !is_cased(out[i - 1]))
            out[i] = utf8proc_toupper(out[i]);
    return n;
}

static bool is_before_word(int32_t character, py_case style)
{
    if (style == PY_TITLE)
        return !is_cased(character);
    return style == PY_HEADLINE && (ps_py_is_space(character) ||
                                    (character < 0x80 && character && strchr("-({[<", character)));
}

value ps_py_recase(context *c, value string, py_case style)
{
    value result = PY_EMPTY;
    const py_case initial = style == PY_CAPITALIZE ? PY_TITLE
                            : style == PY_HEADLINE ? PY_UPPER
                                                   : style;
    bool is_initial = true;
    size_t tail = 0; /* the filter lowers the rest of a word as a string of its own */
    for (size_t at = 0, begin = 0; at < string.size; begin = at) {
        const int32_t character = ps_py_next(string, &at);
        const py_case wanted = is_initial || style == PY_UPPER ? initial : PY_LOWER;
        int32_t mapped[MAX_EXPANSION];
        const size_t n = map(character, wanted, mapped);
        if (character == SIGMA && wanted == PY_LOWER && meets_cased(string, begin, tail) &&
            !meets_cased(string, at, string.size))
            mapped[0] = FINAL_SIGMA;

        uint8_t bytes[4 * MAX_EXPANSION];
        size_t size = 0;
        for (size_t i = 0; i < n; i++)
            size += utf8proc_encode_char(mapped[i], bytes + size);
        ps_py_write_marked(c, &result, (char *)bytes, size, ps_py_is_foreign(string, begin));
        tail = is_initial && style == PY_HEADLINE ? at : tail;
        is_initial = is_before_word(character, style);
    }
    result.is_markup = string.is_markup && style != PY_HEADLINE;
    return result;
}
