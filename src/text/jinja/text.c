/* Reading, searching and cutting strings. */
#include <string.h>

#include "base/names.h"
#include "base/utf8.h"
#include "text/jinja/value.h"

value ps_py_bytes(const char *bytes, size_t size)
{
    return PY(STRING, .bytes = bytes, .size = size, .length = ps_utf8_count(bytes, size));
}

value ps_py_text(const char *text)
{
    return ps_py_bytes(text, strlen(text));
}

value ps_py_checked(context *c, const char *bytes, size_t size)
{
    if (size > JINJA_MAX_TEXT_BYTES)
        ps_jinja_fail(c, "a string passes the limit of %d MiB of text", JINJA_MAX_TEXT_BYTES >> 20);
    for (size_t at = 0, n; at < size; at += n) {
        n = (uint8_t)bytes[at] < 0x80 ? 1 : ps_utf8_read(bytes + at, size - at, &(int32_t){0});
        if (!n)
            ps_jinja_fail(c, "the template or a string in its data is not UTF-8, at byte %zu", at);
    }
    return ps_py_bytes(bytes, size);
}

bool ps_py_spells(value v, const char *text)
{
    return v.kind == PY_STRING && v.size == strlen(text) && memcmp(v.bytes, text, v.size) == 0;
}

bool ps_py_has_word(const char *words, value string)
{
    return ps_name_is_listed(string.bytes, string.size, words);
}

value ps_py_part(context *c, value string, size_t begin, size_t end)
{
    const size_t size = end - begin, cut = string.size - size;
    if (string.length == string.size) {
        string.length = size;
    } else { /* by counting what is kept or what is cut, whichever is less */
        ps_jinja_spend(c, PS_MIN(size, cut) / COPIED_BYTES_PER_STEP);
        string.length = size < cut ? ps_py_bytes(string.bytes + begin, size).length
                                   : string.length - ps_py_bytes(string.bytes, begin).length -
                                         ps_py_bytes(string.bytes + end, cut - begin).length;
    }
    string.bytes += begin;
    string.size = size;
    return string;
}

int32_t ps_py_next(value string, size_t *at)
{
    int32_t character = (uint8_t)string.bytes[*at];
    *at += character < 0x80 ? 1 : ps_utf8_read(string.bytes + *at, string.size - *at, &character);
    return character;
}

int32_t ps_py_previous(value string, size_t *at)
{
    while (ps_utf8_is_continuation(string.bytes[--*at]))
        continue;
    size_t begin = *at;
    return ps_py_next(string, &begin);
}

size_t ps_py_place(context *c, value string, size_t index)
{
    if (string.length == string.size)
        return index;
    const bool is_early = index < string.length / 2;
    size_t at = is_early ? 0 : string.size, n = is_early ? index : string.length - index;
    ps_jinja_spend(c, n / DECODED_BYTES_PER_STEP);
    while (n--)
        (is_early ? ps_py_next : ps_py_previous)(string, &at);
    return at;
}

bool ps_py_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1C && character <= ' ');
    const utf8proc_category_t category = utf8proc_category(character);
    return character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

ptrdiff_t ps_py_find(context *c, value string, value part, size_t from)
{
    const char *found = memmem(string.bytes + from, string.size - from, part.bytes, part.size);
    const size_t end = found ? (size_t)(found - string.bytes) + part.size : string.size;
    ps_jinja_spend(c, 1 + (end - from) / COPIED_BYTES_PER_STEP);
    return found ? found - string.bytes : -1;
}

ptrdiff_t ps_py_find_last(context *c, value string, value part, size_t to)
{
    ptrdiff_t at = (ptrdiff_t)to - part.size;
    for (; at >= 0 && part.size; at--) {
        if (at % COPIED_BYTES_PER_STEP == 0)
            ps_jinja_spend(c, 1);
        if (string.bytes[at] != part.bytes[0])
            continue;
        ps_jinja_spend(c, 1 + part.size / COPIED_BYTES_PER_STEP);
        if (memcmp(string.bytes + at, part.bytes, part.size) == 0)
            break;
    }
    return PS_MAX(at, -1);
}

/* Whether the character at `at` is among `characters`, or else is a space. */
static bool is_stripped(context *c, value string, size_t at, value characters)
{
    size_t end = at;
    const int32_t character = ps_py_next(string, &end);
    ps_jinja_spend(c, 1);
    return characters.kind == PY_STRING
               ? ps_py_find(c, characters, ps_py_part(c, string, at, end), 0) >= 0
               : ps_py_is_space(character);
}

value ps_py_strip(context *c, value string, value characters, int sides)
{
    ps_py_expect(c, characters, ABSENT | KIND(STRING), "stripped off");
    size_t begin = 0, end = string.size;
    while (sides & PY_LEFT && begin < end && is_stripped(c, string, begin, characters))
        ps_py_next(string, &begin);
    for (size_t last = end; sides & PY_RIGHT && begin < end; end = last) {
        ps_py_previous(string, &last);
        if (!is_stripped(c, string, last, characters))
            break;
    }
    return ps_py_part(c, string, begin, end);
}

static bool ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

value ps_py_lines(context *c, value string, bool keeps_ends)
{
    value lines = PY_NO_ITEMS;
    ps_jinja_spend(c, string.size / DECODED_BYTES_PER_STEP);
    for (size_t at = 0, begin = 0; at < string.size;) {
        const size_t before = at;
        const int32_t character = ps_py_next(string, &at);
        const bool is_end = ends_line(character);
        at += character == '\r' && at < string.size && string.bytes[at] == '\n';
        if (is_end || at == string.size) {
            ps_py_push(c, &lines,
                       ps_py_part(c, string, begin, is_end && !keeps_ends ? before : at));
            begin = at;
        }
    }
    return lines;
}

value ps_py_replace(context *c, value string, value old, value new, int64_t most)
{
    value result = PY_EMPTY;
    size_t done = 0, from = 0;
    for (int64_t n = 0; n != most; n++) {
        const ptrdiff_t found = ps_py_find(c, string, old, from);
        if (found < 0)
            break;
        ps_py_append(c, &result, ps_py_part(c, string, done, found));
        ps_py_append(c, &result, new);
        from = done = found + old.size;
        if (!old.size && from == string.size)
            break;
        if (!old.size)
            ps_py_next(string, &from);
    }
    if (!done && !result.size)
        return string;
    ps_py_append(c, &result, ps_py_part(c, string, done, string.size));
    result.is_markup = string.is_markup;
    return result;
}
